//! A worker dies in the middle of a tool, and the call is retried long after.

use idem::{Error, Event, Resolution, Run, State, Verdict, idempotent};

use crate::support::*;

on_every_store!(
    a_crash_before_the_effect_is_recovered_by_verify,
    a_crash_after_the_effect_is_recovered_by_verify,
    a_crash_before_the_effect_is_resolved_by_an_operator,
    a_crash_after_the_effect_is_resolved_by_an_operator,
);

across_processes!(
    a_kill_before_the_effect_is_recovered_by_verify with teller,
    a_kill_after_the_effect_is_recovered_by_verify with teller,
    a_kill_before_the_effect_is_resolved_by_an_operator with teller,
    a_kill_after_the_effect_is_resolved_by_an_operator with teller,
);

struct Bank {
    api: Service,
    has_statements: bool,
}

#[idempotent(verify = find_withdrawal)]
async fn withdraw(#[idem(skip)] bank: &Bank, account: &str, cents: u64) -> ToolResult {
    let key = idem::current()?.provider_key();
    bank.api.perform_with_key(format!("withdraw {cents} from {account}"), key).await
}

async fn find_withdrawal(bank: &Bank, first: &Run) -> ToolResult<Verdict<usize>> {
    assert_eq!(first.arg::<String>("account")?, "A1");
    if !bank.has_statements {
        return Err(ToolError::TimedOut);
    }
    Ok(bank.api.look_up(&first.provider_key()))
}

async fn withdraw_500(api: Service, has_statements: bool) -> ToolResult {
    withdraw(&Bank { api, has_statements }, "A1", 500).await
}

async fn crash(world: &World, moment: Moment) -> Result<Worker> {
    let worker = world.worker();
    let mut bank = world.api.pause_next(moment);
    let task = worker.start(|api| withdraw_500(api, false));
    bank.reached().await;
    worker.crash(task).await;
    find_doubt(world, moment).await
}

async fn teller(process: Process) -> Result<()> {
    let mut bank = process.api.pause_next(process.role());
    tokio::spawn(process.step()?.scope(withdraw_500(process.api.clone(), false)));
    bank.reached().await;
    process.wait_for_parent();
    anyhow::bail!("the teller was meant to be killed")
}

async fn kill(world: &World, moment: Moment) -> Result<Worker> {
    let mut teller = world.spawn(moment);
    teller.is_waiting().await;
    teller.kill().await;
    find_doubt(world, moment).await
}

/// However long ago the owner died, that alone lets nothing run.
async fn find_doubt(world: &World, died: Moment) -> Result<Worker> {
    let worker = world.impatient_worker();
    assert_eq!(worker.only_record().await.state(), State::Pending);
    for _ in 0..2 {
        world.clock.advance(90 * DAY);
        worker.purge(|_| ()).await?;
        let error = refusal(worker.start(|api| withdraw_500(api, false)).await?);
        assert_matches!(error, Error::Unknown(doubt) if doubt.can_verify && error.is_retryable());
    }
    assert_eq!(world.api.count(), usize::from(died == Moment::AfterEffect));
    Ok(worker)
}

/// Retries twice, and checks which event the recovery left in the history.
async fn retry(world: &World, worker: &Worker, has_statements: bool, left: Event) -> Result<()> {
    for _ in 0..2 {
        assert_eq!(worker.start(|api| withdraw_500(api, has_statements)).await??, 1);
    }
    assert_eq!(world.api.effects(), ["withdraw 500 from A1"]);
    let record = worker.only_record().await;
    assert_eq!(record.state(), State::Done);
    let events = events(worker, record.key()).await?;
    assert!(events.contains(&Event::LeaseLost) && events.contains(&left), "{events:?}");
    Ok(())
}

async fn verify_and_run(world: &World, worker: Worker) -> Result<()> {
    let first_key = worker.only_record().await.provider_key();
    retry(world, &worker, true, Event::Resent).await?;
    assert_eq!(world.api.keys_received().last(), Some(&first_key));
    Ok(())
}

async fn resolve(world: &World, worker: Worker, resolution: Resolution) -> Result<()> {
    worker.resolve(&*worker.only_record().await, resolution, "on-call", "asked the bank").await?;
    retry(world, &worker, false, Event::Resolved).await
}

async fn a_crash_before_the_effect_is_recovered_by_verify(world: World) -> Result<()> {
    verify_and_run(&world, crash(&world, Moment::BeforeEffect).await?).await
}

async fn a_crash_after_the_effect_is_recovered_by_verify(world: World) -> Result<()> {
    retry(&world, &crash(&world, Moment::AfterEffect).await?, true, Event::Verified).await
}

async fn a_crash_before_the_effect_is_resolved_by_an_operator(world: World) -> Result<()> {
    resolve(&world, crash(&world, Moment::BeforeEffect).await?, Resolution::NotApplied).await
}

async fn a_crash_after_the_effect_is_resolved_by_an_operator(world: World) -> Result<()> {
    resolve(&world, crash(&world, Moment::AfterEffect).await?, Resolution::done(1)?).await
}

async fn a_kill_before_the_effect_is_recovered_by_verify(world: World) -> Result<()> {
    verify_and_run(&world, kill(&world, Moment::BeforeEffect).await?).await
}

async fn a_kill_after_the_effect_is_recovered_by_verify(world: World) -> Result<()> {
    retry(&world, &kill(&world, Moment::AfterEffect).await?, true, Event::Verified).await
}

async fn a_kill_before_the_effect_is_resolved_by_an_operator(world: World) -> Result<()> {
    resolve(&world, kill(&world, Moment::BeforeEffect).await?, Resolution::NotApplied).await
}

async fn a_kill_after_the_effect_is_resolved_by_an_operator(world: World) -> Result<()> {
    resolve(&world, kill(&world, Moment::AfterEffect).await?, Resolution::done(1)?).await
}
