//! Walks every state of the real protocol and machine within a bound. `model-check/README.md` explains it.
//!
//! `cargo run -- ATTEMPTS FAULTS` checks the promises, and then that it finds each old fault again.

include!(concat!(env!("OUT_DIR"), "/layers.rs"));

mod ledger;
mod moves;
mod outsiders;
mod provider;
mod saga;
mod story;
mod way_forward;
mod worker;
mod world;

use std::process::ExitCode;
use std::sync::atomic::{AtomicU8, Ordering};

use stateright::{Checker, HasDiscoveries, Model, Property};

use moves::Move;
use story::{Bound, Keying, SecondTurn, Story, Tool};
use world::World;

const INTENT_FIRST: &str = "intent first";
const NO_SECOND_RUN: &str = "no blind second run";
const NO_SUPPRESSION: &str = "no silent suppression";
const NO_HIDING: &str = "bookkeeping never hides an effect";
const ONLY_APPROVED: &str = "nothing runs unapproved";
const NO_DEAD_ENDS: &str = "no dead ends";

/// A fault that `build.rs` can put back into the core.
#[derive(Clone, Copy, Debug)]
enum Fault {
    ReturningIsDelivery = 1,
    NoRetryWindow,
    UnreadKeyIsTrusted,
    HoldsLeaveNoLink,
    HoldsAreNeverSeen,
    TurnsAreNotPinned,
    ApprovalOutlivesArguments,
    EachTurnHasARemainder,
}

static FAULT: AtomicU8 = AtomicU8::new(0);

impl Fault {
    fn is_back(self) -> bool {
        FAULT.load(Ordering::Relaxed) == self as u8
    }
}

/// Each fault, a story that shows it, and the promise that it breaks.
const FAULTS: [(Fault, Tool, SecondTurn, &str); 8] = [
    (Fault::ReturningIsDelivery, Tool::Undeclared, SecondTurn::TriesAgain, NO_SECOND_RUN),
    (Fault::NoRetryWindow, Tool::Verifies, SecondTurn::OrdersAgain, NO_SUPPRESSION),
    (Fault::UnreadKeyIsTrusted, Tool::ClaimsToBeKeyed, SecondTurn::TriesAgain, NO_SECOND_RUN),
    (Fault::HoldsLeaveNoLink, Tool::Undeclared, SecondTurn::TriesAgain, NO_SECOND_RUN),
    (Fault::HoldsAreNeverSeen, Tool::Undeclared, SecondTurn::OrdersAgain, NO_DEAD_ENDS),
    (Fault::TurnsAreNotPinned, Tool::Books, SecondTurn::OrdersInTurn, NO_SECOND_RUN),
    (
        Fault::ApprovalOutlivesArguments,
        Tool::Approved(Keying::Business),
        SecondTurn::TriesAgain,
        ONLY_APPROVED,
    ),
    (Fault::EachTurnHasARemainder, Tool::Bulk(Keying::Step), SecondTurn::TriesAgain, NO_SECOND_RUN),
];

/// With a promise named, only that one is checked. A fault may break several, and the threads race to them.
struct Walk(Story, Bound, Option<&'static str>);

impl Model for Walk {
    type State = World;
    type Action = Move;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self.0)]
    }

    fn actions(&self, world: &World, moves: &mut Vec<Move>) {
        world.moves(self.1, moves);
    }

    fn next_state(&self, world: &World, next: Move) -> Option<World> {
        let mut world = world.clone();
        world.make(&next);
        Some(world)
    }

    fn within_boundary(&self, world: &World) -> bool {
        !world.is_past_telling()
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut promises = vec![
            Property::always(INTENT_FIRST, |_, world: &World| !world.broken.ran_unrecorded),
            Property::always(NO_SECOND_RUN, |_, world: &World| {
                !world.provider.has_duplicated && !world.broken.resent_a_refusal
            }),
            Property::always(ONLY_APPROVED, |_, world: &World| !world.broken.ran_unapproved),
            Property::always(NO_SUPPRESSION, |_, world: &World| !world.broken.swallowed),
            Property::always(NO_HIDING, |_, world: &World| !world.broken.hid_a_success),
            Property::always(NO_DEAD_ENDS, |_, world: &World| {
                way_forward::is_reachable_from(world)
            }),
        ];
        promises.retain(|promise| self.2.is_none_or(|only| only == promise.name));
        promises
    }
}

/// How many states there are, and the shortest way to a broken promise.
fn walk(walk: Walk) -> (usize, Option<(&'static str, Vec<Move>)>) {
    way_forward::forget();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let checker = walk.checker().threads(threads).finish_when(HasDiscoveries::Any);
    let checker = checker.spawn_bfs().join();
    let broken =
        checker.discoveries().into_iter().map(|(promise, path)| (promise, path.into_actions()));
    (checker.unique_state_count(), broken.min_by_key(|(_, moves)| moves.len()))
}

fn main() -> ExitCode {
    let numbers: Result<Vec<u8>, _> = std::env::args().skip(1).map(|it| it.parse()).collect();
    let Ok(&[attempts, faults]) = numbers.as_deref() else {
        eprintln!("give the most attempts and the most faults in one history, such as: 2 2");
        return ExitCode::FAILURE;
    };
    let (mut passed, mut failed) = (0, 0);
    let only = std::env::var("IDEM_STORY").unwrap_or_default();
    for story in Story::all().filter(|story| format!("{story:?}").contains(&only)) {
        match walk(Walk(story, Bound { attempts: attempts.into(), faults }, None)) {
            (states, None) => {
                println!("{story:?}: {states} states keep every promise");
                passed += 1;
            }
            (_, Some((promise, moves))) => {
                println!("{story:?}: BROKEN: {promise}");
                moves.iter().for_each(|it| println!("    {it:?}"));
                failed += 1;
            }
        }
    }
    for (fault, tool, second_turn, promise) in
        FAULTS.into_iter().filter(|it| format!("{:?}", it.0).contains(&only))
    {
        FAULT.store(fault as u8, Ordering::Relaxed);
        let (story, bound) = (Story::plain(tool, second_turn), Bound { attempts: 3, faults: 1 });
        match walk(Walk(story, bound, Some(promise))).1 {
            Some((_, moves)) => {
                println!("{fault:?}, put back, breaks \"{promise}\" in {} moves", moves.len());
                passed += 1;
            }
            None => {
                println!("{fault:?}, put back, should break \"{promise}\", and does not");
                failed += 1;
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
