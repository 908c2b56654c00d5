//! A ledger's machinery in one process: its store, its timers, its background work, and the driver
//! that does what the protocol asks.
//!
//! All of that runs on idem's own thread, so it needs no runtime from the host and carries on while
//! a tool blocks the host's.

mod backlog;
mod driver;
mod leases;
mod lent;
mod notes;
mod options;
#[cfg(feature = "testing")]
mod pace;
mod reconciler;
mod salts;
mod stage;
mod sweeper;
mod telemetry;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::base::Token;
use crate::machine::{Answer, Command, Reply};
use crate::model::{Damage, Observer, Origin, Record, StoreError, StoreErrorKind, Warning};
pub(crate) use crate::store::unexpected_reply;
use crate::store::{Sealing, Store};
pub(crate) use driver::{Driver, Stop};
use lent::LentSecrets;
pub(crate) use notes::Fate;
pub use options::Options;
pub use reconciler::Reconciled;
pub(crate) use reconciler::Verifier;
pub(crate) use stage::{Expected, Stage};
pub(crate) use telemetry::ToolLabel;

/// How long the last handle's drop waits for background writes.
const CLOSING_TIME: Duration = Duration::from_secs(5);

const KEEPER_THREAD: &str = "idem-keeper";

/// The runtime of this process's background thread. The child of a fork has to start its own.
fn keeper() -> Result<Handle, StoreError> {
    static KEEPER: Mutex<Vec<(u32, Handle)>> = Mutex::new(Vec::new());
    let (mut keepers, process) = (KEEPER.lock(), std::process::id());
    if let Some((_, handle)) = keepers.last().filter(|(owner, _)| *owner == process) {
        return Ok(handle.clone());
    }
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name(KEEPER_THREAD.to_owned());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    };
    let handle = start().map_err(|error: std::io::Error| {
        let message = "idem's background thread could not start; raise the limit on threads";
        StoreError::new(StoreErrorKind::Misconfigured, message).with_source(error)
    })?;
    keepers.push((process, handle.clone()));
    Ok(handle)
}

pub(crate) struct Engine {
    pub(crate) store: Sealing,
    pub(crate) options: Options,
    /// This worker, outside any conversation.
    pub(crate) origin: Arc<Origin>,
    runtime: Handle,
    opened_at: Instant,
    started: Once,
    leases: Mutex<leases::Leases>,
    backlog: backlog::Backlog,
    verifiers: Mutex<reconciler::Verifiers>,
    notes: Mutex<notes::Notes>,
    salts: Mutex<salts::Salts>,
    pub(crate) lent_secrets: Mutex<LentSecrets>,
    /// Held while notes are written, so that a flush waits for those already on their way.
    writing_notes: tokio::sync::Mutex<()>,
}

impl Engine {
    pub(crate) fn new(store: Sealing, options: Options) -> Result<Arc<Self>, StoreError> {
        let runtime = options.runtime.clone().map_or_else(keeper, Ok)?;
        let by_process = || format!("{}-{:.6}", std::process::id(), Token::random().short());
        let worker = Some(options.worker.clone().unwrap_or_else(by_process));
        let opened_at = {
            let _ours = runtime.enter();
            Instant::now()
        };
        let engine = Arc::new(Self {
            store,
            options,
            origin: Arc::new(Origin { worker, ..Origin::default() }),
            runtime,
            opened_at,
            started: Once::new(),
            leases: Mutex::default(),
            backlog: backlog::Backlog::default(),
            verifiers: Mutex::default(),
            notes: Mutex::default(),
            salts: Mutex::default(),
            lent_secrets: Mutex::default(),
            writing_notes: tokio::sync::Mutex::default(),
        });
        telemetry::describe();
        let weak = || Arc::downgrade(&engine);
        if let Some(period) = engine.options.sweep_every {
            engine.runtime.spawn(sweeper::sweep_while_open(weak(), period));
        }
        if let Some(period) = engine.options.gauges_every {
            engine.runtime.spawn(telemetry::refresh_gauges_while_open(weak(), period));
        }
        Ok(engine)
    }

    /// Starts to renew leases. A ledger that is only read never does.
    pub(crate) fn start(self: &Arc<Self>) {
        self.started.call_once(|| {
            self.runtime.spawn(leases::renew_while_open(Arc::downgrade(self), self.options.lease));
        });
    }

    fn is_paced(&self) -> bool {
        #[cfg(feature = "testing")]
        return self.options.pace.is_some();
        #[cfg(not(feature = "testing"))]
        false
    }

    pub(crate) fn now(&self) -> Instant {
        let _ours = self.runtime.enter();
        Instant::now()
    }

    /// A timer that any executor can poll.
    pub(crate) async fn sleep(&self, span: Duration) {
        let timer = {
            let _ours = self.runtime.enter();
            tokio::time::sleep(span)
        };
        #[cfg(feature = "testing")]
        self.skip_to(timer.deadline()).await;
        timer.await;
    }

    /// The output of `future`, unless `span` passes first.
    pub(crate) fn within<F: Future>(
        &self,
        span: Duration,
        future: F,
    ) -> tokio::time::Timeout<impl Future<Output = F::Output>> {
        #[cfg(feature = "testing")]
        let future = self.keeping_pace(future);
        let _ours = self.runtime.enter();
        tokio::time::timeout(span, future)
    }

    pub(crate) fn warn(&self, warning: &Warning) {
        tracing::warn!(target: "idem", "{warning}");
        telemetry::count_warning(warning);
        self.observe(|observer| observer.warning(warning));
    }

    pub(crate) fn warn_of(&self, damaged: &[Damage]) {
        damaged.iter().for_each(|damage| self.warn(&Warning::Damaged { damage: damage.clone() }));
    }

    /// An observer that panics must neither hide a tool's value nor end the background work.
    pub(crate) fn observe(&self, tell: impl FnOnce(&dyn Observer)) {
        if let Some(observer) = &self.options.observer
            && catch_unwind(AssertUnwindSafe(|| tell(&**observer))).is_err()
        {
            tracing::warn!(target: "idem", "the ledger's observer panicked");
        }
    }

    /// Applies a command that answers with its record.
    pub(crate) async fn change(&self, command: Command) -> Result<Option<Arc<Record>>, StoreError> {
        record_in(self.store.apply(command).await)
    }

    pub(crate) async fn flush(&self) {
        self.wait_for_backlog().await;
        self.write_notes().await;
    }
}

fn record_in(reply: Result<Reply, StoreError>) -> Result<Option<Arc<Record>>, StoreError> {
    match reply?.0 {
        Answer::Record(record) => Ok(record),
        _ => Err(unexpected_reply()),
    }
}

/// The users' hold on an engine. Background tasks hold the engine itself, and may outlast this.
pub(crate) struct Owner(pub(crate) Arc<Engine>);

impl Drop for Owner {
    fn drop(&mut self) {
        let engine = &self.0;
        // The thread that does the work cannot also wait for it.
        let can_wait = engine.options.runtime.is_none()
            && std::thread::current().name() != Some(KEEPER_THREAD);
        if can_wait {
            // Not polled here: in a thread-local's destructor, tokio's context may be gone.
            let (flushing, (flushed, has_flushed)) = (Arc::clone(engine), mpsc::channel::<()>());
            engine.runtime.spawn(async move {
                let _ = tokio::time::timeout(CLOSING_TIME, flushing.flush()).await;
                drop((flushing, flushed));
            });
            let _ = has_flushed.recv_timeout(CLOSING_TIME);
        }
    }
}
