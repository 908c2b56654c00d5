//! A store that is opened for writing only when something is to be written. Doing so migrates a ledger of
//! an earlier release, and marks a backup, which a mere look must not.

use std::sync::{Arc, Mutex, PoisonError};

use idem::store::{Command, Count, CountQuery, Reply, Store, StoreError, StoreFuture};
use idem::{Entry, HistoryQuery, Page, Query, Record};

type Open = Box<dyn Fn() -> Result<Arc<dyn Store>, StoreError> + Send + Sync>;

pub struct WritableOnDemand {
    /// The store as it is open now, and whether for writing.
    store: Mutex<(Arc<dyn Store>, bool)>,
    open_for_writing: Open,
}

impl WritableOnDemand {
    pub fn new(reader: Arc<dyn Store>, open_for_writing: Open) -> Self {
        Self { store: Mutex::new((reader, false)), open_for_writing }
    }

    fn with<T: Send + 'static>(
        &self,
        may_write: bool,
        send: impl FnOnce(&dyn Store) -> StoreFuture<T>,
    ) -> StoreFuture<T> {
        let mut store = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        if may_write && !store.1 {
            match (self.open_for_writing)() {
                Ok(writer) => *store = (writer, true),
                Err(error) => return Box::pin(async { Err(error) }),
            }
        }
        send(&*store.0)
    }
}

impl Store for WritableOnDemand {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        self.with(!command.may_only_read(), |store| store.apply(command))
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.with(false, |store| store.records(query))
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.with(false, |store| store.history(query))
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        self.with(false, |store| store.counts(query))
    }
}
