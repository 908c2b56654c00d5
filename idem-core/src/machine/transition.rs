//! The life of one record, as a pure function of the record, a change and the time.

mod edits;
mod outside;

use std::time::Duration;

use super::ending::{End, Ending, Finding};
use crate::base::{Timestamp, Token};
use crate::model::{
    Delivery, Event, Failure, LatestRun, Lease, Life, Obstacle, Permit, Record, Restored, State,
    Unwinding,
};
pub(crate) use outside::confirms_a_second_effect;

/// How many runs before the latest, and how many inquiries, a record remembers.
pub(super) const EARLIER_RUNS: usize = 32;

/// Something that happens to a record.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// A run starts. One that follows doubt has a `permit`.
    Claim { token: Token, lease: Duration, permit: Option<Permit> },
    /// The ledger may have lost a run.
    Presume(Restored),
    /// A caller starts to verify.
    Inquire { token: Token, lease: Duration },
    /// `reconcile` does, if the record is due.
    Check { token: Token, lease: Duration },
    /// The holder of a lease is alive.
    Renew { token: Token, lease: Duration },
    /// Time passes.
    Lapse,
    /// A run ends.
    End { token: Token, end: End },
    /// `verify` answers. "Did not" counts if it was asked at `believable_at` or later.
    Answer { token: Token, finding: Finding, believable_at: Option<Timestamp> },
    /// An operator, who saw the record after `runs` runs, says how it ended.
    Resolve { ending: Ending, runs: u32, reason: String },
    /// A provider says how the runs of one provider key ended.
    Confirm { generation: u32, ending: Ending },
    /// A call needs a person's word.
    RequestApproval,
    /// That word is yes.
    Approve { reason: String },
    /// It is no.
    Deny { reason: String },
    /// A run has failed for good, and is about to compensate its parts.
    Unwind { token: Token, unwinding: Unwinding },
    /// A call was dropped, or lost the reply, before it could act on what it was granted.
    Withdraw { token: Token },
    /// A call is about to return its outcome.
    Offer,
    /// A call is about to return a rejection.
    Tell { token: Token },
    /// A model has seen this outcome.
    Deliver { outcome: State },
    /// A relay has sent the outcome to a client, who may not be reading.
    Send,
    /// The outcome turns out not to have reached the client that a relay sent it to.
    Retract,
    /// One of its parts starts or stops counting as an effect.
    Part { live: bool },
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
    let new_lease = |token, length| Lease { token, since: now, until: now.plus(length) };
    match change {
        Change::Claim { token, lease, permit } => claim(record, new_lease(token, lease), permit),
        Change::Presume(mark) => presume(record, mark, now),
        Change::Inquire { token, lease } => inquire(record, new_lease(token, lease)),
        Change::Renew { token, lease } => renew(record, new_lease(token, lease)),
        Change::Lapse => lapse(record, now),
        Change::End { token, end: report } => end(record, token, report, now),
        Change::Answer { token, finding, believable_at } => {
            outside::answer(record, token, finding, believable_at, now)
        }
        Change::Check { token, lease } => outside::check(record, new_lease(token, lease)),
        Change::Confirm { generation, ending } => outside::confirm(record, generation, ending, now),
        Change::RequestApproval => outside::request_approval(record, now),
        Change::Approve { reason } => outside::approve(record, reason, now),
        Change::Deny { reason } => outside::deny(record, reason, now),
        Change::Unwind { token, unwinding } => unwind(record, token, unwinding),
        Change::Resolve { ending, runs, reason } => {
            obstacle(record, &ending, runs).is_none().then(|| {
                logged(record, Event::Resolved, Some(reason), |next| {
                    next.conclude(ending, None, Delivery::Lost, now)
                })
            })
        }
        Change::Withdraw { token } => withdraw(record, token, now),
        Change::Offer => redeliver(record, |was| was == Delivery::Lost, Delivery::Offered),
        Change::Tell { token } => match &record.life {
            Life::Rejected { failure, told: None } if record.kind.is_business() => {
                Some(quietly(record, |next| {
                    next.life = Life::Rejected { failure: failure.clone(), told: Some(token) }
                }))
            }
            _ => None,
        },
        Change::Deliver { outcome } => {
            redeliver(record, |_| record.state() == outcome, Delivery::Delivered)
        }
        Change::Send => {
            redeliver(record, |was| was == Delivery::Lost, Delivery::Awaited).map(|mut sent| {
                sent.record.passed_by = None;
                sent
            })
        }
        Change::Retract => redeliver(record, |_| record.meets_other_turns(), Delivery::Lost),
        Change::Part { live } => Some(count_part(record, live, now)),
    }
}

