//! The right to run a tool once, and the duty to say how it ended.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use serde::Serialize;
use tracing::Instrument;

use super::caller::Caller;
use super::current::{Current, Running};
use crate::engine::{Tenure, record_in};
use crate::error::Error;
use crate::json::Json;
use crate::limits::{MAX_NAME_BYTES, clip};
use crate::machine::{Command, Ending, Op, Placed};
use crate::policy::Class;
use crate::receipt::{Outcome, Receipt, Warning};
use crate::record::{Failure, Record, State};
use crate::scope::{Entry, Scoped};
use crate::store::{StoreError, StoreErrorKind};

/// How often a late grant is checked before the call gives it back.
const CONFIRMATIONS: u32 = 3;

/// A lease that the store has granted, to run or to verify.
pub(super) struct Grant {
    pub(super) tenure: Tenure,
    pub(super) placed: Placed,
    renewal: Command,
}

impl Grant {
    pub(super) fn new(caller: &Caller, mut tenure: Tenure, placed: Placed) -> Self {
        let timeout = caller.begin.policy.timeout.unwrap_or(caller.engine().options.timeout);
        let renewal =
            tenure.granted(&caller.ledger.namespace, &caller.origin, &placed.record, timeout);
        Self { tenure, placed, renewal }
    }

    /// The grant, unless it has come too late: the record has passed to someone else, or the provider
    /// may have forgotten the run that this one repeats.
    pub(super) async fn confirm(
        caller: &Caller,
        tenure: Tenure,
        placed: Placed,
    ) -> Result<Option<Self>, StoreError> {
        let Some(grant) = Self::still_held(caller, tenure, placed).await? else { return Ok(None) };
        let (record, token) = (&grant.placed.record, grant.tenure.token);
        if !caller.begin.has_missed_window(record, record.changed_at.plus(grant.tenure.age())) {
            return Ok(Some(grant));
        }
        let withdraw = caller.command(Op::Withdraw { key: record.key, token });
        grant.tenure.lost_its_caller();
        grant.tenure.finish_later(record.key, None, vec![withdraw]);
        let message = "the provider's window closed while the ledger answered, so the tool did not \
                       run; call again for the state of its record";
        Err(StoreError::new(StoreErrorKind::Unavailable, message))
    }

    async fn still_held(
        caller: &Caller,
        tenure: Tenure,
        placed: Placed,
    ) -> Result<Option<Self>, StoreError> {
        let is_fresh = tenure.age() < caller.begin.lease / 2;
        let grant = Self::new(caller, tenure, placed);
        if is_fresh {
            return Ok(Some(grant));
        }
        let Self { mut tenure, placed, renewal } = grant;
        let (key, token) = (placed.record.key, tenure.token);
        let withdraw = || vec![caller.command(Op::Withdraw { key, token })];
        let message = "the ledger took longer than a lease to answer, so the tool did not run; \
                       try again, or lengthen `Options::lease`";
        let mut error = StoreError::new(StoreErrorKind::Unavailable, message);
        for _ in 0..CONFIRMATIONS {
            let asked_at = tenure.age();
            let reply;
            (tenure, reply) = tenure.apply(key, renewal.clone(), withdraw()).await;
            match record_in(reply).map(|found| found.is_some_and(|r| r.is_leased_to(token))) {
                Ok(false) => return Ok(None),
                // The answer may itself be too old to act on.
                Ok(true) if tenure.age() - asked_at >= caller.begin.lease => {}
                Ok(true) => return Ok(Some(Self { tenure, placed, renewal })),
                Err(failure) => {
                    error = failure;
                    break;
                }
            }
        }
        tenure.lost_its_caller();
        tenure.finish_later(key, None, withdraw());
        Err(error)
    }

