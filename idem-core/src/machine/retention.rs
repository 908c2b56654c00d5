//! Removing what is no longer needed, a small batch at a time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rounds::pin_former_turn;
use super::txn::Txn;
use super::{Answer, Write};
use crate::base::{Json, KeyId, Timestamp};
use crate::model::{
    Delivery, Life, Origin, Place, Record, Runs, State, StoreError, StoreErrorKind, Stored,
    conversation_places, conversation_tag,
};

/// Small enough that callers who share the commit do not notice it.
pub(crate) const BATCH: usize = 100;

/// Deeper than calls nest in practice. It only keeps a damaged ledger from looping.
const MAX_ANCESTORS: usize = 1000;

/// What a purge or an erasure did. A batch whose reply was lost is left out of the counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Removed {
    /// Records deleted with their history.
    pub deleted: u64,
    /// Business keys cut down to a tombstone.
    pub tombstoned: u64,
    /// Records kept because they, or a record that needs them, are unresolved or unexpired.
    pub kept: u64,
}

impl std::ops::AddAssign for Removed {
    fn add_assign(&mut self, batch: Self) {
        self.deleted += batch.deleted;
        self.tombstoned += batch.tombstoned;
        self.kept += batch.kept;
    }
}

pub(super) fn sweep(txn: &mut Txn<'_>) -> Result<Answer, StoreError> {
    let due = txn.view.due(BATCH)?;
    let mut removed = Removed::default();
    for record in &due {
        let Some(record) = txn.remember(record) else { continue };
        // The index is the store's word; the record is ours.
        if record.due_at().is_none_or(|due_at| due_at > txn.now) {
            return Err(StoreError::damaged(format_args!(
                "record {} is indexed as expired",
                record.key
            )));
        }
        if record.expires_at > Some(txn.now) {
            // A host that never acknowledges would otherwise fill the watch, which the gauges read.
            txn.put(Record { passed_by: Some(record.key), ..Arc::unwrap_or_clone(record) })?;
            continue;
        }
        match needed_until(txn, &record)?.filter(|until| *until > txn.now) {
            Some(until) => {
                removed.kept += u64::from(record.is_call());
                txn.put(Record { expires_at: Some(until), ..Arc::unwrap_or_clone(record) })?;
            }
            None => remove(txn, record, false, &mut removed)?,
        }
    }
    let next = (due.len() == BATCH).then(Vec::new);
    Ok(Answer::Removed { removed, next, damaged: txn.view.passed_over() })
}

pub(super) fn erase_damaged(txn: &mut Txn<'_>, key: KeyId) -> Result<Answer, StoreError> {
    let mut removed = Removed::default();
    match txn.view.get(key) {
        Err(error) if error.kind() != StoreErrorKind::Corrupt => return Err(error),
        Ok(record) if record.as_ref().is_none_or(|record| record.key == key) => {}
        _ => {
            txn.write(Write::ClearHistory(key));
            txn.write(Write::Delete(key));
            removed.deleted = 1;
        }
    }
    Ok(Answer::Removed { removed, next: None, damaged: Vec::new() })
}

pub(super) fn erase(
    txn: &mut Txn<'_>,
    conversation: &str,
    after: Option<&[u8]>,
) -> Result<Answer, StoreError> {
    let places = conversation_places(txn.namespace, conversation);
    // The cursor is whether anything was kept so far, and then the last place.
    let (kept_earlier, after) = after.and_then(<[u8]>::split_first).unzip();
    let after =
        after.and_then(|after| Place::try_from(after).ok()).filter(|after| places.contains(after));
    let batch = txn.placed(after.unwrap_or(*places.start())..=*places.end(), BATCH)?;
    let next = batch.last().filter(|_| batch.len() == BATCH).and_then(|last| last.place());
    let mut removed = Removed::default();
    for record in batch.into_iter().filter(|record| after.is_none() || record.place() != after) {
        remove_if_resolved(txn, record, &mut removed)?;
    }
    let has_kept = removed.kept > 0 || kept_earlier == Some(&1);
    // Visits include the history of what is kept, which the operator needs in order to resolve it.
    if next.is_none() && !has_kept {
        txn.write(Write::ClearVisits(conversation_tag(txn.namespace, conversation)));
    }
    let next = next.map(|place| [&[u8::from(has_kept)], &place[..]].concat());
    Ok(Answer::Removed { removed, next, damaged: Vec::new() })
}

