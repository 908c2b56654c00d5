//! One call, made by several workers at once.

use std::sync::Arc;
use std::time::Duration;

use idem::store::{Clock, StoreErrorKind, SystemClock};
use idem::{Error, Event, Outcome, Resolution, State, Step, idempotent};
use tokio::sync::Barrier;
use tokio::task::{JoinHandle, JoinSet};

use crate::support::*;

on_every_store!(
    a_tool_that_blocks_for_ten_leases_keeps_its_claim,
    eight_workers_release_one_parcel,
    a_worker_that_saw_pending_cannot_take_over_a_finished_call,
    a_clock_that_jumps_forwards_permits_no_second_run,
    a_clock_that_jumps_backwards_permits_no_second_run,
    a_waiter_runs_the_call_if_its_owner_was_not_applied,
    a_worker_that_stalls_while_it_confirms_a_late_claim_does_not_run,
);

across_processes!(
    a_process_that_blocks_for_ten_leases_keeps_its_claim with slow_printer,
    eight_processes_release_one_parcel with courier,
);

const SHORT_LEASE: Duration = Duration::from_millis(60);

#[idempotent]
fn print_batch(#[idem(skip)] printer: &Service, batch: u32) -> ToolResult {
    printer.perform_blocking(format!("print {batch}"))
}

fn start_printing(step: Step, printer: &Service) -> JoinHandle<ToolResult> {
    let printer = printer.clone();
    tokio::task::spawn_blocking(move || step.scope_blocking(|| print_batch(&printer, 7)))
}

async fn a_tool_that_blocks_for_ten_leases_keeps_its_claim(world: World) -> Result<()> {
    let (first, second) = (world.worker_with(options().lease(SHORT_LEASE)), world.worker());
    let mut printer = world.api.pause_next(Moment::BeforeEffect);
    let printing = start_printing(first.step(), &world.api);
    printer.reached().await;
    let waiting = start_printing(second.step(), &world.api);
    second.is_waiting().await;

    let key = first.only_record().await.key();
    for _half_lease in 0..20 {
        world.clock.advance(SHORT_LEASE / 2);
        first.sees_renewal_of(key).await;
    }
    assert!(!waiting.is_finished());
    printer.open();

    assert_eq!((printing.await??, waiting.await??), (1, 1));
    assert_eq!(second.outcomes(), [Outcome::Replayed]);
    assert_eq!(events(&second, key).await?, [Event::Claimed, Event::Settled, Event::Replayed]);
    assert_eq!(world.api.effects(), ["print 7"]);
    Ok(())
}

async fn slow_printer(process: Process) -> Result<()> {
    let mut printer = process.api.pause_next(Moment::BeforeEffect);
    let printing = start_printing(process.step_with(options().lease(SHORT_LEASE))?, &process.api);
    printer.reached().await;
    process.wait_for_parent();
    printer.open();
    process.say(printing.await??);
    Ok(())
}

async fn a_process_that_blocks_for_ten_leases_keeps_its_claim(world: World) -> Result<()> {
    let mut first = world.spawn(());
    first.is_waiting().await;
    let (second, watcher) = (world.worker(), world.worker());
    let waiting = start_printing(second.step(), &world.api);
    second.is_waiting().await;

    // The waiter's clock follows the real one a renewal behind, so a busy machine lapses no lease.
    let key = watcher.only_record().await.key();
    let blocked_since = SystemClock.now();
    while world.clock.now().since(blocked_since).unwrap_or_default() < 10 * SHORT_LEASE {
        let now = SystemClock.now();
        watcher.sees_renewal_of(key).await;
        // A hosted ledger renews on this clock too, so no step may be as long as a lease.
        world.clock.advance(now.since(world.clock.now()).unwrap_or_default().min(SHORT_LEASE / 2));
    }
    assert!(!waiting.is_finished());
    first.release().await;

    assert_eq!((first.report::<usize>().await, waiting.await??), (1, 1));
    assert_eq!(second.outcomes(), [Outcome::Replayed]);
    assert_eq!(world.api.effects(), ["print 7"]);
    Ok(())
}

#[idempotent]
async fn release_parcel(#[idem(skip)] api: &Service, parcel: &str) -> ToolResult {
    api.perform(format!("release {parcel}")).await
}

type Report = (usize, Vec<Outcome>);

fn assert_one_ran_and_seven_replayed(world: &World, reports: &[Report]) {
    let count = |outcome| reports.iter().filter(|report| **report == (1, vec![outcome])).count();
    assert_eq!((count(Outcome::Ran), count(Outcome::Replayed)), (1, 7), "{reports:?}");
    assert_eq!(world.api.effects(), ["release P1"]);
}

async fn eight_workers_release_one_parcel(world: World) -> Result<()> {
    let barrier = Arc::new(Barrier::new(8));
    let mut couriers = JoinSet::new();
    for _ in 0..8 {
        let (step, api, barrier) = (world.worker().step(), world.api.clone(), barrier.clone());
        couriers.spawn(async move {
            barrier.wait().await;
            (step.scope(release_parcel(&api, "P1")).await.unwrap(), outcomes(&step))
        });
    }
    assert_one_ran_and_seven_replayed(&world, &couriers.join_all().await);
    Ok(())
}

