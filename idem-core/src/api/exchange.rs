//! Turns and steps for a host that sees only requests and replies, such as an MCP proxy.
//!
//! Each request is a step of its own, acknowledged when its reply is sent. Requests that are
//! outstanding together count as one response's calls, so they do not hold each other. It is not
//! public API.

mod former;
mod pass;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Ledger, Step, Turn};
use crate::base::{Invalid, KeyId, Kind, Token};
use crate::model::{Error, Key};
use crate::protocol::{Attempt, STALL, Shown};
use crate::runtime::Fate;
use pass::Passes;

/// How many turns a host follows. To one that it has forgotten, the client looks like a rerun.
const MAX_ATTEMPTS: usize = 1024;

/// How many delivered notices a conversation remembers when it has no turn. Forgetting one costs a
/// second hold.
const MAX_NOTICES: usize = 256;

/// The requests that one host has open, and what their replies have shown.
pub struct Exchanges {
    ledger: Ledger,
    state: Arc<Mutex<Open>>,
}

/// What is known of a request.
#[derive(Clone, Copy, Default)]
pub struct Arrival<'a> {
    /// The conversation's id.
    pub conversation: &'a str,
    /// With one, the conversation's requests are one attempt at it. Without, each is a new turn.
    pub turn: Option<&'a str>,
    /// With these, nothing else counts as seen.
    pub stamps: Option<&'a [String]>,
    /// The call, if only a pass may repeat it or lift its hold. Otherwise a reply that is sent does.
    pub wary_of: Option<&'a Key>,
    /// What it has in the place of a pass. One that was not given for this call counts as none.
    pub pass: Option<&'a str>,
}

#[derive(Default)]
struct Open {
    outstanding: Vec<Weak<Request>>,
    /// For requests that have a turn id, with the latest last.
    attempts: VecDeque<Turn>,
    /// By conversation, for those that have none: the holds and doubts that the next turns know of.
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
    opened_at: Instant,
    is_own_turn: bool,
    has_stamps: bool,
    passes: Option<Passes>,
    state: Arc<Mutex<Open>>,
    /// Locked after `state`.
    progress: Mutex<Progress>,
    /// What its reply has shown, by tool, and the same for each request that was outstanding while
    /// it was.
    delivered: Delivered,
    beside: Mutex<Vec<Delivered>>,
}

type Delivered = Arc<Mutex<Vec<(String, Shown)>>>;

enum Progress {
    Outstanding,
    Delivered,
    Cancelled,
}

impl Exchanges {
    /// A host with no request yet.
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger, state: Arc::default() }
    }

    /// Takes note of a request, which follows the replies that have been sent so far.
    pub fn open(&self, arrival: Arrival<'_>) -> Result<Exchange, Error> {
        let (conversation, mut open) = (arrival.conversation, self.state.lock());
        let wary_of = arrival.wary_of.filter(|_| arrival.stamps.is_none());
        let passes = wary_of.map(|call| Passes::new(call, &arrival));
        let step = match (arrival.turn, arrival.stamps) {
            (Some(turn), Some(stamps)) => self.ledger.step_after(conversation, turn, stamps)?,
            (Some(turn), None) => open.attempt(&self.ledger, [conversation, turn])?.step(),
            (None, None) => {
                let pass = passes.as_ref().and_then(Passes::turn);
                open.own_turn(&self.ledger, conversation, pass)?.step()
            }
            (None, Some(_)) => {
                return Err(Invalid::new("stamps belong to a turn; send its id with them").into());
            }
        };
        passes.iter().for_each(|passes| step.stage().with(|step| step.be_wary(passes.brought)));
        let is_outstanding =
            |other: &Arc<Request>| matches!(*other.progress.lock(), Progress::Outstanding);
        open.outstanding.retain(|other| other.upgrade().as_ref().is_some_and(is_outstanding));
        let mut others: Vec<_> = open.outstanding.iter().filter_map(Weak::upgrade).collect();
        others.retain(|other| other.step.turn().conversation() == conversation);
        let request = Arc::new(Request {
            step,
            opened_at: self.ledger.engine().now(),
            is_own_turn: arrival.turn.is_none(),
            has_stamps: arrival.stamps.is_some(),
            passes,
            state: Arc::clone(&self.state),
            progress: Mutex::new(Progress::Outstanding),
            delivered: Arc::default(),
            beside: Mutex::new(others.iter().map(|other| Arc::clone(&other.delivered)).collect()),
        });
        request.step.stage().relay(others.iter().map(|other| &**other.step.stage()));
        others.iter().for_each(|other| other.beside.lock().push(Arc::clone(&request.delivered)));
        open.outstanding.push(Arc::downgrade(&request));
        Ok(Exchange(request))
    }
}

