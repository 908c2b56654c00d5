//! A result has been returned, and the ledger has yet to hear that it reached its client.

use idem::store::StoreErrorKind;
use idem::{Key, Replan, State};
use idem_core::host::Exchanges;

use crate::support::*;

on_every_store!(
    a_delivery_report_does_not_overtake_the_outcome,
    a_later_turn_does_not_attach_to_a_result_that_waits_to_be_recorded,
    a_delivered_result_does_not_block_the_next_request,
    a_late_cancellation_does_not_undo_another_requests_delivery,
);

/// Charges while the ledger goes away, and returns once the retries of the outcome have slowed.
async fn charge_into_an_outage(world: &World, worker: &Worker, step: &idem::Step) -> Result<()> {
    let mut gate = world.api.pause_next(Moment::AfterEffect);
    let outage = async {
        gate.reached().await;
        worker.link.fail(StoreErrorKind::Unavailable);
        gate.open();
    };
    tokio::join!(step.scope(charge(&world.api, 40)), outage).0?;
    let sent = worker.link.commands();
    until(async || worker.link.commands() >= sent + 6).await;
    worker.link.restore();
    Ok(())
}

async fn a_delivery_report_does_not_overtake_the_outcome(world: World) -> Result<()> {
    let worker = world.worker();
    let exchanges = Exchanges::new(worker.ledger.clone(), None);
    let first = exchanges.open("conversation-1")?;
    charge_into_an_outage(&world, &worker, first.step()).await?;
    first.delivered();
    until(async || worker.only_record().await.state() == State::Done).await;

    let second = exchanges.open("conversation-1")?;
    assert_eq!(second.step().scope(charge(&world.api, 40)).await?, 2);
    Ok(())
}

async fn a_later_turn_does_not_attach_to_a_result_that_waits_to_be_recorded(
    world: World,
) -> Result<()> {
    let worker = world.worker();
    let step = worker.step();
    charge_into_an_outage(&world, &worker, &step).await?;
    step.acknowledge();
    world.clock.advance(2 * LEASE);

    let _ = worker.attempt_at(2).step().scope(charge(&world.api, 40)).await;
    until(async || worker.all_records().await.iter().all(|it| !it.state().is_unresolved())).await;
    assert_eq!(shown(&worker.attempt_at(2), charge(&world.api, 40)).await?, 2);
    Ok(())
}

async fn a_delivered_result_does_not_block_the_next_request(world: World) -> Result<()> {
    let worker = world.worker();
    let exchanges = Exchanges::new(worker.ledger.clone(), Some("job-1".to_owned()));
    for memo in ["March", "April"] {
        let request = exchanges.open("conversation-1")?;
        let pay = worker.call(Key::step("pay", memo)?).replan(Replan::Block);
        request.step().scope(pay.run(async || world.api.perform(memo).await)).await?;
        request.delivered();
    }
    assert_eq!(world.api.effects(), ["March", "April"]);
    Ok(())
}

async fn a_late_cancellation_does_not_undo_another_requests_delivery(world: World) -> Result<()> {
    let exchanges = Exchanges::new(world.worker().ledger.clone(), None);
    let (first, retry) = (exchanges.open("conversation-1")?, exchanges.open("conversation-1")?);
    for request in [&first, &retry] {
        assert_eq!(request.step().scope(charge(&world.api, 40)).await?, 1);
    }
    first.delivered();
    retry.delivered();
    first.cancelled();
    assert_eq!(exchanges.open("conversation-1")?.step().scope(charge(&world.api, 40)).await?, 2);
    Ok(())
}
