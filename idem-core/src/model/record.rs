//! The record: all that the ledger knows of one intent.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::format::Format;
use super::{Event, LatestRun, Life, Permit, Round, Runs, Settings, State};
use crate::base::{Digest, Json, KeyId, Kind, Timestamp, Token, is_default};

/// Who made a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Origin {
    /// The conversation's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<String>,
    /// The turn's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<String>,
    /// The sub-agent or branch: see [`Step::lane`](crate::Step::lane).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lane: Option<String>,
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
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The error's text, with secret arguments blanked out.
    pub message: String,
    /// The code that the tool's `classify` gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The error itself, if the tool declares `replay_errors`.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "Json::present")]
    pub value: Option<Json>,
}

impl Failure {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), code: None, value: None }
    }
}

/// What people have been asked about a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Approval {
    /// How often they were asked. Each change of arguments asks anew.
    pub(crate) requests: u32,
    /// The record's present arguments are approved.
    pub(crate) is_granted: bool,
}

/// A call that has failed for good, while its parts are being compensated.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Unwinding {
    pub(crate) failure: Failure,
    /// Those whose compensations have yet to succeed.
    pub(crate) parts: Vec<KeyId>,
}

/// A call's arguments as they are stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) shown: Json,
    /// `shown` is only its start: see [`Record::is_abridged`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_cut: bool,
    pub(crate) fingerprint: Digest,
    /// The key arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) keys: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ignored: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) secret: Vec<String>,
    /// A keyed hash of those that are not ignored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) secrets_hash: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) business_value: Option<Json>,
}

impl Stored {
    /// Arguments that have no roles.
    pub(crate) fn plain(shown: Json, fingerprint: Digest) -> Self {
        let (keys, ignored, secret, secrets_hash, business_value) = Default::default();
        Self {
            shown,
            is_cut: false,
            fingerprint,
            keys,
            ignored,
            secret,
            secrets_hash,
            business_value,
        }
    }
}

/// How often one event has happened to a record, and how many of those its history accounts for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) total: u64,
    pub(crate) listed: u64,
}

/// What the ledger knows of one intent, as of the moment it was read.
///
/// Its serde form is the stored format; the [`store`](crate::store) module describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    pub(crate) format: Format,
    pub(crate) key: KeyId,
    pub(crate) version: u64,
    #[serde(rename = "state")]
    pub(crate) life: Life,
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) tool: String,
    pub(crate) origin: Origin,
    /// Those of the first run under the current provider key.
    pub(crate) arguments: Stored,
    pub(crate) runs: Runs,
    /// Those of the runs that succeeded besides the one whose result is replayed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) other_results: Vec<Json>,
    pub(crate) created_at: Timestamp,
    pub(crate) changed_at: Timestamp,
    pub(crate) retention_secs: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) expires_at: Option<Timestamp>,
    /// The retry window of the call that claimed it, if another turn could meet it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) window_secs: u64,
    /// Only the outcome is left: the retention period has passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) tombstone: bool,
    /// Its number among one tool's records in a turn, from 1. Holds go by it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) position: Option<u64>,
    /// For a business key that was claimed in a turn, a hash of the names of its key arguments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) shape: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) round: Round,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) approval: Approval,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unwinding: Option<Box<Unwinding>>,
    /// The first call that knew of it and ran all the same, so that it holds no later turn's other
    /// wording. Its own key if that call is not known, or if time has passed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) passed_by: Option<KeyId>,
    /// The latest other turns that it has answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) answered_turns: Vec<String>,
    /// On a link: a call of its turn has run the record that it leads to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_run_target: bool,
    /// The record of the latest repeat that `again` made of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) repeated_as: Option<KeyId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) parent: Option<KeyId>,
    /// The parent's generation when this was claimed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) parent_generation: u32,
    /// How many of its parts are done, running or in doubt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) live_parts: u32,
    /// The events that can happen again and again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) tallies: BTreeMap<Event, Tally>,
    /// The operator's command that resolved it, so that its re-delivery is no error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) resolved_by: Option<Token>,
    /// Each worker's latest batch of notes, so that the re-delivery of one counts nothing twice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) noted_by: Vec<Token>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) settings: Option<Box<Settings>>,
}

