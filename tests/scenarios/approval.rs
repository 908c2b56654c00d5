//! A call waits for a person.

use std::sync::Arc;

use idem::{Error, Event, Obstacle, Query, Record, State, idempotent};

use crate::support::*;

on_every_store!(
    an_approved_refund_runs_once_after_a_restart,
    another_amount_needs_its_own_approval,
    an_approval_of_arguments_that_have_changed_is_refused,
    an_approved_step_key_runs_in_a_later_turn_and_not_in_both,
    each_real_repeat_needs_its_own_approval,
    a_denial_is_a_rejection,
    an_approval_outlasts_a_run_that_did_nothing,
    a_call_that_is_held_asks_nobody,
);

fn is_large(_: &Service, _order: &str, cents: &u64, _note: &str) -> bool {
    *cents > 100
}

#[idempotent(approval = is_large, classify = sort_error)]
async fn repay(
    #[idem(skip)] api: &Service,
    #[idem(key)] order: &str,
    cents: u64,
    #[idem(ignore)] note: &str,
) -> ToolResult {
    api.perform(format!("repay {cents}: {note}")).await
}

#[idempotent(approval)]
async fn remit(#[idem(skip)] api: &Service, cents: u64) -> ToolResult {
    api.perform(format!("wire {cents}")).await
}

#[track_caller]
fn request(result: ToolResult) -> Arc<Record> {
    match refusal(result) {
        Error::AwaitingApproval(record) => record,
        other => panic!("expected a wait for approval, got {other:?}"),
    }
}

async fn queue(worker: &Worker) -> Result<Vec<Arc<Record>>> {
    let mut query = Query::default();
    query.states = vec![State::AwaitingApproval];
    Ok(worker.records(query).await?.items)
}

async fn approve(worker: &Worker, record: &Record) -> Result<Arc<Record>, Error> {
    worker.approve(record, "manager", "checked the order").await
}

async fn an_approved_refund_runs_once_after_a_restart(world: World) -> Result<()> {
    let api = &world.api;
    assert_eq!(world.worker().scope(repay(api, "O1", 100, "small")).await?, 1);
    for note in ["broken", "it broke"] {
        request(world.worker().scope(repay(api, "O7", 400, note)).await);
    }
    world.clock.advance(DAY);
    let operator = world.worker();
    let [waiting] = queue(&operator).await?.try_into().expect("one request");
    approve(&operator, &waiting).await?;
    assert_eq!((queue(&operator).await?.len(), api.count()), (0, 1));

    for _retry in 0..2 {
        assert_eq!(world.worker().scope(repay(api, "O7", 400, "to another account")).await?, 2);
    }
    assert_eq!(api.effects()[1], "repay 400: broken");
    let history = operator.history(waiting.key()).await?;
    let told: Vec<_> =
        history.iter().take(3).map(|entry| (entry.event, entry.by.as_deref())).collect();
    assert_eq!(
        told,
        [
            (Event::ApprovalRequested, None),
            (Event::Approved, Some("manager")),
            (Event::Claimed, None)
        ]
    );
    Ok(())
}

async fn another_amount_needs_its_own_approval(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    approve(&worker, &request(worker.scope(repay(api, "O7", 400, "")).await)).await?;
    let larger = request(worker.scope(repay(api, "O7", 4000, "")).await);
    approve(&worker, &request(worker.step().scope(remit(api, 400)).await)).await?;
    request(worker.step().scope(remit(api, 4000)).await);
    assert_eq!(api.count(), 0);

    approve(&worker, &larger).await?;
    worker.scope(repay(api, "O7", 4000, "")).await?;
    assert_eq!(api.effects(), ["repay 4000: "]);
    Ok(())
}

async fn an_approval_of_arguments_that_have_changed_is_refused(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let read = request(worker.scope(repay(api, "O7", 400, "")).await);
    let changed = request(worker.scope(repay(api, "O7", 4000, "")).await);
    assert_matches!(approve(&worker, &read).await, Err(Error::Unresolvable(it)) if it.reason == Obstacle::OtherArguments);
    assert_eq!(worker.only_record().await, changed);

    approve(&worker, &changed).await?;
    assert_matches!(worker.deny(&changed, "auditor", "no").await, Err(Error::Unresolvable(it)) if it.reason == Obstacle::NotAwaiting);
    Ok(())
}

async fn an_approved_step_key_runs_in_a_later_turn_and_not_in_both(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let waiting = request(shown(&worker.attempt(), remit(api, 400)).await);
    request(shown(&worker.attempt_at(2), remit(api, 400)).await);
    assert_eq!(queue(&worker).await?.len(), 1);
    assert_mentions(worker.recap("conversation-1", "message-2").await?, &["waiting for approval"]);
    approve(&worker, &waiting).await?;
    for turn in [3, 1, 2, 3] {
        assert_eq!(shown(&worker.attempt_at(turn), remit(api, 400)).await?, 1);
    }
    request(shown(&worker.attempt_at(4), remit(api, 400)).await);
    assert_eq!(api.count(), 1);
    Ok(())
}

async fn each_real_repeat_needs_its_own_approval(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let turn = worker.attempt();
    for serial in [1, 2] {
        approve(&worker, &request(shown(&turn, remit(api, 400)).await)).await?;
        assert_eq!(shown(&turn, remit(api, 400)).await?, serial);
    }
    Ok(())
}

async fn a_denial_is_a_rejection(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let turn = worker.attempt();
    worker
        .deny(&request(shown(&turn, repay(api, "O7", 400, "")).await), "manager", "too much")
        .await?;
    let error = refusal(shown(&turn, repay(api, "O7", 400, "")).await);
    assert_matches!(error, Error::Rejected(it) if it.failure().unwrap().code.as_deref() == Some("denied"));
    assert_mentions(error, &["too much"]);
    request(shown(&turn, repay(api, "O7", 400, "")).await);
    assert_eq!(shown(&turn, repay(api, "O7", 50, "")).await?, 1);
    assert!(queue(&worker).await?.is_empty());
    Ok(())
}

async fn an_approval_outlasts_a_run_that_did_nothing(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let call = || worker.scope(repay(api, "O7", 400, ""));
    approve(&worker, &request(call().await)).await?;
    api.refuse_next(ToolError::RateLimited);
    assert_matches!(call().await, Err(ToolError::RateLimited));
    api.refuse_next(ToolError::Refused);
    assert_matches!(call().await, Err(ToolError::Refused));
    request(call().await);
    assert_eq!(api.count(), 0);
    Ok(())
}

async fn a_call_that_is_held_asks_nobody(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    approve(&worker, &request(worker.step().scope(remit(api, 400)).await)).await?;
    worker.step().scope(remit(api, 400)).await?;
    assert_matches!(refusal(worker.step().scope(remit(api, 401)).await), Error::Held(_));
    assert!(queue(&worker).await?.is_empty());
    Ok(())
}
