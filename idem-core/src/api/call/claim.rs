//! The right to run a tool once, and the duty to say how it ended.

use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::Instrument;

use super::caller::{Caller, Details};
use super::current::{Current, Run, Running};
use crate::api::Scoped;
use crate::api::scope::Entry;
use crate::base::{Json, KeyId, MAX_MESSAGE_BYTES, MAX_NAME_BYTES, Secrets, clip};
use crate::machine::{Ending, Noted, Placed};
use crate::model::{
    Class, Error, Failure, INPUT_REQUIRED, Outcome, Permit, Receipt, Record, State, Unwinding,
    Warning,
};
use crate::protocol::{Conclusion, Event, Report};
use crate::runtime::Stop;

/// The right to run a tool. Dropping it unsettled puts the call in doubt.
#[must_use]
pub struct Claim {
    caller: Box<Caller>,
    current: Current,
    /// Where its record stands in the turn, once it has settled.
    position: Option<u64>,
    /// What is recorded if nothing more is said.
    ending: Ending,
    /// The result that it has noted is an error.
    is_error: bool,
    /// The failure whose compensations this run has not finished. The ledger may not have heard of it.
    unfinished: Option<Unwinding>,
}

impl Claim {
    pub(super) fn new(caller: Box<Caller>, record: Arc<Record>) -> Self {
        let current = Current(Arc::new(Running {
            ledger: caller.ledger.clone(),
            first: Run::of(Arc::clone(&record), &caller.secrets),
            record,
            has_ended: Default::default(),
            origin: Arc::clone(&caller.driver.origin),
            step: caller.step.clone(),
            outer: caller.outer.clone(),
            secrets: caller.secrets.clone(),
            inner_secrets: Default::default(),
            label: caller.label,
            ignored: caller.begin.arguments.ignored.clone(),
            body: OnceLock::new(),
            is_resumable: caller.begin.policy.resumable,
            refused_part: Default::default(),
            stuck_part: OnceLock::new(),
            compensations: Default::default(),
            finished_parts: Default::default(),
            open_parts: Default::default(),
        }));
        if let Some(parent) = &caller.parent {
            parent.0.open_parts.lock().insert(caller.driver.call.key());
        }
        let ending = Report::interrupted().ending;
        Self { caller, current, position: None, ending, is_error: false, unfinished: None }
    }

    /// The call, as its body sees it.
    pub fn current(&self) -> &Current {
        &self.current
    }

    /// Whether the record would answer every later call with its key, and not only retries.
    pub fn has_business_key(&self) -> bool {
        self.caller.begin.recipe.kind().is_business()
    }

    /// Runs a precondition. Until it has passed, a cancellation or a panic leaves no doubt.
    pub async fn before<E: Display>(
        &mut self,
        check: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        // A run that only finishes compensations must not be kept from them.
        if self.current.0.record.is_compensating() {
            return Ok(());
        }
        let running = std::mem::replace(&mut self.ending, Ending::NotStarted);
        let checked = check.await;
        match &checked {
            Ok(()) => self.ending = running,
            Err(error) => drop(self.failed(Class::NotApplied, &format!("{error:#}"))),
        }
        checked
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
        match Json::encode(value).and_then(|result| self.result_secrets().blank(result)) {
            Ok(result) => self.ending = Ending::Done(result),
            Err(error) => self
                .caller
                .engine()
                .warn(&Warning::ResultNotStored { key: self.current.key(), error }),
        }
    }

    /// Takes note of an error that retries are to get as the call's result.
    pub fn answered_with_error(&mut self, error: &(impl Serialize + ?Sized)) {
        self.succeeded(error);
        self.is_error = true;
    }

    /// Takes note of a success that has no result to store.
    pub fn succeeded_without_result(&mut self) {
        self.ending = Ending::DoneWithoutResult;
    }

    /// An error's text as it would be stored: cut short, and without secrets.
    pub fn scrub(&self, message: &str) -> String {
        self.secrets().message(message)
    }

    fn secrets(&self) -> Secrets {
        let mut secrets = self.current.0.inner_secrets.lock().clone();
        secrets.extend(&self.caller.secrets);
        secrets
    }

    fn result_secrets(&self) -> Secrets {
        let arguments = self.caller.begin.arguments.shown.as_str();
        self.caller.secrets.for_result(&self.current.0.inner_secrets.lock(), arguments)
    }

