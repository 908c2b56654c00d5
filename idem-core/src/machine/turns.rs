//! The turns of a conversation whose host has stamps.
//!
//! Each such turn has a numbered record, so a stamp can name in a few bytes all the turns that its
//! transcript covers, and a call can find the others without reading those.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::links::reminder_key;
use super::transition::Change;
use super::txn::{Scan, Txn};
use crate::base::{KeyId, Kind, Numbers};
use crate::model::{Origin, Read, Record, Short, State, StoreError, Trail, short};

/// How many turns that a transcript lacks are looked into. Before those, only receipts count.
const MOST_OPEN: usize = 32;

/// The first call of a turn, or of an attempt at it that has no stamp of that turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Enter {
    pub(crate) trail: Trail,
    pub(crate) retention: Duration,
    pub(crate) window: Duration,
}

/// The record of `origin`'s turn, before it has a number.
fn turn_record(txn: &Txn<'_>, origin: &Origin) -> Record {
    let Origin { conversation, turn, lane, .. } = origin.clone();
    let [a, b, c] =
        [&conversation, &turn, &lane].map(|id| id.as_deref().unwrap_or_default().as_bytes());
    let key = KeyId::of("stamped-turn", &[txn.namespace.as_bytes(), a, b, c]);
    let blank = Record::bookkeeping(key, Kind::Turn, txn.namespace, txn.now);
    Record { origin: Origin { conversation, turn, lane, ..Origin::default() }, ..blank }
}

/// The latest of the other turns of `origin`'s conversation and lane that are not `cleared`, oldest first.
pub(super) fn uncleared(
    txn: &mut Txn<'_>,
    origin: &Origin,
    cleared: &Numbers,
) -> Result<Vec<(u64, Arc<Record>)>, StoreError> {
    let (own, mut turns) = (turn_record(txn, origin), Vec::new());
    for gap in cleared.gaps(1) {
        let mut scan = Scan::of(own.shelf().places(gap));
        while let Some(turn) = scan.next(txn)? {
            turns
                .extend(turn.position.filter(|_| turn.key != own.key).map(|number| (number, turn)));
            turns.drain(..turns.len().saturating_sub(MOST_OPEN));
        }
    }
    Ok(turns)
}

impl Enter {
    /// The trail as the new turn takes it over.
    pub(super) fn decide(&self, txn: &mut Txn<'_>) -> Result<Trail, StoreError> {
        let (old, origin) = (&self.trail, txn.origin);
        let turns = uncleared(txn, origin, &old.cleared)?;
        let last = turns.last().map(|(number, _)| *number).max(old.cleared.last()).unwrap_or(0);
        let number = self.number(txn, last.max(old.number))?;
        let turn = Trail::turn_of(origin.turn.as_deref().unwrap_or_default());
        let mut new = Trail { scope: old.scope, turn, number, ..Trail::default() };
        if old.cleared.contains(number) {
            // The turn goes on after a later one, whose stamps say no more which of its results were seen.
            new.mark_partial();
        }
        new.cleared.insert_run(0, last.max(number));
        new.cleared.remove(number);
        new.shelves.extend(old.shelves.get(&number).map(|read| (number, read.clone())));
        for (number, turn) in turns {
            let mut shelves = old.shelves.get(&number).cloned();
            // A turn that has shown nothing yet may be running beside this one.
            let may_be_running = shelves.is_none() && turn.age(txn.now) < self.window;
            let mut scan = Scan::of(turn.turn_places());
            let mut is_open = false;
            while let Some(entry) = scan.next(txn)? {
                if entry.meets_other_turns() && entry.origin.lane == origin.lane {
                    let read = shelves.get_or_insert_default().entry(Trail::tool_of(&entry.tool));
                    is_open |= self.is_missed(txn, &entry, (read.or_default(), &mut new.marks))?;
                }
            }
            if is_open || may_be_running {
                new.cleared.remove(number);
                shelves.iter_mut().for_each(|it| it.retain(|_, read| *read != Read::default()));
                new.shelves.extend(shelves.filter(|it| !it.is_empty()).map(|it| (number, it)));
            }
        }
        Ok(new)
    }

    fn number(&self, txn: &mut Txn<'_>, last: u64) -> Result<u64, StoreError> {
        let mut own = turn_record(txn, txn.origin);
        if let Some(number) = txn.get(own.key)?.and_then(|it| it.position) {
            return Ok(number);
        }
        let number = last.saturating_add(1);
        (own.position, own.retention_secs) = (Some(number), self.retention.as_secs());
        own.expires_at = Some(txn.now.plus(self.retention));
        txn.put(own).map(|_| number)
    }

    /// Whether an earlier turn's `entry` should hold this turn's calls. What the transcript has of it
    /// is its receipt, and goes into `read`.
    fn is_missed(
        &self,
        txn: &mut Txn<'_>,
        entry: &Record,
        (read, marks): (&mut Read, &mut BTreeSet<Short>),
    ) -> Result<bool, StoreError> {
        let Some(record) = txn.behind(entry.key)? else { return Ok(false) };
        let is_at = |positions: &Numbers| entry.position.is_some_and(|it| positions.contains(it));
        let is_marked = [record.key, record.mention()].into_iter().any(|mark| self.trail.has(mark));
        if is_marked {
            entry.position.inspect(|position| read.mentions.insert(*position));
        }
        let is_recent = record.state() == State::Pending || record.age(txn.now) < self.window;
        let is_missed = is_recent && record.may_have_effect() && stands_for_a_call(entry);
        if record.state().is_unresolved() && (self.trail.has(record.key) || is_at(&read.results)) {
            // It cannot take its receipt yet, and whoever settles it will think that its result was lost.
            marks.insert(short(record.key.0));
            return Ok(true);
        }
        if is_marked || is_at(&read.results) {
            txn.apply(Arc::clone(&record), Change::Deliver { outcome: record.state() })?;
            return Ok(false);
        }
        Ok(is_missed && !is_at(&read.mentions))
    }
}

/// Whether a shelf's `entry` is a call of its turn, and no mere reminder of another turn's.
pub(super) fn stands_for_a_call(entry: &Record) -> bool {
    let is_reminder = entry.attached_to().is_some_and(|it| entry.key == reminder_key(it, entry));
    entry.position.is_some() && (!is_reminder || entry.has_run_target)
}
