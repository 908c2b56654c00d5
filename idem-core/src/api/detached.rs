//! Calls whose tool runs in another process. The client names its claim, renews it and settles it,
//! so the host keeps nothing between requests and any host can serve the next one. It is not public
//! API.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::call::Caller;
use super::{Ledger, Scope, Step, Turn};
use crate::base::{
    Digest, Invalid, Json, KeyId, MAX_MESSAGE_BYTES, Numbers, Recipe, Roles, Token, check_name,
    clip,
};
use crate::machine::{Begin, Ending, Finding, Heard, Op};
pub use crate::model::Progress;
use crate::model::{
    Class, Error, Form, Key, Once, Origin, Outcome, Policy, Receipt, Record, State, Verdict,
    Warning,
};
use crate::protocol::{self, Attempt, Conclusion, Event, Shown};
use crate::runtime::{Driver, Stop, ToolLabel, unexpected_reply};

const MAX_STEP_CALLS: usize = 256;
const MAX_RECALLED: usize = 10_000;

/// A UUID that a client makes for one try, and repeats if the reply is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct ClaimId(Token);

/// What an attempt has acknowledged, by key, or what one answer adds to that.
#[derive(Clone, Debug, Default)]
pub struct Recalled {
    /// Calls that returned a value or a final failure.
    pub results: BTreeSet<KeyId>,
    /// The marks of the records that were in holds, or given as doubts.
    pub holds: BTreeSet<KeyId>,
    /// Records in doubt that the model may decide on, each with its count of runs.
    pub doubts: BTreeMap<KeyId, u32>,
    /// Records that the host has released.
    pub released: BTreeSet<KeyId>,
    /// By business or `once` key, how far its rounds have been followed.
    pub rounds: BTreeMap<KeyId, Progress>,
    /// Records that are due a receipt, each with the outcome that was shown.
    pub outcomes: Vec<(KeyId, State)>,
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
    /// Whether its `verify` can be asked about a call with other arguments, which holds this one.
    pub verifies_others: bool,
    /// What the attempt had acknowledged when the step began.
    pub seen: Recalled,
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
    /// Nothing runs: the receipt has the replayed record, or the error.
    Ended(Box<Receipt>, Recalled),
    /// The claim has had its run, or has lost it to another. A new claim may ask again.
    Spent,
}

