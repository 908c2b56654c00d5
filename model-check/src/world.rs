//! A state, and every move that leads on from it.

use std::sync::Arc;
use std::time::Duration;

use crate::base::{Json, KeyId};
use crate::ledger::Ledger;
use crate::machine::{Ending, Finding, Op, Ruling, as_of};
use crate::model::{Failure, Record, State, StoreErrorKind};
use crate::protocol::{Action, Conclusion, Event, Report, Until};
use crate::provider::{Provider, Request};
use crate::story::{Bound, LEASE, SETTLE, SecondTurn, Story, Tool, WORDINGS, origin, read, token};
use crate::worker::{Doing, Worker};

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct World {
    pub story: Story,
    pub ledger: Ledger,
    pub provider: Provider,
    /// Every attempt so far, unless its process has ended.
    pub workers: Vec<Option<Worker>>,
    pub latest_turn: u8,
    /// A worker whose last move was private to it. No other can tell if it moves again at once.
    moving: Option<usize>,
    faults: u8,
    has_settled: bool,
    is_next_week: bool,
    pub broken: Broken,
}

/// The promises that a move has broken.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Broken {
    pub ran_unrecorded: bool,
    pub swallowed: bool,
    pub hid_a_success: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Start {
        turn: u8,
    },
    Call {
        worker: usize,
        wording: u8,
    },
    /// It does what its call asks next.
    Proceed {
        worker: usize,
        mishap: Option<Mishap>,
    },
    Acknowledge {
        worker: usize,
    },
    /// The host loses the step's result, and asks the model again.
    LoseStep {
        worker: usize,
    },
    Cancel {
        worker: usize,
    },
    Crash {
        worker: usize,
    },
    /// A cancelled call's command reaches the store.
    LandAbandoned {
        worker: usize,
    },
    WriteOwed {
        worker: usize,
    },
    /// No renewal arrives for a whole lease.
    Lapse,
    LandLate,
    Settle,
    NextWeek,
    /// An operator asks the provider, and says what is true.
    Resolve(KeyId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    RequestLost,
    ReplyLost,
    /// The reply is lost, and the store sends the command again.
    Resent,
    /// The reply takes a whole lease.
    SlowReply,
    CancelledAfter,
    CrashAfter,
    LandsLate,
    RateLimited,
    Declined,
}

impl World {
    pub fn new(story: Story) -> Self {
        let (provider, workers, faults, has_settled, is_next_week, broken) = Default::default();
        let ledger = Ledger::new();
        Self {
            story,
            ledger,
            provider,
            workers,
            latest_turn: 1,
            moving: None,
            faults,
            has_settled,
            is_next_week,
            broken,
        }
    }

    pub fn live(&self) -> impl Iterator<Item = (usize, &Worker)> {
        self.workers.iter().enumerate().filter_map(|(number, it)| Some((number, it.as_ref()?)))
    }

    /// Whether a tool's false claim to send its key can no longer be found out: only a run's own
    /// report tells, and one has gone missing.
    pub fn is_past_telling(&self) -> bool {
        let has_lapsed = |record: &Arc<Record>| {
            record.life.lease().is_some_and(|it| it.until <= self.ledger.now)
        };
        self.story.tool == Tool::ClaimsToBeKeyed && self.ledger.records().any(has_lapsed)
    }

    fn is_quiet(&self) -> bool {
        self.live().all(|(_, worker)| worker.calling().is_none())
    }

    /// Whether no request is about to leave or on its way. `settle` assumes that none takes longer.
    fn is_nothing_underway(&self) -> bool {
        let may_send =
            |worker: &Worker| worker.calling().is_some_and(|it| matches!(it.next, Action::Run(_)));
        self.provider.late.is_none() && !self.live().any(|(_, worker)| may_send(worker))
    }

    pub fn doubts(&self) -> impl Iterator<Item = Arc<Record>> {
        let records =
            self.ledger.records().map(|record| as_of(Arc::clone(record), self.ledger.now));
        records.filter(|record| record.state() == State::Unknown && record.life.lease().is_none())
    }

    pub fn moves(&self, bound: Bound, moves: &mut Vec<Move>) {
        match self.live().find(|(number, _)| Some(*number) == self.moving) {
            Some((number, worker)) => self.moves_of(number, worker, moves),
            None => self.all_moves(bound, moves),
        }
        moves.retain(|it| self.faults < bound.faults || !self.is_fault(it));
    }

