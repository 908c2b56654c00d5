//! The ledger fails, or cannot keep a result. Before the effect that stops the tool; after it, the
//! caller still gets the value.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use idem::limits::MAX_JSON_BYTES;
use idem::store::{SqliteStore, StoreErrorKind};
use idem::{Error, Key, Ledger, Observer, Receipt, State, Warning, idempotent};
use serde::{Deserialize, Serialize, Serializer};

use crate::support::*;

on_every_store!(
    a_ledger_that_fails_before_the_claim_runs_nothing,
    a_ledger_that_fails_after_the_effect_records_it_later,
    a_result_that_does_not_serialise_still_reaches_its_caller,
    a_result_that_is_too_big_still_reaches_its_caller,
    a_result_whose_type_has_changed_is_unavailable,
    an_observer_that_panics_hides_no_value_and_stops_no_write,
    a_ledger_in_a_thread_local_closes_with_its_thread,
);

mod a_write_lock_held_before_the_claim_runs_nothing {
    on_store!(sqlite, a_write_lock_held_before_the_claim_runs_nothing with lock_holder);
}

mod a_write_lock_held_after_the_effect_only_delays_the_record {
    on_store!(sqlite, a_write_lock_held_after_the_effect_only_delays_the_record with lock_holder);
}

/// Calls during an outage, and again once `recover` has ended it.
async fn claim_during_outage(
    world: &World,
    worker: &Worker,
    recover: impl Future<Output = ()>,
) -> Result<()> {
    let step = worker.step();
    let error = refusal(step.scope(charge(&world.api, 40)).await);
    assert_matches!(error, Error::Store(_) if error.is_retryable());
    assert_eq!(world.api.count(), 0);

    recover.await;
    assert_eq!(step.scope(charge(&world.api, 40)).await?, 1);
    Ok(())
}

/// Starts an outage with `fail` just after the effect, and ends it with `recover`.
async fn record_during_outage<T>(
    world: &World,
    worker: &Worker,
    fail: impl Future<Output = T>,
    recover: impl AsyncFnOnce(T),
) -> Result<()> {
    let other = world.worker();
    let mut bank = world.api.pause_next(Moment::AfterEffect);
    let charging = worker.start(async |api| charge(&api, 40).await);
    bank.reached().await;
    let outage = fail.await;
    bank.open();

    assert_eq!(charging.await??, 1);
    assert_matches!(worker.warnings()[..], [Warning::NotRecorded { .. }, ..]);
    assert_eq!(other.only_record().await.state(), State::Pending);

    recover(outage).await;
    assert_eq!(other.step().scope(charge(&world.api, 40)).await?, 1);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_ledger_that_fails_before_the_claim_runs_nothing(world: World) -> Result<()> {
    let worker = world.worker();
    worker.link.fail(StoreErrorKind::Unavailable);
    claim_during_outage(&world, &worker, async { worker.link.restore() }).await
}

async fn a_ledger_that_fails_after_the_effect_records_it_later(world: World) -> Result<()> {
    let worker = world.worker();
    let fail = async { worker.link.fail(StoreErrorKind::Full) };
    record_during_outage(&world, &worker, fail, async |()| worker.link.restore()).await
}

async fn lock_holder(process: Process) -> Result<()> {
    let connection = rusqlite::Connection::open(process.location())?;
    connection.execute_batch("BEGIN IMMEDIATE")?;
    process.wait_for_parent();
    anyhow::bail!("the holder of the lock was meant to be killed")
}

async fn hold_write_lock(world: &World) -> Child {
    let mut holder = world.spawn(());
    holder.is_waiting().await;
    holder
}

fn worker_that_soon_gives_up(world: &World) -> Result<Worker> {
    let store = SqliteStore::builder(world.location())
        .clock(world.clock.clone())
        .busy_timeout(Duration::from_millis(50));
    Ok(world.worker_on(Arc::new(store.open()?), options()))
}

async fn a_write_lock_held_before_the_claim_runs_nothing(world: World) -> Result<()> {
    let worker = worker_that_soon_gives_up(&world)?;
    let holder = hold_write_lock(&world).await;
    claim_during_outage(&world, &worker, holder.kill()).await
}

async fn a_write_lock_held_after_the_effect_only_delays_the_record(world: World) -> Result<()> {
    let worker = worker_that_soon_gives_up(&world)?;
    record_during_outage(&world, &worker, hold_write_lock(&world), Child::kill).await
}

#[derive(Debug, PartialEq, Deserialize)]
struct Session(usize);

impl Serialize for Session {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom("a session cannot be stored"))
    }
}

