use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::FutureExt;
use idem::agent::{Retry, Status, Tool, Toolbox};
use idem::store::{MemoryStore, StoreErrorKind};
use idem::testing::World;
use idem::{Ledger, Observer, OnUnknown, Options, Outcome, Receipt, Verdict};
use idem_core::testing::Link;

use crate::support::*;

#[tokio::test]
async fn the_retry_of_a_call_that_was_cancelled_during_its_claim_runs_without_waiting() {
    let (bank, store) = (Bank::default(), Link::to(Arc::new(MemoryStore::new())));
    let first_reply = store.stall_reply();
    let ledger = Ledger::new(store, Options::new().wait(std::time::Duration::ZERO)).unwrap();
    let agent = Agent {
        toolbox: Toolbox::new(&ledger).register(bank.tool().retry(Retry::never())).unwrap(),
        ledger,
    };
    assert!(agent.call("charge", cents(1)).now_or_never().is_none());
    assert_eq!((agent.call("charge", cents(1)).await.status, bank.requests()), (Status::Ran, 1));
    first_reply.open();
    assert_eq!(agent.records().await[0].runs(), 2);
}

#[tokio::test]
async fn a_tool_does_not_start_until_its_provisional_claim_is_withdrawn() {
    let (bank, world) = (Bank::default(), World::new());
    let (payer, switch, is_first) = (bank.clone(), world.clone(), AtomicBool::new(true));
    let tool = Tool::idempotent("charge", move |Charge { cents, .. }| {
        if is_first.swap(false, Ordering::SeqCst) {
            switch.take_ledger_down();
        } else {
            switch.restore_ledger();
        }
        crate::guarded::charge(payer.clone(), cents)
    });
    let agent = Agent::on(world.ledger(), tool.retry(Retry::never()));
    let refused = agent.call("charge", cents(1)).await;
    assert_eq!((refused.status, bank.requests()), (Status::LedgerUnavailable, 0));
    assert_eq!((agent.call("charge", cents(1)).await.status, bank.requests()), (Status::Ran, 1));
}

#[tokio::test]
async fn a_ledger_that_goes_away_between_tries_does_not_hide_the_doubt() {
    let (bank, world) = (Bank::with([Trouble::LostReply]), World::new());
    let switch = world.clone();
    let tool = bank.tool().provider_dedupes(DAY).classify(move |trouble| {
        switch.take_ledger_down();
        sort(trouble)
    });
    let agent = Agent::on(world.ledger(), tool);
    assert_eq!((agent.call("charge", cents(1)).await.status, bank.charges()), (Status::Unknown, 1));

    let next = agent.call("charge", cents(2)).await;
    assert_eq!((next.status, bank.requests()), (Status::LedgerUnavailable, 1));
    assert!(next.content().contains("did not run") && !next.content().contains("link is down"));
}

/// Takes the store down once a call has been refused for its doubt.
struct DownAfterDoubt(Arc<Link>);

impl Observer for DownAfterDoubt {
    fn receipt(&self, receipt: &Receipt) {
        if receipt.outcome == Outcome::Unknown {
            self.0.fail(StoreErrorKind::Unavailable);
        }
    }
}

#[tokio::test]
async fn nor_does_it_hide_the_notice_that_lets_the_model_run_a_call_again() {
    let bank = Bank::with([Trouble::LostReply]);
    let link = Link::to(Arc::new(MemoryStore::new()));
    let ledger =
        Ledger::new(Arc::clone(&link), Options::new().observer(DownAfterDoubt(link))).unwrap();
    let toolbox = |tool| Toolbox::new(&ledger).register(tool).unwrap();
    let first = Agent { toolbox: toolbox(bank.tool()), ledger: ledger.clone() };
    first.call("charge", cents(1)).await;

    let tool =
        bank.tool().verify(async |_| Ok(Verdict::CannotTell)).on_unknown(OnUnknown::AskModel);
    let retried = Agent { toolbox: toolbox(tool), ..first }.call("charge", cents(1)).await;
    assert_eq!(retried.status, Status::Unknown);
    assert!(retried.content().contains("it will run again"), "{}", retried.content());
}
