//! A result has been returned, and the ledger has yet to hear that it reached its client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use idem::store::{Command, MemoryStore, Reply, Store, StoreError, StoreErrorKind, StoreFuture};
use idem::{Entry, HistoryQuery, Key, Page, Query, Record, Replan, State, Verdict};
use idem_core::exchange::{Arrival, Exchanges};

use crate::support::*;

on_every_store!(
    a_delivery_report_does_not_overtake_the_outcome,
    a_later_turn_does_not_attach_to_a_result_that_waits_to_be_recorded,
    a_delivered_result_does_not_block_the_next_request,
    a_late_cancellation_does_not_undo_another_requests_delivery,
    a_late_cancellation_counts_before_the_ledger_has_heard_of_it,
    an_error_is_not_the_delivery_of_a_success,
    a_verified_result_that_is_recorded_late_counts_as_delivered,
);

const REQUEST: Arrival =
    Arrival { conversation: "conversation-1", turn: None, stamps: None, wary_of: None, pass: None };

mod a_request_does_not_overtake_an_outcome_whose_retry_failed {
    on_store!(memory, a_request_does_not_overtake_an_outcome_whose_retry_failed);
}

/// Charges while the ledger goes away, and returns once the retries of the outcome have slowed.
async fn charge_into_an_outage(world: &World, worker: &Worker, step: &idem::Step) -> Result<()> {
    let mut gate = world.api.pause_next(Moment::AfterEffect);
    let outage = async {
        gate.reached().await;
        worker.link.fail(StoreErrorKind::Unavailable);
        gate.open();
    };
    tokio::join!(step.scope(charge(&world.api, 40)), outage).0?;
    let sent = worker.link.commands();
    until(async || worker.link.commands() >= sent + 6).await;
    worker.link.restore();
    Ok(())
}

async fn a_delivery_report_does_not_overtake_the_outcome(world: World) -> Result<()> {
    let worker = world.worker();
    let exchanges = Exchanges::new(worker.ledger.clone());
    let first = exchanges.open(REQUEST)?;
    charge_into_an_outage(&world, &worker, first.step()).await?;
    first.delivered();
    until(async || worker.only_record().await.state() == State::Done).await;

    let second = exchanges.open(REQUEST)?;
    assert_eq!(second.step().scope(charge(&world.api, 40)).await?, 2);
    Ok(())
}

async fn a_later_turn_does_not_attach_to_a_result_that_waits_to_be_recorded(
    world: World,
) -> Result<()> {
    let worker = world.worker();
    let step = worker.step();
    charge_into_an_outage(&world, &worker, &step).await?;
    step.acknowledge();
    world.clock.advance(2 * LEASE);

    let _ = worker.attempt_at(2).step().scope(charge(&world.api, 40)).await;
    until(async || worker.all_records().await.iter().all(|it| !it.state().is_unresolved())).await;
    assert_eq!(shown(&worker.attempt_at(2), charge(&world.api, 40)).await?, 2);
    Ok(())
}

async fn a_delivered_result_does_not_block_the_next_request(world: World) -> Result<()> {
    let worker = world.worker();
    let exchanges = Exchanges::new(worker.ledger.clone());
    for memo in ["March", "April"] {
        let request = exchanges.open(Arrival { turn: Some("job-1"), ..REQUEST })?;
        let pay = worker.call(Key::step("pay", memo)?).replan(Replan::Block);
        request.step().scope(pay.run(async || world.api.perform(memo).await)).await?;
        request.delivered();
    }
    assert_eq!(world.api.effects(), ["March", "April"]);
    Ok(())
}

async fn a_late_cancellation_does_not_undo_another_requests_delivery(world: World) -> Result<()> {
    let exchanges = Exchanges::new(world.worker().ledger.clone());
    let (first, retry) = (exchanges.open(REQUEST)?, exchanges.open(REQUEST)?);
    for request in [&first, &retry] {
        assert_eq!(request.step().scope(charge(&world.api, 40)).await?, 1);
    }
    first.delivered();
    retry.delivered();
    first.cancelled();
    assert_eq!(exchanges.open(REQUEST)?.step().scope(charge(&world.api, 40)).await?, 2);
    Ok(())
}

