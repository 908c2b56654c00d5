//! Doubt is cleared although no caller comes back.

use std::time::Duration;

use idem::{Event, Ledger, Reconciled, Run, State, Verdict, idempotent};

use crate::support::*;

on_every_store!(
    a_payout_that_nobody_retries_is_settled_by_its_verifier,
    a_payout_that_never_left_is_cleared_after_its_settle_and_not_run,
    a_record_that_cannot_be_told_is_asked_about_less_and_less,
    one_worker_at_a_time_asks_about_a_record,
    a_verifier_that_panics_or_ignores_its_run_settles_nothing,
    the_ledger_reconciles_by_itself,
    re_sends_that_are_turned_away_do_not_put_off_a_verdict,
);

async fn find(api: &Service, run: &Run) -> ToolResult<Verdict<usize>> {
    Ok(api.look_up(&run.provider_key()))
}

#[idempotent(verify = find, settle = "20m")]
async fn disburse(#[idem(skip)] api: &Service, #[idem(key)] id: &str) -> ToolResult {
    api.perform_with_key(id, idem::current()?.provider_key()).await
}

fn register(ledger: &Ledger, api: &Service) -> Result<()> {
    let api = api.clone();
    Ok(ledger.verifier("disburse", move |run| {
        let api = api.clone();
        async move { find(&api, &run).await }
    })?)
}

async fn lose_a_reply(world: &World, worker: &Worker) {
    world.api.lose_next_reply();
    assert!(worker.scope(disburse(&world.api, "P7")).await.is_err());
}

/// Settled, undecided, deferred and unverifiable.
async fn pass(worker: &Worker) -> Result<[u64; 4]> {
    let Reconciled { settled, undecided, deferred, unverifiable, .. } = worker.reconcile().await?;
    Ok([settled, undecided, deferred, unverifiable])
}

async fn a_payout_that_nobody_retries_is_settled_by_its_verifier(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    lose_a_reply(&world, &worker).await;
    assert_eq!(pass(&worker).await?, [0, 0, 0, 1]);
    register(&worker, api)?;
    assert_eq!([pass(&worker).await?, pass(&worker).await?], [[1, 0, 0, 0], [0; 4]]);
    let record = worker.only_record().await;
    assert_eq!(
        events(&worker, record.key()).await?,
        [Event::Claimed, Event::Settled, Event::Verified]
    );
    assert_eq!((worker.scope(disburse(api, "P7")).await?, api.count(), api.lookups()), (1, 1, 1));
    Ok(())
}

async fn a_payout_that_never_left_is_cleared_after_its_settle_and_not_run(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    register(&worker, api)?;
    api.refuse_next(ToolError::TimedOut);
    assert!(worker.scope(disburse(api, "P7")).await.is_err());
    world.clock.advance(Duration::from_mins(20) - Duration::from_secs(1));
    assert_eq!(pass(&worker).await?, [0, 1, 0, 0]);
    world.clock.advance(Duration::from_secs(1));
    assert_eq!(pass(&worker).await?, [1, 0, 0, 0]);
    assert_eq!((worker.only_record().await.state(), api.count()), (State::NotApplied, 0));
    Ok(())
}

async fn a_record_that_cannot_be_told_is_asked_about_less_and_less(world: World) -> Result<()> {
    let worker = world.worker();
    lose_a_reply(&world, &worker).await;
    worker
        .verifier("disburse", async |_| ToolResult::<Verdict<usize>>::Err(ToolError::TimedOut))?;
    for seconds in [30, 60, 120, 240, 480, 960, 1920, 3600, 3600] {
        assert_eq!(pass(&worker).await?, [0, 1, 0, 0]);
        world.clock.advance(Duration::from_secs(seconds - 1));
        assert_eq!(pass(&worker).await?, [0, 0, 1, 0]);
        world.clock.advance(Duration::from_secs(1));
    }
    Ok(())
}

async fn one_worker_at_a_time_asks_about_a_record(world: World) -> Result<()> {
    let (first, second, api) = (world.worker(), world.worker(), &world.api);
    lose_a_reply(&world, &first).await;
    register(&second, api)?;
    let (mut slow, theirs) = (api.pause_then_refuse_next(ToolError::TimedOut), api.clone());
    first.verifier("disburse", move |run| {
        let api = theirs.clone();
        async move {
            assert!(api.perform("wait").await.is_err());
            find(&api, &run).await
        }
    })?;
    let meanwhile = async {
        slow.reached().await;
        world.clock.advance(Duration::from_mins(1));
        let seen = pass(&second).await;
        slow.open();
        seen
    };
    let (ours, theirs) = tokio::join!(pass(&first), meanwhile);
    assert_eq!(([ours?, theirs?], api.lookups()), ([[1, 0, 0, 0], [0, 0, 1, 0]], 1));
    Ok(())
}

async fn a_verifier_that_panics_or_ignores_its_run_settles_nothing(world: World) -> Result<()> {
    let worker = world.worker();
    lose_a_reply(&world, &worker).await;
    world.clock.advance(HOUR);
    worker.verifier("disburse", async |_| -> ToolResult<Verdict<usize>> {
        panic!("a fault in the verifier")
    })?;
    assert_eq!(pass(&worker).await?, [0, 1, 0, 0]);
    world.clock.advance(HOUR);
    worker.verifier("disburse", async |_| ToolResult::<Verdict<usize>>::Ok(Verdict::DidNot))?;
    assert_eq!(pass(&worker).await?, [0, 1, 0, 0]);
    Ok(())
}

async fn the_ledger_reconciles_by_itself(world: World) -> Result<()> {
    let worker = world.worker_with(options().sweep_every(Some(Duration::from_millis(10))));
    lose_a_reply(&world, &worker).await;
    register(&worker, &world.api)?;
    until(async || worker.only_record().await.state() == State::Done).await;
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn re_sends_that_are_turned_away_do_not_put_off_a_verdict(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    register(&worker, api)?;
    for error in [ToolError::TimedOut, ToolError::RateLimited, ToolError::RateLimited] {
        world.clock.advance(SETTLE / 2);
        api.refuse_next(error);
        let call = worker
            .call(idem::Key::business("disburse", "P7")?)
            .provider_dedupes(DAY)
            .classify(sort_error);
        assert!(
            call.run(async || api.perform_with_key("P7", idem::current()?.provider_key()).await)
                .await
                .is_err()
        );
    }
    assert_eq!(pass(&worker).await?, [1, 0, 0, 0]);
    Ok(())
}
