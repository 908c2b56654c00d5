//! Turns where the protocol stops into what a tool's caller does next.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::caller::{Caller, Details, left_behind};
use super::claim::Claim;
use super::inquiry::Inquiry;
use crate::base::{Invalid, KeyId, Kind, excerpt};
use crate::model::{
    Conflict, Doubt, Error, Hold, Outcome, Receipt, Record, Replan, State, StoreError,
    StoreErrorKind, Unavailable, Warning,
};
use crate::protocol::Conclusion;
use crate::runtime::{Stop, unexpected_reply};

/// What the caller of a guarded tool does next.
#[must_use]
pub enum Next<T> {
    /// Run the tool, inside the claim's scope, and settle the claim.
    Run(Claim),
    /// Call `verify`, and answer.
    Verify(Inquiry),
    /// Return this earlier result.
    Replay(T, Receipt),
    /// Return this error. There is a receipt if the call got as far as having a key.
    Refuse(Error, Option<Receipt>),
}

impl Caller {
    /// `found` is the value that `verify` has just given for a record.
    pub(super) async fn next<T: DeserializeOwned>(
        mut self: Box<Self>,
        stop: Stop,
        found: Option<(KeyId, T)>,
    ) -> Next<T> {
        match stop {
            Stop::Run(record) => Next::Run(Claim::new(self, record)),
            Stop::Verify(record) => Next::Verify(Inquiry::new(self, record)),
            Stop::Compensate => Next::Refuse(unexpected_reply().into(), None),
            Stop::Over(conclusion) => {
                let verified = found.as_ref().map(|(key, _)| *key);
                let concluded = self.read(conclusion, found);
                let replayed = concluded.0.outcome().map(|(record, _)| record.key);
                self.note_answer(&concluded, verified.is_some() && verified == replayed);
                match self.conclude(concluded).await {
                    (Ok(value), receipt) => Next::Replay(value, receipt),
                    (Err(error), receipt) => Next::Refuse(error, Some(receipt)),
                }
            }
        }
    }

    /// What a call that did not run comes to. It is not yet returned.
    pub(in crate::api) fn read<T: DeserializeOwned>(
        &mut self,
        mut conclusion: Conclusion,
        found: Option<(KeyId, T)>,
    ) -> (Conclusion, Result<T, Error>) {
        let away = |message| StoreError::new(StoreErrorKind::Unavailable, message).into();
        let error = match &conclusion {
            Conclusion::Replayed { placed, age } => {
                let value = self.replay(&placed.record, found);
                match &value {
                    Ok(_) | Err(Error::Failed(_) | Error::Rejected(_) | Error::Partly(_)) => {}
                    Err(Error::ResultUnavailable(_)) => {
                        conclusion = self.driver.without_result(placed, *age)
                    }
                    Err(_) => conclusion = Conclusion::Cancelled,
                }
                return match conclusion {
                    Conclusion::Held { .. } => self.read(conclusion, None),
                    _ => (conclusion, value),
                };
            }
            Conclusion::Barred(record) if record.state() == State::AwaitingApproval => {
                Error::AwaitingApproval(Arc::clone(record))
            }
            Conclusion::Barred(record) => Error::Undone(Arc::clone(record)),
            Conclusion::Respelt => Error::Invalid(Invalid::new(format!(
                "`{}` did not run, because the call that it undoes has a number in its key where this \
                 one has text, or the reverse; `12` is not `\"12\"`, so give both the same type",
                excerpt(&self.begin.tool, 80)
            ))),
            Conclusion::InFlight(record) => Error::InFlight(Arc::clone(record)),
            Conclusion::Unknown { placed, ask_again_in } => {
                self.doubt(&placed.record, *ask_again_in)
            }
            Conclusion::Conflict(record) => {
                Error::Conflict(Conflict::between(Arc::clone(record), &self.begin.arguments))
            }
            Conclusion::Held { rivals, has_more, at } => {
                let records: Vec<_> =
                    rivals.iter().map(|it| Arc::clone(&it.placed.record)).collect();
                let blocked = self.begin.policy.replan == Replan::Block || self.parent.is_some();
                let mut hold =
                    Hold::new(records, *has_more, blocked, *at, self.driver.origin.turn.as_deref());
                // A host that has stamps acknowledges nothing, and a relay cannot.
                hold.lacks_receipt &= !self.begin.policy.reports_delivery
                    && !self
                        .driver
                        .stage
                        .as_ref()
                        .is_some_and(|it| it.with(|step| step.is_stamped()));
                Error::Held(hold)
            }
            Conclusion::Fenced if self.parent.as_ref().is_some_and(|it| it.has_ended()) => {
                left_behind(&self.begin.tool)
            }
            Conclusion::Fenced => away(
                "the tool that made this call lost its lease and has been taken over, so the call \
                 did not run; retry that tool for its outcome",
            ),
            Conclusion::TooSlow => away(
                "the call was held up for too long before it could start, so the tool did not run; \
                 try again, or lengthen `Options::lease`",
            ),
            Conclusion::WindowClosed => away(
                "the provider's window closed while the ledger answered, so the tool did not run; \
                 call again for the state of its record",
            ),
            _ => self.driver.error.take().unwrap_or_else(unexpected_reply).into(),
        };
        (conclusion, Err(error))
    }

