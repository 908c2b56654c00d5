//! One call, from its key to what it returns.

use std::sync::Arc;
use std::time::Duration;

use super::ask::Asking;
use super::attempt::Shown;
use super::run::{Report, Running};
use super::step::{Seat, Step};
use crate::base::{KeyId, Timestamp, Token};
use crate::machine::{Answer, Begin, End, Ending, Finding, Op, Placed, Rival};
use crate::model::{OnUnknown, Policy, Progress, Record, Replan, State, StoreErrorKind, Unwinding};

/// What happens to a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Event {
    /// It is made, or the wait that it asked for is over.
    Woke,
    /// The store has answered.
    Replied(Answer),
    /// The store has not.
    Unanswered { kind: StoreErrorKind, may_have_committed: bool },
    /// `verify` has answered.
    Found(Finding),
    /// The tool has failed for good, and these parts have compensations.
    Failing(Unwinding),
    /// The tool has ended, and so have any compensations.
    Ended(Report),
    /// Its caller is gone. If a command is on its way, feed the reply to the call as well.
    Cancelled,
}

/// What the host does next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    Send(Op),
    Wait(Until),
    /// Run the tool for this record.
    Run(Arc<Record>),
    /// Ask the provider about this record's first run.
    Verify(Arc<Record>),
    /// Run the compensations.
    Compensate,
    Leave(Parting),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Until {
    /// The process has tried the writes that it owes, so that a retry finds the ledger as its
    /// cancelled predecessor left it. Every other wait ends with this one too.
    CaughtUp,
    /// The claim of this token may have ended, or the time has passed.
    Ended(Option<Token>, Duration),
    Elapsed(Duration),
    /// The step's other calls have derived their keys.
    Gathered,
}

/// The end of a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Parting {
    pub(crate) conclusion: Conclusion,
    /// Writes that must land, in this order, although no caller waits for them. See [`retry`].
    pub(crate) owed: Vec<Op>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Conclusion {
    /// The tool ran, and `state` is what that came to. If it is not recorded, the record is as claimed.
    Ran {
        placed: Placed,
        state: State,
        is_recorded: bool,
        is_duplicate: bool,
    },
    /// An earlier run's value, or whatever else settled it.
    Replayed {
        placed: Placed,
        age: Duration,
    },
    /// A replay whose value the host could not return.
    Undecodable {
        record: Arc<Record>,
        age: Duration,
    },
    InFlight(Arc<Record>),
    Unknown {
        placed: Placed,
        ask_again_in: Option<Duration>,
    },
    Conflict(Arc<Record>),
    /// See [`Begun::Respelt`](crate::machine::Begun::Respelt).
    Respelt,
    /// See [`Begun::Barred`](crate::machine::Begun::Barred).
    Barred(Arc<Record>),
    Held {
        rivals: Vec<Rival>,
        has_more: bool,
        at: Timestamp,
    },
    /// The run in whose body it was made has ended.
    Fenced,
    /// A client's claim has had its run, or never had one to end.
    Spent,
    /// The store failed, and nothing ran.
    Unanswered,
    /// Its claim came too late to act on, and nothing ran.
    TooSlow,
    /// The provider's window closed while the store answered, and nothing ran.
    WindowClosed,
    Cancelled,
}

impl Conclusion {
    /// The record whose outcome the caller is given, and that outcome.
    pub(crate) fn outcome(&self) -> Option<(&Arc<Record>, State)> {
        let (placed, state) = match self {
            Self::Ran { placed, state, .. } => (placed, *state),
            // What `verify` found is replayed even if the store did not hear of it.
            Self::Replayed { placed, .. } if placed.record.state().is_unresolved() => {
                (placed, State::Done)
            }
            Self::Replayed { placed, .. } => (placed, placed.record.state()),
            _ => return None,
        };
        matches!(state, State::Done | State::Failed | State::Rejected | State::Partly)
            .then_some((&placed.record, state))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    seat: Option<Seat>,
    key: KeyId,
    policy: Policy,
    /// Its tool runs in a client, who names its claim, and may be given it by a repeat of the request.
    /// So nothing is withdrawn or retried on its behalf.
    is_detached: bool,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Asking(Box<Asking>),
    Running(Running),
    Over,
}

/// Where a phase goes next.
pub(super) enum Move {
    Do(Action),
    Run(Running, Arc<Record>),
}

impl Move {
    pub(super) fn leave(conclusion: Conclusion, owed: Vec<Op>) -> Self {
        Self::Do(Action::Leave(Parting { conclusion, owed }))
    }
}

impl Call {
    /// A call that waits for others for as long as `wait`. Its first event is [`Event::Woke`].
    pub(crate) fn new(key: KeyId, begin: Begin, seat: Option<Seat>, wait: Duration) -> Self {
        let policy = begin.policy.clone();
        let phase = Phase::Asking(Box::new(Asking::new(begin, wait)));
        Self { seat, key, policy, is_detached: false, phase }
    }

