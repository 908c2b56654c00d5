//! The outside world, where effects are counted.

use std::collections::BTreeSet;

use serde_json::json;

use crate::base::{Json, KeyId};
use crate::machine::Finding;
use crate::model::{Partial, Record};
use crate::saga::PARTS;
use crate::story::{Order, Story, Tool, Twist, read};

/// One request, or the effect that it had.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// With the generation, this stands for the provider key.
    pub record: KeyId,
    pub generation: u32,
    /// Whether the provider would know it again.
    is_keyed: bool,
    order: Order,
    wording: u8,
    /// As bits, those that it has or, for an effect, those that landed.
    rows: u8,
    /// It is half of a bulk call, or the other half.
    is_half: bool,
    /// Its host has stamps, so nothing excuses a duplicate.
    is_stamped: bool,
    /// The turn whose call sent it.
    turn: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Provider {
    pub effects: Vec<Request>,
    /// The requests that it refused, and those that never arrived.
    pub refused: Vec<Request>,
    pub lost: Vec<Request>,
    /// A request that has timed out and will land.
    pub late: Option<Request>,
    /// Each record whose outcome a model has read, with that model's turn.
    pub acknowledged: BTreeSet<(KeyId, u8)>,
    pub has_duplicated: bool,
}

impl Request {
    pub fn of(record: &Record, turn: u8, story: Story) -> Self {
        let (order, wording) = read(record);
        Self {
            record: record.key,
            generation: record.runs.generation,
            is_keyed: story.tool == Tool::Keyed,
            order,
            wording,
            rows: story.rows(wording),
            is_half: matches!(story.tool, Tool::Bulk(_)) && wording == 1,
            is_stamped: story.twist == Twist::Stamps,
            turn,
        }
    }

    pub fn halved(self) -> Self {
        Self { rows: 1, is_half: true, ..self }
    }

    /// Whether it is `earlier` once more, from the same turn.
    pub fn repeats(&self, earlier: &Self, story: Story) -> bool {
        self.turn == earlier.turn
            && (self.wording == earlier.wording || story.tool == Tool::ByOrder)
    }

    pub fn shares_key_with(&self, record: KeyId, generation: u32) -> bool {
        (self.record, self.generation) == (record, generation)
    }
}

impl Provider {
    pub fn commit(&mut self, request: Request, wanted: usize) {
        let has_key = |it: &Request| it.shares_key_with(request.record, request.generation);
        if request.is_keyed && self.effects.iter().any(has_key) {
            return;
        }
        let counted = self.effects.iter().filter(|it| {
            it.order == request.order && it.rows & request.rows != 0 && !self.excuses(it, &request)
        });
        self.has_duplicated |= counted.count() >= wanted;
        self.effects.push(request);
    }

    /// What is not promised: a retry under a new turn id that is reworded, or whose result another
    /// turn has acknowledged. The halves of a bulk call are promised even then.
    fn excuses(&self, first: &Request, second: &Request) -> bool {
        let was_read =
            |&(record, turn): &(KeyId, u8)| record == first.record && turn != second.turn;
        first.turn != second.turn
            && !first.is_half
            && !first.is_stamped
            && first.record != second.record
            && (first.wording != second.wording || self.acknowledged.iter().any(was_read))
    }

    fn rows_where(&self, test: impl Fn(&Request) -> bool) -> u8 {
        self.effects.iter().filter(|it| test(it)).fold(0, |rows, it| rows | it.rows)
    }

    /// What is true of the runs under the record's provider key.
    pub fn truth_about(&self, record: &Record, story: Story) -> Finding {
        let is_its = |it: &Request| it.shares_key_with(record.key, record.runs.generation);
        match self.rows_where(is_its) {
            0 if self.refused.iter().any(is_its) => Finding::Rejected,
            0 => Finding::DidNot,
            rows if rows == story.rows(read(record).1) => Finding::Happened(Json::null()),
            _ => Finding::Partly(
                Partial::new(1, json!({"wording": 1})).unwrap().report_on(record).unwrap(),
            ),
        }
    }

    /// Whether each part that took effect has been compensated, and no other has.
    pub fn is_balanced(&self) -> bool {
        let rows = self.rows_where(|_| true);
        rows >> PARTS == rows & ((1 << PARTS) - 1)
    }
}
