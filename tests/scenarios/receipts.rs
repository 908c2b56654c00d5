//! A later turn makes a call that an earlier one made. What it gets depends on who saw the outcome,
//! and on how long ago that was.

use idem::Outcome::Replayed;

use idem::{Error, Resolution, Run, State, Step, Verdict, idempotent};

use crate::support::*;

on_every_store!(
    a_top_up_next_week_is_held_by_one_that_was_resolved_at_once,
    a_top_up_next_week_is_held_by_one_that_was_resolved_a_minute_ago,
    a_top_up_next_week_is_held_by_one_that_verify_finds_now,
    a_top_up_next_week_is_not_sent_under_the_key_of_one_in_doubt,
    seeing_a_doubt_is_not_seeing_its_later_outcome,
    a_lost_result_that_a_hold_showed_is_delivered,
    a_lost_result_that_a_waiting_twin_got_is_delivered,
    a_lost_final_failure_that_was_replayed_is_delivered,
    a_lost_result_that_another_process_replayed_is_delivered,
    a_lost_result_replays_to_one_later_turn_only,
    a_result_that_was_never_acknowledged_holds_the_next_turn,
    a_result_that_was_never_acknowledged_holds_nothing_after_the_window,
    a_sweep_stops_watching_for_a_receipt_once_the_window_has_closed,
    a_redelivery_is_held_although_its_first_attempt_read_the_hold,
    a_process_counts_the_receipts_that_it_has_yet_to_write,
    a_replay_says_how_old_its_result_is,
);
across_processes!(trying_again_after_a_kill_before_the_acknowledgement_is_held with forgetful_host);

const MEMO: &str = "March rent";
const WEEK: std::time::Duration = std::time::Duration::from_hours(7 * 24);

#[idempotent(verify = find_top_up)]
async fn add_funds(#[idem(skip)] api: &Service, euros: u64) -> ToolResult {
    api.perform_with_key(format!("top up {euros}"), idem::current()?.provider_key()).await
}

async fn find_top_up(api: &Service, first: &Run) -> ToolResult<Verdict<usize>> {
    Ok(api.look_up(&first.provider_key()))
}

async fn top_up_lands_and_times_out(world: &World) -> Worker {
    world.api.lose_next_reply();
    assert!(shown(&world.worker().attempt(), add_funds(&world.api, 20)).await.is_err());
    world.worker()
}

async fn assert_held_and_then_run(world: &World) -> Result<()> {
    let turn = world.worker().attempt_at(2);
    let hold = refusal(shown(&turn, add_funds(&world.api, 20)).await);
    assert_mentions(hold, &["was held", "succeeded and returned 1 (7d ago)", "it will run"]);
    for turn in [turn, world.worker().attempt_at(2)] {
        assert_eq!((shown(&turn, add_funds(&world.api, 20)).await?, world.api.count()), (2, 2));
    }
    Ok(())
}

async fn a_top_up_next_week_is_held_by_one_that_was_resolved_at_once(world: World) -> Result<()> {
    top_up_lands_and_times_out(&world)
        .await
        .resolve_doubt("add_funds", Resolution::done(1)?)
        .await?;
    world.clock.advance(WEEK);
    assert_held_and_then_run(&world).await
}

async fn a_top_up_next_week_is_held_by_one_that_was_resolved_a_minute_ago(
    world: World,
) -> Result<()> {
    let (worker, minute) = (top_up_lands_and_times_out(&world).await, HOUR / 60);
    world.clock.advance(WEEK - minute);
    worker.resolve_doubt("add_funds", Resolution::done(1)?).await?;
    world.clock.advance(minute);
    assert_held_and_then_run(&world).await
}

async fn a_top_up_next_week_is_held_by_one_that_verify_finds_now(world: World) -> Result<()> {
    top_up_lands_and_times_out(&world).await;
    world.clock.advance(WEEK);
    assert_held_and_then_run(&world).await?;
    assert_eq!(world.api.lookups(), 1);
    Ok(())
}

#[idempotent(provider_dedupes = "24h")]
async fn buy_credit(#[idem(skip)] api: &Service, euros: u64) -> ToolResult {
    api.perform_with_key(format!("credit {euros}"), idem::current()?.provider_key()).await
}

