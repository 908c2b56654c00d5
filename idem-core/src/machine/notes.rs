//! History for calls that were turned away, kept small under a storm of them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::txn::Txn;
use crate::audit::Event;
use crate::key::{KeyId, Token};
use crate::record::Origin;
use crate::store::StoreError;

/// A record lists this many replays, holds or conflicts one by one. Past that, an entry sums up a
/// quarter as many as are listed already, so a million of them take under a hundred entries.
const LISTED_SINGLY: u64 = 32;

/// Other workers' batches can land between one and its re-delivery.
const BATCHES_REMEMBERED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Noted {
    Replayed,
    Held,
    Conflict,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Note {
    pub(crate) what: Noted,
    pub(crate) origin: Arc<Origin>,
    pub(crate) detail: Option<String>,
    pub(crate) count: u64,
}

pub(super) fn record(
    txn: &mut Txn<'_>,
    key: KeyId,
    notes: &[Note],
    token: Token,
) -> Result<(), StoreError> {
    let Some(found) = txn.get(key)?.filter(|record| !record.noted_by.contains(&token)) else {
        return Ok(());
    };
    let mut record = (*found).clone();
    record.noted_by.push(token);
    record.noted_by.drain(..record.noted_by.len().saturating_sub(BATCHES_REMEMBERED));
    for note in notes {
        let (event, tally) = match note.what {
            Noted::Replayed => (Event::Replayed, &mut record.replays),
            Noted::Held => (Event::Held, &mut record.holds),
            Noted::Conflict => (Event::Conflict, &mut record.conflicts),
        };
        tally.total = tally.total.saturating_add(note.count);
        let unlisted = tally.total.saturating_sub(tally.listed);
        if tally.listed < LISTED_SINGLY || unlisted >= tally.listed / 4 {
            tally.listed = tally.total;
            txn.log(&found, (event, note.detail.clone()), &note.origin, unlisted);
        }
    }
    txn.put(record).map(drop)
}
