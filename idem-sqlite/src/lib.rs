//! The SQLite store of idem: one file that any number of processes on one machine can share.
//!
//! `idem::open("ledger.db")` uses it with its defaults. [`SqliteStore::builder`] has the rest.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod backup;
mod check;
mod counts;
mod failure;
mod file;
mod glance;
mod identity;
mod known;
mod log_room;
mod migration;
mod mounts;
mod queries;
mod rows;
mod schema;
mod scrub;
mod search;
mod session;
mod stored;
mod writer;

use std::future::ready;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use idem_core::store::{
    Clock, Command, Count, CountQuery, HistoryQuery, Page, Query, Reply, Store, StoreError,
    StoreFuture, SystemClock,
};
use idem_core::{Damage, Entry, Record};
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::oneshot;

use failure::Failure;
use identity::Identity;
use known::Known;
use rows::Rows;
use schema::Version;
use writer::Writer;

/// Read connections that are kept open between uses.
const IDLE_READERS: usize = 8;

/// A ledger in a SQLite file, on a local disk.
///
/// One thread writes, and commits together the commands that arrive while it syncs. A replay is
/// read on the caller's thread, and does not wait for it.
///
/// ```
/// use idem_core::{Ledger, Options};
/// use idem_sqlite::SqliteStore;
///
/// # let folder = tempfile::tempdir()?;
/// # let folder = folder.path();
/// let store = SqliteStore::open(folder.join("ledger.db"))?;
/// store.backup(folder.join("before-upgrade.db"))?;
/// let ledger = Ledger::new(store, Options::new())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct SqliteStore {
    database: Arc<Database>,
    writer: Writer,
}

/// How to open a [`SqliteStore`], from [`SqliteStore::builder`].
///
/// ```
/// use std::time::Duration;
///
/// use idem_sqlite::SqliteStore;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("ledger.db");
/// let worker = SqliteStore::builder(&path).busy_timeout(Duration::from_secs(20)).open()?;
/// let report = SqliteStore::builder(&path).read_only().open()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Builder {
    path: PathBuf,
    access: Access,
    busy_timeout: Duration,
    clock: Box<dyn Clock>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Create,
    Existing,
    ReadOnly,
}

struct Database {
    path: PathBuf,
    identity: Arc<Identity>,
    busy_timeout: Duration,
    clock: Box<dyn Clock>,
    readers: Mutex<Vec<Connection>>,
}

/// An open transaction, and the version of the schema in it.
#[derive(Clone, Copy)]
struct Snapshot<'a> {
    connection: &'a Connection,
    version: Version,
}

impl<'a> Snapshot<'a> {
    /// Another process may have migrated the file since the last transaction.
    fn of(connection: &'a Connection) -> Result<Self, Failure> {
        Ok(Self { connection, version: schema::current(connection)? })
    }
}

