//! A run may have taken effect, and only what its tool declares allows another.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use idem::{Class, Error, Event, Key, Outcome, Run, State, Verdict, Warning, idempotent};

use crate::support::*;

on_every_store!(
    stacked_retries_send_one_notice,
    a_request_that_lands_just_after_verify_looked_is_found,
    finding_nothing_is_believed_only_after_settle,
    a_resend_inside_the_providers_window_gets_the_result,
    a_resend_after_the_providers_window_is_refused,
    a_rate_limited_resend_clears_no_doubt,
    a_resend_is_given_the_first_runs_wording,
    a_tool_that_is_safe_to_repeat_runs_again,
    a_tool_past_its_timeout_loses_its_claim_and_its_late_success_counts,
    a_second_success_is_audited_as_a_duplicate,
    a_slow_verify_is_not_asked_for_ever,
    a_late_grant_does_not_resend_outside_the_window,
);

#[idempotent]
async fn send_notice(#[idem(skip)] api: &Service, to: &str) -> anyhow::Result<usize> {
    Ok(api.perform(format!("notify {to}")).await?)
}

async fn stacked_retries_send_one_notice(world: World) -> Result<()> {
    world.api.lose_next_reply();
    let mut errors = Vec::new();
    for _delivery in 0..2 {
        let step = world.worker().step();
        for _try in 0..3 {
            errors.push(step.scope(send_notice(&world.api, "tenant-4")).await.unwrap_err());
        }
    }
    assert_matches!(errors[0].downcast_ref(), Some(ToolError::LostReply));
    for error in &errors[1..] {
        assert_matches!(error.downcast_ref(), Some(e @ Error::Unknown(_)) if !e.is_retryable());
    }
    assert_eq!(world.api.effects(), ["notify tenant-4"]);
    Ok(())
}

#[idempotent(verify = find_transfer, settle = "50ms")]
async fn transfer(#[idem(skip)] api: &Service, #[idem(key)] invoice: &str) -> ToolResult {
    api.perform_with_key(format!("transfer {invoice}"), idem::current()?.provider_key()).await
}

async fn find_transfer(api: &Service, first: &Run) -> ToolResult<Verdict<usize>> {
    Ok(api.look_up(&first.provider_key()))
}

async fn a_request_that_lands_just_after_verify_looked_is_found(world: World) -> Result<()> {
    let worker = world.worker();
    world.api.land_next_late();
    assert_matches!(worker.scope(transfer(&world.api, "I1")).await, Err(ToolError::TimedOut));
    assert_eq!(world.api.count(), 0);

    assert_eq!(worker.scope(transfer(&world.api, "I1")).await?, 1);
    assert_eq!(worker.outcomes(), [Outcome::Errored, Outcome::Replayed]);
    assert_eq!((world.api.lookups(), world.api.count()), (2, 1));
    Ok(())
}

async fn finding_nothing_is_believed_only_after_settle(world: World) -> Result<()> {
    let worker = world.impatient_worker();
    let call = || worker.scope(transfer(&world.api, "I1"));
    world.api.refuse_next(ToolError::TimedOut);
    assert_matches!(call().await, Err(ToolError::TimedOut));

    world.clock.advance(Duration::from_millis(49));
    assert_matches!(refusal(call().await), error @ Error::Unknown(_) if error.is_retryable());
    assert_eq!(world.api.count(), 0);

    world.clock.advance(Duration::from_millis(1));
    assert_eq!(call().await?, 1);
    assert_matches!(world.api.keys_received()[..], [first, second] if first == second);
    Ok(())
}

#[idempotent(provider_dedupes = "24h", classify = sort_error)]
async fn capture(
    #[idem(skip)] api: &Service,
    #[idem(key)] payment: &str,
    #[idem(ignore)] memo: &str,
) -> ToolResult {
    let call = idem::current()?;
    let memo = if call.is_resend() { call.first_run().arg("memo")? } else { memo.to_owned() };
    api.perform_with_key(format!("capture {payment}: {memo}"), call.provider_key()).await
}