/// Opens the ledger after the barrier, so that creating it is part of the race.
async fn courier(process: Process) -> Result<()> {
    process.wait_for_parent();
    let step = process.step()?;
    process.say((step.scope(release_parcel(&process.api, "P1")).await?, outcomes(&step)));
    Ok(())
}

async fn eight_processes_release_one_parcel(world: World) -> Result<()> {
    let mut couriers: Vec<_> = (0..8).map(|_| world.spawn(())).collect();
    for courier in &mut couriers {
        courier.is_waiting().await;
    }
    for courier in &mut couriers {
        courier.release().await;
    }
    let mut reports = Vec::new();
    for courier in couriers {
        reports.push(courier.report().await);
    }
    assert_one_ran_and_seven_replayed(&world, &reports);
    Ok(())
}

async fn a_worker_that_saw_pending_cannot_take_over_a_finished_call(world: World) -> Result<()> {
    let jumps = [("still", 0, 0), ("forwards", 3, 0), ("backwards", 0, 3)];
    for (order, hours_on, hours_back) in jumps {
        let (a, b) = (world.worker(), world.worker());
        let mut bank = world.api.pause_next(Moment::BeforeEffect);
        let first = a.start(async move |api| refund(&api, order, 400).await);
        bank.reached().await;
        let mut stale_reply = b.link.stall_reply();
        let second = b.start(async move |api| refund(&api, order, 400).await);
        stale_reply.reached().await;

        bank.open();
        let serial = first.await??;
        world.clock.advance(hours_on * HOUR);
        world.clock.rewind(hours_back * HOUR);
        stale_reply.open();

        assert_eq!(second.await??, serial);
        assert_eq!(b.outcomes(), [Outcome::Replayed]);
        let record = b.record(b.receipts()[0].key).await?.unwrap();
        assert_eq!((record.state(), record.runs()), (State::Done, 1));
    }
    assert_eq!(world.api.count(), jumps.len());
    Ok(())
}

/// What a second worker is told when the clock jumps while the first is running.
async fn refusal_after(world: &World, jump: impl FnOnce()) -> Result<Error> {
    let (a, b) = (world.worker(), world.impatient_worker());
    let mut bank = world.api.pause_next(Moment::BeforeEffect);
    let first = a.start(async |api| charge(&api, 40).await);
    bank.reached().await;
    jump();
    let error = refusal(b.step().scope(charge(&world.api, 40)).await);

    bank.open();
    assert_eq!(first.await??, 1);
    assert_eq!(b.step().scope(charge(&world.api, 40)).await?, 1);
    assert_eq!(b.only_record().await.state(), State::Done);
    assert_eq!(world.api.count(), 1);
    Ok(error)
}

async fn a_clock_that_jumps_forwards_permits_no_second_run(world: World) -> Result<()> {
    let error = refusal_after(&world, || world.clock.advance(3 * HOUR)).await?;
    assert_matches!(error, Error::Unknown(_));
    Ok(())
}

async fn a_clock_that_jumps_backwards_permits_no_second_run(world: World) -> Result<()> {
    let error = refusal_after(&world, || world.clock.rewind(3 * HOUR)).await?;
    assert_matches!(error, Error::InFlight(_) if error.is_retryable());
    Ok(())
}

async fn a_waiter_runs_the_call_if_its_owner_was_not_applied(world: World) -> Result<()> {
    let (a, b) = (world.worker(), world.worker());
    let mut claim = a.link.stall_reply();
    let first = a.start(async |api| charge(&api, 40).await);
    claim.reached().await;
    let second = b.start(async |api| charge(&api, 40).await);
    b.is_waiting().await;

    first.abort();
    assert!(first.await.is_err());
    claim.open();

    assert_eq!(second.await??, 1);
    assert_eq!(b.outcomes(), [Outcome::Ran]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_worker_that_stalls_while_it_confirms_a_late_claim_does_not_run(
    world: World,
) -> Result<()> {
    let lease = Duration::from_millis(300);
    let (a, b) = (world.worker_with(options().lease(lease)), world.worker());
    let mut claim = a.link.stall_reply();
    let first = a.start(async |api| charge(&api, 40).await);
    claim.reached().await;
    tokio::time::sleep(lease).await;
    let mut confirmation = a.link.stall_reply();
    claim.open();
    confirmation.reached().await;

    a.link.fail(StoreErrorKind::Unavailable);
    until(async || {
        world.clock.advance(HOUR);
        let given_up = b.only_record().await;
        b.resolve(&given_up, Resolution::NotApplied, "on-call", "no trace").await.is_ok()
    })
    .await;
    b.step().scope(charge(&world.api, 40)).await?;
    tokio::time::sleep(lease).await;
    a.link.restore();
    confirmation.open();

    assert_matches!(first.await?, Ok(1) | Err(ToolError::Idem(Error::Store(_))));
    assert_eq!(world.api.count(), 1);
    Ok(())
}
