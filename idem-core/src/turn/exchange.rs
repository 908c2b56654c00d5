//! Turns and steps for a host that sees only requests and replies, such as an MCP proxy.
//!
//! Each request is a step of its own, acknowledged when its reply is delivered. Requests that are
//! outstanding together count as one response's calls, so they do not hold each other.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::progress::Shown;
use super::seat::Sibling;
use super::{Step, Turn};
use crate::error::Error;
use crate::key::{KeyId, Token};
use crate::ledger::Ledger;
use crate::machine::Op;
use crate::receipt::Outcome;
use crate::record::Record;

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
}

enum Fate {
    Outstanding,
    Delivered(Vec<(String, Shown)>),
    Cancelled,
}

/// A step's view of the requests that were outstanding while it was.
#[derive(Default)]
pub(super) struct Company {
    own: Arc<Mutex<Calls>>,
    others: Mutex<Vec<Arc<Mutex<Calls>>>>,
}

#[derive(Default)]
struct Calls {
    derived: Vec<(String, Sibling)>,
    is_cancelled: bool,
    /// The records whose outcomes its reply has delivered.
    delivered: Vec<KeyId>,
}

impl Company {
    pub(super) fn derived(&self, tool: &str, call: Sibling) {
        self.own.lock().derived.push((tool.to_owned(), call));
    }

    /// Marks the request as cancelled. Says whether another has delivered the same outcome.
    fn cancel(&self) -> bool {
        let own = std::mem::take(&mut self.own.lock().delivered);
        self.own.lock().is_cancelled = true;
        let others = self.others.lock();
        others.iter().any(|other| other.lock().delivered.iter().any(|key| own.contains(key)))
    }

    /// The other requests' calls of `tool`, as far as their clients still want the replies.
    pub(super) fn calls_of(&self, tool: &str) -> Vec<Sibling> {
        let mut calls = Vec::new();
        for other in self.others.lock().iter() {
            let other = other.lock();
            let wanted =
                other.derived.iter().filter(|(name, _)| name == tool && !other.is_cancelled);
            calls.extend(wanted.map(|(_, call)| *call));
        }
        calls
    }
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
                let turn = self.ledger.turn(conversation, Token::random().short())?;
                for notice in open.notices.get(conversation).into_iter().flatten() {
                    turn.0.progress.lock().acknowledge(&notice.tool, &notice.shown);
                }
                turn
            }
        };
        let step = turn.step();
        let company = step.0.company.get_or_init(Company::default);
        open.outstanding.retain(|other| {
            let Some(other) = other.upgrade() else { return false };
            let is_outstanding = matches!(*other.fate.lock(), Fate::Outstanding);
            if let Some(theirs) = other.step.0.company.get()
                && is_outstanding
                && other.step.turn().conversation() == conversation
            {
                theirs.others.lock().push(Arc::clone(&company.own));
                company.others.lock().push(Arc::clone(&theirs.own));
            }
            is_outstanding
        });
        let request = Arc::new(Request {
            step,
            is_own_turn: self.turn.is_none(),
            state: Arc::clone(&self.state),
            fate: Mutex::new(Fate::Outstanding),
        });
        open.outstanding.push(Arc::downgrade(&request));
        Ok(Exchange(request))
    }
}

impl Exchange {
    /// The step to make the call in. Its records stay orphans until [`Self::delivered`].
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
        let mut shown = Vec::new();
        for returned in &step.0.calls.lock().returned {
            shown.extend(returned.shown.iter().map(|it| (returned.tool.clone(), it.clone())));
        }
        step.acknowledge();
        if self.0.is_own_turn {
            let is_held = step.receipts().iter().any(|receipt| receipt.outcome == Outcome::Held);
            for (tool, shown) in shown.iter().cloned() {
                if matches!((&shown, is_held), (Shown::Doubt { .. }, _) | (Shown::Key(_), true)) {
                    let turn = step.turn();
                    let notices = open.notices.entry(turn.conversation().to_owned()).or_default();
                    notices.push_back(Notice { turn: turn.id().to_owned(), tool, shown });
                    notices.drain(..notices.len().saturating_sub(MAX_NOTICES));
                }
            }
        }
        *fate = Fate::Delivered(shown);
        if let Some(company) = step.0.company.get() {
            let delivered = self.carried().iter().map(|record| record.key).collect();
            company.own.lock().delivered = delivered;
        }
        self.report(true);
    }

    /// The client has given up on the request, so the next identical call is its retry. A
    /// cancellation that crossed the reply on the way takes [`Self::delivered`] back.
    pub fn cancelled(&self) {
        let (turn, mut open) = (self.step().turn(), self.0.state.lock());
        let is_delivered_anyway = self.step().0.company.get().is_some_and(Company::cancel);
        let fate = std::mem::replace(&mut *self.0.fate.lock(), Fate::Cancelled);
        if let (Fate::Delivered(shown), false) = (fate, is_delivered_anyway) {
            shown.iter().for_each(|(tool, shown)| turn.0.progress.lock().retract(tool, shown));
            if let Some(notices) = open.notices.get_mut(turn.conversation()) {
                notices.retain(|notice| notice.turn != turn.id());
            }
            self.report(false);
        }
    }

    fn carried(&self) -> Vec<Arc<Record>> {
        self.step().0.calls.lock().carried.clone()
    }

    /// Writes to the records whose outcomes the reply carried, off the caller's path.
    fn report(&self, delivered: bool) {
        let (ledger, engine) = (self.step().ledger(), self.step().ledger().engine());
        for record in self.carried() {
            let op = Op::Deliver { key: record.key, delivered, unless_replayed: false };
            engine.report_later(record, ledger.command(&engine.origin, op));
        }
    }
}
