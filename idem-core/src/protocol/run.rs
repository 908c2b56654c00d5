//! A call whose tool has been let run: it has to say how that ended.

use super::call::{Action, Conclusion, Event, Move, retry};
use crate::base::{KeyId, Token};
use crate::machine::{Answer, End, Ending, Op, Placed};
use crate::model::{Failure, State};

/// How a run ended, and what its host saw of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Report {
    pub(crate) ending: Ending,
    pub(crate) has_read_provider_key: bool,
    /// One of its parts is running or in doubt.
    pub(crate) has_open_part: bool,
    /// See [`End::is_unblanked`].
    pub(crate) is_unblanked: bool,
    /// See [`End::is_error`].
    pub(crate) is_error: bool,
}

impl Report {
    /// Of a run that never said how it ended.
    pub(crate) fn interrupted() -> Self {
        let ending = Ending::Unknown(Failure::new("the call was cancelled, or the tool panicked"));
        let (has_open_part, is_unblanked, is_error) = Default::default();
        Self { ending, has_read_provider_key: true, has_open_part, is_unblanked, is_error }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Running {
    key: KeyId,
    token: Token,
    /// Absent if the claim was granted to another process.
    claimed: Option<Placed>,
    /// Present once the tool has failed for good, if it has parts to compensate.
    failure: Option<Failure>,
    /// Present once the tool has ended.
    end: Option<End>,
}

impl Running {
    pub(super) fn new(claimed: Placed, token: Token) -> Self {
        Self { key: claimed.record.key, token, claimed: Some(claimed), failure: None, end: None }
    }

    pub(super) fn elsewhere(key: KeyId, token: Token) -> Self {
        Self { key, token, claimed: None, failure: None, end: None }
    }

    pub(super) fn lease(&self) -> (KeyId, Token) {
        (self.key, self.token)
    }

    pub(super) fn on(&mut self, event: Event, is_relayed: bool) -> Move {
        let (key, token) = (self.key, self.token);
        let op = |end| Op::End { key, token, end };
        match (event, self.end.clone()) {
            (Event::Ended(report), None) => {
                Move::Do(Action::Send(op(self.end.insert(end(report, is_relayed)).clone())))
            }
            (Event::Failing(unwinding), None) => {
                self.failure = Some(unwinding.failure.clone());
                Move::Do(Action::Send(Op::Unwind { key, token, unwinding }))
            }
            (Event::Replied(Answer::Record(Some(record))), None)
                if record.is_compensating() && record.open_run(token).is_some() =>
            {
                Move::Do(Action::Compensate)
            }
            // Unless the ledger knows of the failure, a retry would go on with parts that were taken back.
            (Event::Replied(_) | Event::Unanswered { .. }, None) if self.failure.is_some() => {
                let ending = self.failure.take().map_or(Ending::NotStarted, Ending::Unknown);
                self.on(Event::Ended(Report { ending, ..Report::interrupted() }), is_relayed)
            }
            (Event::Replied(Answer::Record(Some(record))), Some(end))
                if record.was_run_by(token) =>
            {
                let (earlier, position) =
                    self.claimed.take().map(|it| (it.record, it.position)).unzip();
                let record = earlier.iter().fold(record, |record, whole| record.filled_from(whole));
                let state = match end.ending {
                    _ if end.is_error && !record.is_done_by(token) => State::Unknown,
                    Ending::Done(_) | Ending::DoneWithoutResult => State::Done,
                    // That refusal was another run's, and this one's error does not tell of it.
                    Ending::NotApplied(_)
                        if matches!(record.state(), State::Rejected | State::Failed) =>
                    {
                        State::Unknown
                    }
                    Ending::Failed(_) | Ending::Rejected(_) | Ending::NotApplied(_)
                        if !matches!(record.state(), State::Done | State::Partly) =>
                    {
                        record.state()
                    }
                    _ => State::Unknown,
                };
                let is_duplicate = state == State::Done && record.has_success_besides(token);
                let placed = Placed { record, position: position.flatten() };
                Move::leave(
                    Conclusion::Ran { placed, state, is_recorded: true, is_duplicate },
                    Vec::new(),
                )
            }
            (Event::Replied(_), Some(end)) => self.unrecorded(&end, Conclusion::Spent, None),
            (Event::Unanswered { kind, .. }, Some(end)) => {
                self.unrecorded(&end, Conclusion::Unanswered, retry(op(end.clone()), kind))
            }
            (_, ended) => {
                let ended = ended.unwrap_or_else(|| end(Report::interrupted(), is_relayed));
                Move::leave(Conclusion::Cancelled, vec![op(End { is_lost: true, ..ended })])
            }
        }
    }

    /// The outcome stands whatever the store says. A client that ran the tool is told `otherwise`.
    fn unrecorded(&mut self, end: &End, otherwise: Conclusion, owed: Option<Op>) -> Move {
        let conclusion = self.claimed.take().map_or(otherwise, |placed| {
            let state = match end.ending {
                Ending::Done(_) | Ending::DoneWithoutResult => State::Done,
                Ending::Failed(_) if placed.record.life.doubt().is_none() => State::Failed,
                Ending::Rejected(_) if placed.record.life.doubt().is_none() => State::Rejected,
                _ => State::Unknown,
            };
            Conclusion::Ran { placed, state, is_recorded: false, is_duplicate: false }
        });
        Move::leave(conclusion, Vec::from_iter(owed))
    }
}

fn end(report: Report, is_lost: bool) -> End {
    let ending = match report.ending {
        // A final failure would let the next call start afresh, and repeat the part that is open.
        Ending::Failed(failure) | Ending::Rejected(failure) if report.has_open_part => {
            Ending::Unknown(Failure::new(failure.message))
        }
        ending => ending,
    };
    let is_unkeyed = !report.has_read_provider_key && matches!(ending, Ending::Unknown(_));
    End {
        ending,
        is_lost,
        is_unkeyed,
        is_unblanked: report.is_unblanked,
        is_error: report.is_error,
    }
}
