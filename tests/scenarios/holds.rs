//! A retried model rewords its call, and is held until it has seen the first.

use idem::Outcome::{Held, Ran, Replayed};
use idem::{Error, Event, Resolution, Run, State, Turn, Verdict, idempotent};

use crate::support::*;

on_every_store!(
    a_reworded_payment_is_held_however_often_a_wrapper_retries,
    a_model_that_has_seen_the_hold_can_insist,
    a_hold_never_advances_the_counter,
    a_discarded_hold_was_not_seen,
    a_discarded_result_holds_the_next_wording,
    a_hold_covers_only_the_records_that_it_named,
    a_second_charge_runs_after_resuming_from_a_checkpoint,
    a_checkpoint_keeps_what_was_seen_and_what_was_not,
    a_wording_that_was_not_applied_is_held_by_the_one_that_was,
    a_wording_that_was_not_applied_holds_nothing_until_it_runs_again,
    no_error_but_an_acknowledged_doubt_makes_a_record_seen,
    a_model_that_has_read_of_a_doubt_is_not_held_by_it_again,
    a_final_failure_holds_until_it_is_seen,
    only_the_same_tool_in_the_same_turn_holds,
    a_blocked_call_waits_for_the_host_to_release_it,
    a_released_doubt_still_answers_its_own_retry,
    a_block_is_not_lifted_by_a_new_turn,
    a_tool_can_opt_out_of_holds,
    a_once_call_is_held_too,
    a_resend_is_held_by_a_wording_that_got_through,
    a_run_after_verify_is_held_by_a_wording_that_got_through,
    a_summarised_model_replays_an_update_until_the_user_asks_again,
);

const FIRST: &str = "March rent";
const REWORDED: &str = "Rent for March";

/// Pays, and returns a redelivery of the turn.
async fn paid_then_redelivered(world: &World) -> Result<Turn> {
    shown(&world.worker().attempt(), pay_rent(&world.api, FIRST)).await?;
    Ok(world.worker().attempt())
}

/// Moves an attempt to another worker, by way of its stored checkpoint.
fn resumed(world: &World, turn: &Turn) -> Result<Turn> {
    let stored = serde_json::to_string(&turn.checkpoint())?;
    Ok(world.worker().resume(serde_json::from_str(&stored)?)?)
}

async fn a_reworded_payment_is_held_however_often_a_wrapper_retries(world: World) -> Result<()> {
    let turn = paid_then_redelivered(&world).await?;
    for step in [turn.step(), turn.step(), world.worker().step()] {
        for _ in 0..2 {
            let hold = assert_held_by(step.scope(pay_rent(&world.api, REWORDED)).await, &[FIRST]);
            assert_mentions(&hold, &[FIRST, "succeeded and returned 1", "it will run"]);
            assert!(!Error::Held(hold).is_retryable());
        }
        assert_eq!(outcomes(&step), [Held, Held]);
    }
    assert_eq!(world.api.effects(), [FIRST]);
    let worker = world.worker();
    assert!(events(&worker, worker.only_record().await.key()).await?.contains(&Event::Held));
    Ok(())
}

async fn a_model_that_has_seen_the_hold_can_insist(world: World) -> Result<()> {
    let turn = paid_then_redelivered(&world).await?;
    assert_held_by(shown(&turn, pay_rent(&world.api, "April rent")).await, &[FIRST]);
    assert_eq!(shown(&turn, pay_rent(&world.api, "April rent")).await?, 2);
    assert_eq!(world.api.effects(), [FIRST, "April rent"]);
    Ok(())
}

async fn a_hold_never_advances_the_counter(world: World) -> Result<()> {
    let turn = paid_then_redelivered(&world).await?;
    assert_held_by(shown(&turn, pay_rent(&world.api, REWORDED)).await, &[FIRST]);
    assert_eq!(shown(&turn, pay_rent(&world.api, FIRST)).await?, 1);
    assert_eq!(world.api.effects(), [FIRST]);
    Ok(())
}

