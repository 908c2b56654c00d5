//! The provider said no, and nothing happened.

use idem::{Error, Key, Once, Resolution, Run, State, Verdict, idempotent};

use crate::support::*;

on_every_store!(
    a_refused_address_is_corrected_by_the_next_turn_and_never_sent_again,
    a_refused_step_key_is_corrected_by_the_next_turn_and_never_sent_again,
    a_redelivery_meets_each_of_its_own_rejections,
    a_correction_within_a_lost_step_runs_once,
    a_model_that_has_read_a_rejection_may_try_again,
    without_a_turn_a_rejection_blocks_nothing,
    a_twin_that_waited_shares_the_rejection,
    a_rejection_that_verify_finds_is_not_retried,
    a_correction_of_a_call_in_doubt_asks_whether_that_was_refused,
    a_rejected_once_call_runs_in_another_turn_and_not_in_a_redelivery,
    again_after_a_rejection_is_the_keys_one_effect,
    a_rejection_after_a_part_has_run_is_final,
    an_expired_rejection_does_not_lose_the_round_after_it,
);

#[idempotent(classify = sort_error)]
async fn deliver(
    #[idem(skip)] api: &Service,
    #[idem(key)] order: &str,
    address: &str,
) -> ToolResult {
    api.perform_with_key(format!("ship {order} to {address}"), idem::current()?.provider_key())
        .await
}

#[track_caller]
fn assert_rejected(result: ToolResult) {
    let error = refusal(result);
    assert_matches!(error, Error::Rejected(_));
    assert_mentions(error, &["had no effect"]);
}

async fn a_refused_address_is_corrected_by_the_next_turn_and_never_sent_again(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::Refused);
    assert_matches!(
        shown(&worker.attempt(), deliver(api, "O7", "nowhere")).await,
        Err(ToolError::Refused)
    );
    assert_rejected(shown(&worker.attempt(), deliver(api, "O7", "nowhere")).await);
    assert_eq!(shown(&worker.attempt_at(2), deliver(api, "O7", "Elm St")).await?, 1);

    assert_rejected(shown(&worker.attempt(), deliver(api, "O7", "nowhere")).await);
    assert_eq!(shown(&worker.attempt_at(2), deliver(api, "O7", "Elm St")).await?, 1);
    assert_matches!(
        refusal(shown(&worker.attempt_at(3), deliver(api, "O7", "nowhere")).await),
        Error::Conflict(_)
    );
    let [refused, corrected] = api.keys_received().try_into().expect("two requests");
    assert_ne!(refused, corrected);
    assert_eq!(api.effects(), ["ship O7 to Elm St"]);

    let latest = worker.latest(&Key::business("deliver", "O7")?).await?.unwrap();
    assert_eq!(
        (latest.round(), latest.state(), latest.provider_key()),
        (1, State::Done, corrected)
    );
    Ok(())
}

async fn a_refused_step_key_is_corrected_by_the_next_turn_and_never_sent_again(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::Refused);
    assert!(worker.step().scope(pay_rent(api, "to nowhere")).await.is_err());
    assert_eq!(shown(&worker.attempt_at(2), pay_rent(api, "to Elm St")).await?, 1);
    assert_rejected(shown(&worker.attempt(), pay_rent(api, "to nowhere")).await);
    assert_eq!(api.effects(), ["to Elm St"]);
    Ok(())
}

async fn a_redelivery_meets_each_of_its_own_rejections(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for turn in 1..=3 {
        api.refuse_next(ToolError::Refused);
        let refused = shown(&worker.attempt_at(turn), deliver(api, "O7", "nowhere")).await;
        assert_matches!(refused, Err(ToolError::Refused));
    }
    for turn in 1..=3 {
        assert_rejected(shown(&worker.attempt_at(turn), deliver(api, "O7", "nowhere")).await);
    }
    assert_eq!((api.keys_received().len(), api.count()), (3, 0));
    Ok(())
}

async fn a_correction_within_a_lost_step_runs_once(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::Refused);
    assert!(worker.step().scope(deliver(api, "O7", "nowhere")).await.is_err());
    for _delivery in 0..2 {
        assert_eq!(worker.step().scope(deliver(api, "O7", "Elm St")).await?, 1);
        assert_rejected(worker.step().scope(deliver(api, "O7", "nowhere")).await);
    }
    assert_eq!(api.keys_received().len(), 2);
    Ok(())
}

async fn a_model_that_has_read_a_rejection_may_try_again(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _delivery in 0..2 {
        let turn = worker.attempt();
        if api.count() == 0 {
            api.refuse_next(ToolError::Refused);
        }
        let step = turn.step();
        assert!(step.scope(deliver(api, "O7", "Elm St")).await.is_err());
        assert_rejected(step.scope(deliver(api, "O7", "Elm St")).await);
        step.acknowledge();
        let resumed =
            worker.resume(serde_json::from_str(&serde_json::to_string(&turn.checkpoint())?)?)?;
        assert_eq!(shown(&resumed, deliver(api, "O7", "Elm St")).await?, 1);
    }
    assert_eq!((api.keys_received().len(), api.count()), (2, 1));
    Ok(())
}

async fn without_a_turn_a_rejection_blocks_nothing(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::Refused);
    assert_matches!(worker.scope(deliver(api, "O7", "Elm St")).await, Err(ToolError::Refused));
    for _retry in 0..2 {
        assert_eq!(worker.scope(deliver(api, "O7", "Elm St")).await?, 1);
    }
    Ok(())
}

