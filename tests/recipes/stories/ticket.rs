//! A ticket in a tracker that can only be searched.

use anyhow::Result;
use idem::Error;

use crate::fakes::server::Mishap;
use crate::fakes::tracker::Tracker;
use crate::page::ticket::{at_start_up, open_ticket};
use crate::world::{DAY, HOUR, Worker, World, refusal, status};

async fn start() -> World<Tracker> {
    let world = World::new().await;
    at_start_up(&world.worker.ledger, world.worker.api.clone()).unwrap();
    world
}

async fn open(worker: &Worker, queue: &str) -> Result<String> {
    worker.in_turn(1, open_ticket(&worker.api, "O7", queue, "It never came")).await
}

async fn after(mishap: Mishap, queue: &str) -> World<Tracker> {
    let world = start().await;
    world.server.plan(mishap);
    assert_eq!(status(open(&world.worker, queue).await), None);
    world
}

#[tokio::test]
async fn a_retry_waits_for_the_index_and_finds_the_ticket() -> Result<()> {
    let world = after(Mishap::LoseReply, "support").await;
    world.clock.advance(HOUR / 2);
    let Error::Unknown(doubt) = refusal(open(&world.worker, "support").await) else { panic!() };
    assert_eq!(doubt.ask_again_in, Some(HOUR * 3 / 2));
    world.clock.advance(HOUR / 2);
    for _delivery in 0..2 {
        assert_eq!(open(&world.worker, "support").await?, "ticket_1");
    }
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

#[tokio::test]
async fn the_verifier_finds_a_ticket_that_lands_late() -> Result<()> {
    let world = after(Mishap::LandLate, "support").await;
    world.reconcile_after(HOUR / 2).await;
    world.server.land();
    world.reconcile_after(HOUR * 3 / 4).await;
    assert_eq!(world.effects_and_doubts().await, (1, 1));
    world.reconcile_after(HOUR / 4).await;
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    assert_eq!(open(&world.worker, "support").await?, "ticket_1");
    Ok(())
}

#[tokio::test]
async fn the_verifier_clears_a_lost_request_or_refusal_and_sends_nothing() -> Result<()> {
    for (mishap, queue) in [(Mishap::LoseRequest, "support"), (Mishap::LoseReply, "sport")] {
        let world = after(mishap, queue).await;
        let Worker { api, .. } = &world.worker;
        world.worker.in_turn(1, open_ticket(api, "O8", "support", "It never came")).await?;
        world.reconcile_after(2 * HOUR).await;
        assert_eq!(world.effects_and_doubts().await, (1, 0));
        assert_eq!(open(&world.worker, "support").await?, "ticket_2");
    }
    Ok(())
}

#[tokio::test]
async fn a_search_that_fails_proves_nothing() {
    let world = after(Mishap::LoseReply, "support").await;
    world.server.service().is_search_down = true;
    world.reconcile_after(DAY).await;
    assert!(matches!(refusal(open(&world.worker, "support").await), Error::Unknown(_)));
    world.server.service().is_search_down = false;
    world.reconcile_after(HOUR).await;
    assert_eq!(world.effects_and_doubts().await, (1, 0));
}

#[tokio::test]
async fn a_refused_ticket_can_be_corrected_at_once() -> Result<()> {
    let world = start().await;
    assert_eq!(status(open(&world.worker, "sport").await), Some(422));
    open(&world.worker, "support").await?;
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_killed_worker_opens_one_ticket() -> Result<()> {
    if let Some(worker) = Worker::doomed() {
        return open(&worker, "support").await.map(drop);
    }
    let world = start().await;
    world.kill_after_the_effect("ticket::a_killed_worker_opens_one_ticket").await;
    assert!(matches!(refusal(open(&world.worker, "support").await), Error::Unknown(_)));
    world.reconcile_after(HOUR).await;
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    assert_eq!(open(&world.worker, "support").await?, "ticket_1");
    Ok(())
}
