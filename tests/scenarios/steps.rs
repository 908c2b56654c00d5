//! An identical call is a retry until the model has seen its result.

use idem::Outcome::{Ran, Replayed};
use idem::{Checkpoint, Error, Step, Turn, Warning, idempotent};

use crate::support::*;

on_every_store!(
    a_wrapper_that_lost_the_reply_gets_the_first_result,
    a_call_inserted_on_redelivery_shifts_no_other,
    identical_calls_under_one_id_run_once,
    identical_calls_under_two_ids_run_twice,
    identical_once_calls_under_two_ids_run_once,
    a_second_charge_after_the_receipt_runs_and_both_replay,
    another_turn_or_conversation_is_another_intent,
    a_checkpoint_continues_the_count_on_another_worker,
    a_checkpoint_from_a_newer_release_is_refused,
    a_checkpoint_from_another_namespace_is_refused,
    a_discarded_result_was_not_seen,
    acknowledging_twice_counts_once,
    acknowledging_an_error_advances_nothing,
    a_step_keeps_the_numbering_it_was_created_with,
    a_host_that_never_acknowledges_gets_one_hint,
    once_in_a_turn_outlasts_acknowledgement,
    once_in_a_conversation_outlasts_the_turn,
    again_repeats_a_business_key_once_for_each_label,
);

/// One whole step: the model charges 40 and sees the result.
async fn charge_and_show(world: &World, turn: &Turn) -> ToolResult {
    let step = turn.step();
    let result = step.scope(charge(&world.api, 40)).await;
    step.acknowledge();
    result
}

async fn a_wrapper_that_lost_the_reply_gets_the_first_result(world: World) -> Result<()> {
    let step = world.worker().step();
    let first = step.scope(charge(&world.api, 40)).await?;
    assert_eq!(step.scope(charge(&world.api, 40)).await?, first);
    assert_eq!(outcomes(&step), [Ran, Replayed]);
    assert_eq!(world.api.effects(), ["charge 40"]);
    Ok(())
}

#[idempotent]
async fn credit(#[idem(skip)] api: &Service, cents: u64) -> ToolResult {
    api.perform(format!("credit {cents}")).await
}

#[idempotent]
async fn add_note(#[idem(skip)] api: &Service, text: &str) -> ToolResult {
    api.perform(format!("note {text}")).await
}

async fn a_call_inserted_on_redelivery_shifts_no_other(world: World) -> Result<()> {
    let step = world.worker().step();
    step.call("call_a", credit(&world.api, 15)).await?;
    step.acknowledge();

    let redelivery = world.worker().attempt();
    let step = redelivery.step();
    step.call("call_a", add_note(&world.api, "late parcel")).await?;
    step.acknowledge();
    let step = redelivery.step();
    assert_eq!(step.call("call_b", credit(&world.api, 15)).await?, 1);
    assert_eq!(outcomes(&step), [Replayed]);
    assert_eq!(world.api.effects(), ["credit 15", "note late parcel"]);
    Ok(())
}

#[idempotent]
async fn add_ticket(#[idem(skip)] api: &Service, show: &str) -> ToolResult {
    api.perform(format!("ticket for {show}")).await
}

#[idempotent(once = "turn")]
async fn add_only_ticket(#[idem(skip)] api: &Service, show: &str) -> ToolResult {
    api.perform(format!("ticket for {show}")).await
}

/// Makes a call twice in parallel, checks that a redelivery under new ids gets the same two
/// answers, and returns them sorted.
async fn twice_then_redelivered(
    world: &World,
    ids: [&str; 2],
    tool: impl AsyncFn() -> ToolResult,
) -> Result<[usize; 2]> {
    let respond = async |step: Step, [first, second]: [String; 2]| {
        tokio::try_join!(step.call(first, tool()), step.call(second, tool()))
    };
    let answers = respond(world.worker().step(), ids.map(str::to_owned)).await?;
    let redelivery = world.worker();
    assert_eq!(respond(redelivery.step(), ids.map(|id| format!("new_{id}"))).await?, answers);
    assert_eq!(redelivery.outcomes(), [Replayed, Replayed]);
    Ok([answers.0.min(answers.1), answers.0.max(answers.1)])
}

