//! A store that counts what commands read. It keeps no history, and lists nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use idem::store::{
    Clock, Command, Place, Reply, Store, StoreError, StoreFuture, SystemClock, Tag, View, Write,
};
use idem::{Entry, HistoryQuery, KeyId, Page, Query, Record, Timestamp};

type Found = Result<Vec<Arc<Record>>, StoreError>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reads {
    pub lookups: usize,
    pub records: usize,
}

#[derive(Default)]
pub struct Meter(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    records: BTreeMap<KeyId, Arc<Record>>,
    places: BTreeMap<Place, KeyId>,
    watches: BTreeMap<Tag, BTreeSet<(Option<Place>, KeyId)>>,
    reads: Reads,
}

impl Meter {
    /// What has been read since this was last asked.
    pub fn take(&self) -> Reads {
        std::mem::take(&mut self.0.lock().unwrap().reads)
    }
}

impl Tables {
    fn put(&mut self, record: Arc<Record>) {
        let (key, index) = (record.key(), record.index());
        if let Some(old) = self.records.insert(key, record).map(|old| old.index()) {
            old.place.map(|place| self.places.remove(&place));
            old.watch.map(|tag| self.watches.entry(tag).or_default().remove(&(old.place, key)));
        }
        self.places.extend(index.place.map(|place| (place, key)));
        index.watch.map(|tag| self.watches.entry(tag).or_default().insert((index.place, key)));
    }

    fn read(&mut self, keys: Vec<KeyId>) -> Found {
        let found: Vec<_> = keys.iter().filter_map(|key| self.records.get(key).cloned()).collect();
        self.reads.lookups += 1;
        self.reads.records += found.len();
        Ok(found)
    }
}

impl View for Tables {
    fn now(&self) -> Timestamp {
        SystemClock.now()
    }

    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        Ok(self.read(vec![key])?.pop())
    }

    fn placed(&mut self, places: RangeInclusive<Place>, limit: usize) -> Found {
        self.read(self.places.range(places).take(limit).map(|(_, key)| *key).collect())
    }

    fn watched(&mut self, tag: Tag) -> Found {
        self.watched_from(tag, [0; _], usize::MAX)
    }

    fn watched_from(&mut self, tag: Tag, from: Place, limit: usize) -> Found {
        let start = (Some(from), "0".repeat(64).parse().unwrap());
        let later = self.watches.get(&tag).into_iter().flat_map(|all| all.range(start..));
        self.read(later.take(limit).map(|(_, key)| *key).collect())
    }

    fn due(&mut self, _limit: usize) -> Found {
        panic!("the meter is never swept")
    }
}

impl Store for Meter {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let mut tables = self.0.lock().unwrap();
        let reply = command.decide(&mut *tables).map(|decision| {
            for write in decision.writes {
                if let Write::Put(record) = write {
                    tables.put(record);
                }
            }
            decision.reply
        });
        Box::pin(ready(reply))
    }

    fn records(&self, _: Query) -> StoreFuture<Page<Arc<Record>>> {
        panic!("a call listed records")
    }

    fn history(&self, _: HistoryQuery) -> StoreFuture<Page<Entry>> {
        panic!("a call listed history")
    }
}
