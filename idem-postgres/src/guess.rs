//! The view that a batch's commands are decided against, before the database has confirmed it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use idem_core::store::{Place, StoreError, Tag, View, Write};
use idem_core::{Entry, KeyId, Record, Timestamp};

use crate::table::{Read, Stamped, Table};

/// What the database found for each read.
pub(crate) type Snapshot = BTreeMap<Read, Vec<Stamped>>;

/// What a batch assumed, and what it wants written if that holds.
pub(crate) struct Plan {
    pub(crate) now: Timestamp,
    /// For each read, the stamps of the records that it was assumed to find, xor-ed together.
    pub(crate) assumed: BTreeMap<Read, i64>,
    /// The records that were assumed to exist.
    pub(crate) existing: BTreeSet<KeyId>,
    pub(crate) puts: Table,
    /// The keys of `puts`, in the order of their first writes.
    pub(crate) put_order: Vec<KeyId>,
    pub(crate) entries: Vec<(Entry, Option<Tag>)>,
    pub(crate) cleared_keys: Vec<KeyId>,
    pub(crate) cleared_visits: Vec<Tag>,
    pub(crate) deleted_keys: Vec<KeyId>,
}

/// Answers from the snapshot where it can. Otherwise it guesses that the only records that bear on a
/// call are those that this store has leased.
pub(crate) struct Guess<'a> {
    snapshot: &'a Snapshot,
    leased: &'a Table,
    pub(crate) plan: Plan,
    /// Whether every read so far was answered from the snapshot.
    pub(crate) is_certain: bool,
}

impl Plan {
    pub(crate) fn writes_nothing(&self) -> bool {
        self.put_order.is_empty()
            && self.entries.is_empty()
            && self.cleared_keys.is_empty()
            && self.cleared_visits.is_empty()
            && self.deleted_keys.is_empty()
    }
}

impl<'a> Guess<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, leased: &'a Table, now: Timestamp) -> Self {
        let (
            assumed,
            existing,
            puts,
            put_order,
            entries,
            cleared_keys,
            cleared_visits,
            deleted_keys,
        ) = Default::default();
        let plan = Plan {
            now,
            assumed,
            existing,
            puts,
            put_order,
            entries,
            cleared_keys,
            cleared_visits,
            deleted_keys,
        };
        Self { snapshot, leased, plan, is_certain: true }
    }

    /// Adds a command's writes, which the batch's later commands then see.
    pub(crate) fn write(&mut self, writes: Vec<Write>) {
        let plan = &mut self.plan;
        for write in writes {
            match write {
                Write::Put(record) => {
                    if !plan.puts.contains(record.key()) {
                        plan.put_order.push(record.key());
                    }
                    let index = record.index();
                    plan.puts.insert(Stamped { record, stamp: fresh_stamp() }, index);
                }
                Write::Append { entry, visit } => plan.entries.push((entry, visit)),
                // Commands that delete run alone, so no later one has to see these.
                Write::ClearHistory(key) => plan.cleared_keys.push(key),
                Write::ClearVisits(visit) => plan.cleared_visits.push(visit),
                Write::Delete(key) => plan.deleted_keys.push(key),
            }
        }
    }

    fn read(&mut self, read: Read) -> Vec<Arc<Record>> {
        let stored = self.snapshot.get(&read).cloned().unwrap_or_else(|| {
            self.is_certain = false;
            self.leased.find(&read)
        });
        let plan = &mut self.plan;
        plan.existing.extend(stored.iter().map(|row| row.record.key()));
        let unchanged = stored.iter().filter(|row| !plan.puts.contains(row.record.key())).cloned();
        let written = plan.puts.find(&read);
        let is_mixed = !written.is_empty() && matches!(read, Read::Places { .. });
        let mut records: Vec<_> = unchanged.chain(written).map(|row| row.record).collect();
        if is_mixed {
            records.sort_by_cached_key(|record| record.index().place);
        }
        plan.assumed.insert(read, stored.iter().fold(0, |stamps, row| stamps ^ row.stamp));
        records
    }
}

/// From the system's randomness: two workers must never draw the same series.
fn fresh_stamp() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    (high ^ low).cast_signed()
}

impl View for Guess<'_> {
    fn now(&self) -> Timestamp {
        self.plan.now
    }

    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        Ok(self.read(Read::Key(key)).pop())
    }

    fn placed(
        &mut self,
        places: RangeInclusive<Place>,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError> {
        let (low, high) = places.into_inner();
        Ok(self.read(Read::Places { low, high, limit }))
    }

    fn watched(&mut self, tag: Tag) -> Result<Vec<Arc<Record>>, StoreError> {
        Ok(self.read(Read::Watch(tag)))
    }

    fn due(&mut self, limit: usize) -> Result<Vec<Arc<Record>>, StoreError> {
        Ok(self.read(Read::Due { limit }))
    }
}
