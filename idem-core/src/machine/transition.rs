//! The life of one record, as a pure function of the record, a change and the time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::audit::Event;
use crate::error::Obstacle;
use crate::json::Json;
use crate::key::Token;
use crate::record::{Failure, LatestRun, Lease, Record, State};
use crate::time::Timestamp;

/// How many runs before the latest, and how many inquiries, a record remembers.
pub(super) const EARLIER_RUNS: usize = 32;

pub(super) const PROVIDER_DEDUPES: &str = "provider_dedupes";

/// Something that happens to a record.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// A run starts. `resent_under` names the policy that allows it on a record in doubt.
    Claim {
        token: Token,
        lease: Duration,
        resent_under: Option<&'static str>,
    },
    /// A caller starts to verify.
    Inquire {
        token: Token,
        lease: Duration,
    },
    Renew {
        token: Token,
        lease: Duration,
    },
    /// Time passes.
    Lapse,
    /// A run ends. `delivered` says whether its caller is there to get the outcome.
    End {
        token: Token,
        ending: Ending,
        delivered: bool,
    },
    /// `verify` answers.
    Answer {
        token: Token,
        finding: Finding,
        delivered: bool,
    },
    /// An operator, who saw the record after `runs` runs, says how it ended.
    Resolve {
        ending: Ending,
        runs: u32,
        reason: String,
    },
    /// A call is about to return an orphan's settled outcome.
    Adopt {
        token: Token,
    },
    /// A call was dropped, or lost the reply, before it could act on what it was granted.
    Withdraw {
        token: Token,
    },
    /// The settled outcome turns out to have reached its caller, or not.
    Deliver {
        delivered: bool,
    },
    /// One of its parts starts or stops counting as an effect.
    Part {
        live: bool,
    },
}

/// How a run ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    Done(Json),
    DoneWithoutResult,
    Failed(Failure),
    NotApplied(Failure),
    Unknown(Failure),
    NotStarted,
}

/// What `verify` said.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Finding {
    Happened(Json),
    HappenedWithoutResult,
    DidNot,
    CannotTell(Option<String>),
}

/// A changed record, and the line that the change adds to its history.
#[derive(Debug)]
pub(crate) struct Transition {
    pub(crate) record: Record,
    pub(crate) logged: Option<Logged>,
}

pub(crate) type Logged = (Event, Option<String>);

/// What `change` makes of `record`, or `None` if it does not apply.
pub(crate) fn transition(record: &Record, change: Change, now: Timestamp) -> Option<Transition> {
    if record.tombstone {
        return None;
    }
    match change {
        Change::Claim { token, lease, resent_under } => {
            claim(record, new_lease(token, lease, now), resent_under)
        }
        Change::Inquire { token, lease } => inquire(record, new_lease(token, lease, now)),
        Change::Renew { token, lease } => renew(record, new_lease(token, lease, now)),
        Change::Lapse => lapse(record, now),
        Change::End { token, ending, delivered } => end(record, token, ending, delivered, now),
        Change::Answer { token, finding, delivered } => {
            answer(record, token, finding, delivered, now)
        }
        Change::Resolve { ending, runs, reason } => {
            obstacle(record, &ending, runs).is_none().then(|| {
                logged(record, Event::Resolved, Some(reason), |next| {
                    next.conclude(ending, false, now)
                })
            })
        }
        Change::Adopt { token } => (record.orphan && !record.state.is_unresolved())
            .then(|| quietly(record, |next| (next.orphan, next.adopted_by) = (false, Some(token)))),
        Change::Withdraw { token } => withdraw(record, token, now),
        Change::Deliver { delivered } => {
            let settled = matches!(record.state, State::Done | State::Failed);
            (settled && record.can_be_orphan() && record.orphan == delivered)
                .then(|| quietly(record, |next| next.orphan = !delivered))
        }
        Change::Part { live } => Some(count_part(record, live, now)),
    }
}

/// What keeps an operator from giving `record` this ending.
pub(crate) fn obstacle(record: &Record, ending: &Ending, runs: u32) -> Option<Obstacle> {
    if record.lease.is_some() {
        Some(Obstacle::Owned)
    } else if record.state != State::Unknown {
        Some(Obstacle::Settled)
    } else if record.runs != runs {
        Some(Obstacle::Changed)
    } else if record.live_parts > 0 && matches!(ending, Ending::NotApplied(_) | Ending::NotStarted)
    {
        Some(Obstacle::LiveParts)
    } else {
        None
    }
}

fn new_lease(token: Token, length: Duration, now: Timestamp) -> Lease {
    Lease { token, since: now, until: now.plus(length), renewals: 0 }
}

