//! A check that comes ahead of a run, and never ahead of a replay.

use idem::{Key, State, idempotent};

use crate::support::*;

on_every_store!(
    a_balance_that_the_first_run_has_spent_does_not_stop_its_replay,
    a_check_that_fails_leaves_the_call_free_to_run_later,
    a_caller_that_is_cancelled_during_the_check_leaves_no_doubt,
);

/// The account can pay for one transfer.
async fn has_funds(api: &Service, _id: &str) -> ToolResult<()> {
    if api.count() == 0 { Ok(()) } else { Err(ToolError::Declined) }
}

#[idempotent(before = has_funds, classify = sort_error)]
async fn move_money(#[idem(skip)] api: &Service, #[idem(key)] id: &str) -> ToolResult {
    api.perform(id).await
}

async fn a_balance_that_the_first_run_has_spent_does_not_stop_its_replay(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _retry in 0..2 {
        assert_eq!(worker.scope(move_money(api, "T7")).await?, 1);
    }
    assert_matches!(worker.scope(move_money(api, "T8")).await, Err(ToolError::Declined));
    assert_eq!(api.effects(), ["T7"]);
    Ok(())
}

async fn a_check_that_fails_leaves_the_call_free_to_run_later(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let transfer = async |check: ToolResult<()>| {
        let call = worker.call(Key::business("transfer", "T7")?).classify(sort_error);
        call.before_blocking(|| check).run(async || api.perform("T7").await).await
    };
    assert_matches!(transfer(Err(ToolError::Declined)).await, Err(ToolError::Declined));
    assert_eq!((worker.only_record().await.state(), api.count()), (State::NotApplied, 0));
    assert_eq!(transfer(Ok(())).await?.value, 1);
    Ok(())
}

async fn a_caller_that_is_cancelled_during_the_check_leaves_no_doubt(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let mut bank = api.pause_then_refuse_next(ToolError::TimedOut);
    let call = worker.call(Key::business("transfer", "T7")?);
    let call = call.before(async || api.perform("balance").await.map(drop));
    tokio::select! {
        ended = call.run(async || api.perform("T7").await) => panic!("it ended with {ended:?}"),
        () = bank.reached() => {}
    }
    assert_eq!((worker.only_record().await.state(), api.count()), (State::NotApplied, 0));
    Ok(())
}
