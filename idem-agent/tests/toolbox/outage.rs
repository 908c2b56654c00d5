use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use idem::agent::{Status, Toolbox};
use idem::store::{Command, MemoryStore, Reply, Store, StoreError, StoreErrorKind, StoreFuture};
use idem::{Entry, HistoryQuery, Ledger, Options, Page, Query, Record};

use crate::support::*;

struct Unreliable {
    store: MemoryStore,
    is_down: Arc<AtomicBool>,
}

impl Store for Unreliable {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        if self.is_down.load(Ordering::SeqCst) {
            return Box::pin(ready(Err(StoreError::new(
                StoreErrorKind::Unavailable,
                "db-7 is away",
            ))));
        }
        self.store.apply(command)
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.store.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.store.history(query)
    }
}

#[tokio::test]
async fn a_ledger_that_goes_away_between_tries_does_not_hide_the_doubt() {
    let (bank, is_down) = (Bank::with([Trouble::LostReply]), Arc::new(AtomicBool::new(false)));
    let store = Unreliable { store: MemoryStore::new(), is_down: Arc::clone(&is_down) };
    let ledger = Ledger::new(store, Options::new()).unwrap();
    let tool = bank.tool().provider_dedupes(DAY).classify(move |trouble| {
        is_down.store(true, Ordering::SeqCst);
        sort(trouble)
    });
    let agent = Agent { toolbox: Toolbox::new(&ledger).register(tool).unwrap(), ledger };
    assert_eq!((agent.call("charge", cents(1)).await.status, bank.charges()), (Status::Unknown, 1));

    let next = agent.call("charge", cents(2)).await;
    assert_eq!((next.status, bank.requests()), (Status::LedgerUnavailable, 1));
    assert!(next.content().contains("did not run") && !next.content().contains("db-7"));
}
