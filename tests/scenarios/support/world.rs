//! What a story is given: a store, its clock, a service and as many workers as it likes.

use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem::store::{Store, StoreErrorKind};
use idem::testing::Setup;
use idem::{
    KeyId, Ledger, Observer, Options, Outcome, Query, Receipt, Record, Resolution, State, Step,
    Turn, Warning,
};
use idem_core::testing::{Link, TestClock};
use serde::Serialize;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use super::process::{Child, Orders};
use super::stores::Backend;
use super::{Service, ToolResult, until};

/// So long that no renewal happens unless a story asks for a shorter lease.
pub const LEASE: Duration = Duration::from_mins(10);

/// The options of a worker that does nothing in the background.
pub fn options() -> Options {
    Options::new().lease(LEASE).sweep_every(None).gauges_every(None)
}

pub struct World {
    /// The store's clock, and the service's.
    pub clock: TestClock,
    pub api: Service,
    /// No other test has it, even on a store that outlives the run.
    pub namespace: String,
    test: &'static str,
    open: fn(&Path, TestClock) -> Backend,
    backend: Backend,
    folder: TempDir,
}

impl World {
    pub fn new(test_path: &'static str, store: fn(&Path, TestClock) -> Backend) -> Self {
        let (_binary, test) = test_path.split_once("::").unwrap();
        let (folder, clock) = (TempDir::new().unwrap(), TestClock::new());
        Self {
            api: Service::open(folder.path(), clock.clone()),
            namespace: format!("{test}{}", folder.path().file_name().unwrap().display()),
            backend: store(folder.path(), clock.clone()),
            open: store,
            clock,
            test,
            folder,
        }
    }

    /// A ledger that shares only its data with the others, as another process's would.
    pub fn worker(&self) -> Worker {
        self.worker_with(options())
    }

    /// A worker that waits neither for another's run nor for `settle`.
    pub fn impatient_worker(&self) -> Worker {
        self.worker_with(options().wait(Duration::ZERO))
    }

    pub fn worker_with(&self, options: Options) -> Worker {
        self.worker_on((self.backend.connect)(), options)
    }

    pub fn worker_on(&self, store: Arc<dyn Store>, options: Options) -> Worker {
        let (link, log) = (Link::to(store), Arc::new(Log::default()));
        let ledger = Ledger::new(Arc::clone(&link), options.observer(Arc::clone(&log))).unwrap();
        let ledger = ledger.namespace(&self.namespace).unwrap();
        Worker { ledger, link, log, api: self.api.clone() }
    }

    /// Gives each run of an exploration an empty store of the story's kind.
    pub fn on_new_stores(&self) -> Setup {
        let (open, last) = (self.open, Mutex::new(None));
        Setup::new().store(move |clock| {
            let folder = TempDir::new().unwrap();
            let backend = open(folder.path(), clock);
            let store = (backend.connect)();
            // Its server and its files last until the next run.
            *last.lock().unwrap() = Some((backend, folder));
            store
        })
    }

    pub fn location(&self) -> &str {
        self.backend.location.as_deref().expect("no other process can reach this store")
    }

    /// Starts a process that runs the story's child function, and tells it its `role`.
    pub fn spawn(&self, role: impl Serialize) -> Child {
        let orders = Orders {
            location: self.location().to_owned(),
            namespace: self.namespace.clone(),
            folder: self.folder.path().to_owned(),
            role: serde_json::to_value(role).unwrap(),
        };
        Child::spawn(self.test, &orders, self.backend.token.as_deref())
    }

    /// Each record and entry as the store has it, whoever has a key.
    pub async fn as_stored(&self) -> String {
        let (store, mut text) = ((self.backend.connect)(), String::new());
        let query = serde_json::json!({"namespace": self.namespace, "pins": true, "limit": 1000});
        let records = store.records(serde_json::from_value(query).unwrap()).await.unwrap();
        let query = serde_json::json!({"namespace": self.namespace, "limit": 1000});
        let entries = store.history(serde_json::from_value(query).unwrap()).await.unwrap();
        assert!(!records.more && !entries.more && !records.items.is_empty());
        text.extend(records.items.iter().map(|record| record.encode().unwrap()));
        text.extend(entries.items.iter().map(|entry| entry.encode().unwrap()));
        text
    }