impl SqliteStore {
    /// Opens the ledger at `path`, and creates it, readable by its owner alone, if there is none.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::builder(path).open()
    }

    /// Starts from the defaults of [`SqliteStore::open`].
    pub fn builder(path: impl AsRef<Path>) -> Builder {
        Builder {
            path: path.as_ref().to_owned(),
            access: Access::Create,
            busy_timeout: Duration::from_secs(5),
            clock: Box::new(SystemClock),
        }
    }

    /// Writes a consistent copy to `to`, which must not exist, while the ledger stays in use. It
    /// blocks until the copy is synced. Damaged rows are copied as they are: `Ledger::verify` finds them.
    ///
    /// The copy lacks every later call, so opening it for writing [marks](idem_core::Ledger::mark_restored) it.
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<(), StoreError> {
        backup::copy(&self.database, to.as_ref())
    }

    /// Puts a copy of this backup in the place of the ledger at `path`, and
    /// [marks](idem_core::Ledger::mark_restored) it. The file that was there is kept, under the name that is
    /// returned. Stop every process that uses it first: one that goes on is refused from then on.
    pub fn restore_to(&self, path: impl AsRef<Path>) -> Result<Option<PathBuf>, StoreError> {
        backup::restore(&self.database, path.as_ref())
    }

    /// The reply to a command that turns out to write nothing. Any trouble is the writer's to report.
    fn answer_by_reading(&self, command: &Command) -> Option<Reply> {
        let database = &*self.database;
        let peek = |snapshot: Snapshot<'_>, known: &mut Known| {
            Ok(Rows::new(snapshot, &database.path, database.clock.now(), known).peek(command))
        };
        // The writer's connection has the latest pages at hand, where a reader's must fetch them.
        let reply = self.writer.read_if_idle(peek).unwrap_or_else(|| {
            database.read(Duration::ZERO, |snapshot| peek(snapshot, &mut Known::default()))
        });
        reply.ok()?.filter(|_| database.identity.check().is_ok())
    }

    /// Scans can be long, so each gets a thread and leaves the caller's executor free.
    fn scan<T: Send + 'static>(
        &self,
        scan: impl FnOnce(Snapshot<'_>, idem_core::Timestamp) -> Result<T, Failure> + Send + 'static,
    ) -> StoreFuture<T> {
        let database = Arc::clone(&self.database);
        let (reply, answer) = oneshot::channel();
        let thread = std::thread::Builder::new().name("idem-sqlite-scan".to_owned());
        let started = thread.spawn(move || {
            let found = database
                .read(database.busy_timeout, |snapshot| scan(snapshot, database.clock.now()));
            let found = database.identity.check().and(found);
            let _ = reply.send(found.map_err(|failure| failure.explain(&database.path)));
        });
        Box::pin(async move {
            started.map_err(failure::no_thread)?;
            answer.await.map_err(failure::no_thread)?
        })
    }

    /// Drops the store, and waits for its scans, so that no connection of it is left open.
    #[doc(hidden)]
    pub fn close(self) {
        let mut database = Arc::clone(&self.database);
        drop(self);
        while let Err(in_use) = Arc::try_unwrap(database) {
            database = in_use;
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Builder {
    /// How long a write waits for another process's write lock: 5 seconds unless set. The call then
    /// fails with a retryable error, and its tool does not run.
    pub fn busy_timeout(self, busy_timeout: Duration) -> Self {
        Self { busy_timeout, ..self }
    }

    /// Fails where there is no ledger, in place of creating one.
    pub fn existing(self) -> Self {
        Self { access: Access::Existing, ..self }
    }

    /// Opens an existing ledger for reading. It is never created, migrated or written, so one of
    /// an earlier release is read as it is, and that release can go on using it.
    pub fn read_only(self) -> Self {
        Self { access: Access::ReadOnly, ..self }
    }

    /// Takes the time from `clock`, for tests.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Box::new(clock), ..self }
    }

    /// Opens the store. A file that is not a ledger, or that a newer idem wrote, is left untouched.
    ///
    /// A ledger of an earlier release is migrated first, which stops that release's processes. If
    /// another process is migrating it, this waits for as long as that takes.
    pub fn open(self) -> Result<SqliteStore, StoreError> {
        let Self { path, access, busy_timeout, clock } = self;
        // An absolute path survives a change of directory, and SQLite cannot take it for a URI.
        let path = std::path::absolute(&path).map_err(|error| Failure::Io(error).explain(&path))?;
        let (connection, identity) = file::open(&path, access, busy_timeout, &*clock)
            .map_err(|failure| failure.explain(&path))?;
        let database =
            Arc::new(Database { path, identity, busy_timeout, clock, readers: Mutex::default() });
        Ok(SqliteStore { writer: Writer::start(connection, Arc::clone(&database))?, database })
    }
}

impl Database {
    /// Runs `read` on a snapshot. Check `identity` before giving out what it found.
    fn read<T>(
        &self,
        patience: Duration,
        read: impl FnOnce(Snapshot<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let idle = self.readers.lock().pop();
        let is_new = idle.is_none();
        let connection = idle.map_or_else(|| file::connect_reader(&self.identity), Ok)?;
        connection.busy_timeout(patience.min(file::LONGEST_BUSY_TIMEOUT))?;
        rows::run(&connection, "BEGIN")?;
        let found = Snapshot::of(&connection).and_then(read);
        rows::run(&connection, "ROLLBACK")?;
        if is_new {
            // It has only now opened the log, and is kept only if that is the writer's.
            self.identity.check()?;
        }
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        found
    }
}

impl Store for SqliteStore {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        match command.may_only_read().then(|| self.answer_by_reading(&command)).flatten() {
            Some(reply) => Box::pin(ready(Ok(reply))),
            None => self.writer.submit(command),
        }
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.scan(move |snapshot, now| queries::records(snapshot, &query, now))
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.scan(move |snapshot, now| queries::history(snapshot, &query, now))
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        self.scan(move |snapshot, _| counts::read(snapshot, &query))
    }

    fn check(&self) -> StoreFuture<Vec<Damage>> {
        self.scan(|snapshot, _| check::structures(snapshot))
    }
}

impl Drop for SqliteStore {
    fn drop(&mut self) {
        // The last connection to close folds the log into the file, which only the writer's can do.
        self.database.readers.lock().clear();
    }
}

impl std::fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SqliteStore").field(&self.database.path).finish()
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("path", &self.path).finish_non_exhaustive()
    }
}
