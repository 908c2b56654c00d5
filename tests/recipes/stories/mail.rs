//! Mail through an API that takes a key.

use anyhow::Result;
use idem::Error;

use crate::fakes::resend::Resend;
use crate::fakes::server::Mishap;
use crate::page::mail::send_receipt;
use crate::world::{DAY, Worker, World, refusal, status};

const ADDRESS: &str = "ada@example.com";

async fn mail(worker: &Worker, to: &str, text: &str) -> Result<String> {
    worker.in_turn(1, send_receipt(&worker.api, "O7", to, text)).await
}

async fn after(mishap: Mishap, to: &str) -> World<Resend> {
    let world = World::new().await;
    world.server.plan(mishap);
    assert_eq!(status(mail(&world.worker, to, "Thanks").await), None);
    world
}

#[tokio::test]
async fn a_reworded_retry_recovers_a_lost_request_or_reply() -> Result<()> {
    for mishap in [Mishap::LoseRequest, Mishap::LoseReply] {
        let world = after(mishap, ADDRESS).await;
        for text in ["Thank you", "Much obliged"] {
            assert_eq!(mail(&world.worker, ADDRESS, text).await?, "mail_1");
        }
        assert_eq!((world.effects_and_doubts().await, world.server.writes()), ((1, 0), 2));
        assert_eq!(world.server.service().sent, ["Thanks"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_mail_that_lands_late_is_sent_once() -> Result<()> {
    let world = after(Mishap::LandLate, ADDRESS).await;
    assert_eq!(status(mail(&world.worker, ADDRESS, "Thanks").await), Some(409));
    world.server.land();
    assert_eq!(mail(&world.worker, ADDRESS, "Thanks").await?, "mail_1");
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_refused_address_can_be_corrected() -> Result<()> {
    let world = World::<Resend>::new().await;
    assert_eq!(status(mail(&world.worker, "ada", "Thanks").await), Some(422));
    assert!(matches!(refusal(mail(&world.worker, "ada", "Thanks").await), Error::Rejected(_)));
    mail(&world.worker, ADDRESS, "Thanks").await?;
    assert_eq!((world.effects_and_doubts().await, world.server.writes()), ((1, 0), 2));
    Ok(())
}

#[tokio::test]
async fn a_refusal_whose_reply_was_lost_is_left_for_a_person() {
    let world = after(Mishap::LoseReply, "ada").await;
    assert_eq!(status(mail(&world.worker, "ada", "Thanks").await), Some(422));
    assert!(matches!(refusal(mail(&world.worker, ADDRESS, "Thanks").await), Error::Conflict(_)));
    assert_eq!(world.effects_and_doubts().await, (0, 1));
}

#[tokio::test]
async fn a_retry_after_the_key_is_forgotten_is_left_for_a_person() {
    let world = after(Mishap::LoseReply, ADDRESS).await;
    world.clock.advance(DAY);
    assert!(matches!(refusal(mail(&world.worker, ADDRESS, "Thanks").await), Error::Unknown(_)));
    assert_eq!(world.effects_and_doubts().await, (1, 1));
}

#[tokio::test]
async fn the_409_for_a_used_key_is_no_refusal() -> Result<()> {
    let world = World::<Resend>::new().await;
    mail(&world.worker, ADDRESS, "Thanks").await?;
    let restored = world.forgetful_worker();
    for _try in 0..2 {
        assert_eq!(status(mail(&restored, ADDRESS, "Thank you").await), Some(409));
    }
    assert_eq!(world.server.service().sent, ["Thanks"]);
    Ok(())
}

#[tokio::test]
async fn a_killed_worker_mails_once() -> Result<()> {
    if let Some(worker) = Worker::doomed() {
        return mail(&worker, ADDRESS, "Thanks").await.map(drop);
    }
    let world = World::<Resend>::new().await;
    world.kill_after_the_effect("mail::a_killed_worker_mails_once").await;
    assert_eq!(mail(&world.worker, ADDRESS, "Thank you").await?, "mail_1");
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}
