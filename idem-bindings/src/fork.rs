//! Keeps SQLite connections out of the child of a fork.
//!
//! SQLite tracks its file locks in the process's memory. A child would inherit that account and none of
//! the locks, and could then write to a log that another process has deleted. So every file is closed
//! for the instant of the fork, and commands wait.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use idem::store::{Command, Count, CountQuery, Reply, SqliteStore, Store, StoreError, StoreFuture};
use idem::{Damage, Entry, HistoryQuery, Page, Query, Record};
use tokio::sync::Notify;

static FILES: Mutex<Vec<Arc<File>>> = Mutex::new(Vec::new());

struct File {
    path: PathBuf,
    state: RwLock<State>,
    forked: Notify,
}

enum State {
    Open(SqliteStore),
    Forking,
    /// The next command opens it.
    Closed,
    Dropped,
}

pub(crate) struct Forkable(Arc<File>);

impl Forkable {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let state = RwLock::new(State::Open(SqliteStore::open(path)?));
        let file = Arc::new(File { path: path.to_owned(), state, forked: Notify::new() });
        let mut files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
        files.retain(|file| Arc::strong_count(file) > 1);
        files.push(Arc::clone(&file));
        Ok(Self(file))
    }

    fn send<C: Send + 'static, T: Send + 'static>(
        &self,
        command: C,
        send: fn(&SqliteStore, C) -> StoreFuture<T>,
    ) -> StoreFuture<T> {
        let file = Arc::clone(&self.0);
        match file.try_send(command, send) {
            Ok(reply) => reply,
            Err(mut command) => Box::pin(async move {
                loop {
                    let forked = file.forked.notified();
                    file.reopen()?;
                    command = match file.try_send(command, send) {
                        Ok(reply) => return reply.await,
                        Err(command) => command,
                    };
                    forked.await;
                }
            }),
        }
    }
}

impl File {
    fn try_send<C, T>(&self, command: C, send: fn(&SqliteStore, C) -> T) -> Result<T, C> {
        match &*self.state.read().unwrap_or_else(PoisonError::into_inner) {
            State::Open(store) => Ok(send(store, command)),
            _ => Err(command),
        }
    }

    fn reopen(&self) -> Result<(), StoreError> {
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        if matches!(*state, State::Closed) {
            *state = State::Open(SqliteStore::builder(&self.path).existing().open()?);
        }
        Ok(())
    }

    fn close(&self, next: State) {
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        match std::mem::replace(&mut *state, next) {
            State::Open(store) => store.close(),
            State::Dropped => *state = State::Dropped,
            State::Forking | State::Closed => {}
        }
    }
}

impl Drop for Forkable {
    fn drop(&mut self) {
        self.0.close(State::Dropped);
    }
}

impl Store for Forkable {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        self.send(command, SqliteStore::apply)
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.send(query, SqliteStore::records)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.send(query, SqliteStore::history)
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        self.send(query, SqliteStore::counts)
    }

    fn check(&self) -> StoreFuture<Vec<Damage>> {
        self.send((), |store, ()| store.check())
    }
}

/// Closes every SQLite file. The host must open no ledger until [`after_fork`].
pub fn before_fork() {
    FILES
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .iter()
        .for_each(|file| file.close(State::Forking));
}

/// Lets the parent's commands go on. The child leaves its parent's files alone, and opens its own.
pub fn after_fork(is_child: bool) {
    let mut files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
    if is_child {
        return std::mem::forget(std::mem::take(&mut *files));
    }
    for file in files.iter() {
        file.close(State::Closed);
        file.forked.notify_waiters();
    }
}