    /// Makes it the call of a client that runs the tool itself.
    pub(crate) fn detach(&mut self) {
        self.is_detached = true;
    }

    /// A client's call, picked up where its tool ends.
    pub(crate) fn claimed(key: KeyId, token: Token) -> Self {
        let phase = Phase::Running(Running::elsewhere(key, token));
        Self { seat: None, key, policy: Policy::default(), is_detached: true, phase }
    }

    /// Its own key, which changes if it takes a twin's number.
    pub(crate) fn key(&self) -> KeyId {
        self.key
    }

    /// The record and the claim that must be renewed for as long as this says so.
    pub(crate) fn lease(&self) -> Option<(KeyId, Token)> {
        match &self.phase {
            _ if self.is_detached => None,
            Phase::Asking(asking) => asking.lease(),
            Phase::Running(running) => Some(running.lease()),
            Phase::Over => None,
        }
    }

    /// From now on it answers with what it finds, and waits for nobody.
    pub(crate) fn stop_waiting(&mut self) {
        if let Phase::Asking(asking) = &mut self.phase {
            asking.wait = Duration::ZERO;
        }
    }

    /// Its lease has gone without a renewal for `span`. While `verify` runs, nothing else shows a stall.
    pub(crate) fn note_silence(&mut self, span: Duration) {
        if let Phase::Asking(asking) = &mut self.phase {
            asking.note_silence(span);
        }
    }

    /// `elapsed` is the time since the call was made, and `step` the one in which it has its seat.
    pub(crate) fn on(
        &mut self,
        event: Event,
        elapsed: Duration,
        step: Option<&mut Step>,
    ) -> Action {
        let is_cancelled = event == Event::Cancelled;
        let next = match &mut self.phase {
            Phase::Asking(asking) => {
                let seated = self.seat.as_mut().zip(step);
                let next = asking.on(event, elapsed, (self.key, self.is_detached), seated);
                self.key = self.seat.as_ref().map_or(self.key, |seat| seat.key);
                next
            }
            Phase::Running(running) => running.on(event, self.policy.reports_delivery),
            Phase::Over => Move::leave(Conclusion::Cancelled, Vec::new()),
        };
        match next {
            Move::Run(running, record) => {
                self.phase = Phase::Running(running);
                Action::Run(record)
            }
            Move::Do(Action::Leave(mut parting)) => {
                if !is_cancelled || !matches!(&self.phase, Phase::Asking(it) if it.awaits_a_grant())
                {
                    self.phase = Phase::Over;
                }
                parting.owed.retain(|_| !self.is_detached);
                Action::Leave(parting)
            }
            Move::Do(action) => action,
        }
    }

    /// Whether it wants no more events.
    pub(crate) fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Whether the model may decide on a doubt that it is told of.
    pub(crate) fn lets_model_decide(&self, step: &Step) -> bool {
        self.policy.on_unknown == OnUnknown::AskModel && !step.is_body() && !self.has_business_key()
    }

    /// What becomes of a replay whose value the host cannot return. A model that has been told so and
    /// asks again may be retrying what it took for an error, or may want another effect.
    pub(crate) fn without_result(
        &self,
        placed: &Placed,
        age: Duration,
        step: Option<&Step>,
    ) -> Conclusion {
        let record = Arc::clone(&placed.record);
        match self.seat.as_ref().zip(step) {
            Some((seat, step)) if step.was_told_outcome(seat, &record) => Conclusion::Held {
                at: record.runs.ended_at.plus(age),
                rivals: vec![Rival {
                    via: self.key,
                    placed: Placed { record: record.outline(), ..*placed },
                }],
                has_more: false,
            },
            _ => Conclusion::Undecodable { record, age },
        }
    }

    fn has_business_key(&self) -> bool {
        self.seat.as_ref().is_some_and(Seat::has_business_key)
    }

    /// What a caller who gets `conclusion` is shown.
    pub(crate) fn shown(&self, conclusion: &Conclusion) -> Vec<Shown> {
        let mut shown = match conclusion {
            // Its own undoing has held it, and the model may have seen the key used again since.
            Conclusion::Held { rivals, .. }
                if let [own] = &rivals[..]
                    && let Some(undone) =
                        own.placed.record.round.undoes.filter(|_| own.via == self.key) =>
            {
                let next = undone.number.saturating_add(1);
                return vec![Shown::Rounds {
                    root: undone.root,
                    progress: Progress { ended: next, done: Some(next) },
                }];
            }
            Conclusion::Held { .. } => return self.records_in(conclusion),
            // Its key finds its record, so the attempt need not keep track of that.
            _ if self.has_business_key() => Vec::new(),
            _ => self.records_in(conclusion),
        };
        if let Some((record, outcome)) =
            conclusion.outcome().filter(|(it, _)| it.kind.is_business())
        {
            shown.extend(self.rounds_after(record, outcome));
        }
        shown
    }

