//! The provider's webhooks, which are truthful, but come early, late, twice and out of order.

use std::collections::BTreeSet;
use std::time::Duration;

use idem::{Ledger, Resolution, State};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::stage::Stage;
use crate::world::World;

/// Provider keys, by when their webhooks are due.
#[derive(Default)]
pub struct Outbox {
    due: Mutex<BTreeSet<(Instant, String)>>,
    has_news: Notify,
}

impl Outbox {
    pub fn announce(&self, world: &World, provider_key: &str, from: Instant) {
        for _ in 0..world.pick(1..3) {
            let latest = [50, 20_000, 120_000][world.pick(0..3) as usize];
            let due = from + Duration::from_millis(world.pick(0..latest));
            self.due.lock().insert((due, provider_key.to_owned()));
        }
        self.has_news.notify_one();
    }

    async fn next(&self) -> String {
        loop {
            let first = self.due.lock().first().map(|(due, _)| *due);
            match first {
                Some(due) if due <= Instant::now() => {
                    return self.due.lock().pop_first().unwrap().1;
                }
                Some(due) => drop(timeout_at(due, self.has_news.notified()).await),
                None => self.has_news.notified().await,
            }
        }
    }
}

/// Sends each webhook until its handler has taken it.
pub async fn deliver(stage: &Stage) {
    loop {
        let provider_key = stage.outbox.next().await;
        let is_taken =
            stage.in_process(async |ledger, _| handle(stage, ledger, &provider_key).await);
        if is_taken.await != Some(true) {
            stage.outbox.announce(&stage.world, &provider_key, Instant::now());
        }
    }
}

async fn handle(stage: &Stage, ledger: Ledger, provider_key: &str) -> bool {
    let (world, word) = (&stage.world, stage.provider.lock().foresee(provider_key));
    let sender = world.records().await.into_iter().find(|it| it.provider_key() == provider_key);
    world.count(match sender.map(|it| it.state()) {
        Some(State::Pending) => "webhook during its run",
        Some(State::Unknown) => "webhook about a doubt",
        Some(_) => "webhook about a settled call",
        None => "webhook about an earlier provider key",
    });
    let is_done = matches!(word, Resolution::Done(_));
    match ledger.confirm(provider_key, word).await {
        Ok(record) => {
            world.trace(format_args!("confirmed {provider_key}: {record}"));
            let is_heard = !is_done || record.state() == State::Done;
            world.require(is_heard, || format!("a webhook's \"done\" did not settle {record}"));
        }
        Err(error) if error.is_retryable() => return false,
        Err(error) => world.require(false, || format!("a webhook was refused: {error}")),
    }
    true
}