    /// Whether `text` is in the store's files, which holds nothing for a store that has none.
    pub fn has_on_disk(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.bytes_on_disk()).contains(text)
    }

    /// Every byte in the story's folder, where a store on disk keeps its files.
    pub fn bytes_on_disk(&self) -> Vec<u8> {
        let files = self.folder.path().read_dir().unwrap();
        files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap_or_default()).collect()
    }
}

#[derive(Clone)]
pub struct Worker {
    pub ledger: Ledger,
    pub link: Arc<Link>,
    log: Arc<Log>,
    api: Service,
}

impl Worker {
    /// Its ledger in another namespace than the story's.
    pub fn namespace(&self, name: impl AsRef<str>) -> Result<Ledger, idem::Error> {
        idem_core::adapter::in_namespace(&self.ledger, name.as_ref())
    }

    /// A fresh attempt at the story's one turn: its first delivery, or another.
    pub fn attempt(&self) -> Turn {
        self.turn("conversation-1", "message-1").unwrap()
    }

    /// A fresh attempt at another turn of the story's conversation, which begins with turn 1.
    pub fn attempt_at(&self, turn: usize) -> Turn {
        self.turn("conversation-1", format!("message-{turn}")).unwrap()
    }

    /// The first step of a fresh attempt.
    pub fn step(&self) -> Step {
        self.attempt().step()
    }

    /// Makes a call in the background, in the first step of a fresh attempt.
    pub fn start<F>(&self, call: impl FnOnce(Service) -> F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        tokio::spawn(self.step().scope(call(self.api.clone())))
    }

    /// Dies in the middle of `task`. Nothing more reaches the store, whatever is dropped.
    pub async fn crash<T>(self, task: JoinHandle<T>) {
        self.link.fail(StoreErrorKind::Denied);
        task.abort();
        assert!(task.await.is_err_and(|error| error.is_cancelled()));
    }

    /// Returns once a call on this worker has been told to wait, and has asked again.
    pub async fn is_waiting(&self) {
        until(async || self.link.commands() >= 2).await;
    }

    /// Returns once the owner of `key` has renewed its lease by the clock as it stands now.
    pub async fn sees_renewal_of(&self, key: KeyId) {
        let version = async || self.record(key).await.unwrap().unwrap().version();
        // The first write to land may have read the clock earlier.
        let renewed = version().await + 2;
        until(async || version().await >= renewed).await;
    }

    /// An operator settles the one call in doubt of `tool`.
    pub async fn resolve_doubt(&self, tool: &str, resolution: Resolution) -> ToolResult<()> {
        let mut records = self.all_records().await;
        records.retain(|record| record.tool() == tool && record.state() == State::Unknown);
        let [record] = records.try_into().expect("exactly one record in doubt");
        self.resolve(&record, resolution, "on-call", "asked the provider").await?;
        Ok(())
    }

    pub async fn all_records(&self) -> Vec<Arc<Record>> {
        self.records(Query::default()).await.unwrap().items
    }

    pub async fn only_record(&self) -> Arc<Record> {
        let [record] = self.all_records().await.try_into().expect("exactly one record");
        record
    }

    /// What its observer has been given.
    pub fn receipts(&self) -> Vec<Receipt> {
        self.log.receipts.lock().unwrap().clone()
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        self.receipts().iter().map(|receipt| receipt.outcome).collect()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.log.warnings.lock().unwrap().clone()
    }
}

impl Deref for Worker {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

#[derive(Default)]
struct Log {
    receipts: Mutex<Vec<Receipt>>,
    warnings: Mutex<Vec<Warning>>,
}

impl Observer for Log {
    fn receipt(&self, receipt: &Receipt) {
        self.receipts.lock().unwrap().push(receipt.clone());
    }

    fn warning(&self, warning: &Warning) {
        self.warnings.lock().unwrap().push(warning.clone());
    }
}
