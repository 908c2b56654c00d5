//! One attempt at a turn, in a process of its own: a host, and a model that heeds what it is told.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::{KeyId, Timestamp};
use crate::ledger::NAMESPACE;
use crate::machine::{Answer, Begin, Ending, Op, Placed};
use crate::model::{Failure, Record, State, Trail, Unwinding};
use crate::protocol::{
    Action, Attempt, Call, Conclusion, Event, Evidence, Report, Seat, Step, Subject, Until,
};
use crate::saga::{Body, Next};
use crate::story::{
    CONVERSATION, Order, SecondTurn, Story, Tool, Twist, WAIT, WORDINGS, read, token,
};

/// How many calls a model makes in one attempt: enough to be held, to insist and to repeat.
const CALLS: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Worker {
    pub turn: u8,
    pub order: Order,
    attempt: Attempt,
    /// What the last stamp in its transcript says.
    pub transcript: Option<Trail>,
    pub calls: u8,
    /// How many calls the model will make.
    pub patience: u8,
    pub doing: Doing,
    /// The call in whose body `doing` is.
    outer: Option<Box<(Calling, Arc<Record>, Body)>>,
    /// The model has been shown what is left of a bulk call.
    pub knows_remainder: bool,
    /// The wording of its last call, and whether another order's call held that.
    last_call: (u8, bool),
    /// The records of its order that the model has read of, each as it then was.
    pub known: BTreeMap<KeyId, State>,
    /// The writes that no caller waits for, receipts among them.
    pub owed: Vec<Op>,
    /// A cancelled call whose command is still on its way.
    pub abandoned: Option<Box<(Call, Op)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Doing {
    Nothing,
    Calling(Box<Calling>),
    /// The call has returned these records to the host, who has yet to acknowledge.
    Returned(Box<Step>, Vec<Told>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Calling {
    pub call: Call,
    step: Step,
    made_at: Timestamp,
    pub next: Action,
    /// The reply to the command in `next`, if it is slow.
    pub slow_reply: Option<Answer>,
    pub has_succeeded: bool,
    /// The record that its run was given, and where its body ended.
    body: Option<(Arc<Record>, Body)>,
}

/// A record, its order, and the state in which it was reported.
type Told = (KeyId, Order, State);

impl Worker {
    pub fn new(turn: u8, story: Story, transcript: Option<Trail>) -> Self {
        let order = story.order_of(turn);
        let orders_more = if story.second_turn == SecondTurn::NoneButThreeOrders { 2 } else { 0 };
        let (attempt, calls, known, owed, abandoned) = Default::default();
        Self {
            turn,
            order,
            attempt,
            transcript,
            calls,
            patience: CALLS + orders_more,
            doing: Doing::Nothing,
            outer: None,
            knows_remainder: false,
            last_call: (0, false),
            known,
            owed,
            abandoned,
        }
    }

    pub fn calling(&self) -> Option<&Calling> {
        match &self.doing {
            Doing::Calling(calling) => Some(calling),
            _ => None,
        }
    }

    pub fn call(&mut self, story: Story, number: usize, wording: u8, now: Timestamp) {
        let (conversation, turn) = (CONVERSATION.to_owned(), self.turn.to_string());
        let subject = Arc::new(Subject::Turn { conversation, turn, lane: None });
        let mut step = Step::new(NAMESPACE.into(), Arc::clone(&subject), &self.attempt);
        if story.twist == Twist::Stamps {
            let scope = Trail::scope_of(NAMESPACE, CONVERSATION, None);
            let trail = Trail::merged(self.transcript.as_slice(), scope, &self.turn.to_string());
            step = step.after(Evidence { trail, is_damaged: false });
        }
        let key = story.key(self.order, wording);
        let (mut seat, _) = step.seat(&key, None, None, subject.ids()).unwrap();
        self.calls += 1;
        let can_be_overtaken = story.second_turn == SecondTurn::OrdersAgain && self.turn == 1;
        let is_kept = story.twist == Twist::Stamps || can_be_overtaken;
        self.last_call = (if is_kept { wording } else { 0 }, false);
        let begin = story.begin(key, seat.recipe.clone(), token(number, self.calls));
        begin.undone_key(NAMESPACE).inspect(|root| step.aim(&mut seat, *root));
        self.start(begin, Some(seat), step, now);
    }

    fn start(&mut self, begin: Begin, seat: Option<Seat>, step: Step, now: Timestamp) {
        let call = Call::new(begin.key(NAMESPACE), begin, seat, WAIT);
        let next = Action::Wait(Until::CaughtUp);
        let calling = Calling {
            call,
            step,
            made_at: now,
            next,
            slow_reply: None,
            has_succeeded: false,
            body: None,
        };
        self.doing = Doing::Calling(Box::new(calling));
        self.feed(Event::Woke, now);
    }

    /// Takes a tool's body as far as its next command. `returned` is what its latest part came to.
    pub fn run_body(
        &mut self,
        story: Story,
        returned: Option<&Conclusion>,
        now: Timestamp,
    ) -> Option<Conclusion> {
        let (calling, parent, mut body) = match (self.outer.take(), &self.doing, returned) {
            (Some(outer), _, Some(_)) => *outer,
            (outer @ Some(_), ..) => {
                self.outer = outer;
                return None;
            }
            (None, Doing::Calling(calling), _) => match (&calling.next, calling.body.clone()) {
                (Action::Run(parent), _) => {
                    ((**calling).clone(), Arc::clone(parent), Body::default())
                }
                (Action::Compensate, Some((parent, body))) => {
                    ((**calling).clone(), parent, Body { is_compensating: true, ..body })
                }
                _ => return None,
            },
            (None, ..) => return None,
        };
        let next = match returned {
            Some(Conclusion::Cancelled) => Next::GiveUp,
            Some(conclusion) => body.after(conclusion, &parent),
            None => body.next(),
        };
        let ended = |ending| Event::Ended(Report { ending, ..Report::interrupted() });
        let event = match next {
            Next::Call(number, undone) => {
                let (begin, step) = (story.part(&parent, number, undone), calling.step.clone());
                self.outer = Some(Box::new((calling, parent, body)));
                self.start(begin, None, step, now);
                return None;
            }
            Next::FailForGood => {
                Event::Failing(Unwinding { failure: Failure::new(""), parts: body.done.clone() })
            }
            Next::GiveUp if returned == Some(&Conclusion::Cancelled) => Event::Cancelled,
            Next::GiveUp => ended(Ending::Unknown(Failure::new(""))),
            Next::Finish => ended(Ending::Rejected(Failure::new(""))),
        };
        self.doing = Doing::Calling(Box::new(Calling { body: Some((parent, body)), ..calling }));
        self.feed(event, now)
    }

    pub fn is_in_body(&self) -> bool {
        self.outer.is_some()
    }

    /// Returns how the call ended, if it did.
    pub fn feed(&mut self, mut event: Event, now: Timestamp) -> Option<Conclusion> {
        let Doing::Calling(calling) = &mut self.doing else { return None };
        let Calling { call, step, made_at, next, slow_reply, .. } = &mut **calling;
        let in_flight = match next {
            Action::Send(op) if event == Event::Cancelled => Some(op.clone()),
            _ => None,
        };
        *slow_reply = None;
        let parting = loop {
            *next = call.on(event, now.since(*made_at).unwrap(), Some(step));
            match next {
                Action::Wait(Until::CaughtUp | Until::Gathered) => event = Event::Woke,
                Action::Leave(parting) => break parting.clone(),
                _ => return None,
            }
        };
        self.owed.extend(parting.owed);
        if let Some(op) = in_flight.filter(|_| !call.is_over()) {
            self.abandoned = Some(Box::new((call.clone(), op)));
        }
        call.returned(&parting.conclusion, step);
        self.doing = match parting.conclusion {
            Conclusion::Cancelled => Doing::Nothing,
            ref conclusion => Doing::Returned(Box::new(step.clone()), records_in(conclusion)),
        };
        Some(parting.conclusion)
    }

    /// The wordings that its model may use next.
    pub fn wordings(&self, story: Story) -> &'static [u8] {
        match story.tool {
            Tool::Bulk(_) if self.knows_remainder => &WORDINGS[1..],
            Tool::Bulk(_) | Tool::Books | Tool::Compensates => &WORDINGS[..1],
            // As the hold says. To repeat the call that it showed is to ask for that one's result.
            _ if self.last_call.1 => &WORDINGS[usize::from(self.last_call.0)..][..1],
            _ => &WORDINGS,
        }
    }

    /// Puts what the call returned into the transcript. Returns the outcomes that the model has read.
    pub fn acknowledge(&mut self, story: Story) -> Vec<KeyId> {
        let Doing::Returned(mut step, records) = std::mem::replace(&mut self.doing, Doing::Nothing)
        else {
            return Vec::new();
        };
        let mut shown = Vec::new();
        match story.twist {
            Twist::Stamps => {
                self.transcript = step.stamp(None).map(|it| Trail::parse(it.as_ref()).unwrap())
            }
            _ => shown = step.acknowledge(&mut self.attempt),
        }
        let receipts: Vec<_> = shown
            .iter()
            .filter_map(|(_, shown)| shown.delivered())
            .map(|(it, outcome)| (it.key, outcome))
            .collect();
        if !receipts.is_empty() {
            self.owed.push(Op::Note { token: token(0, 0), notes: Vec::new(), receipts });
        }
        self.last_call.1 = records.iter().any(|(_, order, _)| {
            *order > self.order || (story.twist == Twist::Stamps && *order != self.order)
        });
        let ours = records.iter().filter(|(_, order, _)| *order == self.order);
        self.known.extend(ours.map(|&(key, _, state)| (key, state)));
        self.knows_remainder |= self.known.values().any(|state| *state == State::Partly);
        self.known.retain(|_, state| *state != State::Partly);
        if story.second_turn == SecondTurn::NoneButThreeOrders
            && self.order < 3
            && self.known.values().any(|state| *state == State::Done)
        {
            (self.order, self.known) = (self.order + 1, BTreeMap::new());
        }
        records.iter().filter(|(.., state)| *state == State::Done).map(|&(key, ..)| key).collect()
    }
}

/// The records that a model learns of. A tool's own timeout tells it of none.
fn records_in(conclusion: &Conclusion) -> Vec<Told> {
    let told = |record: &Record, state| (record.key, read(record).0, state);
    if let Some((record, outcome)) = conclusion.outcome() {
        return vec![told(record, outcome)];
    }
    match conclusion {
        Conclusion::Unknown { placed: Placed { record, .. }, .. }
        | Conclusion::Conflict(record)
        | Conclusion::Barred(record) => vec![told(record, record.state())],
        Conclusion::Held { rivals, .. } => {
            rivals.iter().map(|it| told(&it.placed.record, it.placed.record.state())).collect()
        }
        _ => Vec::new(),
    }
}