impl Open {
    fn attempt(&mut self, ledger: &Ledger, ids: [&str; 2]) -> Result<Turn, Error> {
        let at = self.attempts.iter().rposition(|turn| [turn.conversation(), turn.id()] == ids);
        let known = at.and_then(|at| self.attempts.remove(at));
        let turn = known.map_or_else(|| ledger.turn(ids[0], ids[1]), Ok)?;
        self.attempts.push_back(turn.clone());
        self.attempts.drain(..self.attempts.len().saturating_sub(MAX_ATTEMPTS));
        Ok(turn)
    }

    /// A `pass` is its turn's id, so that a resend of the request is a redelivery of that turn.
    fn own_turn(
        &self,
        ledger: &Ledger,
        conversation: &str,
        pass: Option<String>,
    ) -> Result<Turn, Error> {
        let make = if pass.is_some() { Turn::new } else { Turn::made_up };
        let (id, mut attempt) =
            (pass.unwrap_or_else(|| Token::random().short()), Attempt::default());
        for Notice { tool, shown, .. } in self.notices.get(conversation).into_iter().flatten() {
            attempt.set(&id, tool, shown, true);
        }
        make(ledger.clone(), [conversation, &id], attempt)
    }
}

impl Exchange {
    /// The step to make the call in. Its outcomes count as lost until [`Self::delivered`].
    pub fn step(&self) -> &Step {
        &self.0.step
    }

    /// The pass to send with the reply, if one would let the call run.
    pub fn pass(&self) -> Option<String> {
        self.0.passes.as_ref()?.offered(self.step(), self.0.is_own_turn)
    }

    /// Whether the request has brought a pass that was given for its call.
    pub fn has_pass(&self) -> bool {
        self.0.passes.as_ref().is_some_and(|passes| passes.brought.is_some())
    }

    /// The reply has gone to the client. Say so before opening the client's next request.
    /// It does not block, and does nothing after a cancellation.
    pub fn delivered(&self) {
        let (step, mut open) = (self.step(), self.0.state.lock());
        let mut progress = self.0.progress.lock();
        if !matches!(*progress, Progress::Outstanding) {
            return;
        }
        // Its client may have timed out in silence, and then tries again under a new turn id.
        let is_late = step.ledger().engine().now() - self.0.opened_at >= STALL;
        let shown = step.acknowledge_as(|shown, outcome| {
            // A wary step mentions only what a pass has proved to be read.
            let needs_pass = self.0.passes.is_some()
                && (self.0.is_own_turn || is_late)
                && !matches!(shown, Shown::Mention { .. })
                && shown.delivered().is_some_and(|(record, _)| record.kind == Kind::Step);
            if needs_pass || self.0.has_stamps { Fate::Sent } else { Fate::Seen(outcome) }
        });
        let notices = shown.iter().filter(|_| self.0.is_own_turn).filter_map(|(tool, shown)| {
            let mut shown = shown.clone();
            match &mut shown {
                // The position is one in this request's turn.
                Shown::Mention { placed, .. } => placed.position = None,
                Shown::Choice { .. } => {}
                _ => return None,
            }
            Some(Notice { turn: step.turn().id().to_owned(), tool: tool.clone(), shown })
        });
        for notice in notices {
            let known = open.notices.entry(step.turn().conversation().to_owned()).or_default();
            known.push_back(notice);
            known.drain(..known.len().saturating_sub(MAX_NOTICES));
        }
        *self.0.delivered.lock() = shown;
        *progress = Progress::Delivered;
    }

    /// The client has given up on the request, so the next identical call is its retry. A
    /// cancellation that crossed the reply on the way takes [`Self::delivered`] back.
    pub fn cancelled(&self) {
        let (turn, mut open) = (self.step().turn(), self.0.state.lock());
        self.step().stage().cancel();
        *self.0.progress.lock() = Progress::Cancelled;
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
            shown
                .delivered()
                .inspect(|(record, _)| turn.ledger().engine().deliver(record, Fate::Lost));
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
