//! Servers, a proxy, and a bank that counts what really happened.

mod bank;
mod cluster;
mod proxy;
mod version_1;

use std::time::{Duration, Instant};

pub use bank::{Bank, key};
pub use cluster::{Cluster, free_port};
use idem::store::{PostgresBuilder, PostgresStore, StoreError, StoreErrorKind};
use idem::{Error, Ledger, Options, Query, State};
pub use proxy::{Cut, Proxy};
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};
pub use version_1::{Opener, Version1};

/// Only a test that hangs takes this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// The server that `scripts/with-postgres` started.
pub fn shared_server() -> String {
    std::env::var("IDEM_TEST_POSTGRES").expect("run under scripts/with-postgres")
}

/// A name for a schema or a role that no other test has.
pub fn fresh_name() -> String {
    format!("test_{}", fastrand::u64(..))
}

/// The shared server's URL for `schema`.
pub fn shared_url(schema: &str) -> String {
    format!("{}?schema={schema}", shared_server())
}

/// `url` with another user, who may be followed by `:password`.
pub fn as_user(url: &str, user: &str) -> String {
    format!("postgres://{user}@{}", url.split_once('@').unwrap().1)
}

/// A worker that does nothing in the background, and whose leases outlast every outage.
pub fn options() -> Options {
    Options::new().lease(Duration::from_mins(10)).sweep_every(None).gauges_every(None)
}

pub fn worker(url: &str) -> Ledger {
    worker_on(PostgresStore::builder(url).timeout(DEADLINE))
}

pub fn worker_on(store: PostgresBuilder) -> Ledger {
    Ledger::new(store.open().unwrap(), options()).unwrap()
}

/// Runs the conformance suite in fresh schemas of `server`.
pub fn assert_conforms(server: &str) {
    idem_core::testing::conformance(|clock| {
        let url = format!("{server}?schema={}", fresh_name());
        move || PostgresStore::builder(&url).clock(clock.clone()).timeout(DEADLINE).open().unwrap()
    });
}

/// The state of every record, newest first.
pub fn states(ledger: &Ledger) -> Vec<State> {
    let page = idem::blocking::block_on(ledger.records(Query::default())).unwrap();
    page.items.iter().map(|record| record.state()).collect()
}

#[track_caller]
pub fn until(mut has_happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(started.elapsed() < DEADLINE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(
    result: Result<T, StoreError>,
    kind: StoreErrorKind,
    phrase: &str,
) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(phrase), "{phrase:?} is missing from: {error}");
}

#[track_caller]
pub fn assert_unavailable<T: std::fmt::Debug>(result: Result<T, Error>) {
    let error = result.unwrap_err();
    assert!(matches!(error, Error::Store(_)) && error.is_retryable(), "{error:?}");
}

/// An administrator's session.
pub struct Sql {
    client: Client,
    runtime: Runtime,
}

impl Sql {
    pub fn connect(url: &str) -> Self {
        Self::try_connect(url).unwrap()
    }

    pub fn try_connect(url: &str) -> Result<Self, tokio_postgres::Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls))?;
        runtime.spawn(connection);
        Ok(Self { client, runtime })
    }

    /// The first column of each row.
    pub fn run(&self, sql: &str) -> Vec<String> {
        self.try_run(sql).unwrap()
    }

    /// How many sessions wait for a lock that this one holds.
    pub fn waiters(&self) -> usize {
        let waiting = "SELECT pid FROM pg_locks
                       WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
        self.run(waiting).len()
    }

    pub fn try_run(&self, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
        let messages = self.runtime.block_on(self.client.simple_query(sql))?;
        let first_column = |message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        Ok(messages.into_iter().filter_map(first_column).collect())
    }
}
