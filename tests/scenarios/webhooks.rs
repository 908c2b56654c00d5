//! A provider says what became of a call.

use idem::{Error, Event, Resolution, State, Warning, idempotent};

use crate::support::*;

on_every_store!(
    a_webhook_that_arrives_twice_settles_a_payout_once,
    a_webhook_outranks_the_error_of_a_run_that_was_under_way,
    a_webhook_that_overtakes_a_success_changes_nothing,
    a_webhook_does_not_stop_the_parts_that_follow_it,
    did_not_happen_waits_for_the_run_to_end,
    did_not_happen_does_not_undo_a_success,
    a_late_success_after_another_run_raises_an_alert,
    a_late_success_keeps_a_rejected_key_from_running_again,
    a_late_success_is_not_replayed_to_a_corrected_call,
    an_unknown_provider_key_is_refused,
    a_late_success_after_a_wrong_verdict_raises_an_alert,
    a_retry_outside_a_turn_is_told_of_a_rejection_before_it_runs,
);

#[idempotent(classify = sort_error)]
async fn payout(#[idem(skip)] api: &Service, #[idem(key)] id: &str, cents: u64) -> ToolResult {
    api.perform_with_key(format!("payout {cents}"), idem::current()?.provider_key()).await
}

fn duplicates(worker: &Worker) -> usize {
    worker.warnings().iter().filter(|it| matches!(it, Warning::Duplicate { .. })).count()
}

async fn a_webhook_that_arrives_twice_settles_a_payout_once(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.lose_next_reply();
    assert!(worker.scope(payout(api, "P7", 40)).await.is_err());
    let sent = &api.keys_received()[0];
    let first = worker.confirm(sent, Resolution::done(1)?).await?;
    let second =
        worker.confirm(format!(" {}\n", sent.to_uppercase()), Resolution::done(1)?).await?;
    assert_eq!((first.state(), &first), (State::Done, &second));
    assert_eq!(
        events(&worker, first.key()).await?,
        [Event::Claimed, Event::Settled, Event::Confirmed]
    );
    assert_eq!(
        (worker.scope(payout(api, "P7", 40)).await?, api.count(), duplicates(&worker)),
        (1, 1, 0)
    );
    Ok(())
}

async fn a_webhook_outranks_the_error_of_a_run_that_was_under_way(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for (id, error) in
        [("P7", ToolError::TimedOut), ("P8", ToolError::Refused), ("P9", ToolError::RateLimited)]
    {
        let mut bank = api.pause_then_refuse_next(error);
        let run = worker.start(async move |api| payout(&api, id, 40).await);
        bank.reached().await;
        worker.confirm(api.keys_received().last().unwrap(), Resolution::done(77)?).await?;
        bank.open();
        assert_eq!([run.await??, worker.scope(payout(api, id, 40)).await?], [77, 77]);
    }
    assert_eq!(api.keys_received().len(), 3);
    Ok(())
}

async fn a_webhook_that_overtakes_a_success_changes_nothing(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let turn = worker.attempt();
    let mut bank = api.pause_next(Moment::AfterEffect);
    let webhook = async {
        bank.reached().await;
        let key = worker.only_record().await.provider_key();
        worker.confirm(key, Resolution::done(1).unwrap()).await.unwrap();
        bank.open();
    };
    assert_eq!(tokio::join!(shown(&turn, charge(api, 40)), webhook).0?, 1);
    assert_eq!(shown(&turn, charge(api, 50)).await?, 2);
    assert_eq!(shown(&worker.attempt_at(2), charge(api, 40)).await?, 3);
    assert_eq!(duplicates(&worker), 0);
    Ok(())
}

async fn a_webhook_does_not_stop_the_parts_that_follow_it(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let call = worker.call(idem::Key::business("pay_and_tell", "P7")?).run(async || {
        worker.confirm(idem::current()?.provider_key(), Resolution::done(1)?).await?;
        idem::part("tell", async || api.perform("mail").await).await
    });
    call.await?;
    assert_eq!(api.effects(), ["mail"]);
    Ok(())
}

async fn did_not_happen_waits_for_the_run_to_end(world: World) -> Result<()> {
    let (worker, api) = (world.impatient_worker(), &world.api);
    let mut bank = api.pause_then_refuse_next(ToolError::TimedOut);
    let run = worker.start(async |api| payout(&api, "P7", 40).await);
    bank.reached().await;
    let told = worker.confirm(&api.keys_received()[0], Resolution::Rejected).await?;
    assert_eq!(told.state(), State::Pending);
    assert_matches!(refusal(worker.scope(payout(api, "P7", 40)).await), Error::InFlight(_));
    bank.open();
    assert_matches!(refusal(run.await?), Error::Rejected(_));
    assert_eq!(worker.scope(payout(api, "P7", 40)).await?, 1);
    Ok(())
}

