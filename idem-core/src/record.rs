//! The record: all that the ledger knows of one intent.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::json::{Json, excerpt, quote};
use crate::key::{Digest, KeyId, Token};
use crate::time::Timestamp;

/// Where an intent stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// A run is under way.
    Pending,
    /// It happened.
    Done,
    /// It failed for good.
    Failed,
    /// Nothing happened, and the next call runs.
    NotApplied,
    /// It may have happened.
    Unknown,
    /// It stands, in its own turn, for a call that another turn left open, and shares that outcome.
    Attached,
}

impl State {
    /// The name in JSON, in metrics and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::NotApplied => "not_applied",
            Self::Unknown => "unknown",
            Self::Attached => "attached",
        }
    }

    /// Whether the outcome is still open. Such a record never expires.
    pub fn is_unresolved(self) -> bool {
        matches!(self, Self::Pending | Self::Unknown)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How a record's key was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Business,
    Once,
    Step,
    Numbered,
    Nested,
    Part,
}

impl Kind {
    pub(crate) fn is_business(self) -> bool {
        matches!(self, Self::Business | Self::Once)
    }
}

/// Who made a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Origin {
    /// The conversation's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// The turn's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    /// A random name for one go at the turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<String>,
    /// The model's call id, or the request's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// The process that made the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
}

/// The error that ended a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The error's text, with secret arguments blanked out.
    pub message: String,
    /// The code that the tool's `classify` gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

/// A call's arguments as they are stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) shown: Json,
    pub(crate) fingerprint: Digest,
    /// The key arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) keys: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ignored: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) secret: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) business_value: Option<Json>,
}

/// One run of the tool.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LatestRun {
    pub(crate) token: Token,
    /// Whether its owner has said how it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) reported: bool,
    /// Whether an earlier run may have landed, so that this one's failure proves nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) follows_doubt: bool,
    /// Whether it is safe only while the provider remembers the first run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) needs_window: bool,
}

/// The right to run a `pending` record, or to verify an `unknown` one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) token: Token,
    pub(crate) since: Timestamp,
    pub(crate) until: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) renewals: u32,
}

/// How many calls a record has turned away, and how many of those its history lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) total: u64,
    pub(crate) listed: u64,
}

