//! What a batch assumed, and what it wants written if that holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use idem_core::store::{Bulk, Split, StoreError, Sums, Tag, Write};
use idem_core::{Entry, Json, KeyId, Record};

use crate::row::{PARTS, fresh_stamp};
use crate::table::{Read, Table, Written};

#[derive(Default)]
pub(crate) struct Plan {
    /// The time at which it was decided, in milliseconds.
    pub(crate) now: i64,
    pub(crate) needs_sync: bool,
    /// For each read, the stamps of the records that it was assumed to find, xor-ed together.
    pub(crate) assumed: BTreeMap<Read, i64>,
    /// The outlines that were assumed to be stored.
    pub(crate) existing: BTreeMap<KeyId, Arc<Record>>,
    /// The records whose stored payloads were asked for.
    pub(crate) wanted_payloads: BTreeSet<KeyId>,
    /// Whether some of those were not at hand, so that the plan serves only to fetch them.
    pub(crate) lacks_payloads: bool,
    pub(crate) puts: Table,
    /// The keys of `puts`, in the order of their first writes.
    put_order: Vec<KeyId>,
    bodies: BTreeMap<KeyId, String>,
    /// By key and part: what to store, or `None` to delete.
    pub(crate) payloads: BTreeMap<(KeyId, u8), Option<Json>>,
    pub(crate) entries: Vec<(Entry, Option<Tag>)>,
    pub(crate) counts: Sums,
    pub(crate) cleared_keys: Vec<KeyId>,
    pub(crate) cleared_visits: Vec<Tag>,
    pub(crate) deleted_keys: Vec<KeyId>,
}

impl Plan {
    pub(crate) fn writes_nothing(&self) -> bool {
        self.put_order.is_empty() && self.entries.is_empty() && !self.deletes()
    }

    /// No read sees a deletion, so such a plan must be of one command.
    pub(crate) fn deletes(&self) -> bool {
        self.cleared_keys.len() + self.cleared_visits.len() + self.deleted_keys.len() > 0
    }

    /// The outlines to put, in order.
    pub(crate) fn written(&self) -> impl Iterator<Item = &Written> {
        self.put_order.iter().filter_map(|key| self.puts.get(*key))
    }

    /// Their stored forms, in the same order.
    pub(crate) fn bodies(&self) -> impl Iterator<Item = &str> {
        self.put_order.iter().filter_map(|key| self.bodies.get(key).map(String::as_str))
    }

    /// Adds all of a command's writes or none. The batch's later commands then see them.
    pub(crate) fn write(&mut self, writes: Vec<Write>) -> Result<(), StoreError> {
        let puts = writes.iter().filter_map(|write| match write {
            Write::Put(record) => Some(outline_of(record)),
            _ => None,
        });
        for (outline, split) in puts.collect::<Result<Vec<_>, _>>()? {
            self.put(outline, split);
        }
        for write in writes {
            match write {
                Write::Put(_) => {}
                Write::Append { entry, visit } => self.entries.push((entry, visit)),
                Write::ClearHistory(key) => {
                    // The database clears histories before it appends.
                    self.entries.retain(|(entry, _)| entry.key != key);
                    self.cleared_keys.push(key);
                }
                Write::ClearVisits(visit) => self.cleared_visits.push(visit),
                Write::Delete(key) => self.deleted_keys.push(key),
            }
        }
        Ok(())
    }

    fn put(&mut self, record: Arc<Record>, split: Split) {
        let key = record.key();
        let has_stored_payloads = self.existing.get(&key).is_some_and(|old| old.is_abridged());
        for (part, bulk) in PARTS.into_iter().zip([split.arguments, split.result]) {
            match bulk {
                Bulk::Unchanged => None,
                Bulk::New(json) => self.payloads.insert((key, part), Some(json)),
                Bulk::None if has_stored_payloads => self.payloads.insert((key, part), None),
                Bulk::None => self.payloads.remove(&(key, part)),
            };
        }
        if self.bodies.insert(key, split.outline).is_none() {
            self.put_order.push(key);
        }
        self.puts.insert(Written { index: record.index(), record, stamp: fresh_stamp() });
    }
}

fn outline_of(record: &Arc<Record>) -> Result<(Arc<Record>, Split), StoreError> {
    let split = record.split()?;
    let is_cut = matches!(split.arguments, Bulk::New(_)) || matches!(split.result, Bulk::New(_));
    let outline = if is_cut { Record::decode(&split.outline)?.into() } else { Arc::clone(record) };
    Ok((outline, split))
}