async fn a_discarded_hold_was_not_seen(world: World) -> Result<()> {
    let turn = paid_then_redelivered(&world).await?;
    let step = turn.step();
    assert_held_by(step.call("call_1", pay_rent(&world.api, REWORDED)).await, &[FIRST]);
    step.discard("call_1");
    step.acknowledge();
    assert_held_by(shown(&turn, pay_rent(&world.api, REWORDED)).await, &[FIRST]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_discarded_result_holds_the_next_wording(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    let step = turn.step();
    step.call("call_1", pay_rent(&world.api, FIRST)).await?;
    step.call("call_2", pay_rent(&world.api, "April rent")).await?;
    step.discard("call_1");
    step.acknowledge();
    assert_held_by(shown(&turn, pay_rent(&world.api, REWORDED)).await, &[FIRST]);
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn a_hold_covers_only_the_records_that_it_named(world: World) -> Result<()> {
    let (slow, quick) = (paid_then_redelivered(&world).await?, world.worker().attempt());
    for turn in [&slow, &quick] {
        assert_held_by(shown(turn, pay_rent(&world.api, "April rent")).await, &[FIRST]);
    }
    shown(&quick, pay_rent(&world.api, "April rent")).await?;
    assert_held_by(shown(&slow, pay_rent(&world.api, "Rent for April")).await, &["April rent"]);
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn a_second_charge_runs_after_resuming_from_a_checkpoint(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    assert_eq!(shown(&turn, charge(&world.api, 40)).await?, 1);
    for outcome in [Ran, Replayed] {
        let step = resumed(&world, &turn)?.step();
        assert_eq!(step.scope(charge(&world.api, 40)).await?, 2);
        assert_eq!(outcomes(&step), [outcome]);
    }
    assert_eq!(world.api.effects(), ["charge 40", "charge 40"]);
    Ok(())
}

async fn a_checkpoint_keeps_what_was_seen_and_what_was_not(world: World) -> Result<()> {
    let turn = paid_then_redelivered(&world).await?;
    let step = turn.step();
    assert_held_by(step.scope(pay_rent(&world.api, "April rent")).await, &[FIRST]);
    assert_held_by(
        shown(&resumed(&world, &turn)?, pay_rent(&world.api, "April rent")).await,
        &[FIRST],
    );

    step.acknowledge();
    assert_eq!(shown(&resumed(&world, &turn)?, pay_rent(&world.api, "April rent")).await?, 2);
    let reworded = shown(&resumed(&world, &turn)?, pay_rent(&world.api, "Rent for April")).await;
    assert_held_by(reworded, &["April rent"]);
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn a_wording_that_was_not_applied_is_held_by_the_one_that_was(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    world.api.refuse_next(ToolError::RateLimited);
    assert_matches!(shown(&turn, pay_rent(&world.api, FIRST)).await, Err(ToolError::RateLimited));
    shown(&turn, pay_rent(&world.api, REWORDED)).await?;

    let redelivery = world.worker().attempt();
    assert_held_by(shown(&redelivery, pay_rent(&world.api, FIRST)).await, &[REWORDED]);
    assert_eq!(world.api.effects(), [REWORDED]);
    Ok(())
}

async fn a_wording_that_was_not_applied_holds_nothing_until_it_runs_again(
    world: World,
) -> Result<()> {
    let (ours, theirs) = (world.worker().attempt(), world.worker().attempt());
    world.api.refuse_next(ToolError::RateLimited);
    assert!(shown(&ours, pay_rent(&world.api, FIRST)).await.is_err());
    for turn in [&ours, &theirs] {
        assert_eq!(shown(turn, pay_rent(&world.api, "Deposit")).await?, 1);
    }
    shown(&theirs, pay_rent(&world.api, FIRST)).await?;
    assert_held_by(shown(&ours, pay_rent(&world.api, REWORDED)).await, &[FIRST]);
    assert_eq!(world.api.effects(), ["Deposit", FIRST]);
    Ok(())
}

async fn no_error_but_an_acknowledged_doubt_makes_a_record_seen(world: World) -> Result<()> {
    let worker = world.impatient_worker();
    let turn = worker.attempt();
    let first = || shown(&turn, pay_rent(&world.api, FIRST));
    let is_still_held = async || {
        assert_held_by(turn.step().scope(pay_rent(&world.api, REWORDED)).await, &[FIRST]);
    };
    world.api.lose_next_reply();
    assert_matches!(first().await, Err(ToolError::LostReply));
    is_still_held().await;
    let unacknowledged = turn.step().scope(pay_rent(&world.api, FIRST)).await;
    assert_matches!(refusal(unacknowledged), Error::Unknown(_));
    is_still_held().await;

    worker.resolve_doubt("pay_rent", Resolution::NotApplied).await?;
    let mut bank = world.api.pause_next(Moment::BeforeEffect);
    let stalled = world.worker().start(async |api| pay_rent(&api, FIRST).await);
    bank.reached().await;
    assert_matches!(refusal(first().await), Error::InFlight(_));
    is_still_held().await;

    world.clock.advance(2 * LEASE);
    worker.resolve_doubt("pay_rent", Resolution::Done(None)).await?;
    assert_matches!(refusal(first().await), Error::ResultUnavailable(_));
    is_still_held().await;
    assert_eq!(world.api.effects(), [FIRST]);
    stalled.abort();
    assert!(stalled.await.is_err());
    Ok(())
}

async fn a_model_that_has_read_of_a_doubt_is_not_held_by_it_again(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    world.api.lose_next_reply();
    assert!(shown(&turn, pay_rent(&world.api, FIRST)).await.is_err());
    assert_matches!(refusal(shown(&turn, pay_rent(&world.api, FIRST)).await), Error::Unknown(_));
    assert_eq!(shown(&turn, pay_rent(&world.api, "April rent")).await?, 2);
    assert_matches!(refusal(shown(&turn, pay_rent(&world.api, FIRST)).await), Error::Unknown(_));
    assert_eq!(world.api.effects(), [FIRST, "April rent"]);
    Ok(())
}

async fn a_final_failure_holds_until_it_is_seen(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    world.api.refuse_next(ToolError::Declined);
    assert!(shown(&turn, pay_rent(&world.api, FIRST)).await.is_err());
    let elsewhere = world.worker().step().scope(pay_rent(&world.api, REWORDED)).await;
    assert_mentions(assert_held_by(elsewhere, &[FIRST]), &["the card was declined"]);
    assert_eq!(shown(&turn, pay_rent(&world.api, REWORDED)).await?, 1);
    Ok(())
}

async fn only_the_same_tool_in_the_same_turn_holds(world: World) -> Result<()> {
    let worker = world.worker();
    worker.step().scope(pay_rent(&world.api, FIRST)).await?;
    worker.step().scope(charge(&world.api, 40)).await?;
    for turn in [
        worker.attempt_at(2),
        worker.turn("conversation-2", "message-1")?,
        worker
            .namespace(format!("{}-other", world.namespace))?
            .turn("conversation-1", "message-1")?,
    ] {
        shown(&turn, pay_rent(&world.api, REWORDED)).await?;
    }
    for order in ["O7", "O8"] {
        worker.step().scope(refund(&world.api, order, 400)).await?;
    }
    assert_eq!(world.api.count(), 7);
    Ok(())
}

#[idempotent(replan = "block")]
async fn wire_funds(#[idem(skip)] api: &Service, memo: &str) -> ToolResult {
    api.perform(memo).await
}

async fn a_blocked_call_waits_for_the_host_to_release_it(world: World) -> Result<()> {
    shown(&world.worker().attempt(), wire_funds(&world.api, FIRST)).await?;
    let turn = world.worker().attempt();
    let hold = assert_held_by(shown(&turn, wire_funds(&world.api, REWORDED)).await, &[FIRST]);
    assert!(hold.blocked && !hold.to_string().contains("it will run"));
    assert_held_by(shown(&turn, wire_funds(&world.api, REWORDED)).await, &[FIRST]);
    assert_eq!(shown(&turn, wire_funds(&world.api, FIRST)).await?, 1);
    assert_held_by(shown(&turn, wire_funds(&world.api, REWORDED)).await, &[FIRST]);

    turn.release(hold.records[0].key());
    assert_held_by(world.worker().step().scope(wire_funds(&world.api, REWORDED)).await, &[FIRST]);
    assert_eq!(shown(&resumed(&world, &turn)?, wire_funds(&world.api, REWORDED)).await?, 2);
    assert_held_by(shown(&turn, wire_funds(&world.api, "April rent")).await, &[REWORDED]);
    assert_eq!(world.api.effects(), [FIRST, REWORDED]);
    Ok(())
}

async fn a_released_doubt_still_answers_its_own_retry(world: World) -> Result<()> {
    world.api.lose_next_reply();
    assert!(shown(&world.worker().attempt(), wire_funds(&world.api, FIRST)).await.is_err());
    let turn = world.worker().attempt_at(2);
    let hold = assert_held_by(shown(&turn, wire_funds(&world.api, "April rent")).await, &[FIRST]);
    turn.release(hold.records[0].key());
    shown(&turn, wire_funds(&world.api, "April rent")).await?;
    assert_matches!(refusal(shown(&turn, wire_funds(&world.api, FIRST)).await), Error::Unknown(_));
    assert_eq!(world.api.effects(), [FIRST, "April rent"]);
    Ok(())
}

async fn a_block_is_not_lifted_by_a_new_turn(world: World) -> Result<()> {
    world.api.lose_next_reply();
    assert!(shown(&world.worker().attempt(), wire_funds(&world.api, FIRST)).await.is_err());
    world.worker().resolve_doubt("wire_funds", Resolution::done(1)?).await?;
    for turn in [2, 3] {
        assert_held_by(
            shown(&world.worker().attempt_at(turn), wire_funds(&world.api, REWORDED)).await,
            &[FIRST],
        );
    }
    Ok(())
}

#[idempotent(replan = "run")]
async fn log_line(#[idem(skip)] api: &Service, text: &str) -> ToolResult {
    api.perform(text).await
}

async fn a_tool_can_opt_out_of_holds(world: World) -> Result<()> {
    let worker = world.worker();
    let log = |turn, text| worker.attempt_at(turn).step().scope(log_line(&world.api, text));
    world.api.lose_next_reply();
    assert!(log(1, "in doubt").await.is_err());
    assert_eq!([log(1, "a").await?, log(1, "b").await?, log(1, "a").await?], [2, 3, 2]);
    assert_eq!(log(2, "c").await?, 4);
    assert_matches!(refusal(log(2, "in doubt").await), Error::Unknown(_));
    assert_eq!(world.api.count(), 4);
    Ok(())
}

#[idempotent(once = "conversation")]
async fn text_customer(#[idem(skip)] api: &Service, text: &str) -> ToolResult {
    api.perform(text).await
}

async fn a_once_call_is_held_too(world: World) -> Result<()> {
    shown(&world.worker().attempt(), text_customer(&world.api, "Shipped")).await?;
    let turn = world.worker().attempt();
    assert_held_by(shown(&turn, text_customer(&world.api, "On its way")).await, &["Shipped"]);
    assert_eq!(shown(&turn, text_customer(&world.api, "On its way")).await?, 2);
    assert_eq!(world.api.count(), 2);
    Ok(())
}

/// The first wording times out. The model is held, insists on the second, and its host crashes.
async fn assert_recovery_is_held(
    world: &World,
    tool: impl AsyncFn(&str) -> ToolResult,
) -> Result<()> {
    let turn = world.worker().attempt();
    world.api.refuse_next(ToolError::TimedOut);
    assert!(shown(&turn, tool(FIRST)).await.is_err());
    let hold = assert_held_by(shown(&turn, tool(REWORDED)).await, &[FIRST]);
    assert_eq!(hold.records[0].state(), State::Unknown);
    shown(&turn, tool(REWORDED)).await?;

    world.clock.advance(HOUR);
    let redelivery = world.worker().attempt();
    assert_held_by(shown(&redelivery, tool(FIRST)).await, &[REWORDED]);
    assert_eq!(world.api.effects(), [REWORDED]);
    assert_eq!(shown(&redelivery, tool(FIRST)).await?, 2);
    Ok(())
}

#[idempotent(provider_dedupes = "24h")]
async fn pay_by_card(#[idem(skip)] api: &Service, memo: &str) -> ToolResult {
    api.perform_with_key(memo, idem::current()?.provider_key()).await
}

async fn a_resend_is_held_by_a_wording_that_got_through(world: World) -> Result<()> {
    assert_recovery_is_held(&world, async |memo| pay_by_card(&world.api, memo).await).await
}

#[idempotent(verify = find_cheque)]
async fn pay_by_cheque(#[idem(skip)] api: &Service, memo: &str) -> ToolResult {
    api.perform_with_key(memo, idem::current()?.provider_key()).await
}

async fn find_cheque(api: &Service, first: &Run) -> ToolResult<Verdict<usize>> {
    Ok(api.look_up(&first.provider_key()))
}

async fn a_run_after_verify_is_held_by_a_wording_that_got_through(world: World) -> Result<()> {
    assert_recovery_is_held(&world, async |memo| pay_by_cheque(&world.api, memo).await).await
}

async fn a_summarised_model_replays_an_update_until_the_user_asks_again(
    world: World,
) -> Result<()> {
    let worker = world.worker();
    let update = || text_customer(&world.api, "Shipped");
    for turn in [1, 2] {
        assert_eq!(shown(&worker.attempt_at(turn), update()).await?, 1);
    }
    for _delivery in 0..2 {
        assert_eq!(shown(&worker.attempt_at(3), idem::again("message-3", update())).await?, 2);
    }
    assert_eq!(worker.outcomes(), [Ran, Replayed, Ran, Replayed]);
    assert_eq!(world.api.effects(), ["Shipped", "Shipped"]);
    Ok(())
}