/// The provider would answer with the first purchase, and the second would be swallowed.
async fn a_top_up_next_week_is_not_sent_under_the_key_of_one_in_doubt(world: World) -> Result<()> {
    world.api.honour_keys_for(DAY);
    world.api.lose_next_reply();
    assert!(shown(&world.worker().attempt(), buy_credit(&world.api, 20)).await.is_err());
    world.clock.advance(HOUR);
    let turn = world.worker().attempt_at(2);
    for _ in 0..2 {
        assert_matches!(refusal(shown(&turn, buy_credit(&world.api, 20)).await), Error::Unknown(_));
    }
    assert_eq!(world.api.keys_received().len(), 1);
    Ok(())
}

async fn seeing_a_doubt_is_not_seeing_its_later_outcome(world: World) -> Result<()> {
    world.api.lose_next_reply();
    assert!(shown(&world.worker().attempt(), pay_rent(&world.api, MEMO)).await.is_err());
    world.clock.advance(WEEK);
    let (worker, pay) = (world.worker(), || pay_rent(&world.api, MEMO));
    let turn = worker.attempt_at(2);
    assert_matches!(refusal(shown(&turn, pay()).await), Error::Unknown(_));
    worker.resolve_doubt("pay_rent", Resolution::done(1)?).await?;
    assert_mentions(assert_held_by(shown(&turn, pay()).await, &[MEMO]), &["returned 1"]);
    assert_eq!(shown(&turn, pay()).await?, 2);
    Ok(())
}

/// Turn 1's caller is cancelled while its outcome is written. `meanwhile` runs while the tool does.
async fn lose_outcome<F: Future>(
    world: &World,
    error: Option<ToolError>,
    meanwhile: impl FnOnce() -> F,
) -> F::Output {
    let worker = world.worker();
    let mut bank = match error {
        Some(error) => world.api.pause_then_refuse_next(error),
        None => world.api.pause_next(Moment::AfterEffect),
    };
    let task = worker.start(async |api| pay_rent(&api, MEMO).await);
    bank.reached().await;
    let output = meanwhile().await;
    let mut recorded = worker.link.stall_reply();
    bank.open();
    recorded.reached().await;
    task.abort();
    assert!(task.await.is_err());
    recorded.open();
    worker.flush().await;
    output
}

async fn assert_the_repeat_runs(world: &World) -> Result<()> {
    let before = world.api.count();
    assert_eq!(shown(&world.worker().attempt_at(9), pay_rent(&world.api, MEMO)).await?, before + 1);
    Ok(())
}

async fn a_lost_result_that_a_hold_showed_is_delivered(world: World) -> Result<()> {
    lose_outcome(&world, None, async || ()).await;
    assert_held_by(shown(&world.worker().attempt(), pay_rent(&world.api, "Rent")).await, &[MEMO]);
    assert_the_repeat_runs(&world).await
}

async fn a_lost_result_that_a_waiting_twin_got_is_delivered(world: World) -> Result<()> {
    let worker = world.worker();
    let step: Step = worker.step();
    let wait = async || {
        let api = world.api.clone();
        let twin = tokio::spawn(step.scope(async move { pay_rent(&api, MEMO).await }));
        worker.is_waiting().await;
        Some(twin)
    };
    assert_eq!(lose_outcome(&world, None, wait).await.unwrap().await??, 1);
    step.acknowledge();
    worker.flush().await;
    assert_the_repeat_runs(&world).await
}

async fn a_lost_final_failure_that_was_replayed_is_delivered(world: World) -> Result<()> {
    lose_outcome(&world, Some(ToolError::Declined), async || ()).await;
    let replayed = shown(&world.worker().attempt(), pay_rent(&world.api, MEMO)).await;
    assert_matches!(refusal(replayed), Error::Failed(_));
    assert_the_repeat_runs(&world).await
}

async fn a_lost_result_that_another_process_replayed_is_delivered(world: World) -> Result<()> {
    lose_outcome(&world, None, async || ()).await;
    assert_eq!(shown(&world.worker().attempt(), pay_rent(&world.api, MEMO)).await?, 1);
    assert_the_repeat_runs(&world).await
}

async fn a_lost_result_replays_to_one_later_turn_only(world: World) -> Result<()> {
    lose_outcome(&world, None, async || ()).await;
    let unacknowledged =
        |turn| world.worker().attempt_at(turn).step().scope(pay_rent(&world.api, MEMO));
    assert_eq!(unacknowledged(2).await?, 1);
    assert_held_by(unacknowledged(3).await, &[MEMO]);
    assert_eq!((unacknowledged(2).await?, world.api.count()), (1, 1));
    Ok(())
}

