//! A tool with several effects, each guarded on its own.

use std::collections::HashSet;

use idem::{Error, Key, Obstacle, Resolution, State, idempotent};
use tokio::task::JoinHandle;

use crate::support::*;

on_every_store!(
    a_checkout_that_died_before_its_email_resumes,
    a_checkout_resumes_from_a_later_turn,
    a_checkout_resumes_after_the_retention_period,
    a_reworded_checkout_is_held_once_it_has_charged,
    a_part_in_doubt_follows_its_own_recovery,
    a_part_in_doubt_with_no_recovery_stops_its_parent,
    a_parent_that_is_not_resumable_stays_in_doubt,
    a_parent_is_not_applied_only_if_no_part_took_effect,
    an_operator_cannot_call_a_parent_with_a_live_part_not_applied,
    a_label_can_be_tried_again_but_succeeds_once_in_a_run,
    a_part_outside_a_tool_is_refused,
    identical_nested_calls_each_run_and_each_replay,
    a_reworded_nested_call_is_held_within_its_parent_only,
    a_nested_business_key_ignores_its_parent,
    a_declined_nested_call_does_not_hold_its_correction,
);

across_processes!(a_checkout_killed_before_its_email_resumes with cashier);

const EFFECTS: [&str; 3] = ["create", "charge", "email"];

async fn keyed(api: &Service, what: &str) -> ToolResult {
    api.perform_with_key(what, idem::current()?.provider_key()).await
}

/// A story can stop it, or plan a mishap, in `before_email`.
#[idempotent(resumable, classify = sort_error)]
async fn checkout(
    #[idem(skip)] api: Service,
    #[idem(skip)] before_email: impl Future<Output = ()>,
    cart: &str,
) -> ToolResult<[usize; 3]> {
    let order = idem::part("create", async || keyed(&api, "create").await).await?;
    let charge = idem::call(Key::part("charge")?).provider_dedupes(DAY);
    let charge = charge.run(async || keyed(&api, "charge").await).await?.value;
    before_email.await;
    let email = idem::call(Key::part("email")?.with_args(cart)?).classify(sort_error);
    Ok([order, charge, email.run(async || keyed(&api, "email").await).await?.value])
}

async fn checkout_in(world: &World, turn: usize, cart: &str) -> ToolResult<[usize; 3]> {
    shown(&world.worker().attempt_at(turn), checkout(world.api.clone(), async {}, cart)).await
}

/// Starts a checkout, and returns once it has charged. It gets no further.
async fn stall_checkout(step: idem::Step, api: Service) -> JoinHandle<ToolResult<[usize; 3]>> {
    let (charged, has_charged) = tokio::sync::oneshot::channel();
    let stall = async {
        charged.send(()).unwrap();
        std::future::pending().await
    };
    let task = tokio::spawn(step.scope(checkout(api, stall, "two mugs")));
    has_charged.await.unwrap();
    task
}

async fn crash_before_the_email(world: &World) {
    let worker = world.worker();
    let task = stall_checkout(worker.step(), world.api.clone()).await;
    worker.crash(task).await;
    world.clock.advance(2 * LEASE);
}

async fn assert_resumes_in(world: &World, turn: usize) -> Result<()> {
    for turn in [turn, turn, 1] {
        assert_eq!(checkout_in(world, turn, "two mugs").await?, [1, 2, 3]);
    }
    assert_eq!(world.api.effects(), EFFECTS);
    Ok(())
}

async fn a_checkout_that_died_before_its_email_resumes(world: World) -> Result<()> {
    crash_before_the_email(&world).await;
    assert_resumes_in(&world, 1).await?;
    assert_eq!(HashSet::<_>::from_iter(world.api.keys_received()).len(), 3);
    Ok(())
}

async fn cashier(process: Process) -> Result<()> {
    let _stalled = stall_checkout(process.step()?, process.api.clone()).await;
    process.wait_for_parent();
    anyhow::bail!("the cashier was meant to be killed")
}

async fn a_checkout_killed_before_its_email_resumes(world: World) -> Result<()> {
    let mut cashier = world.spawn(());
    cashier.is_waiting().await;
    cashier.kill().await;
    world.clock.advance(DAY);
    assert_resumes_in(&world, 1).await
}

async fn a_checkout_resumes_from_a_later_turn(world: World) -> Result<()> {
    crash_before_the_email(&world).await;
    assert_resumes_in(&world, 2).await
}

