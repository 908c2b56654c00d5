//! What a client sends about a call.

use std::time::Duration;

use idem_core::adapter::{Policy, Roles};
use idem_core::detached::{ClaimId, Report, Request};
use idem_core::{Class, Error, Invalid, KeyId, OnUnknown, Once, Origin, Replan, Verdict};
use serde::de::{Error as _, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use uuid::{Uuid, Version};

use super::seen::Seen;
use crate::api::ending::partial;
use crate::body::present;

const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A call that is about to be made.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BeginCall {
    /// A random UUID for this try, of version 4 or 7. Repeat it only to repeat a request whose
    /// reply was lost.
    #[serde(deserialize_with = "random")]
    #[schema(value_type = String, format = "uuid")]
    claim: ClaimId,
    tool: String,
    /// An object with a member for each argument. Integers are exact at any width.
    #[schema(value_type = Object)]
    arguments: Box<RawValue>,
    #[serde(default)]
    roles: ArgumentRoles,
    /// A business key that is not among the arguments.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Value>)]
    business_key: Option<Box<RawValue>>,
    once: Option<OnceIn>,
    /// Runs a business key anew, once for this label.
    again: Option<String>,
    conversation: Option<String>,
    turn: Option<String>,
    /// The sub-agent or the branch that calls.
    lane: Option<String>,
    call_id: Option<String>,
    attempt: Option<String>,
    worker: Option<String>,
    #[serde(default)]
    policy: CallPolicy,
    /// The transcript's latest, with all those of its last step. Send an empty list if it has none yet.
    stamps: Option<Vec<String>>,
    /// For a client without stamps.
    #[serde(default)]
    seen: Seen,
    /// The step's calls of this tool, in the model's order.
    #[serde(default)]
    step: Vec<StepCall>,
    verdict: Option<CallVerdict>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct ArgumentRoles {
    key: Vec<String>,
    ignore: Vec<String>,
    secret: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum OnceIn {
    Turn,
    Conversation,
}

/// What the tool declares.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct CallPolicy {
    verify: bool,
    /// The client's `verify` looks only for the run that the answer describes, so it may also be
    /// asked about another call that holds this one.
    verify_others: bool,
    settle_seconds: Option<f64>,
    provider_dedupes_seconds: Option<f64>,
    safe_to_repeat: bool,
    /// `refuse` or `ask_model`.
    #[schema(value_type = String)]
    on_unknown: OnUnknown,
    /// `hold`, `block` or `run`.
    #[schema(value_type = String)]
    replan: Replan,
    /// How long to wait for another caller: 30 unless given, and 60 at most.
    wait_seconds: Option<f64>,
    /// The tool whose call with the same business key this one takes back.
    undoes: Option<String>,
    /// This call runs only once an operator has approved it.
    needs_approval: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StepCall {
    #[serde(default)]
    call_id: String,
    #[schema(value_type = Object)]
    arguments: Box<RawValue>,
}

/// What `verify` found.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CallVerdict {
    /// The claim that was answered `verify`.
    #[schema(value_type = String, format = "uuid")]
    claim: ClaimId,
    /// The key in that answer. `verify_others` and `partly` need it.
    #[schema(value_type = Option<String>)]
    key: Option<KeyId>,
    finding: VerifyFinding,
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Value>)]
    result: Option<Box<RawValue>>,
    /// With `partly`: what happened, in any form.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Value>)]
    done: Option<Box<RawValue>>,
    /// With `partly`: the arguments that change in the call for the rest.
    #[schema(value_type = Option<Object>)]
    remainder: Option<Box<RawValue>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum VerifyFinding {
    Happened,
    DidNot,
    Rejected,
    Partly,
    CannotTell,
}

/// A claim that is still at work.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RenewCall {
    #[schema(value_type = String, format = "uuid")]
    pub(super) claim: ClaimId,
}

/// How a run ended.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SettleCall {
    #[schema(value_type = String, format = "uuid")]
    pub(super) claim: ClaimId,
    state: SettledState,
    /// With `done`. Left out, there is no result to replay; `null` is a result.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Value>)]
    result: Option<Box<RawValue>>,
    /// With any other state.
    error: Option<String>,
    /// The values of the call's secret arguments, to take out of `result` and `error`. Without them, those
    /// two are stored only by the server process that began the call.
    #[schema(value_type = Option<Vec<Value>>)]
    pub(super) secrets: Option<Box<RawValue>>,
    /// With `failed` or `rejected`: a code that retries can match on.
    error_code: Option<String>,
    /// Say `false` if the tool never read its provider key, so that it is not sent again on the
    /// strength of `provider_dedupes_seconds`.
    pub(super) read_provider_key: Option<bool>,
    /// The one that came with `run`. It needs the conversation, the turn and any lane.
    pub(super) stamp: Option<String>,
    conversation: Option<String>,
    turn: Option<String>,
    /// The sub-agent or the branch that calls.
    lane: Option<String>,
    call_id: Option<String>,
    attempt: Option<String>,
    worker: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum SettledState {
    Done,
    Failed,
    Rejected,
    NotApplied,
    Unknown,
}

