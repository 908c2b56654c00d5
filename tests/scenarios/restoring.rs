//! A ledger is put back from a backup, and has forgotten the calls since.

use std::time::Duration;

use idem::store::{Clock, Refusal};
use idem::{Error, Event, Key, Ledger, Run, Verdict, idempotent};

use crate::support::*;

on_every_store!(
    a_call_with_no_record_is_refused_and_writes_nothing_until_the_mark_is_lifted,
    a_record_that_had_not_run_by_the_backup_proves_nothing_either,
    verify_finds_a_forgotten_call_and_clears_a_new_one,
    a_provider_key_covers_a_forgotten_call_only_inside_its_window,
    a_call_whose_salt_is_lost_is_not_covered,
);

/// The ledger as it was before the restore, which gives the same keys.
fn lost(world: &World) -> Ledger {
    idem::open("memory:").unwrap().namespace(&world.namespace).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: ToolResult<T>) {
    let error = refusal(result);
    assert_matches!(error, Error::Store(it) if it.refusal() == Some(Refusal::Restored));
    assert!(error.is_retryable());
    assert_mentions(error, &["idem restore --lift"]);
}

async fn a_call_with_no_record_is_refused_and_writes_nothing_until_the_mark_is_lifted(
    world: World,
) -> Result<()> {
    let worker = world.worker();
    let tenant = worker.namespace("another")?;
    worker.scope(refund(&world.api, "O1", 400)).await?;
    let mark = world.worker().mark_restored(None).await?;
    assert_eq!(tenant.restored().await?, Some(mark));

    let before = world.as_stored().await;
    assert_refused(worker.scope(refund(&world.api, "O2", 400)).await);
    assert_refused(worker.step().scope(charge(&world.api, 400)).await);
    assert_refused(worker.scope(idem::again("ticket-7", refund(&world.api, "O1", 400))).await);
    assert_refused(tenant.scope(refund(&world.api, "O1", 400)).await);
    assert_eq!(world.as_stored().await, before);
    assert_eq!(worker.scope(refund(&world.api, "O1", 400)).await?, 1);

    world.worker().lift_restored().await?;
    assert_eq!(
        (worker.scope(refund(&world.api, "O2", 400)).await?, worker.restored().await?),
        (2, None)
    );
    Ok(())
}

async fn a_record_that_had_not_run_by_the_backup_proves_nothing_either(world: World) -> Result<()> {
    let worker = world.worker();
    for (error, memo) in [(ToolError::RateLimited, "March"), (ToolError::Refused, "April")] {
        world.api.refuse_next(error);
        assert!(worker.step().scope(pay_rent(&world.api, memo)).await.is_err());
    }
    let wire = || {
        worker
            .call(Key::business("wire", 1).unwrap())
            .approval(true)
            .run(async || world.api.perform("wire").await)
    };
    let Error::AwaitingApproval(asked) = refusal(wire().await) else { panic!() };
    world.clock.advance(HOUR);
    worker.mark_restored(None).await?;

    worker.approve(&asked, "on-call", "once more").await?;
    assert_refused(wire().await);
    assert_refused(worker.step().scope(pay_rent(&world.api, "March")).await);
    assert_refused(worker.attempt_at(2).step().scope(pay_rent(&world.api, "April")).await);
    assert_eq!(world.api.count(), 0);
    Ok(())
}

#[idempotent(verify = find_payout)]
async fn checked_payout(
    #[idem(skip)] api: &Service,
    payee: &str,
    #[idem(ignore, secret)] _token: &str,
) -> ToolResult {
    let key = idem::current()?.provider_key();
    idem::part("send", async || api.perform_with_key(payee, key).await).await
}

async fn find_payout(api: &Service, first: &Run) -> ToolResult<Verdict<usize>> {
    Ok(api.look_up(&first.provider_key()))
}

async fn verify_finds_a_forgotten_call_and_clears_a_new_one(world: World) -> Result<()> {
    let worker = world.impatient_worker();
    let pay = async |ledger: &Ledger, payee| {
        ledger.turn(payee, "1")?.step().scope(checked_payout(&world.api, payee, "t")).await
    };
    pay(&lost(&world), "ada").await?;
    worker.mark_restored(None).await?;

    assert_eq!(pay(&worker, "ada").await?, 1);
    let key = worker.only_record().await.key();
    assert_eq!(events(&worker, key).await?[..2], [Event::Restored, Event::Verified]);
    // A request from just before the restore could still land.
    assert_matches!(refusal(pay(&worker, "bob").await), Error::Unknown(it) if it.ask_again_in == Some(SETTLE));
    world.clock.advance(SETTLE);
    assert_eq!(
        [pay(&worker, "bob").await?, pay(&worker, "cy").await?, pay(&worker, "cy").await?],
        [2, 3, 3]
    );
    Ok(())
}

#[idempotent(provider_dedupes = "1d", classify = sort_error)]
async fn keyed_payout(#[idem(skip)] api: &Service, #[idem(key)] payee: &str) -> ToolResult {
    api.perform_with_key(payee, idem::current()?.provider_key()).await
}

async fn a_provider_key_covers_a_forgotten_call_only_inside_its_window(world: World) -> Result<()> {
    let (worker, taken_at) = (world.worker(), world.clock.now());
    world.api.honour_keys_for(DAY);
    for payee in ["ada", "bob"] {
        lost(&world).scope(keyed_payout(&world.api, payee)).await?;
    }
    world.clock.advance(HOUR);
    worker.mark_restored(Some(taken_at)).await?;

    // This must not change the key that the lost run had.
    world.api.refuse_next(ToolError::RateLimited);
    assert!(worker.scope(keyed_payout(&world.api, "ada")).await.is_err());
    assert_eq!(worker.scope(keyed_payout(&world.api, "ada")).await?, 1);
    assert_eq!(worker.scope(keyed_payout(&world.api, "cy")).await?, 3);

    world.clock.advance(DAY - HOUR);
    assert_refused(worker.scope(keyed_payout(&world.api, "bob")).await);
    worker.mark_restored(Some(world.clock.now())).await?;
    assert_refused(worker.scope(keyed_payout(&world.api, "bob")).await);
    assert_eq!(world.api.count(), 3);
    Ok(())
}

#[idempotent(provider_dedupes = "1d")]
async fn cash_voucher(#[idem(skip)] api: &Service, #[idem(key, secret)] code: &str) -> ToolResult {
    api.perform_with_key(format!("{} digits", code.len()), idem::current()?.provider_key()).await
}

async fn a_call_whose_salt_is_lost_is_not_covered(world: World) -> Result<()> {
    let (worker, taken_at) = (world.worker(), world.clock.now());
    world.api.honour_keys_for(DAY);
    lost(&world).scope(cash_voucher(&world.api, "4711")).await?;
    world.clock.advance(Duration::from_secs(1));
    worker.mark_restored(Some(taken_at)).await?;
    assert_refused(worker.scope(cash_voucher(&world.api, "4711")).await);
    Ok(())
}
