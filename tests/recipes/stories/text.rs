//! A text through a gateway that takes no key and cannot be asked.

use anyhow::Result;
use idem::{Error, Resolution};

use crate::fakes::gateway::Gateway;
use crate::fakes::server::Mishap;
use crate::page::text::text_on_dispatch;
use crate::world::{DAY, Worker, World, refusal, status};

const PHONE: &str = "+12025550100";

async fn text(worker: &Worker, to: &str) -> Result<String> {
    worker.in_turn(1, text_on_dispatch(&worker.api, "O7", to, "On its way")).await
}

/// Nothing is sent until a person says what `found`, and then there is one text.
async fn ask_a_person(world: &World<Gateway>, found: Resolution) -> Result<()> {
    world.reconcile_after(DAY).await;
    assert!(matches!(refusal(text(&world.worker, PHONE).await), Error::Unknown(_)));
    assert_eq!(world.server.writes(), 1);
    let record = &world.worker.in_doubt().await[0];
    world.worker.ledger.resolve(record, found, "on-call", "read the gateway's log").await?;
    assert_eq!(text(&world.worker, PHONE).await?, "text_1");
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_request_with_no_answer_waits_for_a_person() -> Result<()> {
    for (mishap, found) in [
        (Mishap::LoseRequest, Resolution::NotApplied),
        (Mishap::LoseReply, Resolution::done("text_1")?),
        (Mishap::LandLate, Resolution::done("text_1")?),
    ] {
        let world = World::<Gateway>::new().await;
        world.server.plan(mishap);
        assert_eq!(status(text(&world.worker, PHONE).await), None);
        if matches!(mishap, Mishap::LandLate) {
            assert!(matches!(refusal(text(&world.worker, PHONE).await), Error::Unknown(_)));
            world.server.land();
        }
        ask_a_person(&world, found).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_killed_worker_leaves_it_to_a_person() -> Result<()> {
    if let Some(worker) = Worker::doomed() {
        return text(&worker, PHONE).await.map(drop);
    }
    let world = World::<Gateway>::new().await;
    world.kill_after_the_effect("text::a_killed_worker_leaves_it_to_a_person").await;
    ask_a_person(&world, Resolution::done("text_1")?).await
}

#[tokio::test]
async fn refusals_and_redeliveries_need_nobody() -> Result<()> {
    let world = World::<Gateway>::new().await;
    assert_eq!(status(text(&world.worker, "555").await), Some(400));
    world.server.plan(Mishap::RateLimit);
    assert_eq!(status(text(&world.worker, PHONE).await), Some(429));

    // Bound, so that it is nobody else's, and not listening.
    let closed = tokio::net::TcpSocket::new_v4()?;
    closed.bind("127.0.0.1:0".parse()?)?;
    let mut cut_off = world.worker.clone();
    cut_off.api.url = format!("http://{}", closed.local_addr()?);
    assert_eq!(status(text(&cut_off, PHONE).await), None);

    for _delivery in 0..2 {
        assert_eq!(text(&world.worker, PHONE).await?, "text_1");
    }
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}