async fn a_checkout_resumes_after_the_retention_period(world: World) -> Result<()> {
    crash_before_the_email(&world).await;
    world.clock.advance(90 * DAY);
    world.worker().purge(|_| ()).await?;
    assert_resumes_in(&world, 1).await
}

async fn a_reworded_checkout_is_held_once_it_has_charged(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    let limit = async { world.api.refuse_next(ToolError::RateLimited) };
    let first = shown(&turn, checkout(world.api.clone(), limit, "two mugs")).await;
    assert_matches!(first, Err(ToolError::RateLimited));
    let reworded = shown(&turn, checkout(world.api.clone(), async {}, "2 mugs")).await;
    assert_held_by(reworded, &["two mugs"]);
    assert_eq!(world.api.effects(), EFFECTS[..2]);
    assert_resumes_in(&world, 1).await
}

async fn a_part_in_doubt_follows_its_own_recovery(world: World) -> Result<()> {
    world.api.honour_keys_for(DAY);
    world.api.pause_next(Moment::AfterEffect).open();
    world.api.lose_next_reply();
    assert_matches!(checkout_in(&world, 1, "two mugs").await, Err(ToolError::LostReply));
    assert_resumes_in(&world, 1).await?;
    assert_matches!(world.api.keys_received()[..], [_, charge, resend, _] if charge == resend);
    Ok(())
}

async fn a_part_in_doubt_with_no_recovery_stops_its_parent(world: World) -> Result<()> {
    world.api.lose_next_reply();
    assert!(checkout_in(&world, 1, "two mugs").await.is_err());
    let error = refusal(checkout_in(&world, 1, "two mugs").await);
    assert_matches!(error, Error::Unknown(doubt) if doubt.record.tool() == "checkout/create");
    assert_eq!(world.api.effects(), ["create"]);

    world.worker().resolve_doubt("checkout/create", Resolution::done(1)?).await?;
    assert_resumes_in(&world, 1).await
}

/// Whatever becomes of its part, it says that nothing happened.
#[idempotent(classify = sort_error)]
async fn reserve(#[idem(skip)] api: &Service, #[idem(key)] room: &str) -> ToolResult {
    let deposit = idem::call(Key::part("deposit")?).classify(sort_error);
    let _ = deposit.run(async || api.perform(format!("deposit for {room}")).await).await;
    Err(ToolError::TooEarly)
}

async fn state_after_reserving(world: &World, room: &str) -> Result<State> {
    let worker = world.worker();
    assert_matches!(worker.scope(reserve(&world.api, room)).await, Err(ToolError::TooEarly));
    let key = worker.key_id(&Key::business("reserve", room)?)?;
    Ok(worker.record(key).await?.unwrap().state())
}

