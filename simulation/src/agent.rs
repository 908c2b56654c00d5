//! The agent's loop: one attempt at a turn, a step at a time.

use std::sync::Arc;
use std::time::Duration;

use crate::answer::{Answer, Told};
use crate::errand::Errand;
use crate::fault::Fault;
use crate::host::{Host, Memory, Session};
use crate::link::Link;
use crate::model::{Model, Request, Transcript};
use crate::repeats::Originals;
use crate::task::Task;
use crate::tool::Tool;
use crate::world::World;

const STEPS: usize = 40;

pub struct Agent {
    pub host: Host,
    pub model: Model,
    pub tool: Tool,
    pub task: Task,
    /// Whether a turn may end, and the next begin, although a result was lost.
    pub forgets: bool,
    pub lane: Option<&'static str>,
}

/// Why an attempt stopped.
pub enum Stop {
    /// The model said that all was done.
    Finished(Transcript),
    /// A step ended in errors, and the user was told.
    GaveUp(Transcript),
    Interrupted,
}

impl Agent {
    /// Works on the task until it is done or something stops it.
    pub async fn attempt(
        &self,
        (world, link): (&Arc<World>, &Link),
        session: &mut dyn Session,
        mut transcript: Transcript,
        save: impl Fn(&Transcript, Memory),
    ) -> Stop {
        let model = if self.tool.gives_notices() { self.model } else { Model::Heedless };
        let (mut has_lost_results, mut originals) = (false, Originals::default());
        for _ in 0..STEPS {
            transcript.refresh(world, self.tool).await;
            let requests = transcript.next_response(world, &self.task);
            if requests.is_empty() {
                session.end_turn().await;
                return Stop::Finished(transcript);
            }
            if !self.host.has_turn_ids() {
                world.oracle.lock().begin_turn(&transcript);
            }
            originals.look(world, &requests).await;
            session.recall(&transcript.stamps);
            let answers = self.step(world, session, &requests).await;
            if let Some(answers) = &answers {
                originals.check(world, &requests, answers).await;
            }
            link.hazard().await;
            let Some(answers) = answers.filter(|_| !world.strikes(Fault::DroppedStream)) else {
                session.give_up();
                has_lost_results = true;
                continue;
            };

            let is_held = answers.iter().any(|answer| matches!(answer.told, Told::Held(_)));
            world.oracle.lock().holds += usize::from(is_held);
            for (request, answer) in requests.iter().zip(&answers) {
                transcript.read(model, &self.task, request, answer);
            }
            if answers.iter().any(|answer| answer.stamp.is_some()) {
                transcript.stamps = answers.iter().filter_map(|it| it.stamp.clone()).collect();
            }
            if world.strikes(Fault::CrashBeforeAcknowledging) {
                save(&transcript, session.memory());
                link.kill();
                return Stop::Interrupted;
            }
            if !session.defers_acknowledgement() {
                world.oracle.lock().acknowledge(&answers);
            }
            release(world, session, &answers);
            session.acknowledge().await;
            link.hazard().await;
            save(&transcript, session.memory());
            let has_errors = answers.iter().any(|it| !matches!(it.told, Told::Value { .. }));
            if has_errors && (self.forgets || !has_lost_results) && world.strikes(Fault::GivingUp) {
                session.end_turn().await;
                return Stop::GaveUp(transcript);
            }
            world.pause(100..if has_errors { 20_000 } else { 2000 }).await;
        }
        Stop::Interrupted
    }

    /// The answers, unless the calls are cancelled.
    async fn step(
        &self,
        world: &Arc<World>,
        session: &mut dyn Session,
        requests: &[Request],
    ) -> Option<Vec<Answer>> {
        let errand = Arc::new(Errand::new(world, self.tool, world.oracle.lock().turn()));
        let is_cancelled = world.strikes(Fault::Cancellation);
        let patience =
            Duration::from_millis(if is_cancelled { world.pick(0..400) } else { 3_600_000 });
        for Request { wording, copy, .. } in requests {
            world.trace(format_args!("calls {wording:?}, copy {copy:?}"));
        }
        let Ok(answers) = tokio::time::timeout(patience, session.call(&errand, requests)).await
        else {
            session.give_up();
            return None;
        };
        for (Request { wording, .. }, answer) in requests.iter().zip(&answers) {
            let key = answer.key.map(|key| key.to_string()).unwrap_or_default();
            world.trace(format_args!("{wording:?} as {key:.6} gets {}", answer.told));
            if matches!(answer.told, Told::Declined) && self.task.is_repeated(wording.charge) {
                world.count("decline among identical calls");
            }
        }
        errand.check(&answers, self.host.retries(self.tool));
        Some(answers)
    }
}

/// A person lets a blocked call past each record whose outcome the model has now read.
fn release(world: &World, session: &mut dyn Session, answers: &[Answer]) {
    let blocked = answers.iter().filter(|it| matches!(&it.told, Told::Held(hold) if hold.blocked));
    for record in blocked.flat_map(Answer::shown).filter(|it| !it.state().is_unresolved()) {
        world.count("release");
        session.release(record.key());
    }
}
