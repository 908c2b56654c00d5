//! One call that is not known to be a read, from its request to its delivery.

use std::sync::Arc;

use idem_core::adapter;
use serde_json::json;

use super::catalog::Tool;
use super::client::Flushed;
use super::message::{self, CANCELLED, INTERNAL_ERROR, Members, Message};
use super::relay::Relay;
use super::server::Reply;
use super::task::Handle;
use super::ticket::Ticket;
use super::transport::{Loss, Outgoing};
use crate::config::Contract;
use crate::guard::{self, Answer, Request, Response};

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
        let reply = call.run(|changes| self.send(changes)).await;
        let flushed = match (reply.task, &reply.response) {
            (Some(task), Response::Result(handle)) => {
                let handle = Handle::watch(relay, handle, message::protocol_meta(&params));
                drop(self.respond(&reply.response).await);
                let timeout = adapter::timeout_of(&relay.ledger, &self.contract.policy(false));
                handle.settle(task, self.ticket, timeout).await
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
        if changed.iter().any(|(_, value)| value.is_some()) {
            let changed = changed.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
            let all = changed.fold(self.request.params(), |all, (name, it)| all.with(name, it));
            params = message::raw(&all);
            members = members.with("params", &params);
        }
        let outgoing = Outgoing { line: message::line(&members), schema: self.tool.schema.clone() };
        tokio::select! {
            biased;
            reply = server.ask(&id, outgoing) => match self.contract.doubts_errors() {
                true => answer(reply).doubting_invalid_params(),
                false => answer(reply),
            },
            () = self.ticket.cancellation(), if self.contract.forwards_cancellation() => {
                let params = json!({ "requestId": id.written() });
                let cancel = json!({ "jsonrpc": "2.0", "method": CANCELLED, "params": params });
                let _ = server.send(message::line(&cancel)).await;
                Answer::Lost("the call was cancelled while it ran".to_owned())
            }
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
