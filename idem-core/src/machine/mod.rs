//! Every decision that idem makes. Nothing here touches a runtime, a clock or a database.

mod begin;
mod bounds;
mod holds;
mod notes;
mod orphans;
#[cfg(test)]
mod properties;
mod retention;
mod transition;
mod txn;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Obstacle;
use crate::key::{KeyId, Token};
use crate::record::{Origin, Record, is_default};
use crate::store::{StoreError, View, Write};
use crate::time::Timestamp;
pub(crate) use begin::{Begin, Begun, Placed};
pub(crate) use holds::{Rival, Sight};
pub(crate) use notes::{Note, Noted};
pub use retention::Removed;
use transition::{Change, obstacle, transition};
pub(crate) use transition::{Ending, Finding};
use txn::Txn;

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Op {
    Read {
        key: KeyId,
    },
    Begin(Arc<Begin>),
    Renew {
        key: KeyId,
        token: Token,
        lease: Duration,
    },
    End {
        key: KeyId,
        token: Token,
        ending: Ending,
        delivered: bool,
    },
    Answer {
        key: KeyId,
        token: Token,
        finding: Finding,
        delivered: bool,
    },
    Withdraw {
        key: KeyId,
        token: Token,
    },
    Deliver {
        key: KeyId,
        delivered: bool,
        /// Set for a caller that was cancelled: a retry may have returned the outcome in its place.
        #[serde(default, skip_serializing_if = "is_default")]
        unless_replayed: bool,
    },
    Note {
        token: Token,
        notes: Vec<(KeyId, Vec<Note>)>,
    },
    Resolve {
        key: KeyId,
        token: Token,
        ending: Ending,
        runs: u32,
        by: String,
        reason: String,
    },
    Erase {
        conversation: String,
        after: Option<Vec<u8>>,
    },
    Sweep,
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
    /// To be returned once they are.
    pub reply: Reply,
}

/// A command's answer, opaque to a store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply(pub(crate) Answer);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Begun(Begun),
    /// The record that the command was about, afterwards.
    Record(Option<Arc<Record>>),
    Unresolvable(Arc<Record>, Obstacle),
    /// One batch, and where the next one starts if there may be more.
    Removed(Removed, Option<Vec<u8>>),
}

impl Command {
    /// Decides what to write and what to answer. It is pure, so a store may call it again with a
    /// fresher view.
    pub fn decide(&self, view: &mut dyn View) -> Result<Decision, StoreError> {
        let mut txn = Txn::new(view, &self.namespace, &self.origin);
        let answer = match &self.op {
            Op::Read { key } => Answer::Record(txn.get(*key)?.map(|record| as_of(record, txn.now))),
            Op::Begin(begin) => Answer::Begun(begin.decide(&mut txn)?),
            &Op::Renew { key, token, lease } => {
                change(&mut txn, key, Change::Renew { token, lease })?
            }
            &Op::End { key, token, ref ending, delivered } => {
                change(&mut txn, key, Change::End { token, ending: ending.clone(), delivered })?
            }
            &Op::Answer { key, token, ref finding, delivered } => change(
                &mut txn,
                key,
                Change::Answer { token, finding: finding.clone(), delivered },
            )?,
            &Op::Withdraw { key, token } => {
                let key = txn.followed(key)?;
                change(&mut txn, key, Change::Withdraw { token })?
            }
            &Op::Deliver { key, delivered, unless_replayed } => match txn.get(key)? {
                Some(record) if unless_replayed && record.replays() > 0 => {
                    Answer::Record(Some(record))
                }
                _ => change(&mut txn, key, Change::Deliver { delivered })?,
            },
            Op::Note { token, notes } => {
                notes
                    .iter()
                    .try_for_each(|(key, notes)| notes::record(&mut txn, *key, notes, *token))?;
                Answer::Record(None)
            }
            Op::Resolve { key, token, ending, runs, by, reason } => {
                let record = txn.current(*key)?;
                txn.operator = Some(by);
                resolve(&mut txn, record, *token, ending, *runs, reason)?
            }
            Op::Erase { conversation, after } => {
                retention::erase(&mut txn, conversation, after.as_deref())?
            }
            Op::Sweep => retention::sweep(&mut txn)?,
        };
        Ok(txn.decision(Reply(answer)))
    }

    /// Whether the command often decides to write nothing, as a replay does. A store may try such a
    /// command on a snapshot first, without waiting for other writers.
    pub fn may_only_read(&self) -> bool {
        matches!(self.op, Op::Read { .. } | Op::Begin(_))
    }

    /// The namespace that the command is confined to, unless it needs [`Authority::Owner`].
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Who may send it.
    pub fn authority(&self) -> Authority {
        match self.op {
            Op::Sweep => Authority::Owner,
            Op::Resolve { .. } | Op::Erase { .. } => Authority::Operator,
            _ => Authority::Agent,
        }
    }
}

fn change(txn: &mut Txn<'_>, key: KeyId, change: Change) -> Result<Answer, StoreError> {
    Ok(Answer::Record(txn.get(key)?.map(|record| txn.apply(record, change)).transpose()?))
}

fn resolve(
    txn: &mut Txn<'_>,
    record: Option<Arc<Record>>,
    token: Token,
    ending: &Ending,
    runs: u32,
    reason: &str,
) -> Result<Answer, StoreError> {
    let Some(record) = record.clone().filter(|record| record.resolved_by != Some(token)) else {
        return Ok(Answer::Record(record));
    };
    if let Some(obstacle) = obstacle(&record, ending, runs) {
        return Ok(Answer::Unresolvable(record, obstacle));
    }
    let change = Change::Resolve { ending: ending.clone(), runs, reason: reason.to_owned() };
    let record = Arc::new(Record { resolved_by: Some(token), ..Arc::unwrap_or_clone(record) });
    Ok(Answer::Record(Some(txn.apply(record, change)?)))
}

/// The record as the next call would find it: unknown, if its lease has lapsed.
pub(crate) fn as_of(record: Arc<Record>, now: Timestamp) -> Arc<Record> {
    transition(&record, Change::Lapse, now).map_or(record, |lapsed| Arc::new(lapsed.record))
}
