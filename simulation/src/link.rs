//! One process's way to the store, on which it is delayed, failed, stalled and killed.

use std::sync::Arc;
use std::time::Duration;

use idem_core::store::{Command, Reply, Store, StoreError, StoreErrorKind, StoreFuture};
use idem_core::{Entry, HistoryQuery, Page, Query, Record};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::fault::Fault;
use crate::host::Host;
use crate::lineup::Lineup;
use crate::world::World;

#[derive(Clone)]
pub struct Link {
    world: Arc<World>,
    is_dead: watch::Sender<bool>,
    stalled_until: Arc<Mutex<Instant>>,
    lineup: Option<Arc<Lineup>>,
}

impl Link {
    pub fn new(world: &Arc<World>, host: Host) -> Self {
        Self {
            world: Arc::clone(world),
            is_dead: watch::Sender::new(false),
            stalled_until: Arc::new(Mutex::new(Instant::now())),
            lineup: host.polls_in_waking_order().then(Arc::default),
        }
    }

    pub async fn death(&self) {
        let _ = self.is_dead.subscribe().wait_for(|is_dead| *is_dead).await;
    }

    pub fn kill(&self) {
        self.is_dead.send_replace(true);
    }

    /// A point at which the process may die or stall. A dead one gets no further.
    pub async fn hazard(&self) {
        if self.world.strikes(Fault::Crash) {
            self.kill();
        }
        if self.world.strikes(Fault::Stall) {
            *self.stalled_until.lock() =
                Instant::now() + Duration::from_secs(self.world.pick(5..120));
        }
        let stalled_until = *self.stalled_until.lock();
        tokio::time::sleep_until(stalled_until).await;
        self.world.pause(0..20).await;
        if *self.is_dead.borrow() {
            std::future::pending::<()>().await;
        }
    }
}

impl Store for Link {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let link = self.clone();
        Box::pin(async move {
            let (world, outage) =
                (&link.world, || StoreError::new(StoreErrorKind::Unavailable, "an outage"));
            if let Some(lineup) = &link.lineup {
                lineup.wait(&command).await;
            }
            let command = match world.sabotage {
                Some(sabotage) => sabotage.on_its_way(world, &link, command).await,
                None => {
                    link.hazard().await;
                    command
                }
            };
            if world.strikes(Fault::FailureBeforeCommit) {
                return Err(outage());
            }
            let reply = world.store.apply(command.clone()).await?;
            world.trace_store(&command).await;
            link.hazard().await;
            if world.strikes(Fault::FailureAfterCommit) {
                return Err(outage().after_commit_began());
            }
            if world.strikes(Fault::CommandSentTwice) {
                let reply = world.store.apply(command).await?;
                link.hazard().await;
                return Ok(reply);
            }
            Ok(reply)
        })
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.world.store.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.world.store.history(query)
    }
}
