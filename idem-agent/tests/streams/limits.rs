use idem_agent::ToolCall;
use idem_agent::stream::{Assembler, Format, Reason};
use serde_json::json;

use crate::wire::{FORMATS, read_in, whole};
use crate::{anthropic, chat};

const MIB: usize = 1 << 20;

/// How many times `piece` fits after `start`, before the assembler gives up by itself.
fn fits(format: Format, start: &str, piece: &str, limit_named: &str) -> usize {
    let mut assembler = Assembler::new(format);
    assembler.feed(start);
    let refused = (0..2000).position(|_| {
        assembler.feed(piece);
        assembler.has_ended()
    });
    let incomplete = assembler.finish().unwrap_err();
    assert_eq!(incomplete.reason, Reason::TooLarge);
    assert!(incomplete.detail.contains(limit_named), "{incomplete}");
    refused.unwrap()
}

#[test]
fn endless_events_arguments_text_and_blocks_are_refused_at_their_limits() {
    let mib = "x".repeat(MIB);
    assert_eq!(fits(Format::OpenAiChat, "data: ", &mib, "in an event"), 32);
    let (start, more) = (chat::fragment(None, "a", "f", ""), chat::fragment(None, "", "", &mib));
    assert_eq!(fits(Format::OpenAiChat, &start, &more, "arguments"), 16);
    assert_eq!(
        fits(Format::OpenAiChat, "", &chat::delta(json!({"content": mib})), "text and calls"),
        32
    );
    assert_eq!(
        fits(Format::Anthropic, "", &anthropic::start(0, json!({"type": "new"})), "blocks"),
        1024
    );
}

#[test]
fn calls_ids_and_names_are_bounded() {
    let calls =
        |count: usize| (0..count).map(|id| ToolCall::new(id.to_string(), "f", "{}")).collect();
    let long_id = |bytes| vec![ToolCall::new("x".repeat(bytes), "f", "{}")];
    let long_name = |bytes| vec![ToolCall::new("a", "x".repeat(bytes), "{}")];
    for format in FORMATS {
        for make in [calls as fn(usize) -> Vec<ToolCall>, long_id, long_name] {
            assert_eq!(
                read_in(4096, format, whole(format, "", &make(1024))).unwrap().calls,
                make(1024)
            );
            assert_eq!(
                read_in(4096, format, whole(format, "", &make(1025))).unwrap_err().reason,
                Reason::TooLarge
            );
        }
    }
}

#[test]
fn a_megabyte_call_arrives_whole_a_byte_at_a_time() {
    let calls = [ToolCall::new("a", "f", json!({"text": "é".repeat(MIB / 2)}))];
    let reply = read_in(1, Format::Anthropic, whole(Format::Anthropic, "", &calls)).unwrap();
    assert!(reply.calls == calls);
}
