//! Every move that leads on from a state.

use std::sync::Arc;

use crate::model::Record;
use crate::outsiders::Errand;
use crate::protocol::Action;
use crate::story::{Bound, SecondTurn, Tool, Twist};
use crate::worker::{Doing, Worker};
use crate::world::World;

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Start {
        turn: u8,
    },
    Call {
        worker: usize,
        wording: u8,
    },
    /// It does what its call asks next.
    Proceed {
        worker: usize,
        mishap: Option<Mishap>,
    },
    Acknowledge {
        worker: usize,
    },
    /// The host loses the step's result, and asks the model again.
    LoseStep {
        worker: usize,
    },
    Cancel {
        worker: usize,
    },
    Crash {
        worker: usize,
    },
    /// A cancelled call's command reaches the store.
    LandAbandoned {
        worker: usize,
    },
    WriteOwed {
        worker: usize,
    },
    /// No renewal arrives for a whole lease.
    Lapse,
    LandLate,
    Settle,
    NextWeek,
    Outside(Errand),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    RequestLost,
    ReplyLost,
    /// The reply is lost, and the store sends the command again.
    Resent,
    /// The reply takes a whole lease.
    SlowReply,
    CancelledAfter,
    CrashAfter,
    LandsLate,
    RateLimited,
    Declined,
    Refused,
    /// The first row of a bulk call lands, and no reply comes.
    HalfDone,
}

impl World {
    pub fn moves(&self, bound: Bound, moves: &mut Vec<Move>) {
        match self.live().find(|(number, _)| Some(*number) == self.moving) {
            Some((number, worker)) => self.moves_of(number, worker, moves),
            None => self.all_moves(bound, moves),
        }
        moves.retain(|it| self.faults < bound.faults || !self.is_fault(it));
    }

    pub fn is_fault(&self, next: &Move) -> bool {
        match next {
            // An attempt that starts beside a busy one races it.
            Move::Start { .. } => {
                self.live().any(|(_, it)| it.doing != Doing::Nothing || self.wants_more(it))
            }
            // What a story is about is no fault, so that one can follow it.
            Move::Proceed { mishap, .. } => {
                !matches!(mishap, None | Some(Mishap::Refused | Mishap::HalfDone))
            }
            Move::LoseStep { .. } | Move::Cancel { .. } | Move::Crash { .. } | Move::Lapse => true,
            _ => false,
        }
    }

    fn all_moves(&self, bound: Bound, moves: &mut Vec<Move>) {
        // Three turns leave no room for a redelivery.
        let is_long = self.story.second_turn == SecondTurn::OrdersInTurn;
        if self.workers.len() < bound.attempts + usize::from(is_long) {
            moves.push(Move::Start { turn: 1 });
            let is_first_read = !self.provider.acknowledged.is_empty() && self.is_quiet();
            let has_second = match self.story.second_turn {
                SecondTurn::TriesAgain => !self.workers.is_empty(),
                SecondTurn::OrdersAgain => {
                    self.is_next_week
                        || self.latest_turn == 2
                        || (is_first_read && self.is_all_told())
                }
                SecondTurn::OrdersInTurn => {
                    let has_read =
                        |turn| self.provider.acknowledged.iter().any(|(_, reader)| *reader == turn);
                    moves.extend(has_read(2).then_some(Move::Start { turn: 3 }));
                    has_read(1)
                }
                SecondTurn::NoneButTwoEffects
                | SecondTurn::None
                | SecondTurn::NoneButThreeOrders => false,
            };
            moves.extend(has_second.then_some(Move::Start { turn: 2 }));
        }
        for (number, worker) in self.live() {
            self.moves_of(number, worker, moves);
        }
        let is_leased =
            |record: &Arc<Record>| record.life.lease().is_some_and(|it| it.until > self.ledger.now);
        moves.extend(self.ledger.records().any(is_leased).then_some(Move::Lapse));
        moves.extend(self.provider.late.is_some().then_some(Move::LandLate));
        moves.extend(self.errands().into_iter().map(Move::Outside));
        if self.is_nothing_underway() {
            let is_open = self.ledger.records().any(|record| record.state().is_unresolved());
            let is_open = is_open && self.is_quiet();
            moves.extend((is_open && !self.has_settled).then_some(Move::Settle));

            let can_wait =
                self.story.second_turn == SecondTurn::OrdersAgain && self.latest_turn == 1;
            let is_over = !self.workers.is_empty() && self.live().next().is_none();
            moves.extend((can_wait && is_over && !self.is_next_week).then_some(Move::NextWeek));
        }

        // The first turn is not delivered again once its order is a week old and no other has come.
        let is_past = self.is_next_week && self.latest_turn == 1;
        moves.retain(|it| !(is_past && *it == Move::Start { turn: 1 }));
    }