    /// Stores `error` beside the message of a failure that has been noted, unless it is large or holds a
    /// secret. Retries then get idem's own error.
    pub fn keep_error(&mut self, error: &impl Serialize) {
        let fits = |json: &Json| {
            json.as_str().len() <= MAX_MESSAGE_BYTES && !self.secrets().are_in(json.as_str())
        };
        let value = Json::encode(error).ok().filter(fits);
        if let Ending::Failed(failure) | Ending::Rejected(failure) = &mut self.ending {
            failure.value = value;
        }
    }

    /// Takes note of a failure. Returns the message as it is stored, without secrets.
    pub fn failed(&mut self, class: Class, message: &str) -> String {
        let message = self.scrub(message);
        self.ending = Ending::of(class, message.clone(), &self.result_secrets());
        message
    }

    /// Takes note that the tool has stopped to ask its client for something.
    pub fn paused(&mut self) {
        self.failed(Class::Paused, "the tool asked for input, and has not been given it yet");
    }

    /// Whether this run goes on from such a pause.
    pub fn follows_pause(&self) -> bool {
        self.current.0.record.permit() == Some(Permit::Input)
    }

    /// Writes into the history that the run goes on as the task `id`, so that another process can settle it.
    pub async fn note_task(&mut self, id: &str) {
        let detail = Some(clip(id, MAX_MESSAGE_BYTES));
        self.caller.note(&self.current.0.record, Noted::TaskStarted, |it| it.detail = detail);
        self.caller.engine().write_notes().await;
    }

    /// Ends the run for its parts, and says how it went.
    fn report(&self) -> Event {
        let Running { has_ended, first, open_parts, .. } = &*self.current.0;
        has_ended.store(true, Ordering::SeqCst);
        Event::Ended(Report {
            ending: self.ending.clone(),
            has_read_provider_key: first.has_given_provider_key(),
            has_open_part: !open_parts.lock().is_empty(),
            is_unblanked: false,
            is_error: self.is_error,
        })
    }

    /// Records what was noted. It cannot fail: see [`Warning::NotRecorded`].
    pub async fn settle(&mut self) -> Receipt {
        let conclusion = self.record().await;
        self.leave(&conclusion)
    }

    /// As [`Self::settle`], and with what the caller must get in place of the tool's own result, if the
    /// ledger knows better: a provider has confirmed or rejected it meanwhile, its compensations are
    /// unfinished, or this run only finished those of an earlier one.
    pub async fn conclude<T: DeserializeOwned>(&mut self) -> (Receipt, Option<Result<T, Error>>) {
        let (was_unwinding, conclusion) =
            (self.current.0.record.is_compensating(), self.record().await);
        let is_unwinding = was_unwinding || self.unfinished.is_some();
        let mut placed = match &conclusion {
            Conclusion::Ran { placed, state: State::Unknown, is_recorded: true, .. }
                if placed.record.state() == State::Rejected
                    || (placed.record.is_confirmed() && placed.record.result().is_some()) =>
            {
                placed
            }
            Conclusion::Ran { placed, .. } if is_unwinding || placed.record.is_compensating() => {
                placed
            }
            _ => return (self.leave(&conclusion), None),
        }
        .clone();
        if let (None, Some(unfinished)) = (&placed.record.unwinding, self.unfinished.take()) {
            Arc::make_mut(&mut placed.record).unwinding = Some(Box::new(unfinished));
        }
        let conclusion = match placed.record.state().is_unresolved() {
            true => Conclusion::Unknown { placed, ask_again_in: None },
            false => Conclusion::Replayed { placed, age: Duration::ZERO },
        };
        let (conclusion, mut value) = self.caller.read(conclusion, None);
        if let Err(Error::Unknown(doubt)) = &mut value {
            doubt.stuck_part = self.current.0.stuck_part.get().cloned();
        }
        let (value, receipt) = self.caller.conclude((conclusion, value)).await;
        (receipt, Some(value))
    }

    async fn record(&mut self) -> Conclusion {
        self.adopt_refusal();
        let mut stop = Box::pin(self.compensate()).await;
        if stop.is_none() {
            if self.ending.is_success() {
                self.caller.reserve_part();
            } else if matches!(self.ending, Ending::NotApplied(_)) {
                // A part whose own "not applied" is still on its way would leave this one in doubt.
                let open = Vec::from_iter(self.current.0.open_parts.lock().iter().copied());
                self.caller.engine().hurry(&open).await;
            }
            let report = self.report();
            stop = Some(Box::pin(self.caller.driver.resume(report)).await);
        }
        self.current.0.has_ended.store(true, Ordering::SeqCst);
        match stop {
            Some(Stop::Over(conclusion)) => conclusion,
            _ => Conclusion::Cancelled,
        }
    }

