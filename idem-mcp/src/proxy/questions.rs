//! The proxy's own requests to the client.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::client::Client;
use super::message::{self, Id, Message};
use crate::guard::offers_forms;

#[derive(Default)]
pub struct Questions {
    takes_forms: AtomicBool,
    waiting: Mutex<HashMap<Id, oneshot::Sender<Option<Value>>>>,
}

impl Questions {
    pub fn hear_handshake(&self, initialize: &Message) {
        let offered = initialize.params().get("capabilities").unwrap_or_default();
        self.takes_forms.store(offers_forms(&offered), Ordering::Relaxed);
    }

    /// Asks the client's user, under an `id` that no server's request can have.
    pub async fn elicit(&self, client: &Client, id: Id, params: Value) -> Option<Value> {
        self.takes_forms.load(Ordering::Relaxed).then_some(())?;
        let request = json!({ "jsonrpc": "2.0", "id": id.written(), "method": "elicitation/create", "params": params });
        let (answer, answered) = oneshot::channel();
        self.waiting.lock().insert(id, answer);
        client.send(message::line(&request)).await;
        answered.await.ok()?
    }

    /// Says whether `response` answers one of them, and so is not for the server.
    pub fn take(&self, response: &Message) -> bool {
        let waiter = response.answers().and_then(|id| self.waiting.lock().remove(id));
        waiter.map(|waiter| waiter.send(response.members.get("result"))).is_some()
    }

    /// The client will answer no more.
    pub fn abandon(&self) {
        self.takes_forms.store(false, Ordering::Relaxed);
        self.waiting.lock().clear();
    }
}
