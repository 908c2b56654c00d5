//! What expires, what never does, and settings that would outlast a record.

use std::time::Duration;

use idem::store::{MemoryStore, StoreErrorKind};
use idem::{Error, Key, Ledger, Options, Query, Resolution, State, Warning, idempotent};

use crate::support::*;

on_every_store!(
    an_old_checkout_resumes_and_an_old_business_key_does_not_run_again,
    a_ledger_that_makes_no_calls_sweeps_in_batches,
    the_sweeper_leaves_running_calls_and_calls_in_doubt,
    the_sweeper_outlasts_an_outage,
    an_attachment_and_its_lost_call_expire_together,
    a_record_is_kept_for_the_whole_period_and_no_longer,
    a_tombstone_keeps_the_outcome_and_nothing_else,
    a_key_that_was_not_applied_leaves_no_tombstone,
    a_provider_window_past_the_retention_stops_the_call,
);

const RETENTION: Duration = Duration::from_hours(30 * 24);

fn sweeper(world: &World) -> Worker {
    world.worker_with(options().sweep_every(Some(Duration::from_millis(10))))
}

/// Lets the retention period pass, and waits for a background sweep to finish.
async fn sweep_later(world: &World) {
    world.clock.advance(RETENTION + DAY);
    let sweeper = sweeper(world);
    until(async || sweeper.link.commands() >= 2).await;
    assert_matches!(sweeper.warnings()[..], []);
}

async fn tools_left(world: &World) -> Vec<String> {
    let records = world.worker().all_records().await;
    records.iter().rev().map(|record| record.tool().to_owned()).collect()
}

#[idempotent(resumable)]
async fn place_order(
    #[idem(skip)] api: Service,
    #[idem(skip)] before_email: impl Future<Output = ()>,
    #[idem(key)] order: &str,
) -> ToolResult {
    for effect in ["create", "charge"] {
        idem::part(effect, async || api.perform(effect).await).await?;
    }
    before_email.await;
    idem::part("email", async || api.perform("email").await).await
}

async fn an_old_checkout_resumes_and_an_old_business_key_does_not_run_again(
    world: World,
) -> Result<()> {
    let (dying, (charged, has_charged)) = (world.worker(), tokio::sync::oneshot::channel());
    let stall = async {
        charged.send(()).unwrap();
        std::future::pending().await
    };
    let task = dying.start(|api| place_order(api, stall, "O7"));
    has_charged.await?;
    dying.crash(task).await;
    let retry = || world.worker().step().scope(place_order(world.api.clone(), async {}, "O7"));

    for _ in 0..2 {
        sweep_later(&world).await;
        assert_eq!(tools_left(&world).await.len(), 3, "a parent in doubt keeps its parts");
    }
    assert_eq!(retry().await?, 3);
    world.clock.advance(RETENTION - HOUR);
    world.worker().purge(|_| ()).await?;
    assert_eq!(tools_left(&world).await.len(), 4, "so does an unexpired parent");

    sweep_later(&world).await;
    assert_eq!(tools_left(&world).await, ["place_order"]);
    assert_matches!(refusal(retry().await), Error::ResultUnavailable(_));
    assert_eq!(world.api.effects(), ["create", "charge", "email"]);
    Ok(())
}

async fn a_ledger_that_makes_no_calls_sweeps_in_batches(world: World) -> Result<()> {
    let worker = world.worker();
    for step in 0..250 {
        let key = Key::derive("conversation-1", step, "ping", ())?;
        worker.call(key).run(async || ToolResult::Ok(())).await?;
    }
    let sweeper = sweeper(&world);
    let mut first = sweeper.link.stall_command();
    first.reached().await;
    world.clock.advance(RETENTION);
    let mut second = sweeper.link.stall_command();
    first.open();
    second.reached().await;
    let mut everything = Query::default();
    everything.limit = Some(250);
    // A store that applies each command twice has removed two batches.
    assert_matches!(worker.records(everything).await?.items.len(), 150 | 50);

    assert_eq!(worker.step().scope(charge(&world.api, 40)).await?, 1, "callers go in between");
    second.open();
    until(async || tools_left(&world).await == ["charge"]).await;
    Ok(())
}

async fn the_sweeper_leaves_running_calls_and_calls_in_doubt(world: World) -> Result<()> {
    let worker = world.worker();
    worker.step().scope(pay_rent(&world.api, "March")).await?;
    world.api.lose_next_reply();
    assert!(worker.step().scope(charge(&world.api, 40)).await.is_err());
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let running = worker.start(async |api| refund(&api, "O7", 400).await);
    bank.reached().await;

    sweep_later(&world).await;
    assert_eq!(tools_left(&world).await, ["charge", "refund"]);
    assert_matches!(refusal(worker.step().scope(charge(&world.api, 40)).await), Error::Unknown(_));
    bank.open();
    assert_eq!((running.await??, worker.scope(refund(&world.api, "O7", 400)).await?), (3, 3));
    Ok(())
}

