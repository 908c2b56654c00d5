//! Calls whose tool runs in another process. The client names its claim, renews it and settles it,
//! so the host keeps nothing between requests and any host can serve the next one.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::ask::{Offer, Waiting};
use super::caller::Caller;
use crate::error::{Error, Invalid};
use crate::json::Json;
use crate::key::{Key, KeyId, Once, Roles, Token};
use crate::ledger::{Ledger, follow_links};
use crate::limits::{MAX_MESSAGE_BYTES, check_name, clip};
use crate::machine::{Ending, Finding, Op};
use crate::policy::{Class, Policy, Verdict};
use crate::receipt::{Outcome, Receipt, Warning};
use crate::record::{Origin, Record, State};
use crate::scope::{Entry, Scope};
use crate::telemetry::ToolLabel;
pub use crate::turn::Recalled;
use crate::turn::Step;

const MAX_STEP_CALLS: usize = 256;
const MAX_RECALLED: usize = 10_000;

/// A UUID that a client makes for one try, and repeats if the reply is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct ClaimId(Token);

/// What sets a detached [`Caller`] apart.
pub(super) struct Detached {
    pub(super) token: Token,
    pub(super) may_wait: Box<dyn Fn() -> bool + Send + Sync>,
}

/// A call, with all that its attempt knows.
pub struct Request<'a> {
    /// This try.
    pub claim: ClaimId,
    /// The tool's name.
    pub tool: &'a str,
    /// A JSON object.
    pub arguments: &'a RawValue,
    /// The roles of its members.
    pub roles: Roles,
    /// As for [`Key::business`].
    pub business_key: Option<&'a RawValue>,
    /// As for [`Key::once`].
    pub once: Option<Once>,
    /// As for [`again`](crate::again).
    pub again: Option<String>,
    /// Who calls. A conversation and a turn come together.
    pub origin: Origin,
    /// What the tool declares.
    pub policy: Policy,
    /// What the attempt had acknowledged when the step began.
    pub seen: Recalled,
    /// The step's calls of this tool, in order, as call id and arguments.
    pub step: Vec<(&'a str, &'a RawValue)>,
    /// What `verify` found under an earlier claim.
    pub verdict: Option<(ClaimId, Verdict<Option<&'a RawValue>>)>,
}

/// What the client does next. Each key is the call's own, which may lead to another's record.
pub enum Answer {
    /// Run the tool, renew the claim, and settle it.
    Run(Lease),
    /// Ask the provider about the record's first run, and begin again with the verdict.
    Verify(Lease),
    /// Nothing runs: the receipt has the replayed record, or the error.
    Ended(Box<Receipt>),
    /// The claim has had its run, or has lost it to another. A new claim may ask again.
    Spent,
}

/// A claim that the client holds.
pub struct Lease {
    /// The call.
    pub key: KeyId,
    /// Its record, with the first run's arguments.
    pub record: Arc<Record>,
    /// How long the claim lasts without a renewal.
    pub length: Duration,
    /// Whether an earlier run may have taken effect.
    pub is_resend: bool,
}