    fn is_fault(&self, next: &Move) -> bool {
        match next {
            // An attempt that starts beside a busy one races it.
            Move::Start { .. } => {
                self.live().any(|(_, it)| it.doing != Doing::Nothing || self.wants_more(it))
            }
            Move::Proceed { mishap, .. } => mishap.is_some(),
            Move::LoseStep { .. } | Move::Cancel { .. } | Move::Crash { .. } | Move::Lapse => true,
            _ => false,
        }
    }

    fn all_moves(&self, bound: Bound, moves: &mut Vec<Move>) {
        if self.workers.len() < bound.attempts {
            moves.push(Move::Start { turn: 1 });
            let is_first_read = !self.provider.acknowledged.is_empty() && self.is_quiet();
            let has_second = match self.story.second_turn {
                SecondTurn::TriesAgain => !self.workers.is_empty(),
                SecondTurn::OrdersAgain => {
                    self.is_next_week
                        || self.latest_turn == 2
                        || (is_first_read && self.is_all_told())
                }
                SecondTurn::NoneButTwoEffects => false,
            };
            moves.extend(has_second.then_some(Move::Start { turn: 2 }));
        }
        for (number, worker) in self.live() {
            self.moves_of(number, worker, moves);
        }
        let is_leased =
            |record: &Arc<Record>| record.life.lease().is_some_and(|it| it.until > self.ledger.now);
        moves.extend(self.ledger.records().any(is_leased).then_some(Move::Lapse));
        moves.extend(self.provider.late.is_some().then_some(Move::LandLate));
        if self.is_nothing_underway() {
            let is_open = self.ledger.records().any(|record| record.state().is_unresolved());
            let is_open = is_open && self.is_quiet();
            moves.extend((is_open && !self.has_settled).then_some(Move::Settle));
            moves.extend(self.doubts().map(|record| Move::Resolve(record.key)));
            let can_wait =
                self.story.second_turn == SecondTurn::OrdersAgain && self.latest_turn == 1;
            let is_over = !self.workers.is_empty() && self.live().next().is_none();
            moves.extend((can_wait && is_over && !self.is_next_week).then_some(Move::NextWeek));
        }

        // The first turn is not delivered again once its order is a week old and no other has come.
        let is_past = self.is_next_week && self.latest_turn == 1;
        moves.retain(|it| !(is_past && *it == Move::Start { turn: 1 }));
    }

    /// Whether every receipt has been written, and nothing is in doubt.
    fn is_all_told(&self) -> bool {
        self.ledger.records().all(|record| record.index().watch.is_none())
    }

    fn wants_more(&self, worker: &Worker) -> bool {
        worker.known.len() < self.story.wanted() && worker.calls < worker.patience
    }

    fn moves_of(&self, worker: usize, state: &Worker, moves: &mut Vec<Move>) {
        use Mishap::*;
        match &state.doing {
            Doing::Nothing if self.wants_more(state) => {
                // The wordings are alike until one has been used.
                let count = if self.ledger.records().next().is_none() && self.workers.len() == 1 {
                    1
                } else {
                    2
                };
                moves.extend(
                    WORDINGS[..count].iter().map(|&wording| Move::Call { worker, wording }),
                );
            }
            Doing::Nothing => {}
            Doing::Returned(..) => {
                moves.extend([Move::Acknowledge { worker }, Move::LoseStep { worker }])
            }
            Doing::Calling(calling) => {
                let mishaps: &[Mishap] = match calling.next {
                    Action::Send(_) if calling.slow_reply.is_some() => &[],
                    Action::Send(_) => {
                        &[RequestLost, ReplyLost, Resent, SlowReply, CancelledAfter, CrashAfter]
                    }
                    Action::Run(_) => &[
                        RequestLost,
                        ReplyLost,
                        LandsLate,
                        RateLimited,
                        Declined,
                        CancelledAfter,
                        CrashAfter,
                    ],
                    Action::Verify(_) => &[RequestLost],
                    _ => &[],
                };
                let mishaps =
                    mishaps.iter().filter(|it| **it != LandsLate || self.provider.late.is_none());
                let mishaps = [None].into_iter().chain(mishaps.copied().map(Some));
                moves.extend(mishaps.map(|mishap| Move::Proceed { worker, mishap }));
                moves.extend(state.abandoned.is_none().then_some(Move::Cancel { worker }));
            }
        }
        moves.extend(state.abandoned.is_some().then_some(Move::LandAbandoned { worker }));
        moves.extend((!state.owed.is_empty()).then_some(Move::WriteOwed { worker }));
        moves.extend((state.calls > 0).then_some(Move::Crash { worker }));
    }

