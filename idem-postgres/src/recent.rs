//! What this store has written that later commands are likely to read. It is only ever a guess.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use idem_core::{KeyId, State};

use crate::guess::Snapshot;
use crate::plan::Plan;
use crate::table::{Table, Written};

/// Leases that others have settled are never removed one by one.
const MAX_ROWS: usize = 50_000;
/// An outcome stays watched until its receipt, which some hosts never send.
const MAX_SETTLED: usize = 4096;

/// The records that this store has leased, the latest that it left watched, and the settings that it has met.
#[derive(Default)]
pub(crate) struct Recent {
    pub(crate) table: Table,
    /// The keys and stamps of those that are not leased, oldest first.
    settled: VecDeque<(KeyId, i64)>,
}

impl Recent {
    pub(crate) fn remember(&mut self, committed: &Plan) {
        if self.table.len() > MAX_ROWS {
            *self = Self::default();
        }
        for row in committed.written() {
            let key = row.record.key();
            if row.index.watch.is_none() && !row.record.is_settings() {
                self.table.remove(key);
                continue;
            }
            self.table.insert(row.clone());
            if row.record.state() != State::Pending && !row.record.is_settings() {
                self.settled.push_back((key, row.stamp));
            }
        }
        committed.deleted_keys.iter().for_each(|key| self.table.remove(*key));
        for (key, stamp) in self.settled.drain(..self.settled.len().saturating_sub(MAX_SETTLED)) {
            if self.table.get(key).is_some_and(|row| row.stamp == stamp) {
                self.table.remove(key);
            }
        }
    }

    pub(crate) fn learn(&mut self, snapshot: &Snapshot) {
        for (read, found) in &snapshot.rows {
            let stamps: BTreeSet<_> = found.iter().map(|row| row.stamp).collect();
            let guessed = self.table.find(read).into_iter();
            let changed = guessed.filter(|row| !stamps.contains(&row.stamp));
            for key in changed.map(|row| row.record.key()).collect::<Vec<_>>() {
                self.table.remove(key);
            }
            for row in found {
                if let Some(record) = row.record.as_ref().ok().filter(|it| it.is_settings()) {
                    self.table.insert(Written {
                        index: record.index(),
                        record: Arc::clone(record),
                        stamp: row.stamp,
                    });
                }
            }
        }
    }
}