/// What keeps an operator from giving `record` this ending.
pub(crate) fn obstacle(record: &Record, ending: &Ending, runs: u32) -> Option<Obstacle> {
    if record.life.lease().is_some() {
        Some(Obstacle::Owned)
    } else if record.state() != State::Unknown {
        Some(Obstacle::Settled)
    } else if record.runs.count != runs {
        Some(Obstacle::Changed)
    } else if record.live_parts > 0 && ending.denies_every_effect() {
        Some(Obstacle::LiveParts)
    } else {
        None
    }
}

fn claim(record: &Record, lease: Lease, permit: Option<Permit>) -> Option<Transition> {
    let doubt = match (&record.life, permit) {
        (Life::NotApplied { .. }, None) => None,
        (Life::NotApplied { is_verified: true, .. }, Some(Permit::Verify)) => None,
        (_, Some(Permit::Input)) => record.is_paused().then_some(None)?,
        (Life::Unknown { inquiry: None, doubt, .. }, Some(Permit::Verify)) => {
            doubt.is_disproved.then_some(None)?
        }
        (Life::Unknown { inquiry: None, doubt, .. }, Some(_)) => Some(doubt.clone()),
        _ => return None,
    };
    let event = if permit.is_some() { Event::Resent } else { Event::Claimed };
    Some(logged(record, event, permit.map(|permit| permit.as_str().to_owned()), |next| {
        next.enter(Life::Pending { lease, doubt }, lease.since);
        next.passed_by = None;
        next.unwinding.take_if(|_| permit.is_none());
        let runs = &mut next.runs;
        (runs.foretold, runs.is_revived) = (None, false);
        if permit.is_none() {
            // Providers replay a failure to the key that met it.
            runs.generation = runs.generation.saturating_add(u32::from(runs.count > 0));
            (runs.first_at, runs.ended_at) = (lease.since, lease.since);
        }
        runs.count = runs.count.saturating_add(1);
        let run = LatestRun { token: lease.token, reported: false, permit };
        runs.latest.replace(run).inspect(|earlier| remember(&mut runs.earlier, earlier.token));
    }))
}

/// As if a run had started when the backup was taken, and had fallen silent when that was put back.
fn presume(record: &Record, mark: Restored, now: Timestamp) -> Option<Transition> {
    let keeps_key = record.is_verified_absent() || record.is_paused();
    (record.state() == State::NotApplied).then(|| {
        logged(record, Event::Restored, None, |next| {
            let runs = &mut next.runs;
            if !keeps_key {
                runs.generation = runs.generation.saturating_add(u32::from(runs.count > 0));
                runs.first_at = mark.taken_at.unwrap_or(Timestamp::from(0));
            }
            runs.latest.take().inspect(|earlier| remember(&mut runs.earlier, earlier.token));
            (runs.count, runs.ended_at) = (runs.count.saturating_add(1), mark.marked_at);
            (next.passed_by, next.unwinding) = (None, None);
            next.fall_into_doubt(None, mark.marked_at, now);
        })
    })
}

fn inquire(record: &Record, lease: Lease) -> Option<Transition> {
    let Life::Unknown { inquiry: None, .. } = record.life else { return None };
    Some(quietly(record, |next| {
        next.set_lease(Some(lease));
        next.edit_doubt(|doubt| remember(&mut doubt.inquirers, lease.token));
    }))
}

fn remember(tokens: &mut Vec<Token>, token: Token) {
    tokens.push(token);
    tokens.drain(..tokens.len().saturating_sub(EARLIER_RUNS));
}

fn renew(record: &Record, fresh: Lease) -> Option<Transition> {
    if let Some(held) = record.life.lease().filter(|held| held.token == fresh.token) {
        return Some(quietly(record, |next| {
            next.set_lease(Some(Lease { until: fresh.until, ..held }))
        }));
    }
    // A stall or a jump of the clock made a live owner look dead. Any verifier is fenced off.
    let run = record.open_run(fresh.token)?;
    let doubt = record.life.doubt().filter(|_| run.follows_doubt()).cloned();
    Some(logged(record, Event::LeaseRegained, None, |next| {
        next.enter(Life::Pending { lease: fresh, doubt }, fresh.since);
    }))
}