    fn rounds_after(&self, record: &Record, outcome: State) -> impl Iterator<Item = Shown> + use<> {
        let id = record.round_id();
        let own = match (outcome, self.seat.as_ref().map(|seat| seat.progress[0].ended)) {
            (State::Done | State::Partly, _) => {
                (id.root, Progress { ended: 0, done: Some(id.number) })
            }
            // Its model has read this one before. Counted twice, it would stand for the next as well.
            (State::Rejected, Some(ended)) if id.root == self.key && id.number < ended => {
                (id.root, Progress::default())
            }
            // A link may have led it to another key's record, whose number says nothing of its own rounds.
            (State::Rejected, ended) => (
                ended.map_or(id.root, |_| self.key),
                Progress { ended: id.number.max(ended.unwrap_or(0)).saturating_add(1), done: None },
            ),
            _ => (id.root, Progress::default()),
        };
        let undone = record.round.undoes.filter(|_| outcome == State::Done).map(|it| {
            (it.root, Progress { ended: it.number.saturating_add(1), done: Some(it.number) })
        });
        [own].into_iter().chain(undone).map(|(root, progress)| Shown::Rounds { root, progress })
    }

    fn records_in(&self, conclusion: &Conclusion) -> Vec<Shown> {
        let Policy { replan, on_unknown, reports_delivery, .. } = self.policy;
        let result = |placed: &Placed, outcome| Shown::Result {
            key: self.key,
            occurrence: self.seat.as_ref().and_then(|seat| seat.recipe.occurrence()),
            placed: Placed { record: placed.record.outline(), ..*placed },
            outcome,
            releases: replan == Replan::Block && reports_delivery,
        };
        let mention = |placed: &Placed| Shown::Mention {
            placed: Placed { record: placed.record.outline(), ..*placed },
            // Only the host lifts a block, and a receipt would lift it for the next turn.
            delivers: replan != Replan::Block,
            is_twin: self.seat.as_ref().is_some_and(|seat| seat.is_twin_of(&placed.record)),
        };
        match conclusion {
            Conclusion::Ran { placed, .. } | Conclusion::Replayed { placed, .. } => {
                match conclusion.outcome() {
                    // The identical call must go on getting this answer, and only the remainder runs.
                    Some((_, State::Partly)) => vec![mention(placed)],
                    // The ledger may never hear of this failure, and then lets the record run again.
                    Some((record, outcome @ (State::Failed | State::Rejected)))
                        if record.state().is_unresolved() =>
                    {
                        let failure = Shown::Failure { record: record.outline() };
                        let failure = (outcome == State::Failed).then_some(failure);
                        [mention(placed)].into_iter().chain(failure).collect()
                    }
                    outcome => Vec::from_iter(outcome.map(|(_, outcome)| result(placed, outcome))),
                }
            }
            // It reads like an error, so the next turn's identical call may well be a retry. A relay,
            // though, would give this answer to every identical request of the window.
            Conclusion::Undecodable { record, .. } => {
                vec![Shown::Outcome { record: record.outline(), delivers: reports_delivery }]
            }
            Conclusion::Held { rivals, .. } if rivals.iter().all(|it| it.via == self.key) => {
                rivals.iter().map(|it| result(&it.placed, State::Done)).collect()
            }
            Conclusion::Unknown { placed, .. } => {
                let choice =
                    Shown::Choice { key: placed.record.key, runs: placed.record.runs.count };
                let choice = (on_unknown == OnUnknown::AskModel).then_some(choice);
                [mention(placed)].into_iter().chain(choice).collect()
            }
            Conclusion::Held { rivals, .. } => {
                rivals.iter().map(|it| mention(&it.placed)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The caller has got `conclusion`. Say so with nothing in between that could be cancelled.
    pub(crate) fn returned(&self, conclusion: &Conclusion, step: &mut Step) {
        if let Some(seat) = &self.seat {
            let is_success =
                conclusion.outcome().is_some_and(|(_, outcome)| outcome == State::Done);
            step.show(seat, self.shown(conclusion), is_success);
            step.offer_pass(seat, conclusion, &self.policy);
            step.leave(seat);
        }
    }
}

/// What to send in place of an owed write that the store has failed with `kind`, if anything.
pub(crate) fn retry(op: Op, kind: StoreErrorKind) -> Option<Op> {
    match (kind, op) {
        // It may be the result that is too large, and the outcome matters more.
        (
            StoreErrorKind::Denied,
            Op::End { key, token, end: end @ End { ending: Ending::Done(_), .. } },
        ) => Some(Op::End { key, token, end: End { ending: Ending::DoneWithoutResult, ..end } }),
        (
            StoreErrorKind::Denied,
            Op::Answer { key, token, finding: Finding::Happened(_), believable_at },
        ) => {
            Some(Op::Answer { key, token, finding: Finding::HappenedWithoutResult, believable_at })
        }
        (StoreErrorKind::Denied | StoreErrorKind::Corrupt | StoreErrorKind::Incompatible, _) => {
            None
        }
        // Even a wrong password or path may be put right meanwhile.
        (_, op) => Some(op),
    }
}
