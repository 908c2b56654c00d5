//! A state, and what each move makes of it.

use std::sync::Arc;
use std::time::Duration;

use crate::base::Json;
use crate::ledger::Ledger;
use crate::machine::{Ending, Finding, Op, as_of};
use crate::model::{Failure, Record, State, StoreErrorKind, Trail};
use crate::moves::{Mishap, Move};
use crate::outsiders::Outsiders;
use crate::protocol::{Action, Event, Report, Until};
use crate::provider::{Provider, Request};
use crate::story::{LEASE, SETTLE, SecondTurn, Story, Tool, Twist, origin, read};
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
    pub moving: Option<usize>,
    pub faults: u8,
    pub has_settled: bool,
    pub is_next_week: bool,
    /// The stamp of the first turn's transcript, as it was last saved.
    pub saved: Option<Trail>,
    pub outsiders: Outsiders,
    pub broken: Broken,
}

/// The promises that a move has broken.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Broken {
    pub ran_unrecorded: bool,
    pub swallowed: bool,
    pub hid_a_success: bool,
    pub ran_unapproved: bool,
    /// A turn has sent again, unasked, a request that was refused.
    pub resent_a_refusal: bool,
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
            saved: None,
            outsiders: Outsiders::default(),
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

    pub fn is_quiet(&self) -> bool {
        self.live().all(|(_, worker)| worker.calling().is_none())
    }

    /// Whether no request is about to leave or on its way. `settle` assumes that none takes longer.
    pub fn is_nothing_underway(&self) -> bool {
        let may_send =
            |worker: &Worker| worker.calling().is_some_and(|it| matches!(it.next, Action::Run(_)));
        self.provider.late.is_none() && !self.live().any(|(_, worker)| may_send(worker))
    }

    pub fn doubts(&self) -> impl Iterator<Item = Arc<Record>> {
        let records =
            self.ledger.records().map(|record| as_of(Arc::clone(record), self.ledger.now));
        // A tool whose effects are all in parts is left to its retries.
        let has_only_parts =
            |record: &Record| self.story.tool == Tool::Compensates && record.parent.is_none();
        records.filter(move |record| {
            record.state() == State::Unknown
                && record.life.lease().is_none()
                && !has_only_parts(record)
        })
    }

    pub fn make(&mut self, next: &Move) {
        self.faults += u8::from(self.is_fault(next));
        let (story, now) = (self.story, self.ledger.now);
        match *next {
            Move::Start { turn } => {
                self.latest_turn = self.latest_turn.max(turn);
                let transcript = self.saved.clone().filter(|_| turn == 2);
                self.workers.push(Some(Worker::new(turn, story, transcript)));
            }
            Move::Call { worker, wording } => self.worker(worker).call(story, worker, wording, now),
            Move::Proceed { worker, mishap } => self.proceed(worker, mishap),
            Move::Acknowledge { worker } => {
                let (turn, outcomes) =
                    (self.worker(worker).turn, self.worker(worker).acknowledge(story));
                if story.second_turn == SecondTurn::OrdersAgain
                    && self.latest_turn == 1
                    && !outcomes.is_empty()
                {
                    self.saved = self.worker(worker).transcript.clone();
                }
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
            Move::Outside(ref errand) => self.run_errand(errand),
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
            (Action::Verify(record), ..) => {
                Event::Found(self.provider.truth_about(&record, self.story))
            }
            (Action::Wait(Until::Elapsed(_)), ..) => {
                self.edit_call(worker, |it| it.call.stop_waiting());
                Event::Woke
            }
            (Action::Wait(_) | Action::Compensate | Action::Leave(_), ..) => Event::Woke,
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
        let (story, turn) = (self.story, self.worker(worker).turn);
        let request = Request::of(record, turn, story);
        self.broken.ran_unapproved |=
            matches!(story.tool, Tool::Approved(_)) && !self.outsiders.has_approved(record);
        self.broken.resent_a_refusal |=
            self.provider.refused.iter().any(|it| request.repeats(it, story));
        let failure = Failure::new("");
        match mishap {
            Some(Mishap::RateLimited | Mishap::Declined) => {}
            Some(Mishap::RequestLost) if story.twist == Twist::Webhooks => {
                self.provider.lost.push(request)
            }
            Some(Mishap::RequestLost) => {}
            Some(Mishap::Refused) => self.provider.refused.push(request),
            Some(Mishap::LandsLate) => self.provider.late = Some(request),
            Some(Mishap::HalfDone) => self.provider.commit(request.halved(), story.wanted()),
            _ => self.provider.commit(request, story.wanted()),
        }
        let ending = match mishap {
            None => Ending::Done(Json::null()),
            Some(Mishap::RateLimited) => Ending::NotApplied(failure),
            Some(Mishap::Declined) => Ending::Failed(failure),
            Some(Mishap::Refused) => Ending::Rejected(failure),
            Some(_) => Ending::Unknown(failure),
        };
        self.edit_call(worker, |it| it.has_succeeded = mishap.is_none());
        let has_read_provider_key = self.story.tool != Tool::ClaimsToBeKeyed;
        Event::Ended(Report { ending, has_read_provider_key, ..Report::interrupted() })
    }

    fn edit_call(&mut self, worker: usize, edit: impl FnOnce(&mut crate::worker::Calling)) {
        if let Doing::Calling(calling) = &mut self.worker(worker).doing {
            edit(calling);
        }
    }

    fn feed(&mut self, worker: usize, event: Event) {
        let (story, now, is_cancelled) = (self.story, self.ledger.now, event == Event::Cancelled);
        let has_read_provider_key = self.story.tool != Tool::ClaimsToBeKeyed;
        let worker = self.worker(worker);
        if is_cancelled && matches!(worker.calling().unwrap().next, Action::Run(_)) {
            worker
                .feed(Event::Ended(Report { has_read_provider_key, ..Report::interrupted() }), now);
        }
        let (order, has_succeeded) = (worker.order, worker.calling().unwrap().has_succeeded);
        let (is_in_body, conclusion) = (worker.is_in_body(), worker.feed(event, now));
        if story.tool == Tool::Compensates {
            let returned = conclusion.as_ref().filter(|_| is_in_body);
            let own = worker
                .run_body(story, returned, now)
                .or(conclusion.clone().filter(|_| !is_in_body));
            let is_rejected =
                own.is_some_and(|it| it.outcome().is_some_and(|(_, it)| it == State::Rejected));
            self.broken.swallowed |= is_rejected && !self.provider.is_balanced();
        }
        let Some(conclusion) = conclusion else { return };
        let reported_done =
            conclusion.outcome().filter(|(_, it)| *it == State::Done).map(|(it, _)| it);
        let is_untrue = |record: &Arc<Record>| {
            read(record).0 != order
                || !self.provider.truth_about(record, story).has_happened()
                || (record.parent.is_some() && record.is_undone())
        };
        self.broken.swallowed |= reported_done.is_some_and(is_untrue);
        self.broken.hid_a_success |= has_succeeded && !is_cancelled && reported_done.is_none();
    }
}
