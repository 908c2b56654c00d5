//! Rounds: the successive intents of one business key, each with a record of its own.

use serde::{Deserialize, Serialize};

use super::Record;
use crate::base::{KeyId, Kind, Token, is_default};

/// Where a record stands among its key's rounds. Most keys have one, and this is its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Round {
    /// Absent from the first round, whose record has the key's own name.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) id: Option<RoundId>,
    /// On the first round: the number of the last that was opened.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) opened: u32,
    /// On the first round: the number of the one that answers a new call.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) standing: u32,
    /// The round that this call undoes.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) undoes: Option<RoundId>,
    /// The latest call that set out to undo this one.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) undoing: Option<KeyId>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) undone: Option<Undone>,
    /// On a part that names a compensation: the business keys that were done inside it.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) inner: Option<Vec<KeyId>>,
    /// The operator's command that let the key run again.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) reopened_by: Option<Token>,
    /// The partly done round whose remainder this is.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) completes: Option<u32>,
    /// On a partly done step key, which has no rounds: the call for its remainder.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) completed_by: Option<KeyId>,
}

/// One round of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RoundId {
    pub(crate) root: KeyId,
    pub(crate) number: u32,
}

/// What took an effect back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Undone {
    ByTool,
    ByCompensation,
}

/// How far an attempt has followed one key's rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// It knows that the rounds before this one were rejected or undone.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: u32,
    /// The latest round that it knows to have been done.
    #[serde(skip_serializing_if = "is_default")]
    pub done: Option<u32>,
}

impl Progress {
    /// What both know.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self { ended: self.ended.max(other.ended), done: self.done.max(other.done) }
    }
}

impl RoundId {
    pub(crate) fn key(self) -> KeyId {
        match self.number {
            0 => self.root,
            number => KeyId::of("round", &[self.root.as_bytes(), number.to_string().as_bytes()]),
        }
    }

    pub(crate) fn numbered(self, number: u32) -> Self {
        Self { number, ..self }
    }
}

impl Record {
    /// Which of its key's rounds it is, from 0. A rejection, an undoing or a reopening ends a round.
    pub fn round(&self) -> u32 {
        self.round_id().number
    }

    /// Whether a later call has taken its effect back.
    pub fn is_undone(&self) -> bool {
        self.round.undone.is_some()
    }

    /// Whether an operator has let its key run again.
    pub fn is_reopened(&self) -> bool {
        self.round.reopened_by.is_some()
    }

    /// The record whose effect this call takes back.
    pub fn undoes(&self) -> Option<KeyId> {
        self.round.undoes.map(RoundId::key)
    }

    pub(crate) fn round_id(&self) -> RoundId {
        self.round.id.unwrap_or(RoundId { root: self.key, number: 0 })
    }

    /// Whether it only leads a turn to one of the rounds, and is no call of its own.
    pub(crate) fn is_pin(&self) -> bool {
        self.key != self.round_id().key()
    }

    pub(crate) fn is_compensation(&self) -> bool {
        self.kind == Kind::Part && self.round.undoes.is_some()
    }

    /// Whether it keeps its parent from having had no effect.
    pub(crate) fn is_live_part(&self) -> bool {
        let cancels_out = self.round.undone == Some(Undone::ByCompensation)
            || (self.is_compensation() && !self.state().is_unresolved());
        self.may_have_effect() && !cancels_out
    }
}
