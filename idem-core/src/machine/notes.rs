//! What is written off the callers' path: the history of calls that were turned away, and receipts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::transition::Change;
use super::txn::{Found, Txn, tally};
use crate::base::{Json, KeyId, Token, is_default};
use crate::model::{Entry, Event, Origin, Record, State, StoreError};

/// Other workers' batches can land between one and its re-delivery.
const WORKERS_REMEMBERED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Noted {
    Replayed,
    Held,
    Conflict,
    InDoubt,
    InFlight,
    Barred,
    TaskStarted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Note {
    pub(crate) what: Noted,
    pub(crate) origin: Arc<Origin>,
    pub(crate) detail: Option<String>,
    /// See [`Entry::arguments`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) arguments: Option<Json>,
    /// Its call is counted with another record, as when several hold one call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_counted_elsewhere: bool,
    pub(crate) count: u64,
}

impl Note {
    pub(crate) fn new(what: Noted, origin: Arc<Origin>, detail: Option<String>) -> Self {
        Self { what, origin, detail, arguments: None, is_counted_elsewhere: false, count: 1 }
    }
}

pub(super) fn record(
    txn: &mut Txn<'_>,
    token: Token,
    notes: &[(KeyId, Vec<Note>)],
    receipts: &[(KeyId, State)],
) -> Result<(), StoreError> {
    for &(key, outcome) in receipts {
        if let Some(record) = readable(txn, key)? {
            txn.apply(record, Change::Deliver { outcome })?;
        }
    }
    let has_noted = |record: &Record| {
        record.noted_by.iter().any(|it| it.is_in_series_of(token) && *it >= token)
    };
    for (key, notes) in notes {
        let Some(record) = readable(txn, *key)?.filter(|it| !has_noted(it)) else {
            continue;
        };
        let mut record = Arc::unwrap_or_clone(record);
        record.noted_by.retain(|it| !it.is_in_series_of(token));
        record.noted_by.push(token);
        record.noted_by.drain(..record.noted_by.len().saturating_sub(WORKERS_REMEMBERED));
        for note in notes {
            let event = match note.what {
                Noted::Replayed => Event::Replayed,
                Noted::Held => Event::Held,
                Noted::Conflict => Event::Conflict,
                Noted::InDoubt => Event::InDoubt,
                Noted::InFlight => Event::InFlight,
                Noted::Barred => Event::Barred,
                Noted::TaskStarted => Event::TaskStarted,
            };
            if !note.is_counted_elsewhere {
                txn.count(&record, event, note.count);
            }
            if let Some(count) = tally(&mut record, event, note.count) {
                let (origin, arguments) = (Origin::clone(&note.origin), note.arguments.clone());
                let entry = txn.entry(&record, (event, note.detail.clone()));
                txn.append(&record, Entry { origin, arguments, count, ..entry });
            }
        }
        txn.put(record)?;
    }
    Ok(())
}

/// A relay has sent the outcomes of `keys` to its client.
pub(super) fn send<'a>(
    txn: &mut Txn<'_>,
    keys: impl IntoIterator<Item = &'a KeyId>,
) -> Result<(), StoreError> {
    for key in keys {
        readable(txn, *key)?.map(|record| txn.apply(record, Change::Send)).transpose()?;
    }
    Ok(())
}

/// A record that cannot be read must not cost the rest of the batch their notes.
fn readable(txn: &mut Txn<'_>, key: KeyId) -> Found {
    txn.get(key).or_else(|error| if error.is_unreadable_row() { Ok(None) } else { Err(error) })
}
