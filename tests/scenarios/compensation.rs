//! A tool fails for good, and takes its parts back.

use idem::store::StoreErrorKind;
use idem::{Doubt, Error, Event, Key, Observer, Receipt, Resolution, State, idempotent};

use crate::support::*;

on_every_store!(
    parts_are_compensated_in_reverse_and_the_tool_is_rejected,
    a_compensation_that_fails_keeps_the_tool_open_until_a_retry_finishes_it,
    a_compensation_in_doubt_is_not_sent_again,
    a_retry_that_only_compensates_starts_no_part,
    a_part_with_no_compensation_makes_the_failure_final,
    an_error_that_is_not_final_compensates_nothing,
    a_tool_that_is_not_resumable_cannot_name_a_compensation,
    a_compensation_that_is_refused_is_tried_again_by_the_next_retry,
    a_part_that_a_webhook_rejects_starts_the_compensations,
    a_business_key_inside_a_compensated_part_runs_again,
    a_failure_that_the_ledger_did_not_hear_of_is_not_final,
    a_failure_beside_a_part_in_doubt_is_not_final,
    a_compensation_that_fails_for_good_names_the_way_out,
    a_part_that_is_resolved_without_its_result_names_the_way_out,
);

across_processes!(a_checkout_is_killed_between_its_two_compensations with failing_checkout);

/// A part that `undo` takes back.
async fn undoable(api: &Service, label: &'static str, undo: &'static str) -> ToolResult {
    let (compensation, theirs) = (idem::call(Key::part(undo)?).classify(sort_error), api.clone());
    let call = idem::call(Key::part(label)?).classify(sort_error);
    let call = call.compensate(compensation, async move |serial| {
        theirs.perform(format!("{undo} {serial}")).await
    });
    Ok(call.run(async || api.perform(label).await).await?.value)
}

#[idempotent(resumable, classify = sort_error)]
async fn check_out(
    #[idem(skip)] api: &Service,
    #[idem(key)] order: &str,
    address: &str,
) -> ToolResult {
    undoable(api, "reserve", "release").await?;
    undoable(api, "charge", "refund").await?;
    let ship = async || match address {
        "nowhere" => Err(ToolError::Refused),
        _ => api.perform("ship").await,
    };
    Ok(idem::call(Key::part("ship")?).classify(sort_error).run(ship).await?.value)
}

const UNWOUND: [&str; 4] = ["reserve", "charge", "refund 2", "release 1"];

/// Lets this many requests through before the next mishap.
fn let_through(api: &Service, requests: usize) {
    (0..requests).for_each(|_| api.pause_next(Moment::BeforeEffect).open());
}

async fn state_of(worker: &Worker) -> Result<State> {
    Ok(worker.latest(&Key::business("check_out", "O7")?).await?.unwrap().state())
}

async fn parts_are_compensated_in_reverse_and_the_tool_is_rejected(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    assert_matches!(
        shown(&worker.attempt(), check_out(api, "O7", "nowhere")).await,
        Err(ToolError::Refused)
    );
    assert_eq!(api.effects(), UNWOUND);
    assert_matches!(
        refusal(shown(&worker.attempt(), check_out(api, "O7", "nowhere")).await),
        Error::Rejected(_)
    );
    let key = worker.key_id(&Key::business("check_out", "O7")?)?;
    assert_eq!(
        events(&worker, key).await?[..3],
        [Event::Claimed, Event::Compensating, Event::Settled]
    );

    shown(&worker.attempt_at(2), check_out(api, "O7", "Elm St")).await?;
    assert_eq!(api.effects()[4..], ["reserve", "charge", "ship"]);
    Ok(())
}

async fn failing_checkout(process: Process) -> Result<()> {
    struct StopAfterRefund(Process);

    impl Observer for StopAfterRefund {
        fn receipt(&self, receipt: &Receipt) {
            if receipt.tool == "check_out/refund" {
                self.0.wait_for_parent();
            }
        }
    }

    let stop = StopAfterRefund(Process::if_child().unwrap());
    let step = process.step_with(options().observer(stop))?;
    let ended = step.scope(check_out(&process.api, "O7", "nowhere")).await;
    anyhow::bail!("the checkout was meant to be killed, and gave {ended:?}")
}

async fn a_checkout_is_killed_between_its_two_compensations(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let mut shop = world.spawn(());
    shop.is_waiting().await;
    shop.kill().await;
    assert_eq!(api.effects(), UNWOUND[..3]);

    world.clock.advance(DAY);
    for _retry in 0..2 {
        assert_matches!(
            refusal(worker.step().scope(check_out(api, "O7", "nowhere")).await),
            Error::Rejected(_)
        );
        assert_eq!(api.effects(), UNWOUND);
    }
    shown(&worker.attempt_at(2), check_out(api, "O7", "Elm St")).await?;
    assert_eq!(api.effects()[4..], ["reserve", "charge", "ship"]);
    Ok(())
}