async fn the_sweeper_outlasts_an_outage(world: World) -> Result<()> {
    world.worker().step().scope(charge(&world.api, 40)).await?;
    let sweeper = sweeper(&world);
    sweeper.link.fail(StoreErrorKind::Unavailable);
    until(async || matches!(sweeper.warnings()[..], [Warning::Background { .. }, ..])).await;
    world.clock.advance(RETENTION);
    sweeper.link.restore();
    until(async || tools_left(&world).await.is_empty()).await;
    Ok(())
}

async fn an_attachment_and_its_lost_call_expire_together(world: World) -> Result<()> {
    let worker = world.worker();
    let charge_in = |turn| worker.attempt_at(turn).step().scope(charge(&world.api, 40));
    world.api.lose_next_reply();
    assert!(charge_in(1).await.is_err());
    assert_matches!(refusal(charge_in(2).await), Error::Unknown(_));

    sweep_later(&world).await;
    worker.resolve_doubt("charge", Resolution::done(1)?).await?;
    assert_eq!(charge_in(1).await?, 1);
    world.clock.advance(RETENTION - HOUR);
    worker.purge(|_| ()).await?;
    assert_eq!((charge_in(2).await?, world.api.count()), (1, 1));

    sweep_later(&world).await;
    assert!(tools_left(&world).await.is_empty());
    Ok(())
}

async fn a_record_is_kept_for_the_whole_period_and_no_longer(world: World) -> Result<()> {
    let worker = world.worker_with(options().retention(DAY));
    worker.step().scope(charge(&world.api, 40)).await?;
    let key = worker.only_record().await.key();
    world.clock.advance(DAY - Duration::from_millis(1));
    let hasty = world.worker_with(options().retention(HOUR));
    hasty.purge(|_| ()).await?;
    assert!(worker.record(key).await?.is_some(), "the writer's retention counts");

    world.clock.advance(Duration::from_millis(1));
    worker.purge(|_| ()).await?;
    assert_eq!((worker.record(key).await?, events(&worker, key).await?), (None, vec![]));
    Ok(())
}

async fn a_tombstone_keeps_the_outcome_and_nothing_else(world: World) -> Result<()> {
    let worker = world.worker();
    let void = || {
        let key = Key::business("void", "order-eight").unwrap();
        worker.call(key).classify(sort_error).run(async || world.api.perform("void").await)
    };
    worker.step().scope(refund(&world.api, "order-seven", 400)).await?;
    world.api.refuse_next(ToolError::Declined);
    assert!(void().await.is_err());

    sweep_later(&world).await;
    sweep_later(&world).await;
    let records = worker.all_records().await;
    assert_matches!(records[..], [failed, done]
        if (failed.state(), done.state()) == (State::Failed, State::Done));
    for record in records {
        assert!(record.is_tombstone() && record.result().is_none());
        assert_eq!(events(&worker, record.key()).await?, []);
        let stored = record.encode()?;
        assert!(!["order-", "conversation-1", "declined"].iter().any(|text| stored.contains(text)));
    }
    let repeat = |cents| worker.scope(refund(&world.api, "order-seven", cents));
    assert_mentions(refusal(repeat(400).await), &["already took effect", "has expired"]);
    assert_matches!(refusal(repeat(500).await), Error::Conflict(_));
    assert_matches!(refusal(void().await), Error::Failed(_));
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_key_that_was_not_applied_leaves_no_tombstone(world: World) -> Result<()> {
    let worker = world.worker();
    world.api.refuse_next(ToolError::TimedOut);
    assert!(worker.scope(refund(&world.api, "O7", 400)).await.is_err());
    worker.resolve_doubt("refund", Resolution::NotApplied).await?;
    sweep_later(&world).await;
    assert!(tools_left(&world).await.is_empty());
    assert_eq!(worker.scope(refund(&world.api, "O7", 400)).await?, 1);
    Ok(())
}

#[idempotent(provider_dedupes = "48h")]
async fn pay_out(#[idem(skip)] api: &Service, #[idem(key)] seller: &str) -> ToolResult {
    api.perform(format!("pay {seller}")).await
}

async fn a_provider_window_past_the_retention_stops_the_call(world: World) -> Result<()> {
    let pay = |days| world.worker_with(options().retention(days)).scope(pay_out(&world.api, "S1"));
    assert_mentions(refusal(pay(DAY).await), &["`provider_dedupes`", "retention"]);
    assert_eq!(world.api.count(), 0);
    assert_eq!(pay(2 * DAY).await?, 1);
    Ok(())
}

#[test]
fn settings_that_outlast_the_retention_are_refused_at_opening() {
    let settings = [
        ("`lease`", Options::lease as fn(_, _) -> _),
        ("`wait`", Options::wait),
        ("`settle`", Options::settle),
        ("`timeout`", Options::timeout),
    ];
    for (name, set) in settings {
        let open = |span| Ledger::new(MemoryStore::new(), set(options().retention(DAY), span));
        assert!(open(DAY).is_ok());
        assert_mentions(open(DAY + HOUR).unwrap_err(), &[name, "lengthen the retention"]);
    }
}

#[test]
fn background_work_with_no_rest_is_refused_at_opening() {
    let never = Some(Duration::ZERO);
    for options in [options().sweep_every(never), options().gauges_every(never)] {
        assert_mentions(Ledger::new(MemoryStore::new(), options).unwrap_err(), &["at least"]);
    }
}
