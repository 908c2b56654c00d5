//! A turn that meets several open calls at once, or meets one by its own `once` key, keeps track of
//! each of them.

use idem::{Error, Key, Resolution, Run, Step, Turn, Verdict, idempotent};
use idem_core::adapter::{Policy, Roles};
use idem_core::detached;
use serde_json::json;

use crate::support::*;

on_every_store!(
    one_identical_call_stands_for_one_of_two_identical_lost_calls,
    a_call_for_each_identical_lost_call_lets_the_rest_of_the_response_run,
    the_first_of_two_identical_calls_gets_the_lost_call_even_if_it_is_made_last,
    attaching_to_one_lost_call_while_passing_another_loses_neither,
    a_hold_names_a_record_once_however_the_turn_met_it,
    a_once_call_that_recovers_a_lost_call_holds_a_reworded_redelivery,
    a_once_call_that_moves_to_a_later_turn_leaves_no_gap_in_the_earlier,
    a_fresh_run_through_an_attachment_stores_its_own_arguments,
    a_tombstone_names_no_turn,
    a_repeat_that_recovers_its_lost_call_holds_a_reworded_redelivery,
    a_stateless_attempt_is_held_again_by_a_record_that_ran_anew,
    a_link_survives_its_target_being_attached,
    a_once_key_that_is_a_link_keeps_its_place_when_a_later_turn_runs_it,
    a_record_that_runs_anew_through_a_link_does_not_share_its_place,
);

const MARCH: &str = "March rent";
const APRIL: &str = "April rent";
const REWORDED: &str = "Rent for March";
const CALL_IDS: [&str; 3] = ["call_1", "call_2", "call_3"];

#[idempotent(once = "conversation", classify = sort_error)]
async fn send_report(#[idem(skip)] api: &Service, text: &str) -> ToolResult {
    api.perform(text).await
}

#[idempotent(safe_to_repeat)]
async fn set_rent(#[idem(skip)] api: &Service, memo: &str) -> ToolResult {
    api.perform(memo).await
}

/// Turn 1 makes these payments in one response, and learns of none.
async fn leave_lost_calls(world: &World, memos: &[&str]) -> Worker {
    let step = world.worker().step();
    for (call_id, memo) in CALL_IDS.iter().zip(memos) {
        world.api.lose_next_reply();
        assert!(step.call(call_id, pay_rent(&world.api, memo)).await.is_err());
    }
    world.worker()
}

fn announced(turn: &Turn, memos: &[&str]) -> Result<Step> {
    let key = |memo| Key::step("pay_rent", json!({ "memo": memo }));
    let keys = memos.iter().map(key).collect::<Result<Vec<_>, _>>()?;
    let step = turn.step();
    step.announce(CALL_IDS.into_iter().zip(&keys));
    Ok(step)
}

async fn one_identical_call_stands_for_one_of_two_identical_lost_calls(world: World) -> Result<()> {
    let worker = leave_lost_calls(&world, &[MARCH, MARCH]).await;
    // On the second delivery, the identical call has its record before it is made.
    for _delivery in 0..2 {
        let step = announced(&worker.attempt_at(2), &[MARCH, REWORDED])?;
        let pay = |call_id, memo| step.call(call_id, pay_rent(&world.api, memo));
        assert_held_by(pay("call_2", REWORDED).await, &[MARCH]);
        assert_matches!(refusal(pay("call_1", MARCH).await), Error::Unknown(_));
        assert_held_by(pay("call_2", REWORDED).await, &[MARCH]);
    }
    assert_eq!(world.api.effects(), [MARCH, MARCH]);
    Ok(())
}

async fn a_call_for_each_identical_lost_call_lets_the_rest_of_the_response_run(
    world: World,
) -> Result<()> {
    let turn = leave_lost_calls(&world, &[MARCH, MARCH]).await.attempt_at(2);
    let step = announced(&turn, &[MARCH, MARCH, APRIL])?;
    assert_eq!(step.call("call_3", pay_rent(&world.api, APRIL)).await?, 3);
    assert_eq!(world.api.effects(), [MARCH, MARCH, APRIL]);
    Ok(())
}

async fn the_first_of_two_identical_calls_gets_the_lost_call_even_if_it_is_made_last(
    world: World,
) -> Result<()> {
    let worker = leave_lost_calls(&world, &[MARCH]).await;
    let step = announced(&worker.attempt_at(2), &[MARCH, MARCH])?;
    assert_eq!(step.call("call_2", pay_rent(&world.api, MARCH)).await?, 2);

    let alone = shown(&worker.attempt_at(2), pay_rent(&world.api, MARCH)).await;
    assert_matches!(refusal(alone), Error::Unknown(_));
    assert_eq!(world.api.effects(), [MARCH, MARCH]);
    Ok(())
}

