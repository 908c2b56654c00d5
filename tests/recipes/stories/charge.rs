//! A charge, with its webhook and its search.

use anyhow::Result;
use idem::{Error, Event, HistoryQuery};
use serde_json::{Value, json};

use crate::fakes::server::Mishap;
use crate::fakes::stripe::{DECLINED, MASTERCARD, NEEDS_AUTHENTICATION, SLOW, Stripe, VISA};
use crate::page::charge::{at_start_up, charge, on_webhook};
use crate::page::http::send;
use crate::world::{DAY, HOUR, Worker, World, refusal, status};

async fn start() -> World<Stripe> {
    let world = World::new().await;
    at_start_up(&world.worker.ledger, world.worker.api.clone()).unwrap();
    world
}

async fn pay(worker: &Worker, turn: u32, card: &str) -> Result<Value> {
    worker.in_turn(turn, charge(&worker.api, "O7", "cus_1", card, 4000)).await
}

/// A first call that gets no answer.
async fn pay_through(world: &World<Stripe>, mishap: Mishap, card: &str) {
    world.server.plan(mishap);
    assert_eq!(status(pay(&world.worker, 1, card).await), None);
}

/// Every event so far, newest first and then again in order.
async fn deliver_webhooks(world: &World<Stripe>) -> Result<()> {
    let events = world.server.service().events.clone();
    assert!(!events.is_empty());
    for event in events.iter().rev().chain(&events) {
        on_webhook(&world.worker.ledger, event).await?;
    }
    Ok(())
}

async fn duplicate_alerts(worker: &Worker) -> Result<usize> {
    let history = worker.ledger.entries(HistoryQuery::default()).await?.items;
    Ok(history.iter().filter(|entry| entry.event == Event::Duplicate).count())
}

