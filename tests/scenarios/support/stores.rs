//! The stores on which stories are told. Another takes a function here, and a line in each macro
//! that suits it, with `#[ignore]` if it needs a service.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use idem::store::{Command, MemoryStore, PostgresStore, Reply, SqliteStore, Store, StoreFuture};
use idem::{Entry, HistoryQuery, Page, Query, Record};
use idem_core::testing::TestClock;
use idem_server::Role;

use super::host::Host;

/// One set of data, and the ways to reach it.
pub struct Backend {
    /// Opens a connection of its own to the data.
    pub connect: Box<dyn Fn() -> Arc<dyn Store> + Send + Sync>,
    /// What another process passes to `idem::open`.
    pub location: Option<String>,
    /// Its `IDEM_TOKEN`.
    pub token: Option<String>,
}

pub fn memory(_folder: &Path, clock: TestClock) -> Backend {
    let store = Arc::new(MemoryStore::with_clock(clock));
    Backend { connect: Box::new(move || store.clone()), location: None, token: None }
}

pub fn sqlite(folder: &Path, clock: TestClock) -> Backend {
    let path = folder.join("ledger.db");
    Backend {
        location: path.to_str().map(str::to_owned),
        token: None,
        connect: Box::new(move || {
            Arc::new(SqliteStore::builder(&path).clock(clock.clone()).open().unwrap())
        }),
    }
}

/// A schema of its own on the server that `scripts/with-postgres` starts.
pub fn postgres(_folder: &Path, clock: TestClock) -> Backend {
    let server = std::env::var("IDEM_TEST_POSTGRES").expect("run under scripts/with-postgres");
    let url = format!("{server}?schema=story_{}", fastrand::u64(..));
    Backend {
        location: Some(url.clone()),
        token: None,
        connect: Box::new(move || {
            Arc::new(PostgresStore::builder(&url).clock(clock.clone()).open().unwrap())
        }),
    }
}

/// A hosted ledger on loopback.
pub fn remote(_folder: &Path, clock: TestClock) -> Backend {
    clients_of(Host::unconfined(MemoryStore::with_clock(clock)))
}

/// The same, through a proxy that loses one request or reply in five.
pub fn lossy(_folder: &Path, clock: TestClock) -> Backend {
    clients_of(Host::unconfined(MemoryStore::with_clock(clock)).behind_lossy_proxy(7))
}

fn clients_of(host: Host) -> Backend {
    let token = host.token("stories", Role::Agent);
    Backend {
        location: Some(host.url.clone()),
        token: Some(token.clone()),
        connect: Box::new(move || {
            let store = host.client(&token);
            Arc::new(store.timeout(Duration::from_secs(60)).open().unwrap())
        }),
    }
}

/// A store that loses the first reply to every command, and sends the command again.
pub fn resending(_folder: &Path, clock: TestClock) -> Backend {
    let store = Arc::new(Resending(Arc::new(MemoryStore::with_clock(clock))));
    Backend { connect: Box::new(move || store.clone()), location: None, token: None }
}

struct Resending(Arc<MemoryStore>);

impl Store for Resending {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let store = Arc::clone(&self.0);
        Box::pin(async move {
            store.apply(command.clone()).await?;
            store.apply(command).await
        })
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.0.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.0.history(query)
    }
}

/// Makes each story a test on every store.
macro_rules! on_every_store {
    ($($story:ident),+ $(,)?) => {$(
        mod $story {
            on_store!(memory, $story);
            on_store!(sqlite, $story);
            on_store!(resending, $story);
            on_store!(remote, $story);
            on_store!(lossy, $story);
            on_store!(#[ignore = "needs scripts/with-postgres"] postgres, $story);
        }
    )+};
}

/// Makes each story a test on every store that has a location. Its child processes run `$child`.
macro_rules! across_processes {
    ($($story:ident with $child:ident),+ $(,)?) => {$(
        mod $story {
            on_store!(sqlite, $story with $child);
            on_store!(remote, $story with $child);
            on_store!(#[ignore = "needs scripts/with-postgres"] postgres, $story with $child);
        }
    )+};
}

/// One test. A child process is the same test run again, which turns off into `$child`.
macro_rules! on_store {
    ($(#[$attribute:meta])* $store:ident, $story:ident $(with $child:ident)?) => {
        #[test]
        $(#[$attribute])*
        fn $store() -> anyhow::Result<()> {
            $(if let Some(process) = $crate::support::Process::if_child() {
                return $crate::support::finish(super::$child(process));
            })?
            let test = concat!(module_path!(), "::", stringify!($store));
            let world = $crate::support::World::new(test, $crate::support::stores::$store);
            $crate::support::finish(super::$story(world))
        }
    };
}