async fn attaching_to_one_lost_call_while_passing_another_loses_neither(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let step = worker.step();
    for memo in [MARCH, APRIL] {
        api.lose_next_reply();
        assert!(step.scope(set_rent(api, memo)).await.is_err());
    }
    let turn = worker.attempt_at(2);
    assert_matches!(refusal(shown(&turn, set_rent(api, REWORDED)).await), Error::Held(_));
    shown(&turn, set_rent(api, APRIL)).await?;

    assert_held_by(shown(&worker.attempt_at(2), set_rent(api, REWORDED)).await, &[MARCH, APRIL]);
    assert_no_place_is_shared(&worker).await;
    Ok(())
}

async fn a_hold_names_a_record_once_however_the_turn_met_it(world: World) -> Result<()> {
    let worker = leave_lost_calls(&world, &[MARCH]).await;
    let turn = worker.attempt_at(2);
    assert_held_by(shown(&turn, pay_rent(&world.api, APRIL)).await, &[MARCH]);
    shown(&turn, pay_rent(&world.api, APRIL)).await?;
    assert_matches!(refusal(shown(&turn, pay_rent(&world.api, MARCH)).await), Error::Unknown(_));

    let redelivered = shown(&worker.attempt_at(2), pay_rent(&world.api, REWORDED)).await;
    assert_held_by(redelivered, &[MARCH, APRIL]);
    Ok(())
}

async fn a_once_call_that_recovers_a_lost_call_holds_a_reworded_redelivery(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.lose_next_reply();
    assert!(shown(&worker.attempt(), send_report(api, MARCH)).await.is_err());
    worker.resolve_doubt("send_report", Resolution::done(1)?).await?;
    for _delivery in 0..2 {
        assert_held_by(shown(&worker.attempt_at(2), send_report(api, REWORDED)).await, &[MARCH]);
        assert_eq!(shown(&worker.attempt_at(2), send_report(api, MARCH)).await?, 1);
    }

    let turn = worker.attempt_at(2);
    shown(&turn, send_report(api, MARCH)).await?;
    shown(&turn, send_report(api, APRIL)).await?;
    assert_eq!(api.effects(), [MARCH, APRIL]);
    Ok(())
}

async fn a_once_call_that_moves_to_a_later_turn_leaves_no_gap_in_the_earlier(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::TimedOut);
    assert!(shown(&worker.attempt(), send_report(api, MARCH)).await.is_err());
    let slow = worker.attempt();
    assert_held_by(shown(&slow, send_report(api, APRIL)).await, &[MARCH]);
    worker.resolve_doubt("send_report", Resolution::NotApplied).await?;
    shown(&worker.attempt_at(2), send_report(api, MARCH)).await?;

    let fresh = worker.attempt();
    assert_held_by(shown(&fresh, send_report(api, APRIL)).await, &[MARCH]);
    shown(&fresh, send_report(api, APRIL)).await?;
    // It knows of March's doubt, and not of the run that followed.
    assert_held_by(shown(&slow, send_report(api, "Rent for April")).await, &[MARCH, APRIL]);
    assert_eq!(api.effects(), [MARCH, APRIL]);
    Ok(())
}

#[idempotent(verify = find_wire)]
async fn wire(#[idem(skip)] api: &Service, cents: u64, #[idem(ignore)] tag: &str) -> ToolResult {
    let current = idem::current()?;
    let tag = if current.is_resend() { current.first_run().arg("tag")? } else { tag.to_owned() };
    api.perform_with_key(format!("wire {cents}"), tag).await
}

async fn find_wire(api: &Service, first: &Run) -> ToolResult<Verdict<usize>> {
    Ok(api.look_up(&first.arg::<String>("tag")?))
}

async fn a_fresh_run_through_an_attachment_stores_its_own_arguments(world: World) -> Result<()> {
    let (worker, api) = (world.impatient_worker(), &world.api);
    api.refuse_next(ToolError::TimedOut);
    assert!(shown(&worker.attempt(), wire(api, 40, "a")).await.is_err());
    let turn = worker.attempt_at(2);
    assert_matches!(refusal(shown(&turn, wire(api, 40, "b")).await), Error::Unknown(_));
    worker.resolve_doubt("wire", Resolution::NotApplied).await?;

    api.lose_next_reply();
    assert_matches!(shown(&turn, wire(api, 40, "b")).await, Err(ToolError::LostReply));
    world.clock.advance(HOUR);
    shown(&turn, wire(api, 40, "b")).await?;
    assert_eq!(api.effects(), ["wire 40"]);
    Ok(())
}

async fn a_tombstone_names_no_turn(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.lose_next_reply();
    for turn in [1, 2] {
        assert!(shown(&worker.attempt_at(turn), send_report(api, "Shipped")).await.is_err());
    }
    worker.resolve_doubt("send_report", Resolution::done(1)?).await?;
    assert_eq!(worker.erase("conversation-1").await?.kept, 0);
    let tombstone = serde_json::to_string(&worker.only_record().await)?;
    assert!(!tombstone.contains("message-2"), "{tombstone}");
    Ok(())
}

