//! Private copies of the released ledgers, and the moment at which they were written.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use idem::store::{PostgresStore, SqliteBuilder, SqliteStore, Store};
use idem::{Checkpoint, Options};
use idem_core::testing::TestClock;
use tempfile::TempDir;

const RELEASE: &str = "0.1.0";

/// Not `.db`, which git ignores here.
pub const SQLITE: &str = "ledger.sqlite";
pub const POSTGRES: &str = "postgres.sql";
pub const CHECKPOINT: &str = "checkpoint.json";

/// The schema in the dump.
pub const SCHEMA: &str = "idem_released";

/// The ledgers' clock when they were copied, since the Unix epoch.
pub const FROZEN_AT: Duration = Duration::from_secs(1_700_000_000);
pub const LEASE: Duration = Duration::from_mins(10);
pub const RETENTION: Duration = Duration::from_hours(30 * 24);

/// Only a test that hangs takes this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

pub struct Fixture {
    pub store: Arc<dyn Store>,
    pub clock: TestClock,
    /// The stored text of each record, read without idem.
    pub records: Vec<String>,
    /// That of each history entry.
    pub entries: Vec<String>,
    _folder: Option<TempDir>,
}

impl Fixture {
    pub fn sqlite() -> Self {
        Self::sqlite_with(SqliteBuilder::existing)
    }

    pub fn sqlite_with(access: fn(SqliteBuilder) -> SqliteBuilder) -> Self {
        let (copy, clock) = (tempfile::tempdir().unwrap(), clock_at(FROZEN_AT));
        let path = copy.path().join(SQLITE);
        fs::write(&path, fs::read(folder(RELEASE).join(SQLITE)).unwrap()).unwrap();
        let [records, entries] = ["records", "history"].map(|table| {
            let connection = rusqlite::Connection::open(&path).unwrap();
            let mut select = connection.prepare(&bodies(table)).unwrap();
            select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
        });
        let store = access(SqliteStore::builder(&path)).clock(clock.clone()).open().unwrap();
        Self { store: Arc::new(store), clock, records, entries, _folder: Some(copy) }
    }

    pub fn postgres() -> Self {
        Self::postgres_with("")
    }

    /// The dump in a fresh schema, after `edit`, in which the schema is called [`SCHEMA`].
    pub fn postgres_with(edit: &str) -> Self {
        let (schema, clock) = (fresh_schema(), clock_at(FROZEN_AT));
        let dump = fs::read_to_string(folder(RELEASE).join(POSTGRES)).unwrap();
        psql(&(dump + edit).replace(SCHEMA, &schema));
        let [records, entries] = ["records", "history"].map(|table| {
            psql(&bodies(&format!("{schema}.{table}"))).lines().map(str::to_owned).collect()
        });
        let store = postgres_store(&schema, &clock).existing().open().unwrap();
        Self { store: Arc::new(store), clock, records, entries, _folder: None }
    }
}

pub fn checkpoint() -> Checkpoint {
    serde_json::from_slice(&fs::read(folder(RELEASE).join(CHECKPOINT)).unwrap()).unwrap()
}

pub fn folder(release: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(release)
}

/// A worker that never waits, and does nothing in the background.
pub fn options() -> Options {
    let options = Options::new().lease(LEASE).retention(RETENTION).wait(Duration::ZERO);
    options.sweep_every(None).gauges_every(None).worker("worker-1")
}

pub fn clock_at(since_epoch: Duration) -> TestClock {
    let clock = TestClock::new();
    clock.rewind(Duration::MAX);
    clock.advance(since_epoch);
    clock
}

pub fn postgres_server() -> String {
    std::env::var("IDEM_TEST_POSTGRES").expect("run under scripts/with-postgres")
}

pub fn fresh_schema() -> String {
    format!("released_{}", fastrand::u64(..))
}

pub fn postgres_store(schema: &str, clock: &TestClock) -> idem::store::PostgresBuilder {
    let url = format!("{}?schema={schema}", postgres_server());
    PostgresStore::builder(url).clock(clock.clone()).timeout(DEADLINE)
}

fn bodies(table: &str) -> String {
    format!("SELECT body FROM {table} WHERE body IS NOT NULL ORDER BY id")
}

/// The rows that `sql` selects, one on each line.
fn psql(sql: &str) -> String {
    let mut psql = Command::new("psql")
        .args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"])
        .arg(postgres_server())
        .env("PGCLIENTENCODING", "UTF8")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    psql.stdin.take().unwrap().write_all(sql.as_bytes()).unwrap();
    let output = psql.wait_with_output().unwrap();
    assert!(output.status.success(), "psql failed");
    String::from_utf8(output.stdout).unwrap()
}