pub(super) fn erase_records(txn: &mut Txn<'_>, keys: &[KeyId]) -> Result<Answer, StoreError> {
    let mut removed = Removed::default();
    for key in keys {
        match txn.get(*key)?.filter(|it| !it.is_settings()) {
            // Without it, its turn's redelivery would meet a later round, or open one.
            Some(pin) if pin.is_pin() => {
                let arguments = Stored::plain(Json::null(), pin.arguments.fingerprint);
                txn.write(Write::ClearHistory(pin.key));
                txn.put(Record { arguments, ..Arc::unwrap_or_clone(pin) })?;
            }
            Some(record) if record.tombstone => txn.write(Write::ClearHistory(record.key)),
            Some(record) => {
                let (tombstoned, mut first) = (removed.tombstoned, Record::clone(&record));
                remove_if_resolved(txn, record, &mut removed)?;
                if removed.tombstoned > tombstoned && first.state() != State::NotApplied {
                    // A tombstone names no turn, and the one that made it may yet be redelivered.
                    first.arguments = Stored::plain(Json::null(), first.arguments.fingerprint);
                    pin_former_turn(txn, &first)?;
                }
            }
            None => {}
        }
    }
    Ok(Answer::Removed { removed, next: None, damaged: Vec::new() })
}

fn remove_if_resolved(
    txn: &mut Txn<'_>,
    record: Arc<Record>,
    removed: &mut Removed,
) -> Result<(), StoreError> {
    let unresolved = |record: &Arc<Record>| record.state().is_unresolved();
    if unresolved(&record) || dependants(txn, &record)?.iter().any(unresolved) {
        removed.kept += u64::from(record.is_call());
        return Ok(());
    }
    // Its next run would otherwise have the provider key that has just met a refusal.
    let has_used_key = record.runs() > 0;
    remove(txn, record, has_used_key, removed)
}

/// The records whose retries need this one: its ancestors, or the record that it is attached to.
fn dependants(txn: &mut Txn<'_>, record: &Record) -> Result<Vec<Arc<Record>>, StoreError> {
    let mut found = Vec::new();
    let mut next = record.attached_to().or(record.parent);
    while let Some(key) = next.filter(|_| found.len() < MAX_ANCESTORS) {
        let dependant = txn.load(key)?.filter(|dependant| !dependant.tombstone);
        next =
            dependant.as_ref().and_then(|dependant| dependant.attached_to().or(dependant.parent));
        found.extend(dependant);
    }
    Ok(found)
}

fn needed_until(txn: &mut Txn<'_>, record: &Record) -> Result<Option<Timestamp>, StoreError> {
    let look_again = txn.now.plus(record.retention());
    let dependants = match dependants(txn, record) {
        Err(error) if error.is_unreadable_row() => return Ok(Some(look_again)),
        found => found?,
    };
    Ok(dependants.iter().map(|dependant| dependant.expires_at.unwrap_or(look_again)).max())
}

fn remove(
    txn: &mut Txn<'_>,
    record: Arc<Record>,
    has_used_key: bool,
    removed: &mut Removed,
) -> Result<(), StoreError> {
    txn.write(Write::ClearHistory(record.key));
    let is_spent = record.may_have_effect() || record.state() == State::Failed;
    // The first round leads to the others, and a remainder keeps its whole call from running again.
    let is_signpost = record.round.opened > 0 || record.round.completes.is_some();
    if !record.kind.is_business() || !(is_spent || is_signpost || has_used_key) {
        txn.write(Write::Delete(record.key));
        removed.deleted += u64::from(record.is_call());
        return Ok(());
    }
    let mut record = Arc::unwrap_or_clone(record);
    let delivery = Delivery::Delivered;
    record.life = match record.life {
        Life::Done { .. } => {
            Life::Done { result: None, is_cut: false, by: None, duplicated_by: None, delivery }
        }
        Life::Failed { .. } => Life::Failed { failure: None, delivery },
        Life::Partly { .. } => Life::Partly { report: Json::null(), is_cut: false },
        _ => Life::Rejected { failure: None, told: None },
    };
    record.arguments = Stored::plain(Json::null(), record.arguments.fingerprint);
    record.runs =
        Runs { latest: None, earlier: Vec::new(), given_up: None, foretold: None, ..record.runs };
    (record.shape, record.unwinding, record.other_results) = (None, None, Vec::new());
    (record.tombstone, record.origin, record.answered_turns) =
        (true, Origin::default(), Vec::new());
    (record.expires_at, record.position, record.parent) = (None, None, None);
    txn.put(record)?;
    removed.tombstoned += 1;
    Ok(())
}
