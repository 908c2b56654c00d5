//! A person settles a call in doubt.

use std::sync::Arc;

use idem::{Error, Event, Obstacle, Record, Resolution, State, idempotent};

use crate::support::*;

on_every_store!(
    a_call_resolved_as_done_replays_the_operators_result,
    a_call_resolved_as_done_without_a_result_does_not_run,
    a_call_resolved_as_failed_gives_the_reason,
    a_call_resolved_as_not_applied_runs_under_a_new_provider_key,
    a_running_or_settled_call_cannot_be_resolved,
    a_call_that_ran_again_since_it_was_read_cannot_be_resolved,
    a_resolution_needs_a_name_a_reason_and_the_right_namespace,
    a_late_success_overrules_an_operator,
    a_late_success_is_not_replayed_to_a_corrected_call,
    erasing_keeps_the_history_of_a_call_in_doubt,
);

async fn refund_in_doubt(world: &World) -> (Worker, Arc<Record>) {
    let worker = world.worker();
    world.api.refuse_next(ToolError::TimedOut);
    assert_matches!(retry(world).await, Err(ToolError::TimedOut));
    let record = worker.only_record().await;
    (worker, record)
}

async fn retry(world: &World) -> ToolResult {
    world.worker().scope(refund(&world.api, "O7", 400)).await
}

async fn resolve(worker: &Worker, record: &Record, resolution: Resolution) -> ToolResult<State> {
    Ok(worker.resolve(record, resolution, "on-call", "the bank said so").await?.state())
}

async fn a_call_resolved_as_done_replays_the_operators_result(world: World) -> Result<()> {
    let (worker, record) = refund_in_doubt(&world).await;
    assert_eq!(resolve(&worker, &record, Resolution::done(77)?).await?, State::Done);
    let entry = worker.history(record.key()).await?.pop().unwrap();
    assert_eq!((entry.event, entry.by.as_deref()), (Event::Resolved, Some("on-call")));
    assert_eq!(entry.detail.as_deref(), Some("the bank said so"));
    assert_eq!((retry(&world).await?, world.api.count()), (77, 0));
    Ok(())
}

async fn a_call_resolved_as_done_without_a_result_does_not_run(world: World) -> Result<()> {
    let (worker, record) = refund_in_doubt(&world).await;
    resolve(&worker, &record, Resolution::Done(None)).await?;
    assert_matches!(refusal(retry(&world).await), Error::ResultUnavailable(_));
    assert_eq!(world.api.count(), 0);
    Ok(())
}

async fn a_call_resolved_as_failed_gives_the_reason(world: World) -> Result<()> {
    let (worker, record) = refund_in_doubt(&world).await;
    resolve(&worker, &record, Resolution::Failed).await?;
    let error = refusal(retry(&world).await);
    assert_matches!(error, Error::Failed(_));
    assert_mentions(error, &["the bank said so"]);
    assert_eq!(world.api.count(), 0);
    Ok(())
}

async fn a_call_resolved_as_not_applied_runs_under_a_new_provider_key(world: World) -> Result<()> {
    let (worker, record) = refund_in_doubt(&world).await;
    resolve(&worker, &record, Resolution::NotApplied).await?;
    assert_eq!((retry(&world).await?, world.api.count()), (1, 1));
    assert_ne!(worker.only_record().await.provider_key(), record.provider_key());
    Ok(())
}

#[track_caller]
fn assert_obstacle(resolved: ToolResult<State>, obstacle: Obstacle) {
    assert_matches!(refusal(resolved), Error::Unresolvable(why) if why.reason == obstacle);
}

async fn a_running_or_settled_call_cannot_be_resolved(world: World) -> Result<()> {
    let operator = world.worker();
    let mut bank = world.api.pause_next(Moment::BeforeEffect);
    let running = world.worker().start(async |api| refund(&api, "O7", 400).await);
    bank.reached().await;
    let record = operator.only_record().await;
    assert_obstacle(resolve(&operator, &record, Resolution::NotApplied).await, Obstacle::Owned);

    bank.open();
    running.await??;
    assert_obstacle(resolve(&operator, &record, Resolution::NotApplied).await, Obstacle::Settled);
    assert_eq!((retry(&world).await?, world.api.count()), (1, 1));
    Ok(())
}

