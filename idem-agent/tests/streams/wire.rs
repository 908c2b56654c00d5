//! Writing streams, and reading them back.

use idem_agent::ToolCall;
use idem_agent::stream::{Assembler, Format, Incomplete, Reason, Reply};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{anthropic, chat, responses};

pub const FORMATS: [Format; 3] = [Format::OpenAiChat, Format::OpenAiResponses, Format::Anthropic];

/// An event, named after its `type` if it has one.
pub fn event(data: Value) -> String {
    match data["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {data}\n\n"),
        None => format!("data: {data}\n\n"),
    }
}

pub fn charge(id: &str, cents: u64) -> ToolCall {
    ToolCall::new(id, "charge", json!({"cents": cents, "memo": "café 東京 🦀"}))
}

/// A response whose last byte completes its safe ending.
pub fn whole(format: Format, text: &str, calls: &[ToolCall]) -> String {
    let calls = calls.iter().enumerate();
    match format {
        Format::OpenAiChat => {
            let calls: String = calls.map(|(index, call)| chat::call(index, call)).collect();
            chat::delta(json!({"content": text})) + &calls + &chat::finish("tool_calls")
        }
        Format::OpenAiResponses => {
            let calls: String =
                calls.map(|(index, call)| responses::call(index, call, "completed")).collect();
            event(json!({"type": "response.output_text.delta", "delta": text}))
                + &calls
                + &responses::completed(&[])
        }
        _ => {
            let calls: String =
                calls.map(|(index, call)| anthropic::call(index + 1, call)).collect();
            anthropic::text(0, text) + &calls + &anthropic::stop("tool_use")
        }
    }
}

pub fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

/// Also checks that the text handed out along the way is the text of the outcome.
pub fn read_in(size: usize, format: Format, body: impl AsRef<[u8]>) -> Result<Reply, Incomplete> {
    let mut assembler = Assembler::new(format);
    let shown: String =
        body.as_ref().chunks(size).map(|chunk| assembler.feed(chunk).to_owned()).collect();
    let outcome = assembler.finish();
    assert_eq!(
        &shown,
        outcome.as_ref().map_or_else(|incomplete| &incomplete.text, |reply| &reply.text)
    );
    outcome
}

/// Also checks that the size of the chunks makes no difference.
pub fn read(format: Format, body: impl AsRef<[u8]>) -> Result<Reply, Incomplete> {
    let outcome = read_in(usize::MAX, format, &body);
    for size in [1, 2, 3, 7, 64] {
        assert_eq!(
            format!("{:?}", read_in(size, format, &body)),
            format!("{outcome:?}"),
            "chunks of {size}"
        );
    }
    outcome
}

pub fn values(blocks: &[Box<RawValue>]) -> Vec<Value> {
    blocks.iter().map(|block| serde_json::from_str(block.get()).unwrap()).collect()
}

/// For a body whose last byte completes its ending.
#[track_caller]
pub fn assert_dropped_at_any_cut(format: Format, body: impl AsRef<[u8]>) {
    let body = body.as_ref();
    for length in 0..body.len() {
        let incomplete = read_in(64, format, &body[..length]).unwrap_err();
        assert_eq!(incomplete.reason, Reason::Dropped, "cut to {length} bytes");
    }
}

#[track_caller]
pub fn reason(format: Format, body: impl AsRef<[u8]>) -> Reason {
    read(format, body).unwrap_err().reason
}