#[tokio::test]
async fn a_retry_recovers_a_lost_request_or_reply() -> Result<()> {
    for mishap in [Mishap::LoseRequest, Mishap::LoseReply] {
        let world = start().await;
        pay_through(&world, mishap, VISA).await;
        for turn in [1, 1, 2] {
            assert_eq!(pay(&world.worker, turn, VISA).await?, "pi_1");
        }
        deliver_webhooks(&world).await?;
        assert_eq!((world.effects_and_doubts().await, world.server.writes()), ((1, 0), 2));
        assert_eq!(duplicate_alerts(&world.worker).await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn the_webhook_settles_a_lost_reply_that_nobody_retries() -> Result<()> {
    let world = start().await;
    pay_through(&world, Mishap::LoseReply, VISA).await;
    deliver_webhooks(&world).await?;
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    assert_eq!(pay(&world.worker, 1, VISA).await?, "pi_1");
    assert_eq!(world.server.writes(), 1);
    Ok(())
}

#[tokio::test]
async fn the_search_stands_in_for_a_webhook_that_never_comes() -> Result<()> {
    for (card, effects) in [(VISA, 1), (DECLINED, 0)] {
        let world = start().await;
        pay_through(&world, Mishap::LoseReply, card).await;
        world.reconcile_after(HOUR / 2).await;
        assert_eq!(world.effects_and_doubts().await, (effects, 1));
        world.reconcile_after(HOUR / 2).await;
        assert_eq!(world.effects_and_doubts().await, (effects, 0));
    }
    Ok(())
}

#[tokio::test]
async fn a_retry_after_stripe_has_forgotten_the_key_charges_once() -> Result<()> {
    for mishap in [Mishap::LoseRequest, Mishap::LoseReply] {
        let world = start().await;
        pay_through(&world, mishap, VISA).await;
        world.clock.advance(DAY + HOUR);
        assert_eq!(pay(&world.worker, 1, VISA).await?, "pi_1");
        assert_eq!(world.effects_and_doubts().await, (1, 0));
    }
    Ok(())
}

#[tokio::test]
async fn a_409_lets_no_other_card_past_a_charge_that_lands_late() -> Result<()> {
    let world = start().await;
    pay_through(&world, Mishap::LandLate, VISA).await;
    assert_eq!(status(pay(&world.worker, 1, VISA).await), Some(409));
    assert!(matches!(refusal(pay(&world.worker, 2, MASTERCARD).await), Error::Conflict(_)));
    world.server.land();
    assert_eq!(pay(&world.worker, 1, VISA).await?, "pi_1");
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_second_card_follows_a_decline_and_a_redelivery_tries_neither() -> Result<()> {
    for card in [DECLINED, NEEDS_AUTHENTICATION] {
        let world = start().await;
        assert_eq!(status(pay(&world.worker, 1, card).await), Some(402));
        assert_eq!(pay(&world.worker, 1, VISA).await?, "pi_2");
        deliver_webhooks(&world).await?;
        assert!(matches!(refusal(pay(&world.worker, 1, card).await), Error::Rejected(_)));
        assert_eq!(pay(&world.worker, 1, VISA).await?, "pi_2");
        assert_eq!((world.effects_and_doubts().await, world.server.writes()), ((1, 0), 2));
    }
    Ok(())
}

#[tokio::test]
async fn after_a_lost_decline_the_second_card_waits_for_the_webhook() -> Result<()> {
    let world = start().await;
    pay_through(&world, Mishap::LoseReply, DECLINED).await;
    assert_eq!(status(pay(&world.worker, 1, DECLINED).await), Some(402));
    assert!(matches!(refusal(pay(&world.worker, 2, VISA).await), Error::Conflict(_)));
    deliver_webhooks(&world).await?;
    assert_eq!(pay(&world.worker, 2, VISA).await?, "pi_2");
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

#[tokio::test]
async fn the_first_cards_late_webhook_does_not_settle_the_second_card() -> Result<()> {
    let world = start().await;
    assert_eq!(status(pay(&world.worker, 1, DECLINED).await), Some(402));
    pay_through(&world, Mishap::LandLate, VISA).await;
    deliver_webhooks(&world).await?;
    assert!(matches!(refusal(pay(&world.worker, 2, MASTERCARD).await), Error::Conflict(_)));
    world.server.land();
    deliver_webhooks(&world).await?;
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_rate_limit_leaves_no_doubt_and_clears_none() -> Result<()> {
    let world = start().await;
    world.server.plan(Mishap::RateLimit);
    assert_eq!(status(pay(&world.worker, 1, VISA).await), Some(429));
    assert_eq!(world.effects_and_doubts().await, (0, 0));
    pay_through(&world, Mishap::LoseReply, VISA).await;
    world.server.plan(Mishap::RateLimit);
    assert_eq!(status(pay(&world.worker, 1, VISA).await), Some(429));
    assert_eq!(pay(&world.worker, 1, VISA).await?, "pi_1");
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

async fn after_a_500() -> World<Stripe> {
    let world = start().await;
    world.server.service().has_incident = true;
    for _try in 0..2 {
        assert_eq!(status(pay(&world.worker, 1, VISA).await), Some(500));
    }
    world.reconcile_after(DAY - HOUR).await;
    assert_eq!(world.effects_and_doubts().await, (0, 1));
    world
}

#[tokio::test]
async fn a_500_that_is_rolled_forward_is_settled_by_its_metadata() -> Result<()> {
    let world = after_a_500().await;
    world.server.service().roll_forward();
    deliver_webhooks(&world).await?;
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    assert_eq!(pay(&world.worker, 1, VISA).await?, "pi_1");
    Ok(())
}

#[tokio::test]
async fn a_500_that_leaves_no_trace_frees_the_order_after_a_day() -> Result<()> {
    let world = after_a_500().await;
    world.reconcile_after(HOUR).await;
    assert_eq!(world.effects_and_doubts().await, (0, 0));
    assert_eq!(pay(&world.worker, 2, MASTERCARD).await?, "pi_1");
    Ok(())
}

#[tokio::test]
async fn a_500_that_is_rolled_forward_after_a_day_is_reported() -> Result<()> {
    for card in [VISA, MASTERCARD] {
        let world = after_a_500().await;
        world.reconcile_after(HOUR).await;
        pay(&world.worker, 2, card).await?;
        world.server.service().roll_forward();
        let error = deliver_webhooks(&world).await.unwrap_err();
        assert_eq!(error.to_string(), r#"paid twice: refund "pi_2""#);
        assert_eq!(world.effects_and_doubts().await, (2, 0));
    }
    Ok(())
}

#[tokio::test]
async fn a_payment_that_is_still_processing_is_not_done() -> Result<()> {
    let world = start().await;
    assert!(pay(&world.worker, 1, SLOW).await.is_err());
    deliver_webhooks(&world).await?;
    world.reconcile_after(2 * DAY).await;
    assert_eq!(world.effects_and_doubts().await, (0, 1));
    world.server.service().finish_processing();
    deliver_webhooks(&world).await?;
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

#[tokio::test]
async fn the_400_for_a_used_key_is_no_decline() -> Result<()> {
    let world = start().await;
    pay(&world.worker, 1, VISA).await?;
    let restored = world.forgetful_worker();
    assert_eq!(status(pay(&restored, 2, MASTERCARD).await), Some(400));
    assert_eq!(status(pay(&restored, 3, MASTERCARD).await), Some(400));
    world.clock.advance(HOUR);
    assert_eq!(pay(&restored, 3, MASTERCARD).await?, "pi_1");
    assert_eq!(world.effects_and_doubts().await, (1, 0));
    Ok(())
}

#[tokio::test]
async fn another_programs_events_are_accepted_and_settle_nothing() -> Result<()> {
    let world = start().await;
    pay_through(&world, Mishap::LoseRequest, VISA).await;
    let Worker { ledger, api } = world.worker.clone();
    let by_hand = api.client.post(format!("{}/v1/payment_intents", api.url));
    send::<Value>(by_hand.form(&json!({"payment_method": VISA}))).await?;
    pay(&Worker { ledger: ledger.namespace("other-shop")?, api }, 1, VISA).await?;
    deliver_webhooks(&world).await?;
    world.reconcile_after(HOUR).await;
    assert_eq!(world.effects_and_doubts().await, (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_killed_worker_charges_once() -> Result<()> {
    if let Some(worker) = Worker::doomed() {
        return pay(&worker, 1, VISA).await.map(drop);
    }
    for is_webhook_first in [true, false] {
        let world = start().await;
        world.kill_after_the_effect("charge::a_killed_worker_charges_once").await;
        if is_webhook_first {
            deliver_webhooks(&world).await?;
        }
        assert_eq!(world.effects_and_doubts().await, (1, usize::from(!is_webhook_first)));
        assert_eq!(pay(&world.worker, 1, VISA).await?, "pi_1");
        assert_eq!(world.effects_and_doubts().await, (1, 0));
    }
    Ok(())
}