fn claim(record: &Record, lease: Lease, resent_under: Option<&str>) -> Option<Transition> {
    let event = match (record.state, resent_under) {
        (State::NotApplied, None) => Event::Claimed,
        (State::Unknown, Some(_)) if record.lease.is_none() => Event::Resent,
        _ => return None,
    };
    let follows_doubt = event == Event::Resent;
    Some(logged(record, event, resent_under.map(str::to_owned), |next| {
        if !follows_doubt {
            // Providers replay a failure to the key that met it.
            next.generation = next.generation.saturating_add(u32::from(next.runs > 0));
            next.first_run_at = lease.since;
        }
        next.enter(State::Pending, lease.since);
        next.runs = next.runs.saturating_add(1);
        if let Some(run) = next.latest_run {
            remember(&mut next.earlier_runs, run.token);
        }
        let (token, needs_window) = (lease.token, resent_under == Some(PROVIDER_DEDUPES));
        next.latest_run = Some(LatestRun { token, reported: false, follows_doubt, needs_window });
        (next.lease, next.failure) = (Some(lease), None);
    }))
}

fn inquire(record: &Record, lease: Lease) -> Option<Transition> {
    (record.state == State::Unknown && record.lease.is_none()).then(|| {
        quietly(record, |next| {
            next.lease = Some(lease);
            remember(&mut next.inquirers, lease.token);
        })
    })
}

fn remember(tokens: &mut Vec<Token>, token: Token) {
    tokens.push(token);
    tokens.drain(..tokens.len().saturating_sub(EARLIER_RUNS));
}

fn renew(record: &Record, fresh: Lease) -> Option<Transition> {
    if let Some(held) = record.lease.filter(|held| held.token == fresh.token) {
        let renewed = Lease { until: fresh.until, renewals: held.renewals.wrapping_add(1), ..held };
        return Some(quietly(record, |next| next.lease = Some(renewed)));
    }
    // A stall or a jump of the clock made a live owner look dead. Any verifier is fenced off.
    let run = record.open_run(fresh.token)?;
    Some(logged(record, Event::LeaseRegained, None, |next| {
        next.enter(State::Pending, fresh.since);
        next.lease = Some(fresh);
        next.unknown_since = next.unknown_since.filter(|_| run.follows_doubt);
    }))
}

fn lapse(record: &Record, now: Timestamp) -> Option<Transition> {
    let lease = record.lease.filter(|lease| lease.until <= now)?;
    if record.state == State::Unknown {
        return Some(quietly(record, |next| next.lease = None));
    }
    Some(logged(record, Event::LeaseLost, None, |next| {
        next.doubt(lease.until, now);
        next.lapsed_at = Some(now);
    }))
}

fn end(
    record: &Record,
    token: Token,
    ending: Ending,
    delivered: bool,
    now: Timestamp,
) -> Option<Transition> {
    if !record.was_run_by(token) {
        return None;
    }
    if matches!(ending, Ending::Done(_) | Ending::DoneWithoutResult) {
        return succeed(record, token, ending, delivered, now);
    }
    let detail =
        ending.failure().map_or("the tool never started", |failure| &failure.message).to_owned();
    let Some(run) = record.open_run(token) else {
        // A fenced run can settle nothing, but its request may still be on its way.
        let may_land = matches!(ending, Ending::Unknown(_)) && record.state.is_unresolved();
        let is_news = record.latest_run.is_none_or(|run| run.token != token);
        return (may_land && is_news).then(|| quietly(record, |next| next.quiet_since = Some(now)));
    };
    let clears_doubt =
        !run.follows_doubt && (record.live_parts == 0 || matches!(ending, Ending::Failed(_)));
    Some(logged(record, Event::Settled, Some(detail), |next| {
        next.latest_run = Some(LatestRun { reported: true, ..run });
        if clears_doubt {
            next.conclude(ending, delivered, now);
        } else {
            let never_sent = next.quiet_since.filter(|_| matches!(ending, Ending::NotStarted));
            next.doubt(never_sent.unwrap_or(now), now);
            next.failure = ending.failure().cloned();
        }
    }))
}

fn withdraw(record: &Record, token: Token, now: Timestamp) -> Option<Transition> {
    if record.adopted_by == Some(token) {
        Some(quietly(record, |next| (next.orphan, next.adopted_by) = (true, None)))
    } else if record.state == State::Unknown && record.is_leased_to(token) {
        Some(quietly(record, |next| next.lease = None))
    } else {
        end(record, token, Ending::NotStarted, false, now)
    }
}