fn sort_error(error: &ToolError) -> Class {
    match error {
        ToolError::RateLimited => Class::NotApplied,
        _ => Class::Unknown,
    }
}

async fn capture_in_doubt(world: &World) -> Worker {
    let worker = world.worker();
    world.api.honour_keys_for(DAY);
    world.api.lose_next_reply();
    assert_matches!(worker.scope(capture(&world.api, "P1", "")).await, Err(ToolError::LostReply));
    worker
}

async fn a_resend_inside_the_providers_window_gets_the_result(world: World) -> Result<()> {
    let worker = capture_in_doubt(&world).await;
    world.clock.advance(23 * HOUR);
    assert_eq!(worker.scope(capture(&world.api, "P1", "")).await?, 1);
    assert_matches!(world.api.keys_received()[..], [a, b] if a == b && a.len() == 36);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_resend_after_the_providers_window_is_refused(world: World) -> Result<()> {
    let worker = capture_in_doubt(&world).await;
    // A re-send does not move the window, which opened with the first run.
    world.clock.advance(23 * HOUR);
    world.api.lose_next_reply();
    assert_matches!(worker.scope(capture(&world.api, "P1", "")).await, Err(ToolError::LostReply));

    world.clock.advance(2 * HOUR);
    assert_matches!(refusal(worker.scope(capture(&world.api, "P1", "")).await), Error::Unknown(_));
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_rate_limited_resend_clears_no_doubt(world: World) -> Result<()> {
    let worker = capture_in_doubt(&world).await;
    let call = || worker.scope(capture(&world.api, "P1", ""));
    for _ in 0..2 {
        world.api.refuse_next(ToolError::RateLimited);
        assert_matches!(call().await, Err(ToolError::RateLimited));
        assert_eq!(worker.only_record().await.state(), State::Unknown);
    }
    let key = worker.only_record().await.provider_key();
    assert_eq!(world.api.keys_received(), [key.as_str(); 3]);

    world.clock.advance(2 * DAY);
    assert_matches!(refusal(call().await), Error::Unknown(_));
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_resend_is_given_the_first_runs_wording(world: World) -> Result<()> {
    let worker = world.worker();
    world.api.refuse_next(ToolError::TimedOut);
    assert!(worker.scope(capture(&world.api, "P1", "deposit")).await.is_err());
    worker.scope(capture(&world.api, "P1", "the deposit")).await?;
    assert_eq!(world.api.effects(), ["capture P1: deposit"]);
    Ok(())
}

#[idempotent(safe_to_repeat)]
async fn set_address(#[idem(skip)] api: &Service, address: &str) -> ToolResult {
    api.perform(format!("address is {address}")).await
}

async fn a_tool_that_is_safe_to_repeat_runs_again(world: World) -> Result<()> {
    let worker = world.worker();
    let call = || worker.step().scope(set_address(&world.api, "Dock 4"));
    world.api.lose_next_reply();
    assert_matches!(call().await, Err(ToolError::LostReply));
    assert_eq!((call().await?, call().await?), (2, 2));
    assert_eq!(worker.outcomes(), [Outcome::Errored, Outcome::Ran, Outcome::Replayed]);

    let history = worker.history(worker.receipts()[0].key).await?;
    let resent = history.iter().find(|entry| entry.event == Event::Resent).unwrap();
    assert_eq!(resent.detail.as_deref(), Some("safe_to_repeat"));
    Ok(())
}

#[idempotent(timeout = "1ms")]
async fn export_report(#[idem(skip)] api: &Service, month: &str) -> ToolResult {
    api.perform(format!("export {month}")).await
}

async fn a_tool_past_its_timeout_loses_its_claim_and_its_late_success_counts(
    world: World,
) -> Result<()> {
    let (owner, other) =
        (world.worker_with(options().lease(Duration::from_millis(60))), world.impatient_worker());
    // A charge runs beside it throughout, to show that the owner still renews its other leases.
    let mut bank = world.api.pause_next(Moment::BeforeEffect);
    let charging = owner.start(async |api| charge(&api, 40).await);
    bank.reached().await;
    let charge_key = other.only_record().await.key();
    let mut exporter = world.api.pause_next(Moment::BeforeEffect);
    let exporting = owner.start(async |api| export_report(&api, "June").await);
    exporter.reached().await;

    world.clock.advance(HOUR);
    other.sees_renewal_of(charge_key).await;
    let retry = || other.step().scope(export_report(&world.api, "June"));
    assert_matches!(refusal(other.step().scope(charge(&world.api, 40)).await), Error::InFlight(_));
    assert_matches!(refusal(retry().await), Error::Unknown(_));

    exporter.open();
    assert_eq!((exporting.await??, retry().await?), (1, 1));
    bank.open();
    charging.await??;
    assert_eq!(world.api.effects(), ["export June", "charge 40"]);
    Ok(())
}

async fn a_second_success_is_audited_as_a_duplicate(world: World) -> Result<()> {
    let (sleeper, other) = (world.worker(), world.worker());
    let mut stall = world.api.pause_next(Moment::BeforeEffect);
    let late = sleeper.start(async |api| set_address(&api, "Dock 4").await);
    stall.reached().await;
    world.clock.advance(2 * LEASE);
    let retry = || other.step().scope(set_address(&world.api, "Dock 4"));
    assert_eq!(retry().await?, 1);

    stall.open();
    assert_eq!(late.await??, 2);
    assert_matches!(sleeper.warnings()[..], [Warning::Duplicate { .. }]);
    assert_eq!(
        events(&other, other.receipts()[0].key).await?,
        [Event::Claimed, Event::LeaseLost, Event::Resent, Event::Settled, Event::Duplicate]
    );
    assert_eq!(retry().await?, 1, "the first result stands");
    Ok(())
}

async fn a_slow_verify_is_not_asked_for_ever(world: World) -> Result<()> {
    let (worker, api, asked) = (world.impatient_worker(), &world.api, AtomicUsize::new(0));
    let call = async || {
        let outlasts_its_lease = |_: &Run| {
            world.clock.advance(2 * LEASE);
            let is_stuck = asked.fetch_add(1, Ordering::SeqCst) >= 100;
            Ok(if is_stuck { Verdict::CannotTell } else { Verdict::DidNot })
        };
        let call = worker.call(Key::business("slow", "O7")?).timeout(Duration::from_secs(5));
        call.verify_blocking(outlasts_its_lease).run(async || api.perform("slow").await).await
    };
    api.refuse_next(ToolError::TimedOut);
    assert!(call().await.is_err());
    let _ = call().await;
    assert_matches!(asked.load(Ordering::SeqCst), 1..=3);
    Ok(())
}

async fn a_late_grant_does_not_resend_outside_the_window(world: World) -> Result<()> {
    let lease = Duration::from_secs(2);
    let (worker, api) = (world.worker_with(options().lease(lease)), &world.api);
    api.honour_keys_for(DAY);
    let pay = || {
        let call = worker.call(Key::business("pay", "O7").unwrap()).provider_dedupes(DAY);
        call.run(async || api.perform_with_key("pay", idem::current()?.provider_key()).await)
    };
    api.lose_next_reply();
    assert!(pay().await.is_err());
    world.clock.advance(DAY - 2 * lease);
    let mut reply = worker.link.stall_reply();
    let stall = async {
        reply.reached().await;
        world.clock.advance(3 * lease);
        tokio::time::sleep(lease).await;
        reply.open();
    };
    let _ = tokio::join!(pay(), stall);
    assert_eq!(api.count(), 1);
    Ok(())
}
