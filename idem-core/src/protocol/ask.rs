//! A call that has not run: it asks the store what it gets, for as long as the answer is "not yet".

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::call::{Action, Conclusion, Event, Move, Until, retry};
use super::run::Running;
use super::step::{Seat, Step};
use crate::base::{Digest, KeyId, Timestamp, Token};
use crate::machine::{Answer, Begin, Begun, Cleared, Enter, Heard, Op, Placed, Rival};
use crate::model::{Record, State, StoreErrorKind};

/// How often a late grant is checked before the call gives it back.
const CONFIRMATIONS: u32 = 3;
/// After this many verdicts, a call is held by what is left without asking about it.
const MOST_VERDICTS: u32 = 8;
/// In a stall this long, a relay's client may have given up in silence, and asked in another turn.
pub(crate) const STALL: Duration = Duration::from_secs(5);

type Seated<'a> = Option<(&'a mut Seat, &'a mut Step)>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Asking {
    /// All that it sends but its sight.
    begin: Begin,
    pub(super) wait: Duration,
    /// The step's other calls that it names whether or not they are the nearest.
    excused: BTreeMap<KeyId, Option<Digest>>,
    /// Its right to verify, until the store has heard the verdict.
    inquiry: Option<Inquiry>,
    verdicts: u32,
    headway: Headway,
    stage: Stage,
}

