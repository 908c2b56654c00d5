//! The stream assemblers and the marker's reader.

mod aws;
mod written;

use idem_agent::ToolCall;
use idem_agent::stream::{Assembler, Ending, Format, Marker, MarkerReader, Reason};

use crate::chunks::{cuts, prefixes};
use crate::forms::{Tree, parse};
use crate::limits::MAX_NAME_BYTES;
pub use written::written_stream;

const MAX_CALLS: usize = 1024;

/// The input is a response body in Anthropic's format, or nearly.
pub fn anthropic(input: &[u8]) {
    check_body(Format::Anthropic, input);
}

/// The input is a response body of OpenAI Chat Completions, or nearly.
pub fn openai_chat(input: &[u8]) {
    check_body(Format::OpenAiChat, input);
}

/// The input is a response body of OpenAI Responses, or nearly.
pub fn openai_responses(input: &[u8]) {
    check_body(Format::OpenAiResponses, input);
}

/// The input is a response body of Gemini's, or nearly.
pub fn gemini(input: &[u8]) {
    check_body(Format::Gemini, input);
}

/// The input is a response body of Ollama's, or nearly.
pub fn ollama(input: &[u8]) {
    check_body(Format::Ollama, input);
    let lines: Vec<_> = input.split_inclusive(|&byte| byte == b'\n').collect();
    check_each_boundary(Format::Ollama, &lines);
}

/// The input is a response body of Bedrock's, and also lines to make one of, since a fuzzer cannot
/// guess a checksum.
pub fn bedrock(input: &[u8]) {
    check_body(Format::Bedrock, input);
    let frames: Vec<_> = input.split(|&byte| byte == b'\n').map(aws::frame).collect();
    check_body(Format::Bedrock, &frames.concat());
    check_each_boundary(Format::Bedrock, &frames.iter().map(Vec::as_slice).collect::<Vec<_>>());
}

/// For formats whose events do not end in a blank line.
fn check_each_boundary(format: Format, events: &[&[u8]]) {
    let whole = read(format, events);
    for count in 0..events.len().min(16) {
        check_prefix(format, &read(format, &events[..count]), &whole);
    }
}

/// All that a caller can learn from an assembler.
#[derive(Debug, PartialEq)]
struct Read {
    text: String,
    has_ended: bool,
    calls: Result<Vec<ToolCall>, (Reason, String)>,
}

fn read(format: Format, chunks: &[&[u8]]) -> Read {
    let mut assembler = Assembler::new(format);
    let mut shown = String::new();
    for chunk in chunks {
        shown.push_str(assembler.feed(chunk));
    }
    let has_ended = assembler.has_ended();
    let (text, calls) = match assembler.finish() {
        Ok(reply) => {
            let is_strict =
                |call: &ToolCall| matches!(parse(&call.arguments), Some(Tree::Object(_)));
            assert!(reply.calls.iter().all(is_strict), "loose arguments are released");
            assert!(!reply.malformed.iter().any(|bad| is_strict(&bad.call)), "a call is withheld");
            (reply.text.clone(), Ok(reply.all_calls()))
        }
        Err(incomplete) => (incomplete.text, Err((incomplete.reason, incomplete.detail))),
    };
    assert_eq!(shown, text, "the text that was shown is not the response's");
    Read { text, has_ended, calls }
}

fn check_body(format: Format, body: &[u8]) {
    let whole = read(format, &[body]);
    for chunks in cuts(body) {
        assert_eq!(read(format, &chunks), whole, "the chunks count");
    }
    match &whole.calls {
        Ok(calls) => assert!(is_within_limits(calls), "a limit is passed"),
        Err((_, detail)) => {
            assert!(detail.len() <= 1 << 10 && !detail.contains(char::is_control), "{detail:?}");
        }
    }
    for prefix in prefixes(body) {
        check_prefix(format, &read(format, &[prefix]), &whole);
    }
}

fn check_prefix(format: Format, prefix: &Read, whole: &Read) {
    assert!(whole.text.starts_with(&prefix.text), "a prefix shows other text");
    match (&prefix.calls, &whole.calls) {
        _ if prefix.has_ended => assert_eq!(prefix, whole, "bytes after the ending count"),
        (Err(_), _) => {}
        _ if !matches!(format, Format::OpenAiChat | Format::Gemini) => {
            panic!("a prefix releases calls before the ending")
        }
        // No event need close these, so a prefix that stops after a finish reason is a whole response.
        (Ok(early), Ok(all)) => {
            assert!(all.starts_with(early), "a prefix releases {early:?}, not in {all:?}")
        }
        (Ok(_), Err(_)) => {}
    }
}

fn is_within_limits(calls: &[ToolCall]) -> bool {
    let fits = |call: &ToolCall| call.id.len().max(call.tool.len()) <= MAX_NAME_BYTES;
    calls.len() <= MAX_CALLS && calls.iter().all(fits)
}

/// The input is an application's stream for the turn `t` of the conversation `c`, or nearly.
pub fn marker(input: &[u8]) {
    let whole = ending(&[input]);
    for chunks in cuts(input) {
        assert_eq!(ending(&chunks), whole, "the chunks count");
    }
    for prefix in prefixes(input) {
        let early = ending(&[prefix]);
        assert!(early == Ending::Dropped || early == whole, "a prefix ends another way");
    }

    // The input as text, in each place that a model can write to.
    let text = String::from_utf8_lossy(input);
    let call = serde_json::json!({"id": text, "tool": text, "status": "ran"});
    let data = serde_json::json!({"conversation": "c", "turn": "t", "ending": "finished", "calls": [call]});
    let sent = serde_json::from_value::<Marker>(data.clone()).unwrap().to_string().into_bytes();
    let Ending::Finished { calls, .. } = ending(&[&sent]) else { panic!("text breaks a marker") };
    assert_eq!(serde_json::to_value(calls).unwrap(), data["calls"], "a marker changes on the way");
    assert_eq!(ending(&[&sent[..sent.len() - 1]]), Ending::Dropped, "half a marker counts");

    let mut elsewhere = MarkerReader::new("c", "another turn");
    elsewhere.feed(sent);
    assert_eq!(elsewhere.finish(), Ending::Dropped, "another turn's marker counts");
}

fn ending(chunks: &[&[u8]]) -> Ending {
    let mut reader = MarkerReader::new("c", "t");
    chunks.iter().for_each(|chunk| reader.feed(chunk));
    reader.finish()
}