/// How a run ended.
pub enum Report<'a> {
    /// It succeeded, with this result if there is one to store.
    Done(Option<&'a RawValue>),
    /// It did not. The client has taken any secret out of the message.
    Error(Class, &'a str),
}

/// A run whose end the ledger has heard of.
pub struct Settled {
    /// The account of the run.
    pub receipt: Receipt,
    /// Whether another run had succeeded as well.
    pub is_duplicate: bool,
    /// Whether it is a value or a final failure, which the model can acknowledge.
    pub is_final: bool,
}

/// Says what a call gets. `may_wait` is asked before each wait. Dropping the future withdraws
/// nothing, since a repeat of the request may have been given the same claim.
pub async fn begin(
    ledger: &Ledger,
    request: Request<'_>,
    may_wait: impl Fn() -> bool + Send + Sync + 'static,
) -> Result<Answer, Error> {
    let token = request.claim.0;
    let (mut caller, mut waiting) =
        request.into_caller(ledger).inspect_err(|_| ToolLabel::UNKNOWN.count_refusal())?;
    caller.detached = Some(Detached { token, may_wait: Box::new(may_wait) });
    let (key, length) = (caller.key, caller.begin.lease);
    let lease = |record: Arc<Record>| {
        let is_resend = record.latest_run.is_some_and(|run| run.follows_doubt);
        Lease { key, record, length, is_resend }
    };
    let error = loop {
        let answer = match caller.offer(&mut waiting).await {
            Ok(Offer::Run(_, placed)) => Answer::Run(lease(placed.record)),
            Ok(Offer::Verify(_, placed)) => Answer::Verify(lease(placed.record)),
            Ok(Offer::Settled(placed)) => match caller.replay::<Json>(&placed) {
                Ok(_) => {
                    let receipt = caller.end(Outcome::Replayed, Some(placed.record), None);
                    Answer::Ended(Box::new(receipt))
                }
                Err(error) => break error,
            },
            // The grant was lost on its way, and has lapsed since. A renewal wins it back.
            Err(Error::InFlight(record)) if record.was_run_by(token) => {
                match renew(ledger, record.key, ClaimId(token)).await {
                    Ok(Some(_)) => continue,
                    Ok(None) => Answer::Spent,
                    Err(error) => break error,
                }
            }
            Err(error) => break error,
        };
        caller.has_receipt = true;
        return Ok(answer);
    };
    let receipt = caller.give_up(error.clone()).await;
    match receipt.outcome {
        Outcome::Refused => Err(error),
        _ => Ok(Answer::Ended(Box::new(receipt))),
    }
}

/// What a client lists in [`Recalled::holds`] once its model has read a hold that names `record`.
pub fn sighting(record: &Record) -> KeyId {
    record.sighting()
}

/// Extends a claim, and returns for how long. `None` if the record is not the claim's.
pub async fn renew(ledger: &Ledger, key: KeyId, claim: ClaimId) -> Result<Option<Duration>, Error> {
    let (token, lease) = (claim.0, ledger.engine().options.lease);
    let record =
        change(ledger, &Arc::default(), key, |key| Op::Renew { key, token, lease }).await?;
    Ok(record.filter(|record| record.is_leased_to(token)).map(|_| lease))
}

/// Records how a run ended. `None`, with nothing changed, if the claim never ran the call.
pub async fn settle(
    ledger: &Ledger,
    key: KeyId,
    claim: ClaimId,
    origin: Origin,
    report: Report<'_>,
) -> Result<Option<Settled>, Error> {
    check_origin(&origin)?;
    let (token, origin) = (claim.0, Arc::new(origin));
    let (outcome, ending) = match report {
        Report::Done(result) => {
            let result = storable(ledger, key, result);
            (Outcome::Ran, result.map_or(Ending::DoneWithoutResult, Ending::Done))
        }
        Report::Error(class, message) => {
            (Outcome::Errored, Ending::of(class, clip(message, MAX_MESSAGE_BYTES)))
        }
    };
    let end = |key| Op::End { key, token, ending: ending.clone(), delivered: true };
    let record = change(ledger, &origin, key, end).await?;
    let Some(record) = record.filter(|record| record.was_run_by(token)) else { return Ok(None) };

    let is_duplicate =
        outcome == Outcome::Ran && record.succeeded_by.is_some_and(|first| first != token);
    if is_duplicate {
        ledger.engine().warn(&Warning::Duplicate { key });
    }
    let is_final = outcome == Outcome::Ran || record.state == State::Failed;
    let elapsed = record.changed_at.since(record.first_run_at).unwrap_or_default();
    ToolLabel::of(&record.tool).count(outcome, elapsed);
    let receipt = Receipt {
        tool: record.tool.clone(),
        key,
        outcome,
        origin,
        parent: None,
        record: Some(record),
        error: None,
        can_recover: false,
        elapsed,
    };
    ledger.engine().observe(|observer| observer.receipt(&receipt));
    Ok(Some(Settled { receipt, is_duplicate, is_final }))
}

/// Applies `op` to the record of the call `key`, which is an earlier turn's if it is attached.
async fn change(
    ledger: &Ledger,
    origin: &Arc<Origin>,
    key: KeyId,
    op: impl Fn(KeyId) -> Op,
) -> Result<Option<Arc<Record>>, Error> {
    let apply = |key| ledger.engine().change(ledger.command(origin, op(key)));
    Ok(follow_links(apply(key).await?, apply).await?)
}

fn storable(ledger: &Ledger, key: KeyId, result: Option<&RawValue>) -> Option<Json> {
    let warn = |error| ledger.engine().warn(&Warning::ResultNotStored { key, error });
    Json::encode(result?).map_err(warn).ok()
}

fn check_origin(origin: &Origin) -> Result<(), Invalid> {
    let Origin { conversation, turn, attempt, call_id, worker } = origin;
    let names = ["conversation id", "turn id", "attempt", "call id", "worker"];
    let values = [conversation, turn, attempt, call_id, worker];
    let mut given = names.into_iter().zip(values).filter_map(|(n, v)| Some((n, v.as_deref()?)));
    given.try_for_each(|(name, value)| check_name(name, value).map(drop))
}

impl Request<'_> {
    fn into_caller(mut self, ledger: &Ledger) -> Result<(Box<Caller>, Waiting), Error> {
        self.check()?;
        let key = self.key_of(self.arguments)?;
        let scope = Scope {
            step: self.step_of(ledger, &key)?,
            call_id: self.origin.call_id.clone(),
            again: self.again,
            ..Scope::default()
        };
        let label = ToolLabel::of(self.tool);
        let new = || Caller::new(Some(ledger.clone()), key, self.policy, label);
        let mut caller = Box::new(Entry::Captured(Arc::new(scope)).enter(new)?);
        caller.origin = Arc::new(self.origin);

        let Some((ClaimId(asker), verdict)) = self.verdict else {
            return Ok((caller, Waiting::new()));
        };
        let finding = match verdict {
            Verdict::Happened(result) => storable(ledger, caller.key, result)
                .map_or(Finding::HappenedWithoutResult, Finding::Happened),
            Verdict::DidNot => Finding::DidNot,
            Verdict::CannotTell => Finding::CannotTell(None),
        };
        Ok((caller, Waiting::new().with_answer(asker, finding)))
    }

    fn check(&self) -> Result<(), Invalid> {
        let Recalled { results, holds, doubts, released } = &self.seen;
        let recalled = results.len() + holds.len() + doubts.len() + released.len();
        let asker = self.verdict.as_ref().map(|(asker, _)| *asker);
        let fault = if self.step.len() > MAX_STEP_CALLS {
            format!("a step lists {MAX_STEP_CALLS} calls of a tool at most; split it")
        } else if recalled > MAX_RECALLED {
            format!("`seen` lists {MAX_RECALLED} keys at most; send only this tool's")
        } else if self.business_key.is_some() && !self.roles.key.is_empty() {
            "the call has both a business key and key arguments; keep one of the two".to_owned()
        } else if self.origin.conversation.is_some() != self.origin.turn.is_some() {
            "a conversation and a turn come together; send both or neither".to_owned()
        } else if asker == Some(self.claim) {
            "a verdict ends the claim that it answers; send it under a new claim".to_owned()
        } else if asker.is_some() && !self.policy.verify {
            "the call has a verdict, but its policy has no `verify`; declare it".to_owned()
        } else {
            check_name("tool name", self.tool)?;
            return self.roles.check().and_then(|()| check_origin(&self.origin));
        };
        Err(Invalid::new(fault))
    }

    fn key_of(&self, arguments: &RawValue) -> Result<Key, Error> {
        let mut key = Key::from_arguments(self.tool, self.roles.apply(arguments))?;
        if let Some(value) = self.business_key {
            key = Key { payload: key.payload, ..Key::business(self.tool, value)? };
        }
        match self.once {
            Some(scope) => key.once(scope),
            None => Ok(key),
        }
    }

    fn step_of(&mut self, ledger: &Ledger, key: &Key) -> Result<Option<Step>, Error> {
        let (Some(conversation), Some(turn)) = (&self.origin.conversation, &self.origin.turn)
        else {
            let fix = "the call has no business key and no turn, so it did not run; \
                       send a conversation and a turn, or give an argument the role `key`";
            return key.standalone().map(|_| None).ok_or_else(|| Invalid::new(fix).into());
        };
        // Another call's faulty arguments are refused when that call is made.
        let others: Vec<_> = (self.step.iter())
            .filter_map(|&(call_id, arguments)| Some((call_id, self.key_of(arguments).ok()?)))
            .collect();
        let keys: Vec<_> = others.iter().map(|(_, key)| key).chain([key]).collect();
        let seen = std::mem::take(&mut self.seen);
        let step = seen.step(ledger, [conversation, turn], self.tool, &keys)?;
        step.announce(others.iter().map(|(call_id, key)| (*call_id, key)));
        Ok(Some(step))
    }
}
