//! Accounts for every row of a fixture: each decodes, and some call reaches each record.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use idem::blocking::block_on;
use idem::{Entry, Error, HistoryQuery, KeyId, Ledger, Observer, Query, Receipt, Record, Warning};
use serde_json::Value;

use crate::fixture::Fixture;
use crate::kept::{assert_entries_kept, assert_records_kept};
use crate::tools::CARD;

const EVENTS: &str = "attached claimed conflict duplicate held lease_lost lease_regained replayed \
                      resent resolved run_again settled verified";

/// The fixture's records, once it is known to hold something of every sort and to read in full.
pub fn take(fixture: &Fixture, ledger: &Ledger) -> Vec<Arc<Record>> {
    let Fixture { records: stored, entries: stored_entries, .. } = fixture;
    assert_eq!(values(stored, "kind"), "business nested numbered once part step");
    assert_eq!(values(stored, "state"), "attached done failed not_applied pending unknown");
    assert_eq!(values(stored, "namespace"), "acme default");
    assert_eq!(values(stored_entries, "event"), EVENTS);
    for flag in ["orphan", "passed", "tombstone"] {
        assert_eq!(values(stored, flag), "true", "no record has `{flag}`");
    }
    assert!(!stored.iter().chain(stored_entries).any(|row| row.contains(CARD)));

    let (records, entries) = (records(ledger), entries(ledger, None));
    assert_records_kept(stored, &records);
    assert_entries_kept(stored_entries, &entries);
    assert_eq!(block_on(ledger.verify()).unwrap(), []);

    let mut listed = 0;
    for record in &records {
        let home = ledger.namespace(record.namespace()).unwrap();
        assert_eq!(block_on(home.record(record.key())).unwrap().as_ref(), Some(record));
        let history = block_on(home.history(record.key())).unwrap();
        assert!(history.iter().eq(entries.iter().filter(|entry| entry.key == record.key())));
        assert_eq!(history.is_empty(), record.is_tombstone());
        listed += history.len();
    }
    assert_eq!(listed, entries.len(), "some entries belong to no record");
    records
}

pub fn records(ledger: &Ledger) -> Vec<Arc<Record>> {
    let mut query = Query::default();
    (query.all_namespaces, query.limit) = (true, Some(1000));
    block_on(ledger.records(query)).unwrap().items
}

pub fn entries(ledger: &Ledger, conversation: Option<&str>) -> Vec<Entry> {
    let mut query = HistoryQuery::default();
    (query.all_namespaces, query.limit) = (true, Some(1000));
    query.conversation = conversation.map(str::to_owned);
    block_on(ledger.entries(query)).unwrap().items
}

fn parse(row: &str) -> serde_json::Map<String, Value> {
    serde_json::from_str(row).unwrap()
}

/// The values that `member` has in `rows`, in order and once each.
fn values(rows: &[String], member: &str) -> String {
    let found = rows.iter().filter_map(|row| parse(row).remove(member));
    let found: BTreeSet<_> = found.map(|value| value.to_string().replace('"', "")).collect();
    Vec::from_iter(found).join(" ")
}

/// The records that calls have reached.
#[derive(Default)]
pub struct Visits {
    keys: Mutex<BTreeSet<KeyId>>,
    /// The turn of each held call, with each record that held it.
    holds: Mutex<BTreeSet<(Option<String>, KeyId)>>,
    warnings: Mutex<Vec<String>>,
}

impl Observer for Visits {
    fn receipt(&self, receipt: &Receipt) {
        self.keys.lock().unwrap().insert(receipt.key);
        if let Some(Error::Held(hold)) = &receipt.error {
            let holds = hold.records.iter().map(|by| (receipt.origin.turn.clone(), by.key()));
            self.holds.lock().unwrap().extend(holds);
        }
    }

    fn warning(&self, warning: &Warning) {
        self.warnings.lock().unwrap().push(warning.to_string());
    }
}

impl Visits {
    pub fn assert_cover(&self, records: &[Arc<Record>]) {
        let (keys, holds) = (self.keys.lock().unwrap(), self.holds.lock().unwrap());
        for record in records {
            // Some links have a key that is no call's. They show in a hold.
            let has_held = |orphan| holds.contains(&(record.origin().turn.clone(), orphan));
            let is_reached =
                keys.contains(&record.key()) || record.attached_to().is_some_and(has_held);
            assert!(is_reached, "no call reached {record}");
        }
        assert_eq!(*self.warnings.lock().unwrap(), [""; 0]);
    }
}
