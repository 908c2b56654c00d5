//! What a story is given: a fake service, a ledger on disk, and the clock that they share.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idem::store::SqliteStore;
use idem::{Ledger, Options, Query, Record, State};
use idem_core::testing::TestClock;
use tempfile::TempDir;

use crate::child;
use crate::fakes::server::{Mishap, Server, Service};
use crate::page::http::Api;

pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);
/// So long that no renewal happens in a story.
const LEASE: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Worker {
    pub ledger: Ledger,
    pub api: Api,
}

impl Worker {
    fn open(ledger: &Path, url: &str, clock: TestClock) -> Self {
        let store = SqliteStore::builder(ledger).clock(clock).open().unwrap();
        let options = Options::new().lease(LEASE).wait(Duration::ZERO);
        let ledger = Ledger::new(store, options.sweep_every(None).gauges_every(None)).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let client = client.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { ledger, api: Api { client, url: url.to_owned() } }
    }

    /// The worker that [`World::kill_after_the_effect`] has started, if this is its process.
    pub fn doomed() -> Option<Self> {
        let (ledger, url): (PathBuf, String) = child::orders()?;
        Some(Self::open(&ledger, &url, TestClock::new()))
    }

    /// Makes a call in a fresh delivery of the turn with this number.
    pub async fn in_turn<T>(&self, turn: u32, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.ledger.turn("conversation", turn.to_string())?.step().scope(call).await
    }

    pub async fn in_doubt(&self) -> Vec<Arc<Record>> {
        let mut query = Query::default();
        query.states = vec![State::Pending, State::Unknown];
        self.ledger.records(query).await.unwrap().items
    }
}

pub struct World<S> {
    pub worker: Worker,
    pub server: Arc<Server<S>>,
    pub clock: TestClock,
    folder: TempDir,
}

impl<S: Service> World<S> {
    pub async fn new() -> Self {
        let (folder, clock) = (TempDir::new().unwrap(), TestClock::new());
        let server = Server::start(clock.clone()).await;
        let worker = Worker::open(&folder.path().join("ledger.db"), &server.url, clock.clone());
        Self { worker, server, clock, folder }
    }

    /// A worker whose ledger knows nothing, as after a restore from an old backup.
    pub fn forgetful_worker(&self) -> Worker {
        Worker::open(&self.folder.path().join("restored.db"), &self.server.url, self.clock.clone())
    }

    /// Has [`Worker::doomed`] make `test`'s call, kills it while it awaits the reply, and lets its lease lapse.
    pub async fn kill_after_the_effect(&self, test: &str) {
        self.server.plan(Mishap::Stall);
        let mut worker =
            child::spawn(test, (self.folder.path().join("ledger.db"), &self.server.url));
        tokio::select! {
            status = worker.wait() => panic!("the worker ended by itself: {status:?}"),
            () = self.server.stalled() => worker.kill().await.unwrap(),
        }
        self.clock.advance(2 * LEASE);
    }

    /// Moves the clock, and gives the verifiers the pass that they would have made by themselves.
    pub async fn reconcile_after(&self, span: Duration) {
        self.clock.advance(span);
        self.worker.ledger.reconcile().await.unwrap();
    }

    /// The effects at the service, and the calls left in doubt.
    pub async fn effects_and_doubts(&self) -> (usize, usize) {
        let doubts = self.worker.in_doubt().await.len();
        (self.server.service().effects(), doubts)
    }
}

/// idem's reason for not running a tool.
#[track_caller]
pub fn refusal<T: Debug>(result: Result<T>) -> idem::Error {
    result.unwrap_err().downcast().expect("the tool ran")
}

/// The status with which the service answered a run, or `None` if no answer came.
#[track_caller]
pub fn status<T: Debug>(result: Result<T>) -> Option<u16> {
    let error: reqwest::Error = result.unwrap_err().downcast().expect("no request failed");
    error.status().map(|status| status.as_u16())
}