/// What the ledger knows of one intent, as of the moment it was read.
///
/// Its serde form is the stored format; `docs/stores.md` describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub(crate) key: KeyId,
    pub(crate) version: u64,
    pub(crate) state: State,
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) tool: String,
    pub(crate) origin: Origin,
    /// Those of the first run under the current provider key.
    pub(crate) arguments: Stored,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "Json::present")]
    pub(crate) result: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<Failure>,

    pub(crate) created_at: Timestamp,
    pub(crate) changed_at: Timestamp,
    pub(crate) retention_secs: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) expires_at: Option<Timestamp>,
    /// Only the outcome is left: the retention period has passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) tombstone: bool,

    pub(crate) runs: u32,
    /// How often the provider key has changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) generation: u32,
    pub(crate) first_run_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) latest_run: Option<LatestRun>,
    /// The runs before the latest, oldest first. Each may still report a success.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) earlier_runs: Vec<Token>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lease: Option<Lease>,
    /// The latest callers that were let verify it. Each may still report that it happened.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) inquirers: Vec<Token>,
    /// The last moment at which a run in doubt could have been sending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) quiet_since: Option<Timestamp>,
    /// When it first fell into doubt, while it is unresolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unknown_since: Option<Timestamp>,
    /// When the latest run's lease was found lapsed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lapsed_at: Option<Timestamp>,
    /// The run whose success is recorded; none if `verify` or an operator said so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) succeeded_by: Option<Token>,
    /// A run that never reported and was resolved as not applied, with its arguments. If it
    /// succeeds after all, its result must not be replayed to the corrected call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) given_up: Option<Box<(Token, Stored)>>,
    /// The latest run that was reported as a duplicate, so that its re-delivery changes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) duplicated_by: Option<Token>,
    /// The call that ended its time as an orphan, and may yet turn out not to have returned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) adopted_by: Option<Token>,
    /// The operator's command that resolved it, so that its re-delivery is no error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) resolved_by: Option<Token>,
    /// The latest batches of notes, so that the re-delivery of one counts nothing twice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) noted_by: Vec<Token>,

    /// Its number among one tool's records in a turn, from 1. Holds go by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) position: Option<u64>,
    /// No call has returned its settled outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) orphan: bool,
    /// A call went ahead after a hold that named this orphan, so it holds no later turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) passed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) attached_to: Option<KeyId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) attached_turns: Vec<String>,

    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) parent: Option<KeyId>,
    /// The parent's `generation` when this was claimed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) parent_generation: u32,
    /// How many of its parts are done, running or in doubt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) live_parts: u32,

    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) replays: Tally,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) holds: Tally,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) conflicts: Tally,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Record {
    /// The record's name.
    pub fn key(&self) -> KeyId {
        self.key
    }

    /// Where the intent stands.
    pub fn state(&self) -> State {
        self.state
    }

    /// The namespace that it belongs to.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The tool's name. A part's is `tool/label`.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Who made the first run under the current provider key.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// That run's arguments, with `"[secret]"` for each secret one.
    pub fn arguments(&self) -> &Json {
        &self.arguments.shown
    }

    /// The value that was given to [`Key::business`](crate::Key::business).
    pub fn business_key(&self) -> Option<&Json> {
        self.arguments.business_value.as_ref()
    }

    /// The stored result.
    pub fn result(&self) -> Option<&Json> {
        self.result.as_ref()
    }

    /// The error that ended the latest run.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// The key that the tool sends to its provider.
    pub fn provider_key(&self) -> String {
        self.key.provider_key(self.generation)
    }

    /// How many runs were started.
    pub fn runs(&self) -> u32 {
        self.runs
    }

    /// How many calls got its outcome without running.
    pub fn replays(&self) -> u64 {
        self.replays.total
    }

    /// When it was first claimed.
    pub fn created_at(&self) -> Timestamp {
        self.created_at
    }

    /// When its state last changed.
    pub fn changed_at(&self) -> Timestamp {
        self.changed_at
    }

    /// When it first became unknown, if it is still unresolved.
    pub fn unknown_since(&self) -> Option<Timestamp> {
        self.unknown_since
    }

    /// When it may be swept. An unresolved record and a tombstone have no such time.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.expires_at
    }

    /// Whether its arguments, result and history have expired or been erased.
    pub fn is_tombstone(&self) -> bool {
        self.tombstone
    }

    /// The call in whose body this one was made.
    pub fn parent(&self) -> Option<KeyId> {
        self.parent
    }

    /// The record whose outcome an [attached](State::Attached) one shares.
    pub fn attached_to(&self) -> Option<KeyId> {
        self.attached_to
    }

    pub(crate) fn retention(&self) -> Duration {
        Duration::from_secs(self.retention_secs)
    }

    pub(crate) fn is_leased_to(&self, token: Token) -> bool {
        self.lease.is_some_and(|lease| lease.token == token)
    }

    /// Whether `token` was granted one of the runs that the record remembers.
    pub(crate) fn was_run_by(&self, token: Token) -> bool {
        self.latest_run.is_some_and(|run| run.token == token)
            || self.earlier_runs.contains(&token)
            || self.given_up.as_ref().is_some_and(|run| run.0 == token)
    }

    /// Whether something may have happened, here or in a part.
    pub(crate) fn may_have_effect(&self) -> bool {
        self.state.is_unresolved() || self.state == State::Done || self.live_parts > 0
    }

    /// The rule that a damaged record breaks, if any. It is checked on every read and write.
    pub(crate) fn broken_rule(&self) -> Option<&'static str> {
        let unresolved = self.state.is_unresolved();
        [
            (self.state == State::Pending && self.lease.is_none(), "it is pending with no owner"),
            (!unresolved && self.lease.is_some(), "it is settled and has an owner"),
            (unresolved && self.expires_at.is_some(), "it is unresolved and expires"),
            (self.state != State::Done && self.result.is_some(), "it has a result and is not done"),
            (
                self.state == State::NotApplied && self.live_parts > 0,
                "it is not applied and a part is",
            ),
            (
                (self.state == State::Attached) != self.attached_to.is_some(),
                "its attachment is broken",
            ),
        ]
        .into_iter()
        .find_map(|(broken, rule)| broken.then_some(rule))
    }

    /// The tool's name and the start of the key, for messages.
    pub(crate) fn label(&self) -> String {
        format!("`{}` (key {:.12})", excerpt(&self.tool, 80), self.key)
    }
}

/// One bounded line: the call and its outcome. Quoted text cannot break out of it.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const QUOTED_BYTES: usize = 300;
        f.write_str(&excerpt(&self.tool, 80))?;
        if let Some(value) = self.business_key() {
            write!(f, " for {}", value.excerpt(QUOTED_BYTES))?;
        }
        if !self.tombstone && self.arguments().as_str() != "{}" {
            write!(f, " with {}", self.arguments().excerpt(QUOTED_BYTES))?;
        }
        match (self.state, &self.result, &self.failure) {
            (State::Done, Some(result), _) => {
                write!(f, " succeeded and returned {}", result.excerpt(QUOTED_BYTES))
            }
            (State::Done, None, _) => f.write_str(" succeeded, and its result is not stored"),
            (State::Failed, _, Some(failure)) => {
                write!(f, " failed with {}", quote(&failure.message, QUOTED_BYTES))
            }
            (State::Failed, _, None) => f.write_str(" failed"),
            (State::NotApplied, ..) => f.write_str(" did not take effect"),
            (State::Pending, ..) => f.write_str(" is still running"),
            (State::Unknown, ..) => f.write_str(" may or may not have taken effect"),
            (State::Attached, ..) => f.write_str(" repeats a call from an earlier turn"),
        }
    }
}
