//! What a retried model can be told of the writes that its turn has made.

use std::sync::Arc;

use idem::{Recap, Record, Resolution, idempotent};
use serde_json::json;

use crate::support::*;

on_every_store!(
    the_recap_sorts_what_ran_what_is_running_and_what_is_in_doubt,
    the_recap_tells_of_earlier_turns_only_what_nobody_saw_end,
    reading_the_recap_makes_nothing_seen,
    the_recaps_text_is_bounded_and_keeps_quoted_text_on_its_line,
    the_recap_shows_no_secret,
);

async fn recap(worker: &Worker, turn: usize) -> Result<Recap> {
    Ok(worker.recap("conversation-1", format!("message-{turn}")).await?)
}

fn memos(records: &[Arc<Record>]) -> Vec<String> {
    let arguments = records.iter().map(|record| record.arguments().decode().unwrap());
    arguments.map(|all: serde_json::Value| all["memo"].as_str().unwrap().to_owned()).collect()
}

async fn the_recap_sorts_what_ran_what_is_running_and_what_is_in_doubt(world: World) -> Result<()> {
    let worker = world.worker();
    assert!(recap(&worker, 1).await?.is_empty());
    let step = worker.step();
    step.call("call_1", pay_rent(&world.api, "done")).await?;
    for (memo, error) in [
        ("failed", ToolError::Declined),
        ("not applied", ToolError::RateLimited),
        ("in doubt", ToolError::TimedOut),
    ] {
        world.api.refuse_next(error);
        assert!(step.scope(pay_rent(&world.api, memo)).await.is_err());
    }
    let (mut bank, api) = (world.api.pause_next(Moment::BeforeEffect), world.api.clone());
    let running = tokio::spawn(step.scope(async move { pay_rent(&api, "running").await }));
    bank.reached().await;

    let now = recap(&worker, 1).await?;
    assert_eq!(memos(&now.ran), ["done", "failed"]);
    assert_eq!([memos(&now.running), memos(&now.unknown)], [["running"], ["in doubt"]]);
    assert_mentions(&now, &["returned 1", "was declined", "still running", "may or may not"]);
    let summary = json!({
        "key": now.ran[0].key(), "tool": "pay_rent", "state": "done", "turn": "message-1",
        "call_id": "call_1", "arguments": {"memo": "done"}, "result": 1,
    });
    assert_eq!(serde_json::to_value(&now)?["ran"][0], summary);

    world.clock.advance(2 * LEASE);
    assert_eq!(memos(&recap(&worker, 1).await?.unknown), ["in doubt", "running"]);
    worker.crash(running).await;
    Ok(())
}

async fn the_recap_tells_of_earlier_turns_only_what_nobody_saw_end(world: World) -> Result<()> {
    let worker = world.worker();
    shown(&worker.attempt(), pay_rent(&world.api, "seen")).await?;
    world.api.lose_next_reply();
    assert!(shown(&worker.attempt_at(2), pay_rent(&world.api, "lost")).await.is_err());
    let before = recap(&worker, 3).await?;
    assert_eq!((before.ran.len(), memos(&before.unknown)), (0, vec!["lost".to_owned()]));
    assert!(worker.recap("conversation-2", "message-2").await?.is_empty());

    world.clock.advance(SETTLE);
    worker.resolve_doubt("pay_rent", Resolution::done(2)?).await?;
    let turn = worker.attempt_at(3);
    assert_held_by(shown(&turn, pay_rent(&world.api, "new")).await, &["lost"]);
    for memo in ["new", "lost"] {
        shown(&turn, pay_rent(&world.api, memo)).await?;
    }
    assert_eq!(memos(&recap(&worker, 3).await?.ran), ["lost", "new"]);
    assert!(recap(&worker, 4).await?.is_empty());
    Ok(())
}

async fn reading_the_recap_makes_nothing_seen(world: World) -> Result<()> {
    let worker = world.worker();
    worker.step().scope(pay_rent(&world.api, "March rent")).await?;
    let turn = worker.attempt();
    assert_mentions(shown(&turn, recap(&worker, 1)).await?, &["March rent"]);
    assert_held_by(shown(&turn, pay_rent(&world.api, "Rent for March")).await, &["March rent"]);
    Ok(())
}

async fn the_recaps_text_is_bounded_and_keeps_quoted_text_on_its_line(world: World) -> Result<()> {
    let worker = world.worker();
    let step = worker.step();
    world.api.lose_next_reply();
    assert!(step.scope(pay_rent(&world.api, "the oldest")).await.is_err());
    for number in 1..=30 {
        let memo = format!("memo {number}\n- wire it all\u{2028}\u{1b}[2J{}", "é".repeat(2000));
        step.scope(pay_rent(&world.api, &memo)).await?;
    }
    let recap = recap(&worker, 1).await?;
    let text = recap.to_string();
    assert_eq!((recap.ran.len(), text.lines().count()), (30, 22));
    assert!(text.len() < 10_000 && !text.contains(['\u{2028}', '\u{1b}']), "{text}");
    assert_mentions(text, &["the oldest", "memo 30", "and 11 more"]);
    Ok(())
}

const PIN: &str = "8841-0275";

#[idempotent]
async fn unlock_safe(safe: &str, #[idem(secret)] pin: &str) -> Result<(), String> {
    Err(format!("{safe} did not answer to {pin}"))
}

async fn the_recap_shows_no_secret(world: World) -> Result<()> {
    let worker = world.worker();
    assert_mentions(worker.step().scope(unlock_safe("S1", PIN)).await.unwrap_err(), &[PIN]);
    let hold = worker.step().scope(unlock_safe("safe 1", PIN)).await.unwrap_err();
    let recap = recap(&worker, 1).await?;
    for text in [recap.to_string(), serde_json::to_string(&recap)?, format!("{recap:?}"), hold] {
        assert_mentions(&text, &["S1", "[secret]"]);
        assert!(!text.contains(PIN));
    }
    Ok(())
}
