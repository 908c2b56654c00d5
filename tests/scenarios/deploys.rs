//! A deploy changes a tool between a call and its retry.

use std::time::Duration;

use idem::{Arguments, Error, Key, Role, Run};

use crate::support::*;

on_every_store!(
    an_argument_that_is_added_with_its_default_keeps_the_key,
    a_retry_across_any_change_of_roles_does_not_run,
    a_model_that_has_read_of_the_old_call_goes_on,
    a_doubt_that_was_read_holds_its_retry_after_a_deploy,
    so_does_the_success_that_its_stalled_run_then_reports,
    a_call_that_was_found_absent_yields_to_its_replacement_in_doubt,
    business_keys_of_one_shape_do_not_hold_each_other,
);

use Role::{Ignore, Key as InKey, Plain};

/// The roles of `order`, `cents` and, if the tool has it yet, `currency`.
type Release = (Role, Role, Option<Role>);

fn arguments((order, cents, currency): Release, id: &str) -> Arguments {
    let mut arguments = Arguments::new();
    arguments.add("order", order, id).add("cents", cents, &400);
    if let Some(role) = currency {
        arguments.add("currency", role, "EUR");
    }
    arguments
}

async fn pay(api: &Service, tool: &str, arguments: Arguments) -> ToolResult {
    idem::run(Key::from_args(tool, arguments)?, async || api.perform(tool).await).await
}

async fn an_argument_that_is_added_with_its_default_keeps_the_key(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for (serial, (order, currency)) in (1..).zip([(Plain, Plain), (InKey, Plain), (InKey, InKey)]) {
        let tool = format!("pay-{serial}");
        worker.step().scope(pay(api, &tool, arguments((order, Plain, None), "O7"))).await?;
        let mut added = arguments((order, Plain, Some(currency)), "O7");
        added.default_to("currency", "EUR");
        assert_eq!(worker.step().scope(pay(api, &tool, added)).await?, serial);
    }
    Ok(())
}

async fn a_retry_across_any_change_of_roles_does_not_run(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let releases = [
        (Plain, Plain, None),
        (Plain, Ignore, None),
        (Plain, Plain, Some(Plain)),
        (InKey, Plain, None),
        (InKey, Plain, Some(Plain)),
        (InKey, InKey, None),
        (Plain, InKey, Some(Ignore)),
    ];
    for (before, after) in
        releases.into_iter().flat_map(|before| releases.map(|after| (before, after)))
    {
        let tool = format!("{before:?} to {after:?}");
        let serial = worker.step().scope(pay(api, &tool, arguments(before, "O7"))).await?;
        match worker.step().scope(pay(api, &tool, arguments(after, "O7"))).await {
            Ok(replayed) => assert_eq!(replayed, serial, "{tool}"),
            refused => assert_matches!(refusal(refused), Error::Held(_) | Error::Conflict(_)),
        }
    }
    assert_eq!(api.count(), releases.len().pow(2));
    Ok(())
}

async fn a_model_that_has_read_of_the_old_call_goes_on(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let [step, order, both] = [(Plain, Plain, None), (InKey, Plain, None), (InKey, InKey, None)];
    for (before, after) in [(step, order), (order, step), (order, both)] {
        let (tool, turn) = (format!("{before:?} to {after:?}"), worker.attempt());
        let serial = shown(&turn, pay(api, &tool, arguments(before, "O7"))).await?;
        assert_eq!(shown(&turn, pay(api, &tool, arguments(after, "O8"))).await?, serial + 1);

        let redelivery = worker.attempt();
        let call = || shown(&redelivery, pay(api, &tool, arguments(after, "O9")));
        assert_matches!(refusal(call().await), Error::Held(_));
        assert_eq!(call().await?, serial + 2);
    }
    Ok(())
}

