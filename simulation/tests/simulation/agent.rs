//! A scripted model that rewords and reorders its calls, and heeds what idem tells it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use idem_core::{
    Arguments, Checkpoint, Class, Error, Key, KeyId, Record, Returned, Role, Run, Turn, Verdict,
};
use serde::Deserialize;

use crate::link::Link;
use crate::provider::{ToolError, charge};
use crate::world::World;

/// What the user wants, and how the tool is declared.
pub struct Task {
    /// The amounts to charge, a model response at a time. An amount that recurs is a real repeat.
    pub stages: Vec<Vec<u64>>,
    pub ignores_memo: bool,
    pub verifies: bool,
    pub provider_dedupes: bool,
}

#[derive(Clone, Debug, Deserialize)]
struct Wording {
    cents: u64,
    memo: u64,
}

/// All that the model knows: what idem has shown it in this transcript.
#[derive(Clone, Default)]
pub struct Transcript {
    /// Receipts, by amount.
    done: BTreeMap<u64, BTreeSet<usize>>,
    /// Calls that a hold showed to be open. The model repeats the latest word for word.
    open: Vec<(KeyId, Wording)>,
}

/// What the host stores after each step.
#[derive(Clone)]
pub struct Saved {
    pub transcript: Transcript,
    pub checkpoint: Checkpoint,
}

type Answer = Result<Returned<usize>, ToolError>;

impl Task {
    pub fn wanted(&self, cents: u64, stages: usize) -> usize {
        self.stages[..stages].iter().flatten().filter(|amount| **amount == cents).count()
    }
}

impl Transcript {
    fn next_response(&self, world: &World, task: &Task) -> Vec<Wording> {
        let mut calls = Vec::new();
        for (at, stage) in task.stages.iter().enumerate() {
            for &cents in &BTreeSet::from_iter(stage) {
                let missing =
                    self.done.get(cents).map_or(0, BTreeSet::len)..task.wanted(*cents, at + 1);
                let fresh = |_| {
                    let memo = if world.strikes("rewording", 0.4) { world.pick(1..4) } else { 0 };
                    Wording { cents: *cents, memo }
                };
                match self.open.iter().rfind(|(_, open)| open.cents == *cents) {
                    Some((_, open)) => calls.extend(missing.take(1).map(|_| open.clone())),
                    None => calls.extend(missing.map(fresh)),
                }
            }
            if !calls.is_empty() {
                break;
            }
        }
        world.shuffle(&mut calls);
        calls
    }

    /// Looks its open calls up, as a recap would let it.
    async fn refresh(&mut self, world: &World) {
        for (key, wording) in std::mem::take(&mut self.open) {
            match world.operator.record(key).await.unwrap().unwrap() {
                record if record.state().is_unresolved() => self.open.push((key, wording)),
                record if record.result().is_some() => self.learn(&record),
                _ => {}
            }
        }
    }

    fn read(&mut self, wording: &Wording, answer: Answer) {
        match answer {
            Ok(Returned { value, receipt, .. }) => {
                self.done.entry(wording.cents).or_default().insert(value);
                let key = receipt.record.map_or(receipt.key, |record| record.key());
                self.open.retain(|(open, _)| *open != key);
            }
            Err(ToolError::Idem(Error::Held(hold))) => {
                hold.records.iter().for_each(|record| self.learn(record))
            }
            // After any other error the model knows nothing, and feels free to reword.
            Err(_) => {}
        }
    }

    fn learn(&mut self, record: &Record) {
        let wording: Wording = record.arguments().decode().unwrap();
        self.open.retain(|(open, _)| *open != record.key());
        if let Some(result) = record.result() {
            self.done.entry(wording.cents).or_default().insert(result.decode().unwrap());
        } else {
            self.open.push((record.key(), wording));
        }
    }
}

/// Why an attempt stopped.
pub enum Stop {
    Finished,
    /// A step ended in errors, and the user was told.
    GaveUp,
    Interrupted,
}

