//! What a call leaves in the history and the counts, besides its run.

use std::sync::Arc;

use super::caller::Caller;
use crate::machine::{Note, Noted};
use crate::model::{Error, HELD_ARGUMENTS_BYTES, Record, State};
use crate::protocol::Conclusion;

impl Caller {
    pub(super) fn note(&self, record: &Record, what: Noted, edit: impl FnOnce(&mut Note)) {
        let mut note = Note::new(what, Arc::clone(&self.driver.origin), None);
        edit(&mut note);
        self.engine().note(&self.ledger.namespace, record.key, note);
    }

    /// Counts a call that did not run, once. `is_verified` if its own `verify` gave it the result.
    pub(in crate::api) fn note_answer<T>(
        &self,
        (conclusion, value): &(Conclusion, Result<T, Error>),
        is_verified: bool,
    ) {
        let plainly = |record: &Record, what| self.note(record, what, |_| ());
        match (conclusion, value) {
            (Conclusion::Replayed { placed, .. }, _) => {
                let detail = is_verified.then(|| "found by verify".to_owned());
                self.note(&placed.record, Noted::Replayed, |it| it.detail = detail);
            }
            (Conclusion::Undecodable { record, .. }, _) => plainly(record, Noted::Replayed),
            (Conclusion::Unknown { placed, .. }, _) => plainly(&placed.record, Noted::InDoubt),
            (Conclusion::InFlight(record), _) => plainly(record, Noted::InFlight),
            (Conclusion::Barred(record), _) if record.state() != State::AwaitingApproval => {
                plainly(record, Noted::Barred);
            }
            (_, Err(Error::Conflict(conflict))) => {
                self.note(&conflict.record, Noted::Conflict, |it| {
                    it.detail = Some(conflict.field_list());
                    it.arguments = Some(conflict.refused(&self.begin.arguments));
                })
            }
            (Conclusion::Held { rivals, .. }, _) => {
                let asked_for = self.begin.arguments.shown.excerpt(HELD_ARGUMENTS_BYTES);
                for (number, rival) in rivals.iter().enumerate() {
                    self.note(&rival.placed.record, Noted::Held, |it| {
                        (it.detail, it.is_counted_elsewhere) =
                            (Some(asked_for.clone()), number > 0);
                    });
                }
            }
            _ => {}
        }
    }
}
