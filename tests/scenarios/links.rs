//! A turn that meets several open calls at once, or meets one by its own `once` key, keeps track of
//! each of them.

use idem::{Error, Key, Resolution, Step, Turn, idempotent};
use serde_json::json;

use crate::support::*;

on_every_store!(
    one_identical_call_stands_for_one_of_two_identical_orphans,
    a_call_for_each_identical_orphan_lets_the_rest_of_the_response_run,
    the_first_of_two_identical_calls_gets_the_orphan_even_if_it_is_made_last,
    attaching_to_one_orphan_while_passing_another_loses_neither,
    a_hold_names_a_record_once_however_the_turn_met_it,
    a_once_call_that_recovers_an_orphan_holds_a_reworded_redelivery,
    a_once_call_that_moves_to_a_later_turn_leaves_no_gap_in_the_earlier,
);

const MARCH: &str = "March rent";
const APRIL: &str = "April rent";
const REWORDED: &str = "Rent for March";
const CALL_IDS: [&str; 3] = ["call_1", "call_2", "call_3"];

#[idempotent(once = "conversation", classify = sort_error)]
async fn send_report(#[idem(skip)] api: &Service, text: &str) -> ToolResult {
    api.perform(text).await
}

#[idempotent(safe_to_repeat)]
async fn set_rent(#[idem(skip)] api: &Service, memo: &str) -> ToolResult {
    api.perform(memo).await
}

/// Turn 1 makes these payments in one response, and learns of none.
async fn leave_orphans(world: &World, memos: &[&str]) -> Worker {
    let step = world.worker().step();
    for (call_id, memo) in CALL_IDS.iter().zip(memos) {
        world.api.lose_next_reply();
        assert!(step.call(call_id, pay_rent(&world.api, memo)).await.is_err());
    }
    world.worker()
}

fn announced(turn: &Turn, memos: &[&str]) -> Result<Step> {
    let key = |memo| Key::step("pay_rent", json!({ "memo": memo }));
    let keys = memos.iter().map(key).collect::<Result<Vec<_>, _>>()?;
    let step = turn.step();
    step.announce(CALL_IDS.into_iter().zip(&keys));
    Ok(step)
}

async fn one_identical_call_stands_for_one_of_two_identical_orphans(world: World) -> Result<()> {
    let worker = leave_orphans(&world, &[MARCH, MARCH]).await;
    // On the second delivery, the identical call has its orphan before it is made.
    for _delivery in 0..2 {
        let step = announced(&worker.attempt_at(2), &[MARCH, REWORDED])?;
        let pay = |call_id, memo| step.call(call_id, pay_rent(&world.api, memo));
        assert_held_by(pay("call_2", REWORDED).await, &[MARCH]);
        assert_matches!(refusal(pay("call_1", MARCH).await), Error::Unknown(_));
        assert_held_by(pay("call_2", REWORDED).await, &[MARCH]);
    }
    assert_eq!(world.api.effects(), [MARCH, MARCH]);
    Ok(())
}

async fn a_call_for_each_identical_orphan_lets_the_rest_of_the_response_run(
    world: World,
) -> Result<()> {
    let turn = leave_orphans(&world, &[MARCH, MARCH]).await.attempt_at(2);
    let step = announced(&turn, &[MARCH, MARCH, APRIL])?;
    assert_eq!(step.call("call_3", pay_rent(&world.api, APRIL)).await?, 3);
    assert_eq!(world.api.effects(), [MARCH, MARCH, APRIL]);
    Ok(())
}

async fn the_first_of_two_identical_calls_gets_the_orphan_even_if_it_is_made_last(
    world: World,
) -> Result<()> {
    let worker = leave_orphans(&world, &[MARCH]).await;
    let step = announced(&worker.attempt_at(2), &[MARCH, MARCH])?;
    assert_eq!(step.call("call_2", pay_rent(&world.api, MARCH)).await?, 2);

    let alone = shown(&worker.attempt_at(2), pay_rent(&world.api, MARCH)).await;
    assert_matches!(refusal(alone), Error::Unknown(_));
    assert_eq!(world.api.effects(), [MARCH, MARCH]);
    Ok(())
}

async fn attaching_to_one_orphan_while_passing_another_loses_neither(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let step = worker.step();
    for memo in [MARCH, APRIL] {
        api.lose_next_reply();
        assert!(step.scope(set_rent(api, memo)).await.is_err());
    }
    let turn = worker.attempt_at(2);
    assert_matches!(refusal(shown(&turn, set_rent(api, REWORDED)).await), Error::Held(_));
    shown(&turn, set_rent(api, APRIL)).await?;

    assert_held_by(shown(&worker.attempt_at(2), set_rent(api, REWORDED)).await, &[APRIL, MARCH]);
    let places: Vec<_> = worker.all_records().await.iter().map(|it| it.index().place).collect();
    assert_eq!(places.iter().collect::<std::collections::BTreeSet<_>>().len(), 4);
    Ok(())
}

async fn a_hold_names_a_record_once_however_the_turn_met_it(world: World) -> Result<()> {
    let worker = leave_orphans(&world, &[MARCH]).await;
    let turn = worker.attempt_at(2);
    assert_held_by(shown(&turn, pay_rent(&world.api, APRIL)).await, &[MARCH]);
    shown(&turn, pay_rent(&world.api, APRIL)).await?;
    assert_matches!(refusal(shown(&turn, pay_rent(&world.api, MARCH)).await), Error::Unknown(_));

    let redelivered = shown(&worker.attempt_at(2), pay_rent(&world.api, REWORDED)).await;
    assert_held_by(redelivered, &[MARCH, APRIL]);
    Ok(())
}

async fn a_once_call_that_recovers_an_orphan_holds_a_reworded_redelivery(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.lose_next_reply();
    assert!(shown(&worker.attempt(), send_report(api, MARCH)).await.is_err());
    worker.resolve_doubt("send_report", Resolution::done(1)?).await?;
    for _delivery in 0..2 {
        assert_held_by(shown(&worker.attempt_at(2), send_report(api, REWORDED)).await, &[MARCH]);
        assert_eq!(shown(&worker.attempt_at(2), send_report(api, MARCH)).await?, 1);
    }

    let turn = worker.attempt_at(2);
    shown(&turn, send_report(api, MARCH)).await?;
    shown(&turn, send_report(api, APRIL)).await?;
    assert_eq!(api.effects(), [MARCH, APRIL]);
    Ok(())
}

async fn a_once_call_that_moves_to_a_later_turn_leaves_no_gap_in_the_earlier(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::TimedOut);
    assert!(shown(&worker.attempt(), send_report(api, MARCH)).await.is_err());
    let slow = worker.attempt();
    assert_held_by(shown(&slow, send_report(api, APRIL)).await, &[MARCH]);
    worker.resolve_doubt("send_report", Resolution::NotApplied).await?;
    shown(&worker.attempt_at(2), send_report(api, MARCH)).await?;

    let fresh = worker.attempt();
    assert_held_by(shown(&fresh, send_report(api, APRIL)).await, &[MARCH]);
    shown(&fresh, send_report(api, APRIL)).await?;
    assert_held_by(shown(&slow, send_report(api, "Rent for April")).await, &[APRIL]);
    assert_eq!(api.effects(), [MARCH, APRIL]);
    Ok(())
}