async fn a_late_cancellation_counts_before_the_ledger_has_heard_of_it(world: World) -> Result<()> {
    let worker = world.worker();
    let exchanges = Exchanges::new(worker.ledger.clone());
    let first = exchanges.open(REQUEST)?;
    first.step().scope(charge(&world.api, 40)).await?;
    first.delivered();
    worker.flush().await;
    let mut retraction = worker.link.stall_command();
    first.cancelled();
    retraction.reached().await;
    assert_eq!(exchanges.open(REQUEST)?.step().scope(charge(&world.api, 40)).await?, 1);
    Ok(())
}

async fn an_error_is_not_the_delivery_of_a_success(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.honour_keys_for(DAY);
    let exchanges = Exchanges::new(worker.ledger.clone());
    let pay = || {
        let call = worker.call(Key::step("pay", 40).unwrap()).provider_dedupes(DAY);
        call.run(async || api.perform_with_key("pay", idem::current()?.provider_key()).await)
    };
    let mut slow = api.pause_next(Moment::AfterEffect);
    let mut refused = api.pause_then_refuse_next(ToolError::RateLimited);
    let (ended, has_ended) = tokio::sync::oneshot::channel();
    let first = exchanges.open(REQUEST)?;
    let first_run = async {
        first.step().scope(pay()).await.unwrap();
        ended.send(()).unwrap();
    };
    let resend = async {
        slow.reached().await;
        first.cancelled();
        world.clock.advance(2 * LEASE);
        let second = exchanges.open(REQUEST).unwrap();
        let order = async {
            refused.reached().await;
            slow.open();
            has_ended.await.unwrap();
            refused.open();
        };
        assert!(tokio::join!(second.step().scope(pay()), order).0.is_err());
        second.delivered();
    };
    tokio::join!(first_run, resend);

    exchanges.open(REQUEST)?.step().scope(pay()).await?;
    assert_eq!(api.count(), 1);
    Ok(())
}

async fn a_verified_result_that_is_recorded_late_counts_as_delivered(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let exchanges = Exchanges::new(worker.ledger.clone());
    let pay = || {
        let call = worker.call(Key::step("pay", 40).unwrap()).verify_blocking(|_| {
            worker.link.fail(StoreErrorKind::Unavailable);
            Ok(Verdict::Happened(1))
        });
        call.run(async || api.perform("pay").await)
    };
    api.lose_next_reply();
    assert!(exchanges.open(REQUEST)?.step().scope(pay()).await.is_err());
    let retry = exchanges.open(REQUEST)?;
    assert_eq!(retry.step().scope(pay()).await?.value, 1);
    worker.link.restore();
    until(async || worker.all_records().await.iter().any(|it| it.state() == State::Done)).await;
    retry.delivered();

    exchanges.open(REQUEST)?.step().scope(pay()).await?;
    assert_eq!(api.count(), 2);
    Ok(())
}

/// Fails every outcome, until a call has begun after the first failure.
struct Flaky {
    store: MemoryStore,
    has_failed: AtomicBool,
    is_well: AtomicBool,
}

impl Store for Flaky {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let op = &serde_json::to_value(&command).unwrap()["op"];
        if op.get("end").is_some() && !self.is_well.load(SeqCst) {
            self.has_failed.store(true, SeqCst);
            return Box::pin(async { Err(StoreError::new(StoreErrorKind::Unavailable, "busy")) });
        }
        self.is_well.fetch_or(self.has_failed.load(SeqCst), SeqCst);
        self.store.apply(command)
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.store.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.store.history(query)
    }
}

async fn a_request_does_not_overtake_an_outcome_whose_retry_failed(world: World) -> Result<()> {
    let (has_failed, is_well) = Default::default();
    let store = Arc::new(Flaky { store: MemoryStore::new(), has_failed, is_well });
    let exchanges = Exchanges::new(world.worker_on(store, options()).ledger);
    let first = exchanges.open(REQUEST)?;
    first.step().scope(charge(&world.api, 40)).await?;
    first.delivered();

    let second = exchanges.open(REQUEST)?.step().scope(charge(&world.api, 40)).await;
    assert_matches!(second, Ok(2) | Err(ToolError::Idem(idem::Error::Store(_))));
    Ok(())
}
