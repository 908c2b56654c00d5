//! The view that a batch's commands are decided against, before the database has confirmed it.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use idem_core::store::{Place, StoreError, Tag, View};
use idem_core::{Damage, KeyId, Record, Timestamp};

use crate::plan::Plan;
use crate::row::{PARTS, Payloads, Row};
use crate::table::{Read, Table, Written};

type Records = Result<Vec<Arc<Record>>, StoreError>;

/// What the database found, at one moment.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) rows: BTreeMap<Read, Vec<Row>>,
    pub(crate) payloads: BTreeMap<KeyId, Payloads>,
}

/// Answers from the snapshot where it can. Otherwise it guesses that the only records that bear on a
/// call are this store's `recent` ones.
pub(crate) struct Guess<'a> {
    snapshot: &'a Snapshot,
    recent: &'a Table,
    pub(crate) plan: Plan,
    /// Whether every read so far was answered from the snapshot.
    pub(crate) is_certain: bool,
    passed_over: Vec<Damage>,
}

impl<'a> Guess<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, recent: &'a Table, now: Timestamp) -> Self {
        let mut plan = Plan::default();
        plan.now = now.millis();
        Self { snapshot, recent, plan, is_certain: true, passed_over: Vec::new() }
    }

    /// What the database is assumed to find. The plan commits only if it does.
    fn stored(&mut self, read: &Read) -> Vec<Row> {
        let rows = self.snapshot.rows.get(read).cloned().unwrap_or_else(|| {
            self.is_certain = false;
            self.recent.find(read).into_iter().map(Written::row).collect()
        });
        let sound = rows.iter().filter_map(|row| row.record.as_ref().ok());
        self.plan.existing.extend(sound.map(|record| (record.key(), Arc::clone(record))));
        self.plan.assumed.insert(read.clone(), rows.iter().fold(0, |all, row| all ^ row.stamp));
        rows
    }

    /// The `stored` rows of `read`, as the batch's writes so far have left them.
    fn mixed(&self, read: &Read, stored: &[Row]) -> Records {
        let puts = &self.plan.puts;
        let mut records = stored.iter().map(|row| row.sound().cloned()).collect::<Records>()?;
        records.retain(|record| puts.get(record.key()).is_none());
        records.extend(puts.find(read).into_iter().map(|row| Arc::clone(&row.record)));
        Ok(records)
    }

    fn read(&mut self, read: &Read) -> Records {
        let stored = self.stored(read);
        self.mixed(read, &stored)
    }

    /// The first `limit` records from `low` on, in the order of their places.
    ///
    /// The core takes a short page for the last, and goes on after a full page's last place. So a
    /// stored page that the batch's writes have thinned is filled from the next one, and no write
    /// is shown that lies beyond stored rows that are yet to be read.
    fn page(&mut self, low: Place, limit: usize, read_from: impl Fn(Place) -> Read) -> Records {
        let (mut page, mut from) = (Vec::new(), Some(low));
        while let Some(low) = from.filter(|_| page.len() < limit) {
            let read = read_from(low);
            let stored = self.stored(&read);
            let mut records = self.mixed(&read, &stored)?;
            let last = stored.last().filter(|_| stored.len() >= limit);
            let horizon = last.map(Row::sound).transpose()?.and_then(|last| last.index().place);
            if self.plan.puts.len() > 0 {
                records.retain(|record| horizon.is_none() || record.index().place <= horizon);
                records.sort_by_cached_key(|record| record.index().place);
            }
            page.extend(records);
            from = horizon.and_then(place_after);
        }
        page.truncate(limit);
        Ok(page)
    }

    /// `payloads`, with those that the batch has written in place of the stored ones.
    fn overlaid(&self, key: KeyId, mut payloads: Payloads) -> Payloads {
        for (part, slot) in PARTS.into_iter().zip(&mut payloads.0) {
            if let Some(written) = self.plan.payloads.get(&(key, part)) {
                *slot = written.as_ref().map(|json| json.as_str().to_owned());
            }
        }
        payloads
    }
}

fn place_after(mut place: Place) -> Option<Place> {
    for byte in place.iter_mut().rev() {
        *byte = byte.wrapping_add(1);
        if *byte != 0 {
            return Some(place);
        }
    }
    None
}

impl View for Guess<'_> {
    fn now(&self) -> Timestamp {
        self.plan.now.into()
    }

    fn outline(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        Ok(self.read(&Read::Key(key))?.pop())
    }

    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        let outline = match self.outline(key)? {
            Some(outline) if outline.is_abridged() => outline,
            whole => return Ok(whole),
        };
        if let Ok(whole) = self.overlaid(key, Payloads::default()).join(&outline) {
            return Ok(Some(whole));
        }
        self.plan.wanted_payloads.insert(key);
        let Some(stored) = self.snapshot.payloads.get(&key) else {
            // The command goes on, so that the round trip brings the rest of what it reads too.
            (self.plan.lacks_payloads, self.is_certain) = (true, false);
            return Ok(Some(outline));
        };
        self.overlaid(key, stored.clone()).join(&outline).map(Some)
    }

    fn placed(&mut self, places: RangeInclusive<Place>, limit: usize) -> Records {
        let (low, high) = places.into_inner();
        self.page(low, limit, |low| Read::Places { low, high, limit })
    }

    fn watched(&mut self, tag: Tag) -> Records {
        self.read(&Read::Watch(tag))
    }

    fn watched_from(&mut self, tag: Tag, from: Place, limit: usize) -> Records {
        self.page(from, limit, |low| Read::WatchFrom { tag, low, limit })
    }

    fn due(&mut self, limit: usize) -> Records {
        let mut asked = limit;
        loop {
            let rows = self.stored(&Read::Due { limit: asked });
            let sound = rows.iter().filter_map(|row| row.record.as_ref().ok());
            let due: Vec<_> = sound.take(limit).cloned().collect();
            if due.len() == limit || rows.len() < asked {
                let unreadable = rows.into_iter().filter_map(|row| row.record.err());
                self.passed_over = unreadable.map(|unreadable| unreadable.damage).collect();
                return Ok(due);
            }
            asked = asked.saturating_mul(2);
        }
    }

    fn passed_over(&mut self) -> Vec<Damage> {
        std::mem::take(&mut self.passed_over)
    }
}
