//! What a model that has read of a doubt may do once that doubt has an outcome.

use idem::store::StoreErrorKind;
use idem::{Error, Resolution, idempotent};

use crate::support::*;

on_every_store!(
    a_doubt_that_is_resolved_after_the_model_read_it_holds_a_rewording,
    an_outcome_without_a_result_does_not_block_a_real_repeat,
    a_failure_that_was_never_recorded_does_not_stand_for_a_later_run,
);

const MEMO: &str = "March rent";

async fn a_doubt_that_is_resolved_after_the_model_read_it_holds_a_rewording(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let turn = worker.attempt();
    api.lose_next_reply();
    assert!(shown(&turn, pay_rent(api, MEMO)).await.is_err());
    assert_matches!(refusal(shown(&turn, pay_rent(api, MEMO)).await), Error::Unknown(_));
    worker.resolve_doubt("pay_rent", Resolution::done(1)?).await?;

    let hold = assert_held_by(shown(&turn, pay_rent(api, "Rent for March")).await, &[MEMO]);
    assert_mentions(hold, &["succeeded and returned 1"]);
    assert_eq!(api.count(), 1);
    assert_eq!(shown(&turn, pay_rent(api, "April rent")).await?, 2);
    Ok(())
}

async fn an_outcome_without_a_result_does_not_block_a_real_repeat(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.lose_next_reply();
    assert!(worker.step().scope(pay_rent(api, MEMO)).await.is_err());
    worker.resolve_doubt("pay_rent", Resolution::Done(None)).await?;

    for _delivery in 0..2 {
        let turn = worker.attempt();
        let pay = async || shown(&turn, pay_rent(api, MEMO)).await;
        assert_matches!(refusal(pay().await), Error::ResultUnavailable(_));
        assert_mentions(assert_held_by(pay().await, &[MEMO]), &["succeeded", "it will run"]);
        assert_eq!(pay().await?, 2);
    }
    assert_eq!(api.effects(), [MEMO, MEMO]);
    Ok(())
}

#[idempotent(once = "conversation", classify = sort_error)]
async fn pay_deposit(#[idem(skip)] api: &Service, memo: &str) -> ToolResult {
    api.perform(memo).await
}

async fn a_failure_that_was_never_recorded_does_not_stand_for_a_later_run(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for (count, tool) in [(1, "pay_rent"), (2, "pay_deposit")] {
        let pay = async |memo| match tool {
            "pay_rent" => pay_rent(api, memo).await,
            _ => pay_deposit(api, memo).await,
        };
        let (cut_off, mut transcript) = (world.worker(), Transcript::default());
        let mut decline = api.pause_then_refuse_next(ToolError::Declined);
        let (declined, ()) = tokio::join!(transcript.save(&cut_off, 1, pay(MEMO)), async {
            decline.reached().await;
            cut_off.link.fail(StoreErrorKind::Denied);
            decline.open();
        });
        assert_matches!(declined, Err(ToolError::Declined));
        world.clock.advance(LEASE);
        worker.resolve_doubt(tool, Resolution::NotApplied).await?;
        assert_eq!(Transcript::default().lose(&worker, 1, pay(MEMO)).await?, count);

        assert_held_by(transcript.lose(&worker, 1, pay("Rent for March")).await, &[MEMO]);
        assert_eq!((transcript.lose(&worker, 1, pay(MEMO)).await?, api.count()), (count, count));
    }
    Ok(())
}
