//! A scripted model that rewords and reorders its calls.

use std::collections::{BTreeMap, BTreeSet};

use idem_core::{Error, KeyId, Record};
use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::provider::ToolError;
use crate::task::{Charge, Task};
use crate::tool::Answer;
use crate::world::World;

/// What a model makes of idem's notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    /// It believes holds and conflicts, and does not count a replay of a receipt that it has.
    Heeding,
    /// It counts every value as a new charge, and asks again after anything else.
    Heedless,
}

/// A call's arguments.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wording {
    #[serde(flatten)]
    pub charge: Charge,
    pub memo: u64,
}

/// All that the model knows: what it has been shown in this transcript.
#[derive(Clone, Default)]
pub struct Transcript {
    receipts: BTreeMap<Charge, Vec<usize>>,
    /// Calls that a notice showed to be open. The model repeats the latest word for word.
    open: Vec<(KeyId, Wording)>,
    /// The model does not repeat a call that failed for good.
    declined: BTreeSet<(Charge, u64)>,
}

impl Transcript {
    pub fn next_response(&self, world: &World, task: &Task) -> Vec<Wording> {
        let mut calls = Vec::new();
        for (at, stage) in task.stages.iter().enumerate() {
            for &charge in BTreeSet::from_iter(stage) {
                let done = self.receipts.get(&charge).map_or(0, Vec::len);
                let missing = done..task.wanted(charge, at + 1);
                let fresh = |_| {
                    let memo = if world.strikes(Fault::Rewording) { world.pick(1..4) } else { 0 };
                    let untried = (memo..).find(|memo| !self.declined.contains(&(charge, *memo)));
                    Wording { charge, memo: untried.unwrap() }
                };
                match self.open.iter().rfind(|(_, open)| open.charge == charge) {
                    Some((_, open)) => calls.extend(missing.take(1).map(|_| *open)),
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
    pub async fn refresh(&mut self, world: &World) {
        for (key, wording) in std::mem::take(&mut self.open) {
            match world.operator.record(key).await.unwrap().unwrap() {
                record if record.state().is_unresolved() => self.open.push((key, wording)),
                record if record.result().is_some() => self.learn(&record),
                _ => {}
            }
        }
    }

    pub fn read(&mut self, model: Model, wording: Wording, answer: Answer) {
        match (model, answer) {
            (Model::Heedless, Ok(value)) => {
                self.receipts.entry(wording.charge).or_default().push(value.receipt)
            }
            (Model::Heeding, Ok(value)) => {
                self.keep(wording.charge, value.receipt);
                self.open.retain(|(open, _)| Some(*open) != value.record);
            }
            (Model::Heeding, Err(ToolError::Idem(Error::Held(hold)))) => {
                hold.records.iter().for_each(|record| self.learn(record))
            }
            (Model::Heeding, Err(ToolError::Idem(Error::Conflict(conflict)))) => {
                self.learn(&conflict.record)
            }
            (_, Err(ToolError::Declined | ToolError::Idem(Error::Failed(_)))) => {
                self.declined.insert((wording.charge, wording.memo));
            }
            // After any other error the model knows nothing, and feels free to reword.
            (_, Err(_)) => {}
        }
    }

    fn learn(&mut self, record: &Record) {
        let wording: Wording = record.arguments().decode().unwrap();
        self.open.retain(|(open, _)| *open != record.key());
        match record.result() {
            Some(result) => self.keep(wording.charge, result.decode().unwrap()),
            None => self.open.push((record.key(), wording)),
        }
    }

    fn keep(&mut self, charge: Charge, receipt: usize) {
        let receipts = self.receipts.entry(charge).or_default();
        if !receipts.contains(&receipt) {
            receipts.push(receipt);
        }
    }
}
