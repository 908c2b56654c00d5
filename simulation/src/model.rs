//! A scripted model that rewords and reorders its calls.

use std::collections::{BTreeMap, BTreeSet};

use idem::{KeyId, OnUnknown, Record, State};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::answer::{Answer, Told, receipt_in};
use crate::fault::Fault;
use crate::task::{Charge, Task};
use crate::tool::Tool;
use crate::world::{LEASE, World};

/// What a model makes of idem's notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    /// It believes holds, doubts and conflicts, and does not count a replay of a receipt that it has.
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

/// One call of a response.
pub struct Request {
    pub id: String,
    pub wording: Wording,
    /// Which copy it is of an order that is wanted more than once. The first is 0.
    pub copy: Option<usize>,
    /// How many calls the transcript has made, for a key that counts them all.
    pub number: u64,
}

impl Request {
    /// What the host gives to `again`.
    pub fn label(&self) -> Option<String> {
        self.copy.filter(|copy| *copy > 0).map(|copy| format!("copy-{copy}"))
    }
}

/// All that the model knows: what it has been shown in this transcript.
#[derive(Clone, Default)]
pub struct Transcript {
    pub receipts: BTreeMap<Charge, Vec<usize>>,
    /// Calls that a notice showed to be open. The model repeats the latest word for word.
    open: Vec<(KeyId, Wording)>,
    /// Calls whose values came without a record, since the ledger was away. Each may close an open one.
    unrecorded: Vec<KeyId>,
    /// The model does not repeat a call that failed for good.
    declined: BTreeSet<(Charge, u64)>,
    /// The copies of each order that have been answered.
    copies: BTreeMap<Charge, BTreeSet<usize>>,
    pub calls: u64,
    /// Those of its last step that had any.
    pub stamps: Vec<String>,
}

impl Transcript {
    pub fn next_response(&mut self, world: &World, task: &Task) -> Vec<Request> {
        let mut calls = Vec::new();
        for (at, stage) in task.stages.iter().enumerate() {
            for &charge in BTreeSet::from_iter(stage) {
                let wanted = task.wanted(charge, at + 1);
                if task.needs_again(charge) {
                    let mut copies: Vec<_> = self.missing_copies(charge, wanted).collect();
                    // One at a time, a repeat often finds the call before it still open.
                    world.shuffle(&mut copies);
                    let copies = copies.into_iter().take(world.pick(1..3) as usize);
                    calls.extend(copies.map(|copy| (Wording { charge, memo: 0 }, Some(copy))));
                } else {
                    calls.extend(self.word(world, charge, wanted).into_iter().map(|it| (it, None)));
                }
            }
            if !calls.is_empty() {
                break;
            }
        }
        world.shuffle(&mut calls);
        let request = |(wording, copy)| {
            self.calls += 1;
            let id = format!("call_{}", world.pick(0..u64::MAX));
            Request { id, wording, copy, number: self.calls }
        };
        calls.into_iter().map(request).collect()
    }

    pub fn count(&self, charge: Charge) -> usize {
        self.receipts.get(&charge).map_or(0, Vec::len)
    }

    fn word(&self, world: &World, charge: Charge, wanted: usize) -> Vec<Wording> {
        let missing = self.count(charge)..wanted;
        let fresh = |_| {
            let memo = if world.strikes(Fault::Rewording) { world.pick(1..4) } else { 0 };
            let untried = (memo..).find(|memo| !self.declined.contains(&(charge, *memo)));
            Wording { charge, memo: untried.unwrap() }
        };
        match self.open.iter().rfind(|(_, open)| open.charge == charge) {
            Some((_, open)) => missing.take(1).map(|_| *open).collect(),
            None => missing.map(fresh).collect(),
        }
    }

    /// An `again` that recovered the call before it has that call's receipt, and so takes one more.
    fn missing_copies(&self, charge: Charge, wanted: usize) -> impl Iterator<Item = usize> {
        let answered = self.copies.get(&charge).cloned().unwrap_or_default();
        (0..wanted + answered.len() - self.count(charge)).filter(move |it| !answered.contains(it))
    }

