//! The memory store passes the conformance suite, and stores with one flaw each do not.
//!
//! The naive store uses only the public API of the first release. If it stops compiling or
//! conforming, so will other people's: change idem, and not this store.

use std::collections::BTreeMap;
use std::future::ready;
use std::ops::RangeInclusive;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use idem_core::store::{
    Clock, Command, EntryScan, Index, MemoryStore, Place, Reply, Store, StoreError, StoreFuture,
    SystemClock, Tag, View, Write,
};
use idem_core::testing::{TestClock, conformance};
use idem_core::{Entry, HistoryQuery, KeyId, Page, Query, Record, Timestamp};
use parking_lot::{Mutex, MutexGuard};

#[test]
fn the_memory_store_conforms() {
    conformance(|clock| {
        let store = Arc::new(MemoryStore::with_clock(clock));
        move || Arc::clone(&store)
    });
}

/// So each rejection below is down to its flaw.
#[test]
fn the_naive_store_conforms_when_it_has_no_flaw() {
    check_naive_store(Flaw::None);
}

macro_rules! rejected {
    ($($test:ident: $flaw:ident => $($check:literal),+;)*) => {$(
        #[test]
        fn $test() {
            let report = catch_unwind(|| check_naive_store(Flaw::$flaw)).expect_err("it passed");
            let report = report.downcast::<String>().unwrap();
            $(assert!(report.contains($check), "`{}` passed: {report}", $check);)+
        }
    )*};
}

rejected! {
    a_store_that_is_not_atomic_is_rejected: UnlocksBeforeWriting =>
        "one_claim_of_a_key_wins", "reworded_calls_in_one_turn_give_one_run",
        "one_caller_verifies_at_a_time", "a_late_success_and_a_resolution_take_turns",
        "concurrent_parts_keep_their_parents_count", "concurrent_notes_lose_no_count";
    a_store_that_drops_history_is_rejected: DropsHistory => "each_change_is_logged_in_order";
    a_store_with_stale_indexes_is_rejected: IndexesOnlyOnInsert =>
        "places_follow_their_records", "watches_follow_their_records",
        "expiries_follow_their_records";
    a_store_with_unsorted_indexes_is_rejected: ReadsIndexesUnsorted =>
        "places_are_read_in_order", "due_records_are_read_earliest_first";
    a_store_that_reuses_row_numbers_is_rejected: ReusesRows => "a_cursor_outlives";
    a_store_that_commits_entries_out_of_order_is_rejected: AppendsLate =>
        "a_follower_misses_no_entry";
    a_store_that_filters_for_itself_is_rejected: FiltersForItself => "filtered_by_offer";
    a_store_that_keeps_visits_is_rejected: KeepsVisits => "erasing_leaves_only";
    a_store_on_its_own_clock_is_rejected: IgnoresTheClock => "leases_follow_the_stores_clock";
    a_store_that_reformats_json_is_rejected: ReformatsJson => "text_and_numbers_come_back";
}

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    UnlocksBeforeWriting,
    DropsHistory,
    IndexesOnlyOnInsert,
    ReadsIndexesUnsorted,
    ReusesRows,
    AppendsLate,
    FiltersForItself,
    KeepsVisits,
    IgnoresTheClock,
    ReformatsJson,
}

fn check_naive_store(flaw: Flaw) {
    conformance(|clock| {
        let (records, entries) = Default::default();
        let tables = Tables { flaw, clock, last_row: 0, records, entries };
        let store = Arc::new(Naive(Mutex::new(tables)));
        move || Arc::clone(&store)
    });
}

/// A store that scans for everything, offers rows past the end of a page, and leaves gaps between
/// its row numbers.
struct Naive(Mutex<Tables>);

struct Tables {
    flaw: Flaw,
    clock: TestClock,
    last_row: u64,
    records: BTreeMap<u64, (Arc<Record>, Index)>,
    entries: BTreeMap<u64, (Entry, Option<Tag>)>,
}

/// Lets other threads in. Only racers, whose threads have no name, need to.
fn pause(tables: &mut MutexGuard<'_, Tables>) {
    if thread::current().name().is_none() {
        let span = Duration::from_millis(2 + tables.last_row % 5);
        MutexGuard::unlocked(tables, || thread::sleep(span));
    }
}

