//! What a call tells the store that its model has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::meet::Seen;
use crate::base::{Digest, KeyId, Numbers, is_default};
use crate::model::{Progress, Read, Record, Short, State, short};

/// What a call's attempt and process know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sight {
    /// Positions on the call's shelf that the model has seen, or that are empty for good.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) seen: Numbers,
    /// The positions of the step's own calls.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) step: Numbers,
    /// The keys of results that the model saw, and the [marks](Record::mention) of what else it was
    /// shown.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) marks: Arc<BTreeSet<KeyId>>,
    /// Records that the host says may hold nothing, by key or by mark.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) released: Arc<BTreeSet<KeyId>>,
    /// Records in doubt that the model may decide on, each with its count of runs.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) doubts: Arc<BTreeMap<KeyId, u32>>,
    /// The step's other calls. One that has its hash of arguments here comes before this call, for
    /// a record that would answer it.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) siblings: BTreeMap<KeyId, Option<Digest>>,
    /// Records whose receipts this process has yet to write.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) delivered: BTreeSet<KeyId>,
    /// Records whose outcomes it has sent to a client, and has yet to mark so.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) sent: BTreeSet<KeyId>,
    /// Records whose receipts it has yet to take back.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) retracted: BTreeSet<KeyId>,
    /// For a relay that has only just started, how long ago that was.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) uptime: Option<Duration>,
    /// How far the attempt has followed the rounds of the call's key.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) own: Progress,
    /// The same for that key under the tool that the call undoes.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) undone_tool: Progress,
    /// Present if the attempt is known from stamps.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) stamped: Option<Stamped>,
    /// The tool is blocked, so that nothing the model has read lets a call pass.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_blocked: bool,
}

/// What the stamps say of the call's tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamped {
    /// On the call's own shelf.
    pub(crate) own: Read,
    /// By number, on the shelves of the turns that are not `cleared`.
    pub(crate) others: BTreeMap<u64, Numbers>,
    pub(crate) cleared: Numbers,
    pub(crate) marks: BTreeSet<Short>,
}

impl Stamped {
    /// `entry` is a call's own record, or its link.
    pub(super) fn has_result_of(&self, entry: &Record) -> bool {
        let has_run = !matches!(entry.state(), State::NotApplied | State::AwaitingApproval);
        let is_marked = || self.marks.contains(&short(entry.attached_to().unwrap_or(entry.key).0));
        has_run && (entry.position.is_some_and(|it| self.own.results.contains(it)) || is_marked())
    }
}

impl Sight {
    pub(super) fn knows_doubt(&self, record: &Record) -> bool {
        self.doubts.get(&record.key) == Some(&record.runs.count)
            || self.is_stamped_with(Record::choice(record.key, record.runs.count))
    }

    fn is_stamped_with(&self, mark: KeyId) -> bool {
        self.stamped.as_ref().is_some_and(|it| it.marks.contains(&short(mark.0)))
    }

    /// Whether the stamps have the record at `position` of the call's shelf, though not as a result.
    pub(super) fn is_mentioned_at(&self, position: u64) -> bool {
        !self.is_blocked
            && self.stamped.as_ref().is_some_and(|it| it.own.mentions.contains(position))
    }

    /// Whether the model has read anything of the record at `position` that lets other wordings pass.
    pub(super) fn has_read_at(&self, position: u64) -> bool {
        self.seen.contains(position) || self.is_mentioned_at(position)
    }

    pub(super) fn has_read_of(&self, via: KeyId, record: &Record) -> bool {
        self.of(via, record) != Seen::No
    }

    pub(super) fn has(&self, mark: KeyId) -> bool {
        self.marks.contains(&mark) || (!self.is_blocked && self.is_stamped_with(mark))
    }

    pub(super) fn of(&self, via: KeyId, record: &Record) -> Seen {
        let has = |mark| self.has(mark);
        // Checkpoints of version 1 mark a doubt as they do an outcome.
        let mentions = || [record.mention(), record.mention_of_outcome()];
        let names = || [via, record.key].into_iter().chain(mentions());
        let is_released =
            !self.released.is_empty() && names().any(|it| self.released.contains(&it));
        match () {
            () if self.marks.is_empty() && self.stamped.is_none() && !is_released => Seen::No,
            () if has(via) || has(record.key) => Seen::AsResult,
            // One that is open still answers an identical call.
            () if is_released && !record.state().is_unresolved() => Seen::AsResult,
            () if has(record.mention_as_twin()) => Seen::AsTwin,
            () if is_released || mentions().into_iter().any(has) => Seen::Mentioned,
            () => Seen::No,
        }
    }
}

impl Record {
    /// Marks the record as shown in a hold or as a doubt. It is news again once that doubt has an
    /// outcome, or someone runs it again, under whichever provider key.
    pub(crate) fn mention(&self) -> KeyId {
        let whole = self.mention_of_outcome();
        if self.state().is_unresolved() {
            KeyId::of("seen-open", &[whole.as_bytes(), &self.runs.count.to_be_bytes()])
        } else {
            whole
        }
    }

    fn mention_of_outcome(&self) -> KeyId {
        KeyId::of("seen", &[self.key.as_bytes(), &self.runs.generation.to_be_bytes()])
    }

    /// Marks a doubt that the model may decide on, as it stands after `runs` runs.
    pub(crate) fn choice(key: KeyId, runs: u32) -> KeyId {
        KeyId::of("seen-choice", &[key.as_bytes(), &runs.to_be_bytes()])
    }

    /// Marks it as known to be done, to a caller who could not be given its result.
    pub(crate) fn mention_without_result(&self) -> KeyId {
        KeyId::of("seen-bare", &[self.mention().as_bytes()])
    }

    /// Marks its doubt as shown in the hold on a call with other arguments.
    pub(crate) fn mention_as_other(&self) -> KeyId {
        KeyId::of("seen-other", &[self.mention().as_bytes()])
    }

    /// Marks it as shown to an identical call, in a hold or as a doubt.
    pub(crate) fn mention_as_twin(&self) -> KeyId {
        // A run whose owner has regained its lease is the doubt that was shown.
        let state = if self.state().is_unresolved() { State::Unknown } else { self.state() };
        KeyId::of("seen-twin", &[self.mention().as_bytes(), state.as_str().as_bytes()])
    }
}
