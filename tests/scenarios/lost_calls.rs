//! Doubt outlives its turn: "try again" in a later one meets the call that nobody saw end.

use idem::Outcome::{Ran, Replayed};
use idem::{Error, Event, Resolution, Run, State, Verdict, idempotent};

use crate::support::*;

on_every_store!(
    trying_again_in_a_new_turn_gets_the_verified_result,
    trying_again_in_a_new_turn_stays_in_doubt_without_verify,
    trying_again_after_verify_finds_nothing_runs_once_for_both_turns,
    a_lost_call_resolved_as_done_replays_once_and_then_the_call_is_new,
    a_lost_call_resolved_as_failed_fails_the_next_try_only,
    a_lost_call_resolved_as_not_applied_holds_nothing,
    an_attached_call_runs_once_its_lost_call_is_resolved_as_not_applied,
    a_lost_call_holds_later_turns_until_a_call_passes_it,
    a_lost_call_passed_in_its_own_turn_holds_no_later_one,
    a_passed_lost_call_still_holds_the_redelivery_of_the_turn_that_passed_it,
    a_record_seen_in_doubt_holds_again_once_someone_has_run_it_anew,
    a_lost_call_that_runs_anew_through_its_attachment_holds_again,
    a_lost_call_holds_no_other_conversation,
    a_doubt_that_was_read_holds_again_if_its_outcome_is_lost,
    a_doubt_that_was_read_holds_again_if_its_resend_is_lost,
    a_declined_resend_is_not_repeated_and_gets_a_way_forward,
    a_late_redelivery_is_not_given_a_later_turns_lost_result,
    a_doubt_that_its_reader_has_run_anew_holds_a_rewording,
    a_call_dropped_in_its_body_is_a_lost_call,
    a_result_that_reached_no_caller_is_a_lost_call,
    a_second_identical_call_in_the_later_turn_runs,
    two_identical_lost_calls_are_recovered_one_for_each_call,
    an_adopted_lost_call_holds_a_reworded_redelivery,
    an_attachment_keeps_its_lost_call_past_retention,
);

const MEMO: &str = "March rent";
const REWORDED: &str = "Rent for March";

#[idempotent(verify = find_doc)]
async fn create_doc(#[idem(skip)] api: &Service, title: &str) -> ToolResult {
    api.perform_with_key(title, idem::current()?.provider_key()).await
}

async fn find_doc(api: &Service, first: &Run) -> ToolResult<Verdict<usize>> {
    Ok(api.look_up(&first.provider_key()))
}

/// One delivery of a turn in which the model pays.
async fn pay_in(world: &World, turn: usize, memo: &str) -> ToolResult {
    shown(&world.worker().attempt_at(turn), pay_rent(&world.api, memo)).await
}

async fn create_in(world: &World, turn: usize) -> ToolResult {
    shown(&world.worker().attempt_at(turn), create_doc(&world.api, "Plan")).await
}

/// Turn 1 pays, and never learns that it did.
async fn leave_lost_call(world: &World) -> Worker {
    world.api.lose_next_reply();
    assert_matches!(pay_in(world, 1, MEMO).await, Err(ToolError::LostReply));
    world.worker()
}

async fn trying_again_in_a_new_turn_gets_the_verified_result(world: World) -> Result<()> {
    world.api.lose_next_reply();
    assert!(create_in(&world, 1).await.is_err());
    for turn in [2, 2, 1] {
        assert_eq!(create_in(&world, turn).await?, 1);
    }
    assert_eq!((world.api.count(), world.api.lookups()), (1, 1));
    Ok(())
}