fn lapse(record: &Record, now: Timestamp) -> Option<Transition> {
    let lease = record.life.lease().filter(|lease| lease.until <= now)?;
    if record.state() == State::Unknown {
        return Some(quietly(record, |next| next.set_lease(None)));
    }
    Some(logged(record, Event::LeaseLost, None, |next| {
        next.fall_into_doubt(None, lease.until, now);
        next.edit_doubt(|doubt| doubt.lapsed_at = Some(now));
        next.believe_provider(now);
    }))
}

fn end(record: &Record, token: Token, report: End, now: Timestamp) -> Option<Transition> {
    if !record.was_run_by(token) {
        return None;
    }
    let End { mut ending, is_lost, is_unkeyed, is_unblanked, is_error } = report;
    if is_unblanked && record.has_secrets() {
        ending = ending.without_payloads();
    }
    if is_error && record.open_run(token).is_none() && !record.is_done_by(token) {
        // Unlike a late success, it does not outrank a person, or the run that has taken its place.
        ending = Ending::Unknown(Failure::new("the tool gave an error"));
    }
    let unwinding = record.unwinding.as_deref().filter(|_| record.open_run(token).is_some());
    if let Some(Unwinding { failure, parts }) = unwinding {
        // Whatever the body came to this time, the call has failed, and ends when its compensations have.
        ending = match (parts.is_empty(), ending) {
            (true, _) => Ending::Rejected(failure.clone()),
            (false, open @ Ending::Unknown(_)) => open,
            (false, _) => Ending::Unknown(failure.clone()),
        };
    }
    // Before its lease was regained, a caller may have been told "unknown".
    let had_lapsed = record.times(Event::LeaseRegained) > 0;
    let delivery = match (is_lost, &record.life) {
        (true, _) => Delivery::Lost,
        (false, Life::Pending { doubt: None, .. }) if !had_lapsed => Delivery::Awaited,
        (false, _) => Delivery::Offered,
    };
    let is_latest = record.runs.latest.is_some_and(|run| run.token == token);
    let is_recorded = match record.life {
        Life::Done { .. } => record.is_done_by(token),
        _ => is_latest && record.open_run(token).is_none() && !ending.is_success(),
    };
    if is_recorded {
        // Its caller was cancelled while the first report was on its way.
        return redeliver(record, |was| is_lost && was == Delivery::Awaited, Delivery::Lost);
    }
    if ending.is_success() {
        return succeed(record, token, ending, delivery, now);
    }
    let may_land = matches!(ending, Ending::Unknown(_));
    let note_the_send = |next: &mut Record| {
        next.runs.ended_at = next.runs.ended_at.max(now);
        next.edit_doubt(|doubt| doubt.is_unkeyed |= may_land && is_unkeyed);
    };
    if is_latest && !may_land && matches!(record.life, Life::Done { .. }) {
        return fail_after_all(record, &ending);
    }
    let Some(run) = record.open_run(token) else {
        // A fenced run can settle nothing, but its request may still be on its way.
        return (may_land && record.state().is_unresolved())
            .then(|| quietly(record, note_the_send));
    };
    let failure = ending.failure().cloned();
    let detail = failure.as_ref().map_or("the tool never started", |it| &it.message).to_owned();
    let is_refusal = matches!(ending, Ending::Failed(_) | Ending::Rejected(_));
    if record.is_verified_absent() && run.follows_doubt() && !may_land && !is_refusal {
        // `verify` has ruled out the earlier runs, and other calls may have gone ahead on its word.
        return Some(quietly(record, |next| {
            next.runs.latest = Some(LatestRun { reported: true, ..run })
        }));
    }
    // A resumable tool has no effect outside its parts, so they tell what its earlier runs did.
    let is_told_by_parts = unwinding.is_some()
        || (run.permit == Some(Permit::Resumable) && matches!(ending, Ending::Rejected(_)));
    let clears_doubt = !may_land
        && (!run.follows_doubt() || is_told_by_parts)
        && (record.live_parts == 0 || is_refusal);
    Some(logged(record, Event::Settled, Some(detail), |next| {
        next.runs.latest = Some(LatestRun { reported: true, ..run });
        // A re-send that certainly did nothing must not put off the time when "did not" is believed.
        let has_started = match ending {
            Ending::NotStarted | Ending::Superseded => false,
            Ending::NotApplied(_) => !run.follows_doubt(),
            _ => true,
        };
        if clears_doubt {
            if ending == Ending::Superseded {
                next.retention_secs = 0;
            }
            next.conclude(ending, Some(token), delivery, now);
        } else {
            next.fall_into_doubt(failure, if has_started { now } else { next.runs.ended_at }, now);
            let is_keyed = run.permit == Some(Permit::ProviderDedupes);
            next.edit_doubt(|it| it.is_declined |= is_keyed && is_refusal);
        }
        if has_started {
            note_the_send(next);
        }
        next.believe_provider(now);
    }))
}

