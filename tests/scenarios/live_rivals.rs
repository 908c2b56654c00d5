//! A call meets another wording that is still running.

use std::sync::Arc;
use std::time::Duration;

use idem::{Error, Key, State};
use tokio::sync::Barrier;

use crate::support::*;

on_every_store!(
    two_workers_that_word_one_task_differently_run_it_once,
    a_call_waits_for_a_running_rival_and_is_held_by_its_result,
    a_call_waits_for_a_running_rival_and_runs_if_that_is_not_applied,
    a_call_that_cannot_wait_is_held_by_a_running_rival,
    trying_again_waits_out_the_lease_of_a_crashed_owner,
    a_clock_that_is_set_back_does_not_make_a_crashed_owner_look_alive,
    a_doubt_holds_a_later_turn_while_it_is_sent_again,
    live_turns_on_one_worker_do_not_hold_each_other,
    live_turns_on_two_workers_do_not_hold_each_other,
    a_live_turn_does_not_stall_the_recovery_of_another,
    waiting_for_a_rival_does_not_repeat_verify,
);

across_processes!(two_processes_that_word_one_task_differently_run_it_once with payer);

const WORDINGS: [&str; 2] = ["March rent", "Rent for March"];

async fn two_workers_that_word_one_task_differently_run_it_once(world: World) -> Result<()> {
    let workers = [world.worker(), world.worker()];
    for round in 1..=20 {
        let barrier = Arc::new(Barrier::new(2));
        let [a, b] = [0, 1].map(|index| {
            let (barrier, api) = (Arc::clone(&barrier), world.api.clone());
            tokio::spawn(
                workers[index]
                    .turn(format!("conversation-{round}"), "message-1")
                    .unwrap()
                    .step()
                    .scope(async move {
                        barrier.wait().await;
                        pay_rent(&api, WORDINGS[index]).await
                    }),
            )
        });
        let (paid, held, winner) = match (a.await?, b.await?) {
            (Ok(paid), held) => (paid, held, WORDINGS[0]),
            (held, paid) => (paid?, held, WORDINGS[1]),
        };
        assert_eq!(assert_held_by(held, &[winner]).records[0].state(), State::Done);
        assert_eq!((paid, world.api.count()), (round, round));
    }
    Ok(())
}

async fn payer(process: Process) -> Result<()> {
    let step = process.step()?;
    process.wait_for_parent();
    let _ = step.scope(pay_rent(&process.api, &process.role::<String>())).await;
    process.say(outcomes(&step)[0].as_str());
    Ok(())
}

