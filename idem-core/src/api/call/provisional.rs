//! Guards a tool that is said to guard itself, until it has been seen to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::caller::Caller;
use super::hiding::hide_in;
use super::{Claim, Next};
use crate::api::Scope;
use crate::base::{Arguments, MAX_NAME_BYTES, Role, clip, excerpt};
use crate::machine::Ending;
use crate::model::{Error, Key, Policy, Receipt, Record, StoreError};
use crate::protocol::{Conclusion, Event, Report};
use crate::runtime::{Expected, Stop, ToolLabel, unexpected_reply};

/// Ends the tool name of a provisional record.
const SUFFIX: &str = "/provisional";

tokio::task_local! {
    static STANDING_IN: Arc<Mutex<Option<StandIn>>>;
}

/// The adapter's claim, while the tool has yet to reach its own guard.
pub struct StandIn {
    caller: Box<Caller>,
    record: Arc<Record>,
    is_proven: Arc<AtomicBool>,
    /// The tool's own key is still to come, and the step's other calls should not be held for it.
    expected: Option<Expected>,
}

/// What this process knows of a tool that is declared to have `#[idempotent]`.
#[derive(Debug, Default)]
pub struct Probation {
    is_proven: Arc<AtomicBool>,
    has_warned: AtomicBool,
}

/// What came of [`Probation::run`].
#[must_use]
pub enum Provisional<T, O> {
    /// The tool ran, and keeps its own record.
    Guarded(O),
    /// It ran and reached no guard. Settle the claim with its outcome, or withdraw it.
    Unguarded(O, StandIn),
    /// An earlier run reached no guard, and had this result.
    Replay(T, Receipt),
    /// It did not run.
    Refuse(Error, Option<Receipt>),
}

impl Probation {
    /// Runs `body`, the function of `tool`. Until it has once reached a guard, it runs under a claim
    /// that its first guarded call withdraws. Only the tool knows which `arguments` are secret, so
    /// all count as such.
    pub async fn run<T: DeserializeOwned, F: Future>(
        &self,
        (tool, arguments): (&str, &RawValue),
        policy: Policy,
        body: F,
    ) -> Provisional<T, F::Output> {
        if self.is_proven.load(Ordering::SeqCst) {
            return Provisional::Guarded(body.await);
        }
        let scope = Scope::ambient();
        let expected = scope.step.as_ref().map(|step| step.stage().expect());
        let label = ToolLabel::of(tool);
        let key = async { hide_in(&scope, None, key_of(tool, arguments)?, None).await }.await;
        let new =
            |key| Caller::new(&scope, None, (key, policy), label, |it| it.is_provisional = true);
        let mut caller = match key.and_then(new) {
            Ok(caller) => Box::new(caller),
            Err(error) => {
                label.count_refusal();
                return Provisional::Refuse(error, None);
            }
        };
        let record = match Box::pin(caller.driver.start()).await {
            Stop::Run(record) => record,
            stop => {
                return match Box::pin(caller.next(stop, None)).await {
                    Next::Replay(value, receipt) => Provisional::Replay(value, receipt),
                    Next::Refuse(error, receipt) => Provisional::Refuse(error, receipt),
                    _ => Provisional::Refuse(unexpected_reply().into(), None),
                };
            }
        };
        let is_proven = Arc::clone(&self.is_proven);
        let stand_in = StandIn { caller, record, is_proven, expected };
        let slot = Arc::new(Mutex::new(Some(stand_in)));
        let output = STANDING_IN.scope(Arc::clone(&slot), body).await;
        let left = slot.lock().take();
        match left {
            Some(stand_in) => Provisional::Unguarded(output, stand_in),
            None => Provisional::Guarded(output),
        }
    }

    /// Tells the developer, once, that `tool` has succeeded under a provisional claim.
    pub fn warn(&self, tool: &str) {
        if !self.has_warned.swap(true, Ordering::SeqCst) {
            tracing::error!(
                target: "idem",
                "the tool `{}` succeeded without reaching a guard of its own, so it is guarded with \
                 no key and no recovery; give its function `#[idempotent]`, or declare it as a write",
                excerpt(tool, 80)
            );
        }
    }
}

impl StandIn {
    /// The claim, for a run that may have had an effect.
    pub fn claim(self) -> Claim {
        Claim::new(self.caller, self.record)
    }

    /// Ends it with no receipt, and leaves its record to the next sweep. If the store is away, the
    /// write is tried again in the background.
    pub async fn withdraw(self) -> Result<(), StoreError> {
        let Self { mut caller, expected, .. } = self;
        drop(expected);
        caller.has_receipt = true;
        let report = Report { ending: Ending::Superseded, ..Report::interrupted() };
        match Box::pin(caller.driver.resume(Event::Ended(report))).await {
            Stop::Over(Conclusion::Ran { is_recorded: true, .. }) => Ok(()),
            _ => caller.driver.error.take().map_or(Ok(()), Err),
        }
    }
}

fn key_of(tool: &str, json: &RawValue) -> Result<Key, Error> {
    let mut arguments = Arguments::new();
    arguments.add_secret("arguments", Role::Plain, json);
    Key::from_arguments(&(clip(tool, MAX_NAME_BYTES - SUFFIX.len()) + SUFFIX), arguments)
}

/// A guarded call is about to ask the store. It must not go on unless this succeeds: a crash in its
/// body would leave the provisional record in doubt, ahead of the tool's own recovery.
pub(super) async fn withdraw() -> Result<(), StoreError> {
    let Ok(Some(stand_in)) = STANDING_IN.try_with(|slot| slot.lock().take()) else { return Ok(()) };
    stand_in.is_proven.store(true, Ordering::SeqCst);
    stand_in.withdraw().await
}
