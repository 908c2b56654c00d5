//! What a test holds: a store, a clock, one process at a time, and the way to its fakes.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use idem_core::blocking::block_on;
use idem_core::store::{Clock, StoreErrorKind};
use idem_core::{Ledger, Timestamp};

use super::Setup;
use super::fault::{Died, Fault, Kind, NoReply};
use super::life::Life;
use super::script::Script;
use super::shared::{Process, Shared};

/// A ledger's store, its clock, and a process that can die. Clones share them.
///
/// A ledger's waits, for a lease, for `settle` or between a toolbox's tries, move the clock and take
/// no time.
///
/// ```
/// use idem::testing::{Fault, World};
///
/// let (world, mut mails) = (World::new(), 0);
/// let mut send = |ledger: &idem::Ledger| {
///     let call = ledger.call(idem::Key::business("welcome", "user-7")?);
///     call.run_blocking(|| anyhow::Ok(world.request("mail", || mails += 1)?))
/// };
/// world.inject("mail", Fault::DieAfter);
/// assert!(world.attempt_blocking(&mut send).is_err());
/// let retry = world.attempt_blocking(&mut send)?;
/// assert!(matches!(retry.unwrap_err().downcast()?, idem::Error::Unknown(_)));
/// assert_eq!(mails, 1);
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct World(Arc<Shared>);

impl World {
    /// A world with the default [`Setup`].
    pub fn new() -> Self {
        Setup::new().world()
    }

    pub(super) fn start(setup: &Setup, script: Script) -> Self {
        Self(Shared::new(setup, script))
    }

    /// Carries a request to a fake service, whose work is `serve`. A fault can strike on the way
    /// there or on the way back.
    ///
    /// Take the fake's locks inside `serve`: a death unwinds, and would poison one that is held.
    pub fn request<T>(&self, name: &str, serve: impl FnOnce() -> T) -> Result<T, NoReply> {
        let (life, fault) = self.send_request(name)?;
        let reply = serve();
        life.arrive(fault).map(|()| reply)
    }

    /// As [`World::request`], for a fake whose work is a future.
    pub async fn request_async<F: IntoFuture>(
        &self,
        name: &str,
        serve: F,
    ) -> Result<F::Output, NoReply> {
        let (life, fault) = self.send_request(name)?;
        let reply = serve.await;
        life.arrive(fault).map(|()| reply)
    }

    fn send_request(&self, name: &str) -> Result<(Arc<Life>, Option<Fault>), NoReply> {
        let Process { life, .. } = self.0.process();
        // A real request is slow enough for earlier background writes to land.
        self.0.time.pass(Duration::ZERO);
        self.0.depart(&life, Kind::Request, name).map(|fault| (life, fault))
    }

    /// Does `work` as a queue would: again after an error or a death, with the clock moved by the
    /// next [pause](Setup::retry_after). Returns its first success, or its last error.
    pub async fn deliver<T, E: Display>(
        &self,
        mut work: impl AsyncFnMut(&Ledger) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut pauses = self.0.setup.pauses.iter().copied();
        loop {
            let pause = match (self.attempt(async |ledger| work(ledger).await).await, pauses.next())
            {
                (Ok(Ok(value)), _) => return Ok(value),
                (Ok(Err(error)), pause) => {
                    self.0.script.lock().remark(format!("it fails: {error}"));
                    pause.ok_or(error)?
                }
                // It has no error to return, so it is tried even when the pauses are spent.
                (Err(Died), pause) => pause.unwrap_or_default(),
            };
            self.advance(pause);
        }
    }

    /// The blocking form of [`World::deliver`].
    pub fn deliver_blocking<T, E: Display>(
        &self,
        mut work: impl FnMut(&Ledger) -> Result<T, E>,
    ) -> Result<T, E> {
        block_on(self.deliver(async |ledger| work(ledger)))
    }

    /// Does `work` once, in the scope of the process's ledger, and then flushes that.
    ///
    /// If the process dies, nothing more of it reaches the store or a fake, and its leases are left
    /// to lapse. The next attempt is a new process's, so make turns and toolboxes inside `work`.
    pub async fn attempt<T>(&self, work: impl AsyncFnOnce(&Ledger) -> T) -> Result<T, Died> {
        let Process { ledger, life } = self.0.live_process();
        self.0.script.lock().remark("an attempt starts".to_owned());
        let attempt = life.attempt(async {
            let output = ledger.scope(async { work(&ledger).await }).await;
            if let Ok(fault) = self.0.depart(&life, Kind::Return, "return") {
                ledger.flush().await;
                let _ = life.arrive(fault);
            }
            output
        });
        self.0.repeatably(attempt).await
    }

    /// The blocking form of [`World::attempt`].
    pub fn attempt_blocking<T>(&self, work: impl FnOnce(&Ledger) -> T) -> Result<T, Died> {
        block_on(self.attempt(async |ledger| work(ledger)))
    }

    /// Makes `fault` strike the next point called `name`: a [request](World::request), or a command
    /// such as `"ledger.begin"` (a claim) or `"ledger.end"` (an outcome). A death waits for one that
    /// is inside an attempt.
    ///
    /// If it never strikes, the test fails when the world is dropped.
    pub fn inject(&self, name: &str, fault: Fault) {
        self.0.script.lock().arm(name, fault);
    }

    /// Fails every command to the ledger, until [`World::restore_ledger`].
    pub fn take_ledger_down(&self) {
        self.0.link.fail(StoreErrorKind::Unavailable);
    }

    /// Ends an outage.
    pub fn restore_ledger(&self) {
        self.0.link.restore();
    }

    /// Makes the clock jump, and does the background work that is then due.
    pub fn advance(&self, span: Duration) {
        self.0.script.lock().remark(format!("the clock moves by {span:?}"));
        assert!(self.0.time.pass(span), "the clock cannot be moved by {span:?} from here");
    }

    /// The time, for a fake that forgets its keys or is slow to show an effect.
    pub fn now(&self) -> Timestamp {
        self.0.time.clock.now()
    }

    /// The ledger of the present process. It works until that dies.
    ///
    /// # Panics
    ///
    /// If [`Ledger::new`] refuses the setup's options.
    pub fn ledger(&self) -> Ledger {
        self.0.process().ledger
    }

    pub(super) fn take_script(&self) -> Script {
        std::mem::take(&mut self.0.script.lock())
    }
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("now", &self.now()).finish_non_exhaustive()
    }
}
