//! A write that the server answered with a task's handle, and whose result comes later.
//!
//! In 2025-11-25 that result is the reply to `tasks/result`. In the tasks extension it is inside
//! the task, as `tasks/get` or a notification shows it.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use super::client::Flushed;
use super::message::{INVALID_PARAMS, Members, Message};
use super::relay::Relay;
use super::ticket::Ticket;
use super::write::answer_in;
use crate::guard::{Answer, Response, Task};

const RESULT: &str = "tasks/result";
const GET: &str = "tasks/get";

/// A request or a notification about a task.
pub struct Poll {
    task: String,
    asks_for_result: bool,
}

impl Poll {
    pub fn of(message: &Message) -> Option<Self> {
        let method = message.method.as_deref()?;
        [GET, RESULT, "tasks/cancel", "notifications/tasks"].contains(&method).then_some(())?;
        Some(Self { task: message.params().get("taskId")?, asks_for_result: method == RESULT })
    }

    /// How the task ended, if `message`, this poll's reply or the notification itself, says.
    fn ending(&self, message: &Message) -> Option<Answer> {
        if self.asks_for_result {
            return Some(answer_in(&message.members));
        }
        let state = Members::of(message.members.raw("result").or(message.members.raw("params"))?);
        match state.get::<String>("status")?.as_str() {
            "cancelled" => Some(Answer::Lost("the task was cancelled while it ran".to_owned())),
            "completed" | "failed" => {
                state.raw("result").or(state.raw("error")).map(|_| answer_in(&state))
            }
            _ => None,
        }
    }
}

type Waiter = oneshot::Sender<(Answer, Option<Flushed>)>;

/// The writes that wait for a task, by its id.
#[derive(Default)]
pub struct Tasks(Mutex<HashMap<String, Waiter>>);

pub struct Ended {
    waiter: Waiter,
    answer: Answer,
}

impl Tasks {
    pub fn ended(&self, poll: &Poll, message: &Message) -> Option<Ended> {
        let answer = poll.ending(message)?;
        Some(Ended { waiter: self.0.lock().remove(&poll.task)?, answer })
    }

    pub fn abandon(&self) {
        self.0.lock().clear();
    }
}

impl Ended {
    /// Passes on the line that told of the ending, and wakes the write.
    pub async fn deliver(self, relay: &Relay, line: Vec<u8>) {
        let counts = !relay.is_stopping();
        let flushed = relay.client.deliver(line, watch::channel(false).1).await;
        let _ = self.waiter.send((self.answer, counts.then_some(flushed)));
    }
}

pub struct Handle<'a> {
    relay: &'a Relay,
    poll: Poll,
    interval: Duration,
    meta: Option<Value>,
    ended: oneshot::Receiver<(Answer, Option<Flushed>)>,
}

impl<'a> Handle<'a> {
    /// Starts to watch for the task's ending. Do so before the client has the handle.
    pub fn watch(relay: &'a Relay, result: &RawValue, meta: Option<Value>) -> Self {
        let result = Members::of(result);
        let asks_for_result = result.raw("taskId").is_none();
        let state = if asks_for_result { result.object("task") } else { result };
        let poll = Poll { task: state.get("taskId").unwrap_or_default(), asks_for_result };
        let interval = Duration::from_millis(state.get("pollIntervalMs").unwrap_or(1000).max(50));
        let (waiter, ended) = oneshot::channel();
        let mut waiters = relay.tasks.0.lock();
        waiters.retain(|_, waiter| !waiter.is_closed());
        waiters.insert(poll.task.clone(), waiter);
        Self { relay, poll, interval, meta, ended }
    }

    /// Records the ending. If the client was sent what was recorded, tells when that is flushed.
    pub async fn settle(self, task: Task, ticket: &Ticket, timeout: Duration) -> Option<Flushed> {
        let Self { relay, poll, interval, meta, ended } = self;
        // A client that cancelled has no handle, so nobody else will ask.
        let asking = async {
            ticket.cancellation().await;
            let method = if poll.asks_for_result { RESULT } else { GET };
            loop {
                sleep(interval).await;
                let params = json!({ "taskId": poll.task });
                let Ok(line) = relay.server.request(method, params, meta.as_ref()).await else {
                    continue;
                };
                let Ok(reply) = Message::read(&line) else { continue };
                let is_gone = reply.members.object("error").get("code") == Some(INVALID_PARAMS);
                let gone = || is_gone.then(|| answer_in(&reply.members));
                if let Some(answer) = poll.ending(&reply).or_else(gone) {
                    return answer;
                }
            }
        };
        let lost = |reason: &str| (Answer::Lost(reason.to_owned()), None);
        let (answer, flushed) = tokio::select! {
            ended = ended => ended.unwrap_or_else(|_| lost("the connection ended before the task")),
            answer = asking => (answer, None),
            () = sleep(timeout) => lost("the task's result did not come within its timeout"),
        };
        let sent = match &answer {
            Answer::Result(result) => Some(result.get().to_owned()),
            _ => None,
        };
        // The task's own messages pass unchanged, so the client never sees a notice added here.
        match task.finish(answer).await {
            Response::Result(kept) if sent.as_deref() == Some(kept.get()) => flushed,
            _ => None,
        }
    }
}
