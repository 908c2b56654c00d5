//! The wire between one worker and its store, which a test can stall or break.

use std::sync::Arc;

use parking_lot::Mutex;

use super::gate::{Gate, Stop, gate};
use crate::model::{Damage, Entry, Record};
use crate::store::{
    Command, Count, CountQuery, HistoryQuery, Page, Query, Reply, Store, StoreError,
    StoreErrorKind, StoreFuture,
};

/// A store that passes everything on to another, until it is told otherwise.
pub struct Link {
    store: Arc<dyn Store>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    error: Option<StoreError>,
    before_command: Option<Stop>,
    before_reply: Option<Stop>,
    commands: usize,
}

impl Link {
    /// A link that works.
    pub fn to(store: Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self { store, state: Mutex::default() })
    }

    /// Fails every command, until [`Link::restore`].
    pub fn fail(&self, kind: StoreErrorKind) {
        self.state.lock().error = Some(StoreError::new(kind, "the link is down"));
    }

    /// Lets commands through again.
    pub fn restore(&self) {
        self.state.lock().error = None;
    }

    /// Stops the next command on its way to the store.
    pub fn stall_command(&self) -> Gate {
        let (gate, stop) = gate();
        self.state.lock().before_command = Some(stop);
        gate
    }

    /// Lets the next command commit, and stops its reply.
    pub fn stall_reply(&self) -> Gate {
        let (gate, stop) = gate();
        self.state.lock().before_reply = Some(stop);
        gate
    }

    /// How many commands the worker has sent.
    pub fn commands(&self) -> usize {
        self.state.lock().commands
    }
}

impl Store for Link {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let mut state = self.state.lock();
        state.commands += 1;
        let (store, error) = (Arc::clone(&self.store), state.error.clone());
        let (before_command, before_reply) =
            (state.before_command.take(), state.before_reply.take());
        Box::pin(async move {
            if let Some(error) = error {
                return Err(error);
            }
            if let Some(stop) = before_command {
                stop.pass().await;
            }
            let reply = store.apply(command).await;
            if let Some(stop) = before_reply {
                stop.pass().await;
            }
            reply
        })
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.store.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.store.history(query)
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        self.store.counts(query)
    }

    fn default_namespace(&self) -> Option<&str> {
        self.store.default_namespace()
    }

    fn check(&self) -> StoreFuture<Vec<Damage>> {
        self.store.check()
    }
}