async fn trying_again_in_a_new_turn_stays_in_doubt_without_verify(world: World) -> Result<()> {
    let worker = leave_lost_call(&world).await;
    let lost = worker.only_record().await.key();
    for turn in [2, 2, 3] {
        let error = refusal(pay_in(&world, turn, MEMO).await);
        assert_matches!(error, Error::Unknown(doubt) if doubt.record.key() == lost);
    }
    let mut changes = events(&worker, lost).await?;
    changes.retain(|event| *event != Event::InDoubt);
    assert_eq!(changes[2..], [Event::Attached, Event::Attached]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn trying_again_after_verify_finds_nothing_runs_once_for_both_turns(
    world: World,
) -> Result<()> {
    world.api.refuse_next(ToolError::TimedOut);
    assert!(create_in(&world, 1).await.is_err());
    world.clock.advance(SETTLE);
    for turn in [2, 2, 1] {
        assert_eq!(create_in(&world, turn).await?, 1);
    }
    assert_matches!(world.api.keys_received()[..], [first, second] if first == second);
    Ok(())
}

async fn a_lost_call_resolved_as_done_replays_once_and_then_the_call_is_new(
    world: World,
) -> Result<()> {
    let worker = leave_lost_call(&world).await;
    worker.resolve_doubt("pay_rent", Resolution::done(1)?).await?;
    for (turn, result) in [(2, 1), (2, 1), (3, 2), (2, 1)] {
        assert_eq!(shown(&worker.attempt_at(turn), pay_rent(&world.api, MEMO)).await?, result);
    }
    assert_eq!(worker.outcomes(), [Replayed, Replayed, Ran, Replayed]);
    assert_eq!(world.api.effects(), [MEMO, MEMO]);
    Ok(())
}

async fn a_lost_call_resolved_as_failed_fails_the_next_try_only(world: World) -> Result<()> {
    world.api.refuse_next(ToolError::TimedOut);
    assert!(pay_in(&world, 1, MEMO).await.is_err());
    world.worker().resolve_doubt("pay_rent", Resolution::Failed).await?;
    for _delivery in 0..2 {
        assert_matches!(refusal(pay_in(&world, 2, MEMO).await), Error::Failed(_));
    }
    assert_eq!(pay_in(&world, 3, MEMO).await?, 1);
    Ok(())
}

async fn a_lost_call_resolved_as_not_applied_holds_nothing(world: World) -> Result<()> {
    world.api.refuse_next(ToolError::TimedOut);
    assert!(pay_in(&world, 1, MEMO).await.is_err());
    world.worker().resolve_doubt("pay_rent", Resolution::NotApplied).await?;
    assert_eq!([pay_in(&world, 2, REWORDED).await?, pay_in(&world, 3, MEMO).await?], [1, 2]);
    Ok(())
}

async fn an_attached_call_runs_once_its_lost_call_is_resolved_as_not_applied(
    world: World,
) -> Result<()> {
    world.api.refuse_next(ToolError::TimedOut);
    assert!(pay_in(&world, 1, MEMO).await.is_err());
    assert_matches!(refusal(pay_in(&world, 2, MEMO).await), Error::Unknown(_));
    world.worker().resolve_doubt("pay_rent", Resolution::NotApplied).await?;
    for turn in [2, 2, 1] {
        assert_eq!(pay_in(&world, turn, MEMO).await?, 1);
        assert_held_by(pay_in(&world, turn, REWORDED).await, &[MEMO]);
    }
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_lost_call_holds_later_turns_until_a_call_passes_it(world: World) -> Result<()> {
    let worker = leave_lost_call(&world).await;
    for turn in [2, 3] {
        let hold = assert_held_by(pay_in(&world, turn, REWORDED).await, &[MEMO]);
        assert_mentions(hold, &["may or may not have taken effect"]);
    }
    let turn = worker.attempt_at(4);
    assert_held_by(shown(&turn, pay_rent(&world.api, "April rent")).await, &[MEMO]);
    assert_eq!(shown(&turn, pay_rent(&world.api, "April rent")).await?, 2);

    assert_eq!(pay_in(&world, 5, "May rent").await?, 3);
    assert_matches!(refusal(pay_in(&world, 6, MEMO).await), Error::Unknown(_));
    assert_eq!(world.api.effects(), [MEMO, "April rent", "May rent"]);
    Ok(())
}

async fn a_lost_call_passed_in_its_own_turn_holds_no_later_one(world: World) -> Result<()> {
    let turn = leave_lost_call(&world).await.attempt();
    assert_held_by(shown(&turn, pay_rent(&world.api, "April rent")).await, &[MEMO]);
    shown(&turn, pay_rent(&world.api, "April rent")).await?;
    assert_eq!(pay_in(&world, 2, "May rent").await?, 3);
    Ok(())
}

async fn a_passed_lost_call_still_holds_the_redelivery_of_the_turn_that_passed_it(
    world: World,
) -> Result<()> {
    let turn = leave_lost_call(&world).await.attempt_at(2);
    assert_held_by(shown(&turn, pay_rent(&world.api, "April rent")).await, &[MEMO]);
    shown(&turn, pay_rent(&world.api, "April rent")).await?;

    let redelivered = world.worker().attempt_at(2);
    assert_eq!(shown(&redelivered, pay_rent(&world.api, "April rent")).await?, 2);
    assert_held_by(shown(&redelivered, pay_rent(&world.api, REWORDED)).await, &[MEMO]);
    assert_eq!(world.api.effects(), [MEMO, "April rent"]);
    Ok(())
}

async fn a_record_seen_in_doubt_holds_again_once_someone_has_run_it_anew(
    world: World,
) -> Result<()> {
    let worker = leave_lost_call(&world).await;
    let turn = worker.attempt();
    assert_held_by(shown(&turn, pay_rent(&world.api, REWORDED)).await, &[MEMO]);
    let in_doubt = worker.only_record().await;
    worker.resolve(&in_doubt, Resolution::NotApplied, "operator", "it was reversed").await?;
    shown(&world.worker().attempt(), pay_rent(&world.api, MEMO)).await?;

    assert_held_by(shown(&turn, pay_rent(&world.api, REWORDED)).await, &[MEMO]);
    assert_eq!(world.api.effects(), [MEMO, MEMO]);
    Ok(())
}

async fn a_lost_call_that_runs_anew_through_its_attachment_holds_again(world: World) -> Result<()> {
    let worker = leave_lost_call(&world).await;
    let turn = worker.attempt_at(2);
    assert_matches!(refusal(shown(&turn, pay_rent(&world.api, MEMO)).await), Error::Unknown(_));
    worker.resolve_doubt("pay_rent", Resolution::NotApplied).await?;
    world.api.lose_next_reply();
    assert!(shown(&turn, pay_rent(&world.api, MEMO)).await.is_err());

    assert_held_by(shown(&turn, pay_rent(&world.api, REWORDED)).await, &[MEMO]);
    assert_eq!(world.api.effects(), [MEMO, MEMO]);
    Ok(())
}

async fn a_lost_call_holds_no_other_conversation(world: World) -> Result<()> {
    let turn = leave_lost_call(&world).await.turn("conversation-2", "message-2")?;
    assert_eq!(shown(&turn, pay_rent(&world.api, MEMO)).await?, 2);
    Ok(())
}

async fn a_call_dropped_in_its_body_is_a_lost_call(world: World) -> Result<()> {
    let worker = world.worker();
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let task = worker.start(async |api| pay_rent(&api, MEMO).await);
    bank.reached().await;
    task.abort();
    assert!(task.await.is_err());

    let again = shown(&worker.attempt_at(2), pay_rent(&world.api, MEMO)).await;
    assert_matches!(refusal(again), Error::Unknown(_));
    assert_held_by(pay_in(&world, 3, REWORDED).await, &[MEMO]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_result_that_reached_no_caller_is_a_lost_call(world: World) -> Result<()> {
    let worker = world.worker();
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let task = worker.start(async |api| pay_rent(&api, MEMO).await);
    bank.reached().await;
    let mut recorded = worker.link.stall_reply();
    bank.open();
    recorded.reached().await;
    task.abort();
    assert!(task.await.is_err());
    recorded.open();
    assert_eq!(worker.only_record().await.state(), State::Done);

    let unread = world.worker().attempt_at(2).step().scope(pay_rent(&world.api, REWORDED)).await;
    assert_held_by(unread, &[MEMO]);
    assert_eq!([pay_in(&world, 3, MEMO).await?, pay_in(&world, 4, MEMO).await?], [1, 2]);
    Ok(())
}

async fn a_second_identical_call_in_the_later_turn_runs(world: World) -> Result<()> {
    let worker = leave_lost_call(&world).await;
    for _delivery in 0..2 {
        let step = worker.attempt_at(2).step();
        let pay = |call_id| step.call(call_id, pay_rent(&world.api, MEMO));
        assert_matches!(refusal(pay("call_1").await), Error::Unknown(_));
        assert_eq!(pay("call_2").await?, 2);
    }
    worker.resolve_doubt("pay_rent", Resolution::done(1)?).await?;
    let turn = worker.attempt_at(2);
    for result in [1, 2, 3] {
        assert_eq!(shown(&turn, pay_rent(&world.api, MEMO)).await?, result);
    }
    assert_eq!(world.api.count(), 3);
    Ok(())
}

async fn two_identical_lost_calls_are_recovered_one_for_each_call(world: World) -> Result<()> {
    let worker = world.worker();
    let step = worker.step();
    for call_id in ["call_1", "call_2"] {
        world.api.refuse_next(ToolError::TimedOut);
        assert!(step.call(call_id, create_doc(&world.api, "Plan")).await.is_err());
    }
    world.clock.advance(SETTLE);
    for _delivery in 0..2 {
        let step = worker.attempt_at(2).step();
        for (call_id, result) in [("call_1", 1), ("call_2", 2)] {
            assert_eq!(step.call(call_id, create_doc(&world.api, "Plan")).await?, result);
        }
    }
    let mut keys = world.api.keys_received();
    keys.chunks_mut(2).for_each(<[_]>::sort);
    assert_eq!(keys[..2], keys[2..]);
    Ok(())
}

async fn an_adopted_lost_call_holds_a_reworded_redelivery(world: World) -> Result<()> {
    leave_lost_call(&world).await.resolve_doubt("pay_rent", Resolution::done(1)?).await?;
    assert_eq!(pay_in(&world, 2, MEMO).await?, 1);
    assert_held_by(pay_in(&world, 2, REWORDED).await, &[MEMO]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn an_attachment_keeps_its_lost_call_past_retention(world: World) -> Result<()> {
    let worker = leave_lost_call(&world).await;
    worker.resolve_doubt("pay_rent", Resolution::done(1)?).await?;
    world.clock.advance(2 * SETTLE);
    assert_eq!(pay_in(&world, 2, MEMO).await?, 1);
    world.clock.advance(30 * DAY - SETTLE);
    worker.purge(|_| ()).await?;
    assert_eq!(pay_in(&world, 2, MEMO).await?, 1);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_late_redelivery_is_not_given_a_later_turns_lost_result(world: World) -> Result<()> {
    pay_in(&world, 1, MEMO).await?;
    world.api.lose_next_reply();
    assert!(pay_in(&world, 2, REWORDED).await.is_err());
    world.worker().resolve_doubt("pay_rent", Resolution::done(2)?).await?;
    assert_held_by(pay_in(&world, 1, REWORDED).await, &[MEMO]);
    assert_eq!(pay_in(&world, 3, REWORDED).await?, 2);
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn a_doubt_that_its_reader_has_run_anew_holds_a_rewording(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let turn = worker.attempt();
    api.refuse_next(ToolError::TimedOut);
    assert!(shown(&turn, pay_rent(api, MEMO)).await.is_err());
    assert_matches!(refusal(shown(&turn, pay_rent(api, MEMO)).await), Error::Unknown(_));
    worker.resolve_doubt("pay_rent", Resolution::NotApplied).await?;
    turn.step().scope(pay_rent(api, MEMO)).await?;
    assert_held_by(shown(&turn, pay_rent(api, REWORDED)).await, &[MEMO]);
    Ok(())
}

async fn a_doubt_that_was_read_holds_again_if_its_outcome_is_lost(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for (conversation, reading_turn) in [("in-its-turn", "1"), ("in-a-later-turn", "2")] {
        api.lose_next_reply();
        assert!(shown(&worker.turn(conversation, "1")?, pay_rent(api, MEMO)).await.is_err());
        let turn = worker.turn(conversation, reading_turn)?;
        assert_matches!(refusal(shown(&turn, pay_rent(api, MEMO)).await), Error::Unknown(_));
        let saved = turn.checkpoint();
        worker.resolve_doubt("pay_rent", Resolution::done(1)?).await?;
        turn.step().scope(pay_rent(api, MEMO)).await?;

        let turn = worker.resume(saved)?;
        assert_held_by(shown(&turn, pay_rent(api, REWORDED)).await, &[MEMO]);
        shown(&turn, pay_rent(api, REWORDED)).await?;
    }
    assert_eq!(api.count(), 4);
    Ok(())
}

#[idempotent(provider_dedupes = "24h", classify = sort_error)]
async fn pay_with_key(#[idem(skip)] api: &Service, memo: &str) -> ToolResult {
    api.perform_with_key(memo, idem::current()?.provider_key()).await
}

async fn a_doubt_that_was_read_holds_again_if_its_resend_is_lost(world: World) -> Result<()> {
    let (turn, api) = (world.worker().attempt(), &world.api);
    api.refuse_next(ToolError::TimedOut);
    assert!(shown(&turn, pay_with_key(api, MEMO)).await.is_err());
    assert_held_by(shown(&turn, pay_with_key(api, REWORDED)).await, &[MEMO]);
    turn.step().scope(pay_with_key(api, MEMO)).await?;
    assert_held_by(shown(&turn, pay_with_key(api, REWORDED)).await, &[MEMO]);
    assert_eq!(api.count(), 1);
    Ok(())
}

async fn a_declined_resend_is_not_repeated_and_gets_a_way_forward(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let pay = async |turn| shown(&worker.attempt_at(turn), pay_with_key(api, MEMO)).await;
    api.refuse_next(ToolError::TimedOut);
    assert!(pay(1).await.is_err());
    api.refuse_next(ToolError::Declined);
    assert_matches!(pay(1).await, Err(ToolError::Declined));
    assert_matches!(refusal(pay(2).await), Error::Unknown(_));
    worker.resolve_doubt("pay_with_key", Resolution::NotApplied).await?;
    assert_eq!(pay(2).await?, 1);
    Ok(())
}
