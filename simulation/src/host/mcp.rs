//! A client behind the MCP guard, which the proxy and the rmcp router share.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::{LocalBoxFuture, join_all, ready};
use idem::{Class, KeyId, Ledger, OnUnknown, Once, Replan};
use idem_mcp::guard::{self, Delivery, Guard, Outgoing, Response, Scope, Server};
use parking_lot::Mutex;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::{Answers, CONVERSATION, Memory, Session};
use crate::answer::{Answer, Told};
use crate::errand::Errand;
use crate::fault::Fault;
use crate::model::{Request, Wording};
use crate::provider::ToolError;
use crate::task::Charge;
use crate::tool::{Keying, Tool};
use crate::world::World;

pub struct Client {
    world: Arc<World>,
    guard: Guard,
    outstanding: Vec<(Delivery, Arc<AtomicBool>)>,
    last_calls: Vec<(Charge, u64)>,
    /// With a turn id, a flushed reply is a receipt for other turns.
    is_flush_a_receipt: bool,
    /// By wording, the passes that the model has read, and those in the replies to its last calls.
    passes: Passes,
    unread: Arc<Mutex<Passes>>,
}

type Passes = BTreeMap<(Charge, u64), Option<String>>;

/// Takes out what idem.toml cannot declare, and `block`, which nobody could release.
pub fn fit(tool: Tool, has_turn_ids: bool) -> Tool {
    let keying = match tool.keying {
        Keying::Once(Once::Turn) if !has_turn_ids => Keying::Step,
        keying => keying,
    };
    Tool { keying, verifies: false, has_parts: false, replan: Replan::Hold, ..tool }
}

