//! The remote store of idem: a ledger that `idem serve` hosts, reached with a URL and a token.
//!
//! `idem::open("https://…")` uses it with its defaults. [`RemoteStore::builder`] has the rest.
//!
//! Commands are forwarded, and the server decides them. Concurrent ones share a request.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod access;
mod batch;
mod failure;
mod server;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use idem_core::store::{
    Command, Count, CountQuery, HistoryQuery, Page, Query, Reply, Store, StoreError, StoreFuture,
};
use idem_core::{Entry, Record};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use access::Token;
use batch::Job;
use failure::no_thread;
use server::Server;

/// One namespace of a hosted ledger: the one that its token is for.
///
/// Pass it to [`Ledger::new`](idem_core::Ledger::new). It does its I/O on a thread of its own, so
/// callers need no runtime.
///
/// ```
/// use std::time::Duration;
///
/// use idem_core::store::Store;
/// use idem_remote::RemoteStore;
///
/// # let token = "idem_61636d65_00";
/// let store = RemoteStore::builder("http://127.0.0.1:7878")
///     .token(token)
///     .timeout(Duration::from_secs(10))
///     .open()?;
/// assert_eq!(store.default_namespace(), Some("acme"));
/// # Ok::<(), idem_core::Error>(())
/// ```
pub struct RemoteStore {
    server: Arc<Server>,
    namespace: String,
    jobs: mpsc::UnboundedSender<Job>,
    runtime: Handle,
}

/// How to open a [`RemoteStore`].
#[must_use]
pub struct Builder {
    url: String,
    token: Option<String>,
    roots: Vec<Vec<u8>>,
    timeout: Duration,
}

impl RemoteStore {
    /// Opens the ledger at `url` with the token in `IDEM_TOKEN`. It makes no request.
    ///
    /// The URL is `https://`, or `http://` on loopback, and may end in a gateway's path.
    pub fn open(url: impl Into<String>) -> Result<Self, StoreError> {
        Self::builder(url).open()
    }

    /// Starts from the defaults of [`RemoteStore::open`].
    pub fn builder(url: impl Into<String>) -> Builder {
        Builder { url: url.into(), token: None, roots: Vec::new(), timeout: Duration::from_secs(5) }
    }

    fn ask<Q, T>(&self, route: &'static str, query: Q) -> StoreFuture<T>
    where
        Q: Serialize + Send + 'static,
        T: DeserializeOwned + Send + 'static,
    {
        // The sender keeps the store's thread alive until the query ends.
        let (server, alive) = (Arc::clone(&self.server), self.jobs.clone());
        let task = self.runtime.spawn(async move { (server.ask(route, query).await, alive).0 });
        Box::pin(async { task.await.map_err(no_thread)? })
    }
}

impl Builder {
    /// The token that `idem token create` printed, in place of the one in `IDEM_TOKEN`.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Trusts the certificates in `pem`, as well as the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.roots.push(pem.into());
        self
    }

    /// How long to try a command, retries included: 5 seconds unless set, and longer for a large
    /// one. The call then fails with a retryable error, and its tool does not run.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_hours(24)), ..self }
    }

    /// Opens the store. It checks the form of the URL and the token, and makes no request.
    pub fn open(self) -> Result<RemoteStore, StoreError> {
        let url = access::address(&self.url)?;
        let Token { namespace, header } = Token::given_or_in_environment(self.token)?;
        let server = Arc::new(Server::new(url, header, &self.roots, self.timeout)?);
        let (jobs, queue) = mpsc::unbounded_channel();
        let (started, starting) = oneshot::channel();
        let shared = Arc::clone(&server);
        let work = move || match tokio::runtime::Builder::new_current_thread().enable_all().build()
        {
            Err(error) => drop(started.send(Err(no_thread(error)))),
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(batch::serve(shared, queue));
            }
        };
        std::thread::Builder::new().name("idem-remote".into()).spawn(work).map_err(no_thread)?;
        let runtime = idem_core::blocking::block_on(starting).map_err(no_thread)??;
        Ok(RemoteStore { server, namespace, jobs, runtime })
    }
}

impl Store for RemoteStore {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let queued = Job::new(&command).map(|(job, outcome)| {
            // If the thread is gone, the job is dropped and `outcome` says so.
            let _ = self.jobs.send(job);
            outcome
        });
        Box::pin(async { queued?.await.map_err(|error| no_thread(error).after_commit_began())? })
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.ask("records", query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.ask("history", query)
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        self.ask("counts", query)
    }

    fn default_namespace(&self) -> Option<&str> {
        Some(&self.namespace)
    }
}

impl fmt::Debug for RemoteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteStore")
            .field("server", &self.server.name)
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It holds a token, and the URL has not been checked for one.
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