#[idempotent(provider_dedupes = "24h")]
async fn top_up(#[idem(skip)] api: &Service, #[idem(key)] card: &str) -> ToolResult {
    api.perform_with_key(format!("top up {card}"), idem::current()?.provider_key()).await
}

async fn a_call_that_ran_again_since_it_was_read_cannot_be_resolved(world: World) -> Result<()> {
    let worker = world.worker();
    world.api.refuse_next(ToolError::TimedOut);
    assert!(worker.scope(top_up(&world.api, "K1")).await.is_err());
    let as_read = worker.only_record().await;
    world.api.lose_next_reply();
    assert!(worker.scope(top_up(&world.api, "K1")).await.is_err());

    assert_obstacle(resolve(&worker, &as_read, Resolution::NotApplied).await, Obstacle::Changed);
    assert_eq!(worker.only_record().await.state(), State::Unknown);
    Ok(())
}

async fn a_resolution_needs_a_name_a_reason_and_the_right_namespace(world: World) -> Result<()> {
    let (worker, record) = refund_in_doubt(&world).await;
    for (ledger, by, reason, missing) in [
        (&worker.ledger, " ", "checked", "operator's name"),
        (&worker.ledger, "on-call", " ", "reason"),
        (&worker.namespace("other")?, "on-call", "checked", "namespace"),
    ] {
        let error = ledger.resolve(&record, Resolution::NotApplied, by, reason).await.unwrap_err();
        assert_matches!(error, Error::Invalid(_));
        assert_mentions(error, &[missing]);
    }
    assert_eq!(worker.only_record().await, record);
    Ok(())
}

async fn a_late_success_overrules_an_operator(world: World) -> Result<()> {
    let operator = world.worker();
    let mut bank = world.api.pause_next(Moment::BeforeEffect);
    let stalled = world.worker().start(async |api| refund(&api, "O7", 400).await);
    bank.reached().await;
    world.clock.advance(2 * LEASE);
    let record = operator.only_record().await;
    assert_eq!(resolve(&operator, &record, Resolution::Failed).await?, State::Failed);

    bank.open();
    assert_eq!((stalled.await??, retry(&world).await?), (1, 1));
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_late_success_is_not_replayed_to_a_corrected_call(world: World) -> Result<()> {
    let worker = world.worker();
    let mut bank = world.api.pause_next(Moment::BeforeEffect);
    let stalled = world.worker().start(async |api| refund(&api, "O7", 400).await);
    bank.reached().await;
    world.clock.advance(2 * LEASE);
    worker.resolve_doubt("refund", Resolution::NotApplied).await?;
    let corrected = || worker.scope(refund(&world.api, "O7", 4000));
    world.api.refuse_next(ToolError::TimedOut);
    assert_matches!(corrected().await, Err(ToolError::TimedOut));

    bank.open();
    assert_eq!(stalled.await??, 1);
    assert_matches!(refusal(corrected().await), Error::Conflict(with) if with.fields == ["cents"]);
    assert_eq!(retry(&world).await?, 1);
    assert_eq!(world.api.effects(), ["refund O7 400"]);
    Ok(())
}

async fn erasing_keeps_the_history_of_a_call_in_doubt(world: World) -> Result<()> {
    let worker = world.worker();
    let step = worker.step();
    step.scope(charge(&world.api, 40)).await?;
    world.api.lose_next_reply();
    assert!(step.scope(refund(&world.api, "O7", 400)).await.is_err());
    let [charged, in_doubt] = [0, 1].map(|call| step.receipts()[call].key);

    assert_eq!(worker.erase("conversation-1").await?.kept, 1);
    assert!(worker.record(charged).await?.is_none());
    assert_eq!(events(&worker, in_doubt).await?, [Event::Claimed, Event::Settled]);

    worker.resolve_doubt("refund", Resolution::done(2)?).await?;
    assert_eq!(worker.erase("conversation-1").await?.kept, 0);
    assert_eq!(events(&worker, in_doubt).await?, []);
    Ok(())
}
