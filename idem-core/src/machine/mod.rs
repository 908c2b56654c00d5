//! Every decision that idem makes. Nothing here touches a runtime, a clock or a database.

mod answer;
mod begin;
mod bounds;
mod claim;
mod deploy;
mod ending;
mod former;
mod links;
mod meet;
mod notes;
mod operator;
mod payloads;
#[cfg(test)]
mod properties;
mod repeats;
mod restored;
mod retention;
mod ripple;
mod rounds;
mod sight;
mod survey;
mod transition;
mod turns;
mod txn;
mod vault;
mod view;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{KeyId, Numbers, Timestamp, Token, is_default};
use crate::model::{
    Count, Damage, Obstacle, Origin, Record, Settings, State, StoreError, Trail, Unwinding, Vault,
};
pub(crate) use begin::{Begin, Begun, Heard, Parent, Placed};
pub(crate) use bounds::MAX_STEP_CALLS;
pub(crate) use ending::{End, Ending, Finding};
pub(crate) use former::Find;
pub(crate) use notes::{Note, Noted};
pub(crate) use operator::Ruling;
pub(crate) use repeats::Recall;
pub(crate) use restored::Mark;
pub(crate) use retention::BATCH as ERASED_AT_ONCE;
pub use retention::Removed;
pub(crate) use sight::{Sight, Stamped};
pub(crate) use survey::{Cleared, Rival};
use transition::{Change, transition};
pub(crate) use turns::Enter;
use txn::Txn;
pub(crate) use vault::{Reseal, Swap};
pub use view::{View, Write};

/// A record that others are attached to can turn out not applied, and attach in its turn. Such chains
/// are short; the bound only keeps a damaged ledger from looping.
pub(crate) const MAX_LINKS: usize = 1000;

/// One atomic operation on a ledger. It is opaque to a store, which passes it a [`View`] and
/// commits what it decides. It serialises, so a store can also forward it to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub(crate) namespace: Arc<str>,
    pub(crate) origin: Arc<Origin>,
    pub(crate) op: Op,
    /// The id of the key under which its payloads are, or 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) sealed_with: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Op {
    Read {
        key: KeyId,
        #[serde(default, skip_serializing_if = "is_default")]
        is_outline: bool,
    },
    Enter(Arc<Enter>),
    Recall(Arc<Recall>),
    Find(Arc<Find>),
    Begin(Arc<Begin>),
    Renew {
        key: KeyId,
        token: Token,
        lease: Duration,
        /// The claim came late, and its tool has yet to start.
        #[serde(default, skip_serializing_if = "is_default")]
        is_unstarted: bool,
    },
    End {
        key: KeyId,
        token: Token,
        end: End,
    },
    /// `reconcile` asks for the right to verify.
    Check {
        key: KeyId,
        token: Token,
        lease: Duration,
    },
    /// What `verify` said, when no call is left to act on it.
    Answer {
        key: KeyId,
        token: Token,
        finding: Finding,
        /// From when "did not happen" is believed, if it can be.
        #[serde(default, skip_serializing_if = "is_default")]
        believable_at: Option<Timestamp>,
    },
    Unwind {
        key: KeyId,
        token: Token,
        unwinding: Unwinding,
    },
    Confirm {
        key: KeyId,
        token: Token,
        generation: u32,
        ending: Ending,
    },
    Withdraw {
        key: KeyId,
        token: Token,
    },
    /// A relay has sent these records' outcomes.
    Send {
        keys: Vec<KeyId>,
    },
    /// A relay's client gave up on a reply that had been reported as delivered.
    Retract {
        key: KeyId,
    },
    Note {
        token: Token,
        notes: Vec<(KeyId, Vec<Note>)>,
        /// Records whose outcome a model has seen, each with that outcome.
        receipts: Vec<(KeyId, State)>,
    },
    Rule {
        key: KeyId,
        token: Token,
        ruling: Ruling,
        by: String,
        reason: String,
    },
    Erase {
        conversation: String,
        after: Option<Vec<u8>>,
    },
    /// Erases these, as far as they are resolved.
    EraseRecords {
        keys: Vec<KeyId>,
    },
    Sweep,
    EraseDamaged {
        key: KeyId,
    },
    /// Ends an erasure, or a change of key.
    Scrub,
    /// Asks for the salt, and offers one in case there is none. Whoever has the key answers in clear.
    Salt(Option<Vault>),
    /// Asks for the vault as it is stored.
    Vault(Option<Swap>),
    Reseal(Arc<Reseal>),
    Mark(Mark),
}

/// Who may send a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Authority {
    /// Anyone who may make calls in the command's namespace.
    Agent,
    /// An operator of that namespace.
    Operator,
    /// The store's owner: the command reaches every namespace.
    Owner,
}

