//! A tool says what its failures mean.

use idem::{Class, Error, Outcome, State, idempotent};

use crate::support::*;

on_every_store!(
    a_locker_that_was_asked_too_early_opens_under_a_new_provider_key,
    a_call_that_was_not_applied_binds_no_arguments,
    a_final_failure_is_replayed_with_its_message_and_code,
    a_final_failure_that_the_model_saw_can_be_tried_anew,
    a_failure_inside_ok_is_not_recorded_as_a_success,
);

fn sort_error(error: &ToolError) -> Class {
    match error {
        ToolError::TooEarly => Class::NotApplied,
        ToolError::Declined => Class::FailedWithCode("card_declined".into()),
        _ => Class::Unknown,
    }
}

#[idempotent(classify = sort_error)]
async fn open_locker(#[idem(skip)] api: &Service, locker: u32) -> ToolResult {
    api.perform_with_key(format!("open {locker}"), idem::current()?.provider_key()).await
}

async fn a_locker_that_was_asked_too_early_opens_under_a_new_provider_key(
    world: World,
) -> Result<()> {
    let step = world.worker().step();
    let call = || step.scope(open_locker(&world.api, 12));
    world.api.refuse_next(ToolError::TooEarly);
    assert_matches!(call().await, Err(ToolError::TooEarly));
    assert_eq!((call().await?, call().await?), (1, 1));

    assert_eq!(outcomes(&step), [Outcome::Errored, Outcome::Ran, Outcome::Replayed]);
    assert_matches!(world.api.keys_received()[..], [first, second] if first != second);
    assert_eq!(world.api.effects(), ["open 12"]);
    Ok(())
}

#[idempotent(classify = sort_error)]
async fn collect(#[idem(skip)] api: &Service, #[idem(key)] bill: &str, cents: u64) -> ToolResult {
    api.perform(format!("collect {cents} for {bill}")).await
}

async fn a_call_that_was_not_applied_binds_no_arguments(world: World) -> Result<()> {
    let worker = world.worker();
    let call = |cents| worker.scope(collect(&world.api, "B1", cents));
    world.api.refuse_next(ToolError::TooEarly);
    assert_matches!(call(4000).await, Err(ToolError::TooEarly));
    assert_eq!(call(400).await?, 1);
    assert_matches!(refusal(call(4000).await), Error::Conflict(_));
    assert_eq!(world.api.effects(), ["collect 400 for B1"]);
    Ok(())
}

async fn a_final_failure_is_replayed_with_its_message_and_code(world: World) -> Result<()> {
    let call = || world.worker().scope(collect(&world.api, "B1", 400));
    world.api.refuse_next(ToolError::Declined);
    assert_matches!(call().await, Err(ToolError::Declined));

    let error = refusal(call().await);
    assert_matches!(error, Error::Failed(_) if !error.is_retryable());
    let failure = error.record().unwrap().failure().unwrap();
    assert_eq!(failure.message, "the card was declined");
    assert_eq!(failure.code.as_deref(), Some("card_declined"));
    assert_eq!(world.api.count(), 0);
    Ok(())
}

async fn a_final_failure_that_the_model_saw_can_be_tried_anew(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    let step = turn.step();
    world.api.refuse_next(ToolError::Declined);
    assert_matches!(step.scope(open_locker(&world.api, 12)).await, Err(ToolError::Declined));
    assert_matches!(refusal(step.scope(open_locker(&world.api, 12)).await), Error::Failed(_));
    step.acknowledge();

    assert_eq!(turn.step().scope(open_locker(&world.api, 12)).await?, 1);
    Ok(())
}

/// Returns the HTTP status, as a client library does.
#[idempotent(classify_ok = sort_status)]
async fn post_webhook(#[idem(skip)] api: &Service, #[idem(key)] event: &str) -> ToolResult<u16> {
    Ok(match api.perform(format!("post {event}")).await {
        Ok(_) => 200,
        Err(ToolError::RateLimited) => 429,
        Err(ToolError::Declined) => 402,
        Err(_) => 502,
    })
}

fn sort_status(status: &u16) -> Option<Class> {
    match status {
        200 => None,
        429 => Some(Class::NotApplied),
        402 => Some(Class::Failed),
        _ => Some(Class::Unknown),
    }
}

async fn a_failure_inside_ok_is_not_recorded_as_a_success(world: World) -> Result<()> {
    let worker = world.worker();
    let post = |event| worker.scope(post_webhook(&world.api, event));

    world.api.refuse_next(ToolError::RateLimited);
    assert_eq!(post("paid").await?, 429);
    assert_eq!(worker.only_record().await.state(), State::NotApplied);
    assert_eq!((post("paid").await?, post("paid").await?), (200, 200));

    world.api.refuse_next(ToolError::Declined);
    assert_eq!(post("refunded").await?, 402);
    assert_matches!(refusal(post("refunded").await), Error::Failed(_));

    world.api.lose_next_reply();
    assert_eq!(post("shipped").await?, 502);
    assert_matches!(refusal(post("shipped").await), Error::Unknown(_));
    assert_eq!(world.api.effects(), ["post paid", "post shipped"]);
    Ok(())
}
