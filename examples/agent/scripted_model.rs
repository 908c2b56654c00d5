//! An OpenAI-compatible model that makes one charge for each different thing that the user has said,
//! and counts the receipts that it has been shown.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};

/// It describes its charges with each of `wordings` in turn.
pub fn routes(wordings: &'static [&str]) -> Router {
    let calls = Arc::new(AtomicUsize::new(0));
    let complete = async move |Json(request): Json<Value>| {
        let said_by = |role| {
            let messages = request["messages"].as_array().into_iter().flatten();
            messages.filter(move |it| it["role"] == role).filter_map(|it| it["content"].as_str())
        };
        let orders = said_by("user").collect::<BTreeSet<_>>().len();
        let receipts = said_by("tool").flat_map(|text| text.split("ch_").skip(1));
        let receipts: BTreeSet<_> = receipts.filter_map(|rest| rest.get(..1)).collect();
        let events = match receipts.last() {
            Some(last) if receipts.len() >= orders => {
                [say("It is paid. "), say(&format!("The receipt is ch_{last}.")), end("stop")]
            }
            _ => {
                let number = calls.fetch_add(1, Ordering::SeqCst);
                let call = charge(&format!("call_{number}"), wordings[number % wordings.len()]);
                [say("Charging the card."), call, end("tool_calls")]
            }
        };
        ([("content-type", "text/event-stream")], events.concat())
    };
    Router::new().route("/chat/completions", post(complete))
}

fn say(text: &str) -> String {
    chunk(json!({"content": text}), None)
}

/// A call, with its arguments split across two chunks.
fn charge(id: &str, description: &str) -> String {
    let arguments =
        json!({"customer": "c1", "cents": 4000, "description": description}).to_string();
    let (start, rest) = arguments.split_at(11);
    let calls = [
        json!({"index": 0, "id": id, "type": "function", "function": {"name": "charge_card", "arguments": start}}),
        json!({"index": 0, "function": {"arguments": rest}}),
    ];
    calls.map(|call| chunk(json!({"tool_calls": [call]}), None)).concat()
}

fn end(finish_reason: &str) -> String {
    chunk(json!({}), Some(finish_reason)) + "data: [DONE]\n\n"
}

fn chunk(delta: Value, finish_reason: Option<&str>) -> String {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
    format!("data: {}\n\n", json!({"object": "chat.completion.chunk", "choices": [choice]}))
}
