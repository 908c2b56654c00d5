//! Servers that speak Chat Completions in their own way.

use idem_agent::ToolCall;
use idem_agent::stream::{Format::OpenAiChat, Reason};
use serde_json::json;

use crate::chat::{call, delta, finish, fragment};
use crate::wire::{charge, read, read_in, reason};

const WHOLE: &str = r#"{"cents": -40.5e1, "memo": "a \" é", "more": [true, {"b": null}]}"#;

/// Fragments at index 0, each as an id, a name and arguments.
fn body(fragments: &[(&str, &str, &str)]) -> String {
    let events = fragments.iter().map(|(id, name, piece)| fragment(Some(0), id, name, piece));
    events.collect::<String>() + &finish("tool_calls")
}

fn in_pieces(pieces: &[&str]) -> String {
    fragment(Some(0), "a", "f", "")
        + &body(&pieces.iter().map(|piece| ("", "", *piece)).collect::<Vec<_>>())
}

#[test]
fn arguments_that_are_restated_or_encoded_twice_are_one_whole_call() {
    let twice = json!(WHOLE).to_string();
    let respaced = WHOLE.replace(": ", ":");
    for pieces in [
        &[&WHOLE[..4], &WHOLE[..12], &WHOLE[..25], WHOLE][..],
        &[&WHOLE[..4], WHOLE, WHOLE],
        &[&WHOLE[..12], &WHOLE[12..], WHOLE],
        &[&WHOLE[..12], &WHOLE[12..25], WHOLE],
        &[&respaced[..12], &respaced[12..], WHOLE],
        &[&twice[..9], &twice[9..]],
        &[&twice[..9], &twice[9..], &twice],
    ] {
        let reply = read(OpenAiChat, in_pieces(pieces)).unwrap();
        assert_eq!(reply.all_calls(), [ToolCall::new("a", "f", WHOLE)], "{pieces:?}");
    }
}

#[test]
fn a_nested_object_that_looks_like_a_restatement_is_read_as_the_format_says() {
    let reply = read(OpenAiChat, in_pieces(&[r#"{"a":"#, r#"{"a":1}"#, "}"])).unwrap();
    assert_eq!(reply.calls, [ToolCall::new("a", "f", r#"{"a":{"a":1}}"#)]);
    assert_eq!(reason(OpenAiChat, in_pieces(&[r#"{"a":"#, r#"{"a":1}"#])), Reason::Truncated);
}

#[test]
fn a_call_cut_anywhere_under_a_safe_finish_releases_nothing() {
    let twice = json!(WHOLE).to_string();
    for (text, why) in [(WHOLE, "tool_calls"), (WHOLE, "stop"), (&twice, "tool_calls")] {
        for (end, _) in text.char_indices().skip(1) {
            let body = call(0, &charge("a", 1))
                + &fragment(Some(1), "b", "f", &text[..end])
                + &finish(why);
            let incomplete = read_in(64, OpenAiChat, body).unwrap_err();
            assert_eq!(incomplete.reason, Reason::Truncated, "{}", &text[..end]);
        }
    }
    assert_eq!(reason(OpenAiChat, in_pieces(&[&WHOLE[..4], &WHOLE[..12]])), Reason::Truncated);
}

#[test]
fn a_call_whose_id_changes_keeps_its_first() {
    for name in ["", "f"] {
        let body =
            body(&[("a", "f", r#"{"n":"#), ("b", name, "4"), ("c", name, "0}"), ("d", "", "")]);
        assert_eq!(
            read(OpenAiChat, body).unwrap().all_calls(),
            [ToolCall::new("a", "f", r#"{"n":40}"#)]
        );
    }
}

#[test]
fn identical_whole_calls_with_their_own_ids_stay_two() {
    let reply = read(OpenAiChat, body(&[("a", "f", WHOLE), ("b", "f", WHOLE)])).unwrap();
    assert_eq!(reply.calls, ["a", "b"].map(|id| ToolCall::new(id, "f", WHOLE)));
}

#[test]
fn a_stream_with_two_meanings_releases_nothing() {
    let (start, rest) = WHOLE.split_at(12);
    for fragments in [
        &[("a", "f", r#"{"n":1}"#), ("", "", r#"{"n":2}"#)][..],
        &[("a", "f", r#"{"m":"a b"}"#), ("", "", r#"{"m":"ab"}"#)],
        &[("a", "f", start), ("", "", rest), ("b", "f", WHOLE)],
        &[("a", "f", start), ("", "", rest), ("b", "", WHOLE)],
        &[("", "f", start), ("", "", rest), ("", "f", WHOLE)],
        &[("", "f", start), ("", "f", rest), ("", "f", WHOLE)],
        &[("a", "f", ""), ("b", "f", WHOLE)],
        &[("a", "f", r#"{"n":"#), ("b", "f", r#"{"n":1}"#)],
        &[("a", "f", ""), ("b", "", WHOLE), ("b", "g", "")],
    ] {
        let incomplete = read(OpenAiChat, body(fragments)).unwrap_err();
        assert_eq!(incomplete.reason, Reason::Malformed, "{fragments:?}");
        assert!(incomplete.to_string().contains("without streaming"), "{incomplete}");
    }
}

#[test]
fn a_thought_signature_stays_with_its_call() {
    let mut signed = charge("a", 1);
    signed.signature = Some("c2ln".to_owned());
    for by in ["google", "vertex"] {
        let sign = |with| {
            delta(json!({"tool_calls": [{"extra_content": {by: {"thought_signature": with}}}]}))
        };
        let first = call(0, &signed) + &sign("c2ln");
        let reply = read(OpenAiChat, first.clone() + &call(1, &charge("b", 2)) + &finish("stop"));
        assert_eq!(reply.unwrap().calls, [signed.clone(), charge("b", 2)]);
        assert_eq!(reason(OpenAiChat, first + &sign("other") + &finish("stop")), Reason::Malformed);
    }
}

#[test]
fn a_call_in_a_shape_that_is_not_read_does_not_pass_for_none() {
    for unread in [
        json!({"function_call": {"name": "f", "arguments": "{}"}}),
        json!({"tool_calls": [{"index": 0, "id": "b", "custom": {"name": "f", "input": "x"}}]}),
    ] {
        let body = call(0, &charge("a", 1)) + &delta(unread) + &finish("stop");
        assert_eq!(reason(OpenAiChat, body), Reason::Malformed);
    }
}
