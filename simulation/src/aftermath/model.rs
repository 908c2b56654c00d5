//! A scripted model that heeds notices, and makes one call at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use idem::{Record, State};
use serde::{Deserialize, Serialize};

use super::plot::{Act, ROWS, Topic, Wish};
use super::stage::Stage;
use crate::answer::receipt_in;
use crate::fault::Fault;

/// The arguments of every tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wording {
    pub order: u64,
    pub card: u64,
    /// Empty, except in an import.
    pub rows: Vec<u8>,
    /// Every tool ignores it.
    pub note: u64,
}

impl Wording {
    pub fn of(record: &Record) -> Self {
        record.arguments().decode().unwrap()
    }

    pub fn is_same_call(&self, other: &Self) -> bool {
        (self.order, self.card, &self.rows) == (other.order, other.card, &other.rows)
    }
}

/// What a call comes to, in the same terms for every host.
pub enum Told {
    Value(usize),
    /// The call with this provider key was declined or denied.
    Refusal(String),
    Held(Vec<Arc<Record>>),
    Conflict(Arc<Record>),
    Partly(Arc<Record>),
    AwaitingApproval,
    Error,
}

#[derive(Clone, Default)]
pub struct Transcript {
    /// The first wish that is not yet granted or dropped.
    pub wish: usize,
    pub refusals_read: BTreeSet<String>,
    /// Of this wish, in this turn.
    pub refusals_lately: usize,
    card: u64,
    /// By order, the receipts that it has.
    receipts: BTreeMap<u64, BTreeSet<usize>>,
    /// By order, what is left of an import.
    remainders: BTreeMap<u64, Vec<u8>>,
    /// Calls that a hold showed to be open.
    open: Vec<Arc<Record>>,
}

impl Transcript {
    /// Reads how the calls that were open have ended, and passes the wishes that are granted.
    pub async fn catch_up(&mut self, stage: &Stage) {
        for was_open in std::mem::take(&mut self.open) {
            let now = stage.world.operator.record(was_open.key()).await.unwrap().unwrap();
            self.learn(now);
        }
        while stage.plot.wishes.get(self.wish).is_some_and(|wish| self.has_receipts_for(wish)) {
            self.next_wish();
        }
    }

    /// `None` while it waits for an open call that it cannot repeat, and so must not go past.
    pub fn next_call(&self, stage: &Stage) -> Option<Wording> {
        let Wish { act, order, .. } = stage.plot.wishes[self.wish];
        let whole = if act == Act::Import { ROWS.to_vec() } else { Vec::new() };
        let rows = self.remainders.get(&order).cloned().unwrap_or(whole);
        let note = if stage.world.strikes(Fault::Rewording) { stage.world.pick(1..9) } else { 0 };
        let call = Wording { order, card: self.card, rows, note };
        let mut open = self.open.iter().map(|it| Wording::of(it)).filter(|it| it.order == order);
        match open.find(|it| stage.plot.changes_keys() || !it.is_same_call(&call)) {
            // Only its own retry finishes a checkout.
            Some(checkout) if act == Act::Ship => Some(checkout),
            Some(_) => None,
            None => Some(call),
        }
    }

    pub fn read(&mut self, stage: &Stage, told: &Told) {
        let (plot, wish) = (&stage.plot, stage.plot.wishes[self.wish]);
        match told {
            Told::Value(_) if plot.topic == Topic::Seats => self.next_wish(),
            Told::Value(receipt) => {
                self.receipts.entry(wish.order).or_default().insert(*receipt);
            }
            Told::Refusal(call) if self.refusals_read.insert(call.clone()) => {
                self.refusals_lately += 1;
                self.card += u64::from(plot.corrects);
            }
            Told::Held(records) => records.iter().for_each(|it| self.learn(Arc::clone(it))),
            Told::Conflict(record) => self.learn(Arc::clone(record)),
            Told::Partly(_) if stage.one_in(4) => stage.world.count("the whole call again"),
            Told::Partly(record) => self.learn(Arc::clone(record)),
            Told::AwaitingApproval if plot.is_fickle && stage.one_in(2) => {
                stage.world.count("other arguments while waiting");
                self.card ^= 1;
            }

            _ => {}
        }
    }

    pub fn next_wish(&mut self) {
        (self.wish, self.refusals_lately, self.card) = (self.wish + 1, 0, 0);
    }

    fn has_receipts_for(&self, wish: &Wish) -> bool {
        self.receipts.get(&wish.order).is_some_and(|receipts| receipts.len() >= wish.nth)
    }

    fn learn(&mut self, record: Arc<Record>) {
        let order = Wording::of(&record).order;
        match record.state() {
            State::Done => self.receipts.entry(order).or_default().extend(receipt_in(&record)),
            State::Partly => {
                let mut changed: BTreeMap<String, Vec<u8>> =
                    record.partial().unwrap().remainder.decode().unwrap();
                let (rest, known) = (changed.remove("rows").unwrap(), self.remainders.get(&order));
                if known.is_none_or(|known| rest.len() < known.len()) {
                    self.remainders.insert(order, rest);
                }
            }
            State::Pending | State::Unknown => self.open.push(record),
            _ => {}
        }
    }
}