    /// Whether every receipt has been written, and nothing is in doubt.
    fn is_all_told(&self) -> bool {
        // With stamps, the receipts wait for the next turn.
        let is_stamped = |record: &Record| {
            self.story.twist == Twist::Stamps
                && self.provider.acknowledged.contains(&(record.key, 1))
        };
        self.ledger.records().all(|record| record.index().watch.is_none() || is_stamped(record))
    }

    pub fn wants_more(&self, worker: &Worker) -> bool {
        worker.known.len() < self.story.wanted() && worker.calls < worker.patience
    }

    fn moves_of(&self, worker: usize, state: &Worker, moves: &mut Vec<Move>) {
        use Mishap::*;
        match &state.doing {
            Doing::Nothing if self.wants_more(state) => {
                // The wordings are alike until one has been used.
                let is_first =
                    self.ledger.records().all(|it| !it.is_call()) && self.workers.len() == 1;
                let count = if is_first && self.story.tool != Tool::Redeployed { 1 } else { 2 };
                let wordings = state.wordings(self.story).iter().take(count);
                moves.extend(wordings.map(|&wording| Move::Call { worker, wording }));
            }
            Doing::Nothing => {}
            Doing::Returned(..) => {
                moves.extend([Move::Acknowledge { worker }, Move::LoseStep { worker }])
            }
            Doing::Calling(calling) => {
                let mishaps: &[Mishap] = match calling.next {
                    Action::Send(_) if calling.slow_reply.is_some() => &[],
                    Action::Send(_) => {
                        &[RequestLost, ReplyLost, Resent, SlowReply, CancelledAfter, CrashAfter]
                    }
                    Action::Run(_) => &[
                        RequestLost,
                        ReplyLost,
                        LandsLate,
                        RateLimited,
                        Declined,
                        Refused,
                        HalfDone,
                        CancelledAfter,
                        CrashAfter,
                    ],
                    Action::Verify(_) => &[RequestLost],
                    _ => &[],
                };
                let is_possible = |mishap: &&Mishap| match mishap {
                    LandsLate => self.provider.late.is_none(),
                    // A compensation that fails for good is a person's to sort out.
                    Declined => self.story.tool != Tool::Compensates,
                    Refused => {
                        self.story.twist == Twist::Rejection && self.provider.refused.is_empty()
                    }
                    HalfDone => matches!(self.story.tool, Tool::Bulk(_)) && !state.knows_remainder,
                    _ => true,
                };
                let mishaps = mishaps.iter().filter(is_possible);
                let mishaps = [None].into_iter().chain(mishaps.copied().map(Some));
                moves.extend(mishaps.map(|mishap| Move::Proceed { worker, mishap }));
                moves.extend(state.abandoned.is_none().then_some(Move::Cancel { worker }));
            }
        }
        moves.extend(state.abandoned.is_some().then_some(Move::LandAbandoned { worker }));
        moves.extend((!state.owed.is_empty()).then_some(Move::WriteOwed { worker }));
        moves.extend((state.calls > 0).then_some(Move::Crash { worker }));
    }
}
