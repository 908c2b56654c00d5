//! An OpenAI-compatible server on loopback whose model behaves badly, the same way every time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

/// Starts the server, and returns its base URL.
pub async fn serve() -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let base_url = format!("http://{}/v1", listener.local_addr()?);
    let requests = Arc::new(AtomicUsize::new(0));
    let complete = async move |Json(request): Json<Value>| {
        let events = script(requests.fetch_add(1, Ordering::SeqCst), &request);
        ([("content-type", "text/event-stream")], events.concat())
    };
    let router = Router::new().route("/v1/chat/completions", post(complete));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(base_url)
}

fn script(request_number: usize, request: &Value) -> Vec<String> {
    let last_message = request["messages"].as_array().and_then(|messages| messages.last());
    let last_words =
        last_message.and_then(|message| message["content"].as_str()).unwrap_or_default();
    match request_number {
        0 => vec![say("Charging the card."), charge("call_a", "March rent"), end("tool_calls")],
        // The charge has been made, and the stream stops before the user is told.
        1 => vec![say("Done! Your rec")],
        // The retry ignores the recap, and words the same charge differently.
        2 => vec![
            say("I will charge it now."),
            charge("call_b", "Rent for March"),
            end("tool_calls"),
        ],
        _ if last_words.contains("was held") && last_words.contains("ch_1") => {
            vec![say("The $40 was already charged. "), say("The receipt is ch_1."), end("stop")]
        }
        _ => vec![say("I have charged $40."), end("stop")],
    }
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
