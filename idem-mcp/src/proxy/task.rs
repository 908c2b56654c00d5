//! A write that the server answered with a task's handle, and whose result comes later.
//!
//! In 2025-11-25 that result is the reply to `tasks/result`. In the tasks extension it is inside
//! the task, as `tasks/get` or a notification shows it.

use std::collections::{HashMap, VecDeque};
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
use crate::guard::{Answer, Response, Shape, Task};

const RESULT: &str = "tasks/result";
const GET: &str = "tasks/get";
pub const CANCEL: &str = "tasks/cancel";
/// How many tasks a proxy remembers to have seen begin or end. It looks for any other in the ledger.
const KNOWN: usize = 1024;

/// A request or a notification about a task.
pub struct Poll {
    pub task: String,
    pub asks_for_result: bool,
}

impl Poll {
    pub fn of(message: &Message) -> Option<Self> {
        let method = message.method.as_deref()?;
        [GET, RESULT, CANCEL, "notifications/tasks"].contains(&method).then_some(())?;
        Some(Self { task: message.params().get("taskId")?, asks_for_result: method == RESULT })
    }

    /// How to ask for the result of the task that `handle` announces, if it announces one.
    pub fn for_handle(handle: &Members) -> Option<Self> {
        let asks_for_result = handle.raw("taskId").is_none();
        let task = if asks_for_result {
            handle.object("task").get("taskId")
        } else {
            handle.get("taskId")
        };
        Some(Self { task: task?, asks_for_result })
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

#[derive(Default)]
pub struct Tasks {
    /// The writes that wait for a task, by its id.
    waiters: Mutex<HashMap<String, Waiter>>,
    known: Mutex<VecDeque<String>>,
}

pub struct Ended {
    waiter: Waiter,
    answer: Answer,
}

impl Tasks {
    pub fn ended(&self, poll: &Poll, message: &Message) -> Option<Ended> {
        let answer = poll.ending(message)?;
        let waiter = self.waiters.lock().remove(&poll.task).filter(|waiter| !waiter.is_closed())?;
        self.learn(&poll.task);
        Some(Ended { waiter, answer })
    }

    /// The result of a task that has succeeded, the first time that it is shown, if no write waits for it.
    pub fn stranger(&self, poll: &Poll, message: &Message) -> Option<Box<RawValue>> {
        let Answer::Result(result) = poll.ending(message)? else { return None };
        (Shape::of(&result) == Shape::Success && self.learn(&poll.task)).then_some(result)
    }

    /// Says whether `task` is news.
    pub fn learn(&self, task: &str) -> bool {
        let mut known = self.known.lock();
        let is_news = !known.iter().any(|it| it == task);
        known.extend(is_news.then(|| task.to_owned()));
        let old = known.len().saturating_sub(KNOWN);
        known.drain(..old);
        is_news
    }

    pub fn abandon(&self) {
        self.waiters.lock().clear();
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
        let poll = Poll::for_handle(&result)
            .unwrap_or(Poll { task: String::new(), asks_for_result: true });
        let state = if poll.asks_for_result { result.object("task") } else { result };
        let interval = Duration::from_millis(
            state.get("pollIntervalMs").or(state.get("pollInterval")).unwrap_or(1000).max(50),
        );
        let (waiter, ended) = oneshot::channel();
        let mut waiters = relay.tasks.waiters.lock();
        waiters.retain(|_, waiter| !waiter.is_closed());
        waiters.insert(poll.task.clone(), waiter);
        Self { relay, poll, interval, meta, ended }
    }

    pub fn task_id(&self) -> &str {
        &self.poll.task
    }

    /// Records the ending. If the client was sent what was recorded, tells when that is flushed.
    pub async fn settle(self, task: Task, ticket: &Ticket) -> Option<Flushed> {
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
            () = sleep(task.timeout) => lost("the task's result did not come within its timeout"),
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
