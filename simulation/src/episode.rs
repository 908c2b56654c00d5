//! One episode, from its seed to the provider's final count.

use std::collections::BTreeSet;
use std::ops::AddAssign;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join, select};
use tokio::time::sleep;

use crate::agent::Agent;
use crate::fault::Fault;
use crate::host::Host;
use crate::model::Model;
use crate::operator::operate;
use crate::provider::Effect;
use crate::sabotage::Sabotage;
use crate::task::Task;
use crate::tool::{Protection, Tool};
use crate::world::{Tally, Weather, World};

pub struct Report {
    pub broken: Vec<String>,
    pub tally: Tally,
}

/// The provider's count, against what the user wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Errors {
    pub intended: usize,
    pub duplicated: usize,
    /// Missing, although the model said that all was done.
    pub swallowed: usize,
    /// Missing from a task that was never finished.
    pub undone: usize,
}

impl AddAssign for Errors {
    fn add_assign(&mut self, more: Self) {
        self.intended += more.intended;
        self.duplicated += more.duplicated;
        self.swallowed += more.swallowed;
        self.undone += more.undone;
    }
}

/// Checks the promises through a storm, for a tool with any of idem's declarations.
pub fn check(seed: u64, sabotage: Option<Sabotage>) -> Report {
    in_simulated_time(async {
        let world = World::new(seed, Weather::Storm, sabotage);
        let agent = agent(&world, Model::Heeding, Tool::draw(&world));
        let is_finished = watched(&world, Host::new(&world, &agent).weather_a_storm()).await;
        world
            .require(is_finished, || "the task never finished, although the faults stopped".into());
        let errors = count(&world, &agent, is_finished);
        world.require(errors.duplicated == 0, || format!("a blind second run: {errors:?}"));
        world.require(errors.swallowed == 0, || format!("a swallowed effect: {errors:?}"));
        Report { broken: world.broken.lock().clone(), tally: world.tally.lock().clone() }
    })
}

/// Counts errors at the assumed rates. One seed gives every protection the same task, and its nth
/// request, step or delivery the same fate.
pub fn measure(seed: u64, protection: Protection, model: Model) -> Errors {
    in_simulated_time(async {
        let world = World::new(seed, Weather::Assumed, None);
        let agent = agent(&world, model, protection.into());
        let is_finished = watched(&world, Host::new(&world, &agent).persist()).await;
        count(&world, &agent, is_finished)
    })
}

fn in_simulated_time<T>(episode: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(episode)
}

fn agent(world: &World, model: Model, mut tool: Tool) -> Agent {
    let task = Task::draw(world, tool.takes_orders());
    tool.expose_to_declines(&task);
    world.trace(format_args!("{task:?}, {tool:?}"));
    Agent { model, tool, task }
}

/// Runs `deliveries` beside the operator and the clock.
async fn watched(world: &Arc<World>, deliveries: impl Future<Output = bool>) -> bool {
    let deliveries = async {
        let is_finished = deliveries.await;
        // Whatever is still on its way gets the chance to do harm.
        sleep(Duration::from_secs(150)).await;
        is_finished
    };
    match select(pin!(deliveries), pin!(join(operate(world), disturb_the_clock(world)))).await {
        Either::Left((is_finished, _)) => is_finished,
        Either::Right(_) => unreachable!("the operator never stops"),
    }
}

fn count(world: &World, Agent { task, tool, .. }: &Agent, is_finished: bool) -> Errors {
    let mut errors = Errors::default();
    for charge in BTreeSet::from_iter(task.charges()) {
        for &leg in tool.legs() {
            let intended = task.wanted(charge, task.stages.len());
            let made = world.provider.lock().count(Effect { charge, leg });
            let missing = intended.saturating_sub(made);
            let (swallowed, undone) = if is_finished { (missing, 0) } else { (0, missing) };
            let duplicated = made.saturating_sub(intended);
            errors += Errors { intended, duplicated, swallowed, undone };
        }
    }
    errors
}

/// Moves the store's clock three hours either way, and puts it right once the faults stop.
async fn disturb_the_clock(world: &World) {
    let mut hours_behind = 0;
    while world.is_faulty() || hours_behind > 0 {
        world.pause(0..20_000).await;
        let hours = match world.is_faulty() {
            true if world.strikes(Fault::ClockJump) => [3, -3][world.pick(0..2) as usize],
            true => continue,
            false => hours_behind,
        };
        hours_behind = 0.max(hours_behind - hours);
        world.provider.lock().hurry();
        world.clock.jump(hours);
    }
}