/// The latest run reports a failure, when something else has made the record done.
fn fail_after_all(record: &Record, ending: &Ending) -> Option<Transition> {
    record.runs.latest.filter(|run| !run.reported && !run.follows_doubt())?;
    match record.overtaken_run() {
        Some(State::Unknown) => {
            Some(quietly(record, |next| next.runs.overtaken = Some(State::NotApplied)))
        }
        None if ending.denies_every_effect()
            && !record.is_confirmed()
            && !record.runs.is_disputed
            && record.live_parts == 0 =>
        {
            let detail = ending.failure().map(|it| it.message.clone());
            Some(logged(record, Event::Disputed, detail, |next| next.runs.is_disputed = true))
        }
        _ => None,
    }
}

fn withdraw(record: &Record, token: Token, now: Timestamp) -> Option<Transition> {
    if record.state() == State::Unknown && record.is_leased_to(token) {
        return Some(quietly(record, |next| next.set_lease(None)));
    }
    end(record, token, End::of(Ending::NotStarted), now)
}

/// A success is a fact, whichever run reports it and however late.
fn succeed(
    record: &Record,
    token: Token,
    ending: Ending,
    delivery: Delivery,
    now: Timestamp,
) -> Option<Transition> {
    let (event, detail) = match record.life {
        Life::Done { duplicated_by, .. } if duplicated_by == Some(token) => return None,
        Life::Done { by: Some(_), .. } => (Event::Duplicate, None),
        Life::Done { by: None, .. } => (Event::Settled, Some("it was already known to be done")),
        _ => (Event::Settled, (!record.is_leased_to(token)).then_some("after its lease was lost")),
    };
    Some(logged(record, event, detail.map(str::to_owned), |next| {
        next.runs.ended_at = next.runs.ended_at.max(now);
        let is_confirmed = next.is_confirmed();
        // A run that needed no permit has a provider key of its own.
        if next.runs.latest.is_some_and(|run| run.token != token && run.permit.is_none()) {
            next.note_earlier_effect();
        }
        if let Life::Done { by: None, delivery: was @ Delivery::Lost, .. } = &mut next.life
            && is_confirmed
            && delivery != Delivery::Lost
        {
            // The webhook only overtook the reply.
            *was = Delivery::Awaited;
        }
        if event == Event::Duplicate || next.has_a_double() {
            next.keep_other_result(&ending);
        }
        match (&mut next.life, ending) {
            (Life::Done { by: Some(_), duplicated_by, .. }, _) => *duplicated_by = Some(token),
            (Life::Done { by, result: result @ None, .. }, Ending::Done(late)) => {
                (*by, *result) = (Some(token), Some(late));
            }
            (Life::Done { by, .. }, _) => *by = Some(token),
            (_, ending) => {
                next.conclude(ending, Some(token), delivery, now);
                if let Some(run) = next.runs.given_up.take().filter(|run| run.0 == token) {
                    next.arguments = run.1;
                }
            }
        }
    }))
}

fn unwind(record: &Record, token: Token, unwinding: Unwinding) -> Option<Transition> {
    record.open_run(token).filter(|_| record.unwinding.is_none())?;
    Some(logged(record, Event::Compensating, Some(unwinding.failure.message.clone()), |next| {
        next.unwinding = Some(Box::new(unwinding));
    }))
}

fn redeliver(
    record: &Record,
    if_was: impl Fn(Delivery) -> bool,
    to: Delivery,
) -> Option<Transition> {
    record.life.delivery().filter(|was| *was != to && if_was(*was))?;
    Some(quietly(record, |next| {
        if let Life::Done { delivery, .. } | Life::Failed { delivery, .. } = &mut next.life {
            *delivery = to;
        }
    }))
}

fn count_part(record: &Record, live: bool, now: Timestamp) -> Transition {
    let live_parts = record.live_parts.saturating_add_signed(if live { 1 } else { -1 });
    if live && matches!(record.state(), State::NotApplied | State::Rejected) {
        let detail = Some("a part outlived the run".to_owned());
        return logged(record, Event::Settled, detail, |next| {
            next.live_parts = live_parts;
            next.fall_into_doubt(None, now, now);
        });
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
