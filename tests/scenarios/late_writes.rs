//! Cancellations and outages that fall on the write of an outcome.

use std::sync::Arc;

use idem::store::{Command, MemoryStore, Reply, Store, StoreError, StoreErrorKind, StoreFuture};
use idem::{Entry, Error, HistoryQuery, Key, Page, Query, Record, State};
use idem_core::exchange::{Arrival, Exchanges};

use crate::support::*;

on_every_store!(
    a_part_that_times_out_while_it_is_recorded_replays_to_its_retry,
    a_late_cancellation_does_not_lose_a_result_that_was_replayed,
    a_final_failure_that_is_recorded_late_counts_as_delivered,
    a_parent_is_not_left_in_doubt_by_a_part_that_is_recorded_late,
);

async fn a_part_that_times_out_while_it_is_recorded_replays_to_its_retry(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let body = async || -> ToolResult {
        let (stalled, has_stalled) = tokio::sync::oneshot::channel();
        let first = idem::part("charge", async || {
            let _ = stalled.send(worker.link.stall_reply());
            api.perform("charge").await
        });
        let timeout = async {
            let mut reply = has_stalled.await.unwrap();
            reply.reached().await;
            reply
        };
        tokio::select! {
            _ = first => panic!("the reply was stalled"),
            reply = timeout => reply.open(),
        }
        idem::part("charge", async || api.perform("charge").await).await
    };
    assert_eq!(worker.call(Key::business("checkout", "O7")?).run(body).await?.value, 1);
    Ok(())
}

/// A gateway that answers 413 to a body over 1 MiB, as `idem-remote` reports it.
struct Gateway(MemoryStore);

impl Store for Gateway {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        if serde_json::to_vec(&command).unwrap().len() <= 1 << 20 {
            return self.0.apply(command);
        }
        Box::pin(async { Err(StoreError::new(StoreErrorKind::Misconfigured, "answered 413")) })
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.0.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.0.history(query)
    }
}

mod a_result_that_the_store_never_takes_blocks_no_other_tool {
    on_store!(memory, a_result_that_the_store_never_takes_blocks_no_other_tool);
}

async fn a_result_that_the_store_never_takes_blocks_no_other_tool(world: World) -> Result<()> {
    let worker = world.worker_on(Arc::new(Gateway(MemoryStore::new())), options());
    let export = async || Ok::<_, Error>("x".repeat(2 << 20));
    shown(&worker.attempt(), idem::run(Key::step("export", 1)?, export)).await?;
    assert_eq!(shown(&worker.attempt_at(2), charge(&world.api, 40)).await?, 1);
    Ok(())
}

async fn a_late_cancellation_does_not_lose_a_result_that_was_replayed(world: World) -> Result<()> {
    let (slow, other, api) = (world.worker(), world.worker(), &world.api);
    let mut bank = api.pause_next(Moment::AfterEffect);
    let first = slow.start(async |api| charge(&api, 40).await);
    bank.reached().await;
    let mut reply = slow.link.stall_reply();
    bank.open();
    reply.reached().await;

    assert_eq!(shown(&other.attempt(), charge(api, 40)).await?, 1);
    other.flush().await;
    first.abort();
    assert!(first.await.is_err());
    reply.open();
    slow.flush().await;

    assert_eq!(shown(&other.attempt_at(2), charge(api, 40)).await?, 2);
    Ok(())
}

async fn a_final_failure_that_is_recorded_late_counts_as_delivered(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let exchanges = Exchanges::new(worker.ledger.clone());
    let pay = async |is_declined: bool| -> ToolResult {
        let exchange =
            exchanges.open(Arrival { conversation: "conversation-1", ..Arrival::default() })?;
        let call = idem::call(Key::step("pay", 40)?).classify(sort_error).run(async || {
            if is_declined {
                worker.link.fail(StoreErrorKind::Unavailable);
                return Err(ToolError::Declined);
            }
            api.perform("pay").await
        });
        let reply = exchange.step().scope(call).await;
        exchange.delivered();
        Ok(reply?.value)
    };
    assert_matches!(pay(true).await, Err(ToolError::Declined));
    worker.link.restore();
    assert_matches!(pay(false).await, Ok(1));
    Ok(())
}

async fn a_parent_is_not_left_in_doubt_by_a_part_that_is_recorded_late(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let order = async |is_limited: bool| -> ToolResult {
        let body = async || {
            let part = idem::call(Key::part("charge")?).classify(sort_error).run(async || {
                if is_limited {
                    worker.link.fail(StoreErrorKind::Unavailable);
                    return Err(ToolError::RateLimited);
                }
                api.perform("charge").await
            });
            let charged = part.await;
            worker.flush().await;
            worker.link.restore();
            Ok(charged?.value)
        };
        Ok(worker.call(Key::business("order", "O7")?).classify(sort_error).run(body).await?.value)
    };
    assert_matches!(order(true).await, Err(ToolError::RateLimited));
    until(async || worker.all_records().await.iter().all(|it| it.state() != State::Pending)).await;
    assert!(!matches!(order(false).await, Err(ToolError::Idem(Error::Unknown(_)))));
    Ok(())
}
