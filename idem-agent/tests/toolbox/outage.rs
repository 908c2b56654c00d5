use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use idem::agent::{Retry, Status, Tool, Toolbox};
use idem::store::{Command, MemoryStore, Reply, Store, StoreError, StoreErrorKind, StoreFuture};
use idem::{
    Entry, HistoryQuery, Ledger, Observer, OnUnknown, Options, Outcome, Page, Query, Receipt,
    Record, Verdict,
};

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

/// Commits its first command, and never says so.
struct Mute {
    store: MemoryStore,
    has_begun: AtomicBool,
}

impl Store for Mute {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let reply = self.store.apply(command);
        if self.has_begun.swap(true, Ordering::SeqCst) {
            return reply;
        }
        reply.now_or_never().unwrap().unwrap();
        Box::pin(std::future::pending())
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.store.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.store.history(query)
    }
}

#[tokio::test]
async fn the_retry_of_a_call_that_was_cancelled_during_its_claim_runs_without_waiting() {
    let (bank, store) =
        (Bank::default(), Mute { store: MemoryStore::new(), has_begun: false.into() });
    let ledger = Ledger::new(store, Options::new().wait(std::time::Duration::ZERO)).unwrap();
    let agent = Agent {
        toolbox: Toolbox::new(&ledger).register(bank.tool().retry(Retry::never())).unwrap(),
        ledger,
    };
    assert!(agent.call("charge", cents(1)).now_or_never().is_none());
    assert_eq!((agent.call("charge", cents(1)).await.status, bank.requests()), (Status::Ran, 1));
    assert_eq!(agent.records().await[0].runs(), 2);
}

/// A ledger, and the switch that takes its store down.
fn unreliable(options: impl FnOnce(Arc<AtomicBool>) -> Options) -> (Ledger, Arc<AtomicBool>) {
    let is_down = Arc::new(AtomicBool::new(false));
    let store = Unreliable { store: MemoryStore::new(), is_down: Arc::clone(&is_down) };
    (Ledger::new(store, options(Arc::clone(&is_down))).unwrap(), is_down)
}

#[tokio::test]
async fn a_tool_does_not_start_until_its_provisional_claim_is_withdrawn() {
    let (bank, (ledger, is_down)) = (Bank::default(), unreliable(|_| Options::new()));
    let (payer, switch, is_first) = (bank.clone(), Arc::clone(&is_down), AtomicBool::new(true));
    let tool = Tool::idempotent("charge", move |Charge { cents, .. }| {
        switch.store(is_first.swap(false, Ordering::SeqCst), Ordering::SeqCst);
        crate::guarded::charge(payer.clone(), cents)
    });
    let toolbox = Toolbox::new(&ledger).register(tool.retry(Retry::never())).unwrap();
    let agent = Agent { toolbox, ledger };
    let refused = agent.call("charge", cents(1)).await;
    assert_eq!((refused.status, bank.requests()), (Status::LedgerUnavailable, 0));
    assert_eq!((agent.call("charge", cents(1)).await.status, bank.requests()), (Status::Ran, 1));
}

#[tokio::test]
async fn a_ledger_that_goes_away_between_tries_does_not_hide_the_doubt() {
    let (bank, (ledger, is_down)) =
        (Bank::with([Trouble::LostReply]), unreliable(|_| Options::new()));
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

/// Takes the store down once a call has been refused for its doubt.
struct DownAfterDoubt(Arc<AtomicBool>);

impl Observer for DownAfterDoubt {
    fn receipt(&self, receipt: &Receipt) {
        self.0.fetch_or(receipt.outcome == Outcome::Unknown, Ordering::SeqCst);
    }
}

#[tokio::test]
async fn nor_does_it_hide_the_notice_that_lets_the_model_run_a_call_again() {
    let bank = Bank::with([Trouble::LostReply]);
    let (ledger, _) = unreliable(|is_down| Options::new().observer(DownAfterDoubt(is_down)));
    let toolbox = |tool| Toolbox::new(&ledger).register(tool).unwrap();
    let first = Agent { toolbox: toolbox(bank.tool()), ledger: ledger.clone() };
    first.call("charge", cents(1)).await;

    let tool =
        bank.tool().verify(async |_| Ok(Verdict::CannotTell)).on_unknown(OnUnknown::AskModel);
    let retried = Agent { toolbox: toolbox(tool), ..first }.call("charge", cents(1)).await;
    assert_eq!(retried.status, Status::Unknown);
    assert!(retried.content().contains("it will run again"), "{}", retried.content());
}
