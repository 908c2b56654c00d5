//! The outside world, where effects are counted.

use std::collections::BTreeSet;

use crate::base::KeyId;
use crate::model::Record;
use crate::story::{Order, read};

/// One request, or the effect that it had.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// With the generation, this stands for the provider key.
    record: KeyId,
    generation: u32,
    /// Whether the provider would know it again.
    is_keyed: bool,
    order: Order,
    wording: u8,
    /// The turn whose call sent it.
    turn: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Provider {
    effects: Vec<Request>,
    /// A request that has timed out and will land.
    pub late: Option<Request>,
    /// Each record whose outcome a model has read, with that model's turn.
    pub acknowledged: BTreeSet<(KeyId, u8)>,
    pub has_duplicated: bool,
}

impl Request {
    pub fn of(record: &Record, turn: u8, is_keyed: bool) -> Self {
        let (order, wording) = read(record);
        Self {
            record: record.key,
            generation: record.runs.generation,
            is_keyed,
            order,
            wording,
            turn,
        }
    }

    fn shares_key_with(&self, record: KeyId, generation: u32) -> bool {
        (self.record, self.generation) == (record, generation)
    }
}

impl Provider {
    pub fn commit(&mut self, request: Request, wanted: usize) {
        let has_key = |it: &Request| it.shares_key_with(request.record, request.generation);
        if request.is_keyed && self.effects.iter().any(has_key) {
            return;
        }
        let counted = self
            .effects
            .iter()
            .filter(|it| it.order == request.order && !self.excuses(it, &request));
        self.has_duplicated |= counted.count() >= wanted;
        self.effects.push(request);
    }

    /// What is not promised: a retry under a new turn id that is reworded, or whose result another
    /// turn has acknowledged.
    fn excuses(&self, first: &Request, second: &Request) -> bool {
        let was_read =
            |&(record, turn): &(KeyId, u8)| record == first.record && turn != second.turn;
        first.turn != second.turn
            && first.record != second.record
            && (first.wording != second.wording || self.acknowledged.iter().any(was_read))
    }

    pub fn has_effect_of(&self, record: &Record) -> bool {
        self.effects.iter().any(|it| it.shares_key_with(record.key, record.runs.generation))
    }
}
