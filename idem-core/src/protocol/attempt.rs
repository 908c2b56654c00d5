//! What one attempt at a turn has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use crate::base::{Digest, KeyId, Numbers};
use crate::machine::Placed;
use crate::model::{Progress, Record, State};

/// Each step keeps the attempt as it was, so a copy must cost nothing.
pub(super) type ByArguments = RedBlackTreeMapSync<Digest, Numbers>;

/// Something that a call returned. The attempt has seen it once its step is acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shown {
    /// A value or a final failure.
    Result {
        /// The call's own key, and its number if it has one.
        key: KeyId,
        occurrence: Option<u64>,
        placed: Placed,
        outcome: State,
        /// Seeing it releases the record, for a host that has no other moment to do so.
        releases: bool,
    },
    /// A record in a hold, or given as a doubt. It is a twin if the call was identical to it.
    Mention { placed: Placed, is_twin: bool, delivers: bool },
    /// A doubt that the model may decide on.
    Choice { key: KeyId, runs: u32 },
    /// An outcome that came without its result, so that repeating the call may still be a retry.
    Outcome { record: Arc<Record>, delivers: bool },
    /// A final failure that the ledger has yet to record. It is due a receipt, and is otherwise a mention.
    Failure { record: Arc<Record> },
    /// What an outcome says of the rounds of the key `root`.
    Rounds { root: KeyId, progress: Progress },
}

impl Shown {
    /// The record that is due a receipt for this, and the outcome that was seen.
    pub(crate) fn delivered(&self) -> Option<(&Arc<Record>, State)> {
        let (record, outcome) = match self {
            Self::Result { placed, outcome, .. } => (&placed.record, *outcome),
            Self::Mention { placed: Placed { record, .. }, delivers: true, .. }
            | Self::Outcome { record, delivers: true } => (record, record.state()),
            Self::Failure { record } => (record, State::Failed),
            _ => return None,
        };
        let is_news = record.index().watch.is_some() && record.meets_other_turns();
        (is_news && matches!(outcome, State::Done | State::Failed)).then_some((record, outcome))
    }

