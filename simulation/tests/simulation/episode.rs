//! One episode: a task, the queue that delivers it, an operator, and the final count.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join, select};
use idem_core::{Query, Record, Resolution, State};
use tokio::time::sleep;

use crate::agent::{Saved, Stop, Task, Transcript, attempt};
use crate::link::Link;
use crate::sabotage::Sabotage;
use crate::world::{LEASE, Tally, World, ledger_on};

const AMOUNTS: [u64; 3] = [1000, 2000, 3000];

pub struct Report {
    pub broken: Vec<String>,
    pub tally: Tally,
}

pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let world = World::new(seed, sabotage);
        let host = Host {
            task: task(&world),
            world: Arc::clone(&world),
            turn: RefCell::default(),
            saved: RefCell::default(),
        };
        select(pin!(host.deliver()), pin!(join(operate(&world), disturb_the_clock(&world)))).await;
        for cents in AMOUNTS {
            let (effects, wanted) = (
                world.provider.lock().count(cents),
                host.task.wanted(cents, host.task.stages.len()),
            );
            world.require(effects <= wanted, || {
                format!("a blind second run: {effects} charges of {cents}, not {wanted}")
            });
            world.require(effects >= wanted, || {
                format!("a swallowed effect: {effects} charges of {cents}, not {wanted}")
            });
        }
        Report { broken: world.broken.lock().clone(), tally: world.tally.lock().clone() }
    })
}

fn task(world: &World) -> Task {
    let stage = |_| (0..world.pick(1..3)).map(|_| AMOUNTS[world.pick(0..3) as usize]).collect();
    let stages = (0..world.pick(1..4)).map(stage).collect();
    let [ignores_memo, verifies, provider_dedupes] = [3, 2, 3].map(|odds| world.pick(0..odds) == 0);
    let task = Task { stages, ignores_memo, verifies, provider_dedupes };
    if AMOUNTS.iter().any(|&cents| task.wanted(cents, task.stages.len()) > 1) {
        world.count("real repeat");
    }
    world.trace(format_args!(
        "wanted: {:?}; ignore {ignores_memo}, verify {verifies}, dedupe {provider_dedupes}",
        task.stages
    ));
    task
}

struct Host {
    world: Arc<World>,
    task: Task,
    /// The turn's number, and the transcript as it was when the turn began.
    turn: RefCell<(u32, Transcript)>,
    saved: RefCell<Option<Saved>>,
}

impl Host {
    /// Delivers the task until an attempt finishes it with no faults left.
    async fn deliver(&self) {
        let world = &self.world;
        // Under a new turn id, idem does not promise to recognise a result that was lost. So the
        // user only says "try again" while none has been.
        let mut is_transcript_whole = true;
        for _ in 0..world.pick(1..6) {
            if world.strikes("concurrent attempt", 0.3) {
                join(self.work(), self.work()).await;
                is_transcript_whole = false;
            } else if matches!(self.work().await, Stop::GaveUp) && is_transcript_whole {
                world.count("later turn");
                let number = self.turn.borrow().0 + 1;
                self.turn.replace((number, self.saved.take().unwrap().transcript));
            } else {
                world.count("redelivery");
                is_transcript_whole = false;
            }
            world.pause(0..15_000).await;
        }
        world.calm();
        for _ in 0..20 {
            if matches!(self.work().await, Stop::Finished) {
                // Whatever is still on its way gets the chance to do harm.
                return sleep(Duration::from_secs(150)).await;
            }
        }
        world.require(false, || "the task never finished, although the faults had stopped".into());
    }

    /// One attempt, in a process of its own.
    async fn work(&self) -> Stop {
        let (world, link) = (&self.world, Link::new(&self.world));
        let ledger = ledger_on(link.clone(), &world.tally);
        let saved = self.saved.borrow().clone().filter(|_| world.pick(0..2) == 0);
        let (turn, transcript) = match saved {
            Some(Saved { transcript, checkpoint }) => {
                world.count("resume");
                let stored = serde_json::to_string(&checkpoint).unwrap();
                (ledger.resume(serde_json::from_str(&stored).unwrap()), transcript)
            }
            None => {
                let (number, transcript) = self.turn.borrow().clone();
                (ledger.turn("conversation", format!("turn-{number}")), transcript)
            }
        };
        let save = |saved| drop(self.saved.replace(Some(saved)));
        match select(
            pin!(link.death()),
            pin!(attempt(world, &link, &self.task, turn.unwrap(), transcript, save)),
        )
        .await
        {
            Either::Left(_) => Stop::Interrupted,
            Either::Right((stop, _)) => stop,
        }
    }
}

async fn records(world: &World) -> Vec<Arc<Record>> {
    world.operator.records(Query::default()).await.unwrap().items
}

/// Checks the ledger against the provider, and resolves doubt truthfully but not at once.
async fn operate(world: &World) {
    loop {
        let noticed = records(world).await;
        for record in &noticed {
            let effect = world.provider.lock().foresee(&record.provider_key());
            let is_true = match record.state() {
                State::NotApplied => effect.is_none(),
                State::Done => effect.is_some(),
                _ => true,
            };
            world.require(is_true, || format!("the ledger is wrong: {record}"));
        }
        sleep(LEASE).await;
        for record in noticed
            .iter()
            .filter(|record| record.state() == State::Unknown && world.pick(0..3) == 0)
        {
            let effect = world.provider.lock().foresee(&record.provider_key());
            let found =
                effect.map_or(Resolution::NotApplied, |receipt| Resolution::done(receipt).unwrap());
            if let Ok(record) =
                world.operator.resolve(record, found, "operator", "asked the provider").await
            {
                world.count("resolution");
                world.trace(format_args!("{:.12} {record}", record.key()));
            }
        }
    }
}

/// Moves the store's clock three hours either way, and puts it right once the faults stop.
async fn disturb_the_clock(world: &World) {
    let mut hours_behind = 0;
    while world.is_faulty() || hours_behind > 0 {
        world.pause(0..20_000).await;
        let hours = match world.is_faulty() {
            true if world.strikes("clock jump", 0.05) => [3, -3][world.pick(0..2) as usize],
            true => continue,
            false => hours_behind,
        };
        hours_behind = 0.max(hours_behind - hours);
        world.provider.lock().hurry();
        world.clock.jump(hours);
    }
}
