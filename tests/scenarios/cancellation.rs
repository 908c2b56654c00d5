//! A call panics, or its future is dropped, at each point of its life.

use idem::{Error, Outcome, State, idempotent};
use tokio::task::JoinHandle;

use crate::support::*;

on_every_store!(
    a_panic_leaves_the_call_in_doubt_at_once,
    a_call_that_is_never_polled_leaves_no_record,
    a_call_dropped_before_its_body_is_not_applied,
    a_call_dropped_in_its_body_is_in_doubt_at_once,
    a_call_dropped_after_its_body_returned_is_recorded,
);

async fn cancel(task: JoinHandle<ToolResult>) {
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
}

#[idempotent]
async fn issue_voucher(#[idem(skip)] api: &Service, customer: &str) -> ToolResult {
    api.perform(format!("voucher for {customer}")).await?;
    panic!("the reply had no voucher code")
}

async fn a_panic_leaves_the_call_in_doubt_at_once(world: World) -> Result<()> {
    let worker = world.impatient_worker();
    let call = || worker.start(async |api| issue_voucher(&api, "c1").await);
    assert!(call().await.unwrap_err().is_panic());
    assert_matches!(refusal(call().await?), Error::Unknown(_));
    assert_eq!(worker.outcomes(), [Outcome::Dropped, Outcome::Unknown]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_call_that_is_never_polled_leaves_no_record(world: World) -> Result<()> {
    let worker = world.worker();
    drop(worker.step().scope(charge(&world.api, 40)));
    assert_eq!((worker.all_records().await.len(), world.api.count()), (0, 0));
    Ok(())
}

async fn a_call_dropped_before_its_body_is_not_applied(world: World) -> Result<()> {
    let worker = world.impatient_worker();
    let mut claim = worker.link.stall_reply();
    let task = worker.start(async |api| charge(&api, 40).await);
    claim.reached().await;
    cancel(task).await;
    claim.open();

    assert_eq!(worker.only_record().await.state(), State::NotApplied);
    assert_eq!(worker.step().scope(charge(&world.api, 40)).await?, 1);
    assert_eq!(worker.outcomes(), [Outcome::Dropped, Outcome::Ran]);
    Ok(())
}

async fn a_call_dropped_in_its_body_is_in_doubt_at_once(world: World) -> Result<()> {
    let worker = world.impatient_worker();
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let task = worker.start(async |api| charge(&api, 40).await);
    bank.reached().await;
    cancel(task).await;

    assert_matches!(refusal(worker.step().scope(charge(&world.api, 40)).await), Error::Unknown(_));
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_call_dropped_after_its_body_returned_is_recorded(world: World) -> Result<()> {
    let worker = world.impatient_worker();
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let task = worker.start(async |api| charge(&api, 40).await);
    bank.reached().await;
    let mut recording = worker.link.stall_command();
    bank.open();
    recording.reached().await;
    cancel(task).await;
    recording.open();

    assert_eq!(worker.step().scope(charge(&world.api, 40)).await?, 1);
    assert_eq!(worker.outcomes(), [Outcome::Dropped, Outcome::Replayed]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}
