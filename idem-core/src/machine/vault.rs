//! A namespace's keys, which the machine keeps and cannot read, and putting payloads under a new one.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::txn::{Found, Txn};
use super::{Begin, Write};
use crate::base::KeyId;
use crate::model::{Entry, Payloads, Record, Refusal, Settings, Slot, StoreError, Vault, locked};

/// Replaces the vault, if it still is what its sender read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Swap {
    pub(crate) old: Option<Vault>,
    pub(crate) new: Vault,
}

/// A whole record as its sender read it, with the same payloads under another key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Reseal {
    pub(crate) record: Arc<Record>,
    /// All of it, or nothing if it has no payloads. A store can only append, so it moves to the end.
    pub(crate) history: Vec<Entry>,
}

fn key(namespace: &str) -> KeyId {
    KeyId::of("vault", &[namespace.as_bytes()])
}

pub(super) fn record(txn: &mut Txn<'_>) -> Found {
    txn.get(key(txn.namespace))
}

fn read(txn: &mut Txn<'_>) -> Result<Option<Vault>, StoreError> {
    Ok(match record(txn)?.as_ref().and_then(|record| record.settings.as_deref()) {
        Some(Settings::Vault(vault)) => Some(vault.clone()),
        _ => None,
    })
}

/// The vault, after `swap` if that applies.
pub(super) fn swap(txn: &mut Txn<'_>, swap: Option<&Swap>) -> Result<Option<Settings>, StoreError> {
    let stored = read(txn)?;
    let keeps_salt = |it: &&Swap| stored.as_ref().is_none_or(|old| old.salt_id == it.new.salt_id);
    let Some(Swap { new, .. }) = swap.filter(|it| it.old == stored).filter(keeps_salt) else {
        return Ok(stored.map(Settings::Vault));
    };
    let (vault, namespace) = (Settings::Vault(new.clone()), txn.namespace);
    txn.put_settings(key(namespace), namespace, vault.clone()).map(|()| Some(vault))
}

/// Refuses a command that is not encrypted as its namespace is, or a call whose hashes have another salt.
pub(super) fn check(
    txn: &mut Txn<'_>,
    sealed_with: u32,
    call: Option<&Begin>,
) -> Result<(), StoreError> {
    let vault = read(txn)?;
    if sealed_with != vault.as_ref().map_or(0, |vault| vault.key_id) {
        return Err(locked(txn.namespace, sealed_with != 0));
    }
    match call.and_then(|call| call.keyed_with) {
        Some(salt_id) if vault.is_none_or(|vault| vault.salt_id != salt_id) => Err(Refusal::Restored.error(
            "the ledger was replaced while this process had it open, so the call did not run; try again",
        )),
        _ => Ok(()),
    }
}

impl Reseal {
    /// The record, unless it has changed since it was read. Nothing but its payloads is taken over.
    pub(super) fn decide(&self, txn: &mut Txn<'_>) -> Found {
        let mut read = Record::clone(&self.record);
        let Some(stored) = txn.get(read.key)?.filter(|it| it.created_at == read.created_at) else {
            return Ok(None);
        };
        let stored = txn.whole(stored)?;
        let mut record = Record::clone(&stored);
        let (mut jsons, mut texts) = (VecDeque::new(), VecDeque::new());
        read.visit(&mut |slot| match slot {
            Slot::Text(text) => texts.push_back(text.clone()),
            Slot::Arguments(json) | Slot::Report(json) | Slot::Value(json) => {
                jsons.push_back(json.clone())
            }
        });
        record.visit(&mut |slot| match slot {
            Slot::Text(text) => texts.pop_front().into_iter().for_each(|new| *text = new),
            Slot::Arguments(json) | Slot::Report(json) | Slot::Value(json) => {
                jsons.pop_front().into_iter().for_each(|new| *json = new);
            }
        });
        if stored.version != read.version {
            // It may be this very command that has changed it.
            let is_done = stored.version == read.version.saturating_add(1) && record == *stored;
            return Ok(is_done.then(|| stored.outline()));
        }
        let record = txn.put(record)?;
        if !self.history.is_empty() {
            txn.write(Write::ClearHistory(record.key));
        }
        for entry in &self.history {
            let (key, namespace) = (record.key, record.namespace.clone());
            txn.append(&record, Entry { key, namespace, ..entry.clone() });
        }
        Ok(Some(record.outline()))
    }
}
