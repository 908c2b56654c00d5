//! Starts workers, answers them, and kills each at the moment that the seed has picked for it.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::DEADLINE;
use crate::line::{Line, Request};
use crate::outside::Outside;
use crate::support::World;
use crate::task::{RECOVERIES, Recovery, Script};

const WORKERS: usize = 8;
const AIMED_ONE_IN: u64 = 5;

/// Enough to aim at both sides of the effect, for every kind of recovery.
pub const FEWEST_KILLS: u64 = AIMED_ONE_IN * 2 * RECOVERIES.len() as u64;

/// When a worker dies. Moments go by its progress, so a slow machine does not bring them forward.
#[derive(Clone, Copy, Debug)]
enum Fate {
    /// While it starts and opens the ledger, or soon after.
    Starting { delay: Duration },
    /// Wherever it is, a little after one of its requests.
    Anywhere { requests: usize, delay: Duration },
    /// While it waits for the provider. These make sure that every run reaches every kind of doubt.
    Aimed { requests: usize, recovery: Recovery, after_effect: bool },
}

impl Fate {
    fn draw(kill: u64, dice: &mut fastrand::Rng) -> Self {
        let requests = dice.usize(1..60);
        if kill.is_multiple_of(AIMED_ONE_IN) {
            let aim = (kill / AIMED_ONE_IN) as usize;
            let (recovery, after_effect) = (RECOVERIES[aim % 3], aim.is_multiple_of(2));
            Self::Aimed { requests, recovery, after_effect }
        } else if dice.u8(..8) == 0 {
            Self::Starting { delay: Duration::from_micros(dice.u64(..30_000)) }
        } else {
            Self::Anywhere { requests, delay: Duration::from_micros(dice.u64(..2_000)) }
        }
    }
}

/// Keeps eight workers going until `kills` of them have died. None ends in any other way.
pub async fn rage(world: &World, outside: &Outside, script: Script, kills: u64) -> Result<()> {
    ensure!(kills >= FEWEST_KILLS, "a storm takes at least {FEWEST_KILLS} kills");
    let mut dice = fastrand::Rng::with_seed(script.seed);
    let fates = RefCell::new((0..kills).map(|kill| Fate::draw(kill, &mut dice)));
    let next_fate = || fates.borrow_mut().next();
    let keep_one_going = async |_| {
        while let Some(fate) = next_fate() {
            let life = timeout(DEADLINE, live_and_die(world, outside, script, fate));
            life.await.with_context(|| format!("a worker hung before {fate:?}"))??;
        }
        anyhow::Ok(())
    };
    try_join_all((0..WORKERS).map(keep_one_going)).await?;
    Ok(())
}

async fn live_and_die(world: &World, outside: &Outside, script: Script, fate: Fate) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let fuse = Arc::new(Fuse { fate, requests: AtomicUsize::new(0), lit: Notify::new() });
    let mut worker = world.spawn((script, listener.local_addr()?));
    let (mut lines, mut burning) = (JoinSet::new(), Box::pin(fuse.burn()));
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                lines.spawn(serve(Line::new(accepted?.0)?, outside.clone(), fuse.clone()));
            }
            // It says nothing this way, but hearing panics if it ends by itself.
            () = worker.hear() => {}
            () = &mut burning => break,
        }
    }
    worker.kill().await;
    // What it sent before it died still arrives.
    lines.join_all().await;
    Ok(())
}

struct Fuse {
    fate: Fate,
    requests: AtomicUsize,
    lit: Notify,
}

impl Fuse {
    async fn burn(&self) {
        if !matches!(self.fate, Fate::Starting { .. }) {
            self.lit.notified().await;
        }
        if let Fate::Starting { delay } | Fate::Anywhere { delay, .. } = self.fate {
            // tokio's timer rounds to a millisecond, which is longer than a commit.
            spawn_blocking(move || std::thread::sleep(delay)).await.unwrap();
        }
    }
}

async fn serve(mut line: Line, outside: Outside, fuse: Arc<Fuse>) {
    while let Some(request) = line.receive().await {
        let count = fuse.requests.fetch_add(1, Ordering::SeqCst) + 1;
        match (fuse.fate, &request) {
            (Fate::Anywhere { requests, .. }, _) if count == requests => fuse.lit.notify_one(),
            (Fate::Aimed { requests, recovery, after_effect }, Request::Perform(order))
                if count >= requests
                    && order.intent.recovery == recovery
                    && outside.facts().provider.is_news(order) =>
            {
                if after_effect {
                    outside.answer(request);
                }
                fuse.lit.notify_one();
                continue;
            }
            _ => {}
        }
        // It may be dead by now.
        let _ = line.send(outside.answer(request)).await;
    }
}
