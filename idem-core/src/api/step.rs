//! A step: the calls of one model response, and what they returned.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::scope::Entry;
use super::{Ledger, Scope, Scoped, Turn};
use crate::base::KeyId;
use crate::model::{Error, Key, Receipt, Stamp, State};
use crate::protocol::Shown;
use crate::runtime::{Fate, Stage};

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
pub struct Step(Arc<Inner>);

struct Inner {
    turn: Turn,
    number: u64,
    stage: Arc<Stage>,
    receipts: Mutex<Vec<Receipt>>,
    /// Announced calls that have secrets, whose keys take the ledger's salt. Each stays until it has its seat.
    announced: Mutex<VecDeque<(String, Key)>>,
    seating: tokio::sync::Mutex<()>,
}

impl Step {
    pub(super) fn new(turn: Turn, number: u64, stage: Stage) -> Self {
        let (receipts, announced, seating) = Default::default();
        Self(Arc::new(Inner { turn, number, stage: Arc::new(stage), receipts, announced, seating }))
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
        for (call_id, key) in calls {
            match key.needs_salt(None) {
                true => self.0.announced.lock().push_back((call_id.to_owned(), key.clone())),
                false => self.seat(call_id, key),
            }
        }
    }

    fn seat(&self, call_id: &str, key: &Key) {
        self.0.stage.seat(
            key,
            given(call_id),
            None,
            [self.turn().conversation(), self.turn().id()],
        );
    }

    pub(super) fn has_announced(&self) -> bool {
        !self.0.announced.lock().is_empty()
    }

    /// Seats the announced calls that have secrets, ahead of a call in `scope`.
    pub(super) async fn seat_announced(&self, scope: &Scope) -> Result<(), Error> {
        let (_alone, scope) = (self.0.seating.lock().await, Scope { again: None, ..scope.clone() });
        let next = || self.0.announced.lock().front().cloned();
        while let Some((call_id, key)) = next() {
            match self.ledger().hide(&scope, key, None).await {
                Ok(key) => self.seat(&call_id, &key),
                Err(error @ Error::Store(_)) => return Err(error),
                // It is refused when it is made.
                Err(_) => {}
            }
            self.0.announced.lock().pop_front();
        }
        Ok(())
    }

    /// The stamp to store beside the result of the call `call_id`, whatever that result was. It covers
    /// the stamps that this step came [after](Ledger::step_after), so those of a transcript's last step
    /// are enough. There is none before a conversation's first write, or for a step of a [`Turn`].
    pub fn stamp(&self, call_id: impl AsRef<str>) -> Option<Stamp> {
        self.0.stage.with(|step| step.stamp(given(call_id.as_ref())))
    }

    /// A step of the sub-agent, or the branch of a forked conversation, that is called `name`. The name
    /// must be the same on every retry.
    ///
    /// A lane has step keys, holds and stamps of its own: two lanes that make one call make two effects,
    /// and each one's retry replays. Business keys and `once` reach across lanes.
    pub fn lane(&self, name: impl AsRef<str>) -> Result<Self, Error> {
        Ok(self.turn().lane(name.as_ref())?.step())
    }

    /// Leaves a call out of [`Step::acknowledge`] and of its own stamp, because the model was not shown its result.
    pub fn discard(&self, call_id: impl AsRef<str>) {
        self.0.stage.with(|step| step.discard(call_id.as_ref()));
    }

    /// Says that what this step's calls have returned is in the model's transcript. From the next
    /// step on, an identical call is a new one and runs.
    ///
    /// Values, rejections, final failures, holds, `Unknown` and `ResultUnavailable` count; other errors
    /// do not. Acknowledge a turn's last step too: until then, an identical call in the next turn
    /// may be a retry, and is held. Only the first call of this method does anything.
    pub fn acknowledge(&self) {
        self.acknowledge_as(|_, outcome| Fate::Seen(outcome));
    }

    /// What has been acknowledged, by tool. `fate` says what that proves of each outcome.
    pub(super) fn acknowledge_as(
        &self,
        fate: impl Fn(&Shown, State) -> Fate,
    ) -> Vec<(String, Shown)> {
        let shown = self.0.stage.acknowledge();
        for (_, shown) in &shown {
            if let Some((record, outcome)) = shown.delivered() {
                self.ledger().engine().deliver(record, fate(shown, outcome));
            }
        }
        let (receipts, mut habits) = (self.0.receipts.lock(), self.turn().0.habits.lock());
        for receipt in receipts.iter() {
            habits.unacknowledged.remove(&receipt.key);
        }
        shown
    }

    /// The receipts of this step's calls, nested ones included, in the order in which they ended.
    pub fn receipts(&self) -> Vec<Receipt> {
        self.0.receipts.lock().clone()
    }

    /// The attempt that this step belongs to.
    pub fn turn(&self) -> &Turn {
        &self.0.turn
    }

    pub(super) fn ledger(&self) -> &Ledger {
        self.0.turn.ledger()
    }

    pub(super) fn stage(&self) -> &Arc<Stage> {
        &self.0.stage
    }

    /// Whether the host will say if the results of this step reached its client.
    pub(super) fn is_relayed(&self) -> bool {
        self.0.stage.is_relayed()
    }

    pub(super) fn keep(&self, receipt: Receipt) {
        self.0.receipts.lock().push(receipt);
    }

    /// Notes that `key` returned its outcome. Says, once at most, whether that was the replay of an
    /// earlier step that was never acknowledged.
    pub(super) fn repeats_unacknowledged(&self, key: KeyId, is_replay: bool) -> bool {
        let mut habits = self.turn().0.habits.lock();
        let earlier = habits.unacknowledged.insert(key, self.0.number);
        let is_stale = is_replay && earlier.is_some_and(|step| step != self.0.number);
        is_stale && !std::mem::replace(&mut habits.has_hinted, true)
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
