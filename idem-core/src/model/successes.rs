//! How often a call that is done took effect, by all that its runs, providers and operators have said.

use super::{Life, Permit, Record, State};
use crate::base::Token;

impl Record {
    /// Whether two of its runs are known to have taken effect.
    pub fn has_succeeded_twice(&self) -> bool {
        self.successes() > 1
    }

    /// How the run under its latest provider key stands, if an earlier key is what made it done.
    #[doc(hidden)]
    pub fn overtaken_run(&self) -> Option<State> {
        let has_succeeded = self.is_confirmed()
            || self
                .runs
                .latest
                .is_some_and(|run| self.reported_successes().any(|it| it == run.token));
        self.runs.overtaken.map(|state| if has_succeeded { State::Done } else { state })
    }

    /// A run and its provider may tell of one effect, so each kind of evidence is counted alone.
    pub(crate) fn successes(&self) -> usize {
        let earlier_keys =
            self.runs.confirmed.iter().filter(|it| **it < self.runs.generation).count();
        let by_key = self.overtaken_run().map_or(self.runs.confirmed.len(), |latest| {
            earlier_keys.max(1) + usize::from(latest == State::Done)
        });
        let by_result = 1 + usize::from(self.was_sent_twice() && !self.other_results.is_empty());
        by_key.max(by_result).max(self.reported_successes().count())
    }

    /// Whether one provider key went again to a provider that may not know it again.
    pub(crate) fn was_sent_twice(&self) -> bool {
        matches!(self.permit(), Some(Permit::Verify | Permit::AskModel))
    }

    /// Whether it came to be done when something else may have taken effect in its place.
    pub(crate) fn has_a_double(&self) -> bool {
        matches!(self.life, Life::Done { duplicated_by: Some(_), .. })
    }

    fn reported_successes(&self) -> impl Iterator<Item = Token> {
        let Life::Done { by, duplicated_by, .. } = self.life else {
            return None.into_iter().chain(None);
        };
        // A provider's word leaves the token of its command there.
        let is_run = |it: &Token| {
            Some(*it) != by && (self.runs.confirmed.is_empty() || self.was_run_by(*it))
        };
        by.into_iter().chain(duplicated_by.filter(is_run))
    }
}
