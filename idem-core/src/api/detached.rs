//! Calls whose tool runs in another process. The client names its claim, renews it and settles it,
//! so the host keeps nothing between requests and any host can serve the next one. It is not public
//! API.

mod seen;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::call::Caller;
use super::{Ledger, Scope, Step, Turn};
use crate::base::{
    Digest, Invalid, Json, KeyId, Roles, Secrets, Token, canonical, check_name, has_placeholder,
};
use crate::machine::{Begin, Ending, Finding, Heard, MAX_STEP_CALLS, Op, Placed};
pub use crate::model::Progress;
use crate::model::{
    Class, Error, Key, Once, Origin, Outcome, Policy, Receipt, Record, Stamp, State, Verdict,
    Warning,
};
use crate::protocol::{self, Conclusion, Event};
use crate::runtime::{Driver, Stop, ToolLabel, unexpected_reply};
pub use seen::Recalled;
use seen::{stamp_of, turn_of};

const MAX_RECALLED: usize = 10_000;

/// A UUID that a client makes for one try, and repeats if the reply is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct ClaimId(Token);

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
    /// Whether its `verify` can be asked about a call with other arguments, which holds this one.
    pub verifies_others: bool,
    /// What the attempt had acknowledged when the step began.
    pub seen: Recalled,
    /// Or the stamps of its transcript, for a client that keeps those.
    pub stamps: Option<&'a [String]>,
    /// The step's calls of this tool, in order, as call id and arguments.
    pub step: Vec<(&'a str, &'a RawValue)>,
    /// What `verify` found under an earlier claim.
    pub verdict: Option<(ClaimId, Verdict<Option<&'a RawValue>>)>,
    /// The key in the answer that asked for that verdict.
    pub verdict_on: Option<KeyId>,
}

/// What the client does next. Each key is the call's own, which may lead to another's record.
pub enum Answer {
    /// Run the tool, renew the claim, and settle it.
    Run(Lease),
    /// Ask the provider about the record's first run, and begin again with the verdict.
    Verify(Lease),
    /// Nothing runs: there is a result to replay, or the receipt has the error.
    Ended(Option<Json>, Box<Receipt>, Recalled),
    /// The claim has had its run, or has lost it to another. A new claim may ask again.
    Spent,
}

/// A claim that the client holds.
pub struct Lease {
    /// What to renew and settle.
    pub key: KeyId,
    /// Its record.
    pub record: Arc<Record>,
    /// The first run's, with this call's secrets back where other arguments had them, or else without those.
    pub arguments: Json,
    /// How long the claim lasts without a renewal.
    pub length: Duration,
    /// Whether an earlier run was made under its provider key.
    pub is_resend: bool,
    /// Whether the record is of a call with other arguments.
    pub is_other: bool,
    /// For a client that sent stamps: the one to settle with, which lacks this run.
    pub stamp: Option<Stamp>,
    /// The one to store with a success, if the settle gets no answer.
    pub stamp_if_done: Option<Stamp>,
    /// [`Receipt::recovered`], if the run succeeds. A settle need not say whose turn it is.
    pub recovered: Option<Duration>,
}