async fn a_doubt_that_was_read_holds_its_retry_after_a_deploy(world: World) -> Result<()> {
    let (worker, api, before) = (world.worker(), &world.api, (Plain, Plain, None));
    for after in [(Plain, Plain, Some(Plain)), (Plain, Ignore, None), (InKey, Plain, None)] {
        let (tool, turn, count) = (format!("{after:?}"), worker.attempt(), api.count());
        api.lose_next_reply();
        assert!(shown(&turn, pay(api, &tool, arguments(before, "O7"))).await.is_err());
        assert_matches!(
            refusal(shown(&turn, pay(api, &tool, arguments(before, "O7"))).await),
            Error::Unknown(_)
        );

        let resumed = worker.resume(turn.checkpoint())?;
        assert_matches!(
            refusal(shown(&resumed, pay(api, &tool, arguments(after, "O7"))).await),
            Error::Held(_)
        );
        assert_eq!(shown(&resumed, pay(api, &tool, arguments(after, "O8"))).await?, count + 2);
    }
    Ok(())
}

async fn so_does_the_success_that_its_stalled_run_then_reports(world: World) -> Result<()> {
    let (worker, api, before) = (world.impatient_worker(), &world.api, (Plain, Plain, None));
    for after in [(Plain, Plain, Some(Plain)), (InKey, Plain, None)] {
        for regains_lease in [false, true] {
            let lease = if regains_lease { Duration::from_millis(40) } else { LEASE };
            let owner = world.worker_with(options().lease(lease));
            let tool = format!("{after:?} {regains_lease}");
            let (mut bank, name) = (api.pause_next(Moment::AfterEffect), tool.clone());
            let run = owner.start(async move |api| pay(&api, &name, arguments(before, "O7")).await);
            bank.reached().await;
            let mut renewal = regains_lease.then(|| owner.link.stall_command());
            if let Some(renewal) = &mut renewal {
                renewal.reached().await;
            }
            world.clock.advance(2 * LEASE);
            let turn = worker.attempt();
            let told = refusal(shown(&turn, pay(api, &tool, arguments(before, "O7"))).await);
            if let Some(renewal) = renewal {
                renewal.open();
                worker.sees_renewal_of(told.record().unwrap().key()).await;
            }
            bank.open();
            let count = run.await??;

            let retry = shown(&turn, pay(api, &tool, arguments(after, "O7"))).await;
            assert_matches!(refusal(retry), Error::Held(_));
            assert_eq!(shown(&turn, pay(api, &tool, arguments(after, "O7"))).await?, count + 1);
        }
    }
    Ok(())
}

async fn a_call_that_was_found_absent_yields_to_its_replacement_in_doubt(
    world: World,
) -> Result<()> {
    async fn pay_with_key(api: Service, tool: String, release: Release) -> ToolResult {
        let call = idem::call(Key::from_args(&tool, arguments(release, "O7"))?);
        call.provider_dedupes(DAY)
            .verify(async |first: &Run| Ok(api.look_up(&first.provider_key())))
            .run(async || api.perform_with_key(&tool, idem::current()?.provider_key()).await)
            .await
            .map(|returned| returned.value)
    }

    let (worker, api) = (world.impatient_worker(), &world.api);
    let [step, order, both] = [(Plain, Plain, None), (InKey, Plain, None), (InKey, InKey, None)];
    for (count, (before, after)) in (1..).zip([(step, order), (order, step), (order, both)]) {
        let pay = |release| worker.start(|api| pay_with_key(api, format!("pay-{count}"), release));
        let mut stall = api.pause_then_refuse_next(ToolError::TimedOut);
        let stalled = pay(before);
        stall.reached().await;
        world.clock.advance(LEASE);
        assert_matches!(refusal(pay(after).await?), Error::Held(_));
        world.clock.advance(LEASE + SETTLE);

        api.lose_next_reply();
        assert_matches!(pay(after).await?, Err(ToolError::LostReply));
        stall.open();
        assert_matches!(stalled.await?, Err(ToolError::TimedOut));

        assert_matches!(refusal(pay(before).await?), Error::Held(_));
        assert_eq!((pay(after).await??, api.count()), (count, count));
    }
    Ok(())
}

async fn business_keys_of_one_shape_do_not_hold_each_other(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    for order in 1..=20 {
        assert_eq!(worker.step().scope(refund(api, &format!("O{order}"), 400)).await?, order);
    }
    Ok(())
}
