//! The changes that come from outside a run: a verdict, a webhook, and a person's approval.

use std::time::Duration;

use super::{Ending, Finding, Transition, logged, quietly};
use crate::base::{Digest, Json, Timestamp, Token};
use crate::model::{Delivery, Event, Failure, Lease, Life, Obstacle, Record, State, Stored};

/// The code of the failure that a denied approval leaves.
const DENIED: &str = "denied";

impl Record {
    /// From when "did not happen" can be believed.
    pub(crate) fn believable_at(&self, settle: Duration, lease: Duration) -> Timestamp {
        let landed = self.runs.ended_at.plus(settle);
        // If the clock jumped, the owner is alive and renews within half a lease.
        let noticed = self.life.doubt().and_then(|doubt| doubt.lapsed_at);
        noticed.map_or(landed, |noticed| landed.max(noticed.plus(settle.min(lease / 2))))
    }

    /// What keeps a person from deciding on the request for approval that has this number.
    pub(crate) fn obstacle_to_deciding(&self, request: u32) -> Option<Obstacle> {
        match self.approval_request() {
            None => Some(Obstacle::NotAwaiting),
            Some(open) => (open != request).then_some(Obstacle::OtherArguments),
        }
    }
}

pub(super) fn answer(
    record: &Record,
    token: Token,
    finding: Finding,
    believable_at: Option<Timestamp>,
    now: Timestamp,
) -> Option<Transition> {
    let Life::Unknown { doubt, inquiry, failure } = &record.life else { return None };
    if !doubt.inquirers.contains(&token) {
        return None;
    }
    let verified = |detail: &str, edit: &dyn Fn(&mut Record)| {
        Some(logged(record, Event::Verified, Some(detail.to_owned()), |next| {
            next.set_lease(None);
            edit(next);
        }))
    };
    let ends = |detail, ending: Ending| {
        verified(detail, &|next| next.conclude(ending.clone(), None, Delivery::Lost, now))
    };
    let inquiry = inquiry.filter(|inquiry| inquiry.token == token);
    let is_believed = inquiry.zip(believable_at).is_some_and(|(it, from)| it.since >= from);
    let ask_again = |next: &mut Record| {
        next.edit_doubt(|doubt| {
            doubt.check_at = doubt.check_at.min(believable_at.or(doubt.check_at))
        });
    };
    match finding {
        // "Happened" is a fact, so it counts after the inquiry has lapsed too.
        Finding::Happened(result) => ends("happened", Ending::Done(result)),
        Finding::HappenedWithoutResult => ends("happened", Ending::DoneWithoutResult),
        _ if inquiry.is_none() => None,
        Finding::Rejected => ends(
            "rejected",
            Ending::Rejected(Failure::new("`verify` found that the provider refused it")),
        ),
        Finding::Partly(report) if is_believed => ends("partly happened", Ending::Partly(report)),
        Finding::Partly(_) => verified("partly happened, so far", &|next| {
            next.edit_doubt(|doubt| doubt.is_partial = true);
            ask_again(next);
        }),
        Finding::DidNot => verified("did not happen", &|next| match is_believed {
            false => ask_again(next),
            true if next.live_parts > 0 => next.edit_doubt(|doubt| doubt.is_disproved = true),
            true => {
                next.enter(Life::NotApplied { failure: failure.clone(), is_verified: true }, now)
            }
        }),
        Finding::CannotTell(None) => verified("cannot tell", &|_| ()),
        Finding::CannotTell(Some(why)) => verified(&format!("cannot tell: {why}"), &|_| ()),
    }
}

/// Whether "done" for `generation` is news, and another run may have had an effect too.
pub(crate) fn confirms_a_second_effect(record: &Record, generation: u32, ending: &Ending) -> bool {
    let runs = &record.runs;
    let has_other = match generation < runs.generation {
        true => record.may_have_effect() && !is_done_by_earlier_run(record),
        false => record.overtaken_run().is_some_and(|state| state != State::Done),
    };
    let has_other_key =
        !runs.confirmed.contains(&generation) && (has_other || !runs.confirmed.is_empty());
    let was_sent_twice = record.was_sent_twice();
    let value = |json: &Json| serde_json::from_str::<serde_json::Value>(json.comparable()).ok();
    let has_other_result = match (&record.life, ending) {
        (
            Life::Done { result: Some(stored), is_cut: false, duplicated_by: None, .. },
            Ending::Done(told),
        ) => {
            was_sent_twice && stored.is_sealed() == told.is_sealed() && value(stored) != value(told)
        }
        _ => false,
    };
    !record.tombstone && (has_other_key || has_other_result)
}

