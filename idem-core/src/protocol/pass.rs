//! A step whose host only relays requests, and never learns whether a model read a reply.
//!
//! Such a step is *wary*. No reply lifts a hold, makes an identical call a new one, or leaves a doubt to
//! the model. Only a *pass* does, which comes with that reply, and so proves that someone has read it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::attempt::Shown;
use super::call::Conclusion;
use super::step::{Seat, Step};
use crate::base::{Digest, KeyId, Numbers};
use crate::machine::Rival;
use crate::model::{OnUnknown, Policy, Record, Replan, State};

/// Lets one call go past the records that it was shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pass {
    /// The call's number among its turn's identical calls, so that a resend finds the same record.
    pub(crate) occurrence: u64,
    /// A hash of those records, as they then stood.
    pub(crate) shown: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Wary {
    brought: Option<Pass>,
    /// The marks of the records that it has taken out of the way.
    pub(super) lifted: BTreeSet<KeyId>,
    /// The record in doubt that it lets run again, and how often that had run.
    pub(super) decided: Option<(KeyId, u32)>,
    offered: Option<Pass>,
}

impl Pass {
    pub(crate) fn over<'a>(
        records: impl IntoIterator<Item = &'a Arc<Record>>,
        occurrence: u64,
    ) -> Self {
        Self::of_marks(records.into_iter().map(|record| record.mention()).collect(), occurrence)
    }

    fn for_doubt(record: &Record, occurrence: u64) -> Self {
        Self::of_marks([Record::choice(record.key, record.runs.count)].into(), occurrence)
    }

    fn of_marks(marks: BTreeSet<KeyId>, occurrence: u64) -> Self {
        let hash =
            Digest::of_fields("pass", &Vec::from_iter(marks.iter().map(|it| &it.as_bytes()[..])));
        Self { occurrence, shown: u32::from_be_bytes(hash.prefix()) }
    }
}

impl Wary {
    /// The numbers that a call must leave alone, given those whose results were `sent`. With no pass it
    /// takes the last of these, whose record then holds it.
    pub(super) fn taken(&self, sent: &Numbers) -> Numbers {
        let (mut taken, own) =
            (Numbers::default(), self.brought.map(|it| it.occurrence).or(sent.last()));
        own.and_then(|own| own.checked_sub(1)).inspect(|last| taken.insert_run(0, *last));
        taken
    }
}

impl Step {
    /// Makes the step wary, for a request that has `brought` a pass or none.
    pub(crate) fn be_wary(&mut self, brought: Option<Pass>) {
        self.wary = Some(Wary { brought, ..Wary::default() });
    }

    /// The pass that goes with what its call has returned.
    pub(crate) fn pass(&self) -> Option<Pass> {
        self.wary.as_ref()?.offered
    }

    /// A business key has no passes, since nothing may repeat it.
    pub(super) fn is_wary_of(&self, seat: &Seat) -> bool {
        self.wary.is_some() && seat.recipe.occurrence().is_some()
    }

    /// Whether the call has no pass, and its own record's outcome was sent to its client before.
    pub(super) fn has_sent(&self, seat: &Seat) -> bool {
        self.wary.as_ref().is_some_and(|wary| wary.brought.is_none()) && self.has_result_of(seat)
    }

    /// Takes `rivals` out of the call's way, if they are the very ones that its pass was given for.
    pub(super) fn lift(&mut self, seat: &Seat, rivals: &[Rival], replan: Replan) -> bool {
        let (records, is_wary) = (rivals.iter().map(|it| &it.placed.record), self.is_wary_of(seat));
        let Some(wary) = self.wary.as_mut().filter(|it| is_wary && it.lifted.is_empty()) else {
            return false;
        };
        if wary.brought.is_none_or(|pass| pass != Pass::over(records.clone(), pass.occurrence)) {
            return false;
        }
        wary.lifted = records.map(|record| record.mention()).collect();
        for Rival { placed, .. } in rivals {
            let (is_twin, delivers) = (seat.is_twin_of(&placed.record), replan != Replan::Block);
            self.note_shown(seat, Shown::Mention { placed: placed.clone(), is_twin, delivers });
        }
        true
    }

    /// Takes the model to have decided on the doubt of `record`, if its pass was given for that.
    pub(super) fn decide(&mut self, record: &Record) -> bool {
        let Some(wary) = self.wary.as_mut().filter(|it| it.decided.is_none()) else { return false };
        let is_given = wary.brought.is_some_and(|it| it == Pass::for_doubt(record, it.occurrence));
        wary.decided = is_given.then_some((record.key, record.runs.count));
        is_given
    }

    pub(super) fn offer_pass(&mut self, seat: &Seat, conclusion: &Conclusion, policy: &Policy) {
        let Some((wary, own)) = self.wary.as_mut().zip(seat.recipe.occurrence()) else { return };
        let next = own.saturating_add(1);
        let is_settled_twin = |it: &Arc<Record>| seat.is_twin_of(it) && !it.state().is_unresolved();
        wary.offered = match conclusion {
            Conclusion::Replayed { .. } => match conclusion.outcome() {
                Some((record, State::Done | State::Failed)) => Some(Pass::over([record], next)),
                _ => None,
            },
            Conclusion::Undecodable { record, .. } => Some(Pass::over([record], next)),
            Conclusion::Unknown { placed, .. } if policy.on_unknown == OnUnknown::AskModel => {
                Some(Pass::for_doubt(&placed.record, own))
            }
            Conclusion::Held { rivals, .. } => {
                let records = rivals.iter().map(|it| &it.placed.record);
                let is_own = rivals.iter().all(|it| it.via == seat.key);
                let can_pass =
                    policy.replan != Replan::Block || records.clone().all(is_settled_twin);
                can_pass.then(|| Pass::over(records, if is_own { next } else { own }))
            }
            _ => None,
        };
    }
}
