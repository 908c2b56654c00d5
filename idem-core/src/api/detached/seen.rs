//! What a client's model has seen, as a list of keys or as stamps, and the step that this makes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::{Ledger, Step, Turn};
use crate::base::{Digest, Invalid, KeyId, Numbers, Recipe};
use crate::machine::{Answer, Op, Recall};
use crate::model::{Error, Form, Key, Origin, Progress, Stamp, State};
use crate::protocol::{Attempt, Shown};
use crate::runtime::unexpected_reply;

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
    /// For a client that sent stamps, the one to store with this answer. It needs nothing else here.
    pub stamp: Option<Stamp>,
}

impl Recalled {
    pub(super) fn of(shown: &[Shown], stamp: Option<Stamp>) -> Self {
        let mut seen = Self { stamp, ..Self::default() };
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

    /// A step of `turn` that has seen this, and numbers `keys`, which are all of one `tool`, as any
    /// other request of that step does.
    pub(super) async fn step(self, turn: Turn, tool: &str, keys: &[&Key]) -> Result<Step, Error> {
        let mut wanted = BTreeMap::<Digest, usize>::new();
        for key in keys.iter().filter(|key| key.form == Form::Step) {
            *wanted.entry(key.identity).or_default() += 1;
        }
        let first = |arguments| Recipe::Step {
            conversation: turn.conversation().to_owned(),
            turn: turn.id().to_owned(),
            lane: turn.lane_path().map(str::to_owned),
            occurrence: 0,
            arguments,
        };
        let calls = wanted.iter().map(|(arguments, count)| (first(*arguments), *count));
        let taken = match turn.step().stage().with(|step| step.results_of(tool)) {
            Some(stamped) if !wanted.is_empty() => {
                let repeats = |count: usize| u8::try_from(count - 1).unwrap_or(u8::MAX);
                let calls = calls.map(|(first, count)| (first, repeats(count))).collect();
                let recall = Recall { tool: tool.to_owned(), stamped, calls };
                match turn.ledger().operate(Op::Recall(Arc::new(recall))).await? {
                    Answer::Recalled(taken) => taken,
                    _ => return Err(unexpected_reply().into()),
                }
            }
            _ => calls.map(|call| self.taken(&turn.ledger().namespace, tool, call)).collect(),
        };
        let mut attempt = Attempt::default();
        attempt.recall(
            tool,
            &self.results | &self.holds,
            self.doubts,
            wanted.into_keys().zip(taken),
        );
        self.released.into_iter().for_each(|key| attempt.release(key));
        for (root, progress) in self.rounds {
            attempt.set("", tool, &Shown::Rounds { root, progress }, true);
        }
        *turn.0.attempt.lock() = attempt;
        Ok(turn.step())
    }

    /// Each call takes one free number at most, so later ones cannot matter.
    fn taken(&self, namespace: &str, tool: &str, (first, mut wanted): (Recipe, usize)) -> Numbers {
        let (mut taken, mut number) = (Numbers::default(), 0);
        while wanted > 0 {
            match self.results.contains(&first.numbered(number).id(namespace, tool)) {
                true => taken.insert(number),
                false => wanted -= 1,
            }
            number += 1;
        }
        taken
    }
}

/// The attempt of the client that `origin` names, if it has a turn. The lane's name becomes its path.
pub(super) fn turn_of(
    ledger: &Ledger,
    origin: &mut Origin,
    stamps: Option<&[String]>,
) -> Result<Option<Turn>, Error> {
    let Some((conversation, turn)) = origin.conversation.as_deref().zip(origin.turn.as_deref())
    else {
        let fix = "stamps and lanes belong to a turn; send a conversation and a turn with them";
        let needs_turn = stamps.is_some() || origin.lane.is_some();
        return if needs_turn { Err(Invalid::new(fix).into()) } else { Ok(None) };
    };
    let mut turn = match stamps {
        Some(stamps) => Turn::stamped(ledger.clone(), [conversation, turn], stamps)?,
        None => Turn::new(ledger.clone(), [conversation, turn], Attempt::default())?,
    };
    if let Some(name) = &origin.lane {
        turn = turn.lane(name)?;
        origin.lane = turn.lane_path().map(str::to_owned);
    }
    Ok(Some(turn))
}

/// The stamp of `step`, once its model has read `shown`.
pub(super) fn stamp_of(step: Option<&Step>, tool: &str, shown: &[Shown]) -> Option<Stamp> {
    let shown = shown.iter().map(|shown| (tool.to_owned(), shown.clone())).collect();
    step?.stage().with(|step| step.stamp_with(shown))
}