    /// A part's refusal reaches a retry's body as idem's error and not as the provider's, which the tool's
    /// `classify` does not know. Left in doubt, the tool would meet that refusal on every retry.
    fn adopt_refusal(&mut self) {
        let Running { is_resumable, refused_part, compensations, .. } = &*self.current.0;
        let Some(part) = refused_part.lock().take().filter(|_| *is_resumable) else { return };
        let is_final = part.state() == State::Rejected || !compensations.lock().is_empty();
        if let Ending::Unknown(own) = &self.ending
            && is_final
        {
            self.ending =
                Ending::Rejected(Failure { value: None, ..part.failure().unwrap_or(own).clone() });
        }
    }

    /// Runs the compensations, if the call has failed for good. Returns where the call stopped, if the
    /// ledger did not let them start.
    async fn compensate(&mut self) -> Option<Stop> {
        let compensations = std::mem::take(&mut *self.current.0.compensations.lock());
        let is_named = |part: &KeyId| compensations.iter().any(|it| it.part == *part);
        let failure = match (&self.current.0.record.unwinding, &self.ending) {
            // The body stopped short of a part. Once an earlier one is undone, no retry would reach it.
            (Some(earlier), _) if !earlier.parts.iter().all(is_named) => {
                self.ending = Ending::Unknown(earlier.failure.clone());
                return None;
            }
            (Some(earlier), _) => earlier.failure.clone(),
            _ if compensations.is_empty() => return None,
            (None, Ending::Failed(failure) | Ending::Rejected(failure)) => failure.clone(),
            (None, _) => return None,
        };
        self.ending = Ending::Unknown(failure.clone());
        let parts = compensations.iter().map(|it| it.part).collect();
        let unwinding =
            self.unfinished.insert(Unwinding { failure: failure.clone(), parts }).clone();
        let Running { record, open_parts, .. } = &*self.current.0;
        // A part that is still open may yet need taking back, ahead of the others.
        if record.unwinding.is_none() && !open_parts.lock().is_empty() {
            return None;
        }
        match self.caller.driver.resume(Event::Failing(unwinding)).await {
            Stop::Compensate => {}
            stop => return Some(stop),
        }
        match self.current.compensate(compensations).await {
            Ok(()) => (self.ending, self.unfinished) = (Ending::Rejected(failure), None),
            Err(error) => {
                drop(self.failed(Class::Unknown, &format!("a compensation failed: {error}")))
            }
        }
        None
    }

    fn leave(&mut self, conclusion: &Conclusion) -> Receipt {
        let Conclusion::Ran { placed, state, is_recorded, is_duplicate } = conclusion else {
            return self.caller.end(Outcome::Dropped, Details::default());
        };
        if *is_duplicate {
            self.caller.engine().warn(&Warning::Duplicate { key: placed.record.key });
        }
        self.position = placed.position;
        self.caller.returned(conclusion);
        let record = is_recorded.then(|| Arc::clone(&placed.record));
        let outcome = if *state == State::Done { Outcome::Ran } else { Outcome::Errored };
        let recovered = self.current.0.record.recovered_by(&self.caller.driver.origin);
        let recovered = recovered.filter(|_| outcome == Outcome::Ran);
        self.caller.end(outcome, Details { record, recovered, ..Details::default() })
    }

    /// For a host that tells the model, in place of the tool's own error, that the run has left
    /// `record` in doubt. Under `ask_model`, that counts as the notice.
    pub fn tell_doubt(&mut self, record: Arc<Record>) -> Error {
        let error = self.caller.doubt(&record, None);
        let placed = Placed { record, position: self.position };
        self.caller.returned(&Conclusion::Unknown { placed, ask_again_in: None });
        error
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.current.has_ended() {
            let report = self.report();
            self.caller.driver.tell(report);
        }
    }
}

impl Ending {
    /// The end of a run whose error `classify` has sorted.
    pub(in crate::api) fn of(class: Class, message: String, secrets: &Secrets) -> Self {
        let failure = Failure::new(message);
        let coded = |code: &str, failure| Failure {
            code: secrets.blank_name(code).ok().map(|code| clip(&code, MAX_NAME_BYTES)),
            ..failure
        };
        match class {
            Class::NotApplied => Self::NotApplied(failure),
            Class::Rejected => Self::Rejected(failure),
            Class::RejectedWithCode(code) => Self::Rejected(coded(&code, failure)),
            Class::Failed => Self::Failed(failure),
            Class::FailedWithCode(code) => Self::Failed(coded(&code, failure)),
            Class::Unknown => Self::Unknown(failure),
            Class::Paused => {
                Self::NotApplied(Failure { code: Some(INPUT_REQUIRED.to_owned()), ..failure })
            }
        }
    }
}