async fn a_parent_that_is_not_resumable_stays_in_doubt(world: World) -> Result<()> {
    state_after_reserving(&world, "R1").await?;
    let error = refusal(world.worker().scope(reserve(&world.api, "R1")).await);
    assert_matches!(error, Error::Unknown(doubt) if doubt.record.tool() == "reserve");
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_parent_is_not_applied_only_if_no_part_took_effect(world: World) -> Result<()> {
    assert_eq!(state_after_reserving(&world, "done").await?, State::Unknown);
    world.api.refuse_next(ToolError::TimedOut);
    assert_eq!(state_after_reserving(&world, "in doubt").await?, State::Unknown);
    world.api.refuse_next(ToolError::RateLimited);
    assert_eq!(state_after_reserving(&world, "refused").await?, State::NotApplied);
    Ok(())
}

async fn an_operator_cannot_call_a_parent_with_a_live_part_not_applied(world: World) -> Result<()> {
    let operator = world.worker();
    let assert_refused = async || {
        let error = refusal(operator.resolve_doubt("reserve", Resolution::NotApplied).await);
        assert_matches!(error, Error::Unresolvable(why) if why.reason == Obstacle::LiveParts);
    };
    world.api.refuse_next(ToolError::TimedOut);
    state_after_reserving(&world, "R1").await?;
    assert_refused().await;

    operator.resolve_doubt("reserve/deposit", Resolution::NotApplied).await?;
    operator.resolve_doubt("reserve", Resolution::NotApplied).await?;
    state_after_reserving(&world, "R1").await?;
    assert_refused().await;
    assert_eq!(world.api.effects(), ["deposit for R1"]);
    Ok(())
}

#[idempotent(resumable)]
async fn charge_in_a_loop(#[idem(skip)] api: &Service) -> ToolResult {
    loop {
        let part = idem::call(Key::part("charge")?).classify(sort_error);
        match part.run(async || api.perform("charge").await).await {
            Ok(_) | Err(ToolError::RateLimited) => {}
            Err(error) => return Err(error),
        }
    }
}

async fn a_label_can_be_tried_again_but_succeeds_once_in_a_run(world: World) -> Result<()> {
    world.api.refuse_next(ToolError::RateLimited);
    for _run in 0..2 {
        let error = refusal(world.worker().step().scope(charge_in_a_loop(&world.api)).await);
        assert_mentions(error, &["`charge` already succeeded", "its own label"]);
    }
    assert_eq!(world.api.effects(), ["charge"]);
    Ok(())
}

async fn a_part_outside_a_tool_is_refused(world: World) -> Result<()> {
    let part = idem::part("charge", async || world.api.perform("charge").await);
    assert_mentions(refusal(world.worker().step().scope(part).await), &["outside a guarded tool"]);
    assert_eq!(world.api.count(), 0);
    Ok(())
}

/// Pays each memo and refunds order O7, and then fails unless it `finishes`.
#[idempotent(resumable)]
async fn settle_lease(
    #[idem(skip)] api: &Service,
    #[idem(key)] flat: &str,
    #[idem(skip)] memos: &[&str],
    #[idem(skip)] finishes: bool,
) -> ToolResult<Vec<usize>> {
    let mut results = Vec::new();
    for memo in memos {
        results.push(pay_rent(api, memo).await?);
    }
    results.push(refund(api, "O7", 400).await?);
    if finishes { Ok(results) } else { Err(ToolError::TimedOut) }
}

async fn identical_nested_calls_each_run_and_each_replay(world: World) -> Result<()> {
    let worker = world.worker();
    let settle = |memos, finishes| worker.scope(settle_lease(&world.api, "F1", memos, finishes));
    assert_matches!(settle(&["rent", "rent"], false).await, Err(ToolError::TimedOut));
    assert_eq!(settle(&["rent", "rent", "fee"], true).await?, [1, 2, 4, 3]);
    assert_eq!(world.api.effects(), ["rent", "rent", "refund O7 400", "fee"]);
    Ok(())
}

async fn a_reworded_nested_call_is_held_within_its_parent_only(world: World) -> Result<()> {
    let worker = world.worker();
    let settle = |flat, memos| worker.step().scope(settle_lease(&world.api, flat, memos, false));
    assert_matches!(settle("F1", &["rent"]).await, Err(ToolError::TimedOut));
    for _ in 0..2 {
        assert!(assert_held_by(settle("F1", &["the rent"]).await, &["rent"]).blocked);
    }
    assert_matches!(settle("F2", &["rent"]).await, Err(ToolError::TimedOut));
    worker.step().scope(pay_rent(&world.api, "rent")).await?;
    assert_eq!(world.api.effects(), ["rent", "refund O7 400", "rent", "rent"]);
    Ok(())
}

async fn a_nested_business_key_ignores_its_parent(world: World) -> Result<()> {
    let worker = world.worker();
    for flat in ["F1", "F2"] {
        assert_eq!(worker.scope(settle_lease(&world.api, flat, &[], true)).await?, [1]);
    }
    assert_eq!(worker.scope(refund(&world.api, "O7", 400)).await?, 1);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_declined_nested_call_does_not_hold_its_correction(world: World) -> Result<()> {
    let worker = world.worker();
    let order = async |card: &'static str| {
        let charge = async || match card {
            "expired" => Err(anyhow::anyhow!("declined")),
            _ => Ok(world.api.perform(card).await?),
        };
        let body = async || {
            let nested = idem::call(Key::step("charge", card)?).classify(|_| idem::Class::Failed);
            anyhow::Ok(nested.run(charge).await?.value)
        };
        let parent = idem::call(Key::business("order", "O7")?.with_args(card)?);
        worker.scope(parent.classify(|_| idem::Class::NotApplied).run(body)).await
    };
    assert_eq!(order("expired").await.unwrap_err().to_string(), "declined");
    order("valid").await?;
    assert_eq!(world.api.effects(), ["valid"]);
    Ok(())
}
