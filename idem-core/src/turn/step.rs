//! A step: the calls of one model response, and what they returned.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::checkpoint::Seen;
use super::exchange::Company;
use super::progress::{Epoch, Shown};
use super::seat::{Derived, Seat};
use super::{Subject, Turn};
use crate::key::{Key, KeyId};
use crate::ledger::Ledger;
use crate::receipt::Receipt;
use crate::record::Record;
use crate::scope::{Entry, Scoped};

/// The tool calls of one model response. Clones are cheap, and share the step.
///
/// An identical call is a retry until the step that returned it is [acknowledged](Step::acknowledge).
///
/// ```
/// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
/// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
/// let pay = |memo| idem::blocking::run(Key::step("pay", memo)?, || Ok::<_, idem::Error>(()));
/// let turn = ledger.turn("conversation-42", "message-7")?;
/// turn.step().call_blocking("call_1", || pay("March rent"))?;
///
/// // The stream dropped, and the retried model words its call differently.
/// let retry = turn.step();
/// let reworded = retry.call_blocking("call_2", || pay("Rent for March"));
/// assert!(matches!(reworded, Err(idem::Error::Held(_))));
/// retry.acknowledge(); // the model has read the hold, so its next request is an informed one
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Step(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) turn: Turn,
    pub(super) number: u64,
    pub(super) epoch: Epoch,
    pub(super) seen: Arc<BTreeMap<String, Seen>>,
    /// Scopes that were made and not yet polled. Their calls may be about to derive keys.
    expected: AtomicUsize,
    /// Locked before the attempt's progress.
    pub(super) calls: Mutex<Calls>,
    /// Set if the step is an exchange's.
    pub(super) company: OnceLock<Company>,
}

#[derive(Default)]
pub(super) struct Calls {
    pub(super) derived: HashMap<String, Derived>,
    pub(super) returned: Vec<Returned>,
    /// For an exchange, the records whose outcomes its reply carries.
    pub(super) carried: Vec<Arc<Record>>,
    discarded: HashSet<String>,
    is_acknowledged: bool,
    receipts: Vec<Receipt>,
}

pub(super) struct Returned {
    pub(super) tool: String,
    pub(super) key: KeyId,
    pub(super) call_id: Option<String>,
    pub(super) shown: Vec<Shown>,
}

impl Step {
    pub(super) fn new(turn: Turn) -> Self {
        let mut progress = turn.0.progress.lock();
        progress.steps += 1;
        let epoch = match turn.0.subject {
            Subject::Turn { .. } => progress.epoch,
            Subject::Body { .. } => Epoch::MAX,
        };
        let (number, seen) = (progress.steps, Arc::clone(&progress.seen));
        drop(progress);
        Self(Arc::new(Inner {
            turn,
            number,
            epoch,
            seen,
            expected: AtomicUsize::new(0),
            calls: Mutex::default(),
            company: OnceLock::new(),
        }))
    }

    /// Runs `future` in this step. A scope does not follow a `spawn`: spawn the scoped future.
    pub fn scope<F: IntoFuture>(&self, future: F) -> Scoped<F::IntoFuture> {
        self.call("", future)
    }

    /// Runs `future` in this step, as the call that the model named `call_id`.
    ///
    /// Identical calls under different ids each run, since the model asked twice. The same id, or an
    /// empty one, is a retry. The id is never part of a key.
    pub fn call<F: IntoFuture>(
        &self,
        call_id: impl AsRef<str>,
        future: F,
    ) -> Scoped<F::IntoFuture> {
        Scoped::new(self.entry(call_id.as_ref()), future)
    }

    /// The blocking form of [`Step::scope`].
    pub fn scope_blocking<R>(&self, body: impl FnOnce() -> R) -> R {
        self.call_blocking("", body)
    }

    /// The blocking form of [`Step::call`].
    pub fn call_blocking<R>(&self, call_id: impl AsRef<str>, body: impl FnOnce() -> R) -> R {
        self.entry(call_id.as_ref()).enter(body)
    }

    fn entry(&self, call_id: &str) -> Entry {
        Entry::Step { step: self.clone(), call_id: given(call_id).map(str::to_owned) }
    }

    /// Derives the keys of a whole response, given as (call id, key), before any call runs. No call
    /// is then held by the record of another that comes later in the same response.
    pub fn announce<'a>(&self, calls: impl IntoIterator<Item = (&'a str, &'a Key)>) {
        let within = [self.turn().conversation(), self.turn().id()];
        for (call_id, key) in calls {
            Seat::take(self, key, given(call_id), None, within);
        }
    }

    /// Leaves a call out of [`Step::acknowledge`], because the model was not shown its result.
    pub fn discard(&self, call_id: impl AsRef<str>) {
        self.0.calls.lock().discarded.insert(call_id.as_ref().to_owned());
    }

    /// Says that what this step's calls have returned is in the model's transcript. From the next
    /// step on, an identical call is a new one and runs.
    ///
    /// Values, final failures and holds count; other errors do not. Only the first call of this
    /// method does anything.
    pub fn acknowledge(&self) {
        let mut calls = self.0.calls.lock();
        if std::mem::replace(&mut calls.is_acknowledged, true) {
            return;
        }
        let mut progress = self.0.turn.0.progress.lock();
        for returned in std::mem::take(&mut calls.returned) {
            progress.unacknowledged.remove(&returned.key);
            if !calls.discarded.contains(returned.call_id.as_deref().unwrap_or_default()) {
                returned.shown.iter().for_each(|shown| progress.acknowledge(&returned.tool, shown));
            }
        }
    }

    /// The receipts of this step's calls, nested ones included, in the order in which they ended.
    pub fn receipts(&self) -> Vec<Receipt> {
        self.0.calls.lock().receipts.clone()
    }

    /// The attempt that this step belongs to.
    pub fn turn(&self) -> &Turn {
        &self.0.turn
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        self.0.turn.ledger()
    }

    /// Whether the host will say if the results of this step reached its client.
    pub(crate) fn reports_delivery(&self) -> bool {
        self.0.company.get().is_some()
    }

    pub(crate) fn keep(&self, receipt: Receipt) {
        self.0.calls.lock().receipts.push(receipt);
    }

    pub(crate) fn expect(&self) -> Expected {
        self.0.expected.fetch_add(1, Ordering::SeqCst);
        Expected(self.clone())
    }

    pub(super) fn expects_calls(&self) -> bool {
        self.0.expected.load(Ordering::SeqCst) > 0
    }
}

/// Some providers send an empty string where they have no call id.
fn given(call_id: &str) -> Option<&str> {
    Some(call_id).filter(|call_id| !call_id.trim().is_empty())
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step")
            .field("turn", self.turn())
            .field("number", &self.0.number)
            .finish_non_exhaustive()
    }
}

/// Counts a scope that has not started, until it is dropped.
pub(crate) struct Expected(Step);

impl Drop for Expected {
    fn drop(&mut self) {
        self.0.0.expected.fetch_sub(1, Ordering::SeqCst);
    }
}