/// What a command wants done.
#[derive(Debug)]
#[non_exhaustive]
pub struct Decision {
    /// To be committed together. With none, the store need not write or sync.
    pub writes: Vec<Write>,
    /// To be added to the sums in that commit, by a store that has [`counts`](crate::store::Store::counts).
    pub counts: Vec<Count>,
    /// To be returned once they are.
    pub reply: Reply,
}

/// A command's answer, opaque to a store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply(pub(crate) Answer);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    /// What a call gets, and the store's time.
    Begun(Begun, Timestamp),
    Entered(Trail),
    Recalled(Vec<Numbers>),
    /// The record that the command was about, afterwards. Only a read promises it whole.
    Record(Option<Arc<Record>>),
    Unresolvable(Arc<Record>, Obstacle),
    Settings(Option<Settings>),

    /// One batch, and where the next one starts if there may be more.
    Removed {
        removed: Removed,
        next: Option<Vec<u8>>,
        damaged: Vec<Damage>,
    },
}

impl Command {
    pub(crate) fn new(namespace: Arc<str>, origin: Arc<Origin>, op: Op) -> Self {
        Self { namespace, origin, op, sealed_with: 0 }
    }

    /// For a store that finds itself opening a backup, which has every call up to `taken_at`.
    #[doc(hidden)]
    pub fn mark_restored(taken_at: Option<Timestamp>) -> Self {
        Self::new("default".into(), Arc::default(), Op::Mark(Mark::Set { taken_at }))
    }

    /// Decides what to write and what to answer. It is pure, so a store may call it again with a
    /// fresher view.
    pub fn decide(&self, view: &mut dyn View) -> Result<Decision, StoreError> {
        let mut txn = Txn::new(view, &self.namespace, &self.origin);
        match &self.op {
            Op::Begin(call) => vault::check(&mut txn, self.sealed_with, Some(call))?,
            // A run's report is taken as it comes, since its outcome matters more.
            Op::Check { .. } | Op::Confirm { .. } | Op::Rule { .. } | Op::Reseal(_) => {
                vault::check(&mut txn, self.sealed_with, None)?
            }
            _ => {}
        }
        let answer = match &self.op {
            &Op::Read { key, is_outline } => Answer::Record(match txn.get(key)? {
                Some(record) if record.is_settings() => None,
                Some(record) if is_outline => Some(as_of(record.outline(), txn.now)),
                Some(record) => Some(as_of(txn.whole(record)?, txn.now)),
                None => None,
            }),
            Op::Enter(enter) => Answer::Entered(enter.decide(&mut txn)?),
            Op::Recall(recall) => Answer::Recalled(recall.decide(&mut txn)?),
            Op::Find(find) => Answer::Record(find.decide(&mut txn)?.map(|it| it.outline())),
            Op::Begin(begin) => Answer::Begun(begin.decide(&mut txn)?, txn.now),
            &Op::Renew { key, token, lease, is_unstarted } => {
                // Once it was found absent it has held nothing, so another call may have taken its place.
                match txn.get(key)?.filter(|it| is_unstarted && it.is_verified_absent()) {
                    Some(given_up) => Answer::Record(Some(given_up)),
                    None => change(&mut txn, key, token, Change::Renew { token, lease })?,
                }
            }
            &Op::End { key, token, ref end } => {
                match change(&mut txn, key, token, Change::End { token, end: end.clone() })? {
                    // The provider's word has outranked the run's error, and its caller wants the result.
                    Answer::Record(Some(record))
                        if record.is_confirmed() && (end.is_error || !end.ending.is_success()) =>
                    {
                        Answer::Record(Some(txn.whole(record)?))
                    }
                    Answer::Record(Some(record)) if txn.has_found_duplicate => Answer::Record(
                        Some(operator::mark_duplicate(&mut txn, record, token, &end.ending)?),
                    ),
                    answer => answer,
                }
            }
            &Op::Check { key, token, lease } => {
                let record = txn
                    .current(key)?
                    .map(|it| txn.apply(it, Change::Check { token, lease }))
                    .transpose()?;
                Answer::Record(
                    record
                        .filter(|it| it.is_leased_to(token))
                        .map(|it| txn.whole(it))
                        .transpose()?,
                )
            }
            &Op::Answer { key, token, ref finding, believable_at } => {
                let answer = Change::Answer { token, finding: finding.clone(), believable_at };
                let record = txn.get(key)?;
                Answer::Record(record.map(|record| txn.announce(record, answer)).transpose()?)
            }
            &Op::Unwind { key, token, ref unwinding } => change(
                &mut txn,
                key,
                token,
                Change::Unwind { token, unwinding: unwinding.clone() },
            )?,
            &Op::Confirm { key, token, generation, ref ending } => {
                operator::confirm(&mut txn, (key, token), generation, ending)?
            }
            &Op::Withdraw { key, token } => {
                change(&mut txn, key, token, Change::Withdraw { token })?
            }
            Op::Send { keys } => notes::send(&mut txn, keys).map(|()| Answer::Record(None))?,
            &Op::Retract { key } => {
                txn.get(key)?.map(|record| txn.apply(record, Change::Retract)).transpose()?;
                Answer::Record(None)
            }
            Op::Note { token, notes, receipts } => {
                notes::record(&mut txn, *token, notes, receipts)?;
                Answer::Record(None)
            }
            Op::Rule { key, token, ruling, by, reason } => {
                // Noticing a lapsed lease is not the operator's doing.
                txn.current(*key)?;
                txn.operator = Some(by);
                operator::rule(&mut txn, (*key, *token), ruling, reason)?
            }
            Op::Erase { conversation, after } => {
                retention::erase(&mut txn, conversation, after.as_deref())?
            }
            Op::EraseRecords { keys } => retention::erase_records(&mut txn, keys)?,
            Op::Salt(fresh) => {
                let swap = fresh.clone().map(|new| Swap { old: None, new });
                Answer::Settings(vault::swap(&mut txn, swap.as_ref())?)
            }
            Op::Vault(swap) => Answer::Settings(vault::swap(&mut txn, swap.as_ref())?),
            Op::Reseal(reseal) => Answer::Record(reseal.decide(&mut txn)?),
            Op::Mark(mark) => Answer::Settings(mark.decide(&mut txn)?),
            Op::Scrub => Answer::Record(None),
            Op::Sweep => retention::sweep(&mut txn)?,
            Op::EraseDamaged { key } => retention::erase_damaged(&mut txn, *key)?,
        };
        Ok(txn.decision(Reply(answer)))
    }

