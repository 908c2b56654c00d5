use idem_agent::ToolCall;
use idem_agent::stream::{Format::OpenAiChat, Reason};
use serde_json::{Value, json};

use crate::wire::{charge, event, halves, read, reason};

pub fn delta(delta: Value) -> String {
    event(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}))
}

pub fn fragment(index: Option<usize>, id: &str, name: &str, arguments: &str) -> String {
    delta(
        json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
    )
}

pub fn call(index: usize, call: &ToolCall) -> String {
    let [start, rest] = halves(&call.arguments);
    fragment(Some(index), &call.id, &call.tool, start) + &fragment(Some(index), "", "", rest)
}

pub fn finish(why: &str) -> String {
    event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": why}]}))
}

fn calls(events: &[String]) -> Vec<ToolCall> {
    read(OpenAiChat, events.concat() + &finish("stop") + "data: [DONE]\n\n").unwrap().calls
}

#[test]
fn whole_arguments_are_withheld_after_an_unsafe_ending() {
    for (ending, expected) in [
        (finish("length"), Reason::Truncated),
        (finish("length") + &finish("stop"), Reason::Truncated),
        (finish("content_filter"), Reason::Refused),
        (delta(json!({"refusal": "No."})) + &finish("stop"), Reason::Refused),
        (finish("error"), Reason::ProviderError),
        (
            event(json!({"choices": [{"error": {"message": "busy"}, "finish_reason": "stop"}]})),
            Reason::ProviderError,
        ),
        (finish("stop") + &event(json!({"error": "late"})), Reason::ProviderError),
        (finish("something_new"), Reason::UnknownEnding),
        (finish(""), Reason::Dropped),
        (finish("tool_calls") + &call(1, &charge("b", 2)), Reason::Dropped),
        (fragment(Some(1), "b", "", "{}") + &finish("stop"), Reason::Malformed),
    ] {
        let body = call(0, &charge("a", 1)) + &ending + "data: [DONE]\n\n";
        assert_eq!(reason(OpenAiChat, body), expected, "{ending}");
    }
}

#[test]
fn interleaved_calls_are_told_apart_by_index_or_else_by_id() {
    let expected = [ToolCall::new("a", "f", r#"{"n":1}"#), ToolCall::new("b", "f", r#"{"n":2}"#)];
    for [a, b] in [[Some(0), Some(1)], [Some(0), Some(0)], [None, None]] {
        let [id_a, id_b] = if a == b { ["a", "b"] } else { ["", ""] };
        let starts = fragment(a, "a", "f", r#"{"n":"#) + &fragment(b, "b", "f", r#"{"n":"#);
        assert_eq!(
            calls(&[starts, fragment(a, id_a, "", "1}"), fragment(b, id_b, "", "2}")]),
            expected
        );
    }
}

#[test]
fn calls_with_no_ids_and_no_distinct_index_stay_separate() {
    for index in [None, Some(0)] {
        let sent = [("f", r#"{"n":1}"#), ("f", r#"{"n":1}"#), ("g", r#"{"n":2}"#)];
        let events = sent.map(|(name, arguments)| fragment(index, "", name, arguments));
        assert_eq!(
            calls(&events),
            sent.map(|(name, arguments)| ToolCall::new("", name, arguments))
        );
    }
}

#[test]
fn a_name_that_is_repeated_or_split_is_one_call() {
    for id in ["a", ""] {
        let events =
            [r#"{"memo":"}"#, "{}", r#"{}"}"#].map(|piece| fragment(Some(0), id, "f", piece));
        assert_eq!(calls(&events), [ToolCall::new(id, "f", r#"{"memo":"}{}{}"}"#)]);
    }
    let events = [fragment(Some(0), "a", "charge", ""), fragment(Some(0), "", "_card", "{}")];
    assert_eq!(calls(&events), [ToolCall::new("a", "charge_card", "{}")]);
}

#[test]
fn nulls_usage_and_other_choices_add_nothing() {
    let other = json!({"content": "no", "tool_calls": [{"index": 0, "function": {"name": "g", "arguments": "1"}}]});
    let body = [
        event(json!({"choices": null, "error": null})),
        delta(
            json!({"content": null, "refusal": null, "tool_calls": null, "reasoning_content": "hm"}),
        ),
        delta(Value::Null),
        call(0, &charge("a", 1)),
        event(json!({"choices": [{"index": 1, "delta": other, "finish_reason": "length"}]})),
        finish("tool_calls"),
        delta(json!({"tool_calls": [{"index": null, "id": null, "function": null}]})),
        event(json!({"choices": [], "usage": {"total_tokens": 9}})),
    ];
    let reply = read(OpenAiChat, body.concat()).unwrap();
    assert_eq!((reply.text, reply.calls), (String::new(), vec![charge("a", 1)]));
}

#[test]
fn content_in_parts_and_arguments_as_an_object_are_read_exactly() {
    let parts =
        json!({"content": [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]});
    let arguments = r#"{"id":123456789012345678901234567890}"#;
    let call = delta(json!({"tool_calls": [{"function": {"name": "f", "arguments": 0}}]}));
    let call = call.replace(r#""arguments":0"#, &format!(r#""arguments":{arguments}"#));
    let reply = read(OpenAiChat, delta(parts) + &call + &finish("stop")).unwrap();
    assert_eq!((reply.text.as_str(), reply.calls), ("Hi", vec![ToolCall::new("", "f", arguments)]));
}

#[test]
fn a_damaged_event_cannot_take_digits_out_of_an_amount() {
    let lost = fragment(Some(0), "", "", "00").replace("}]}\n", "\n");
    for lost in [format!("event: chunk\n{lost}"), lost] {
        let body = fragment(Some(0), "a", "f", r#"{"n":4"#)
            + &lost
            + &fragment(Some(0), "", "", "}")
            + &finish("stop");
        assert_eq!(reason(OpenAiChat, body), Reason::Malformed);
    }
}

#[test]
fn a_finish_may_be_followed_by_a_new_call_and_never_by_more_of_an_old_one() {
    let first = |id| fragment(Some(0), id, "f", "") + &finish("tool_calls");
    assert_eq!(
        calls(&[first("a"), call(1, &charge("b", 2))]),
        [ToolCall::new("a", "f", "{}"), charge("b", 2)]
    );
    for (id, name, arguments) in [("a", "", r#"{"n":1}"#), ("a", "_more", ""), ("", "f", "")] {
        let body = first(id) + &fragment(Some(0), "", name, arguments) + &finish("stop");
        assert_eq!(reason(OpenAiChat, body), Reason::Malformed);
    }
}