impl Record {
    /// A record to which nothing has happened.
    pub(crate) fn blank(
        key: KeyId,
        kind: Kind,
        [namespace, tool]: [&str; 2],
        arguments: Stored,
        now: Timestamp,
    ) -> Self {
        Self {
            format: Format,
            key,
            version: 0,
            life: Life::UNTOUCHED,
            kind,
            namespace: namespace.to_owned(),
            tool: tool.to_owned(),
            origin: Origin::default(),
            arguments,
            runs: Runs::none(now),
            other_results: Vec::new(),
            created_at: now,
            changed_at: now,
            retention_secs: 0,
            window_secs: 0,
            expires_at: None,
            tombstone: false,
            position: None,
            shape: None,
            round: Round::default(),
            approval: Approval::default(),
            unwinding: None,
            passed_by: None,
            answered_turns: Vec::new(),
            has_run_target: false,
            repeated_as: None,
            parent: None,
            parent_generation: 0,
            live_parts: 0,
            tallies: BTreeMap::new(),
            resolved_by: None,
            noted_by: Vec::new(),
            settings: None,
        }
    }

    /// One that stands for no call.
    pub(crate) fn bookkeeping(key: KeyId, kind: Kind, namespace: &str, now: Timestamp) -> Self {
        Self::blank(key, kind, [namespace, ""], Stored::plain(Json::null(), Digest([0; _])), now)
    }

    /// The record's name.
    pub fn key(&self) -> KeyId {
        self.key
    }

