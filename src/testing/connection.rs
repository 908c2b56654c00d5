//! The store as one process sees it. Each use of it is a point, whatever the command.

use std::future::ready;
use std::sync::{Arc, Weak};

use idem_core::blocking::block_on;
use idem_core::store::{
    Command, Count, CountQuery, Reply, Store, StoreError, StoreErrorKind, StoreFuture,
};
use idem_core::{Damage, Entry, HistoryQuery, Page, Query, Record};

use super::fault::Kind;
use super::life::Life;
use super::shared::Shared;

pub(super) struct Connection {
    /// Weak, since the world holds the ledger that holds this.
    pub(super) world: Weak<Shared>,
    pub(super) life: Arc<Life>,
    pub(super) namespace: Option<String>,
}

impl Connection {
    /// Blocks until the store has answered, so that its speed cannot change the order of events.
    fn send<T: Send + 'static>(
        &self,
        name: &str,
        to: impl FnOnce(&dyn Store) -> StoreFuture<T>,
    ) -> StoreFuture<T> {
        let answer = || {
            let world = self.world.upgrade().ok_or_else(|| {
                denied("this ledger's `World` has been dropped; keep it until the test ends")
            })?;
            let name = format!("ledger.{name}");
            let fault = world.depart(&self.life, Kind::Command, &name).map_err(|_| self.lost())?;
            let answer = block_on(to(&*world.link));
            self.life.arrive(fault).map_err(|_| self.lost().after_commit_began())?;
            answer
        };
        Box::pin(ready(answer()))
    }

    fn lost(&self) -> StoreError {
        if self.life.is_over() {
            return denied("this ledger's process has died; take the new one from `World::ledger`");
        }
        StoreError::new(StoreErrorKind::Unavailable, "the ledger did not reply")
    }
}

fn denied(message: &str) -> StoreError {
    StoreError::new(StoreErrorKind::Denied, message)
}

/// Taken from its serialised form, so that no list of commands is kept here.
fn name_of(command: &Command) -> String {
    let form = serde_json::to_value(command).unwrap_or_default();
    let op = &form["op"];
    let tag = op.as_object().and_then(|members| members.keys().next()).map(String::as_str);
    tag.or(op.as_str()).unwrap_or("command").to_owned()
}

impl Store for Connection {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        self.send(&name_of(&command), |store| store.apply(command))
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.send("records", |store| store.records(query))
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.send("history", |store| store.history(query))
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        self.send("counts", |store| store.counts(query))
    }

    fn default_namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    fn check(&self) -> StoreFuture<Vec<Damage>> {
        self.send("check", |store| store.check())
    }
}