impl Store for Naive {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let mut tables = self.0.lock();
        let reply = command.decide(&mut *tables).map(|decision| {
            if tables.flaw == Flaw::UnlocksBeforeWriting {
                pause(&mut tables);
            }
            for write in decision.writes {
                let row = tables.next_row();
                if tables.flaw == Flaw::AppendsLate && matches!(write, Write::Append { .. }) {
                    pause(&mut tables);
                }
                tables.write(row, write);
            }
            decision.reply
        });
        Box::pin(ready(reply))
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        let tables = self.0.lock();
        let mut page = Page::new(query.cursor, tables.now());
        for (&row, (record, _)) in tables.records.range(..query.cursor.unwrap_or(u64::MAX)).rev() {
            if tables.flaw != Flaw::FiltersForItself {
                query.offer(&mut page, row, Arc::clone(record));
            } else if record.namespace() == query.namespace() {
                page.items.push(Arc::clone(record));
            }
        }
        Box::pin(ready(Ok(page)))
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        let tables = self.0.lock();
        let (mut page, scan) = (Page::new(query.cursor, tables.now()), query.scan());
        for (&row, (entry, tag)) in tables.entries.range(query.cursor.unwrap_or(0) + 1..) {
            let wanted = match &scan {
                EntryScan::All => true,
                EntryScan::Key(key) => *key == entry.key,
                EntryScan::Conversation { places, visit } => {
                    let place = tables.row(entry.key).and_then(|row| tables.records[&row].1.place);
                    place.is_some_and(|place| places.contains(&place)) || *tag == Some(*visit)
                }
            };
            if wanted {
                query.offer(&mut page, row, entry.clone());
            }
        }
        Box::pin(ready(Ok(page)))
    }
}

impl Tables {
    fn row(&self, key: KeyId) -> Option<u64> {
        self.records.iter().find(|(_, (record, _))| record.key() == key).map(|(&row, _)| row)
    }

    fn next_row(&mut self) -> u64 {
        if self.flaw == Flaw::ReusesRows {
            self.last_row = *self.entries.keys().chain(self.records.keys()).max().unwrap_or(&0);
        }
        self.last_row += 3;
        self.last_row
    }

    fn write(&mut self, new_row: u64, write: Write) {
        match write {
            Write::Put(record) => {
                let row = self.row(record.key()).unwrap_or(new_row);
                let stale =
                    self.records.get(&row).filter(|_| self.flaw == Flaw::IndexesOnlyOnInsert);
                let index = stale.map_or_else(|| record.index(), |(_, index)| index.clone());
                let mut stored = record.encode().unwrap();
                if self.flaw == Flaw::ReformatsJson {
                    stored = stored.parse::<serde_json::Value>().unwrap().to_string();
                }
                self.records.insert(row, (Arc::new(Record::decode(&stored).unwrap()), index));
            }
            Write::Append { .. } if self.flaw == Flaw::DropsHistory => {}
            Write::Append { entry, visit } => drop(self.entries.insert(new_row, (entry, visit))),
            Write::ClearHistory(key) => self.entries.retain(|_, (entry, _)| entry.key != key),
            Write::ClearVisits(_) if self.flaw == Flaw::KeepsVisits => {}
            Write::ClearVisits(tag) => self.entries.retain(|_, (_, visit)| *visit != Some(tag)),
            Write::Delete(key) => self.records.retain(|_, (record, _)| record.key() != key),
        }
    }

    fn scan<T: Ord + Copy>(&self, limit: usize, value: impl Fn(&Index) -> Option<T>) -> Found {
        let rows = self.records.values();
        let mut found: Vec<_> = rows.filter_map(|(r, index)| Some((value(index)?, r))).collect();
        if self.flaw != Flaw::ReadsIndexesUnsorted {
            found.sort_by_key(|&(value, _)| value);
        }
        Ok(found.into_iter().take(limit).map(|(_, record)| Arc::clone(record)).collect())
    }
}

type Found = Result<Vec<Arc<Record>>, StoreError>;

impl View for Tables {
    fn now(&self) -> Timestamp {
        if self.flaw == Flaw::IgnoresTheClock { SystemClock.now() } else { self.clock.now() }
    }

    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        Ok(self.row(key).map(|row| Arc::clone(&self.records[&row].0)))
    }

    fn placed(&mut self, places: RangeInclusive<Place>, limit: usize) -> Found {
        self.scan(limit, |index| index.place.filter(|place| places.contains(place)))
    }

    fn watched(&mut self, tag: Tag) -> Found {
        self.scan(usize::MAX, |index| index.watch.filter(|watch| *watch == tag))
    }

    fn due(&mut self, limit: usize) -> Found {
        self.scan(limit, |index| index.expires_at.filter(|time| *time <= self.now()))
    }
}