    /// Returns what [`Self::read`] gave.
    pub(in crate::api) async fn conclude<T>(
        &mut self,
        (conclusion, value): (Conclusion, Result<T, Error>),
    ) -> (Result<T, Error>, Receipt) {
        if matches!(conclusion, Conclusion::Held { .. } | Conclusion::Conflict(_)) {
            // Nothing else records these, and a script may exit on the error.
            self.engine().write_notes().await;
        }
        let (record, age) = match &conclusion {
            Conclusion::Replayed { placed, age } => (Some(Arc::clone(&placed.record)), Some(*age)),
            Conclusion::Undecodable { record, age } => (Some(Arc::clone(record)), Some(*age)),
            Conclusion::Held { .. } => (None, None),
            _ => (value.as_ref().err().and_then(Error::record).cloned(), None),
        };
        self.returned(&conclusion);
        let error = value.as_ref().err().cloned();
        let receipt = self.end(
            error.as_ref().map_or(Outcome::Replayed, Outcome::of),
            Details { record, error, age, recovered: None },
        );
        (value, receipt)
    }

    /// Nothing may be awaited between this and the caller getting `conclusion`.
    pub(super) fn returned(&mut self, conclusion: &Conclusion) {
        self.driver.returned(conclusion);
        let has_outcome =
            conclusion.outcome().is_some_and(|(record, _)| record.kind != Kind::Business);
        let key = self.driver.call.key();
        if let Some(step) =
            self.step.as_ref().filter(|_| self.parent.is_none() && self.driver.stage.is_some())
            && has_outcome
            && step.repeats_unacknowledged(key, matches!(conclusion, Conclusion::Replayed { .. }))
        {
            self.engine().warn(&Warning::Unacknowledged { key });
        }
    }

    fn replay<T: DeserializeOwned>(
        &self,
        record: &Arc<Record>,
        found: Option<(KeyId, T)>,
    ) -> Result<T, Error> {
        let found = found.filter(|(key, _)| *key == record.key).map(|(_, value)| value);
        if let Some(error) = Error::of_outcome(record) {
            return Err(error);
        }
        let stored = || Some(self.secrets.decode(record.result()?));
        match found.map(Ok).or_else(stored).transpose() {
            Ok(Some(value)) => self.finish_part().map(|()| value),
            unusable => {
                let (record, source) = (Arc::clone(record), unusable.err().map(Arc::new));
                Err(Error::ResultUnavailable(Unavailable { record, source }))
            }
        }
    }

    pub(super) fn doubt(&self, record: &Arc<Record>, ask_again_in: Option<Duration>) -> Error {
        let (policy, Self { driver, .. }) = (&self.begin.policy, self);
        let is_unkeyed = record.life.doubt().is_some_and(|doubt| doubt.is_unkeyed);
        Error::Unknown(Doubt {
            record: Arc::clone(record),
            // It may be the record of the call that this one undoes, or that undoes it.
            can_verify: policy.verify && record.tool == self.begin.tool,
            model_decides: driver
                .stage
                .as_ref()
                .is_some_and(|it| it.with(|step| driver.call.lets_model_decide(step))),
            ask_again_in,
            provider_key_unread: is_unkeyed && policy.provider_dedupes.is_some(),
            stuck_part: None,
        })
    }
}