fn is_done_by_earlier_run(record: &Record) -> bool {
    matches!(record.life, Life::Done { by: Some(by), .. } if record.runs.earlier.contains(&by))
}

pub(super) fn confirm(
    record: &Record,
    generation: u32,
    ending: Ending,
    now: Timestamp,
) -> Option<Transition> {
    let confirmed = |detail: &str, edit: &dyn Fn(&mut Record)| {
        Some(logged(record, Event::Confirmed, Some(detail.to_owned()), edit))
    };
    if !ending.is_success() {
        return match record.state() {
            _ if generation < record.runs.generation => None,
            State::Unknown => confirmed(ending.words(), &|next| {
                next.conclude(ending.clone(), None, Delivery::Lost, now)
            }),
            State::Done if record.overtaken_run() == Some(State::Unknown) => {
                let detail = format!("{}, under its latest provider key", ending.words());
                confirmed(&detail, &|next| next.runs.overtaken = Some(State::NotApplied))
            }
            State::Pending if record.runs.foretold.is_none() => {
                let owner = record.life.lease().map(|lease| lease.token);
                let life = record.life_after(ending.clone(), owner, Delivery::Lost)?;
                let detail = format!("{}, once its run has ended", ending.words());
                confirmed(&detail, &|next| next.runs.foretold = Some(Box::new(life.clone())))
            }
            _ => None,
        };
    }
    if record.runs.confirmed.contains(&generation) {
        return None;
    }
    confirmed(ending.words(), &|next| {
        if generation < next.runs.generation && !is_done_by_earlier_run(next) {
            next.note_earlier_effect();
        }
        next.runs.confirmed.push(generation);
        match (&mut next.life, ending.clone()) {
            (Life::Done { result: result @ None, .. }, Ending::Done(late)) => *result = Some(late),
            (Life::Done { .. }, _) => {}
            (_, ending) => {
                next.conclude(ending, None, Delivery::Lost, now);
                if generation < next.runs.corrected_at {
                    // That run had other arguments, so the corrected call must not get its result.
                    let forgotten = || Stored::plain(Json::null(), Digest([0; _]));
                    next.arguments = next.runs.given_up.take().map_or_else(forgotten, |run| run.1);
                }
            }
        }
    })
}

pub(super) fn request_approval(record: &Record, now: Timestamp) -> Option<Transition> {
    (record.state() == State::NotApplied).then(|| {
        logged(record, Event::ApprovalRequested, None, |next| {
            next.approval.requests = next.approval.requests.saturating_add(1);

            next.enter(Life::AwaitingApproval, now);
        })
    })
}

pub(super) fn approve(record: &Record, reason: String, now: Timestamp) -> Option<Transition> {
    record.approval_request()?;
    Some(logged(record, Event::Approved, Some(reason), |next| {
        next.approval.is_granted = true;
        next.enter(Life::UNTOUCHED, now);
    }))
}

pub(super) fn deny(record: &Record, reason: String, now: Timestamp) -> Option<Transition> {
    record.approval_request()?;
    let message = format!("a person denied the approval: {reason}");
    let failure = Failure { code: Some(DENIED.to_owned()), ..Failure::new(message) };
    Some(logged(record, Event::Denied, Some(reason), |next| {
        next.enter(Life::Rejected { failure: Some(failure), told: None }, now);
    }))
}

/// A reconciler's inquiry: each is granted after twice the pause of the one before, up to an hour.
pub(super) fn check(record: &Record, lease: Lease) -> Option<Transition> {
    const FIRST_PAUSE: Duration = Duration::from_secs(30);
    const LONGEST_PAUSE: Duration = Duration::from_hours(1);
    if !record.is_due_a_check(lease.since) {
        return None;
    }
    let asked = super::inquire(record, lease)?.record;
    Some(quietly(&asked, |next| {
        next.edit_doubt(|doubt| {
            let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doubt.checks));
            doubt.check_at = Some(lease.since.plus(pause.min(LONGEST_PAUSE)));
            doubt.checks = doubt.checks.saturating_add(1);
        });
    }))
}
