//! Removing what is no longer needed, a small batch at a time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Answer;
use super::txn::Txn;
use crate::json::Json;
use crate::record::{Origin, Record, State, Stored};
use crate::store::index::{conversation_places, conversation_tag};
use crate::store::{Place, StoreError, Write};
use crate::time::Timestamp;

/// Small enough that callers who share the commit do not notice it.
const BATCH: usize = 100;

/// Deeper than calls nest in practice. It only keeps a damaged ledger from looping.
const MAX_ANCESTORS: usize = 1000;

/// What a purge or an erasure did. A batch whose reply was lost is left out of the counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
        let Some(record) = txn.load(record.key)? else { continue };
        // The index is the store's word; the record is ours.
        if record.expires_at.is_none_or(|expires_at| expires_at > txn.now) {
            return Err(StoreError::damaged(format_args!(
                "record {} is indexed as expired",
                record.key
            )));
        }
        match needed_until(txn, &record)?.filter(|until| *until > txn.now) {
            Some(until) => {
                txn.put(Record { expires_at: Some(until), ..Arc::unwrap_or_clone(record) })?;
                removed.kept += 1;
            }
            None => remove(txn, record, &mut removed)?,
        }
    }
    Ok(Answer::Removed(removed, (due.len() == BATCH).then(Vec::new)))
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
        let unresolved = |record: &Arc<Record>| record.state.is_unresolved();
        if unresolved(&record) || dependants(txn, &record)?.iter().any(unresolved) {
            removed.kept += 1;
        } else {
            remove(txn, record, &mut removed)?;
        }
    }
    let has_kept = removed.kept > 0 || kept_earlier == Some(&1);
    // Visits include the history of what is kept, which the operator needs in order to resolve it.
    if next.is_none() && !has_kept {
        txn.write(Write::ClearVisits(conversation_tag(txn.namespace, conversation)));
    }
    Ok(Answer::Removed(removed, next.map(|place| [&[u8::from(has_kept)], &place[..]].concat())))
}

/// The records whose retries need this one: its ancestors, or the orphan that it is attached to.
fn dependants(txn: &mut Txn<'_>, record: &Record) -> Result<Vec<Arc<Record>>, StoreError> {
    let mut found = Vec::new();
    let mut next = record.attached_to.or(record.parent);
    while let Some(key) = next.filter(|_| found.len() < MAX_ANCESTORS) {
        let dependant = txn.load(key)?.filter(|dependant| !dependant.tombstone);
        next = dependant.as_ref().and_then(|dependant| dependant.attached_to.or(dependant.parent));
        found.extend(dependant);
    }
    Ok(found)
}

fn needed_until(txn: &mut Txn<'_>, record: &Record) -> Result<Option<Timestamp>, StoreError> {
    let look_again = txn.now.plus(record.retention());
    Ok(dependants(txn, record)?
        .iter()
        .map(|dependant| dependant.expires_at.unwrap_or(look_again))
        .max())
}

fn remove(txn: &mut Txn<'_>, record: Arc<Record>, removed: &mut Removed) -> Result<(), StoreError> {
    txn.write(Write::ClearHistory(record.key));
    if !record.kind.is_business() || matches!(record.state, State::NotApplied | State::Attached) {
        txn.write(Write::Delete(record.key));
        removed.deleted += 1;
        return Ok(());
    }
    let record = Arc::unwrap_or_clone(record);
    let arguments = Stored {
        shown: Json::null(),
        fingerprint: record.arguments.fingerprint,
        keys: Vec::new(),
        ignored: Vec::new(),
        secret: Vec::new(),
        business_value: None,
    };
    txn.put(Record {
        tombstone: true,
        arguments,
        origin: Origin::default(),
        result: None,
        failure: None,
        expires_at: None,
        latest_run: None,
        earlier_runs: Vec::new(),
        given_up: None,
        succeeded_by: None,
        position: None,
        orphan: false,
        attached_turns: Vec::new(),
        parent: None,
        ..record
    })?;
    removed.tombstoned += 1;
    Ok(())
}
