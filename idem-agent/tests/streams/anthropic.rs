use idem_agent::ToolCall;
use idem_agent::stream::{Format::Anthropic, Reason};
use serde_json::{Value, json};

use crate::wire::{charge, event, halves, read, reason, values};

pub fn start(index: usize, block: Value) -> String {
    event(json!({"type": "content_block_start", "index": index, "content_block": block}))
}

fn delta(index: usize, delta: Value) -> String {
    event(json!({"type": "content_block_delta", "index": index, "delta": delta}))
}

fn input(index: usize, piece: &str) -> String {
    delta(index, json!({"type": "input_json_delta", "partial_json": piece}))
}

fn end(index: usize) -> String {
    event(json!({"type": "content_block_stop", "index": index}))
}

pub fn text(index: usize, text: &str) -> String {
    start(index, json!({"type": "text", "text": ""}))
        + &delta(index, json!({"type": "text_delta", "text": text}))
        + &end(index)
}

fn tool(kind: &str, index: usize, call: &ToolCall) -> String {
    let block = json!({"type": kind, "id": call.id, "name": call.tool, "input": {}});
    start(index, block)
        + &halves(&call.arguments).map(|piece| input(index, piece)).concat()
        + &end(index)
}

pub fn call(index: usize, call: &ToolCall) -> String {
    tool("tool_use", index, call)
}

pub fn stop(why: &str) -> String {
    event(json!({"type": "message_delta", "delta": {"stop_reason": why}}))
        + &event(json!({"type": "message_stop"}))
}

#[test]
fn whole_arguments_are_withheld_after_an_unsafe_ending() {
    let message_start = event(json!({"type": "message_start"}));
    for (ending, expected) in [
        (stop("max_tokens"), Reason::Truncated),
        (stop("model_context_window_exceeded"), Reason::Truncated),
        (stop("pause_turn"), Reason::Truncated),
        (stop("stop_sequence"), Reason::Truncated),
        (stop("refusal"), Reason::Refused),
        (stop("end_turn"), Reason::UnknownEnding),
        (stop("something_new"), Reason::UnknownEnding),
        (event(json!({"type": "message_stop"})), Reason::UnknownEnding),
        (start(1, json!({"type": "tool_use", "name": "f"})) + &stop("tool_use"), Reason::Malformed),
        (input(0, "0") + &stop("tool_use"), Reason::Malformed),
        (message_start.clone() + &call(0, &charge("b", 1)) + &stop("tool_use"), Reason::Malformed),
    ] {
        let body = message_start.clone() + &call(0, &charge("a", 1)) + &ending;
        assert_eq!(reason(Anthropic, body), expected, "{ending}");
    }
}

#[test]
fn thinking_and_the_providers_own_tools_are_not_released() {
    let body = [
        start(0, json!({"type": "thinking", "thinking": ""})),
        delta(0, json!({"type": "thinking_delta", "thinking": "hm"})),
        end(0),
        tool("server_tool_use", 1, &charge("s", 1)),
        tool("mcp_tool_use", 2, &charge("m", 2)),
        text(3, "Done."),
        stop("end_turn"),
    ];
    let reply = read(Anthropic, body.concat()).unwrap();
    assert_eq!((reply.text.as_str(), reply.all_calls()), ("Done.", vec![]));
}

#[test]
fn input_that_comes_with_the_start_is_kept() {
    let block =
        start(0, json!({"type": "tool_use", "id": "a", "name": "f", "input": {"cents": 1}}));
    let reply = read(Anthropic, block + &input(0, "") + &end(0) + &stop("tool_use")).unwrap();
    assert_eq!(reply.calls, [ToolCall::new("a", "f", r#"{"cents":1}"#)]);
}

#[test]
fn blocks_with_a_repeated_or_missing_index_stay_separate() {
    let calls = [charge("a", 1), charge("b", 2)];
    let body = call(0, &calls[0]) + &call(0, &calls[1]) + &stop("tool_use");
    for body in [body.replace(r#""index":0"#, r#""index":null"#), body] {
        assert_eq!(read(Anthropic, body).unwrap().calls, calls);
    }
}

fn incomplete_call(index: usize, whole: &ToolCall) -> String {
    let marked = json!({"type": "content_block_stop", "index": index, "incomplete": true});
    call(index, whole).replace(&end(index), &event(marked))
}

fn thinking(index: usize, signature: &str) -> String {
    start(index, json!({"type": "thinking", "thinking": "", "signature": ""}))
        + &delta(index, json!({"type": "thinking_delta", "thinking": "h"}))
        + &delta(index, json!({"type": "thinking_delta", "thinking": "m"}))
        + &delta(index, json!({"type": "signature_delta", "signature": signature}))
        + &end(index)
}

#[test]
fn a_block_marked_incomplete_releases_nothing_although_it_parses() {
    let body = call(0, &charge("a", 1)) + &incomplete_call(1, &charge("b", 2)) + &stop("tool_use");
    assert_eq!(reason(Anthropic, &body), Reason::Truncated);
    let complete = body.replace(r#""incomplete":true"#, r#""incomplete":false"#);
    assert_eq!(read(Anthropic, complete).unwrap().calls.len(), 2);
}

#[test]
fn a_fallback_withdraws_the_calls_and_the_thinking_before_it() {
    let fallback = json!({"type": "fallback", "from": {"model": "x"}, "to": {"model": "y"}});
    let redacted = json!({"type": "redacted_thinking", "data": "d"});
    let declined = [
        thinking(0, "old"),
        call(1, &charge("a", 1)),
        incomplete_call(2, &charge("b", 2)),
        start(2, fallback.clone()) + &end(2),
    ]
    .concat();
    let served =
        thinking(3, "new") + &start(4, redacted.clone()) + &end(4) + &call(5, &charge("c", 3));
    let reply = read(Anthropic, declined.clone() + &served + &stop("tool_use")).unwrap();
    assert_eq!(reply.all_calls(), [charge("c", 3)]);
    assert_eq!(reply.withdrawn, [charge("a", 1), charge("b", 2)]);
    let thought = json!({"type": "thinking", "thinking": "hm", "signature": "new"});
    assert_eq!(values(&reply.reasoning), [fallback, thought, redacted]);

    let reply = read(Anthropic, declined + &text(3, "No need.") + &stop("end_turn")).unwrap();
    assert_eq!((reply.all_calls(), reply.withdrawn.len()), (vec![], 2));
}

#[test]
fn a_pause_says_how_to_go_on_unless_a_call_would_be_left_unanswered() {
    let searching = tool("server_tool_use", 0, &charge("s", 1));
    for (body, is_paused) in [
        (searching.clone() + &stop("pause_turn"), true),
        (stop("compaction"), true),
        (searching + &stop("max_tokens"), false),
        (call(0, &charge("a", 1)) + &stop("pause_turn"), false),
    ] {
        let incomplete = read(Anthropic, body).unwrap_err();
        assert_eq!((incomplete.reason, incomplete.is_paused()), (Reason::Truncated, is_paused));
        assert_eq!(incomplete.to_string().contains("send the response back"), is_paused);
    }
}

#[test]
fn a_toolsets_member_is_not_the_plain_tool_of_its_name() {
    let block = json!({"type": "tool_use", "id": "a", "name": "key", "toolset_name": "browser"});
    let reply = read(Anthropic, start(0, block) + &end(0) + &stop("tool_use")).unwrap();
    assert_eq!(reply.calls[0].qualified_name(), "browser.key");
}