async fn identical_calls_under_one_id_run_once(world: World) -> Result<()> {
    let tool = async || add_ticket(&world.api, "matinee").await;
    assert_eq!(twice_then_redelivered(&world, ["a", "a"], tool).await?, [1, 1]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn identical_calls_under_two_ids_run_twice(world: World) -> Result<()> {
    let tool = async || add_ticket(&world.api, "matinee").await;
    assert_eq!(twice_then_redelivered(&world, ["a", "b"], tool).await?, [1, 2]);
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn identical_once_calls_under_two_ids_run_once(world: World) -> Result<()> {
    let tool = async || add_only_ticket(&world.api, "matinee").await;
    assert_eq!(twice_then_redelivered(&world, ["a", "b"], tool).await?, [1, 1]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_second_charge_after_the_receipt_runs_and_both_replay(world: World) -> Result<()> {
    for outcome in [Ran, Replayed] {
        let worker = world.worker();
        let turn = worker.attempt();
        assert_eq!(charge_and_show(&world, &turn).await?, 1);
        assert_eq!(charge_and_show(&world, &turn).await?, 2);
        assert_eq!(worker.outcomes(), [outcome; 2]);
        assert_matches!(worker.warnings()[..], []);
    }
    assert_eq!(world.api.effects(), ["charge 40", "charge 40"]);
    Ok(())
}

async fn another_turn_or_conversation_is_another_intent(world: World) -> Result<()> {
    let worker = world.worker();
    for (conversation, turn, serial) in [("a", "bc", 1), ("a", "d", 2), ("ab", "c", 3)] {
        assert_eq!(charge_and_show(&world, &worker.turn(conversation, turn)?).await?, serial);
    }
    Ok(())
}

async fn a_checkpoint_continues_the_count_on_another_worker(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    charge_and_show(&world, &turn).await?;
    let stored = serde_json::to_string(&turn.checkpoint())?;

    for outcome in [Ran, Replayed] {
        let worker = world.worker();
        let resumed = worker.resume(serde_json::from_str(&stored)?)?;
        assert_eq!((resumed.conversation(), resumed.id()), (turn.conversation(), turn.id()));
        assert_eq!(charge_and_show(&world, &resumed).await?, 2);
        assert_eq!(worker.outcomes(), [outcome]);
    }
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn a_checkpoint_from_a_newer_release_is_refused(world: World) -> Result<()> {
    let mut stored = serde_json::to_value(world.worker().attempt().checkpoint())?;
    stored["version"] = 3.into();
    assert_mentions(serde_json::from_value::<Checkpoint>(stored).unwrap_err(), &["upgrade idem"]);
    Ok(())
}

async fn a_checkpoint_from_another_namespace_is_refused(world: World) -> Result<()> {
    let worker = world.worker();
    let error = worker.namespace("other")?.resume(worker.attempt().checkpoint()).unwrap_err();
    assert_matches!(error, Error::Invalid(_));
    assert_mentions(error, &["another namespace", &world.namespace]);
    Ok(())
}

async fn a_discarded_result_was_not_seen(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    let step = turn.step();
    step.call("shown", credit(&world.api, 15)).await?;
    step.call("cut_off", charge(&world.api, 40)).await?;
    step.discard("cut_off");
    step.acknowledge();

    let step = turn.step();
    step.scope(credit(&world.api, 15)).await?;
    step.scope(charge(&world.api, 40)).await?;
    assert_eq!(outcomes(&step), [Ran, Replayed]);
    assert_eq!(world.api.effects(), ["credit 15", "charge 40", "credit 15"]);
    Ok(())
}

async fn acknowledging_twice_counts_once(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    let step = turn.step();
    step.scope(charge(&world.api, 40)).await?;
    step.acknowledge();
    let after_once = turn.checkpoint();
    step.acknowledge();
    assert_eq!(turn.checkpoint(), after_once);
    assert_eq!(charge_and_show(&world, &turn).await?, 2);

    let redelivery = world.worker().attempt();
    assert_eq!(charge_and_show(&world, &redelivery).await?, 1);
    assert_eq!(charge_and_show(&world, &redelivery).await?, 2);
    Ok(())
}

async fn acknowledging_an_error_advances_nothing(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    world.api.lose_next_reply();
    assert_matches!(charge_and_show(&world, &turn).await, Err(ToolError::LostReply));
    for _ in 0..2 {
        assert_matches!(refusal(charge_and_show(&world, &turn).await), Error::Unknown(_));
    }
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_step_keeps_the_numbering_it_was_created_with(world: World) -> Result<()> {
    let turn = world.worker().attempt();
    let (step, hedge) = (turn.step(), turn.step());
    step.scope(charge(&world.api, 40)).await?;
    step.acknowledge();

    for straggler in [step, hedge] {
        assert_eq!(straggler.scope(charge(&world.api, 40)).await?, 1);
    }
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_host_that_never_acknowledges_gets_one_hint(world: World) -> Result<()> {
    let worker = world.worker();
    let turn = worker.attempt();
    let step = turn.step();
    for _ in 0..2 {
        step.scope(charge(&world.api, 40)).await?;
    }
    assert_matches!(worker.warnings()[..], []);

    for _ in 0..3 {
        assert_eq!(turn.step().scope(charge(&world.api, 40)).await?, 1);
    }
    assert_matches!(worker.warnings()[..], [Warning::Unacknowledged { .. }]);
    assert_mentions(&worker.warnings()[0], &["step.acknowledge()"]);
    Ok(())
}

async fn once_in_a_turn_outlasts_acknowledgement(world: World) -> Result<()> {
    let worker = world.worker();
    for (message, serial) in [("message-1", 1), ("message-2", 2)] {
        let turn = worker.turn("conversation-1", message)?;
        for _ in 0..2 {
            let step = turn.step();
            assert_eq!(step.scope(add_only_ticket(&world.api, "matinee")).await?, serial);
            step.acknowledge();
        }
    }
    assert_eq!(world.api.count(), 2);
    Ok(())
}

#[idempotent(once = "conversation")]
async fn send_update(#[idem(skip)] api: &Service, text: &str) -> ToolResult {
    api.perform(format!("update {text}")).await
}

async fn once_in_a_conversation_outlasts_the_turn(world: World) -> Result<()> {
    let worker = world.worker();
    for (conversation, turn, serial) in [("c1", "m1", 1), ("c1", "m2", 1), ("c2", "m1", 2)] {
        let step = worker.turn(conversation, turn)?.step();
        assert_eq!(step.scope(send_update(&world.api, "shipped")).await?, serial);
    }
    for _delivery in 0..2 {
        let resend = idem::again("m3", send_update(&world.api, "shipped"));
        assert_eq!(worker.turn("c1", "m3")?.step().scope(resend).await?, 3);
    }
    assert_eq!(world.api.count(), 3);
    Ok(())
}

async fn again_repeats_a_business_key_once_for_each_label(world: World) -> Result<()> {
    let worker = world.worker();
    let call = || worker.scope(refund(&world.api, "O7", 400));
    assert_eq!(call().await?, 1);
    for (label, serial) in [("ticket-1", 2), ("ticket-1", 2), ("ticket-2", 3)] {
        assert_eq!(idem::again(label, call()).await?, serial);
    }
    assert_eq!(call().await?, 1);
    assert_eq!(world.api.count(), 3);

    for receipt in &worker.receipts()[..2] {
        let history = worker.history(receipt.key).await?;
        let entry = history.iter().find(|entry| entry.event == idem::Event::RunAgain).unwrap();
        assert_mentions(entry.detail.as_ref().unwrap(), &["ticket-1"]);
    }
    Ok(())
}