async fn a_compensation_that_fails_keeps_the_tool_open_until_a_retry_finishes_it(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let_through(api, 3);
    api.refuse_next(ToolError::RateLimited);
    let unfinished = refusal(worker.scope(check_out(api, "O7", "nowhere")).await);
    assert_matches!(unfinished, Error::Unknown(_) if unfinished.is_retryable());
    assert_mentions(unfinished, &["the address was refused", "not taken back yet"]);
    assert_eq!((state_of(&worker).await?, api.count()), (State::Unknown, 3));
    assert_matches!(
        refusal(worker.scope(check_out(api, "O7", "Elm St")).await),
        Error::Conflict(_)
    );

    let error = refusal(worker.scope(check_out(api, "O7", "nowhere")).await);
    assert_matches!(error, Error::Rejected(_));
    assert_mentions(error, &["the address was refused", "its parts have been taken back"]);
    assert_eq!(api.effects(), UNWOUND);
    Ok(())
}

async fn a_compensation_in_doubt_is_not_sent_again(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let_through(api, 2);
    api.lose_next_reply();
    for _try in 0..2 {
        assert_stuck_at("check_out/refund", worker.scope(check_out(api, "O7", "nowhere")).await);
    }
    assert_eq!(api.effects(), UNWOUND[..3]);

    worker.resolve_doubt("check_out/refund", Resolution::done(3)?).await?;
    assert_matches!(
        refusal(worker.scope(check_out(api, "O7", "nowhere")).await),
        Error::Rejected(_)
    );
    assert_eq!(api.effects(), UNWOUND);
    Ok(())
}

async fn a_retry_that_only_compensates_starts_no_part(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let order = async |is_retry: bool| {
        let call = worker.call(Key::business("check_out", "O7")?).resumable().classify(sort_error);
        call.run(async || {
            undoable(api, "reserve", "release").await?;
            if !is_retry {
                return Err(ToolError::Declined);
            }
            assert_matches!(refusal(undoable(api, "charge", "refund").await), Error::Undone(_));
            Ok(0)
        })
        .await
    };
    let_through(api, 1);
    api.refuse_next(ToolError::RateLimited);
    assert!(order(false).await.is_err());
    assert_matches!(refusal(order(true).await), Error::Rejected(_));
    assert_eq!(api.effects(), ["reserve", "release 1"]);
    Ok(())
}

async fn a_part_with_no_compensation_makes_the_failure_final(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let call = worker.call(Key::business("check_out", "O7")?).resumable().classify(sort_error);
    let failed = call.run(async || {
        undoable(api, "reserve", "release").await?;
        idem::part("charge", async || api.perform("charge").await).await?;
        ToolResult::<()>::Err(ToolError::Refused)
    });
    assert!(failed.await.is_err());
    assert_eq!(api.effects(), ["reserve", "charge", "release 1"]);
    assert_eq!(state_of(&worker).await?, State::Failed);
    Ok(())
}

async fn an_error_that_is_not_final_compensates_nothing(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let_through(api, 2);
    api.refuse_next(ToolError::RateLimited);
    assert!(worker.scope(check_out(api, "O7", "Elm St")).await.is_err());
    worker.scope(check_out(api, "O7", "Elm St")).await?;
    assert_eq!(api.effects(), ["reserve", "charge", "ship"]);
    Ok(())
}

async fn a_tool_that_is_not_resumable_cannot_name_a_compensation(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let call = worker.call(Key::business("check_out", "O7")?);
    assert_mentions(
        refusal(call.run(async || undoable(api, "charge", "refund").await).await),
        &["`resumable`"],
    );
    assert_eq!(api.count(), 0);
    Ok(())
}

async fn a_compensation_that_is_refused_is_tried_again_by_the_next_retry(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let_through(api, 2);
    api.refuse_next(ToolError::Refused);
    assert_matches!(
        refusal(worker.scope(check_out(api, "O7", "nowhere")).await),
        Error::Unknown(_)
    );
    assert_matches!(
        refusal(worker.scope(check_out(api, "O7", "nowhere")).await),
        Error::Rejected(_)
    );
    assert_eq!(api.effects(), UNWOUND);
    Ok(())
}

async fn a_part_that_a_webhook_rejects_starts_the_compensations(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let_through(api, 2);
    api.refuse_next(ToolError::TimedOut);
    assert!(worker.scope(check_out(api, "O7", "Elm St")).await.is_err());
    worker.resolve_doubt("check_out/ship", Resolution::Rejected).await?;
    assert_matches!(
        refusal(worker.scope(check_out(api, "O7", "Elm St")).await),
        Error::Rejected(_)
    );
    assert_eq!(
        (state_of(&worker).await?, api.effects()),
        (State::Rejected, UNWOUND.map(String::from).into())
    );
    Ok(())
}

