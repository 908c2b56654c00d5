use idem_agent::ToolCall;
use idem_agent::stream::{Format::Bedrock, Reason};
use serde_json::{Value, json};

use crate::wire::{assert_dropped_at_any_cut, charge, halves, read, read_in, reason, values};

fn with_checksum(bytes: Vec<u8>) -> Vec<u8> {
    [&bytes[..], &crc32fast::hash(&bytes).to_be_bytes()].concat()
}

fn prelude(headers: usize, payload: usize) -> Vec<u8> {
    with_checksum(
        [16 + headers + payload, headers].map(|length| (length as u32).to_be_bytes()).concat(),
    )
}

fn frame(headers: &[(&str, &str)], payload: &str) -> Vec<u8> {
    let header = |(name, value): &(&str, &str)| {
        [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()]
            .concat()
    };
    let headers: Vec<_> = headers.iter().flat_map(header).collect();
    with_checksum([prelude(headers.len(), payload.len()), headers, payload.into()].concat())
}

fn event(name: &str, data: Value) -> Vec<u8> {
    frame(&[(":message-type", "event"), (":event-type", name)], &data.to_string())
}

fn start(index: usize, call: Value) -> Vec<u8> {
    event("contentBlockStart", json!({"contentBlockIndex": index, "start": {"toolUse": call}}))
}

fn delta(index: usize, delta: Value) -> Vec<u8> {
    event("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta, "p": "abc"}))
}

fn input(index: usize, piece: &str) -> Vec<u8> {
    delta(index, json!({"toolUse": {"input": piece}}))
}

fn end(index: usize) -> Vec<u8> {
    event("contentBlockStop", json!({"contentBlockIndex": index}))
}

fn call(index: usize, call: &ToolCall) -> Vec<u8> {
    let pieces = halves(&call.arguments).map(|piece| input(index, piece)).concat();
    [start(index, json!({"toolUseId": call.id, "name": call.tool})), pieces, end(index)].concat()
}

fn stop(why: &str) -> Vec<u8> {
    event("messageStop", json!({"stopReason": why}))
}

#[test]
fn calls_come_with_their_reasoning_and_without_bedrocks_own() {
    let body = [
        event("messageStart", json!({"role": "assistant"})),
        delta(0, json!({"reasoningContent": {"text": "hm"}})),
        delta(0, json!({"reasoningContent": {"signature": "c2ln"}})),
        end(0),
        delta(1, json!({"reasoningContent": {"redactedContent": "ZA=="}})),
        end(1),
        delta(2, json!({"text": "Grüße"})),
        end(2),
        start(3, json!({"toolUseId": "s", "name": "search", "type": "server_tool_use"})),
        input(3, "{}"),
        end(3),
        call(4, &charge("a", 1)),
        call(5, &ToolCall::new("b", "ping", "")),
        stop("tool_use"),
    ]
    .concat();
    assert_dropped_at_any_cut(Bedrock, &body);
    let reply = read(Bedrock, body).unwrap();
    assert_eq!(reply.text, "Grüße");
    assert_eq!(reply.calls, [charge("a", 1), ToolCall::new("b", "ping", "{}")]);
    let reasoning = [
        json!({"reasoningText": {"text": "hm", "signature": "c2ln"}}),
        json!({"redactedContent": "ZA=="}),
    ];
    assert_eq!(values(&reply.reasoning), reasoning.map(|block| json!({"reasoningContent": block})));
}

#[test]
fn whole_arguments_are_withheld_after_an_unsafe_ending() {
    for (ending, expected) in [
        (stop("max_tokens"), Reason::Truncated),
        (stop("stop_sequence"), Reason::Truncated),
        (stop("guardrail_intervened"), Reason::Refused),
        (stop("malformed_tool_use"), Reason::ProviderError),
        (stop("end_turn"), Reason::UnknownEnding),
        (start(1, json!({"name": "f"})), Reason::Malformed),
        (input(0, "0"), Reason::Malformed),
        (event("messageStart", json!({})).repeat(2), Reason::Malformed),
        (event("chunk", json!({"bytes": ""})), Reason::Malformed),
        (frame(&[], "{}"), Reason::Malformed),
        (prelude(0, 25 << 20), Reason::Malformed),
    ] {
        let body = [call(0, &charge("a", 1)), ending, stop("tool_use")].concat();
        assert_eq!(reason(Bedrock, body), expected);
    }
    assert_eq!(reason(Bedrock, stop("tool_use")), Reason::Malformed);
    assert_eq!(read(Bedrock, stop("end_turn")).unwrap().all_calls(), []);
}

#[test]
fn an_error_in_the_stream_or_in_its_place_gives_bedrocks_words() {
    let busy = r#"{"message":"Busy"}"#;
    let exception = [(":message-type", "exception"), (":exception-type", "throttlingException")];
    let error =
        [(":message-type", "error"), (":error-code", "Internal"), (":error-message", "Busy")];
    for (body, words) in [
        (frame(&exception, busy), "throttlingException: Busy"),
        (frame(&error, ""), "Internal: Busy"),
        (busy.into(), "Busy"),
    ] {
        let incomplete = read(Bedrock, body).unwrap_err();
        assert_eq!((incomplete.reason, incomplete.detail.as_str()), (Reason::ProviderError, words));
    }
}

#[test]
fn damage_to_any_byte_releases_nothing() {
    let whole = [call(0, &charge("a", 4000)), stop("tool_use")].concat();
    for at in 0..whole.len() {
        let mut body = whole.clone();
        body[at] ^= 1;
        assert_eq!(read_in(64, Bedrock, body).unwrap_err().reason, Reason::Malformed, "byte {at}");
    }
}