#[idempotent]
async fn start_session(#[idem(skip)] api: &Service) -> ToolResult<Session> {
    api.perform("start session").await.map(Session)
}

#[idempotent]
async fn render_archive(#[idem(skip)] api: &Service) -> ToolResult<String> {
    api.perform("render archive").await?;
    Ok("x".repeat(MAX_JSON_BYTES + 1))
}

fn assert_done_without_result(world: &World, retry: Error, why: &str) {
    assert_matches!(retry, Error::ResultUnavailable(detail) if detail.record.state() == State::Done);
    assert_mentions(retry, &["already took effect", why]);
    assert_eq!(world.api.count(), 1);
}

async fn a_result_that_does_not_serialise_still_reaches_its_caller(world: World) -> Result<()> {
    let worker = world.worker();
    let call = || worker.step().scope(start_session(&world.api));
    assert_eq!(call().await?, Session(1));
    assert_matches!(worker.warnings()[..], [Warning::ResultNotStored { .. }]);
    assert_done_without_result(&world, refusal(call().await), "was not stored");
    Ok(())
}

async fn a_result_that_is_too_big_still_reaches_its_caller(world: World) -> Result<()> {
    let worker = world.worker();
    let length = async || worker.step().scope(render_archive(&world.api)).await.map(|a| a.len());
    assert_eq!(length().await?, MAX_JSON_BYTES + 1);
    assert_matches!(worker.warnings()[..], [Warning::ResultNotStored { .. }]);
    assert_done_without_result(&world, refusal(length().await), "was not stored");
    Ok(())
}

async fn a_result_whose_type_has_changed_is_unavailable(world: World) -> Result<()> {
    let (worker, key) = (world.worker(), Key::business("create_invoice", "c1:June")?);
    let old_release = idem::run(key.clone(), async || world.api.perform("invoice").await);
    assert_eq!(worker.scope(old_release).await?, 1);

    let new_release =
        idem::run(key, async || Ok(format!("INV-{}", world.api.perform("invoice").await?)));
    let retry = refusal(worker.scope(new_release).await);
    assert_done_without_result(&world, retry, "no longer decodes");
    Ok(())
}

async fn an_observer_that_panics_hides_no_value_and_stops_no_write(world: World) -> Result<()> {
    struct Faulty;
    impl Observer for Faulty {
        fn receipt(&self, _: &Receipt) {
            panic!("the observer's own bug")
        }

        fn warning(&self, _: &Warning) {
            panic!("the observer's own bug")
        }
    }

    let worker = world.worker();
    let ledger = Ledger::new(Arc::clone(&worker.link), options().observer(Faulty))?;
    let ledger = ledger.namespace(&world.namespace)?;
    let call = ledger.call(Key::business("pay", "O7")?).run(async || {
        worker.link.fail(StoreErrorKind::Unavailable);
        world.api.perform("pay").await
    });
    assert_eq!(call.await?.value, 1);
    ledger.flush().await;
    worker.link.restore();
    until(async || worker.only_record().await.state() == State::Done).await;
    Ok(())
}

async fn a_ledger_in_a_thread_local_closes_with_its_thread(world: World) -> Result<()> {
    thread_local!(static LEDGER: OnceCell<Ledger> = const { OnceCell::new() });
    let own = world.worker().ledger;
    let pay_twice = move || {
        LEDGER.with(|kept| {
            let ledger = kept.get_or_init(|| own);
            let pay = || ledger.call(Key::business("pay", "O7")?).run_blocking(|| anyhow::Ok(1));
            pay().and_then(|_| pay())
        })
    };
    assert!(std::thread::spawn(pay_twice).join().unwrap()?.replayed);
    let reader = world.worker();
    until(async || reader.only_record().await.replays() == 1).await;
    Ok(())
}