async fn did_not_happen_does_not_undo_a_success(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let mut bank = api.pause_next(Moment::BeforeEffect);
    let run = worker.start(async |api| payout(&api, "P7", 40).await);
    bank.reached().await;
    worker.confirm(&api.keys_received()[0], Resolution::NotApplied).await?;
    bank.open();
    assert_eq!(run.await??, 1);
    assert_eq!(
        worker.confirm(&api.keys_received()[0], Resolution::NotApplied).await?.state(),
        State::Done
    );
    assert_eq!((worker.scope(payout(api, "P7", 40)).await?, api.count()), (1, 1));
    Ok(())
}

async fn a_late_success_after_another_run_raises_an_alert(world: World) -> Result<()> {
    let api = &world.api;
    for (id, wrong) in [("P7", Resolution::NotApplied), ("P8", Resolution::Rejected)] {
        let worker = world.worker();
        api.lose_next_reply();
        assert!(worker.scope(payout(api, id, 40)).await.is_err());
        let first = api.keys_received().pop().unwrap();
        worker.resolve_doubt("payout", wrong).await?;
        worker.step().scope(payout(api, id, 40)).await?;

        let record = worker.confirm(&first, Resolution::done(1)?).await?;
        worker.confirm(&first, Resolution::done(1)?).await?;
        let alerts =
            events(&worker, record.key()).await?.into_iter().filter(|it| *it == Event::Duplicate);
        assert_eq!((alerts.count(), duplicates(&worker)), (1, 1));
    }
    Ok(())
}

async fn a_late_success_keeps_a_rejected_key_from_running_again(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for _try in 0..2 {
        api.refuse_next(ToolError::Refused);
        assert!(worker.scope(payout(api, "P7", 40)).await.is_err());
    }
    worker.confirm(&api.keys_received()[0], Resolution::done(77)?).await?;
    assert_eq!(
        (worker.scope(payout(api, "P7", 40)).await?, api.count(), duplicates(&worker)),
        (77, 0, 0)
    );
    Ok(())
}

async fn a_late_success_is_not_replayed_to_a_corrected_call(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for cents in [40, 400] {
        api.refuse_next(ToolError::RateLimited);
        assert!(worker.scope(payout(api, "P7", cents)).await.is_err());
    }
    worker.confirm(&api.keys_received()[0], Resolution::done(77)?).await?;
    assert_matches!(refusal(worker.scope(payout(api, "P7", 400)).await), Error::Conflict(_));
    Ok(())
}

async fn an_unknown_provider_key_is_refused(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.lose_next_reply();
    assert!(worker.scope(payout(api, "P7", 40)).await.is_err());
    let (before, sent) = (worker.only_record().await, &api.keys_received()[0]);
    let near = format!("{}{}", &sent[..35], if sent.ends_with('0') { 1 } else { 0 });
    let elsewhere = worker.namespace(format!("{}-other", world.namespace))?;
    for (ledger, key) in [
        (&*worker, ""),
        (&worker, "evt_1"),
        (&worker, &near),
        (&worker, &sent[..13]),
        (&elsewhere, sent),
    ] {
        let error = ledger.confirm(key, Resolution::done(1)?).await.unwrap_err();
        assert_matches!(error, Error::Invalid(_));
        assert_mentions(error, &["has sent the provider key"]);
    }
    assert_eq!(worker.only_record().await, before);
    Ok(())
}

async fn a_late_success_after_a_wrong_verdict_raises_an_alert(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let pay = async || {
        let call = worker.call(idem::Key::business("pay", "P7")?);
        let call = call.verify(async |run: &idem::Run| Ok(api.look_up(&run.provider_key())));
        call.run(async || api.perform_with_key("pay", idem::current()?.provider_key()).await).await
    };
    api.land_next_late();
    assert!(pay().await.is_err());
    world.clock.advance(SETTLE);
    assert_eq!(pay().await?.value, 2);
    for (serial, alerts) in [(2, 0), (1, 1), (1, 1)] {
        worker.confirm(&api.keys_received()[0], Resolution::done(serial)?).await?;
        assert_eq!(duplicates(&worker), alerts);
    }
    Ok(())
}

async fn a_retry_outside_a_turn_is_told_of_a_rejection_before_it_runs(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::TimedOut);
    assert!(worker.scope(payout(api, "P7", 40)).await.is_err());
    worker.confirm(&api.keys_received()[0], Resolution::Rejected).await?;
    assert_matches!(refusal(worker.scope(payout(api, "P7", 40)).await), Error::Rejected(_));
    assert_eq!(worker.scope(payout(api, "P7", 40)).await?, 1);
    Ok(())
}
