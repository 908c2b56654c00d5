//! The edits to a record that several transitions share.

use super::{EARLIER_RUNS, Ending};
use crate::base::{Timestamp, Token};
use crate::model::{Delivery, Failure, Lease, Life, OpenQuestion, Record, State};

impl Record {
    pub(super) fn enter(&mut self, life: Life, now: Timestamp) {
        let was_ruled_out = matches!(self.state(), State::NotApplied | State::Rejected);
        self.runs.is_revived =
            life.state().is_unresolved() && (self.runs.is_revived || was_ruled_out);
        self.expires_at = (!life.state().is_unresolved()).then(|| now.plus(self.retention()));
        (self.life, self.changed_at) = (life, now);
    }

    /// The first result stays the one that is replayed, and an operator needs both.
    pub(in crate::machine) fn keep_other_result(&mut self, ending: &Ending) {
        let Ending::Done(result) = ending else { return };
        let is_known = self.result().into_iter().chain(&self.other_results).any(|it| it == result);
        if !is_known && self.other_results.len() < EARLIER_RUNS {
            self.other_results.push(result.clone().inline());
        }
    }

    /// An earlier provider key proves to have taken effect, which is about to hide how the latest stands.
    pub(super) fn note_earlier_effect(&mut self) {
        let latest = match self.state() {
            State::Pending => State::Unknown,
            State::Partly => State::Done,
            state => state,
        };
        self.runs.overtaken.get_or_insert(latest);
    }

    pub(super) fn set_lease(&mut self, new: Option<Lease>) {
        match (&mut self.life, new) {
            (Life::Pending { lease, .. }, Some(new)) => *lease = new,
            (Life::Unknown { inquiry, .. }, _) => *inquiry = new,
            _ => {}
        }
    }

    pub(super) fn edit_doubt(&mut self, edit: impl FnOnce(&mut OpenQuestion)) {
        if let Life::Unknown { doubt, .. } | Life::Pending { doubt: Some(doubt), .. } =
            &mut self.life
        {
            edit(doubt);
        }
    }

    pub(super) fn fall_into_doubt(
        &mut self,
        failure: Option<Failure>,
        quiet_since: Timestamp,
        now: Timestamp,
    ) {
        let open = self.life.doubt().cloned().unwrap_or_else(|| OpenQuestion::since(quiet_since));
        let doubt = OpenQuestion { lapsed_at: None, is_disproved: false, ..open };
        self.enter(Life::Unknown { doubt, inquiry: None, failure }, now);
        self.runs.ended_at = self.runs.ended_at.max(quiet_since);
    }

    /// A run that cannot tell how it ended leaves the word to a provider that has said so.
    pub(super) fn believe_provider(&mut self, now: Timestamp) {
        let Some(life) = self.runs.foretold.take().filter(|_| self.state() == State::Unknown)
        else {
            return;
        };
        if self.live_parts == 0 || !matches!(life.state(), State::NotApplied | State::Rejected) {
            self.enter(*life, now);
        }
    }

    pub(super) fn life_after(
        &self,
        ending: Ending,
        by: Option<Token>,
        delivery: Delivery,
    ) -> Option<Life> {
        let delivery = if self.meets_other_turns() { delivery } else { Delivery::Delivered };
        let done = |result| Life::Done { result, is_cut: false, by, duplicated_by: None, delivery };
        let failure = ending.failure().cloned();
        Some(match ending {
            Ending::Done(result) => done(Some(result)),
            Ending::DoneWithoutResult => done(None),
            Ending::Rejected(_) if self.live_parts == 0 => Life::Rejected { failure, told: by },
            // After a rejection the next call would start afresh, and repeat a part that is done.
            Ending::Failed(_) | Ending::Rejected(_) => Life::Failed { failure, delivery },
            Ending::Partly(report) => Life::Partly { report, is_cut: false },
            Ending::Unknown(_) => return None,
            Ending::NotApplied(_) | Ending::NotStarted | Ending::Superseded => {
                Life::NotApplied { failure, is_verified: false }
            }
        })
    }

    pub(super) fn conclude(
        &mut self,
        ending: Ending,
        by: Option<Token>,
        delivery: Delivery,
        now: Timestamp,
    ) {
        let failure = ending.failure().cloned();
        let Some(life) = self.life_after(ending, by, delivery) else {
            return self.fall_into_doubt(failure, now, now);
        };
        if life.delivery() == Some(Delivery::Awaited) {
            // Whoever went past it while it ran has not seen this outcome.
            self.passed_by = None;
        }
        self.enter(life, now);
    }
}