/// Whether a relayed request has kept moving. Other callers cancel what they no longer want.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Headway {
    Unwatched,
    DueAt(Duration),
    Stalled,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Inquiry {
    placed: Placed,
    token: Token,
    is_own: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Stage {
    Waiting,
    /// `verify` is asked again once its "did not" would be believed.
    Settling,
    /// The store is carrying its stamps over to its turn.
    Entering,
    Asked {
        at: Duration,
        siblings: BTreeSet<KeyId>,
    },
    /// It is held, unless the rest of a parallel batch claims these records as its own.
    Gathering {
        held: Held,
        siblings: BTreeSet<KeyId>,
    },
    Verifying,
    /// The grant came late, so the record may have passed to someone else.
    Confirming {
        grant: Grant,
        at: Duration,
        tries: u32,
    },
    /// Its caller is gone, and its question may still be granted.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Held {
    rivals: Vec<Rival>,
    has_more: bool,
    at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Grant {
    placed: Placed,
    asked_at: Duration,
    /// The store's time when it was made.
    made_at: Timestamp,
}

impl Asking {
    pub(super) fn new(begin: Begin, wait: Duration) -> Self {
        let (excused, inquiry, verdicts) = Default::default();
        let headway = match begin.policy.reports_delivery {
            true => Headway::DueAt(Duration::ZERO),
            false => Headway::Unwatched,
        };
        Self { begin, wait, excused, inquiry, verdicts, headway, stage: Stage::Waiting }
    }

    pub(super) fn lease(&self) -> Option<(KeyId, Token)> {
        self.inquiry.as_ref().map(|inquiry| (inquiry.placed.record.key, inquiry.token))
    }

    pub(super) fn awaits_a_grant(&self) -> bool {
        self.stage == Stage::Abandoned
    }

    pub(super) fn on(
        &mut self,
        event: Event,
        now: Duration,
        (key, is_detached): (KeyId, bool),
        mut seated: Seated<'_>,
    ) -> Move {
        self.note_headway(now, now);
        let token = self.begin.token;
        let withdraw = |key| Op::Withdraw { key, token };
        match (std::mem::replace(&mut self.stage, Stage::Waiting), event) {
            (Stage::Waiting, Event::Woke) => self.ask(now, seated),
            (Stage::Entering, Event::Replied(Answer::Entered(trail))) => {
                seated.iter_mut().for_each(|(_, step)| step.carry(trail.clone()));
                self.ask(now, seated)
            }
            (Stage::Settling, Event::Woke) => {
                self.begin.answer.take_if(|_| !self.wait.is_zero());
                self.ask(now, seated)
            }
            (Stage::Asked { at, siblings }, Event::Replied(Answer::Begun(begun, made_at))) => {
                self.inquiry = None;
                if let Some(((seat, step), (placed, cleared))) =
                    seated.as_mut().zip(own_place(&begun))
                {
                    step.place(seat, placed.position, cleared.unwrap_or(&Cleared::default()));
                }
                match begun {
                    Begun::Run(placed, _) => {
                        self.granted(Grant { placed, asked_at: at, made_at }, now)
                    }
                    Begun::Rivals { rivals, has_more } => {
                        self.meet(Held { rivals, has_more, at: made_at }, siblings, now, seated)
                    }
                    Begun::Spent => self.claim_anew(is_detached),
                    begun => self.answered(begun, made_at, now, seated),
                }
            }
            (Stage::Asked { .. }, Event::Unanswered { kind, may_have_committed }) => {
                self.unanswered(kind, may_have_committed.then(|| withdraw(key)))
            }
            (Stage::Asked { .. }, Event::Cancelled) => {
                // Sent at once in case the claim has landed, and again once it is known to have.
                self.stage = Stage::Abandoned;
                let owed = self.end_inquiry().into_iter().chain([withdraw(key)]);
                Move::leave(Conclusion::Cancelled, owed.collect())
            }
            (Stage::Abandoned, reply) => {
                let granted = match reply {
                    Event::Replied(Answer::Begun(
                        Begun::Run(placed, _) | Begun::Verify { placed, .. },
                        _,
                    )) => Some(placed.record.key),
                    Event::Unanswered { may_have_committed: true, .. } => Some(key),
                    _ => None,
                };
                Move::leave(Conclusion::Cancelled, Vec::from_iter(granted.map(withdraw)))
            }
            (Stage::Gathering { held, siblings }, Event::Woke) => {
                match self.excuse(&held.rivals, &siblings, seated) {
                    true => Move::Do(Action::Wait(Until::CaughtUp)),
                    false => Move::leave(self.refusal(held), Vec::new()),
                }
            }
            (Stage::Verifying, Event::Found(finding)) => {
                self.verdicts += 1;
                self.begin.verifies_rivals = self.verdicts < MOST_VERDICTS;
                let about = self.lease().map(|(key, _)| key);
                self.begin.answer = Some(Heard { token, about, finding });
                self.begin.token = token.next();
                Move::Do(Action::Wait(Until::CaughtUp))
            }
            (Stage::Confirming { grant, at, tries }, Event::Replied(Answer::Record(record))) => {
                if !record.is_some_and(|record| record.is_leased_to(token)) {
                    self.claim_anew(is_detached)
                } else if now.saturating_sub(at) < self.begin.lease {
                    self.start(grant, now)
                } else if tries < CONFIRMATIONS {
                    // The answer is itself too old to act on.
                    self.confirm(grant, now, tries + 1)
                } else {
                    Move::leave(Conclusion::TooSlow, vec![withdraw(grant.placed.record.key)])
                }
            }
            (stage, event) => {
                let may_hold_a_claim =
                    matches!(stage, Stage::Asked { .. } | Stage::Confirming { .. });
                let owed =
                    self.end_inquiry().into_iter().chain(may_hold_a_claim.then(|| withdraw(key)));
                let is_cancelled = event == Event::Cancelled;
                Move::leave(
                    if is_cancelled { Conclusion::Cancelled } else { Conclusion::Unanswered },
                    owed.collect(),
                )
            }
        }
    }

    /// Notes an event that came `now`, and when the `next` is due.
    fn note_headway(&mut self, now: Duration, next: Duration) {
        if let Headway::DueAt(due) = self.headway {
            self.headway = Headway::DueAt(next);
            // A slow `verify` would be as slow for every retry, and none would ever run.
            if self.stage != Stage::Verifying {
                self.note_silence(now.saturating_sub(due));
            }
        }
    }

    /// Notes a `span` in which the process or the store did not move.
    pub(super) fn note_silence(&mut self, span: Duration) {
        if self.headway != Headway::Unwatched && span >= STALL.max(self.begin.lease / 2) {
            self.headway = Headway::Stalled;
        }
    }

    fn ask(&mut self, now: Duration, seated: Seated<'_>) -> Move {
        if let Some(trail) = seated.as_ref().and_then(|(_, step)| step.trail_to_carry()).cloned() {
            let Begin { retention, window, .. } = self.begin;
            self.stage = Stage::Entering;
            return Move::Do(Action::Send(Op::Enter(Arc::new(Enter { trail, retention, window }))));
        }
        let sight = seated.map(|(seat, step)| {
            step.reseat(seat);
            self.begin.recipe.clone_from(&seat.recipe);
            let mut sight = step.sight(seat, self.begin.policy.replan);
            self.excused.retain(|key, _| !step.has_given_up(seat, key));
            sight.siblings.extend(self.excused.iter().filter(|(key, _)| **key != seat.key));
            sight
        });
        let siblings = sight.iter().flat_map(|sight| sight.siblings.keys().copied()).collect();
        self.stage = Stage::Asked { at: now, siblings };
        Move::Do(Action::Send(Op::Begin(Arc::new(Begin { sight, ..self.begin.clone() }))))
    }

    fn answered(
        &mut self,
        begun: Begun,
        at: Timestamp,
        now: Duration,
        mut seated: Seated<'_>,
    ) -> Move {
        let patience = self.wait.saturating_sub(now);
        let conclusion = match begun {
            Begun::Verify { placed, is_own } => {
                let record = Arc::clone(&placed.record);
                self.inquiry = Some(Inquiry { placed, token: self.begin.token, is_own });
                self.stage = Stage::Verifying;
                return Move::Do(Action::Verify(record));
            }
            Begun::Twin { via, occurrence } => {
                if !seated.is_some_and(|(seat, step)| step.renumber(seat, occurrence)) {
                    self.excused.insert(via, None);
                }
                return Move::Do(Action::Wait(Until::CaughtUp));
            }
            Begun::Taken { next } => {
                seated.into_iter().for_each(|(seat, step)| step.move_on(seat, next));
                return Move::Do(Action::Wait(Until::CaughtUp));
            }
            Begun::Moved => return Move::Do(Action::Wait(Until::CaughtUp)),
            // A refusal had no effect, so its repeat needs no pass.
            Begun::Settled(placed)
                if placed.record.state() == State::Rejected
                    && let Some((seat, step)) = &mut seated
                    && step.has_sent(seat) =>
            {
                step.move_on(seat, seat.recipe.occurrence().unwrap_or(0));
                return Move::Do(Action::Wait(Until::CaughtUp));
            }
            // A reply that was sent, or a stamp that is lost, may have shown this very result, and
            // the call may be a real repeat.
            Begun::Settled(placed)
                if let Some((seat, step)) = &seated
                    && (step.has_sent(seat) || step.may_have_seen(seat, &placed.record)) =>
            {
                let rival = Rival {
                    via: seat.key,
                    placed: Placed { record: placed.record.outline(), ..placed },
                };
                Conclusion::Held { rivals: vec![rival], has_more: false, at }
            }
            Begun::Unknown { placed, .. }
                if seated.as_mut().is_some_and(|(_, step)| step.decide(&placed.record)) =>
            {
                return Move::Do(Action::Wait(Until::CaughtUp));
            }
            Begun::Wait(placed) if !patience.is_zero() => {
                (self.begin.answer, self.begin.awaited) = (None, Some(placed.record.key));
                return wait_for(&placed.record, patience);
            }
            Begun::Unknown { settles_in: Some(span), .. } if span < patience => {
                self.stage = Stage::Settling;
                self.note_headway(now, now.saturating_add(span));
                return Move::Do(Action::Wait(Until::Elapsed(span)));
            }
            Begun::Wait(placed) => Conclusion::InFlight(placed.record),
            Begun::Unknown { placed, settles_in } => {
                Conclusion::Unknown { placed, ask_again_in: settles_in }
            }
            Begun::Settled(placed) => Conclusion::Replayed { age: placed.record.age(at), placed },
            Begun::Conflict(record) => Conclusion::Conflict(record),
            Begun::Respelt => Conclusion::Respelt,
            Begun::Barred(record) => Conclusion::Barred(record),
            Begun::Fenced | Begun::Run(..) | Begun::Rivals { .. } | Begun::Spent => {
                Conclusion::Fenced
            }
        };
        Move::leave(conclusion, Vec::new())
    }

    fn unanswered(&mut self, kind: StoreErrorKind, withdraw: Option<Op>) -> Move {
        // What `verify` found of its own run is true whether or not the store hears of it.
        let has_happened = self.begin.answer.as_ref().is_some_and(|it| it.finding.has_happened());
        let found = self.inquiry.clone().filter(|inquiry| inquiry.is_own && has_happened);
        let conclusion = found.map_or(Conclusion::Unanswered, |Inquiry { placed, .. }| {
            let asked_at =
                placed.record.life.lease().map_or(placed.record.changed_at, |it| it.since);
            Conclusion::Replayed { age: placed.record.age(asked_at), placed }
        });
        let owed = self.end_inquiry().and_then(|op| retry(op, kind));
        Move::leave(conclusion, owed.into_iter().chain(withdraw).collect())
    }

    /// The write that ends its inquiry, when it will not ask again.
    fn end_inquiry(&mut self) -> Option<Op> {
        let Inquiry { placed, token, .. } = self.inquiry.take()?;
        let key = placed.record.key;
        Some(match self.begin.answer.clone().filter(|heard| heard.token == token) {
            Some(Heard { finding, .. }) => Op::Answer {
                key,
                token,
                finding: self.begin.storable(finding, &placed.record),
                believable_at: None,
            },
            None => Op::Withdraw { key, token },
        })
    }

    fn granted(&mut self, grant: Grant, now: Duration) -> Move {
        if now.saturating_sub(grant.asked_at) < self.begin.lease / 2 {
            return self.start(grant, now);
        }
        self.confirm(grant, now, 1)
    }

    fn confirm(&mut self, grant: Grant, now: Duration, tries: u32) -> Move {
        let Begin { token, lease, .. } = self.begin;
        let renew = Op::Renew { key: grant.placed.record.key, token, lease, is_unstarted: true };
        self.stage = Stage::Confirming { grant, at: now, tries };
        Move::Do(Action::Send(renew))
    }

    fn start(&self, Grant { placed, asked_at, made_at }: Grant, now: Duration) -> Move {
        let (record, token) = (Arc::clone(&placed.record), self.begin.token);
        let give_back = |why| Move::leave(why, vec![Op::Withdraw { key: record.key, token }]);
        if self.headway == Headway::Stalled {
            return give_back(Conclusion::TooSlow);
        }
        if self.begin.has_missed_window(&record, made_at.plus(now.saturating_sub(asked_at))) {
            return give_back(Conclusion::WindowClosed);
        }
        Move::Run(Running::new(placed, token), record)
    }

    /// Its claim has passed to someone else before it could run.
    fn claim_anew(&mut self, is_detached: bool) -> Move {
        if is_detached {
            return Move::leave(Conclusion::Spent, Vec::new());
        }
        (self.begin.token, self.begin.answer) = (self.begin.token.next(), None);
        Move::Do(Action::Wait(Until::CaughtUp))
    }

    fn meet(
        &mut self,
        held: Held,
        siblings: BTreeSet<KeyId>,
        now: Duration,
        mut seated: Seated<'_>,
    ) -> Move {
        let replan = self.begin.policy.replan;
        let is_lifted = seated.as_mut().is_some_and(|(seat, step)| {
            step.lift(seat, &held.rivals, replan)
                || held.rivals.iter().any(|rival| step.decide(&rival.placed.record))
        });
        if is_lifted || self.excuse(&held.rivals, &siblings, seated) {
            return Move::Do(Action::Wait(Until::CaughtUp));
        }
        let patience = self.wait.saturating_sub(now);
        let mut records = held.rivals.iter().map(|rival| &rival.placed.record);
        if let Some(running) =
            records.find(|it| it.state() == State::Pending && !patience.is_zero())
        {
            return wait_for(running, patience);
        }
        self.stage = Stage::Gathering { held, siblings };
        Move::Do(Action::Wait(Until::Gathered))
    }

    /// Whether the step has calls that bear on `rivals` and that the store was not told of.
    fn excuse(&mut self, rivals: &[Rival], told: &BTreeSet<KeyId>, seated: Seated<'_>) -> bool {
        let Some((seat, step)) = seated else { return false };
        let mut news: Vec<_> = rivals.iter().flat_map(|rival| step.excuses(seat, rival)).collect();
        news.retain(|key| !told.contains(key));
        if news.is_empty() {
            return false;
        }
        // With all of them, since a reply names only a few rivals.
        self.excused.extend(news.into_iter().map(|key| (key, None)).chain(step.unplaced(seat)));
        true
    }

    /// A hold promises that the call can be made to run, which an identical open call rules out.
    fn refusal(&self, Held { rivals, has_more, at }: Held) -> Conclusion {
        let is_twin =
            |record: &Record| record.arguments.fingerprint == self.begin.arguments.fingerprint;
        for placed in rivals.iter().map(|it| &it.placed).filter(|it| is_twin(&it.record)) {
            match placed.record.state() {
                State::Pending => return Conclusion::InFlight(Arc::clone(&placed.record)),
                State::Unknown if !self.begin.policy.safe_to_repeat => {
                    return Conclusion::Unknown { placed: placed.clone(), ask_again_in: None };
                }
                _ => {}
            }
        }
        Conclusion::Held { rivals, has_more, at }
    }
}

fn wait_for(record: &Record, patience: Duration) -> Move {
    Move::Do(Action::Wait(Until::Ended(record.life.lease().map(|lease| lease.token), patience)))
}

/// Where the reply puts the call's own record.
fn own_place(begun: &Begun) -> Option<(&Placed, Option<&Cleared>)> {
    match begun {
        Begun::Run(placed, cleared) => Some((placed, Some(cleared))),
        Begun::Verify { placed, is_own: true }
        | Begun::Settled(placed)
        | Begun::Wait(placed)
        | Begun::Unknown { placed, .. } => Some((placed, None)),
        _ => None,
    }
}