    /// Looks its open calls up, as a recap would let it.
    pub async fn refresh(&mut self, world: &World, tool: Tool) {
        for key in std::mem::take(&mut self.unrecorded) {
            let own = world.operator.record(key).await.unwrap();
            let answered = own.map(|own| own.attached_to().unwrap_or(own.key()));
            self.open.retain(|(open, _)| Some(*open) != answered);
        }
        if tool.on_unknown == OnUnknown::AskModel {
            decide(world, &self.open).await;
        }
        for (key, wording) in std::mem::take(&mut self.open) {
            match world.operator.record(key).await.unwrap().unwrap() {
                record if record.state().is_unresolved() => self.open.push((key, wording)),
                record if record.result().is_some() && !self.is_copied(wording.charge) => {
                    self.learn(&record)
                }
                _ => {}
            }
        }
    }

    pub fn read(&mut self, model: Model, task: &Task, request: &Request, answer: &Answer) {
        let Wording { charge, memo } = request.wording;
        for charge in task.charges().filter(|charge| task.needs_again(*charge)) {
            self.copies.entry(charge).or_default();
        }
        match (model, &answer.told) {
            (Model::Heedless, &Told::Value { receipt, .. }) => {
                self.receipts.entry(charge).or_default().push(receipt)
            }
            (Model::Heeding, &Told::Value { receipt, .. }) => {
                self.keep(charge, receipt);
                self.copies.entry(charge).and_modify(|copies| copies.extend(request.copy));
                let record = answer.record.as_ref().map(|record| record.key());
                self.unrecorded.extend(answer.key.filter(|_| record.is_none()));
                self.open.retain(|(open, _)| Some(*open) != record);
            }
            (_, Told::Declined) => drop(self.declined.insert((charge, memo))),
            // After an error that shows nothing, the model feels free to reword.
            (Model::Heeding, _) => answer.shown().iter().for_each(|record| self.learn(record)),
            (Model::Heedless, _) => {}
        }
    }

    fn is_copied(&self, charge: Charge) -> bool {
        self.copies.contains_key(&charge)
    }

    fn learn(&mut self, record: &Record) {
        // A provisional claim keeps its arguments secret, so it says nothing of any charge.
        if record.tool().ends_with("/provisional") {
            return;
        }
        let wording: Wording = record.arguments().decode().unwrap();
        self.open.retain(|(open, _)| *open != record.key());
        match receipt_in(record) {
            // A record does not say which copy it is, so each copy asks for its own receipt.
            Some(_) if self.is_copied(wording.charge) => {}
            Some(receipt) => self.keep(wording.charge, receipt),
            None if record.state().is_unresolved() => self.open.push((record.key(), wording)),
            None => {}
        }
    }

    fn keep(&mut self, charge: Charge, receipt: usize) {
        let receipts = self.receipts.entry(charge).or_default();
        if !receipts.contains(&receipt) {
            receipts.push(receipt);
        }
    }
}

/// What the user is told by all of a turn's lanes. A receipt that two of them have is one charge too few.
impl std::iter::Sum for Transcript {
    fn sum<I: Iterator<Item = Self>>(lanes: I) -> Self {
        let mut all = Self::default();
        for (charge, receipts) in lanes.flat_map(|lane| lane.receipts) {
            all.receipts.entry(charge).or_default().extend(receipts);
        }
        all
    }
}

/// Does as the notice of `ask_model` says: it checks with the provider, and goes on to repeat its
/// open calls only when none is running or has happened. One that has is left to the operator.
async fn decide(world: &World, open: &[(KeyId, Wording)]) {
    let mut must_wait = !open.is_empty();
    while std::mem::take(&mut must_wait) {
        sleep(LEASE).await;
        for &(key, _) in open {
            let record = world.operator.record(key).await.unwrap().unwrap();
            let has_happened = world.provider.lock().foresee(&record.provider_key()).is_some();
            match record.state() {
                State::Unknown if !has_happened => world.count("the model decides to repeat"),
                state => must_wait |= state.is_unresolved(),
            }
        }
    }
}