    /// Whether the command often decides to write nothing, as a replay does. A store may try such a
    /// command on a snapshot first, without waiting for other writers.
    pub fn may_only_read(&self) -> bool {
        matches!(self.op, Op::Read { .. } | Op::Recall(_) | Op::Find(_) | Op::Begin(_))
            || matches!(self.op, Op::Salt(_) | Op::Vault(None) | Op::Mark(Mark::Read))
    }

    /// For a call, the key of its record. Without that record it will seldom only read.
    pub fn call_key(&self) -> Option<KeyId> {
        let Op::Begin(begin) = &self.op else { return None };
        Some(begin.key(&self.namespace))
    }

    /// Whether it asks the store to get rid of any old copy of what was erased or encrypted before it. It
    /// decides nothing, and a store that keeps no such copies need not know.
    pub fn scrubs(&self) -> bool {
        self.op == Op::Scrub
    }

    /// Whether the commit must be synced before the reply. Notes and receipts need no sync of their
    /// own: one that a power cut loses costs a line of history or a hold, and never an effect. Nor
    /// does a turn's number, since the claim that follows it is synced.
    pub fn needs_sync(&self) -> bool {
        !matches!(self.op, Op::Note { .. } | Op::Send { .. } | Op::Enter(_))
    }

    /// The namespace that the command is confined to, unless it needs [`Authority::Owner`].
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Who may send it.
    pub fn authority(&self) -> Authority {
        match &self.op {
            // Nobody can tell whose a damaged record is.
            Op::Sweep | Op::EraseDamaged { .. } | Op::Mark(Mark::Set { .. } | Mark::Lift) => {
                Authority::Owner
            }
            Op::Scrub
            | Op::Rule { .. }
            | Op::Erase { .. }
            | Op::EraseRecords { .. }
            | Op::Reseal(_) => Authority::Operator,
            Op::Vault(Some(Swap { old: Some(old), .. })) if old.key_id != 0 => Authority::Operator,
            _ => Authority::Agent,
        }
    }
}

/// Applies a claim's `change` to its record, to which the call's `key` may be only a link, or the
/// first of several rounds.
fn change(
    txn: &mut Txn<'_>,
    key: KeyId,
    token: Token,
    change: Change,
) -> Result<Answer, StoreError> {
    let is_claims = |record: &Record| record.was_run_by(token) || record.is_leased_to(token);
    let mut record = txn.follow(key, is_claims)?;
    if let Some(first) = txn.get(key)?.filter(|it| it.round.standing > 0)
        && record.as_deref().is_none_or(|it| !is_claims(it))
    {
        record = txn.follow(first.round_id().numbered(first.round.standing).key(), is_claims)?;
    }
    Ok(Answer::Record(record.map(|record| txn.apply(record, change)).transpose()?))
}

/// The record as the next call would find it: unknown, if its lease has lapsed.
pub(crate) fn as_of(record: Arc<Record>, now: Timestamp) -> Arc<Record> {
    transition(&record, Change::Lapse, now).map_or(record, |lapsed| Arc::new(lapsed.record))
}
