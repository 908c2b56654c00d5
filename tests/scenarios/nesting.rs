//! What a tool and the calls inside it make of each other's failures, secrets and holds.

use idem::{Class, Error, Key, idempotent};

use crate::support::*;

on_every_store!(
    a_failed_parent_does_not_bury_a_part_in_doubt,
    a_corrected_parent_is_not_given_its_old_parts_failure,
    a_nested_calls_secret_stays_out_of_its_parents_error,
    concurrent_identical_nested_calls_each_run,
    a_nested_hold_can_be_released,
    a_nested_once_call_replays_when_a_later_turn_resumes_its_parent,
    overlapping_parts_with_one_label_do_not_both_succeed,
    again_reaches_into_a_spawned_childs_scope,
);

#[idempotent(resumable, classify = sort_error)]
async fn book_trip(#[idem(skip)] api: &Service, trip: &str) -> ToolResult {
    let flight = idem::part("flight", async || api.perform(format!("flight {trip}")).await).await;
    let hotel = idem::call(Key::part("hotel")?).classify(sort_error);
    hotel.run(async || api.perform("hotel").await).await?;
    flight
}

async fn a_failed_parent_does_not_bury_a_part_in_doubt(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.lose_next_reply();
    api.refuse_next(ToolError::Declined);
    assert!(shown(&worker.attempt(), book_trip(api, "Oslo")).await.is_err());
    let _ = shown(&worker.attempt_at(2), book_trip(api, "Oslo")).await;
    assert_eq!(api.effects().iter().filter(|it| *it == "flight Oslo").count(), 1);
    Ok(())
}

async fn a_corrected_parent_is_not_given_its_old_parts_failure(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let order = async |card: &'static str| -> ToolResult {
        let body = async || {
            let charge = idem::call(Key::part("charge")?).classify(sort_error);
            Ok(charge.run(async || api.perform(card).await).await?.value)
        };
        let parent = worker.call(Key::business("order", "O7")?.with_args(card)?);
        Ok(parent.classify(|_: &ToolError| Class::NotApplied).run(body).await?.value)
    };
    api.refuse_next(ToolError::Declined);
    assert_matches!(order("expired").await, Err(ToolError::Declined));
    order("valid").await?;
    assert_eq!(api.effects(), ["valid"]);
    Ok(())
}

#[idempotent]
async fn bill_card(#[idem(secret)] card: &str) -> Result<()> {
    anyhow::bail!("card {card} timed out")
}

#[idempotent]
async fn bill_customer(#[idem(key)] customer: &str) -> Result<()> {
    bill_card("4242424242424242").await
}

async fn a_nested_calls_secret_stays_out_of_its_parents_error(world: World) -> Result<()> {
    let worker = world.worker();
    assert!(worker.scope(bill_customer("c1")).await.is_err());
    for record in worker.all_records().await {
        assert_eq!(record.failure().unwrap().message, "card [secret] timed out");
    }
    Ok(())
}

async fn concurrent_identical_nested_calls_each_run(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let mut gate = api.pause_next(Moment::BeforeEffect);
    let body = async || {
        let open = async {
            gate.reached().await;
            gate.open();
        };
        let (first, second, ()) = tokio::join!(charge(api, 40), charge(api, 40), open);
        ToolResult::Ok([first?, second?])
    };
    worker.call(Key::business("two_seats", "O7")?).run(body).await?;
    assert_eq!(api.count(), 2);
    Ok(())
}

/// Pays everyone that it can, and then reports the first error.
#[idempotent(resumable)]
async fn pay_landlords(#[idem(skip)] api: &Service, #[idem(key)] month: &str) -> ToolResult {
    let (ann, bob) = (pay_rent(api, "Ann").await, pay_rent(api, "Bob").await);
    ann.and(bob)
}

async fn a_nested_hold_can_be_released(world: World) -> Result<()> {
    let (turn, api) = (world.worker().attempt(), &world.api);
    api.refuse_next(ToolError::RateLimited);
    assert_matches!(shown(&turn, pay_landlords(api, "March")).await, Err(ToolError::RateLimited));
    if let Err(ToolError::Idem(Error::Held(hold))) = shown(&turn, pay_landlords(api, "March")).await
    {
        hold.records.iter().for_each(|record| turn.release(record.key()));
    }
    shown(&turn, pay_landlords(api, "March")).await?;
    assert_eq!(api.effects(), ["Bob", "Ann"]);
    Ok(())
}

#[idempotent(once = "turn")]
async fn greet_once(#[idem(skip)] api: &Service, text: &str) -> ToolResult {
    api.perform(text).await
}

#[idempotent(resumable)]
async fn onboard(#[idem(skip)] api: &Service, name: &str, #[idem(skip)] ends: bool) -> ToolResult {
    let greeting = greet_once(api, name).await?;
    if ends { Ok(greeting) } else { Err(ToolError::TimedOut) }
}

async fn a_nested_once_call_replays_when_a_later_turn_resumes_its_parent(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    assert!(shown(&worker.attempt(), onboard(api, "Ann", false)).await.is_err());
    assert_eq!(shown(&worker.attempt_at(2), onboard(api, "Ann", true)).await?, 1);
    Ok(())
}

async fn overlapping_parts_with_one_label_do_not_both_succeed(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let (stalled, is_stalled) = tokio::sync::oneshot::channel();
    let body = async || {
        let ann = idem::part("pay", async || {
            drop(stalled.send(worker.link.stall_reply()));
            api.perform("Ann").await
        });
        let bob = async {
            let mut reply = is_stalled.await.unwrap();
            reply.reached().await;
            idem::part("pay", async || api.perform("Bob").await).await
        };
        let (ann, bob) = tokio::join!(ann, bob);
        ann.and(bob)
    };
    let payroll = worker.call(Key::business("payroll", "March")?).run(body).await;
    assert!(payroll.is_err(), "it succeeded with only {:?}", api.effects());
    Ok(())
}

async fn again_reaches_into_a_spawned_childs_scope(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    worker.scope(refund(api, "O7", 40)).await?;
    let body = async || idem::again("twice", idem::current()?.scope(refund(api, "O7", 40))).await;
    worker.call(Key::business("complaint", "C1")?).run(body).await?;
    assert_eq!(api.count(), 2);
    Ok(())
}
