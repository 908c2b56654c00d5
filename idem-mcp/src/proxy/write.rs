//! One call that is not known to be a read, from its request to its delivery.

use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::catalog::Tool;
use super::client::Flushed;
use super::message::{self, CALL, CANCELLED, INTERNAL_ERROR, Members, Message};
use super::own_tasks::OwnTasks;
use super::relay::Relay;
use super::server::Reply;
use super::task::Handle;
use super::ticket::Ticket;
use super::transport::{Loss, Outgoing};
use crate::config::Contract;
use crate::guard::{self, Answer, Peers, Request, Response};

struct Write<'a> {
    relay: &'a Relay,
    request: Message<'a>,
    tool: &'a Tool,
    contract: &'a Contract,
    ticket: &'a Ticket,
}

impl Relay {
    pub async fn call(&self, line: Vec<u8>, tool: Option<Arc<Tool>>, ticket: Arc<Ticket>) {
        let Ok(request) = Message::read(&line) else { return };
        let tool = match tool {
            Some(tool) => tool,
            None => {
                let params = request.params();
                let name: String = params.get("name").unwrap_or_default();
                let meta = message::protocol_meta(&params);
                self.catalog.find(&name, &self.server, meta.as_ref()).await
            }
        };
        if ticket.is_cancelled() {
            return;
        }
        match &tool.contract {
            Ok(contract) if contract.is_write() => {
                Write { relay: self, request, tool: &tool, contract, ticket: &ticket }.run().await;
            }
            Ok(_) => {
                let id = ticket.id.clone();
                drop(ticket);
                self.pass_read(id, Outgoing { line, schema: tool.schema.clone() }).await;
            }
            Err(mistake) => {
                self.client.send(message::error(Some(&ticket.id), INTERNAL_ERROR, mistake)).await;
            }
        }
    }
}

impl Write<'_> {
    async fn run(self) {
        let (relay, params) = (self.relay, self.request.params());
        let request = Request {
            id: self.ticket.id.written().get().trim_matches('"'),
            arguments: params.raw("arguments"),
            meta: params.raw("_meta"),
            state: params.raw("requestState"),
            responses: params.raw("inputResponses"),
        };
        let call = match relay.guard.open(self.contract, request) {
            Ok(call) => call,
            Err(refusal) => return drop(self.respond(&refusal).await),
        };
        let delivery = self.ticket.delivery.get_or_init(|| call.delivery());
        // On another thread, a cancellation may have come too soon to find the delivery.
        if self.ticket.is_cancelled() {
            delivery.cancelled();
        }
        let reply = call.run(&self, |changes| self.send(changes)).await;
        let flushed = match (reply.task, &reply.response) {
            (Some(mut task), Response::Result(handle)) => {
                let handle = Handle::watch(relay, handle, message::protocol_meta(&params));
                task.remember(handle.task_id()).await;
                drop(self.respond(&reply.response).await);
                handle.settle(task, self.ticket).await
            }
            (_, response) => self.respond(response).await,
        };
        if let Some(flushed) = flushed
            && let Ok(_pause) = flushed.await
        {
            delivery.delivered();
        }
    }

    async fn respond(&self, response: &Response) -> Option<Flushed> {
        let id = Some(&self.ticket.id);
        let line = match response {
            Response::Result(result)
                if self.request.params().raw("task").is_some() && OwnTasks::needs_one(result) =>
            {
                let handle =
                    self.relay.own_tasks.start(result, self.ticket.delivery.get().cloned());
                let line = message::response(id, "result", &handle);
                drop(self.relay.client.deliver(line, self.ticket.cancelled.subscribe()).await);
                return None;
            }
            Response::Result(result) => message::response(id, "result", result),
            Response::Error(error) => message::response(id, "error", error),
        };
        let counts = !self.relay.is_stopping();
        let flushed = self.relay.client.deliver(line, self.ticket.cancelled.subscribe()).await;
        counts.then_some(flushed)
    }

    /// Sends the request under an id of the proxy's, so that no other reply can be taken for its own.
    async fn send(&self, changes: guard::Outgoing) -> Answer {
        if self.ticket.is_cancelled() {
            return Answer::NotSent("the client cancelled the call before it was sent".to_owned());
        }
        let (server, id) = (&self.relay.server, self.relay.server.new_id());
        let mut members = self.request.members.clone().with("id", id.written());
        let changed = [("arguments", &changes.arguments), ("_meta", &changes.meta)];
        let params;
        if changes.drops_input || changed.iter().any(|(_, value)| value.is_some()) {
            let changed = changed.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
            let all = changed.fold(self.request.params(), |all, (name, it)| all.with(name, it));
            params = message::raw(&all.without(if changes.drops_input {
                &["requestState", "inputResponses"]
            } else {
                &[]
            }));
            members = members.with("params", &params);
        }
        let outgoing = Outgoing { line: message::line(&members), schema: self.tool.schema.clone() };
        tokio::select! {
            biased;
            reply = server.ask(&id, outgoing) => answer(reply),
            () = self.ticket.cancellation(), if self.contract.forwards_cancellation() => {
                let params = json!({ "requestId": id.written() });
                let cancel = json!({ "jsonrpc": "2.0", "method": CANCELLED, "params": params });
                let _ = server.send(message::line(&cancel)).await;
                Answer::Lost("the call was cancelled while it ran".to_owned())
            }
        }
    }
}

impl Peers for Write<'_> {
    async fn read(&self, name: &str, arguments: Box<RawValue>) -> Answer {
        let (server, meta) = (&self.relay.server, message::protocol_meta(&self.request.params()));
        let tool = self.relay.catalog.find(name, server, meta.as_ref()).await;
        if !tool.passes() {
            return Answer::NotSent(
                "the tool that `verify` names is not known to be a read".to_owned(),
            );
        }
        let (id, name, meta) =
            (server.new_id(), message::raw(&name), message::raw(&meta.unwrap_or(json!({}))));
        let params = Members::default()
            .with("name", &name)
            .with("arguments", &arguments)
            .with("_meta", &meta);
        let [version, method, params] =
            [message::raw(&"2.0"), message::raw(&CALL), message::raw(&params)];
        let request = Members::default().with("jsonrpc", &version).with("id", id.written());
        let line = message::line(&request.with("method", &method).with("params", &params));
        answer(server.ask(&id, Outgoing { line, schema: tool.schema.clone() }).await)
    }

    async fn elicit(&self, params: Value) -> Option<Value> {
        self.relay.questions.elicit(&self.relay.client, self.relay.server.new_id(), params).await
    }

    async fn progress(&self, params: Value) {
        if !self.ticket.is_cancelled() {
            let progress =
                json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params });
            self.relay.client.send(message::line(&progress)).await;
        }
    }
}

fn answer(reply: Reply) -> Answer {
    match reply {
        Ok(line) => answer_in(&serde_json::from_slice(&line).unwrap_or_default()),
        Err(Loss { reason, may_have_run: true }) => Answer::Lost(reason),
        Err(Loss { reason, may_have_run: false }) => Answer::NotSent(reason),
    }
}

/// The `result` or the `error` of a response, or of a finished task.
pub fn answer_in(members: &Members) -> Answer {
    let member = |name| members.raw(name).filter(|value| value.get() != "null");
    match (member("result"), member("error")) {
        (Some(result), None) => Answer::Result(result.to_owned()),
        (None, Some(error)) => Answer::Error(error.to_owned()),
        _ => Answer::Lost("the server gave neither a result nor an error, or both".to_owned()),
    }
}