    /// Where the intent stands.
    pub fn state(&self) -> State {
        self.life.state()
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

    /// Whether any of those is secret.
    pub fn has_secrets(&self) -> bool {
        !self.arguments.secret.is_empty()
    }

    /// The value that was given to [`Key::business`](crate::Key::business).
    pub fn business_key(&self) -> Option<&Json> {
        self.arguments.business_value.as_ref()
    }

    /// Whether it has a business key, given whole or as key arguments. Only that can be reopened.
    pub fn has_business_key(&self) -> bool {
        self.kind == Kind::Business
    }

    /// The stored result.
    pub fn result(&self) -> Option<&Json> {
        match &self.life {
            Life::Done { result, .. } => result.as_ref(),
            _ => None,
        }
    }

    /// What its further successes returned, if it [succeeded twice](Record::has_succeeded_twice). A
    /// result of over 2 KiB is given as a string that holds its start.
    pub fn other_results(&self) -> &[Json] {
        &self.other_results
    }

    /// The error that ended the latest run.
    pub fn failure(&self) -> Option<&Failure> {
        match &self.life {
            Life::Unknown { failure, .. }
            | Life::Failed { failure, .. }
            | Life::Rejected { failure, .. }
            | Life::NotApplied { failure, .. } => failure.as_ref(),
            _ => None,
        }
    }

    /// The key that the tool sends to its provider.
    pub fn provider_key(&self) -> String {
        self.key.provider_key(self.runs.generation)
    }

    /// Which of its provider keys, past or present, `provider_key` is.
    pub(crate) fn generation_of(&self, provider_key: &str) -> Option<u32> {
        (0..=self.runs.generation)
            .find(|generation| self.key.provider_key(*generation) == provider_key)
    }

    /// How many runs were started.
    pub fn runs(&self) -> u32 {
        self.runs.count
    }

    /// How many calls got its outcome without running.
    pub fn replays(&self) -> u64 {
        self.times(Event::Replayed)
    }

    /// How often an event that can recur has happened to it. Its history may list fewer.
    pub(crate) fn times(&self, event: Event) -> u64 {
        self.tallies.get(&event).map_or(0, |tally| tally.total)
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
        self.life.doubt().map(|doubt| doubt.since)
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
        match self.life {
            Life::Attached { to } => Some(to),
            _ => None,
        }
    }

    /// If it awaits approval, the number of that request. Other arguments make another request.
    pub fn approval_request(&self) -> Option<u32> {
        (self.state() == State::AwaitingApproval).then_some(self.approval.requests)
    }

    /// Whether a person has approved its arguments.
    pub fn is_approved(&self) -> bool {
        self.approval.is_granted
    }

    /// Whether it has failed for good, and has parts that are still to be compensated.
    pub fn is_compensating(&self) -> bool {
        self.unwinding.is_some() && self.state().is_unresolved()
    }

    /// Whether its run has stopped to ask for input. The identical call goes on under its provider key.
    pub(crate) fn is_paused(&self) -> bool {
        self.state() == State::NotApplied
            && self.failure().is_some_and(|it| it.code.as_deref() == Some(super::INPUT_REQUIRED))
    }

    /// Whether it awaits approval or input, or has approval and has yet to take effect.
    pub(crate) fn is_queued(&self) -> bool {
        self.approval_request().is_some()
            || self.is_paused()
            || (self.is_approved() && self.state() == State::NotApplied)
    }

    /// Whether `reconcile` should ask about it at `now`.
    pub(crate) fn is_due_a_check(&self, now: Timestamp) -> bool {
        matches!(&self.life, Life::Unknown { doubt, inquiry: None, .. }
        if !doubt.is_disproved && self.unwinding.is_none() && doubt.check_at <= Some(now))
    }

    /// Whether it is a call's, and not only bookkeeping.
    pub(crate) fn is_call(&self) -> bool {
        !matches!(self.kind, Kind::Turn | Kind::Settings) && !self.is_pin()
    }

    /// For a store: whether it holds settings, which most commands read and few write.
    pub fn is_settings(&self) -> bool {
        self.kind == Kind::Settings
    }

    pub(crate) fn retention(&self) -> Duration {
        Duration::from_secs(self.retention_secs)
    }

    /// How long before `now` its last run ended.
    #[doc(hidden)]
    pub fn age(&self, now: Timestamp) -> Duration {
        now.since(self.runs.ended_at).unwrap_or_default()
    }

    pub(crate) fn is_leased_to(&self, token: Token) -> bool {
        self.life.lease().is_some_and(|lease| lease.token == token)
    }

    /// Whether `token` was granted one of the runs that the record remembers.
    pub(crate) fn was_run_by(&self, token: Token) -> bool {
        let Runs { latest, earlier, given_up, .. } = &self.runs;
        latest.is_some_and(|run| run.token == token)
            || earlier.contains(&token)
            || given_up.as_ref().is_some_and(|run| run.0 == token)
    }

    /// The latest run, if it is `token`'s, and neither it nor a person has said how it ended.
    pub(crate) fn open_run(&self, token: Token) -> Option<LatestRun> {
        let is_open = self.state().is_unresolved() || self.is_verified_absent();
        self.runs.latest.filter(|run| run.token == token && !run.reported && is_open)
    }

    /// Whether a provider has confirmed the effect of its present provider key.
    pub(crate) fn is_confirmed(&self) -> bool {
        self.runs.confirmed.contains(&self.runs.generation)
    }

    /// Whether the run of `token` may start a part. A webhook that says "done" does not end a run.
    pub(crate) fn admits_parts_of(&self, token: Token) -> bool {
        let is_latest = self.runs.latest.is_some_and(|run| run.token == token && !run.reported);
        let is_overtaken = self.is_confirmed() && matches!(self.life, Life::Done { by: None, .. });
        self.open_run(token).is_some() || (is_latest && is_overtaken)
    }

    /// The declaration under which its latest run was sent again.
    pub(crate) fn permit(&self) -> Option<Permit> {
        self.runs.latest?.permit
    }

    /// Whether it is `not_applied` on the word of `verify`.
    pub(crate) fn is_verified_absent(&self) -> bool {
        matches!(self.life, Life::NotApplied { is_verified: true, .. })
    }

    pub(crate) fn is_done_by(&self, token: Token) -> bool {
        matches!(self.life, Life::Done { by: Some(it), .. } if it == token)
    }

    /// Whether it was the command of `token` that showed a second effect.
    pub(crate) fn is_duplicated_by(&self, token: Token) -> bool {
        matches!(self.life, Life::Done { duplicated_by: Some(it), .. } if it == token)
    }

    /// Whether a run succeeded besides the one of `token`.
    pub(crate) fn has_success_besides(&self, token: Token) -> bool {
        matches!(self.life, Life::Done { by: Some(first), .. } if first != token)
            || self.is_duplicated_by(token)
    }

    /// Whether something may have happened, here or in a part.
    pub(crate) fn may_have_effect(&self) -> bool {
        matches!(self.state(), State::Pending | State::Unknown | State::Done | State::Partly)
            || self.live_parts > 0
    }

    pub(crate) fn has_arguments_of(&self, other: &Self) -> bool {
        self.arguments.fingerprint == other.arguments.fingerprint
    }

    pub(crate) fn shares_turn_with(&self, other: &Self) -> bool {
        (&self.origin.conversation, &self.origin.turn, &self.origin.lane, self.parent)
            == (&other.origin.conversation, &other.origin.turn, &other.origin.lane, other.parent)
    }

    /// The rule that a damaged record breaks, if any. It is checked on every read and write.
    pub(crate) fn broken_rule(&self) -> Option<&'static str> {
        if self.state().is_unresolved() && self.expires_at.is_some() {
            return Some("it is unresolved and expires");
        }
        let has_live_part =
            matches!(self.state(), State::NotApplied | State::Rejected) && self.live_parts > 0;
        has_live_part.then_some("it is not applied and a part is")
    }
}