/// Works on the task until it is done or something stops it. `save` is the host's transcript store.
pub async fn attempt(
    world: &World,
    link: &Link,
    task: &Task,
    turn: Turn,
    mut transcript: Transcript,
    save: impl Fn(Saved),
) -> Stop {
    let mut has_lost_results = false;
    for _ in 0..40 {
        transcript.refresh(world).await;
        let (step, calls) = (turn.step(), transcript.next_response(world, task));
        if calls.is_empty() {
            return Stop::Finished;
        }
        let keyed: Vec<_> = calls
            .iter()
            .map(|call| (format!("call_{}", world.pick(0..u64::MAX)), key(task, call)))
            .collect();
        if world.pick(0..2) == 0 {
            step.announce(keyed.iter().map(|(id, key)| (id.as_str(), key)));
        }
        let batch = keyed
            .into_iter()
            .zip(&calls)
            .map(|((id, key), wording)| step.call(id, call(world, task, key, wording)));
        let patience =
            if world.strikes("cancellation", 0.08) { world.pick(0..400) } else { 3_600_000 };
        let answers = tokio::time::timeout(Duration::from_millis(patience), join_all(batch)).await;
        link.hazard().await;
        let Some(answers) = answers.ok().filter(|_| !world.strikes("dropped stream", 0.1)) else {
            has_lost_results = true;
            continue;
        };

        let has_errors = answers.iter().any(Result::is_err);
        calls.iter().zip(answers).for_each(|(wording, answer)| transcript.read(wording, answer));
        step.acknowledge();
        link.hazard().await;
        save(Saved { transcript: transcript.clone(), checkpoint: turn.checkpoint() });
        if has_errors && !has_lost_results && world.strikes("giving up", 0.3) {
            return Stop::GaveUp;
        }
        world.pause(100..if has_errors { 20_000 } else { 2000 }).await;
    }
    Stop::Interrupted
}

fn key(task: &Task, wording: &Wording) -> Key {
    let memo = if task.ignores_memo { Role::Ignore } else { Role::Plain };
    let mut arguments = Arguments::new();
    arguments.add("cents", Role::Plain, &wording.cents).add("memo", memo, &wording.memo);
    Key::from_args("charge", arguments).unwrap()
}

/// One guarded call, with the checks that can be made of it alone.
async fn call(world: &World, task: &Task, key: Key, wording: &Wording) -> Answer {
    let mut call = idem_core::call(key).classify(|error| match error {
        ToolError::Refused => Class::NotApplied,
        _ => Class::Unknown,
    });
    if task.provider_dedupes {
        call = call.provider_dedupes(Duration::from_hours(24));
    }
    let verify = async |first: &Run| {
        let found = world.provider.lock().look_up(&first.provider_key());
        world.pause(1..300).await;
        if world.strikes("failed verify", 0.1) {
            return Err(ToolError::NoReply);
        }
        Ok(found.map_or(Verdict::DidNot, Verdict::Happened))
    };
    let succeeded = Cell::new(None);
    let tool = async || {
        let current = idem_core::current()?;
        let record = world.operator.record(current.key()).await?;
        world.require(record.is_some_and(|record| record.runs() > 0), || {
            "intent first: a run has no record".into()
        });
        let receipt =
            charge(world, wording.cents, current.provider_key(), task.provider_dedupes).await?;
        succeeded.set(Some(receipt));
        Ok(receipt)
    };
    let answer =
        if task.verifies { call.verify(verify).run(tool).await } else { call.run(tool).await };

    let delivered = answer.as_ref().ok().map(|returned| (returned.value, returned.replayed));
    match succeeded.get() {
        Some(receipt) => world
            .require(delivered == Some((receipt, false)), || "bookkeeping hid an effect".into()),
        None => world.require(delivered.is_none_or(|(_, replayed)| replayed), || {
            "a replay had no label".into()
        }),
    }
    world.trace(format_args!(
        "{wording:?} gets {:?}",
        answer.as_ref().map(|_| delivered).map_err(ToString::to_string)
    ));
    answer
}