fn config(tool: Tool) -> String {
    let options = [
        (tool.keying == Keying::Business, r#"key = "order""#),
        (tool.keying == Keying::Once(Once::Turn), r#"once = "turn""#),
        (tool.keying == Keying::Once(Once::Conversation), r#"once = "conversation""#),
        (tool.ignores_memo, r#"ignore = "memo""#),
        (tool.provider_dedupes, r#"provider_dedupes = "24h""#),
        (tool.on_unknown == OnUnknown::AskModel, r#"on_unknown = "ask_model""#),
    ];
    let mut config = format!("[tools.{}]\nkind = \"write\"\n", tool.name());
    for (_, line) in options.iter().filter(|(is_set, _)| *is_set) {
        writeln!(config, "{line}").unwrap();
    }
    config
}

impl Client {
    pub fn new(world: &Arc<World>, ledger: Ledger, tool: Tool, turn: Option<&str>) -> Self {
        let scope = Scope {
            server: Server::named("shop").unwrap(),
            conversation: Some(CONVERSATION.to_owned()),
            turn: turn.map(str::to_owned),
            has_many_users: false,
        };
        let guard = Guard::new(ledger, config(tool).parse().unwrap(), scope).unwrap();
        // A `once` key has no passes.
        let is_flush_a_receipt = turn.is_some() || tool.keying != Keying::Step;
        let (world, (outstanding, last_calls, passes, unread)) =
            (Arc::clone(world), Default::default());
        Self { world, guard, outstanding, last_calls, is_flush_a_receipt, passes, unread }
    }

    /// The guard runs a call to its end, whatever becomes of the client.
    fn start(
        &mut self,
        errand: &Arc<Errand>,
        request: &Request,
    ) -> tokio::task::JoinHandle<Answer> {
        let (wording, arguments) = (request.wording, to_raw_value(&request.wording).unwrap());
        let (call_name, unread) = ((wording.charge, wording.memo), Arc::clone(&self.unread));
        let pass =
            self.passes.get(&call_name).cloned().flatten().inspect(|_| self.world.count("pass"));
        let meta = to_raw_value(&json!({"idem/pass": pass})).unwrap();
        let request = guard::Request {
            id: &request.id,
            arguments: Some(&arguments),
            meta: Some(&meta),
            ..Default::default()
        };
        let contract = self.guard.config().unlisted(errand.tool.name());
        let call = self.guard.open(&contract, request).unwrap();
        let (delivery, is_cancelled) = (call.delivery(), Arc::new(AtomicBool::new(false)));
        self.outstanding.push((delivery.clone(), Arc::clone(&is_cancelled)));
        let (errand, world) = (Arc::clone(errand), Arc::clone(&self.world));
        let is_flush_a_receipt = self.is_flush_a_receipt;
        tokio::spawn(async move {
            let reply = call.run(&(), |outgoing| serve(&errand, wording, outgoing)).await;
            let answer = read(&reply.response, &delivery);
            if !is_cancelled.load(Relaxed) {
                delivery.delivered();
                if is_flush_a_receipt {
                    world.oracle.lock().acknowledge(std::slice::from_ref(&answer));
                }
                unread.lock().insert(call_name, delivery.pass());
            }
            answer
        })
    }
}

impl Session for Client {
    fn call<'a>(&'a mut self, errand: &'a Arc<Errand>, requests: &'a [Request]) -> Answers<'a> {
        self.outstanding.clear();
        self.unread = Arc::default();
        self.last_calls = requests.iter().map(|it| (it.wording.charge, it.wording.memo)).collect();
        let calls = join_all(requests.iter().map(|request| self.start(errand, request)));
        Box::pin(async { calls.await.into_iter().map(Result::unwrap).collect() })
    }

    fn acknowledge(&mut self) -> LocalBoxFuture<'_, ()> {
        self.passes.append(&mut self.unread.lock());
        Box::pin(ready(()))
    }

    fn give_up(&mut self) {
        if self.world.strikes(Fault::SilentTimeout) {
            return self.world.oracle.lock().leave_unread(self.last_calls.drain(..));
        }
        for (delivery, is_cancelled) in self.outstanding.drain(..) {
            is_cancelled.store(true, Relaxed);
            delivery.cancelled();
        }
    }

    fn release(&mut self, _: KeyId) {
        self.world.require(false, || "a hold asks for a release that nobody can give".into());
    }

    fn memory(&self) -> Memory {
        Memory::Nothing
    }
}

/// A reply that comes after its client has gone is not flushed.
impl Drop for Client {
    fn drop(&mut self) {
        self.outstanding.iter().for_each(|(_, is_cancelled)| is_cancelled.store(true, Relaxed));
    }
}

async fn serve(errand: &Errand, wording: Wording, outgoing: Outgoing) -> guard::Answer {
    let meta = outgoing.meta.map(|meta| json!(meta)).unwrap_or_default();
    let current = idem::current().unwrap();
    let provider_key = match errand.tool.provider_dedupes {
        true => meta["idem/provider_key"].as_str().unwrap().to_owned(),
        // The server is not told it, but the operator looks the effect up by it.
        false => current.provider_key(),
    };
    let result = |text: String, is_error: bool| {
        let result = json!({"content": [{"type": "text", "text": text}], "isError": is_error});
        guard::Answer::Result(to_raw_value(&result).unwrap())
    };
    match errand.run_as(wording, current.key(), provider_key).await {
        Ok(receipt) => result(receipt.to_string(), false),
        Err(error @ ToolError::Declined) => result(error.to_string(), true),
        Err(error) if errand.tool.classify(&error) == Class::NotApplied => {
            guard::Answer::NotSent(error.to_string())
        }
        Err(error) => guard::Answer::Lost(error.to_string()),
    }
}

fn read(response: &Response, delivery: &Delivery) -> Answer {
    let (Response::Result(result) | Response::Error(result)) = response;
    let (result, receipt) = (json!(result), delivery.step().receipts().pop());
    let blocks = result["content"].as_array().into_iter().flatten();
    let texts: Vec<_> = blocks.map(|block| &block["text"]).filter_map(Value::as_str).collect();
    let told = match texts[..] {
        [first, ..] if result["isError"] != true => Told::value(first, &texts[1..].concat()),
        ["declined", ..] if result["_meta"]["idem/outcome"] != "unknown" => Told::Declined,
        _ => Told::in_words(&texts.concat(), receipt.as_ref()),
    };
    Answer::new(told, receipt.as_ref())
}
