//! Running one call, with its retries.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use idem_core::adapter::{self, Claim, Next, Policy, Provisional, StandIn, Timer};
use idem_core::{Arguments, Class, Error, Key, Ledger, OnUnknown, Outcome, Receipt, State};
use serde_json::value::RawValue;

use crate::arguments::as_first_sent_to;
use crate::call::{Status, ToolResult};
use crate::erased::{Fault, Ran, Registered};
use crate::notice::Notice;
use crate::tool::{Contract, Kind};

/// A call whose arguments have been checked.
pub(crate) struct Execution<'a> {
    pub(crate) tool: &'a Registered,
    pub(crate) json: &'a RawValue,
    /// Only for a write that the toolbox guards.
    pub(crate) key: Option<Key>,
    /// That key is a request's idempotency key.
    pub(crate) is_keyed_by_request: bool,
    timer: Timer,
}

/// One try's answer, and whether another could do better.
struct Tried {
    answer: ToolResult,
    may_retry: bool,
    retry_after: Option<Duration>,
}

impl From<ToolResult> for Tried {
    fn from(answer: ToolResult) -> Self {
        Self { answer, may_retry: false, retry_after: None }
    }
}

impl Registered {
    /// Refuses a contract that contradicts itself, or that outlasts the ledger's retention.
    pub(crate) fn check_against(&self, ledger: &Ledger) -> Result<(), Error> {
        let contract = &self.contract;
        if contract.kind != Kind::Read {
            let longest =
                contract.retry.budget.saturating_add(contract.retry.timeout.unwrap_or_default());
            adapter::check_spans(ledger, &contract.policy, longest)?;
        }
        Ok(())
    }

    pub(crate) fn arguments(&self, json: &RawValue) -> Result<Arguments, String> {
        let arguments = self.code.arguments(&self.contract.roles, json)?;
        if !self.contract.are_roles_checked.load(Ordering::Relaxed) {
            adapter::Roles::check_named(&self.contract.roles.secret, &arguments)
                .map_err(|it| it.to_string())?;
        }
        Ok(arguments)
    }

    pub(crate) fn key(&self, arguments: Arguments) -> Result<Key, Error> {
        let key = Key::from_args(&self.contract.name, arguments)?;
        self.contract.once.into_iter().try_fold(key, Key::once)
    }
}

impl<'a> Execution<'a> {
    pub(crate) fn new(
        ledger: &Ledger,
        tool: &'a Registered,
        json: &'a RawValue,
        key: Option<Key>,
    ) -> Self {
        Self { tool, json, key, is_keyed_by_request: false, timer: Timer::start(ledger) }
    }

    /// Runs in the ambient scope.
    pub(crate) async fn finish(&self) -> ToolResult {
        let (mut tries, mut in_doubt, mut told_of_doubt) = (0, None, None);
        loop {
            let Tried { answer, may_retry, retry_after } =
                match (&self.key, self.tool.contract.kind) {
                    (Some(key), _) => self.write(key).await,
                    (None, Kind::Idempotent) => self.guarded().await,
                    (None, _) => self.read().await,
                };
            tries += 1;
            match self
                .tool
                .contract
                .retry
                .pause(tries, self.timer.elapsed(), retry_after)
                .filter(|_| may_retry)
            {
                Some(pause) => self.timer.sleep(pause).await,
                None => {
                    // Acknowledging the step counts a doubt as read, so its notice must get through.
                    let told = told_of_doubt.filter(|_| answer.status == Status::LedgerUnavailable);
                    return in_doubt.into_iter().fold(told.unwrap_or(answer), after_doubt);
                }
            }
            if ran_into_doubt(&answer) {
                in_doubt = Some(answer);
            } else if answer.status == Status::Unknown {
                told_of_doubt = Some(answer);
            }
        }
    }

    /// Contains a panic and applies the timeout, so that neither reaches the response's other calls.
    async fn contained<T>(&self, work: impl Future<Output = T>) -> Result<T, Fault> {
        let work = AssertUnwindSafe(work).catch_unwind();
        let outcome = match self.tool.contract.retry.timeout {
            None => work.await,
            Some(timeout) => self.timer.within(timeout, work).await.ok_or_else(|| {
                Fault::new(Class::Unknown, format!("the tool did not answer within {timeout:?}"))
            })?,
        };
        outcome.map_err(|_| Fault::new(Class::Unknown, "the tool panicked"))
    }