    /// Records an outcome, and returns the record if that worked. The outcome stands whatever the
    /// store says: a failed write is retried in the background.
    pub(super) async fn record(
        self,
        caller: &Caller,
        op: impl Fn(bool) -> Op,
    ) -> Option<Arc<Record>> {
        let key = self.placed.record.key;
        let command = caller.command(op(caller.delivers()));
        let undelivered = Op::Deliver { key, delivered: false, unless_replayed: true };
        let if_dropped = [op(false), undelivered].map(|op| caller.command(op));
        let (tenure, reply) = self.tenure.apply(key, command.clone(), if_dropped.into()).await;
        record_in(reply)
            .map_err(|error| {
                caller.engine().warn(&Warning::NotRecorded { key, error });
                tenure.finish_later(key, None, vec![command]);
            })
            .ok()?
    }
}

/// The right to run a tool. Dropping it unsettled puts the call in doubt.
#[must_use]
pub struct Claim {
    caller: Box<Caller>,
    current: Current,
    grant: Option<Grant>,
    /// What is recorded if nothing more is said.
    ending: Ending,
}

impl Claim {
    pub(super) fn new(caller: Box<Caller>, grant: Grant) -> Self {
        let current = Current(Arc::new(Running {
            ledger: caller.ledger.clone(),
            record: Arc::clone(&grant.placed.record),
            origin: Arc::clone(&caller.origin),
            step: caller.step.clone(),
            outer: caller.outer.clone(),
            secrets: caller.secrets.clone(),
            inner_secrets: Default::default(),
            label: caller.label,
            ignored: caller.begin.arguments.ignored.clone(),
            body: OnceLock::new(),
            finished_parts: Default::default(),
            open_parts: Default::default(),
        }));
        if let Some(parent) = &caller.parent {
            parent.0.open_parts.lock().insert(caller.key);
        }
        let message = "the call was cancelled, or the tool panicked".to_owned();
        Self {
            caller,
            current,
            grant: Some(grant),
            ending: Ending::Unknown(Failure { message, code: None }),
        }
    }

    /// The call, as its body sees it.
    pub fn current(&self) -> &Current {
        &self.current
    }

    /// Whether the record would answer every later call with its key, and not only retries.
    pub fn has_business_key(&self) -> bool {
        self.caller.begin.recipe.kind().is_business()
    }

    /// Runs the tool's body.
    pub fn scope<F: Future>(&self, body: F) -> Scoped<tracing::instrument::Instrumented<F>> {
        Scoped::new(Entry::Tool(self.current.clone()), body.instrument(self.caller.span.clone()))
    }

    /// Runs a blocking tool's body.
    pub fn scope_blocking<R>(&self, body: impl FnOnce() -> R) -> R {
        self.caller.span.in_scope(|| Entry::Tool(self.current.clone()).enter(body))
    }

    /// Takes note of what the tool returned. Nothing is borrowed past this, so that `T` and `E`
    /// need not be `Sync`.
    pub fn returned<T: Serialize, E: Display>(
        &mut self,
        result: &Result<T, E>,
        classify: impl FnOnce(&E) -> Class,
        classify_ok: impl FnOnce(&T) -> Option<Class>,
    ) {
        match result.as_ref().map(|value| (value, classify_ok(value))) {
            Ok((value, None)) => self.succeeded(value),
            Ok((value, Some(class))) => {
                let value = Json::encode(value).ok();
                self.failed(
                    class,
                    value.as_ref().map_or("the tool's result reported a failure", Json::as_str),
                );
            }
            Err(error) => drop(self.failed(classify(error), &format!("{error:#}"))),
        }
    }

    /// Takes note of a success.
    pub fn succeeded(&mut self, value: &(impl Serialize + ?Sized)) {
        // Noted first, in case the value's `Serialize` panics.
        self.succeeded_without_result();
        match Json::encode(value) {
            Ok(result) => self.ending = Ending::Done(result),
            Err(error) => self
                .caller
                .engine()
                .warn(&Warning::ResultNotStored { key: self.current.key(), error }),
        }
    }

    /// Takes note of a success that has no result to store.
    pub fn succeeded_without_result(&mut self) {
        self.ending = Ending::DoneWithoutResult;
    }

