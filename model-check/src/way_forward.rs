//! "No dead ends", as reachability: from any state, doing what each refusal says gets the work done.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{LazyLock, Mutex};

use crate::model::State;
use crate::moves::Move;
use crate::outsiders::Errand;
use crate::story::WORDINGS;
use crate::worker::Doing;
use crate::world::World;

/// More than a hold, a wait and a verdict for each record there can be.
const MOST_MOVES: usize = 60;

/// Many states are alike once their processes have died. These are known to have a way forward.
static CLEARED: LazyLock<Mutex<HashSet<u64>>> = LazyLock::new(Mutex::default);

pub fn forget() {
    CLEARED.lock().unwrap().clear();
}

/// Whether, after every process has died and a person has resolved what is in doubt and
/// approves what is asked, a new attempt at
/// the latest turn comes to know a final outcome for all that the turn wants, in either wording.
pub fn is_reachable_from(world: &World) -> bool {
    let mut hasher = DefaultHasher::new();
    (&world.ledger, &world.provider, &world.saved, world.latest_turn).hash(&mut hasher);
    let name = hasher.finish();
    if CLEARED.lock().unwrap().contains(&name) {
        return true;
    }
    let is_reachable = recovers(world.clone());
    CLEARED.lock().unwrap().extend(is_reachable.then_some(name));
    is_reachable
}

fn recovers(mut world: World) -> bool {
    world.workers.fill(None);
    world.make(&Move::LandLate);
    world.make(&Move::Settle);
    for record in Vec::from_iter(world.doubts()) {
        world.make(&Move::Outside(Errand::Resolve(record.key)));
    }
    WORDINGS.into_iter().all(|wording| finishes(world.clone(), wording))
}

fn finishes(mut world: World, wording: u8) -> bool {
    let (worker, story) = (world.workers.len(), world.story);
    world.make(&Move::Start { turn: world.latest_turn });
    world.worker(worker).patience = u8::MAX;
    for _ in 0..MOST_MOVES {
        for key in world.requests() {
            world.make(&Move::Outside(Errand::Approve(key)));
        }
        let state = world.worker(worker);
        let next = match state.doing {
            Doing::Calling(_) => Move::Proceed { worker, mishap: None },
            Doing::Nothing => {
                let open = state.wordings(story);
                Move::Call { worker, wording: open[usize::from(wording) % open.len()] }
            }
            Doing::Returned(..) => {
                state.acknowledge(story);
                let is_final =
                    |state: &&State| matches!(state, State::Done | State::Failed | State::Rejected);
                if state.known.values().filter(is_final).count() >= story.wanted() {
                    return true;
                }
                state.known.retain(|_, state| is_final(&&*state));
                continue;
            }
        };
        world.make(&next);
    }
    false
}
