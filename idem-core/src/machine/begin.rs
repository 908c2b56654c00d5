//! A call as the store is asked it, what it can be told, and how it finds its record.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::answer::Call;
use super::ending::Finding;
use super::repeats::first_unread;
use super::rounds::standing;
use super::sight::Sight;
use super::survey::{Cleared, Rival};
use super::transition::Change;
use super::txn::Txn;
use crate::base::{Digest, KeyId, Kind, Recipe, Timestamp, Token, is_default};
use crate::model::{Origin, Permit, Policy, Record, Replan, StoreError, StoreErrorKind, Stored};

/// A call, with all that its attempt knows.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Begin {
    pub(crate) token: Token,
    pub(crate) tool: String,
    pub(crate) recipe: Recipe,
    pub(crate) again: Option<String>,
    pub(crate) arguments: Stored,
    pub(crate) parent: Option<Parent>,
    pub(crate) policy: Policy,
    pub(crate) lease: Duration,
    pub(crate) settle: Duration,
    pub(crate) retention: Duration,
    pub(crate) window: Duration,
    /// Present for a call in a turn or in a tool's body, unless it is a part.
    pub(crate) sight: Option<Sight>,
    /// For an undoing, its key's value with `12` for `"12"`, or the reverse.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) respellings: Vec<Digest>,
    /// For a compensation, the part that it takes back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) compensates: Option<KeyId>,
    /// It names a compensation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_compensable: bool,
    /// The id of the salt that is in its hashes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) keyed_with: Option<u32>,
    /// It only stands in for the guard of the tool itself, which is yet to be asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_provisional: bool,
    /// The record whose run it has waited for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) awaited: Option<KeyId>,
    /// What this call's `verify` last said.
    pub(crate) answer: Option<Heard>,
    /// Whether it will still verify a record that holds it.
    pub(crate) verifies_rivals: bool,
}

/// A verdict.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Heard {
    /// Its inquiry's. A command that is sent twice may open two under one token.
    pub(crate) token: Token,
    /// The record that it is about. A client that verifies only its own calls need not say.
    pub(crate) about: Option<KeyId>,
    pub(crate) finding: Finding,
}

/// The run in whose body a call is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Parent {
    pub(crate) key: KeyId,
    pub(crate) token: Token,
}

/// A record, and its position on the caller's shelf if it has one there.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Placed {
    pub(crate) record: Arc<Record>,
    pub(crate) position: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Begun {
    Run(Placed, Cleared),
    /// Ask the provider about this record, which is the call's own or only in its way.
    Verify {
        placed: Placed,
        is_own: bool,
    },
    /// It is done, partly done, failed or rejected.
    Settled(Placed),
    /// This record awaits approval, has been undone, or is a parent that is being compensated.
    Barred(Arc<Record>),
    Wait(Placed),
    /// If `verify` said "did not", that would be believed after `settles_in`.
    Unknown {
        placed: Placed,
        settles_in: Option<Duration>,
    },
    Conflict(Arc<Record>),
    /// The call that it is to undo has a number where its own key has text, or the reverse.
    Respelt,
    /// An identical call of this turn, with this number, has a record that the attempt has not seen.
    Twin {
        via: KeyId,
        occurrence: u64,
    },
    /// The stamps have the result of the call with this number. The one with `next` they have not.
    Taken {
        next: u64,
    },
    /// Its verdict has moved a record on the shelf, where only the next command's scans will find it.
    Moved,
    /// The outlines of what is in the call's way.
    Rivals {
        rivals: Vec<Rival>,
        has_more: bool,
    },
    /// The run in whose body the call was made has ended.
    Fenced,
    /// This very claim has had its run.
    Spent,
}

impl Begin {
    pub(crate) fn key(&self, namespace: &str) -> KeyId {
        let key = self.recipe.id(namespace, &self.tool);
        self.again.as_ref().map_or(key, |label| key.again(label))
    }

    /// Whether the run that `record` has granted is a re-send that would now come too late.
    pub(crate) fn has_missed_window(&self, record: &Record, now: Timestamp) -> bool {
        record.permit() == Some(Permit::ProviderDedupes) && !self.provider_remembers(record, now)
    }

    pub(super) fn has_shelf(&self) -> bool {
        self.meets_earlier_calls() && self.policy.replan != Replan::Run
    }

    pub(crate) fn meets_earlier_calls(&self) -> bool {
        self.sight.is_some() && self.recipe.kind() != Kind::Business
    }

    pub(super) fn decide(&self, txn: &mut Txn<'_>) -> Result<Begun, StoreError> {
        let mut caller = self.blank(txn)?;

        if self.hear_first(txn, caller.key)? {
            return Ok(Begun::Moved);
        }
        if self.is_respelt(txn)? {
            return Ok(Begun::Respelt);
        }
        let mut choice = self.choose_round(txn, &caller)?;
        if let Some(refusal) = choice.refusal.take() {
            return Ok(refusal);
        }
        choice.enter(&mut caller);
        let mut call = Call { begin: self, caller, link: None };
        let begun = self.decide_round(txn, &mut call)?;
        choice.keep(txn, self, &call.caller)?;
        Ok(begun)
    }

