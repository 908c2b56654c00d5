//! The model's stream breaks, and the turn is retried.

use idem::agent::stream::{Assembler, Format, Incomplete, Reason};
use idem::{Turn, idempotent};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

on_every_store!(
    a_retry_that_books_another_van_is_held_until_it_asks_again,
    a_retry_that_only_talks_is_told_of_the_van_by_the_recap,
    a_stream_cut_inside_a_call_leaves_no_record,
);

#[idempotent]
async fn book_van(#[idem(skip)] api: &Service, van: &str) -> ToolResult {
    api.perform(van).await
}

fn chunk(delta: Value, finish_reason: Option<&str>) -> String {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
    format!("data: {}\n\n", json!({ "choices": [choice] }))
}

/// A response that books `van`, a character at a time: its body, and its ending.
fn booking(van: &str) -> (String, String) {
    let call = |call: Value| chunk(json!({ "tool_calls": [call] }), None);
    let mut body = call(json!({"index": 0, "id": "call_1", "function": {"name": "book_van"}}));
    for piece in json!({ "van": van }).to_string().chars() {
        body += &call(json!({"index": 0, "function": {"arguments": piece}}));
    }
    (body, chunk(json!({}), Some("tool_calls")) + "data: [DONE]\n\n")
}

fn whole_booking(van: &str) -> String {
    let (body, ending) = booking(van);
    body + &ending
}

/// One step of an agent loop: reads a response, and runs the calls that it releases.
async fn respond(
    world: &World,
    turn: &Turn,
    stream: impl AsRef<[u8]>,
) -> Result<Vec<ToolResult>, Incomplete> {
    #[derive(Deserialize)]
    struct Booking {
        van: String,
    }

    let mut assembler = Assembler::new(Format::OpenAiChat);
    assembler.feed(stream);
    let (step, mut results) = (turn.step(), Vec::new());
    for call in assembler.finish()?.calls {
        let Booking { van } = serde_json::from_str(&call.arguments).unwrap();
        results.push(step.call(&call.id, book_van(&world.api, &van)).await);
    }
    step.acknowledge();
    Ok(results)
}

/// Books V1, loses the response that follows, and returns the turn's retry.
async fn drop_after_booking(world: &World) -> Result<Turn> {
    let turn = world.worker().attempt();
    assert_matches!(respond(world, &turn, whole_booking("V1")).await?[..], [Ok(1)]);
    let dropped = respond(world, &turn, chunk(json!({"content": "Your van is"}), None)).await;
    assert_eq!(dropped.unwrap_err().reason, Reason::Dropped);
    Ok(world.worker().attempt())
}

async fn a_retry_that_books_another_van_is_held_until_it_asks_again(world: World) -> Result<()> {
    let retry = drop_after_booking(&world).await?;
    assert_held_by(respond(&world, &retry, whole_booking("V2")).await?.remove(0), &["V1"]);
    assert_eq!(world.api.effects(), ["V1"]);
    assert_matches!(respond(&world, &retry, whole_booking("V2")).await?[..], [Ok(2)]);
    assert_eq!(world.api.effects(), ["V1", "V2"]);
    Ok(())
}

async fn a_retry_that_only_talks_is_told_of_the_van_by_the_recap(world: World) -> Result<()> {
    let retry = drop_after_booking(&world).await?;
    let text = chunk(json!({"content": "Which van?"}), Some("stop")) + "data: [DONE]\n\n";
    assert!(respond(&world, &retry, text).await?.is_empty());
    let recap = retry.ledger().recap(retry.conversation(), retry.id()).await?;
    assert_mentions(recap, &[r#"book_van with {"van":"V1"} succeeded and returned 1"#]);
    assert_eq!(world.api.effects(), ["V1"]);
    Ok(())
}

async fn a_stream_cut_inside_a_call_leaves_no_record(world: World) -> Result<()> {
    let (worker, van) = (world.worker(), "Vé1");
    let (body, _ending) = booking(van);
    for cut in 0..=body.len() {
        let cut_short = respond(&world, &worker.attempt(), &body.as_bytes()[..cut]).await;
        assert_eq!(cut_short.unwrap_err().reason, Reason::Dropped, "cut at byte {cut}");
    }
    assert_eq!((worker.all_records().await.len(), world.api.count()), (0, 0));
    assert_matches!(respond(&world, &worker.attempt(), whole_booking(van)).await?[..], [Ok(1)]);
    assert_eq!(world.api.effects(), [van]);
    Ok(())
}
