//! One attempt at a turn, in a process of its own: a host, and a model that heeds what it is told.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::{KeyId, Timestamp};
use crate::ledger::NAMESPACE;
use crate::machine::{Answer, Op};
use crate::model::{Record, State};
use crate::protocol::{Action, Attempt, Call, Conclusion, Event, Step, Subject, Until};
use crate::story::{CONVERSATION, Order, Story, WAIT, read, token};

/// How many calls a model makes in one attempt: enough to be held, to insist and to repeat.
const CALLS: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Worker {
    pub turn: u8,
    pub order: Order,
    attempt: Attempt,
    pub calls: u8,
    /// How many calls the model will make.
    pub patience: u8,
    pub doing: Doing,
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
}

/// A record, its order, and the state in which it was reported.
type Told = (KeyId, Order, State);

impl Worker {
    pub fn new(turn: u8, order: Order) -> Self {
        let (attempt, calls, known, owed, abandoned) = Default::default();
        Self {
            turn,
            order,
            attempt,
            calls,
            patience: CALLS,
            doing: Doing::Nothing,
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
        let subject = Arc::new(Subject::Turn { conversation, turn });
        let mut step = Step::new(NAMESPACE.into(), Arc::clone(&subject), &self.attempt);
        let key = story.key(self.order, wording);
        let seat = step.seat(&key, None, None, subject.ids()).map(|(seat, _)| seat);
        self.calls += 1;
        let begin = story.begin(key, seat.as_ref(), token(number, self.calls));
        let call = Call::new(begin.key(NAMESPACE), begin, seat, WAIT);
        let next = Action::Wait(Until::CaughtUp);
        let calling =
            Calling { call, step, made_at: now, next, slow_reply: None, has_succeeded: false };
        self.doing = Doing::Calling(Box::new(calling));
        self.feed(Event::Woke, now);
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

    /// Puts what the call returned into the transcript. Returns the outcomes that the model has read.
    pub fn acknowledge(&mut self) -> Vec<KeyId> {
        let Doing::Returned(mut step, records) = std::mem::replace(&mut self.doing, Doing::Nothing)
        else {
            return Vec::new();
        };
        let shown = step.acknowledge(&mut self.attempt);
        let receipts: Vec<_> = shown
            .iter()
            .filter_map(|(_, shown)| shown.delivered())
            .map(|(it, outcome)| (it.key, outcome))
            .collect();
        if !receipts.is_empty() {
            self.owed.push(Op::Note { token: token(0, 0), notes: Vec::new(), receipts });
        }
        let ours = records.iter().filter(|(_, order, _)| *order == self.order);
        self.known.extend(ours.map(|&(key, _, state)| (key, state)));
        records.iter().filter(|(.., state)| *state == State::Done).map(|&(key, ..)| key).collect()
    }
}

/// The records that a model learns of. A tool's own timeout tells it of none.
fn records_in(conclusion: &Conclusion) -> Vec<Told> {
    let told = |record: &Record, state| (record.key, read(record).0, state);
    match conclusion {
        Conclusion::Ran { placed, state: state @ (State::Done | State::Failed), .. } => {
            vec![told(&placed.record, *state)]
        }
        // What `verify` found is replayed even if the store did not hear of it.
        Conclusion::Replayed { placed, .. } if placed.record.state() != State::Failed => {
            vec![told(&placed.record, State::Done)]
        }
        Conclusion::Replayed { placed, .. } | Conclusion::Unknown { placed, .. } => {
            vec![told(&placed.record, placed.record.state())]
        }
        Conclusion::Held { rivals, .. } => {
            rivals.iter().map(|it| told(&it.placed.record, it.placed.record.state())).collect()
        }
        _ => Vec::new(),
    }
}