async fn two_processes_that_word_one_task_differently_run_it_once(world: World) -> Result<()> {
    let [mut a, mut b] = WORDINGS.map(|memo| world.spawn(memo));
    tokio::join!(a.is_waiting(), b.is_waiting());
    tokio::join!(a.release(), b.release());
    let mut outcomes: [String; 2] = [a.report().await, b.report().await];
    outcomes.sort();
    assert_eq!(outcomes, ["held", "ran"]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_call_waits_for_a_running_rival_and_is_held_by_its_result(world: World) -> Result<()> {
    let mut bank = world.api.pause_next(Moment::BeforeEffect);
    let first = world.worker().start(async |api| pay_rent(&api, WORDINGS[0]).await);
    bank.reached().await;
    let worker = world.worker();
    let second = worker.start(async |api| pay_rent(&api, WORDINGS[1]).await);
    worker.is_waiting().await;

    bank.open();
    assert_mentions(assert_held_by(second.await?, &WORDINGS[..1]), &["succeeded and returned 1"]);
    assert_eq!((first.await??, world.api.count()), (1, 1));
    Ok(())
}

async fn a_call_waits_for_a_running_rival_and_runs_if_that_is_not_applied(
    world: World,
) -> Result<()> {
    let mut bank = world.api.pause_then_refuse_next(ToolError::RateLimited);
    let first = world.worker().start(async |api| pay_rent(&api, WORDINGS[0]).await);
    bank.reached().await;
    let worker = world.worker();
    let second = worker.start(async |api| pay_rent(&api, WORDINGS[1]).await);
    worker.is_waiting().await;
    assert_eq!(world.api.count(), 0);

    bank.open();
    assert_matches!(first.await?, Err(ToolError::RateLimited));
    assert_eq!(second.await??, 1);
    assert_eq!(world.api.effects(), WORDINGS[1..]);
    Ok(())
}

async fn a_call_that_cannot_wait_is_held_by_a_running_rival(world: World) -> Result<()> {
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let first = world.worker().start(async |api| pay_rent(&api, WORDINGS[0]).await);
    bank.reached().await;
    let second = world.impatient_worker().step().scope(pay_rent(&world.api, WORDINGS[1])).await;
    let hold = assert_held_by(second, &WORDINGS[..1]);
    assert_mentions(&hold, &["is still running"]);
    assert!(!hold.to_string().contains("a person"), "{hold}");
    bank.open();
    assert_eq!((first.await??, world.api.count()), (1, 1));
    Ok(())
}

async fn trying_again_waits_out_the_lease_of_a_crashed_owner(world: World) -> Result<()> {
    let owner = world.worker();
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let task = owner.start(async |api| pay_rent(&api, WORDINGS[0]).await);
    bank.reached().await;
    owner.crash(task).await;
    // It has missed a renewal, and its lease has not lapsed.
    world.clock.advance(LEASE * 3 / 4);

    let workers = [world.worker(), world.worker()];
    let [identical, reworded] = [0, 1].map(|index| {
        let (step, api) = (workers[index].attempt_at(2 + index).step(), world.api.clone());
        tokio::spawn(step.scope(async move { pay_rent(&api, WORDINGS[index]).await }))
    });
    tokio::join!(workers[0].is_waiting(), workers[1].is_waiting());
    world.clock.advance(2 * LEASE);
    assert_matches!(refusal(identical.await?), Error::Unknown(_));
    assert_eq!(assert_held_by(reworded.await?, &WORDINGS[..1]).records[0].state(), State::Unknown);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_clock_that_is_set_back_does_not_make_a_crashed_owner_look_alive(
    world: World,
) -> Result<()> {
    let owner = world.worker();
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let task = owner.start(async |api| pay_rent(&api, WORDINGS[0]).await);
    bank.reached().await;
    owner.crash(task).await;
    world.clock.rewind(3 * HOUR);

    let retry = world.impatient_worker().attempt_at(2);
    assert_held_by(shown(&retry, pay_rent(&world.api, WORDINGS[1])).await, &WORDINGS[..1]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_doubt_holds_a_later_turn_while_it_is_sent_again(world: World) -> Result<()> {
    async fn pay(api: Service, memo: &str) -> ToolResult {
        let call = idem::call(Key::step("pay", memo)?)
            .provider_dedupes(DAY)
            .run(async || api.perform_with_key(memo, idem::current()?.provider_key()).await);
        Ok(call.await?.value)
    }

    let owner = world.worker();
    world.api.lose_next_reply();
    assert!(owner.step().scope(pay(world.api.clone(), WORDINGS[0])).await.is_err());
    let mut claim = owner.link.stall_reply();
    let resend = owner.start(|api| pay(api, WORDINGS[0]));
    claim.reached().await;
    owner.crash(resend).await;

    let retry = world.impatient_worker().attempt_at(2);
    let held =
        assert_held_by(shown(&retry, pay(world.api.clone(), WORDINGS[1])).await, &WORDINGS[..1]);
    assert_eq!((held.records[0].state(), world.api.count()), (State::Pending, 1));
    Ok(())
}

/// While turn 1 is running on `owner`, later turns on `other` make another call and the same one.
async fn assert_turns_are_apart(world: &World, owner: &Worker, other: &Worker) -> Result<()> {
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let step = owner.step();
    let api = world.api.clone();
    let first = tokio::spawn(step.scope(async move { pay_rent(&api, WORDINGS[0]).await }));
    bank.reached().await;
    assert_eq!(shown(&other.attempt_at(2), pay_rent(&world.api, WORDINGS[1])).await?, 2);
    let identical = async || shown(&other.attempt_at(3), pay_rent(&world.api, WORDINGS[0])).await;
    assert_matches!(refusal(identical().await), Error::InFlight(_));
    bank.open();
    assert_eq!(first.await??, 1);
    step.acknowledge();
    owner.flush().await;
    assert_eq!((identical().await?, world.api.count()), (3, 3));
    Ok(())
}

async fn live_turns_on_one_worker_do_not_hold_each_other(world: World) -> Result<()> {
    let worker = world.impatient_worker();
    assert_turns_are_apart(&world, &worker, &worker).await
}

async fn live_turns_on_two_workers_do_not_hold_each_other(world: World) -> Result<()> {
    assert_turns_are_apart(&world, &world.worker(), &world.impatient_worker()).await
}

async fn pay_verified(api: Service, memo: &str) -> ToolResult {
    let call = idem::call(Key::step("pay_verified", memo)?)
        .verify_blocking(|first| Ok(api.look_up(&first.provider_key())))
        .settle(Duration::ZERO)
        .run(async || api.perform_with_key(memo, idem::current()?.provider_key()).await);
    Ok(call.await?.value)
}

async fn a_live_turn_does_not_stall_the_recovery_of_another(world: World) -> Result<()> {
    let worker = world.worker();
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let live = worker.start(|api| pay_verified(api, "Deposit"));
    bank.reached().await;
    let pay = || worker.attempt_at(2).step().scope(pay_verified(world.api.clone(), WORDINGS[0]));
    world.api.refuse_next(ToolError::TimedOut);
    assert!(pay().await.is_err());

    let retry = tokio::select! {
        retry = pay() => retry,
        () = until(async || world.api.lookups() > 2) => panic!("verify is being asked in a loop"),
    };
    bank.open();
    assert_eq!((live.await??, retry?, world.api.count()), (1, 2, 2));
    Ok(())
}

async fn waiting_for_a_rival_does_not_repeat_verify(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    world.api.refuse_next(ToolError::TimedOut);
    assert!(shown(&turn, pay_verified(world.api.clone(), WORDINGS[0])).await.is_err());
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let rival = tokio::spawn(turn.step().scope(pay_verified(world.api.clone(), WORDINGS[1])));
    bank.reached().await;

    let worker = world.worker();
    let recovery = worker.start(|api| pay_verified(api, WORDINGS[0]));
    until(async || worker.link.commands() >= 8).await;
    assert_eq!(world.api.lookups(), 1);
    bank.open();
    assert_held_by(recovery.await?, &WORDINGS[1..]);
    assert_eq!((rival.await??, world.api.count()), (1, 1));
    Ok(())
}