async fn a_result_that_was_never_acknowledged_holds_the_next_turn(world: World) -> Result<()> {
    world.worker().step().scope(pay_rent(&world.api, MEMO)).await?;
    let turn = world.worker().attempt_at(2);
    let hold = assert_held_by(shown(&turn, pay_rent(&world.api, MEMO)).await, &[MEMO]);
    assert_mentions(hold, &["succeeded and returned 1", "acknowledge each step"]);
    assert_eq!(world.api.count(), 1);
    assert_eq!(shown(&turn, pay_rent(&world.api, MEMO)).await?, 2);
    Ok(())
}

async fn a_result_that_was_never_acknowledged_holds_nothing_after_the_window(
    world: World,
) -> Result<()> {
    let worker = world.worker_with(options().retry_window(HOUR));
    let pay = |turn| worker.attempt_at(turn).step().scope(pay_rent(&world.api, MEMO));
    pay(1).await?;
    world.clock.advance(HOUR - SETTLE);
    assert_held_by(pay(2).await, &[MEMO]);
    world.clock.advance(SETTLE);
    assert_eq!(pay(3).await?, 2);
    Ok(())
}

async fn a_sweep_stops_watching_for_a_receipt_once_the_window_has_closed(
    world: World,
) -> Result<()> {
    let worker = world.worker();
    worker.step().scope(pay_rent(&world.api, MEMO)).await?;
    for is_watched in [true, true, false] {
        world.clock.advance(SETTLE);
        assert_eq!(worker.purge(|_| ()).await?, idem::Removed::default());
        assert_eq!(worker.only_record().await.index().watch.is_some(), is_watched);
    }
    assert_eq!((worker.step().scope(pay_rent(&world.api, MEMO)).await?, world.api.count()), (1, 1));
    Ok(())
}

async fn a_redelivery_is_held_although_its_first_attempt_read_the_hold(world: World) -> Result<()> {
    world.worker().step().scope(pay_rent(&world.api, MEMO)).await?;
    for _delivery in 0..3 {
        assert_held_by(
            shown(&world.worker().attempt_at(2), pay_rent(&world.api, MEMO)).await,
            &[MEMO],
        );
    }
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_process_counts_the_receipts_that_it_has_yet_to_write(world: World) -> Result<()> {
    let worker = world.worker();
    let step = worker.step();
    step.scope(pay_rent(&world.api, MEMO)).await?;
    let mut receipt = worker.link.stall_command();
    step.acknowledge();
    receipt.reached().await;
    let elsewhere = world.worker().attempt_at(2).step().scope(pay_rent(&world.api, MEMO)).await;
    assert_held_by(elsewhere, &[MEMO]);
    assert_eq!(worker.attempt_at(3).step().scope(pay_rent(&world.api, MEMO)).await?, 2);
    receipt.open();
    Ok(())
}

async fn a_replay_says_how_old_its_result_is(world: World) -> Result<()> {
    let worker = world.worker();
    let call = || worker.scope(idem::with_receipt(refund(&world.api, "O7", 400)));
    let (_, first) = call().await;
    world.clock.advance(3 * HOUR);
    let (value, replay) = call().await;
    let replay = replay.unwrap();
    assert_eq!((first.unwrap().age, value?), (None, 1));
    assert_eq!((replay.outcome, replay.age), (Replayed, Some(3 * HOUR)));
    assert_mentions(idem::agent::Notice::of(&replay).unwrap(), &["already made 3h ago"]);
    Ok(())
}

async fn forgetful_host(process: Process) -> Result<()> {
    process.step()?.scope(pay_rent(&process.api, MEMO)).await?;
    process.wait_for_parent();
    Ok(())
}

async fn trying_again_after_a_kill_before_the_acknowledgement_is_held(world: World) -> Result<()> {
    let mut host = world.spawn(());
    host.is_waiting().await;
    host.kill().await;
    let again = shown(&world.worker().attempt_at(2), pay_rent(&world.api, MEMO)).await;
    assert_eq!(assert_held_by(again, &[MEMO]).records[0].state(), State::Done);
    assert_eq!(world.api.count(), 1);
    Ok(())
}