    async fn run(&self, first_sent: Option<&RawValue>) -> Ran {
        self.contained(async {
            // The first run's arguments may no longer fit the tool's type.
            let as_first = first_sent.and_then(|json| self.tool.code.run(json).ok());
            let run = as_first.map_or_else(|| self.tool.code.run(self.json), Ok);
            run.map_err(|message| Fault::new(Class::NotApplied, message))?.await
        })
        .await?
    }

    async fn read(&self) -> Tried {
        match self.run(None).await {
            Ok(None) => {
                ToolResult::with_error(Status::Failed, "the tool's result does not serialise")
                    .into()
            }
            Ok(result) => ToolResult { result, ..ToolResult::new(Status::Ran) }.into(),
            Err(fault) => Tried {
                may_retry: matches!(fault.class, Class::NotApplied | Class::Unknown),
                retry_after: fault.retry_after,
                answer: ToolResult::with_error(Status::Failed, fault.message),
            },
        }
    }

    async fn write(&self, key: &Key) -> Tried {
        let mut policy = self.tool.contract.policy.clone();
        policy.keyed_by_request = self.is_keyed_by_request;
        let asked = self.contained(async { self.tool.code.needs_approval(self.json) }).await;
        match asked.unwrap_or_else(|fault| Err(fault.message)) {
            Ok(is_needed) => policy.needs_approval = is_needed,
            Err(problem) => return ToolResult::with_error(Status::Invalid, problem).into(),
        }
        let mut next = adapter::begin::<Box<RawValue>>(None, Ok(key.clone()), policy).await;
        loop {
            match next {
                Next::Run(claim) => return self.run_claimed(claim).await,
                Next::Replay(result, receipt) => return answer(Ok(Some(result)), receipt).into(),
                Next::Refuse(error, receipt) => return refused(&error, receipt),
                Next::Verify(inquiry) => {
                    let first = inquiry.first().clone();
                    let verdict =
                        self.contained(async { self.tool.code.verify(first).await }).await;
                    next = inquiry
                        .answer(verdict.unwrap_or_else(|fault| Err(fault.message)))
                        .next()
                        .await;
                }
            }
        }
    }

    async fn run_claimed(&self, mut claim: Claim) -> Tried {
        let first_sent = as_first_sent_to(self.tool.fields, self.json, claim.current());
        let json = first_sent.as_deref().unwrap_or(self.json);
        let check = self.contained(async { self.tool.code.before(json).await });
        if let Err(message) =
            claim.before(async { check.await.map_err(|fault| fault.message)? }).await
        {
            // Trying again at once would only meet the same precondition.
            let ran = Err(Fault::new(Class::NotApplied, claim.scrub(&message)));
            return answer(ran, claim.settle().await).into();
        }
        let ran = claim.scope(self.run(first_sent.as_deref())).await;
        let mut tried = settle(&mut claim, ran).await;
        let record = tried.answer.receipt.as_ref().and_then(|receipt| receipt.record.clone());
        if let Some(record) = record.filter(|record| record.state() == State::Unknown)
            && self.tool.contract.policy.on_unknown == OnUnknown::AskModel
            && !tried.may_retry
        {
            tried.answer.notice = Notice::for_error(&claim.tell_doubt(record));
        }
        tried
    }

    async fn guarded(&self) -> Tried {
        let Contract { name, probation, .. } = &*self.tool.contract;
        let body = adapter::with_receipts(self.run(None));
        let (mut ran, receipts) =
            match probation.run((name, self.json), Policy::default(), body).await {
                Provisional::Guarded(output) => output,
                Provisional::Unguarded((ran, _), stand_in) => {
                    return self.unguarded(ran, stand_in).await;
                }
                Provisional::Replay(result, receipt) => {
                    return answer(Ok(Some(result)), receipt).into();
                }
                Provisional::Refuse(error, receipt) => return refused(&error, receipt),
            };
        let Some(receipt) = receipts.into_iter().next_back() else {
            return short_of_guard(ran).into();
        };
        match (&mut ran, &receipt.error) {
            (Err(_), Some(error)) => return refused(error, Some(receipt.clone())),
            // The stored message has the tool's secrets blanked out.
            (Err(fault), None) => {
                let stored = receipt.record.as_ref().and_then(|record| record.failure());
                fault.message =
                    stored.map_or("the tool did not finish", |failure| &failure.message).to_owned();
            }
            (Ok(_), _) => {}
        }
        tried(ran, receipt)
    }