async fn a_twin_that_waited_shares_the_rejection(world: World) -> Result<()> {
    let (api, twin) = (&world.api, world.worker());
    let mut carrier = api.pause_then_refuse_next(ToolError::Refused);
    let first = world.worker().start(async |api| deliver(&api, "O7", "nowhere").await);
    carrier.reached().await;
    let release = async {
        twin.is_waiting().await;
        carrier.open();
    };
    assert_rejected(tokio::join!(twin.scope(deliver(api, "O7", "nowhere")), release).0);
    assert_matches!(first.await?, Err(ToolError::Refused));
    assert_eq!(api.keys_received().len(), 1);
    Ok(())
}

async fn a_rejection_that_verify_finds_is_not_retried(world: World) -> Result<()> {
    async fn refused(_: &Service, _: &Run) -> ToolResult<Verdict<usize>> {
        Ok(Verdict::Rejected)
    }
    #[idempotent(verify = refused)]
    async fn debit(#[idem(skip)] api: &Service, #[idem(key)] order: &str) -> ToolResult {
        api.perform(order).await
    }

    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::TimedOut);
    assert!(worker.scope(debit(api, "O7")).await.is_err());
    assert_rejected(worker.scope(debit(api, "O7")).await);
    assert_eq!(api.count(), 0);
    assert_eq!(worker.scope(debit(api, "O7")).await?, 1);
    Ok(())
}

async fn a_correction_of_a_call_in_doubt_asks_whether_that_was_refused(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let pay = async |card: &str, verdict: Verdict<usize>| {
        let call = worker.call(Key::business("pay", "O7")?.with_args(card)?);
        let call = call.verify(async |run: &Run| {
            assert_eq!(run.arguments().as_str(), r#""first""#);
            Ok(verdict.clone())
        });
        call.run(async || api.perform(card).await).await
    };
    api.refuse_next(ToolError::TimedOut);
    assert!(pay("first", Verdict::CannotTell).await.is_err());
    let conflict = refusal(pay("second", Verdict::DidNot).await);
    assert_matches!(conflict, Error::Conflict(_));
    assert_mentions(conflict, &["may have taken effect"]);
    pay("second", Verdict::Rejected).await?;
    assert_eq!(api.effects(), ["second"]);
    Ok(())
}

async fn a_rejected_once_call_runs_in_another_turn_and_not_in_a_redelivery(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let greet = async |turn| {
        let call =
            idem::call(Key::step("greet", "hello")?).once(Once::Conversation).classify(sort_error);
        ToolResult::Ok(
            shown(&worker.attempt_at(turn), call.run(async || api.perform("hello").await))
                .await?
                .value,
        )
    };
    for turn in [1, 2] {
        api.refuse_next(ToolError::Refused);
        assert_matches!(greet(turn).await, Err(ToolError::Refused));
    }
    assert_eq!([greet(3).await?, greet(4).await?], [1, 1]);
    assert_rejected(greet(1).await);
    assert_rejected(greet(2).await);
    Ok(())
}

async fn again_after_a_rejection_is_the_keys_one_effect(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let again = |address| worker.scope(idem::again("message-9", deliver(api, "O7", address)));
    api.refuse_next(ToolError::TimedOut);
    assert!(worker.scope(deliver(api, "O7", "nowhere")).await.is_err());
    worker.resolve_doubt("deliver", Resolution::Rejected).await?;

    api.refuse_next(ToolError::Refused);
    assert_matches!(again("nowhere").await, Err(ToolError::Refused));
    assert_rejected(again("nowhere").await);
    assert_eq!([again("Elm St").await?, again("Elm St").await?], [1, 1]);
    assert_eq!(worker.scope(deliver(api, "O7", "Elm St")).await?, 1);
    assert_eq!(api.keys_received().len(), 3);
    Ok(())
}

async fn a_rejection_after_a_part_has_run_is_final(world: World) -> Result<()> {
    #[idempotent(classify = sort_error)]
    async fn charge_and_ship(#[idem(skip)] api: &Service, #[idem(key)] order: &str) -> ToolResult {
        idem::part("charge", async || api.perform(order).await).await?;
        Err(ToolError::Refused)
    }

    let (worker, api) = (world.worker(), &world.api);
    assert_matches!(worker.scope(charge_and_ship(api, "O7")).await, Err(ToolError::Refused));
    assert_matches!(refusal(worker.scope(charge_and_ship(api, "O7")).await), Error::Failed(_));
    assert_eq!(api.count(), 1);
    Ok(())
}

async fn an_expired_rejection_does_not_lose_the_round_after_it(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for order in ["O7", "O8"] {
        api.refuse_next(ToolError::Refused);
        assert!(worker.scope(deliver(api, order, "nowhere")).await.is_err());
    }
    worker.scope(deliver(api, "O7", "Elm St")).await?;
    world.clock.advance(31 * DAY);
    worker.purge(|_| ()).await?;

    assert_matches!(
        refusal(worker.scope(deliver(api, "O7", "Elm St")).await),
        Error::ResultUnavailable(_)
    );
    assert_eq!(worker.scope(deliver(api, "O8", "Elm St")).await?, 2);
    Ok(())
}
