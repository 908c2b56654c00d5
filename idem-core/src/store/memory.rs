//! A store that lasts as long as its process.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::future::ready;
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    Clock, Command, Count, CountQuery, EntryScan, Grain, HistoryQuery, Page, Place, Query,
    RecordScan, Reply, Store, StoreError, StoreFuture, SystemClock, Tag, View, Write,
};
use crate::base::{KeyId, Timestamp};
use crate::model::{Entry, Event, Record};

/// A store in memory, for tests. It does not survive a crash, so it protects no retry after one.
pub struct MemoryStore {
    tables: Mutex<Tables>,
    clock: Box<dyn Clock>,
}

type Row = u64;

#[derive(Default)]
struct Tables {
    last_row: Row,
    records: BTreeMap<Row, Arc<Record>>,
    keys: HashMap<KeyId, Row>,
    places: BTreeSet<(Place, Row)>,
    watches: BTreeSet<((Tag, Option<Place>), Row)>,
    expiries: BTreeSet<(Timestamp, Row)>,
    entries: BTreeMap<Row, (Entry, Option<Tag>)>,
    histories: HashMap<KeyId, Vec<Row>>,
    /// By minute, namespace, tool and event.
    counts: BTreeMap<(Timestamp, String, String, Event), u64>,
}

impl MemoryStore {
    /// An empty store on the system clock.
    pub fn new() -> Self {
        Self::with_clock(SystemClock)
    }

    /// An empty store on `clock`.
    pub fn with_clock(clock: impl Clock) -> Self {
        Self { tables: Mutex::default(), clock: Box::new(clock) }
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}

impl Store for MemoryStore {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let mut tables = self.tables.lock();
        let decision = command.decide(&mut Reading { tables: &tables, now: self.clock.now() });
        Box::pin(ready(decision.map(|decision| {
            decision.writes.into_iter().for_each(|write| tables.write(write));
            decision.counts.into_iter().for_each(|count| tables.count(count));
            decision.reply
        })))
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        let tables = self.tables.lock();
        let rows: BTreeSet<Row> = match query.scan() {
            RecordScan::Places(places) => between(&tables.places, places).collect(),
            RecordScan::Watched => tables.watches.iter().map(|&(_, row)| row).collect(),
            _ => tables.records.keys().copied().collect(),
        };
        let mut page = Page::new(query.cursor, self.clock.now());
        for &row in rows.range(..query.cursor.unwrap_or(Row::MAX)).rev() {
            query.offer(&mut page, row, Arc::clone(&tables.records[&row]));
            if page.more {
                break;
            }
        }
        Box::pin(ready(Ok(page)))
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        let tables = self.tables.lock();
        let scan = query.scan();
        let mut page = Page::new(query.cursor, self.clock.now());
        let after = (Bound::Excluded(query.cursor.unwrap_or(0)), Bound::Unbounded);
        for (&row, (entry, tag)) in tables.entries.range(after) {
            let in_scan = match &scan {
                EntryScan::Key(key) => entry.key == *key,
                EntryScan::Conversation { places, visit } => {
                    let place = tables.get(entry.key).and_then(|record| record.index().place);
                    *tag == Some(*visit) || place.is_some_and(|place| places.contains(&place))
                }
                EntryScan::All => true,
            };
            if in_scan && !page.more {
                query.offer(&mut page, row, entry.clone());
            }
        }
        Box::pin(ready(Ok(page)))
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        let tables = self.tables.lock();
        let all = tables.counts.iter().map(|((at, namespace, tool, event), count)| {
            Count::new(*at, namespace.clone(), tool.clone(), *event, *count)
        });
        Box::pin(ready(Ok(Some(all.filter(|count| query.selects(count)).collect()))))
    }
}

impl Tables {
    fn count(&mut self, Count { at, namespace, tool, event, count }: Count) {
        let minute = at.rounded_down(Grain::Minute.length());
        let sum = self.counts.entry((minute, namespace, tool, event)).or_default();
        *sum = sum.saturating_add(count);
    }

    fn get(&self, key: KeyId) -> Option<&Arc<Record>> {
        self.records.get(self.keys.get(&key)?)
    }

    fn all(&self, rows: impl Iterator<Item = Row>) -> Vec<Arc<Record>> {
        rows.filter_map(|row| self.records.get(&row).cloned()).collect()
    }

    fn next_row(&mut self) -> Row {
        self.last_row += 1;
        self.last_row
    }

    fn write(&mut self, write: Write) {
        match write {
            Write::Put(record) => {
                let row = self.remove(record.key()).unwrap_or_else(|| self.next_row());
                let index = record.index();
                self.places.extend(index.place.map(|place| (place, row)));
                self.watches.extend(index.watch.map(|tag| ((tag, index.place), row)));
                self.expiries.extend(index.expires_at.map(|time| (time, row)));
                self.keys.insert(record.key(), row);
                self.records.insert(row, record);
            }
            Write::Append { entry, visit } => {
                let row = self.next_row();
                self.histories.entry(entry.key).or_default().push(row);
                self.entries.insert(row, (entry, visit));
            }
            Write::ClearHistory(key) => {
                for row in self.histories.remove(&key).unwrap_or_default() {
                    self.entries.remove(&row);
                }
            }
            Write::ClearVisits(tag) => self.entries.retain(|_, (_, visit)| *visit != Some(tag)),
            Write::Delete(key) => drop(self.remove(key)),
        }
    }

    fn remove(&mut self, key: KeyId) -> Option<Row> {
        let row = self.keys.remove(&key)?;
        let index = self.records.remove(&row)?.index();
        index.place.map(|place| self.places.remove(&(place, row)));
        index.watch.map(|tag| self.watches.remove(&((tag, index.place), row)));
        index.expires_at.map(|time| self.expiries.remove(&(time, row)));
        Some(row)
    }
}

fn between<T: Ord + Copy>(
    index: &BTreeSet<(T, Row)>,
    range: RangeInclusive<T>,
) -> impl Iterator<Item = Row> {
    let end = *range.end();
    index.range((*range.start(), 0)..).take_while(move |(at, _)| *at <= end).map(|&(_, row)| row)
}

struct Reading<'a> {
    tables: &'a Tables,
    now: Timestamp,
}

impl View for Reading<'_> {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        Ok(self.tables.get(key).cloned())
    }

    fn placed(
        &mut self,
        places: RangeInclusive<Place>,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError> {
        Ok(self.tables.all(between(&self.tables.places, places).take(limit)))
    }

    fn watched(&mut self, tag: Tag) -> Result<Vec<Arc<Record>>, StoreError> {
        Ok(self.tables.all(between(&self.tables.watches, (tag, None)..=(tag, Some([u8::MAX; _])))))
    }

    fn watched_from(
        &mut self,
        tag: Tag,
        from: Place,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError> {
        let range = (tag, Some(from))..=(tag, Some([u8::MAX; _]));
        Ok(self.tables.all(between(&self.tables.watches, range).take(limit)))
    }

    fn due(&mut self, limit: usize) -> Result<Vec<Arc<Record>>, StoreError> {
        Ok(self
            .tables
            .all(between(&self.tables.expiries, Timestamp::from(0)..=self.now).take(limit)))
    }
}