    pub fn make(&mut self, next: &Move) {
        self.faults += u8::from(self.is_fault(next));
        let (story, now) = (self.story, self.ledger.now);
        match *next {
            Move::Start { turn } => {
                self.latest_turn = self.latest_turn.max(turn);
                self.workers.push(Some(Worker::new(turn, story.order_of(turn))));
            }
            Move::Call { worker, wording } => self.worker(worker).call(story, worker, wording, now),
            Move::Proceed { worker, mishap } => self.proceed(worker, mishap),
            Move::Acknowledge { worker } => {
                let (turn, outcomes) =
                    (self.worker(worker).turn, self.worker(worker).acknowledge());
                self.provider.acknowledged.extend(outcomes.into_iter().map(|key| (key, turn)));
            }
            Move::LoseStep { worker } => self.worker(worker).doing = Doing::Nothing,
            Move::Cancel { worker } => self.feed(worker, Event::Cancelled),
            Move::Crash { worker } => self.workers[worker] = None,
            Move::LandAbandoned { worker } => {
                let (mut call, op) = *self.worker(worker).abandoned.take().unwrap();
                let reply = Event::Replied(self.apply(worker, op));
                if let Action::Leave(parting) = call.on(reply, Duration::ZERO, None) {
                    self.worker(worker).owed.extend(parting.owed);
                }
            }
            Move::WriteOwed { worker } => {
                let op = self.worker(worker).owed.remove(0);
                self.apply(worker, op);
            }
            Move::Lapse => self.ledger.now = now.plus(LEASE),
            Move::LandLate => self
                .provider
                .late
                .take()
                .into_iter()
                .for_each(|it| self.provider.commit(it, story.wanted())),
            Move::Settle => (self.ledger.now, self.has_settled) = (now.plus(LEASE + SETTLE), true),
            Move::NextWeek => {
                (self.ledger.now, self.is_next_week) =
                    (now.plus(Duration::from_hours(7 * 24)), true)
            }
            Move::Resolve(key) => self.resolve(key),
        }
        self.moving = match *next {
            Move::Start { .. } => Some(self.workers.len() - 1),
            Move::Call { worker, .. } => Some(worker),
            _ => self
                .live()
                .find(|(_, it)| matches!(it.doing, Doing::Returned(..)))
                .map(|(number, _)| number),
        };
        for number in 0..self.workers.len() {
            let is_finished = |it: &Worker| {
                it.doing == Doing::Nothing
                    && it.owed.is_empty()
                    && it.abandoned.is_none()
                    && !self.wants_more(it)
            };
            if self.workers[number].as_ref().is_some_and(is_finished) {
                self.workers[number] = None;
            }
        }
    }

    pub fn worker(&mut self, number: usize) -> &mut Worker {
        self.workers[number].as_mut().unwrap()
    }

    fn apply(&mut self, worker: usize, op: Op) -> crate::machine::Answer {
        let origin = origin(self.worker(worker).turn);
        self.ledger.apply(&origin, op)
    }

