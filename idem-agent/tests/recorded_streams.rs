//! Replays streams that were recorded from real providers.
//!
//! `IDEM_STREAMS` names a folder, absolute or from the workspace root, of bodies (`*.sse`, `*.ndjson`
//! or `*.eventstream`) and an `expected.json` that gives each one's `format`, what it `ended_with`,
//! and the calls it `releases`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use idem_agent::stream::{Assembler, Format, Incomplete, Reason, Reply};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Expectation {
    format: String,
    ended_with: Option<String>,
    releases: Vec<Call>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Call {
    name: String,
    arguments: Value,
}

struct Recording {
    name: String,
    body: Vec<u8>,
    expected: Expectation,
}

fn recordings() -> Vec<Recording> {
    let folder =
        std::env::var_os("IDEM_STREAMS").expect("set IDEM_STREAMS to a folder of recordings");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    let read = |name: &str| {
        fs::read(folder.join(name)).unwrap_or_else(|error| panic!("{name} in {folder:?}: {error}"))
    };

    let entries = fs::read_dir(&folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let is_body =
        |name: &String| [".sse", ".ndjson", ".eventstream"].iter().any(|end| name.ends_with(end));
    let names: BTreeSet<_> = names.filter(is_body).collect();
    assert!(!names.is_empty(), "{folder:?} holds no recordings");

    let mut expected: BTreeMap<String, Expectation> =
        serde_json::from_slice(&read("expected.json")).unwrap();
    let recordings = names.into_iter().map(|name| {
        let expected =
            expected.remove(&name).unwrap_or_else(|| panic!("{name} has no expectation"));
        Recording { body: read(&name), name, expected }
    });
    let recordings = recordings.collect();
    assert!(expected.is_empty(), "expected, but not recorded: {:?}", expected.keys());
    recordings
}

impl Recording {
    fn assemble<'a>(
        &self,
        chunks: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Reply, Incomplete> {
        let mut assembler = Assembler::new(match self.expected.format.as_str() {
            "openai-chat" => Format::OpenAiChat,
            "openai-responses" => Format::OpenAiResponses,
            "anthropic" => Format::Anthropic,
            "gemini" => Format::Gemini,
            "ollama" => Format::Ollama,
            "bedrock" => Format::Bedrock,
            other => panic!("{}: unknown format {other}", self.name),
        });
        for chunk in chunks {
            assembler.feed(chunk);
        }
        assembler.finish()
    }

    /// The reasons that fit the expected ending. `None` is a safe one.
    fn fitting_reasons(&self) -> &[Option<Reason>] {
        match self.expected.ended_with.as_deref() {
            Some(
                "tool_calls" | "stop" | "tool_use" | "end_turn" | "stop_sequence"
                | "response.completed" | "STOP",
            ) => &[None],
            Some(
                "length"
                | "model_length"
                | "max_tokens"
                | "MAX_TOKENS"
                | "model_context_window_exceeded"
                | "pause_turn",
            ) => &[Some(Reason::Truncated)],
            Some("response.incomplete") => &[Some(Reason::Truncated), Some(Reason::Refused)],
            Some("content_filter" | "refusal") => &[Some(Reason::Refused)],
            Some("error" | "response.failed") => &[Some(Reason::ProviderError)],
            Some(_) => &[Some(Reason::UnknownEnding)],
            None => &[Some(Reason::Dropped)],
        }
    }

    /// The length of the shortest prefix that holds the whole event of a safe ending, found without
    /// the assembler.
    fn safe_from(&self) -> Option<usize> {
        match self.expected.format.as_str() {
            "ollama" => self.end_of_last_line(),
            "bedrock" => self.end_of_stop_frame(),
            _ => self.end_of_safe_event(),
        }
    }

    /// Every length below `end`. Ollama sends a line for each token, and each cut is read from the
    /// start, so its lines of mere text are cut only between lines.
    fn cuts(&self, end: usize) -> Vec<usize> {
        let (mut start, mut cuts) = (0, Vec::new());
        for line in self.body[..end].split_inclusive(|&byte| byte == b'\n') {
            let json: Value = serde_json::from_slice(line).unwrap_or_default();
            let is_text =
                start > 0 && json["done"] == false && json["message"]["tool_calls"].is_null();
            cuts.extend(start..start + if is_text { 1 } else { line.len() });
            start += line.len();
        }
        cuts
    }

    fn end_of_last_line(&self) -> Option<usize> {
        self.body.iter().rposition(|&byte| byte == b'\n').map(|at| at + 1)
    }

    fn end_of_stop_frame(&self) -> Option<usize> {
        let mut end = 0;
        loop {
            let rest = &self.body[end..];
            let frame = &rest[..u32::from_be_bytes(*rest.first_chunk()?) as usize];
            end += frame.len();
            if String::from_utf8_lossy(frame).contains("messageStop") {
                return Some(end);
            }
        }
    }

    fn end_of_safe_event(&self) -> Option<usize> {
        let (mut offset, mut data) = (0, Vec::new());
        for line in self.body.split_inclusive(|&byte| byte == b'\n') {
            data.extend(line.strip_prefix(b"data:").unwrap_or_default());
            if line.trim_ascii().is_empty() {
                let event: Value =
                    serde_json::from_slice(&std::mem::take(&mut data)).unwrap_or_default();
                let finish = event["choices"][0]["finish_reason"].as_str();
                if matches!(finish, Some("tool_calls" | "stop"))
                    || event["candidates"][0]["finishReason"] == "STOP"
                    || matches!(event["type"].as_str(), Some("message_stop" | "response.completed"))
                {
                    return Some(offset + 1);
                }
            }
            offset += line.len();
        }
        None
    }
}

#[test]
#[ignore = "needs IDEM_STREAMS"]
fn each_recording_gives_its_calls_and_its_ending_at_any_chunk_size() {
    for recording in recordings() {
        let large = (257..recording.body.len()).step_by(97);
        for size in (1..=256).chain(large).chain([usize::MAX]) {
            let about = format!("{} in chunks of {size}", recording.name);
            let (calls, reason) = match recording.assemble(recording.body.chunks(size)) {
                Ok(reply) => (reply.calls, None),
                Err(incomplete) => (Vec::new(), Some(incomplete.reason)),
            };
            assert!(recording.fitting_reasons().contains(&reason), "{about}: {reason:?}");
            let parsed = |call: idem_agent::ToolCall| Call {
                arguments: serde_json::from_str(&call.arguments).unwrap(),
                name: call.tool,
            };
            assert_eq!(
                calls.into_iter().map(parsed).collect::<Vec<_>>(),
                recording.expected.releases,
                "{about}"
            );
        }
    }
}

#[test]
#[ignore = "needs IDEM_STREAMS"]
fn no_prefix_that_stops_before_its_ending_releases_a_call() {
    for recording in recordings() {
        let safe_from = recording.safe_from().filter(|_| recording.fitting_reasons() == [None]);
        for length in recording.cuts(safe_from.unwrap_or(recording.body.len())) {
            let outcome = recording.assemble([&recording.body[..length]]);
            let about = format!("{} cut to {length} bytes", recording.name);
            let reason = outcome.map(drop).expect_err(&about).reason;
            assert!(
                reason == Reason::Dropped || recording.fitting_reasons().contains(&Some(reason)),
                "{about}: {reason:?}"
            );
        }
    }
}
