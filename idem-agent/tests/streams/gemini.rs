use idem_agent::ToolCall;
use idem_agent::stream::{Format::Gemini, Reason};
use serde_json::{Value, json};

use crate::wire::{assert_dropped_at_any_cut, event, read, reason};

fn part(part: Value) -> String {
    event(json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]}))
}

fn call() -> String {
    part(json!({"functionCall": {"name": "f", "args": {"n": 1}}}))
}

fn finish(why: &str) -> String {
    event(json!({"candidates": [{"finishReason": why}]}))
}

#[test]
fn calls_come_with_their_signatures_and_thoughts_are_not_text() {
    let wide = r#"{"n":123456789012345678901234567890}"#;
    let other =
        json!({"index": 1, "content": {"parts": [{"text": "no"}]}, "finishReason": "SAFETY"});
    let body = [
        part(json!({"text": "hm", "thought": true})),
        part(json!({"text": "Grüße"})),
        part(json!({"functionCall": {"id": "a", "name": "g"}, "thoughtSignature": "c2ln"})),
        event(json!({"candidates": [other]})),
        call().replace(r#"{"n":1}"#, wide).repeat(2),
        finish("STOP"),
    ]
    .concat();
    assert_dropped_at_any_cut(Gemini, &body);
    let reply = read(Gemini, body + &part(json!({"text": ""}))).unwrap();
    let (mut signed, plain) = (ToolCall::new("a", "g", "{}"), ToolCall::new("", "f", wide));
    signed.signature = Some("c2ln".to_owned());
    assert_eq!((reply.text.as_str(), reply.calls), ("Grüße", vec![signed, plain.clone(), plain]));
}

#[test]
fn whole_arguments_are_withheld_after_an_unsafe_ending() {
    let partial = part(json!({"functionCall": {"name": "f", "willContinue": true}}));
    for (ending, expected) in [
        (finish("MAX_TOKENS"), Reason::Truncated),
        (finish("STOP") + &finish("SAFETY"), Reason::Refused),
        (event(json!({"promptFeedback": {"blockReason": "OTHER"}})), Reason::Refused),
        (finish("MALFORMED_FUNCTION_CALL"), Reason::ProviderError),
        (finish("STOP") + &event(json!({"error": {"message": "busy"}})), Reason::ProviderError),
        (finish("OTHER"), Reason::UnknownEnding),
        (finish("STOP") + &call(), Reason::Dropped),
        (partial + &finish("STOP"), Reason::Malformed),
        (part(json!({"functionCall": {}})) + &finish("STOP"), Reason::Malformed),
    ] {
        assert_eq!(reason(Gemini, call() + &ending), expected, "{ending}");
    }
}
