//! One episode, from its seed to the provider's final count.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join, join_all, select};
use tokio::time::sleep;

use crate::agent::Agent;
use crate::fault::Fault;
use crate::host::Host;
use crate::model::{Model, Transcript};
use crate::operator::operate;
use crate::oracle::{Errors, is_truthful};
use crate::queue::Queue;
use crate::sabotage::Sabotage;
use crate::task::Task;
use crate::tool::{Protection, Tool};
use crate::world::{Tally, Weather, World};

pub struct Report {
    pub broken: Vec<String>,
    pub errors: Errors,
    pub tally: Tally,
}

/// What one row of error rates is measured on.
#[derive(Clone, Copy)]
pub struct Trial {
    pub host: Host,
    pub protection: Protection,
    pub model: Model,
    pub weather: Weather,
}

impl Trial {
    pub const PLAIN: Self = Self {
        host: Host::Builder,
        protection: Protection::NothingDeclared,
        model: Model::Heeding,
        weather: Weather::Assumed,
    };
}

/// Checks the promises through a storm, for a tool with any of idem's declarations.
pub fn check(seed: u64, host: Host, sabotage: Option<Sabotage>) -> Report {
    in_simulated_time(seed, async {
        let world = World::new(seed, Weather::Storm, sabotage);
        let tool = host.draw_tool(&world);
        let forgets = world.pick(0..2) == 0 || !host.has_turn_ids();
        let task =
            Task::draw(&world, tool.takes_orders(), host.has_again() && tool.outlives_turns());
        tool.count_in(&world);
        world.trace(format_args!("{host:?}, forgets: {forgets}, {task:?}, {tool:?}"));
        let lanes: &[_] =
            if host == Host::Lanes { &[Some("left"), Some("right")] } else { &[None] };
        let agent =
            |&lane| Agent { host, model: Model::Heeding, tool, task: task.clone(), forgets, lane };
        let agents: Vec<_> = lanes.iter().map(agent).collect();
        let deliveries = async {
            let queues: Vec<_> = agents.iter().map(|agent| Queue::new(&world, agent)).collect();
            join_all(queues.iter().map(Queue::weather_a_storm)).await.into_iter().sum()
        };
        // Each lane wants the whole task.
        let stages = agents.iter().flat_map(|agent| agent.task.stages.clone()).collect();
        let all = Agent { task: Task { stages }, ..agent(&None) };
        world.oracle.lock().is_strict = !forgets || host.has_stamps();
        let (told, errors) = watched(&world, &all, deliveries).await;
        let Errors { duplicated, unpromised, swallowed, undone, .. } = errors;
        world.require(duplicated == unpromised, || format!("a blind second run: {errors:?}"));
        world.require(swallowed == 0, || format!("a swallowed effect: {errors:?}"));
        world.require(undone == 0, || format!("an effect left undone: {errors:?}"));
        let is_truthful = is_truthful(&world.provider.lock(), &told);
        world.require(is_truthful, || "a call got another charge's receipt".into());
        let (broken, tally) = (world.broken.lock().clone(), world.tally.lock().clone());
        Report { broken, errors, tally }
    })
}

/// Counts errors at the assumed rates. One seed gives every protection the same task, and its nth
/// request, step or delivery the same fate. Only the builder takes every protection.
pub fn measure(seed: u64, Trial { host, protection, model, weather }: Trial) -> Errors {
    in_simulated_time(seed, async {
        let (world, tool) = (World::new(seed, weather, None), Tool::from(protection));
        let task = Task::draw(&world, tool.takes_orders(), false);
        let agent = Agent { host, model, tool, task, forgets: false, lane: None };
        watched(&world, &agent, Queue::new(&world, &agent).persist()).await.1
    })
}

pub fn in_simulated_time<T>(seed: u64, episode: impl Future<Output = T>) -> T {
    // The toolbox draws the pauses between its retries from this.
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(episode)
}

/// Runs `deliveries` beside the operator and the clock, and counts what came of them.
async fn watched(
    world: &Arc<World>,
    agent: &Agent,
    deliveries: impl Future<Output = Transcript>,
) -> (Transcript, Errors) {
    let deliveries = async {
        let told = deliveries.await;
        // Whatever is still on its way gets the chance to do harm.
        sleep(Duration::from_secs(150)).await;
        told
    };
    // A jump would carry a lost result out of the retry window, where only its own turn finds it.
    let clock = async {
        if !agent.forgets {
            disturb_the_clock(world).await;
        }
    };
    let Either::Left((told, _)) =
        select(pin!(deliveries), pin!(join(operate(world, agent.tool), clock))).await
    else {
        unreachable!("the operator never stops")
    };
    let errors = world.oracle.lock().count(&world.provider.lock(), &agent.task, agent.tool, &told);
    (told, errors)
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