    /// What stands for it where no position can.
    pub(crate) fn marks(&self) -> Vec<KeyId> {
        match self {
            Self::Result { placed, .. } => vec![placed.record.key],
            Self::Mention { placed: Placed { record, .. }, is_twin, .. } => {
                let is_open = record.state().is_unresolved();
                let how = match *is_twin {
                    true => (is_open || record.life.delivery().is_some())
                        .then(|| record.mention_as_twin()),
                    false => is_open.then(|| record.mention_as_other()),
                };
                [record.mention()].into_iter().chain(how).collect()
            }
            Self::Outcome { record, .. } => vec![record.mention_without_result()],
            Self::Choice { .. } | Self::Failure { .. } | Self::Rounds { .. } => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Attempt {
    pub(super) tools: RedBlackTreeMapSync<String, Seen>,
    pub(super) released: Arc<BTreeSet<KeyId>>,
    /// By business or `once` key, of any tool, since one tool's call can end another's round.
    pub(super) rounds: RedBlackTreeMapSync<KeyId, Progress>,
}

/// What the model has been shown of one tool's records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Seen {
    /// By hash of arguments, the occurrences whose results it has.
    pub(super) occurrences: ByArguments,
    /// Positions on the turn's shelf that hold no other wording any more.
    pub(super) positions: Numbers,
    /// By hash of arguments, those of them that were only mentioned. An identical call meets them.
    pub(super) mentioned: ByArguments,
    /// For the records that a call could find off the shelf.
    pub(super) marks: Arc<BTreeSet<KeyId>>,
    /// Records in doubt that the model may decide on, each with its count of runs.
    pub(super) doubts: Arc<BTreeMap<KeyId, u32>>,
}

impl Attempt {
    pub(crate) fn release(&mut self, key: KeyId) {
        Arc::make_mut(&mut self.released).insert(key);
    }

    /// An attempt that has seen nothing, but for which the same records are released.
    pub(crate) fn afresh(&self) -> Self {
        Self { released: Arc::clone(&self.released), ..Self::default() }
    }

    pub(super) fn progress(&self, root: KeyId) -> Progress {
        self.rounds.get(&root).copied().unwrap_or_default()
    }

    /// Adds `shown`, or with `is_seen` false takes it back.
    pub(crate) fn set(&mut self, turn: &str, tool: &str, shown: &Shown, is_seen: bool) {
        if let &Shown::Rounds { root, progress } = shown {
            let known = self.progress(root);
            // Only a rejection is worth taking back: what is done stays done.
            let unread =
                Progress { ended: known.ended.min(progress.ended.saturating_sub(1)), ..known };
            let is_taken_back = !is_seen && progress.ended > 0 && progress.done.is_none();
            return self
                .rounds
                .insert_mut(root, if is_taken_back { unread } else { known.and(progress) });
        }
        if let Shown::Result { placed, releases: true, .. } = shown {
            set_member(&mut self.released, placed.record.key, is_seen);
        }
        self.edit(tool, |seen| seen.set(turn, shown, is_seen));
    }

    /// For a host that keeps no state, whose client lists by key what its model has seen.
    pub(crate) fn recall(
        &mut self,
        tool: &str,
        marks: BTreeSet<KeyId>,
        doubts: BTreeMap<KeyId, u32>,
        occurrences: impl IntoIterator<Item = (Digest, Numbers)>,
    ) {
        let (marks, doubts) = (Arc::new(marks), Arc::new(doubts));
        let occurrences = occurrences.into_iter().collect();
        self.tools
            .insert_mut(tool.to_owned(), Seen { occurrences, marks, doubts, ..Seen::default() });
    }

    pub(super) fn edit(&mut self, tool: &str, edit: impl FnOnce(&mut Seen)) {
        if !self.tools.contains_key(tool) {
            self.tools.insert_mut(tool.to_owned(), Seen::default());
        }
        self.tools.get_mut(tool).map(edit);
    }
}

impl Seen {
    fn set(&mut self, turn: &str, shown: &Shown, is_seen: bool) {
        let (Placed { record, position }, is_mention) = match shown {
            Shown::Result { placed, occurrence, .. } => {
                let arguments = placed.record.arguments.fingerprint;
                occurrence.inspect(|it| set_number(&mut self.occurrences, arguments, *it, is_seen));
                (placed, false)
            }
            // Its position stays unseen, so that the call for its remainder finds it there.
            Shown::Mention { placed, .. } if placed.record.state() == State::Partly => {
                return shown
                    .marks()
                    .into_iter()
                    .for_each(|mark| set_member(&mut self.marks, mark, is_seen));
            }
            Shown::Mention { placed, .. } => (placed, true),
            Shown::Failure { .. } | Shown::Rounds { .. } => return,
            Shown::Choice { key, runs } => {
                let doubts = Arc::make_mut(&mut self.doubts);
                let _ = if is_seen { doubts.insert(*key, *runs) } else { doubts.remove(key) };
                return;
            }
            Shown::Outcome { record, .. } => {
                return set_member(&mut self.marks, record.mention_without_result(), is_seen);
            }
        };
        if let Some(position) = *position {
            if is_seen {
                self.positions.insert(position)
            } else {
                self.positions.remove(position)
            }
            let arguments = record.arguments.fingerprint;
            set_number(&mut self.mentioned, arguments, position, is_seen && is_mention);
        }
        let is_foreign = record.parent.is_none() && record.origin.turn.as_deref() != Some(turn);
        // An operator or a webhook moves a record, before its run reports or if that report is lost.
        let may_move = *position != record.position || record.state().is_unresolved();
        let is_off_shelf = match position {
            Some(_) => may_move && !is_mention,
            None => is_mention || record.is_open(),
        };
        if is_foreign || is_off_shelf {
            shown.marks().into_iter().for_each(|mark| set_member(&mut self.marks, mark, is_seen));
        }
    }
}

fn set_member(set: &mut Arc<BTreeSet<KeyId>>, key: KeyId, is_in: bool) {
    let set = Arc::make_mut(set);
    let _ = if is_in { set.insert(key) } else { set.remove(&key) };
}

fn set_number(all: &mut ByArguments, arguments: Digest, number: u64, is_in: bool) {
    let mut numbers = all.get(&arguments).cloned().unwrap_or_default();
    if is_in {
        numbers.insert(number)
    } else {
        numbers.remove(number)
    }
    match numbers.last() {
        Some(_) => all.insert_mut(arguments, numbers),
        None => drop(all.remove_mut(&arguments)),
    }
}