/// A success is a fact, whichever run reports it and however late.
fn succeed(
    record: &Record,
    token: Token,
    ending: Ending,
    delivered: bool,
    now: Timestamp,
) -> Option<Transition> {
    if record.state != State::Done {
        let late = (!record.is_leased_to(token)).then(|| "after its lease was lost".to_owned());
        return Some(logged(record, Event::Settled, late, |next| {
            next.conclude(ending, delivered, now);
            next.succeeded_by = Some(token);
            if let Some(run) = next.given_up.take().filter(|run| run.0 == token) {
                next.arguments = run.1;
            }
        }));
    }
    match record.succeeded_by {
        Some(first) if first == token || record.duplicated_by == Some(token) => None,
        Some(_) => {
            Some(logged(record, Event::Duplicate, None, |next| next.duplicated_by = Some(token)))
        }
        None => Some(logged(
            record,
            Event::Settled,
            Some("it was already known to be done".to_owned()),
            |next| {
                next.succeeded_by = Some(token);
                next.orphan &= !delivered;
                if let Ending::Done(result) = ending {
                    next.result.get_or_insert(result);
                }
            },
        )),
    }
}

fn answer(
    record: &Record,
    token: Token,
    finding: Finding,
    delivered: bool,
    now: Timestamp,
) -> Option<Transition> {
    // "Happened" is a fact, and its caller returns the value, so it counts after the inquiry lapses.
    if record.state != State::Unknown || !record.inquirers.contains(&token) {
        return None;
    }
    let (ending, detail) = match finding {
        Finding::Happened(result) => (Some(Ending::Done(result)), "happened".to_owned()),
        Finding::HappenedWithoutResult => (Some(Ending::DoneWithoutResult), "happened".to_owned()),
        _ if !record.is_leased_to(token) => return None,
        Finding::DidNot => (None, "did not happen".to_owned()),
        Finding::CannotTell(None) => (None, "cannot tell".to_owned()),
        Finding::CannotTell(Some(error)) => (None, format!("cannot tell: {error}")),
    };
    Some(logged(record, Event::Verified, Some(detail), |next| match ending {
        Some(ending) => next.conclude(ending, delivered, now),
        None => next.lease = None,
    }))
}

fn count_part(record: &Record, live: bool, now: Timestamp) -> Transition {
    let live_parts = record.live_parts.saturating_add_signed(if live { 1 } else { -1 });
    if live && record.state == State::NotApplied {
        return logged(
            record,
            Event::Settled,
            Some("a part outlived the run".to_owned()),
            |next| {
                next.live_parts = live_parts;
                next.doubt(now, now);
            },
        );
    }
    quietly(record, |next| next.live_parts = live_parts)
}

fn quietly(record: &Record, edit: impl FnOnce(&mut Record)) -> Transition {
    let mut record = record.clone();
    edit(&mut record);
    Transition { record, logged: None }
}

fn logged(
    record: &Record,
    event: Event,
    detail: Option<String>,
    edit: impl FnOnce(&mut Record),
) -> Transition {
    Transition { logged: Some((event, detail)), ..quietly(record, edit) }
}

impl Ending {
    fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) | Self::NotApplied(failure) | Self::Unknown(failure) => {
                Some(failure)
            }
            Self::Done(_) | Self::DoneWithoutResult | Self::NotStarted => None,
        }
    }
}

impl Record {
    /// The latest run, if it is `token`'s and nobody has yet said how it ended.
    fn open_run(&self, token: Token) -> Option<LatestRun> {
        self.latest_run
            .filter(|run| run.token == token && !run.reported && self.state.is_unresolved())
    }

    fn enter(&mut self, state: State, now: Timestamp) {
        (self.state, self.changed_at) = (state, now);
        (self.lease, self.lapsed_at, self.attached_to, self.expires_at) = (None, None, None, None);
        if matches!(state, State::Done | State::Failed) {
            self.inquirers.clear();
        }
        if !state.is_unresolved() {
            (self.quiet_since, self.unknown_since) = (None, None);
            self.expires_at = Some(now.plus(self.retention()));
        }
    }

    fn doubt(&mut self, quiet_since: Timestamp, now: Timestamp) {
        self.enter(State::Unknown, now);
        self.quiet_since = self.quiet_since.max(Some(quiet_since));
        self.unknown_since.get_or_insert(quiet_since);
        self.orphan = self.can_be_orphan();
    }

    fn conclude(&mut self, ending: Ending, delivered: bool, now: Timestamp) {
        self.failure = ending.failure().cloned();
        self.orphan = self.can_be_orphan() && !delivered;
        match ending {
            Ending::Done(result) => {
                self.enter(State::Done, now);
                self.result = Some(result);
            }
            Ending::DoneWithoutResult => self.enter(State::Done, now),
            Ending::Failed(_) => self.enter(State::Failed, now),
            Ending::Unknown(_) => self.doubt(now, now),
            Ending::NotApplied(_) | Ending::NotStarted => {
                self.enter(State::NotApplied, now);
                (self.orphan, self.passed) = (false, false);
            }
        }
    }
}