async fn a_repeat_that_recovers_its_lost_call_holds_a_reworded_redelivery(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let resend = |text| idem::again("ticket-9", send_report(api, text));
    shown(&worker.attempt(), send_report(api, "Shipped")).await?;
    api.lose_next_reply();
    assert!(shown(&worker.attempt_at(2), resend("Shipped")).await.is_err());
    worker.resolve_doubt("send_report", Resolution::done(2)?).await?;
    assert_eq!(shown(&worker.attempt_at(3), resend("Shipped")).await?, 2);
    assert_held_by(shown(&worker.attempt_at(3), resend("It shipped")).await, &["Shipped"]);
    Ok(())
}

async fn a_stateless_attempt_is_held_again_by_a_record_that_ran_anew(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let reworded = serde_json::value::to_raw_value(&json!({ "memo": "Rent for March" }))?;
    let ask = async |claim: u8, seen| {
        let request = detached::Request {
            claim: serde_json::from_value(json!(format!("00000000-0000-4000-8000-{claim:012}")))?,
            tool: "pay_rent",
            arguments: &reworded,
            roles: Roles::default(),
            business_key: None,
            once: None,
            again: None,
            origin: serde_json::from_value(
                json!({ "conversation": "conversation-1", "turn": "message-1" }),
            )?,
            policy: Policy::default(),
            verifies_others: false,
            seen,
            step: Vec::new(),
            verdict: None,
            stamps: None,
            verdict_on: None,
        };
        anyhow::Ok(match detached::begin(&worker, request, || false).await? {
            detached::Answer::Ended(_, receipt, seen) => (receipt.error, seen),
            _ => panic!("it was let run"),
        })
    };
    api.refuse_next(ToolError::TimedOut);
    assert!(worker.step().scope(pay_rent(api, "March rent")).await.is_err());
    let (held, seen) = ask(1, detached::Recalled::default()).await?;
    assert_matches!(held, Some(Error::Held(_)));
    worker.resolve_doubt("pay_rent", Resolution::NotApplied).await?;
    worker.step().scope(pay_rent(api, "March rent")).await?;
    assert_matches!(ask(2, seen).await?.0, Some(Error::Held(_)));
    Ok(())
}

async fn a_link_survives_its_target_being_attached(world: World) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let pay = async |turn| shown(&worker.attempt_at(turn), charge(api, 40)).await;
    api.refuse_next(ToolError::TimedOut);
    assert!(pay(1).await.is_err() && pay(2).await.is_err());
    worker.resolve_doubt("charge", Resolution::NotApplied).await?;
    api.lose_next_reply();
    assert!(pay(3).await.is_err() && pay(1).await.is_err());
    assert_matches!(refusal(pay(2).await), idem::Error::Unknown(_));
    Ok(())
}

async fn a_once_key_that_is_a_link_keeps_its_place_when_a_later_turn_runs_it(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    api.refuse_next(ToolError::TimedOut);
    assert!(shown(&worker.attempt(), idem::again("1", send_report(api, MARCH))).await.is_err());
    let second = worker.attempt_at(2);
    assert_matches!(refusal(shown(&second, send_report(api, MARCH)).await), Error::Unknown(_));
    shown(&second, send_report(api, APRIL)).await?;
    worker.resolve_doubt("send_report", Resolution::NotApplied).await?;

    let third = worker.attempt_at(3);
    for text in ["May rent", MARCH] {
        shown(&third, send_report(api, text)).await?;
    }
    assert_held_by(shown(&worker.attempt_at(2), send_report(api, REWORDED)).await, &[MARCH, APRIL]);
    assert_held_by(
        shown(&worker.attempt_at(3), send_report(api, REWORDED)).await,
        &["May rent", MARCH],
    );
    assert_no_place_is_shared(&worker).await;
    Ok(())
}

async fn a_record_that_runs_anew_through_a_link_does_not_share_its_place(
    world: World,
) -> Result<()> {
    let (worker, api) = (world.worker(), &world.api);
    let turn = worker.attempt();
    let resend = async |label| shown(&turn, idem::again(label, send_report(api, MARCH))).await;
    shown(&turn, send_report(api, MARCH)).await?;
    api.refuse_next(ToolError::TimedOut);
    assert!(resend("1").await.is_err());
    assert_matches!(refusal(resend("2").await), Error::Unknown(_));
    worker.resolve_doubt("send_report", Resolution::NotApplied).await?;
    assert_eq!(resend("2").await?, 2);
    assert_no_place_is_shared(&worker).await;
    Ok(())
}

async fn assert_no_place_is_shared(worker: &Worker) {
    let places: Vec<_> = worker.all_records().await.iter().map(|it| it.index().place).collect();
    assert_eq!(places.iter().collect::<std::collections::BTreeSet<_>>().len(), places.len());
}
