use std::cell::Cell;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_core::blocking::block_on;
use idem_core::store::StoreErrorKind;
use idem_core::testing::TestClock;
use idem_core::{Damage, Error, Key, KeyId, Ledger, Observer, Options, Receipt, Warning};
use idem_sqlite::{Builder, SqliteStore};
use rusqlite::Connection;
use rusqlite::types::FromSql;
use tempfile::TempDir;

pub const RETENTION: Duration = Duration::from_hours(24);

/// A ledger's file, and the downstream service that its calls reach.
pub struct Site {
    pub path: PathBuf,
    pub clock: TestClock,
    pub charges: Cell<usize>,
    pub named: Arc<Named>,
    _folder: TempDir,
}

/// The damage that ledgers have warned of.
#[derive(Default)]
pub struct Named(Mutex<Vec<Damage>>);

impl Named {
    pub fn take(&self) -> Vec<Damage> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Observer for Named {
    fn receipt(&self, _: &Receipt) {}

    fn warning(&self, warning: &Warning) {
        if let Warning::Damaged { damage, .. } = warning {
            self.0.lock().unwrap().push(damage.clone());
        }
    }
}

impl Site {
    pub fn new() -> Self {
        let (folder, (charges, named)) = (tempfile::tempdir().unwrap(), Default::default());
        let path = folder.path().join("ledger.db");
        Self { path, clock: TestClock::new(), charges, named, _folder: folder }
    }

    pub fn builder(&self) -> Builder {
        SqliteStore::builder(&self.path).clock(self.clock.clone())
    }

    pub fn open(&self) -> Ledger {
        self.ledger(self.builder())
    }

    pub fn ledger(&self, store: Builder) -> Ledger {
        let options = Options::new().retention(RETENTION).sweep_every(None).gauges_every(None);
        Ledger::new(store.open().unwrap(), options.observer(Arc::clone(&self.named))).unwrap()
    }

    /// Charges `order`, with arguments and a result of about `bytes` each.
    pub fn charge(&self, ledger: &Ledger, order: usize, bytes: usize) -> Result<String, Error> {
        let charged = ledger.call(key(order).with_args("a".repeat(bytes))?).run_blocking(|| {
            self.charges.set(self.charges.get() + 1);
            Ok::<_, Error>(receipt(order, bytes))
        });
        Ok(charged?.value)
    }

    /// A connection that goes past idem.
    pub fn sql(&self) -> Connection {
        Connection::open(&self.path).unwrap()
    }

    pub fn edit(&self, statements: &str) {
        self.sql().execute_batch(statements).unwrap();
    }

    pub fn ask<T: FromSql>(&self, query: &str) -> T {
        self.sql().query_row(query, [], |row| row.get(0)).unwrap()
    }

    pub fn count(&self, rows: &str) -> i64 {
        self.ask(&format!("SELECT count(*) FROM {rows}"))
    }
}

pub fn key(order: usize) -> Key {
    Key::business("charge", order).unwrap()
}

pub fn key_id(ledger: &Ledger, order: usize) -> KeyId {
    ledger.key_id(&key(order)).unwrap()
}

pub fn receipt(order: usize, bytes: usize) -> String {
    format!("receipt-{order}-{}", "r".repeat(bytes))
}

/// Where `verify` finds damage.
pub fn places(ledger: &Ledger) -> Vec<String> {
    block_on(ledger.verify()).unwrap().into_iter().map(|damage| damage.place).collect()
}

#[track_caller]
pub fn assert_corrupt<T: std::fmt::Debug>(outcome: Result<T, Error>) {
    let Err(Error::Store(error)) = outcome else { panic!("{outcome:?}") };
    assert_eq!(error.kind(), StoreErrorKind::Corrupt, "{error}");
}
