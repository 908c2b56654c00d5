//! Counts errors at the provider, and knows which duplicates idem does not promise against. It never
//! reads the ledger.

use std::collections::BTreeSet;
use std::ops::AddAssign;

use idem::{OnUnknown, Once};

use crate::answer::{Answer, Told, receipt_in};
use crate::model::Transcript;
use crate::provider::{Effect, Leg, Provider, Sender};
use crate::task::{Charge, Task};
use crate::tool::{Keying, Tool};

/// The provider's count, against what the user wanted and was told.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Errors {
    pub intended: usize,
    pub duplicated: usize,
    /// Those of the duplicates that idem does not promise against.
    pub unpromised: usize,
    /// Reported done, and not done.
    pub swallowed: usize,
    /// Wanted, not done, and not reported done.
    pub undone: usize,
    /// Steps that gave the model a hold to read, and so cost it one more response.
    pub holds: usize,
}

impl AddAssign for Errors {
    fn add_assign(&mut self, more: Self) {
        self.intended += more.intended;
        self.duplicated += more.duplicated;
        self.unpromised += more.unpromised;
        self.swallowed += more.swallowed;
        self.undone += more.undone;
        self.holds += more.holds;
    }
}

#[derive(Default)]
pub struct Oracle {
    /// The receipts that a host has told idem that some model saw.
    acknowledged: BTreeSet<usize>,
    /// No new turn begins without a result that was lost, or its host has stamps, so none is excused.
    pub is_strict: bool,
    pub holds: usize,
    /// By charge and memo, the calls that an MCP client gave up on without saying so.
    unread: BTreeSet<(Charge, u64)>,
    /// How each turn after the first began.
    turns: Vec<Start>,
}

struct Start {
    in_transcript: BTreeSet<usize>,
    acknowledged: BTreeSet<usize>,
}

impl Oracle {
    pub fn turn(&self) -> usize {
        self.turns.len()
    }

    pub fn begin_turn(&mut self, transcript: &Transcript) {
        let in_transcript = transcript.receipts.values().flatten().copied().collect();
        self.turns.push(Start { in_transcript, acknowledged: self.acknowledged.clone() });
    }

    pub fn acknowledge(&mut self, answers: &[Answer]) {
        for answer in answers {
            if let Told::Value { receipt, .. } = answer.told {
                self.acknowledged.insert(receipt);
            }
            self.acknowledged.extend(answer.shown().iter().filter_map(|it| receipt_in(it)));
        }
    }

    pub fn leave_unread(&mut self, calls: impl IntoIterator<Item = (Charge, u64)>) {
        self.unread.extend(calls);
    }

    pub fn count(&self, provider: &Provider, task: &Task, tool: Tool, told: &Transcript) -> Errors {
        let mut errors = Errors { holds: self.holds, ..Errors::default() };
        for charge in BTreeSet::from_iter(task.charges()) {
            for &leg in tool.legs() {
                let (intended, senders) = (
                    task.wanted(charge, task.stages.len()),
                    provider.senders(Effect { charge, leg }),
                );
                let duplicated = senders.len().saturating_sub(intended);
                let swallowed = told.count(charge).min(intended).saturating_sub(senders.len());
                let undone = intended.saturating_sub(senders.len()) - swallowed;
                let was_abandoned = self.unread.iter().any(|(unread, _)| *unread == charge);
                let is_unpromised = |first: &&Sender| {
                    let was_unread = match tool.keying {
                        Keying::Business => false,
                        // It has no passes, so a hold that went unread is lifted all the same.
                        Keying::Once(_) => !self.unread.is_empty(),
                        _ => first.memo.is_some_and(|memo| self.unread.contains(&(charge, memo))),
                    };
                    // Nor for a doubt, so under `ask_model` an unread notice lets the same call run.
                    let was_asked_in_vain = matches!(tool.keying, Keying::Once(_))
                        && tool.on_unknown == OnUnknown::AskModel
                        && was_abandoned;
                    // An identical call is only held in a later turn, and that hold can go unread too.
                    let was_held_in_vain = |retry: &Sender| {
                        tool.keying == Keying::Once(Once::Turn)
                            && retry.turn > first.turn
                            && retry.memo.is_some_and(|memo| self.unread.contains(&(charge, memo)))
                    };
                    senders.iter().any(|retry| {
                        was_asked_in_vain
                            || was_held_in_vain(retry)
                            || (was_unread && retry.memo != first.memo)
                            || self.is_unpromised(provider, tool, first, retry)
                    })
                };
                let unpromised = senders.iter().filter(is_unpromised).count().min(duplicated);
                errors += Errors { intended, duplicated, unpromised, swallowed, undone, holds: 0 };
            }
        }
        errors
    }

    /// Whether `retry` came in a later turn, which began without the result of `first`, and either
    /// was reworded or followed an acknowledgement of that result.
    fn is_unpromised(
        &self,
        provider: &Provider,
        tool: Tool,
        first: &Sender,
        retry: &Sender,
    ) -> bool {
        if self.is_strict || retry.turn <= first.turn || tool.keying == Keying::Business {
            return false;
        }
        let Start { in_transcript, acknowledged } = &self.turns[retry.turn - 1];
        let is_in = |receipts: &BTreeSet<usize>| {
            receipts.iter().any(|&receipt| provider.sender_of(receipt).call == first.call)
        };
        let was_acknowledged = is_in(acknowledged) && !tool.outlives_turns();
        !is_in(in_transcript) && (retry.memo != first.memo || was_acknowledged)
    }
}

/// Whether each receipt in the transcript is one for the charge that it is taken for.
pub fn is_truthful(provider: &Provider, told: &Transcript) -> bool {
    told.receipts.iter().all(|(&charge, receipts)| {
        receipts.iter().all(|&it| provider.effect_of(it) == Effect { charge, leg: Leg::Charge })
    })
}