    /// An error's text as it would be stored: cut short, and without secrets.
    pub fn scrub(&self, message: &str) -> String {
        let mut secrets = self.current.0.inner_secrets.lock().clone();
        secrets.extend(&self.caller.secrets);
        secrets.message(message)
    }

    /// Takes note of a failure. Returns the message as it is stored, without secrets.
    pub fn failed(&mut self, class: Class, message: &str) -> String {
        let message = self.scrub(message);
        // A final failure would let the next call start afresh, and repeat the part that is open.
        let is_final = matches!(class, Class::Failed | Class::FailedWithCode(_));
        let class = if is_final && self.has_open_part() { Class::Unknown } else { class };
        self.ending = Ending::of(class, message.clone());
        message
    }

    fn has_open_part(&self) -> bool {
        !self.current.0.open_parts.lock().is_empty()
    }

    /// Records what was noted. It cannot fail: see [`Warning::NotRecorded`].
    pub async fn settle(&mut self) -> Receipt {
        if matches!(self.ending, Ending::NotApplied(_)) && self.has_open_part() {
            // A part whose own "not applied" is still on its way would leave this one in doubt.
            let parent = Some(self.current.key());
            let _ = self.caller.engine().catch_up(|part| part.parent == parent).await;
        }
        let Some(grant) = self.grant.take() else {
            return self.caller.end(Outcome::Dropped, None, None);
        };
        let (claimed, token) = (grant.placed.clone(), grant.tenure.token);
        let key = claimed.record.key;
        let end = |delivered| Op::End { key, token, ending: self.ending.clone(), delivered };
        let succeeded = matches!(self.ending, Ending::Done(_) | Ending::DoneWithoutResult);
        if succeeded {
            self.caller.reserve_part();
        }
        let record = grant.record(&self.caller, end).await;

        let state = match (&record, &self.ending) {
            _ if succeeded => State::Done,
            (Some(record), Ending::Failed(_) | Ending::NotApplied(_))
                if record.state != State::Done =>
            {
                record.state
            }
            (None, Ending::Failed(_)) if !self.current.is_resend() => State::Failed,
            _ => State::Unknown,
        };
        let first_success = record.as_ref().and_then(|record| record.succeeded_by);
        if succeeded && first_success.is_some_and(|first| first != token) {
            self.caller.engine().warn(&Warning::Duplicate { key });
        }
        if let Some(seat) = &self.caller.seat {
            let placed = Placed {
                record: record.clone().unwrap_or(claimed.record),
                position: claimed.position,
            };
            match state {
                State::Done | State::Failed => seat.returned(&placed),
                State::NotApplied => seat.vacated(&placed),
                _ => {}
            }
        }
        self.caller.end(if succeeded { Outcome::Ran } else { Outcome::Errored }, record, None)
    }

    /// For a host that tells the model, in place of the tool's own error, that the run has left
    /// `record` in doubt. Under `ask_model`, that counts as the notice.
    pub fn tell_doubt(&self, record: Arc<Record>) -> Error {
        self.caller.doubt(record)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(Grant { tenure, placed, .. }) = self.grant.take() {
            let (key, token) = (placed.record.key, tenure.token);
            let end = self.caller.command(Op::End {
                key,
                token,
                ending: self.ending.clone(),
                delivered: false,
            });
            tenure.lost_its_caller();
            tenure.finish_later(key, None, vec![end]);
        }
    }
}

impl Ending {
    /// The end of a run whose error `classify` has sorted.
    pub(super) fn of(class: Class, message: String) -> Self {
        let failure = Failure { message, code: None };
        match class {
            Class::NotApplied => Self::NotApplied(failure),
            Class::Failed => Self::Failed(failure),
            Class::FailedWithCode(code) => {
                Self::Failed(Failure { code: Some(clip(&code, MAX_NAME_BYTES)), ..failure })
            }
            Class::Unknown => Self::Unknown(failure),
        }
    }
}
