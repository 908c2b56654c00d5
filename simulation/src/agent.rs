//! The agent's loop: one attempt at a turn, a step at a time.

use std::time::Duration;

use futures_util::future::join_all;
use idem_core::{Checkpoint, Turn};

use crate::fault::Fault;
use crate::link::Link;
use crate::model::{Model, Transcript};
use crate::task::Task;
use crate::tool::Tool;
use crate::world::World;

pub struct Agent {
    pub model: Model,
    pub tool: Tool,
    pub task: Task,
}

/// What an attempt starts from, and what the host stores after each step.
#[derive(Clone, Default)]
pub struct Progress {
    pub transcript: Transcript,
    /// How many calls have been made, for a key that counts them all.
    pub calls: u64,
}

/// Why an attempt stopped.
#[derive(PartialEq)]
pub enum Stop {
    Finished,
    /// A step ended in errors, and the user was told.
    GaveUp,
    Interrupted,
}

impl Agent {
    /// Works on the task until it is done or something stops it.
    pub async fn attempt(
        &self,
        world: &World,
        link: &Link,
        turn: Turn,
        mut progress: Progress,
        save: impl Fn(Progress, Checkpoint),
    ) -> Stop {
        let model = if self.tool.gives_notices() { self.model } else { Model::Heedless };
        let mut has_lost_results = false;
        for _ in 0..40 {
            progress.transcript.refresh(world).await;
            let (step, calls) = (turn.step(), progress.transcript.next_response(world, &self.task));
            if calls.is_empty() {
                return Stop::Finished;
            }
            let mut keyed = Vec::new();
            for &wording in &calls {
                progress.calls += 1;
                let key = self.tool.key(wording, turn.id(), progress.calls);
                keyed.push((format!("call_{}", world.pick(0..u64::MAX)), key, wording));
            }
            if world.pick(0..2) == 0 {
                step.announce(keyed.iter().filter_map(|(id, key, _)| Some((&**id, key.as_ref()?))));
            }
            let batch = keyed
                .into_iter()
                .map(|(id, key, wording)| step.call(id, self.tool.call(world, key, wording)));
            let is_cancelled = world.strikes(Fault::Cancellation);
            let patience = if is_cancelled { world.pick(0..400) } else { 3_600_000 };
            let answers =
                tokio::time::timeout(Duration::from_millis(patience), join_all(batch)).await;
            link.hazard().await;
            let Some(answers) = answers.ok().filter(|_| !world.strikes(Fault::DroppedStream))
            else {
                has_lost_results = true;
                continue;
            };

            let has_errors = answers.iter().any(Result::is_err);
            for (wording, answer) in calls.into_iter().zip(answers) {
                progress.transcript.read(model, wording, answer);
            }
            step.acknowledge();
            link.hazard().await;
            save(progress.clone(), turn.checkpoint());
            if has_errors && !has_lost_results && world.strikes(Fault::GivingUp) {
                return Stop::GaveUp;
            }
            world.pause(100..if has_errors { 20_000 } else { 2000 }).await;
        }
        Stop::Interrupted
    }
}