impl BeginCall {
    pub(super) fn request(&self) -> Result<Request<'_>, Error> {
        let Self { conversation, turn, lane, call_id, attempt, worker, roles, seen, .. } = self;
        let ArgumentRoles { key, ignore, secret } = roles;
        Ok(Request {
            claim: self.claim,
            tool: &self.tool,
            arguments: &self.arguments,
            roles: Roles { key: key.clone(), ignore: ignore.clone(), secret: secret.clone() },
            business_key: self.business_key.as_deref(),
            once: self.once.map(|scope| match scope {
                OnceIn::Turn => Once::Turn,
                OnceIn::Conversation => Once::Conversation,
            }),
            again: self.again.clone(),
            origin: origin([conversation, turn, lane, call_id, attempt, worker]),
            policy: self.policy.policy()?,
            verifies_others: self.policy.verify_others,
            seen: seen.into(),
            stamps: self.stamps.as_deref(),
            step: self.step.iter().map(|call| (call.call_id.as_str(), &*call.arguments)).collect(),
            verdict_on: self.verdict.as_ref().and_then(|verdict| verdict.key),
            verdict: self.verdict.as_ref().map(CallVerdict::verdict).transpose()?,
        })
    }
}

impl CallVerdict {
    fn verdict(&self) -> Result<(ClaimId, Verdict<Option<&RawValue>>), Error> {
        let is_partly = matches!(self.finding, VerifyFinding::Partly);
        let verdict = match (&self.finding, partial(is_partly, &self.done, &self.remainder)?) {
            (_, Some(partial)) => Verdict::Partly(partial),
            (VerifyFinding::Happened, _) => Verdict::Happened(self.result.as_deref()),
            (VerifyFinding::DidNot, _) => Verdict::DidNot,
            (VerifyFinding::Rejected, _) => Verdict::Rejected,
            (VerifyFinding::CannotTell | VerifyFinding::Partly, _) => Verdict::CannotTell,
        };
        Ok((self.claim, verdict))
    }
}

impl CallPolicy {
    fn policy(&self) -> Result<Policy, Invalid> {
        let span = |name: &str, seconds: Option<f64>| {
            let span = seconds.map(Duration::try_from_secs_f64).transpose();
            span.map_err(|error| Invalid::caused_by(format_args!("`{name}` is refused"), error))
        };
        let wait = span("wait_seconds", self.wait_seconds)?.unwrap_or(DEFAULT_WAIT);
        let mut policy = Policy::default();
        policy.wait = Some(wait.min(LONGEST_WAIT));
        policy.settle = span("settle_seconds", self.settle_seconds)?;
        policy.provider_dedupes = span("provider_dedupes_seconds", self.provider_dedupes_seconds)?;
        (policy.verify, policy.safe_to_repeat) = (self.verify, self.safe_to_repeat);
        (policy.on_unknown, policy.replan) = (self.on_unknown, self.replan);
        (policy.undoes, policy.needs_approval) = (self.undoes.clone(), self.needs_approval);
        Ok(policy)
    }
}

impl SettleCall {
    pub(super) fn origin(&self) -> Origin {
        origin([
            &self.conversation,
            &self.turn,
            &self.lane,
            &self.call_id,
            &self.attempt,
            &self.worker,
        ])
    }

    pub(super) fn report(&self) -> Report<'_> {
        let class = match self.state {
            SettledState::Done => return Report::Done(self.result.as_deref()),
            SettledState::Failed => {
                self.error_code.clone().map_or(Class::Failed, Class::FailedWithCode)
            }
            SettledState::Rejected => {
                self.error_code.clone().map_or(Class::Rejected, Class::RejectedWithCode)
            }
            SettledState::NotApplied => Class::NotApplied,
            SettledState::Unknown => Class::Unknown,
        };
        Report::Error(class, self.error.as_deref().unwrap_or("the client gave no error"))
    }
}

/// Some providers send an empty string where they have no call id.
fn origin([conversation, turn, lane, call_id, attempt, worker]: [&Option<String>; 6]) -> Origin {
    let mut origin = Origin::default();
    (origin.conversation, origin.turn, origin.lane) =
        (conversation.clone(), turn.clone(), lane.clone());
    (origin.attempt, origin.worker) = (attempt.clone(), worker.clone());
    origin.call_id = call_id.clone().filter(|id| !id.trim().is_empty());
    origin
}

/// Whoever repeats a claim is told to run again. So a claim that a retry would make anew, such as
/// the nil UUID or a hash of the call, would run the tool twice.
fn random<'de, D: Deserializer<'de>>(from: D) -> Result<ClaimId, D::Error> {
    let uuid = Uuid::deserialize(from)?;
    if !matches!(uuid.get_version(), Some(Version::Random | Version::SortRand)) {
        return Err(D::Error::custom("make a random UUID, of version 4 or 7, for each try"));
    }
    ClaimId::deserialize(uuid.to_string().into_deserializer())
}