    /// Settles the provisional claim of a tool that may have no guard at all.
    async fn unguarded(&self, ran: Ran, stand_in: StandIn) -> Tried {
        let Contract { name, probation, .. } = &*self.tool.contract;
        if matches!(ran, Err(Fault { class: Class::NotApplied, .. })) {
            drop(stand_in.withdraw().await);
            return short_of_guard(ran).into();
        }
        if ran.is_ok() {
            probation.warn(name);
        }
        let ran = ran.map_err(|fault| Fault { class: Class::Unknown, ..fault });
        settle(&mut stand_in.claim(), ran).await
    }
}

async fn settle(claim: &mut Claim, mut ran: Ran) -> Tried {
    match &mut ran {
        Ok(Some(result)) => claim.succeeded(result),
        Ok(None) => claim.succeeded_without_result(),
        Err(fault) => fault.message = claim.failed(fault.class.clone(), &fault.message),
    }
    match claim.conclude().await {
        (receipt, None) => tried(ran, receipt),
        (receipt, Some(Ok(result))) => answer(Ok(Some(result)), receipt).into(),
        (receipt, Some(Err(error))) => refused(&error, Some(receipt)),
    }
}

/// The answer of a tool that returned ahead of its own guard, and so did nothing.
fn short_of_guard(ran: Ran) -> ToolResult {
    match ran {
        Ok(result) => ToolResult { result, ..ToolResult::new(Status::Ran) },
        Err(Fault { class: Class::Unknown, message, .. }) => {
            ToolResult::with_error(Status::Unknown, message)
        }
        Err(fault) => ToolResult::with_error(Status::Failed, fault.message),
    }
}

fn ran_into_doubt(answer: &ToolResult) -> bool {
    let has_run =
        |receipt: &Receipt| matches!(receipt.outcome, Outcome::Errored | Outcome::Dropped);
    answer.status == Status::Unknown && answer.receipt.as_ref().is_some_and(has_run)
}

/// The model knows of one call, not of its tries. It must not be told that nothing happened, which
/// is true of the `last` try alone, when an `earlier` one may have taken effect.
fn after_doubt(last: ToolResult, earlier: ToolResult) -> ToolResult {
    let made_the_record = last.receipt.as_ref().is_some_and(|receipt| {
        receipt.record.as_ref().is_some_and(|record| *record.origin() == *receipt.origin)
    });
    match last.status {
        Status::LedgerUnavailable => earlier,
        Status::Replayed if made_the_record => {
            ToolResult { status: Status::Ran, notice: None, ..last }
        }
        Status::Unknown if last.result.is_none() => {
            ToolResult { error: last.error.or(earlier.error), ..last }
        }
        // The hold has to be shown, since acknowledging the step counts it as seen.
        Status::Held => {
            let cause = earlier.error.unwrap_or_default();
            let error = format!(
                "{cause}. This may or may not have taken effect; the notice is about its retry"
            );
            ToolResult { status: Status::Unknown, error: Some(error), ..last }
        }
        _ => last,
    }
}

fn refused(error: &Error, receipt: Option<Receipt>) -> Tried {
    Tried {
        answer: ToolResult::refused(error, receipt),
        may_retry: error.is_retryable(),
        retry_after: None,
    }
}

fn tried(ran: Ran, receipt: Receipt) -> Tried {
    let retry_after = ran.as_ref().err().and_then(|fault| fault.retry_after);
    let can_recover = receipt.can_recover;
    let answer = answer(ran, receipt);
    let may_retry =
        answer.status == Status::NotApplied || (answer.status == Status::Unknown && can_recover);
    Tried { answer, may_retry, retry_after }
}

fn answer(ran: Ran, receipt: Receipt) -> ToolResult {
    let (mut status, mut notice) = (Status::of(&receipt), Notice::of(&receipt));
    let (result, error) = match ran {
        Ok(Some(result)) => (Some(result), None),
        Err(Fault { value: Some(value), .. }) => (Some(value), None),
        Err(fault) if !matches!(status, Status::Ran | Status::Replayed) => {
            (None, Some(fault.message))
        }
        // The effect is recorded, and what failed came after it.
        Ok(None) | Err(_) => {
            (status, notice) = (Status::ResultUnavailable, Some(Notice::without_result()));
            (None, None)
        }
    };
    ToolResult { result, error, notice, receipt: Some(receipt), ..ToolResult::new(status) }
}
