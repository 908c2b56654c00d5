//! Routes each message: straight across, or to the guard.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use idem_core::Ledger;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::catalog::{Catalog, Edition, Tool};
use super::client::Client;
use super::frame::Frame;
use super::message::{self, CALL, CANCELLED, INTERNAL_ERROR, INVALID_REQUEST, Id, LIST, Message};
use super::own_tasks::OwnTasks;
use super::questions::Questions;
use super::server::{News, Server};
use super::task::{self, Poll, Tasks};
use super::ticket::Tickets;
use super::transport::{Event, Outgoing};
use super::{listing, orphans, oversized};
use crate::guard::Guard;

pub struct Relay {
    pub client: Client,
    pub server: Server,
    pub guard: Guard,
    pub ledger: Ledger,
    pub catalog: Catalog,
    pub tickets: Tickets,
    pub tasks: Tasks,
    pub own_tasks: OwnTasks,
    pub questions: Questions,
    /// The client's requests that went straight to the server, and await their replies.
    passed: Mutex<HashMap<Id, Interest>>,
    is_stopping: AtomicBool,
}

/// What the proxy learns from a reply as it passes.
enum Interest {
    Nothing,
    /// A task that it starts is no write's.
    Read,
    Tools(Edition),
    Task(Poll),
}

impl Relay {
    pub fn new(client: Client, server: Server, guard: Guard, ledger: Ledger) -> Self {
        Self {
            client,
            server,
            catalog: Catalog::new(guard.config().clone()),
            guard,
            ledger,
            tickets: Tickets::default(),
            tasks: Tasks::default(),
            own_tasks: OwnTasks::default(),
            questions: Questions::default(),
            passed: Mutex::default(),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub async fn hear_client(
        self: &Arc<Self>,
        mut frames: mpsc::Receiver<Frame>,
        calls: &mut JoinSet<()>,
    ) {
        while let Some(frame) = frames.recv().await {
            while calls.try_join_next().is_some() {}
            match frame {
                Frame::Line(line) => self.route(line, calls).await,
                Frame::Oversized(outline) => self.refuse_oversized(&outline).await,
            }
        }
    }

    async fn route(self: &Arc<Self>, line: Vec<u8>, calls: &mut JoinSet<()>) {
        let message = match Message::read_strictly(&line) {
            Ok(message) => message,
            Err(refusal) => {
                let error = message::error(refusal.id.as_ref(), refusal.code, &refusal.reason);
                return self.client.send(error).await;
            }
        };
        let mut interest = Interest::Nothing;
        let mut schema = None;
        match (message.method.as_deref(), &message.id) {
            (Some(CALL), Some(id)) => {
                let name: String = message.params().get("name").unwrap_or_default();
                let tool = self.catalog.get(&name);
                if !tool.as_deref().is_some_and(Tool::passes) {
                    let (ticket, pauses) =
                        (self.tickets.issue(id.clone()), self.client.pauses.ended());
                    let relay = Arc::clone(self);
                    calls.spawn(async move {
                        pauses.await;
                        relay.call(line, tool, ticket).await;
                    });
                    return;
                }
                (schema, interest) = (tool.and_then(|tool| tool.schema.clone()), Interest::Read);
            }
            (Some(CANCELLED), _) => {
                if let Some(id) = message.params().raw("requestId").and_then(Id::read) {
                    let has_passed = self.passed.lock().remove(&id).is_some();
                    if !has_passed && self.tickets.cancel(&id) {
                        return;
                    }
                }
            }
            (Some(LIST), _) => interest = Interest::Tools(self.catalog.edition()),
            (Some("initialize"), _) => self.questions.hear_handshake(&message),
            (None, _) if self.questions.take(&message) => return,
            (method, id) => match (Poll::of(&message), id.clone()) {
                (Some(poll), Some(id)) if poll.is_for_the_proxy() => {
                    let (relay, is_cancellation) = (Arc::clone(self), method == Some(task::CANCEL));
                    calls.spawn(async move { relay.answer_poll(id, poll, is_cancellation).await });
                    return;
                }
                (poll, _) => interest = poll.map_or(interest, Interest::Task),
            },
        }
        let request = message.asks().map(|id| (id.clone(), interest));
        self.pass(request, Outgoing { line, schema }).await;
    }

    async fn refuse_oversized(&self, outline: &[u8]) {
        let (message, reason) = (Message::read(outline).ok(), oversized("the client's message"));
        if let Some(id) = message.as_ref().and_then(Message::answers) {
            let _ = self.server.send(message::error(Some(id), INTERNAL_ERROR, &reason)).await;
        }
        let id = message.as_ref().and_then(Message::asks);
        self.client.send(message::error(id, INVALID_REQUEST, &reason)).await;
    }

    /// Sends on a call that turned out to be a read.
    pub async fn pass_read(&self, id: Id, outgoing: Outgoing) {
        self.pass(Some((id, Interest::Read)), outgoing).await;
    }

    async fn pass(&self, request: Option<(Id, Interest)>, outgoing: Outgoing) {
        if let Some((id, interest)) = request {
            self.tickets.retire(&id);
            self.passed.lock().insert(id, interest);
        }
        // If the server has gone, the proxy stops, and fails every request that is left.
        let _ = self.server.send(outgoing).await;
    }

    pub async fn hear_server(
        self: Arc<Self>,
        mut events: mpsc::Receiver<Event>,
        died: oneshot::Sender<String>,
    ) {
        while let Some(event) = events.recv().await {
            let (ended_task, amended) = match self.server.sort(&event) {
                None => continue,
                Some(News::Closed(reason)) => {
                    self.tasks.abandon();
                    let _ = died.send(reason.to_owned());
                    return self.fail(Vec::new(), reason).await;
                }
                Some(News::Lost(id, loss)) => {
                    if self.passed.lock().remove(&id).is_some() {
                        let error = message::error(Some(&id), INTERNAL_ERROR, &loss.reason);
                        self.client.send(error).await;
                    }
                    continue;
                }
                Some(News::Message(message)) => self.observe(&message),
            };
            let Event::Frame(Frame::Line(line)) = event else { continue };
            match ended_task {
                Some(ended) => ended.deliver(&self, line).await,
                None => self.client.send(amended.unwrap_or(line)).await,
            }
        }
    }

    /// Learns from a server's message before the client can act on it. Returns the write whose task it
    /// ends, and any line to send in its place.
    fn observe(self: &Arc<Self>, message: &Message) -> (Option<task::Ended>, Option<Vec<u8>>) {
        if message.method.as_deref() == Some("notifications/tools/list_changed") {
            self.catalog.forget();
        }
        let interest = match message.answers() {
            Some(id) => self.passed.lock().remove(id),
            None => Poll::of(message).map(Interest::Task),
        };
        let result = || message.members.object("result");
        match interest {
            None | Some(Interest::Nothing) => {}
            Some(Interest::Read) => {
                if let Some(started) = Poll::for_handle(&result()) {
                    self.tasks.learn(&started.task);
                }
            }
            Some(Interest::Task(poll)) => match self.tasks.ended(&poll, message) {
                Some(ended) => return (Some(ended), None),
                None => self.adopt(poll, message),
            },
            Some(Interest::Tools(edition)) => {
                self.catalog
                    .learn(edition, &result().get::<Vec<Value>>("tools").unwrap_or_default());
                return (None, listing::with_passes(message, &self.catalog));
            }
        }
        (None, None)
    }

    /// Settles the write of a task that nothing here waits for. Later writes wait until that is done.
    fn adopt(self: &Arc<Self>, poll: Poll, message: &Message) {
        let Some(result) = self.tasks.stranger(&poll, message) else { return };
        let (relay, pause) = (Arc::clone(self), self.client.pauses.begin());
        tokio::spawn(async move {
            if let Err(error) =
                orphans::settle(&relay.ledger, relay.guard.server(), &poll.task, &result).await
            {
                tracing::warn!(
                    "a task's result was not recorded, so its call may stay in doubt: {error}"
                );
            }
            drop(pause);
        });
    }

    /// From now on a result may go to a client that no longer reads, so none counts as delivered.
    pub fn begin_to_stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.questions.abandon();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Leaves every running write in doubt.
    pub fn give_up(&self, reason: &str) {
        self.server.close(reason);
        self.tasks.abandon();
    }

    /// Answers `ids`, and every request that has passed, with an error.
    pub async fn fail(&self, ids: Vec<Id>, reason: &str) {
        let passed = std::mem::take(&mut *self.passed.lock());
        for id in ids.into_iter().chain(passed.into_keys()) {
            self.client.send(message::error(Some(&id), INTERNAL_ERROR, reason)).await;
        }
    }
}