async fn a_business_key_inside_a_compensated_part_runs_again(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let order = async |can_ship: bool| {
        let call = worker.call(Key::business("order", "O7")?).resumable().classify(sort_error);
        call.run(async || {
            let theirs = api.clone();
            let undo = async move |_| theirs.perform("take it back").await;
            let part =
                idem::call(Key::part("pay")?).compensate(idem::call(Key::part("unpay")?), undo);
            part.run(async || refund(api, "O7", 40).await).await?;
            if can_ship { Ok(()) } else { Err(ToolError::Refused) }
        })
        .await
    };
    assert!(order(false).await.is_err());
    order(true).await?;
    assert_eq!(api.effects(), ["refund O7 40", "take it back", "refund O7 40"]);
    Ok(())
}

/// Reserves, does `then`, and is refused.
async fn refused_after(worker: &Worker, api: &Service, then: impl AsyncFnOnce()) -> ToolResult<()> {
    let call = worker.call(Key::business("check_out", "O7")?).resumable().classify(sort_error);
    let refused = call.run(async || {
        undoable(api, "reserve", "release").await?;
        then().await;
        ToolResult::<()>::Err(ToolError::Refused)
    });
    refused.await.map(drop)
}

/// Returns the provider key that the error says to confirm.
#[track_caller]
fn assert_stuck_at<T: std::fmt::Debug>(tool: &str, result: ToolResult<T>) -> String {
    let error = refusal(result);
    let Error::Unknown(Doubt { stuck_part: Some(part), .. }) = &error else { panic!("{error}") };
    assert_eq!((part.tool(), error.is_retryable()), (tool, false));
    assert_mentions(&error, &["the address was refused", tool, "`confirm`", &part.provider_key()]);
    part.provider_key()
}

async fn a_failure_that_the_ledger_did_not_hear_of_is_not_final(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let outage = async || worker.link.fail(StoreErrorKind::Unavailable);
    let unfinished = refusal(refused_after(&worker, api, outage).await);
    assert_matches!(unfinished, Error::Unknown(_) if unfinished.is_retryable());
    assert_mentions(unfinished, &["the address was refused", "not taken back yet"]);
    assert_eq!(api.effects(), ["reserve"]);

    worker.link.restore();
    assert_matches!(refused_after(&worker, api, async || {}).await, Err(ToolError::Refused));
    assert_eq!(api.effects(), ["reserve", "release 1"]);
    Ok(())
}

async fn a_failure_beside_a_part_in_doubt_is_not_final(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let lose_a_charge = async || {
        api.lose_next_reply();
        assert!(undoable(api, "charge", "refund").await.is_err());
    };
    assert_stuck_at("check_out/charge", refused_after(&worker, api, lose_a_charge).await);
    assert_eq!(api.effects(), UNWOUND[..2]);

    worker.resolve_doubt("check_out/charge", Resolution::done(2)?).await?;
    let charge = async || assert_matches!(undoable(api, "charge", "refund").await, Ok(2));
    assert_matches!(refused_after(&worker, api, charge).await, Err(ToolError::Refused));
    assert_eq!(api.effects(), UNWOUND);
    Ok(())
}

async fn a_compensation_that_fails_for_good_names_the_way_out(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let order = || worker.scope(check_out(api, "O7", "nowhere"));
    let_through(api, 2);
    api.refuse_next(ToolError::Declined);
    let refund = assert_stuck_at("check_out/refund", order().await);
    assert_eq!(assert_stuck_at("check_out/refund", order().await), refund);

    worker.confirm(&refund, Resolution::done(api.perform("refund 2").await?)?).await?;
    assert_matches!(refusal(order().await), Error::Rejected(_));
    assert_eq!(api.effects(), UNWOUND);
    Ok(())
}

async fn a_part_that_is_resolved_without_its_result_names_the_way_out(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let order = || worker.scope(check_out(api, "O7", "Elm St"));
    let_through(api, 1);
    api.lose_next_reply();
    assert!(order().await.is_err());
    worker.resolve_doubt("check_out/charge", Resolution::Done(None)).await?;
    let error = refusal(order().await);
    assert_mentions(&error, &["check_out/charge", "`confirm`"]);

    worker.confirm(&error.record().unwrap().provider_key(), Resolution::done(2)?).await?;
    order().await?;
    assert_eq!(api.effects(), ["reserve", "charge", "ship"]);
    Ok(())
}
