//! Writes known calls as a stream, so that it is known what must come out.

use arbitrary::Unstructured;
use fastrand::Rng;
use idem_agent::ToolCall;
use idem_agent::stream::{Format, Reason};
use serde_json::{Value, json};

use super::{MAX_CALLS, is_within_limits, read};
use crate::chunks::{cuts, prefixes, rng_for};
use crate::forms::Tree;
use crate::limits::MAX_NAME_BYTES;

/// The input describes a response's calls, its ending, and a server's way of sending them.
pub fn written_stream(input: &[u8]) {
    let mut rng = rng_for(input);
    let Ok(script) = Script::arbitrary(&mut Unstructured::new(input), &mut rng) else { return };
    let body = script.body(&mut rng);

    let expected = match script.calls {
        calls if !is_within_limits(&calls) => Err(Reason::TooLarge),
        _ if script.is_truncated => Err(Reason::Truncated),
        calls => Ok(calls),
    };
    let [_, chunks] = cuts(body.as_bytes());
    let released = read(script.format, &chunks).calls.map_err(|(reason, _)| reason);
    assert_eq!(released, expected, "from {body}");

    // CR alone ends a line, so the last LF of a CRLF is not needed.
    let needed = body.strip_suffix("\r\n").map_or(body.len(), |_| body.len() - 1);
    for prefix in prefixes(&body.as_bytes()[..needed]) {
        assert!(read(script.format, &[prefix]).calls.is_err(), "a prefix releases calls");
    }
}

struct Script {
    format: Format,
    calls: Vec<ToolCall>,
    is_truncated: bool,
    /// Whether the calls take turns, or each is sent whole before the next.
    interleaves: bool,
    /// Whether the calls come with an index. They do if they take turns.
    numbers: bool,
    /// Whether it says again what it has said, where its format allows that.
    repeats: bool,
    line_end: &'static str,
}

impl Script {
    fn arbitrary(from: &mut Unstructured, rng: &mut Rng) -> arbitrary::Result<Self> {
        let interleaves = from.arbitrary()?;
        let mut script = Self {
            format: *from.choose(&[
                Format::OpenAiChat,
                Format::OpenAiResponses,
                Format::Anthropic,
            ])?,
            calls: Vec::new(),
            is_truncated: from.choose_index(8)? == 7,
            interleaves,
            numbers: from.arbitrary::<bool>()? || interleaves,
            repeats: from.arbitrary()?,
            line_end: from.choose(&["\n", "\r\n", "\r"])?,
        };
        for number in 0..from.choose_index(5)? {
            let mut padded = |name: String| {
                let lengths = [MAX_NAME_BYTES, MAX_NAME_BYTES + 1];
                let width = lengths.get(from.choose_index(64)?.wrapping_sub(62)).unwrap_or(&0);
                Ok(format!("{name:_<width$}"))
            };
            let (id, tool) =
                (padded(format!("call{number}"))?, padded(format!("f{}", rng.u8(..2)))?);
            let arguments = Tree::Object([("n".to_owned(), Tree::arbitrary(from, 4)?)].into());
            script.calls.push(ToolCall::new(id, tool, arguments.respell(rng).trim()));
        }
        // These are slow, so they are rare, and not the fuzzer's to choose.
        if from.is_empty() && rng.u16(..2000) == 0 {
            let call = |number: usize| ToolCall::new(number.to_string(), "f", "{}");
            script.calls = (0..rng.usize(MAX_CALLS..=MAX_CALLS + 1)).map(call).collect();
        }
        Ok(script)
    }

    fn body(&self, rng: &mut Rng) -> String {
        let calls = self.calls.iter().enumerate();
        let mut queues: Vec<_> =
            calls.map(|(at, call)| self.events(at, call, rng).into_iter()).collect();
        // Calls start in their order, even if they then take turns.
        let mut events = Vec::new();
        for queue in &mut queues {
            events.extend(queue.take(if self.interleaves { 1 } else { usize::MAX }));
        }
        while !queues.is_empty() {
            let at = rng.usize(..queues.len());
            match queues[at].next() {
                Some(event) => events.push(event),
                None => drop(queues.swap_remove(at)),
            }
        }
        events.extend(self.ending());

        let mut body = String::new();
        for event in events {
            body += ["", "", ": keep-alive\n\n", "event: ping\ndata: {}\n\n"][rng.usize(..4)];
            if let Some(name) = event["type"].as_str().filter(|_| rng.bool()) {
                body += &format!("event: {name}\n");
            }
            body += &format!("data: {event}\n\n");
        }
        body.replace('\n', self.line_end)
    }

    fn events(&self, at: usize, call: &ToolCall, rng: &mut Rng) -> Vec<Value> {
        let (ToolCall { id, tool, arguments, .. }, index) = (call, self.numbers.then_some(at));
        let (start, rest) =
            arguments.split_at(arguments.floor_char_boundary(rng.usize(..arguments.len())));
        let pieces = [start, rest];
        match self.format {
            Format::OpenAiChat => {
                let fragment = |is_named: bool, piece| {
                    let (id, name) = (is_named.then_some(id), is_named.then_some(tool));
                    let call = json!({"index": index, "id": id, "function": {"name": name, "arguments": piece}});
                    json!({"choices": [{"delta": {"tool_calls": [call]}}]})
                };
                vec![
                    fragment(true, ""),
                    fragment(self.repeats, start),
                    fragment(self.repeats, rest),
                ]
            }
            Format::OpenAiResponses => {
                let event = |name, item| json!({"type": name, "output_index": index, "item": item});
                let added = event("response.output_item.added", item(call, "in_progress", ""));
                let done = event("response.output_item.done", item(call, "completed", arguments));
                let deltas = pieces.map(|piece| {
                    json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": piece})
                });
                let times = 1 + usize::from(self.repeats);
                [vec![added; times], deltas.into(), vec![done; times]].concat()
            }
            _ => {
                let block = json!({"type": "tool_use", "id": id, "name": tool, "input": {}});
                let [start, rest] = pieces.map(|piece| {
                    json!({"type": "content_block_delta", "index": index, "delta": {"partial_json": piece}})
                });
                let open =
                    json!({"type": "content_block_start", "index": index, "content_block": block});
                vec![open, start, rest, json!({"type": "content_block_stop", "index": index})]
            }
        }
    }

    fn ending(&self) -> Vec<Value> {
        let either = |safe, truncated| if self.is_truncated { truncated } else { safe };
        match self.format {
            Format::OpenAiChat => {
                vec![json!({"choices": [{"finish_reason": either("tool_calls", "length")}]})]
            }
            Format::OpenAiResponses => {
                let listed = self.calls.iter().filter(|_| self.repeats);
                let output: Vec<_> =
                    listed.map(|call| item(call, "completed", &call.arguments)).collect();
                let name = either("response.completed", "response.incomplete");
                vec![json!({"type": name, "response": {"output": output}})]
            }
            _ => vec![
                json!({"type": "message_delta", "delta": {"stop_reason": either("tool_use", "max_tokens")}}),
                json!({"type": "message_stop"}),
            ],
        }
    }
}

fn item(call: &ToolCall, status: &str, arguments: &str) -> Value {
    json!({"type": "function_call", "call_id": call.id, "name": call.tool, "arguments": arguments, "status": status})
}
