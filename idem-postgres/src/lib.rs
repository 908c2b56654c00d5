//! The Postgres store of idem: one ledger for workers on many machines.
//!
//! `idem::open("postgres://…")` uses it with its defaults. [`PostgresStore::builder`] has the rest.
//!
//! A command is decided here, against a guess at what the database holds. One round trip then checks
//! the guess under locks and commits, or brings back the truth for another try. The guess is right
//! for a first call's claim and for its outcome, so a call costs two round trips.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod address;
mod batch;
mod certificate;
mod check;
mod commit;
mod counts;
mod defaults;
mod failure;
mod guess;
mod locks;
mod migrate;
mod parameters;
mod plan;
mod queries;
mod recent;
mod row;
mod schema;
mod server;
mod table;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use idem_core::store::{
    Clock, Command, Count, CountQuery, HistoryQuery, Page, Query, Reply, Store, StoreError,
    StoreFuture,
};
use idem_core::{Damage, Entry, Record};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use address::Address;
use batch::Job;
use failure::no_thread;
use server::Server;

/// A ledger in its own schema of a Postgres database, version 14 or later.
///
/// It does its I/O on a thread of its own, so callers need no runtime.
///
/// ```no_run
/// use idem_core::{Ledger, Options};
/// use idem_postgres::PostgresStore;
///
/// let store = PostgresStore::open("postgres://idem@db.example.com/shop?sslmode=verify-full")?;
/// let ledger = Ledger::new(store, Options::new())?;
/// # Ok::<(), idem_core::Error>(())
/// ```
pub struct PostgresStore {
    server: Arc<Server>,
    jobs: mpsc::UnboundedSender<Job>,
    runtime: Handle,
}

/// How to open a [`PostgresStore`], from [`PostgresStore::builder`].
///
/// ```no_run
/// use std::time::Duration;
///
/// let store = idem_postgres::PostgresStore::builder("postgres://idem@db.example.com/shop")
///     .connections(8)
///     .timeout(Duration::from_secs(10))
///     .open()?;
/// # Ok::<(), idem_core::Error>(())
/// ```
#[must_use]
pub struct Builder {
    url: String,
    access: Access,
    connections: usize,
    timeout: Duration,
    clock: Option<Box<dyn Clock>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Create,
    Existing,
    ReadOnly,
}

impl PostgresStore {
    /// Connects, and creates or migrates the ledger's schema if need be.
    ///
    /// `url` is a URL or `name=value` pairs, as for psql. Besides libpq's parameters, it takes `schema`, which is `idem` unless set.
    pub fn open(url: impl Into<String>) -> Result<Self, StoreError> {
        Self::builder(url).open()
    }

    /// Starts from the defaults of [`PostgresStore::open`].
    pub fn builder(url: impl Into<String>) -> Builder {
        Builder {
            url: url.into(),
            access: Access::Create,
            connections: 4,
            timeout: Duration::from_secs(5),
            clock: None,
        }
    }

    fn query<T, F>(&self, query: impl FnOnce(Arc<Server>) -> F) -> StoreFuture<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        // The sender keeps the store's thread alive until the query ends.
        let (query, alive) = (query(Arc::clone(&self.server)), self.jobs.clone());
        let task = self.runtime.spawn(async move { (query.await, alive).0 });
        Box::pin(async { task.await.map_err(no_thread)? })
    }
}

impl Builder {
    /// The most connections to keep: 4 unless set, 2 at least and 1,024 at most. Calls share round
    /// trips, so few are needed.
    pub fn connections(self, connections: usize) -> Self {
        Self { connections: connections.clamp(2, 1024), ..self }
    }

    /// How long to wait for a connection or a reply: 5 seconds unless set, and longer for a large
    /// result. The call then fails with a retryable error, and its tool does not run.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_hours(24)), ..self }
    }

    /// Fails where there is no ledger, in place of creating one.
    pub fn existing(self) -> Self {
        Self { access: Access::Existing, ..self }
    }

    /// Opens an existing ledger for reading. It is never created, migrated or written.
    pub fn read_only(self) -> Self {
        Self { access: Access::ReadOnly, ..self }
    }

    /// Takes the time from `clock` and not from the database, for tests.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Some(Box::new(clock)), ..self }
    }

    /// The arguments with which `pg_dump` copies this ledger. They leave out the password.
    #[doc(hidden)]
    pub fn pg_dump_arguments(&self) -> Result<Vec<String>, StoreError> {
        let Address { schema, public_url, .. } = Address::parse(&self.url)?;
        Ok(vec![format!("--dbname={public_url}"), format!("--schema={schema}")])
    }

    /// Opens the store. It blocks until the database has answered, or the timeout has passed. A
    /// migration has no timeout, whether this process makes it or waits for another's.
    pub fn open(self) -> Result<PostgresStore, StoreError> {
        let server = Arc::new(Server::new(self)?);
        let (jobs, queue) = mpsc::unbounded_channel();
        let (opened, opening) = oneshot::channel();
        let (shared, requeue) = (Arc::clone(&server), jobs.downgrade());
        let work = move || match tokio::runtime::Builder::new_current_thread().enable_all().build()
        {
            Err(error) => drop(opened.send(Err(no_thread(error)))),
            Ok(runtime) => runtime.block_on(async {
                let _ = opened.send(schema::prepare(&shared).await.map(|()| Handle::current()));
                batch::serve(shared, queue, requeue).await;
            }),
        };
        std::thread::Builder::new()
            .name("idem-postgres".to_owned())
            .spawn(work)
            .map_err(no_thread)?;
        let runtime = idem_core::blocking::block_on(opening).map_err(no_thread)??;
        Ok(PostgresStore { server, jobs, runtime })
    }
}

impl Store for PostgresStore {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let (job, outcome) = Job::new(command);
        // If the thread is gone, the job is dropped and `outcome` says so.
        let _ = self.jobs.send(job);
        Box::pin(async { outcome.await.map_err(|error| no_thread(error).after_commit_began())? })
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.query(async move |server| queries::records(&server, &query).await)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.query(async move |server| queries::history(&server, &query).await)
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        self.query(async move |server| counts::read(&server, &query).await)
    }

    fn check(&self) -> StoreFuture<Vec<Damage>> {
        self.query(async move |server| check::check(&server).await)
    }
}

impl std::fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PostgresStore").field(&self.server.name).finish()
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The URL may hold a password.
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