/// A claim that the client holds.
pub struct Lease {
    /// What to renew and settle.
    pub key: KeyId,
    /// Its record, with the first run's arguments.
    pub record: Arc<Record>,
    /// How long the claim lasts without a renewal.
    pub length: Duration,
    /// Whether an earlier run was made under its provider key.
    pub is_resend: bool,
    /// Whether the record is of a call with other arguments.
    pub is_other: bool,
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
    let partly = request.partly(ledger).await?;
    let (mut caller, arguments) =
        request.into_caller(ledger, partly).inspect_err(|_| ToolLabel::UNKNOWN.count_refusal())?;
    caller.driver.may_wait = Some(Box::new(may_wait));
    let length = ledger.engine().options.lease;
    let lease = |key, record: Arc<Record>| Lease {
        key,
        length,
        is_resend: record.permit().is_some(),
        is_other: record.arguments.fingerprint != arguments,
        record,
    };
    let answer = match caller.driver.start().await {
        Stop::Run(record) if record.round() > 0 => Answer::Run(lease(record.key, record)),
        Stop::Run(record) => Answer::Run(lease(caller.driver.call.key(), record)),
        Stop::Compensate => return Err(unexpected_reply().into()),
        Stop::Verify(record) => Answer::Verify(lease(record.key, record)),
        Stop::Over(Conclusion::Spent) => Answer::Spent,
        Stop::Over(conclusion) => {
            let concluded = caller.read::<Json>(conclusion, None);
            let seen = Recalled::of(&caller.driver.call.shown(&concluded.0));
            return match caller.conclude(concluded).await {
                (Err(error), Receipt { outcome: Outcome::Refused, .. }) => Err(error),
                (_, receipt) => Ok(Answer::Ended(Box::new(receipt), seen)),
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

/// Records how a run ended. `None`, with nothing changed, if the claim never ran the call.
pub async fn settle(
    ledger: &Ledger,
    (key, claim): (KeyId, ClaimId),
    origin: Origin,
    report: Report<'_>,
    has_read_provider_key: bool,
) -> Result<Option<Settled>, Error> {
    check_origin(&origin)?;
    let ending = match report {
        Report::Done(result) => {
            storable(ledger, key, result).map_or(Ending::DoneWithoutResult, Ending::Done)
        }
        Report::Error(class, message) => Ending::of(class, clip(message, MAX_MESSAGE_BYTES)),
    };
    let (engine, origin) = (ledger.engine(), Arc::new(origin));
    let call = protocol::Call::claimed(key, claim.0);
    let mut driver = Driver::new(engine, &ledger.namespace, Arc::clone(&origin), call);
    let report = protocol::Report { ending, has_read_provider_key, has_open_part: false };
    let conclusion = match driver.resume(Event::Ended(report)).await {
        Stop::Over(Conclusion::Spent) => return Ok(None),
        Stop::Over(conclusion) => conclusion,
        _ => Conclusion::Unanswered,
    };
    let seen = Recalled::of(&driver.call.shown(&conclusion));
    let Conclusion::Ran { placed, state, is_duplicate, .. } = conclusion else {
        return Err(driver.error.take().unwrap_or_else(unexpected_reply).into());
    };
    if is_duplicate {
        engine.warn(&Warning::Duplicate { key });
    }
    let (record, outcome) =
        (placed.record, if state == State::Done { Outcome::Ran } else { Outcome::Errored });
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

fn storable(ledger: &Ledger, key: KeyId, result: Option<&RawValue>) -> Option<Json> {
    let warn = |error| ledger.engine().warn(&Warning::ResultNotStored { key, error });
    Json::encode(result?).map_err(warn).ok()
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
    async fn partly(&self, ledger: &Ledger) -> Result<Option<Json>, Error> {
        let Some((_, Verdict::Partly(partial))) = &self.verdict else { return Ok(None) };
        let fix = "a verdict of `partly` names its call; add the `key` that came with `verify`";
        let key = self.verdict_on.ok_or_else(|| Invalid::new(fix))?;
        let whole = ledger.record(key).await?.ok_or_else(|| Invalid::new(fix))?;
        Ok(Some(partial.report_on(&whole)?))
    }

    /// The call, and the hash of its arguments.
    fn into_caller(
        mut self,
        ledger: &Ledger,
        partly: Option<Json>,
    ) -> Result<(Box<Caller>, Digest), Error> {
        self.check()?;
        let key = self.key_of(self.arguments)?;
        let (step, arguments) = (self.step_of(ledger, &key)?, key.payload.fingerprint);
        let scope = Scope {
            step,
            call_id: self.origin.call_id.clone(),
            again: self.again,
            ..Scope::default()
        };
        let finish = |begin: &mut Begin| {
            begin.token = self.claim.0;
            begin.verifies_rivals = self.verifies_others;
            begin.answer = self.verdict.map(|(ClaimId(asker), verdict)| {
                let finding = match verdict {
                    Verdict::Happened(result) => {
                        storable(ledger, begin.key(&ledger.namespace), result)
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
        Ok((Box::new(caller), arguments))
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
        let attempt = seen.attempt(&ledger.namespace, [conversation, turn], self.tool, &keys);
        let step = Turn::new(ledger.clone(), [conversation, turn], attempt)?.step();
        step.announce(others.iter().map(|(call_id, key)| (*call_id, key)));
        Ok(Some(step))
    }
}

impl Recalled {
    fn of(shown: &[Shown]) -> Self {
        let mut seen = Self::default();
        for shown in shown {
            match *shown {
                Shown::Result { key, .. } => drop(seen.results.insert(key)),
                Shown::Choice { key, runs } => drop(seen.doubts.insert(key, runs)),
                Shown::Rounds { root, progress } => drop(seen.rounds.insert(root, progress)),
                _ => seen.holds.extend(shown.marks()),
            }
            seen.outcomes.extend(shown.delivered().map(|(record, outcome)| (record.key, outcome)));
        }
        seen
    }

    /// The attempt, as far as it takes to number `keys`, which are all of one `tool`.
    fn attempt(self, namespace: &str, ids: [&str; 2], tool: &str, keys: &[&Key]) -> Attempt {
        let mut wanted = BTreeMap::<_, usize>::new();
        for key in keys.iter().filter(|key| key.form == Form::Step) {
            *wanted.entry(key.identity).or_default() += 1;
        }
        let [conversation, turn] = ids.map(str::to_owned);
        let occurrences = wanted.into_iter().map(|(arguments, mut wanted)| {
            let (conversation, turn) = (conversation.clone(), turn.clone());
            let first = Recipe::Step { conversation, turn, lane: None, occurrence: 0, arguments };
            // Each call takes one free number at most, so later ones cannot matter.
            let (mut acknowledged, mut number) = (Numbers::default(), 0);
            while wanted > 0 {
                match self.results.contains(&first.numbered(number).id(namespace, tool)) {
                    true => acknowledged.insert(number),
                    false => wanted -= 1,
                }
                number += 1;
            }
            (arguments, acknowledged)
        });
        let mut attempt = Attempt::default();
        attempt.recall(tool, &self.results | &self.holds, self.doubts, occurrences);
        self.released.into_iter().for_each(|key| attempt.release(key));
        for (root, progress) in self.rounds {
            attempt.set("", tool, &Shown::Rounds { root, progress }, true);
        }
        attempt
    }
}