    fn decide_round(&self, txn: &mut Txn<'_>, call: &mut Call<'_>) -> Result<Begun, StoreError> {
        if let Some(next) = self.next_unread(txn)? {
            return Ok(Begun::Taken { next });
        }
        let key = call.caller.key;
        // A second run's end would be taken for the first's, whose record has become a link.
        let claimed = txn.follow(key, |link| link.was_run_by(self.token))?;
        if claimed.is_some_and(|it| it.attached_to().is_some()) {
            return Ok(Begun::Spent);
        }
        let record = txn.behind(key)?.map(|record| self.hear(txn, record)).transpose()?;
        let Some(record) = record.map(|record| call.forget_stale_failure(record)) else {
            return call.start(txn, Arc::new(call.caller.clone()));
        };
        call.link = match txn.get(key)?.filter(|own| own.key != record.key) {
            Some(link) if link.shares_turn_with(&call.caller) => Some(link),
            elsewhere => call.revisit(txn, &record)?.or(elsewhere),
        };
        let record =
            txn.get(record.key)?.filter(|it| it.version > record.version).unwrap_or(record);
        call.answer(txn, record)
    }

    /// A later number for the call, if the stamps have its own number's result.
    fn next_unread(&self, txn: &mut Txn<'_>) -> Result<Option<u64>, StoreError> {
        let stamped = self.sight.as_ref().and_then(|sight| sight.stamped.as_ref());
        let Some((stamped, own)) = stamped.zip(self.recipe.occurrence()) else { return Ok(None) };
        let next = first_unread(txn, stamped, (&self.tool, &self.recipe), own)?;
        Ok((next != own).then_some(next))
    }

    /// A verdict comes first, since it may end a round of the key `own`, or settle a rival. Returns
    /// whether it has moved that rival.
    fn hear_first(&self, txn: &mut Txn<'_>, own: KeyId) -> Result<bool, StoreError> {
        let Some(heard) = &self.answer else { return Ok(false) };
        if let Some((_, record)) = standing(txn, own)? {
            self.hear(txn, record)?;
        }
        if let Some(other) = heard.about.map(|key| txn.get(key)).transpose()?.flatten()
            && let Some(verdict) = self.verdict_on(&other)
        {
            let position = other.position;
            return Ok(txn.announce(other, verdict)?.position != position);
        }
        Ok(false)
    }

    /// `record`, after what this call's `verify` has said, if that was about it.
    pub(super) fn hear(
        &self,
        txn: &mut Txn<'_>,
        record: Arc<Record>,
    ) -> Result<Arc<Record>, StoreError> {
        match self.verdict_on(&record) {
            Some(verdict) => txn.apply(record, verdict),
            None => Ok(record),
        }
    }

    fn verdict_on(&self, record: &Record) -> Option<Change> {
        let Heard { token, finding, .. } =
            self.answer.clone().filter(|_| self.has_asked_about(record))?;
        let believable_at = Some(record.believable_at(self.settle, self.lease));
        Some(Change::Answer { token, finding: self.storable(finding, record), believable_at })
    }

    /// What `verify` found of `record`, less what could have a secret in it that this call does not know.
    pub(crate) fn storable(&self, finding: Finding, record: &Record) -> Finding {
        let (ours, theirs) = (&self.arguments, &record.arguments);
        let knows_secrets = ours.fingerprint == theirs.fingerprint
            || theirs.secret.iter().all(|name| theirs.ignored.contains(name))
            || (ours.secrets_hash.is_some() && ours.secrets_hash == theirs.secrets_hash);
        match finding {
            Finding::Happened(_) if !knows_secrets => Finding::HappenedWithoutResult,
            Finding::CannotTell(_) if !knows_secrets => Finding::CannotTell(None),
            finding => finding,
        }
    }

    /// Whether `record` is in doubt although this call has asked `verify` about it.
    pub(super) fn has_asked_about(&self, record: &Record) -> bool {
        let asked = self.answer.as_ref().zip(record.life.doubt());
        asked.is_some_and(|(heard, doubt)| {
            doubt.inquirers.contains(&heard.token)
                && heard.about.is_none_or(|key| key == record.key)
        })
    }

    pub(super) fn provider_remembers(&self, record: &Record, now: Timestamp) -> bool {
        let known = self.policy.provider_dedupes.zip(now.since(record.runs.first_at));
        // The request has to arrive inside the window, and not only leave in it.
        known.is_some_and(|(window, age)| age < window - self.lease.min(window / 100))
    }

    /// The record of this call before anything has happened to it.
    fn blank(&self, txn: &mut Txn<'_>) -> Result<Record, StoreError> {
        let (key, kind, names) =
            (self.key(txn.namespace), self.recipe.kind(), [txn.namespace, &self.tool]);
        let mut blank = Record::blank(key, kind, names, self.arguments.clone(), txn.now);
        blank.origin = txn.origin.clone();
        let seconds =
            |span: Duration| span.as_secs().saturating_add(u64::from(span.subsec_nanos() > 0));
        blank.retention_secs = seconds(self.retention);
        if kind == Kind::Business && self.sight.is_some() {
            let names = Vec::from_iter(self.arguments.keys.iter().map(String::as_bytes));
            blank.shape = Some(u16::from_be_bytes(Digest::of_fields("shape", &names).prefix()));
        }
        blank.window_secs = if self.meets_earlier_calls() { seconds(self.window) } else { 0 };
        blank.parent = self.parent.map(|parent| parent.key).filter(|parent| *parent != key);
        let parent = self.recipe.parent().or(self.parent.map(|parent| parent.key));
        if let Some(parent) = parent.filter(|_| kind != Kind::Business) {
            let message = "the call that this one is a part of is no longer in the ledger";
            let parent =
                txn.get(parent)?.ok_or_else(|| StoreError::new(StoreErrorKind::Denied, message))?;
            // A parent may be resumed from another turn, and its parts must stay on one shelf.
            let Origin { conversation, turn, lane, .. } = parent.origin.clone();
            blank.origin = Origin { conversation, turn, lane, ..blank.origin };
            blank.parent_generation = parent.runs.generation;
        }
        Ok(blank)
    }
}
