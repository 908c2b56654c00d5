//! What a model that has read of a doubt may do once that doubt has an outcome.

use idem::{Error, Resolution};

use crate::support::*;

on_every_store!(
    a_doubt_that_is_resolved_after_the_model_read_it_holds_a_rewording,
    an_outcome_without_a_result_does_not_block_a_real_repeat,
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