    fn proceed(&mut self, worker: usize, mishap: Option<Mishap>) {
        let calling = self.worker(worker).calling().unwrap().clone();
        let away = |may_have_committed| Event::Unanswered {
            kind: StoreErrorKind::Unavailable,
            may_have_committed,
        };
        let event = match (calling.next, calling.slow_reply, mishap) {
            (_, Some(reply), _) => Event::Replied(reply),
            (Action::Send(_), _, Some(Mishap::RequestLost)) => away(false),
            (Action::Send(op), ..) => match (self.apply(worker, op), mishap) {
                (_, Some(Mishap::ReplyLost)) => away(true),
                (_, Some(Mishap::Resent)) => return,
                (reply, Some(Mishap::SlowReply)) => {
                    self.ledger.now = self.ledger.now.plus(LEASE);
                    return self.edit_call(worker, |it| it.slow_reply = Some(reply));
                }
                (reply, _) => Event::Replied(reply),
            },
            (Action::Run(record), ..) => self.run(worker, &record, mishap),
            (Action::Verify(_), _, Some(_)) => Event::Found(Finding::CannotTell(None)),
            (Action::Verify(record), ..) if self.provider.has_effect_of(&record) => {
                Event::Found(Finding::Happened(Json::null()))
            }
            (Action::Verify(_), ..) => Event::Found(Finding::DidNot),
            (Action::Wait(Until::Elapsed(_)), ..) => {
                self.edit_call(worker, |it| it.call.stop_waiting());
                Event::Woke
            }
            (Action::Wait(_) | Action::Leave(_), ..) => Event::Woke,
        };
        match mishap {
            Some(Mishap::CrashAfter) => self.workers[worker] = None,
            Some(Mishap::CancelledAfter) => self.feed(worker, Event::Cancelled),
            _ => self.feed(worker, event),
        }
    }

    fn run(&mut self, worker: usize, record: &Record, mishap: Option<Mishap>) -> Event {
        let token = record.runs.latest.unwrap().token;
        self.broken.ran_unrecorded |=
            !self.ledger.records().any(|it| it.key == record.key && it.was_run_by(token));
        let request = Request::of(record, self.worker(worker).turn, self.story.tool == Tool::Keyed);
        let failure = Failure::new("");
        match mishap {
            Some(Mishap::RequestLost | Mishap::RateLimited | Mishap::Declined) => {}
            Some(Mishap::LandsLate) => self.provider.late = Some(request),
            _ => self.provider.commit(request, self.story.wanted()),
        }
        let ending = match mishap {
            None => Ending::Done(Json::null()),
            Some(Mishap::RateLimited) => Ending::NotApplied(failure),
            Some(Mishap::Declined) => Ending::Failed(failure),
            Some(_) => Ending::Unknown(failure),
        };
        self.edit_call(worker, |it| it.has_succeeded = mishap.is_none());
        let has_read_provider_key = self.story.tool != Tool::ClaimsToBeKeyed;
        Event::Ended(Report { ending, has_read_provider_key, has_open_part: false })
    }

    fn edit_call(&mut self, worker: usize, edit: impl FnOnce(&mut crate::worker::Calling)) {
        if let Doing::Calling(calling) = &mut self.worker(worker).doing {
            edit(calling);
        }
    }

    fn feed(&mut self, worker: usize, event: Event) {
        let (now, is_cancelled) = (self.ledger.now, event == Event::Cancelled);
        let has_read_provider_key = self.story.tool != Tool::ClaimsToBeKeyed;
        let worker = self.worker(worker);
        if is_cancelled && matches!(worker.calling().unwrap().next, Action::Run(_)) {
            worker
                .feed(Event::Ended(Report { has_read_provider_key, ..Report::interrupted() }), now);
        }
        let (order, has_succeeded) = (worker.order, worker.calling().unwrap().has_succeeded);
        let Some(conclusion) = worker.feed(event, now) else { return };
        let reported_done = match &conclusion {
            Conclusion::Ran { placed, state: State::Done, .. } => Some(&placed.record),
            Conclusion::Replayed { placed, .. } => {
                Some(&placed.record).filter(|it| it.state() != State::Failed)
            }
            _ => None,
        };
        self.broken.swallowed |=
            reported_done.is_some_and(|it| read(it).0 != order || !self.provider.has_effect_of(it));
        self.broken.hid_a_success |= has_succeeded && !is_cancelled && reported_done.is_none();
    }

    fn resolve(&mut self, key: KeyId) {
        let record = self.doubts().find(|record| record.key == key).unwrap();
        let ending = match self.provider.has_effect_of(&record) {
            true => Ending::Done(Json::null()),
            false => Ending::NotApplied(Failure::new("")),
        };
        let (runs, token, [by, reason]) =
            (record.runs(), token(usize::MAX, record.runs() as u8), Default::default());
        self.ledger.apply(&origin(0), Op::Rule { key, token, ruling: Ruling::Resolve { ending, runs }, by, reason });
    }
}
