//! A tool that leaves a call in doubt to the model, once the model has been told.

use idem::{Error, Event, Turn, idempotent};

use crate::support::*;

on_every_store!(
    the_request_runs_only_after_the_notice_is_acknowledged,
    one_notice_permits_one_run,
    a_notice_permits_nothing_to_another_attempt,
    a_notice_in_a_later_turn_permits_that_turn,
);

#[idempotent(on_unknown = "ask_model")]
async fn nudge(#[idem(skip)] api: &Service, text: &str) -> ToolResult {
    api.perform(text).await
}

#[track_caller]
fn assert_notice(result: ToolResult) {
    assert_matches!(refusal(result), Error::Unknown(doubt) if doubt.model_decides);
}

/// An attempt whose model has seen the tool's own error, and no notice yet.
async fn in_doubt(world: &World) -> Turn {
    let turn = world.worker().attempt();
    world.api.lose_next_reply();
    assert_matches!(shown(&turn, nudge(&world.api, "Hello")).await, Err(ToolError::LostReply));
    turn
}

async fn the_request_runs_only_after_the_notice_is_acknowledged(world: World) -> Result<()> {
    let turn = in_doubt(&world).await;
    let (abandoned, discarding) = (turn.step(), turn.step());
    for step in [&abandoned, &abandoned, &discarding] {
        assert_notice(step.call("call_1", nudge(&world.api, "Hello")).await);
    }
    discarding.discard("call_1");
    discarding.acknowledge();
    assert_notice(shown(&turn, nudge(&world.api, "Hello")).await);
    assert_eq!(world.api.count(), 1);

    let worker = world.worker();
    for _delivery in 0..2 {
        assert_eq!(shown(&worker.resume(turn.checkpoint())?, nudge(&world.api, "Hello")).await?, 2);
    }
    let mut history = worker.history(worker.only_record().await.key()).await?;
    history.retain(|entry| entry.event == Event::Resent);
    assert_matches!(history[..], [entry] if entry.detail.as_deref() == Some("ask_model"));
    assert_eq!(world.api.count(), 2);
    Ok(())
}

async fn one_notice_permits_one_run(world: World) -> Result<()> {
    let turn = in_doubt(&world).await;
    assert_notice(shown(&turn, nudge(&world.api, "Hello")).await);
    let step = turn.step();
    world.api.lose_next_reply();
    assert_matches!(step.scope(nudge(&world.api, "Hello")).await, Err(ToolError::LostReply));
    assert_notice(step.scope(nudge(&world.api, "Hello")).await);
    assert_notice(shown(&turn, nudge(&world.api, "Hello")).await);
    assert_eq!(world.api.count(), 2);
    assert_eq!(shown(&turn, nudge(&world.api, "Hello")).await?, 3);
    Ok(())
}

async fn a_notice_permits_nothing_to_another_attempt(world: World) -> Result<()> {
    let turn = in_doubt(&world).await;
    assert_notice(shown(&turn, nudge(&world.api, "Hello")).await);
    assert_notice(world.worker().step().scope(nudge(&world.api, "Hello")).await);
    assert_held_by(shown(&world.worker().attempt(), nudge(&world.api, "Hi")).await, &["Hello"]);
    assert_eq!(world.api.count(), 1);
    Ok(())
}

async fn a_notice_in_a_later_turn_permits_that_turn(world: World) -> Result<()> {
    in_doubt(&world).await;
    let later = world.worker().attempt_at(2);
    assert_notice(shown(&later, nudge(&world.api, "Hello")).await);
    for turn in [later, world.worker().attempt_at(2)] {
        assert_eq!(shown(&turn, nudge(&world.api, "Hello")).await?, 2);
    }
    assert_eq!(world.api.count(), 2);
    Ok(())
}
