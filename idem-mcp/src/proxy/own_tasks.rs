//! Tasks that the proxy serves itself. In 2025-11-25 a request that asks for a task must get one, even
//! if its answer is a replay or a hold.

use std::collections::VecDeque;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::message::{self, INVALID_PARAMS, Id, Members};
use super::relay::Relay;
use super::task::Poll;
use crate::guard::{Delivery, Shape};

const PREFIX: &str = "idem-task-";
/// Each is complete from the start, so its client fetches it at once.
const KEPT: usize = 64;

#[derive(Clone)]
struct OwnTask {
    state: Value,
    result: Box<RawValue>,
    delivery: Option<Delivery>,
}

#[derive(Default)]
pub struct OwnTasks(Mutex<VecDeque<OwnTask>>);

impl OwnTasks {
    /// The handle of a task that has ended in `result`.
    pub fn start(&self, result: &RawValue, delivery: Option<Delivery>) -> Box<RawValue> {
        let id = format!("{PREFIX}{}", uuid::Uuid::new_v4().simple());
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        // A client need not fetch the result of a failed task, and the model must read a hold.
        let state = json!({ "taskId": id, "status": "completed", "createdAt": now, "lastUpdatedAt": now, "ttl": 60_000 });
        let (members, related) = (Members::of(result), message::raw(&json!({ "taskId": id })));
        let meta = message::raw(
            &members.object("_meta").with("io.modelcontextprotocol/related-task", &related),
        );
        let (handle, result) =
            (json!({ "task": state }), message::raw(&members.with("_meta", &meta)));
        let mut tasks = self.0.lock();
        tasks.push_back(OwnTask { state, result, delivery });
        let old = tasks.len().saturating_sub(KEPT);
        tasks.drain(..old);
        message::raw(&handle)
    }

    /// Whether `result` is one of idem's own, and so cannot be the task that was asked for.
    pub fn needs_one(result: &RawValue) -> bool {
        Shape::of(result) != Shape::Task
            && Members::of(result).object("_meta").raw("idem/outcome").is_some()
    }
}

impl Poll {
    pub fn is_for_the_proxy(&self) -> bool {
        self.task.starts_with(PREFIX)
    }
}

impl Relay {
    pub async fn answer_poll(&self, id: Id, poll: Poll, is_cancellation: bool) {
        let task =
            self.own_tasks.0.lock().iter().find(|it| it.state["taskId"] == *poll.task).cloned();
        let refuse = |reason| self.client.send(message::error(Some(&id), INVALID_PARAMS, reason));
        let Some(OwnTask { state, result, delivery }) = task else {
            return refuse("that task has expired, and had run nothing; make the call again").await;
        };
        if is_cancellation {
            return refuse("that task has completed, so it cannot be cancelled").await;
        }
        if !poll.asks_for_result {
            return self
                .client
                .send(message::response(Some(&id), "result", &message::raw(&state)))
                .await;
        }
        let line = message::response(Some(&id), "result", &result);
        if let Ok(_pause) = self.client.deliver(line, watch::channel(false).1).await.await {
            delivery.inspect(Delivery::delivered);
        }
    }
}
