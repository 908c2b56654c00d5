//! Turns and steps for a host that sees only requests and replies, such as an MCP proxy.
//!
//! Each request is a step of its own, acknowledged when its reply is delivered. Requests that are
//! outstanding together count as one response's calls, so they do not hold each other. It is not
//! public API.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Ledger, Step, Turn};
use crate::base::{KeyId, Token};
use crate::model::Error;
use crate::protocol::{Attempt, Shown};

/// How many delivered notices a conversation remembers when it has no turn. Forgetting one costs a
/// second hold.
const MAX_NOTICES: usize = 256;

/// The requests that one host has open, and what their replies have shown.
pub struct Exchanges {
    ledger: Ledger,
    turn: Option<String>,
    state: Arc<Mutex<Open>>,
}

#[derive(Default)]
struct Open {
    outstanding: Vec<Weak<Request>>,
    /// By conversation, when the host has a turn id.
    attempts: HashMap<String, Turn>,
    /// By conversation, when it has none: the holds and doubts that the next turns know of.
    notices: HashMap<String, VecDeque<Notice>>,
}

struct Notice {
    turn: String,
    tool: String,
    shown: Shown,
}

/// One request, on which the host reports what became of the reply. With no report, the reply
/// counts as lost. Clones share the request.
#[derive(Clone)]
pub struct Exchange(Arc<Request>);

struct Request {
    step: Step,
    is_own_turn: bool,
    state: Arc<Mutex<Open>>,
    /// Locked after `state`.
    fate: Mutex<Fate>,
    /// What its reply has shown, by tool, and the same for each request that was outstanding while
    /// it was.
    delivered: Delivered,
    beside: Mutex<Vec<Delivered>>,
}

type Delivered = Arc<Mutex<Vec<(String, Shown)>>>;

enum Fate {
    Outstanding,
    Delivered,
    Cancelled,
}

impl Exchanges {
    /// With a `turn`, each conversation is one attempt at it. Without, each request is a new turn.
    pub fn new(ledger: Ledger, turn: Option<String>) -> Self {
        Self { ledger, turn, state: Arc::default() }
    }

    /// Takes note of a request, which has seen the replies that have been delivered so far.
    pub fn open(&self, conversation: &str) -> Result<Exchange, Error> {
        let mut open = self.state.lock();
        let turn = match (&self.turn, open.attempts.get(conversation)) {
            (_, Some(attempt)) => attempt.clone(),
            (Some(id), None) => {
                let attempt = self.ledger.turn(conversation, id)?;
                open.attempts.insert(conversation.to_owned(), attempt.clone());
                attempt
            }
            (None, None) => {
                let (id, mut attempt) = (Token::random().short(), Attempt::default());
                for Notice { tool, shown, .. } in
                    open.notices.get(conversation).into_iter().flatten()
                {
                    attempt.set(&id, tool, shown, true);
                }
                Turn::made_up(self.ledger.clone(), [conversation, &id], attempt)?
            }
        };
        let is_outstanding = |other: &Arc<Request>| matches!(*other.fate.lock(), Fate::Outstanding);
        open.outstanding.retain(|other| other.upgrade().as_ref().is_some_and(is_outstanding));
        let mut others: Vec<_> = open.outstanding.iter().filter_map(Weak::upgrade).collect();
        others.retain(|other| other.step.turn().conversation() == conversation);
        let request = Arc::new(Request {
            step: turn.step(),
            is_own_turn: self.turn.is_none(),
            state: Arc::clone(&self.state),
            fate: Mutex::new(Fate::Outstanding),
            delivered: Arc::default(),
            beside: Mutex::new(others.iter().map(|other| Arc::clone(&other.delivered)).collect()),
        });
        request.step.stage().relay(others.iter().map(|other| &**other.step.stage()));
        others.iter().for_each(|other| other.beside.lock().push(Arc::clone(&request.delivered)));
        open.outstanding.push(Arc::downgrade(&request));
        Ok(Exchange(request))
    }
}

impl Exchange {
    /// The step to make the call in. Its outcomes count as lost until [`Self::delivered`].
    pub fn step(&self) -> &Step {
        &self.0.step
    }

    /// The reply has gone to the client, so the next identical call is a new one. Say so before
    /// opening the client's next request. It does not block, and does nothing after a cancellation.
    pub fn delivered(&self) {
        let (step, mut open) = (self.step(), self.0.state.lock());
        let mut fate = self.0.fate.lock();
        if !matches!(*fate, Fate::Outstanding) {
            return;
        }
        let shown = step.acknowledge_and_list();
        let notices = shown.iter().filter(|_| self.0.is_own_turn).filter_map(|(tool, shown)| {
            let mut shown = shown.clone();
            match &mut shown {
                // The position is one in this request's turn.
                Shown::Mention { placed, .. } => placed.position = None,
                Shown::Choice { .. } => {}
                Shown::Result { .. } | Shown::Outcome { .. } | Shown::Rounds { .. } => return None,
            }
            Some(Notice { turn: step.turn().id().to_owned(), tool: tool.clone(), shown })
        });
        for notice in notices {
            let known = open.notices.entry(step.turn().conversation().to_owned()).or_default();
            known.push_back(notice);
            known.drain(..known.len().saturating_sub(MAX_NOTICES));
        }
        *self.0.delivered.lock() = shown;
        *fate = Fate::Delivered;
    }

    /// The client has given up on the request, so the next identical call is its retry. A
    /// cancellation that crossed the reply on the way takes [`Self::delivered`] back.
    pub fn cancelled(&self) {
        let (turn, mut open) = (self.step().turn(), self.0.state.lock());
        self.step().stage().cancel();
        *self.0.fate.lock() = Fate::Cancelled;
        let own = std::mem::take(&mut *self.0.delivered.lock());
        let has_it_too = |other: &&Delivered| {
            outcomes(&other.lock()).any(|key| outcomes(&own).any(|it| it == key))
        };
        if let Some(other) = self.0.beside.lock().iter().find(has_it_too) {
            // The two may know the record at different positions, so both go if that one does.
            return other.lock().extend(own);
        }
        for (tool, shown) in &own {
            turn.0.attempt.lock().set(turn.id(), tool, shown, false);
            shown.delivered().inspect(|(record, _)| turn.ledger().engine().deliver(record, None));
        }
        if let Some(notices) = open.notices.get_mut(turn.conversation()) {
            notices.retain(|notice| notice.turn != turn.id());
        }
    }
}

/// The records whose outcomes are in `shown`.
fn outcomes(shown: &[(String, Shown)]) -> impl Iterator<Item = KeyId> {
    shown.iter().filter_map(|(_, shown)| Some(shown.delivered()?.0.key))
}