/// How a run ended.
pub enum Report<'a> {
    /// It succeeded, with this result if there is one to store.
    Done(Option<&'a RawValue>),
    /// It did not.
    Error(Class, &'a str),
}

/// A run whose end the ledger has heard of.
pub struct Settled {
    /// The account of the run.
    pub receipt: Receipt,
    /// Whether another run had succeeded as well.
    pub is_duplicate: bool,
    /// What the model will have seen of it.
    pub seen: Recalled,
}

/// Says what a call gets. `may_wait` is asked before each wait. Dropping the future withdraws
/// nothing, since a repeat of the request may have been given the same claim.
pub async fn begin(
    ledger: &Ledger,
    request: Request<'_>,
    may_wait: impl Fn() -> bool + Send + Sync + 'static,
) -> Result<Answer, Error> {
    let (tool, claim) = (request.tool, request.claim.0);
    let made = request.into_caller(ledger).await;
    let (mut caller, step, arguments) = made.inspect_err(|_| ToolLabel::UNKNOWN.count_refusal())?;
    caller.driver.may_wait = Some(Box::new(may_wait));
    let stop = caller.driver.start().await;
    let is_run = matches!(stop, Stop::Run(_));
    if is_run && caller.secrets.salt.is_some() {
        ledger.engine().lent_secrets.lock().keep(&ledger.namespace, claim, caller.secrets.clone());
    }
    let stamp = |shown: &[_]| stamp_of(step.as_ref(), tool, shown);
    let lease = |key, record: Arc<Record>| {
        let placed = placed_for(&caller.driver.origin, Arc::clone(&record));
        let done =
            Conclusion::Ran { placed, state: State::Done, is_recorded: false, is_duplicate: false };
        Lease {
            key,
            arguments: without_placeholders(caller.secrets.restore(record.arguments())),
            length: ledger.engine().options.lease,
            is_resend: record.permit().is_some(),
            is_other: record.arguments.fingerprint != arguments,
            stamp: stamp(&[]),
            stamp_if_done: stamp(&caller.driver.call.shown(&done)),
            recovered: record.recovered_by(&caller.driver.origin).filter(|_| is_run),
            record,
        }
    };
    let answer = match stop {
        Stop::Run(record) if record.round() > 0 => Answer::Run(lease(record.key, record)),
        Stop::Run(record) => Answer::Run(lease(caller.driver.call.key(), record)),
        Stop::Compensate => return Err(unexpected_reply().into()),
        Stop::Verify(record) => Answer::Verify(lease(record.key, record)),
        Stop::Over(Conclusion::Spent) => Answer::Spent,
        Stop::Over(conclusion) => {
            let concluded = caller.read::<Json>(conclusion, None);
            caller.note_answer(&concluded, false);
            let shown = caller.driver.call.shown(&concluded.0);
            let seen = Recalled::of(&shown, stamp(&shown));
            return match caller.conclude(concluded).await {
                (Err(error), Receipt { outcome: Outcome::Refused, .. }) => Err(error),
                (result, receipt) => Ok(Answer::Ended(result.ok(), Box::new(receipt), seen)),
            };
        }
    };
    caller.has_receipt = true;
    Ok(answer)
}

/// Extends a claim, and returns for how long. `None` if the record is not the claim's.
pub async fn renew(ledger: &Ledger, key: KeyId, claim: ClaimId) -> Result<Option<Duration>, Error> {
    let (engine, token) = (ledger.engine(), claim.0);
    let lease = engine.options.lease;
    let record = engine
        .change(
            ledger.command(&Arc::default(), Op::Renew { key, token, lease, is_unstarted: false }),
        )
        .await?;
    Ok(record.filter(|record| record.is_leased_to(token)).map(|_| lease))
}

/// Records how a run ended. `None`, with nothing changed, if the claim never ran the call. `stamp` is
/// the one that came with the claim, and `secrets` are the call's secret arguments in any shape.
pub async fn settle(
    ledger: &Ledger,
    (key, claim): (KeyId, ClaimId),
    (mut origin, stamp): (Origin, Option<String>),
    (report, secrets): (Report<'_>, Option<&RawValue>),
    has_read_provider_key: bool,
) -> Result<Option<Settled>, Error> {
    check_origin(&origin)?;
    let turn = turn_of(ledger, &mut origin, stamp.is_some().then_some(stamp.as_slice()))?;
    let secrets = secrets_of(ledger, claim, secrets).await?;
    let (is_unblanked, secrets) = (secrets.is_none(), secrets.unwrap_or_default());
    let ending = match report {
        Report::Done(result) => storable(ledger, (key, &secrets), result)
            .map_or(Ending::DoneWithoutResult, Ending::Done),
        Report::Error(class, message) => Ending::of(class, secrets.message(message), &secrets),
    };
    let (engine, origin) = (ledger.engine(), Arc::new(origin));
    let call = protocol::Call::claimed(key, claim.0);
    let mut driver = Driver::new(engine, &ledger.namespace, Arc::clone(&origin), call);
    let report = protocol::Report {
        ending,
        has_read_provider_key,
        is_unblanked,
        ..protocol::Report::interrupted()
    };
    let mut conclusion = match driver.resume(Event::Ended(report)).await {
        Stop::Over(Conclusion::Spent) => return Ok(None),
        Stop::Over(conclusion) => conclusion,
        _ => Conclusion::Unanswered,
    };
    let Conclusion::Ran { ref mut placed, state, is_duplicate, .. } = conclusion else {
        return Err(driver.error.take().unwrap_or_else(unexpected_reply).into());
    };
    engine.lent_secrets.lock().forget(&ledger.namespace, claim.0);
    let record = Arc::clone(&placed.record);
    *placed = placed_for(&origin, Arc::clone(&record));
    let shown = driver.call.shown(&conclusion);
    let seen =
        Recalled::of(&shown, stamp_of(turn.map(|it| it.step()).as_ref(), &record.tool, &shown));
    if is_duplicate {
        engine.warn(&Warning::Duplicate { key });
    }
    let outcome = if state == State::Done { Outcome::Ran } else { Outcome::Errored };
    let elapsed = record.changed_at.since(record.runs.first_at).unwrap_or_default();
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
        age: None,
        recovered: None,
        elapsed,
    };
    engine.observe(|observer| observer.receipt(&receipt));
    Ok(Some(Settled { receipt, is_duplicate, seen }))
}

/// Writes the receipts for outcomes that a client's model has seen.
pub async fn acknowledge(ledger: &Ledger, outcomes: Vec<(KeyId, State)>) -> Result<(), Error> {
    if outcomes.len() > MAX_STEP_CALLS {
        return Err(
            Invalid::new(format!("`outcomes` lists {MAX_STEP_CALLS} at most; split it")).into()
        );
    }
    let op = Op::Note { token: Token::random(), notes: Vec::new(), receipts: outcomes };
    ledger.operate(op).await.map(drop)
}

/// A client would send a placeholder to its provider, or look for it there.
fn without_placeholders(arguments: Json) -> Json {
    if !has_placeholder(arguments.as_str()) {
        return arguments;
    }
    let mut members: BTreeMap<String, Json> = arguments.decode().unwrap_or_default();
    members.retain(|_, value| !has_placeholder(value.as_str()));
    Json::of(&members)
}

/// A record that the client's turn has only a link to goes by its key.
fn placed_for(client: &Origin, record: Arc<Record>) -> Placed {
    let Origin { conversation, turn, lane, .. } = &record.origin;
    let is_ours = (conversation, turn, lane) == (&client.conversation, &client.turn, &client.lane);
    Placed { position: record.position.filter(|_| is_ours), record }
}

/// Those that the client repeats, and those that it gave when the call began, if this process took that.
async fn secrets_of(
    ledger: &Ledger,
    claim: ClaimId,
    repeated: Option<&RawValue>,
) -> Result<Option<Secrets>, Error> {
    let lent = ledger.engine().lent_secrets.lock().get(&ledger.namespace, claim.0);
    let is_empty = |list: &RawValue| serde_json::from_str::<[(); 0]>(list.get()).is_ok();
    let Some(repeated) = repeated.filter(|list| !is_empty(list)) else { return Ok(lent) };
    let canonical = canonical::encode(repeated, 0)
        .map_err(|_| Invalid::new("`secrets` is past a limit, or has a member twice"))?;
    let mut secrets = Secrets::of([&*canonical]);
    lent.inspect(|lent| secrets.extend(lent));
    if !secrets.is_empty() {
        secrets.salt = Some(ledger.engine().salt(&ledger.namespace).await?);
    }
    Ok(Some(secrets))
}

fn storable(
    ledger: &Ledger,
    (key, secrets): (KeyId, &Secrets),
    result: Option<&RawValue>,
) -> Option<Json> {
    let warn = |error| ledger.engine().warn(&Warning::ResultNotStored { key, error });
    Json::encode(result?).and_then(|result| secrets.blank(result)).map_err(warn).ok()
}

fn check_origin(origin: &Origin) -> Result<(), Invalid> {
    let Origin { conversation, turn, lane, attempt, call_id, worker } = origin;
    let names = ["conversation id", "turn id", "lane's name", "attempt", "call id", "worker"];
    let values = [conversation, turn, lane, attempt, call_id, worker];
    let mut given = names.into_iter().zip(values).filter_map(|(n, v)| Some((n, v.as_deref()?)));
    given.try_for_each(|(name, value)| check_name(name, value).map(drop))
}

impl Request<'_> {
    /// The stored form of its verdict, if that is "partly".
    async fn partly(&self, ledger: &Ledger, secrets: &Secrets) -> Result<Option<Json>, Error> {
        let Some((_, Verdict::Partly(partial))) = &self.verdict else { return Ok(None) };
        let fix = "a verdict of `partly` names its call; add the `key` that came with `verify`";
        let key = self.verdict_on.ok_or_else(|| Invalid::new(fix))?;
        let whole = ledger.record(key).await?.ok_or_else(|| Invalid::new(fix))?;
        Ok(Some(partial.blanked(secrets)?.report_on(&whole)?))
    }

    /// The call, its step, and the hash of its arguments.
    async fn into_caller(
        mut self,
        ledger: &Ledger,
    ) -> Result<(Box<Caller>, Option<Step>, Digest), Error> {
        self.check()?;
        let turn = turn_of(ledger, &mut self.origin, self.stamps)?;
        let (call_id, again) = (self.origin.call_id.clone(), self.again.take());
        let mut scope =
            Scope { step: turn.as_ref().map(Turn::step), call_id, again, ..Scope::default() };
        let key = ledger
            .hide(&scope, self.key_of(self.arguments)?, self.policy.undoes.as_deref())
            .await?;
        let (secrets, arguments) = (key.payload.secrets.clone(), key.payload.fingerprint);
        let partly = self.partly(ledger, &secrets).await?;
        scope.step = self.step_of(turn, &key).await?;
        let finish = |begin: &mut Begin| {
            begin.token = self.claim.0;
            begin.verifies_rivals = self.verifies_others;
            begin.answer = self.verdict.map(|(ClaimId(asker), verdict)| {
                let finding = match verdict {
                    Verdict::Happened(result) => {
                        storable(ledger, (begin.key(&ledger.namespace), &secrets), result)
                            .map_or(Finding::HappenedWithoutResult, Finding::Happened)
                    }
                    Verdict::DidNot => Finding::DidNot,
                    Verdict::Rejected => Finding::Rejected,
                    Verdict::Partly(_) | Verdict::CannotTell => {
                        partly.map_or(Finding::CannotTell(None), Finding::Partly)
                    }
                };
                Heard { token: asker, about: self.verdict_on, finding }
            });
        };
        let label = ToolLabel::of(self.tool);
        let mut caller =
            Caller::new(&scope, Some(ledger.clone()), (key, self.policy), label, finish)?;
        caller.driver.origin = Arc::new(self.origin);
        caller.driver.call.detach();
        Ok((Box::new(caller), scope.step, arguments))
    }

    fn check(&self) -> Result<(), Invalid> {
        let Recalled { results, holds, doubts, released, rounds, .. } = &self.seen;
        let recalled = results.len() + holds.len() + doubts.len() + released.len() + rounds.len();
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
        } else if asker.is_some() && self.verifies_others && self.verdict_on.is_none() {
            "under `verify_others` a verdict names its call; add the `key` that came with `verify`"
                .to_owned()
        } else if self.verifies_others && !self.policy.verify {
            "the policy has `verify_others` and no `verify`; declare both".to_owned()
        } else {
            check_name("tool name", self.tool)?;
            Roles::check_named(self.roles.ignore.iter().chain(&self.roles.secret), self.arguments)?;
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

    async fn step_of(&mut self, turn: Option<Turn>, key: &Key) -> Result<Option<Step>, Error> {
        let Some(turn) = turn else {
            let fix = "the call has no business key and no turn, so it did not run; \
                       send a conversation and a turn, or give an argument the role `key`";
            return key.standalone().map(|_| None).ok_or_else(|| Invalid::new(fix).into());
        };
        let (scope, mut others) =
            (Scope { step: Some(turn.step()), ..Scope::default() }, Vec::new());
        for &(call_id, arguments) in &self.step {
            match async { turn.ledger().hide(&scope, self.key_of(arguments)?, None).await }.await {
                Ok(key) => others.push((call_id, key)),
                Err(error @ Error::Store(_)) => return Err(error),
                // Another call's faulty arguments are refused when that call is made.
                Err(_) => {}
            }
        }
        let keys: Vec<_> = others.iter().map(|(_, key)| key).chain([key]).collect();
        let step = std::mem::take(&mut self.seen).step(turn, self.tool, &keys).await?;
        step.announce(others.iter().map(|(call_id, key)| (*call_id, key)));
        Ok(Some(step))
    }
}
