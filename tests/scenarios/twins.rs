//! A turn has more calls of one tool than a hold can show, or than one number can tell apart.

use idem::{Error, Key, Step, idempotent};

use crate::support::*;

on_every_store!(
    records_that_a_hold_has_no_room_for_go_on_holding,
    a_hold_whose_caller_was_cancelled_was_not_seen,
    a_repeat_after_a_hold_does_not_take_the_number_of_a_twin_that_had_no_effect,
    a_redelivery_replays_the_twin_that_got_through_and_runs_the_other,
    so_does_one_whose_other_call_verify_finds_absent,
    a_large_response_is_not_held_by_its_own_calls,
    a_hold_gives_the_start_of_large_payloads,
    a_hold_has_no_invisible_text,
);

const MEMO: &str = "March rent";

#[idempotent]
async fn post_card(#[idem(skip)] api: &Service, to: &str) -> ToolResult {
    api.perform(to).await
}

async fn records_that_a_hold_has_no_room_for_go_on_holding(world: World) -> Result<()> {
    let names = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ivy"];
    let lost = world.worker().step();
    for name in names {
        lost.call(name, post_card(&world.api, name)).await?;
    }
    let turn = world.worker().attempt();
    let hold = assert_held_by(shown(&turn, post_card(&world.api, "Harold")).await, &names[..5]);
    assert!(hold.has_more && !hold.to_string().contains("Hal"), "{hold}");
    let hold = assert_held_by(shown(&turn, post_card(&world.api, "Harold")).await, &names[5..]);
    assert!(!hold.has_more && hold.to_string().contains("Hal"), "{hold}");
    assert_eq!(world.api.effects(), names);
    Ok(())
}

async fn a_hold_whose_caller_was_cancelled_was_not_seen(world: World) -> Result<()> {
    world.worker().step().scope(pay_rent(&world.api, MEMO)).await?;
    let worker = world.worker();
    let (turn, api) = (worker.attempt(), world.api.clone());
    let step = turn.step();
    let mut decided = worker.link.stall_reply();
    let task = tokio::spawn(step.scope(async move { pay_rent(&api, "Rent for March").await }));
    decided.reached().await;
    // The hold is written to the history before it is returned.
    let mut noted = worker.link.stall_command();
    decided.open();
    noted.reached().await;
    task.abort();
    assert!(task.await.is_err());
    noted.open();
    step.acknowledge();

    assert_held_by(shown(&turn, pay_rent(&world.api, "The rent")).await, &[MEMO]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

/// Of two identical payments, the first has no effect and the second meets `mishap`.
async fn pay_twice(world: &World, mishap: impl FnOnce(&Service)) {
    let step = world.worker().step();
    world.api.refuse_next(ToolError::RateLimited);
    mishap(&world.api);
    for call_id in ["call_1", "call_2"] {
        let _ = step.call(call_id, pay_rent(&world.api, MEMO)).await;
    }
    assert_eq!(world.api.count(), 1);
}

async fn a_repeat_after_a_hold_does_not_take_the_number_of_a_twin_that_had_no_effect(
    world: World,
) -> Result<()> {
    pay_twice(&world, Service::lose_next_reply).await;
    let turn = world.worker().attempt();
    assert_held_by(shown(&turn, pay_rent(&world.api, "Rent for March")).await, &[MEMO]);
    let resumed =
        world.worker().resume(serde_json::from_value(serde_json::to_value(turn.checkpoint())?)?)?;
    for turn in [&turn, &resumed] {
        assert_matches!(refusal(shown(turn, pay_rent(&world.api, MEMO)).await), Error::Unknown(_));
    }
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_redelivery_replays_the_twin_that_got_through_and_runs_the_other(
    world: World,
) -> Result<()> {
    pay_twice(&world, |_| ()).await;
    let turn = world.worker().attempt();
    for result in [1, 2, 3] {
        assert_eq!(shown(&turn, pay_rent(&world.api, MEMO)).await?, result);
    }
    Ok(())
}

async fn so_does_one_whose_other_call_verify_finds_absent(world: World) -> Result<()> {
    let api = &world.api;
    let pay = async || {
        let call = idem::call(Key::step("pay", MEMO)?)
            .verify_blocking(|first| Ok(api.look_up(&first.provider_key())))
            .run(async || api.perform_with_key(MEMO, idem::current()?.provider_key()).await);
        ToolResult::Ok(call.await?.value)
    };
    let lost = world.worker().step();
    api.refuse_next(ToolError::TimedOut);
    assert!(lost.call("call_1", pay()).await.is_err());
    assert_eq!(lost.call("call_2", pay()).await?, 1);
    world.clock.advance(LEASE + SETTLE);

    let turn = world.worker().attempt();
    assert_eq!((shown(&turn, pay()).await?, api.count()), (1, 1));
    assert_eq!((shown(&turn, pay()).await?, api.count()), (2, 2));
    Ok(())
}

async fn a_large_response_is_not_held_by_its_own_calls(world: World) -> Result<()> {
    let names: Vec<_> = (0..150).map(|number| format!("friend {number}")).collect();
    let respond = async |step: Step, names: &[String]| {
        let key = |name| Key::step("post_card", serde_json::json!({ "to": name }));
        let keys = names.iter().map(key).collect::<Result<Vec<_>, _>>()?;
        step.announce(names.iter().map(String::as_str).zip(&keys));
        let calls = names.iter().map(|name| step.call(name, post_card(&world.api, name)));
        anyhow::Ok(futures_util::future::try_join_all(calls).await?)
    };
    respond(world.worker().step(), &names[1..]).await?;
    // The new call comes first, when no other has found its record.
    respond(world.worker().step(), &names).await?;
    assert_eq!(world.api.count(), names.len());
    Ok(())
}

async fn a_hold_gives_the_start_of_large_payloads(world: World) -> Result<()> {
    let (worker, large) = (world.worker(), "x".repeat(100_000));
    let upload = |text: &str| {
        idem::run(Key::step("upload", text).unwrap(), async || ToolResult::Ok(large.clone()))
    };
    worker.step().scope(upload(&large)).await?;

    let Error::Held(hold) = refusal(worker.step().scope(upload("y")).await) else {
        panic!("it was not held")
    };
    let outline = &hold.records[0];
    assert!(outline.is_abridged() && outline.encode()?.len() < 3000);
    assert_mentions(&hold, &["upload with \"xxx", "returned \"xxx"]);
    let whole = worker.record(outline.key()).await?.unwrap();
    assert_eq!(
        [whole.arguments(), whole.result().unwrap()].map(|it| it.decode::<String>().unwrap()),
        [large.clone(), large.clone()]
    );
    assert_eq!(worker.step().scope(upload(&large)).await?, large);
    Ok(())
}

async fn a_hold_has_no_invisible_text(world: World) -> Result<()> {
    let hidden =
        "\u{200b}\u{200d}\u{ad}\u{2060}\u{feff}\u{202e}\u{2066}\u{e0041}\u{fe0f}\u{e0100}\u{3164}";
    world.worker().step().scope(pay_rent(&world.api, &format!("rent{hidden}"))).await?;
    let hold = refusal(world.worker().step().scope(pay_rent(&world.api, MEMO)).await).to_string();
    assert!(
        hold.is_ascii() && hold.contains(r"rent\u200b\u200d") && hold.contains(r"\udb40\udc41"),
        "{hold}"
    );
    Ok(())
}
