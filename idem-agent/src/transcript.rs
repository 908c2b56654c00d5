//! Transcripts in the shapes of OpenAI Chat Completions, OpenAI Responses and Anthropic Messages: the
//! calls that await an answer, the stamps so far, and the messages that answer those calls.

use idem_core::{Error, Invalid, Step};
use serde_json::{Map, Value, json};

use crate::call::{ToolCall, ToolResult};
use crate::toolbox::Toolbox;

/// The member of a tool result's message, item or block that has its stamp.
const STAMP: &str = "idem_stamp";

/// More than any one step has. Those of earlier steps matter where turns interleave.
const MOST_STAMPS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Chat,
    Anthropic,
    Responses,
}

#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    User,
    Model,
    Tools,
}

impl Toolbox {
    /// Runs the calls that the model's last response has made and `transcript` does not answer yet,
    /// and returns the messages to append. Each result has a stamp, so store them as they are.
    ///
    /// This is all that a stateless host needs: the transcript says what the model has seen.
    ///
    /// ```
    /// use idem::agent::{Tool, Toolbox};
    /// use serde_json::{Value, json};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let charge = Tool::write("charge", async |_: Value| anyhow::Ok("ch_1"));
    /// let toolbox = Toolbox::new(&idem::open("memory:")?).register(charge)?;
    /// let mut transcript = vec![
    ///     json!({"role": "user", "content": "Charge c1 $40."}),
    ///     json!({"role": "assistant", "tool_calls": [
    ///         {"id": "call_1", "type": "function", "function": {"name": "charge", "arguments": "{}"}},
    ///     ]}),
    /// ];
    /// let replies = toolbox.reply_to("conversation-42", "message-7", &transcript).await?;
    /// assert_eq!(replies[0]["content"], r#"{"result":"ch_1"}"#);
    /// transcript.extend(replies);
    /// # Ok(()) }
    /// ```
    pub async fn reply_to(
        &self,
        conversation: impl AsRef<str>,
        turn: impl AsRef<str>,
        transcript: &[Value],
    ) -> Result<Vec<Value>, Error> {
        let step = self.ledger.step_after(conversation, turn, stamps_in(transcript))?;
        self.reply_in(&step, transcript).await
    }

    /// As [`Toolbox::reply_to`], in a step that you have made from [`stamps_in`]: for a lane, for another
    /// namespace, or to read the step's receipts.
    pub async fn reply_in(&self, step: &Step, transcript: &[Value]) -> Result<Vec<Value>, Error> {
        let (shapes, calls): (Vec<_>, Vec<_>) = unanswered(transcript)?.into_iter().unzip();
        let results = self.dispatch(step, &calls).await;
        let answered = shapes.iter().zip(&calls).zip(&results);
        let replies = answered.map(|((shape, call), result)| reply(*shape, call, result)).collect();
        Ok(match shapes.first() {
            Some(Shape::Anthropic) => {
                vec![json!({"role": "user", "content": Value::Array(replies)})]
            }
            _ => replies,
        })
    }
}

/// The latest stamps in `transcript`, for [`Ledger::step_after`](idem_core::Ledger::step_after). None is
/// ever taken from text that a tool or a model wrote.
pub fn stamps_in(transcript: &[Value]) -> Vec<String> {
    // While a response has calls to answer, its model has read none of the holds on its others.
    let is_midway = unanswered(transcript).is_ok_and(|calls| !calls.is_empty());
    let unread =
        if is_midway { length_before(transcript, Speaker::Tools) } else { transcript.len() };
    let (read, unread) = transcript.split_at(unread);
    let kept = read
        .iter()
        .flat_map(results)
        .chain(unread.iter().flat_map(results).filter(|it| !is_refusal(it)));
    let stamps: Vec<_> = kept.map(|result| &result[STAMP]).filter(|it| !it.is_null()).collect();
    let text = |stamp: &&Value| stamp.as_str().map_or_else(|| stamp.to_string(), str::to_owned);
    stamps[stamps.len().saturating_sub(MOST_STAMPS)..].iter().map(text).collect()
}

/// Whether `result` has the content of a call that gave no value.
fn is_refusal(result: &Value) -> bool {
    let content = result["content"].as_str().or(result["output"].as_str()).unwrap_or_default();
    serde_json::from_str::<Map<_, _>>(content).is_ok_and(|it| !it.contains_key("result"))
}

/// A copy of `transcript` to send to a provider, which may refuse members that it does not know. Keep
/// the stamps in the one that you store.
pub fn without_stamps(transcript: &[Value]) -> Vec<Value> {
    let strip = |result: &mut Value| result.as_object_mut().map(|it| it.remove(STAMP));
    let mut transcript = transcript.to_vec();
    for message in &mut transcript {
        strip(message);
        let blocks = message.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten();
        blocks.for_each(|block| drop(strip(block)));
    }
    transcript
}

fn blocks<'a>(message: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    message["content"].as_array().into_iter().flatten().filter(move |block| block["type"] == kind)
}

/// The tool results that `message` is or has.
fn results(message: &Value) -> impl Iterator<Item = &Value> {
    let is_result = message["role"] == "tool"
        || matches!(
            message["type"].as_str(),
            Some("function_call_output" | "custom_tool_call_output")
        );
    let inside = blocks(message, "tool_result").filter(|_| message["role"] == "user");
    is_result.then_some(message).into_iter().chain(inside)
}

/// `None` for the host's own instructions.
fn speaker(message: &Value) -> Option<Speaker> {
    match message["role"].as_str() {
        _ if results(message).next().is_some() => Some(Speaker::Tools),
        Some("user") => Some(Speaker::User),
        Some("system" | "developer") => None,
        _ => Some(Speaker::Model),
    }
}

/// How many of `messages` come before the run of them by `last` at their end.
fn length_before(messages: &[Value], last: Speaker) -> usize {
    messages.iter().rposition(|it| speaker(it).is_some_and(|it| it != last)).map_or(0, |at| at + 1)
}

fn unanswered(transcript: &[Value]) -> Result<Vec<(Shape, ToolCall)>, Invalid> {
    let (earlier, answers) = transcript.split_at(length_before(transcript, Speaker::Tools));
    let mut calls = Vec::new();
    for message in &earlier[length_before(earlier, Speaker::Model)..] {
        calls.extend(calls_in(message)?);
    }
    for result in answers.iter().flat_map(results) {
        let id = ["tool_call_id", "tool_use_id", "call_id"]
            .into_iter()
            .find_map(|it| result[it].as_str());
        let answered = calls.iter().position(|(_, call)| call.id == id.unwrap_or_default());
        answered.map(|at| calls.remove(at));
    }
    Ok(calls)
}

fn calls_in(message: &Value) -> Result<Vec<(Shape, ToolCall)>, Invalid> {
    let item = match message["type"].as_str() {
        Some("function_call") => Some(call(Shape::Responses, &message["call_id"], message, false)),
        Some("custom_tool_call") => {
            Some(call(Shape::Responses, &message["call_id"], message, true))
        }
        _ => None,
    };
    let listed = message["tool_calls"].as_array().into_iter().flatten().map(|listed| {
        let is_custom = listed["type"] == "custom";
        call(
            Shape::Chat,
            &listed["id"],
            &listed[if is_custom { "custom" } else { "function" }],
            is_custom,
        )
    });
    let used =
        blocks(message, "tool_use").map(|block| call(Shape::Anthropic, &block["id"], block, false));
    let is_whole_response = message["choices"].is_array()
        || (message["output"].is_array() && message["type"].is_null());
    let is_foreign = message["function_call"].is_object() || !message["parts"].is_null();
    if !message.is_object() || is_whole_response || is_foreign {
        return Err(Invalid::new(
            "the model's last message is in a shape that the toolbox does not read, so nothing ran; \
             pass the messages of Chat Completions, Responses or Anthropic, or call `dispatch`",
        ));
    }
    item.into_iter().chain(listed).chain(used).collect()
}

fn call(
    shape: Shape,
    id: &Value,
    called: &Value,
    is_custom: bool,
) -> Result<(Shape, ToolCall), Invalid> {
    let fix = "a tool call in the model's last response has no name, so nothing ran; store the response as it came";
    let tool = called["name"].as_str().ok_or_else(|| Invalid::new(fix))?;
    let arguments = match &called[if shape == Shape::Anthropic { "input" } else { "arguments" }] {
        _ if is_custom => json!({"input": called["input"]}).to_string(),
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        value => value.to_string(),
    };
    let namespace =
        called["namespace"].as_str().or(called["toolset_name"].as_str()).map(str::to_owned);
    let id = id.as_str().unwrap_or_default();
    Ok((shape, ToolCall { namespace, is_custom, ..ToolCall::new(id, tool, arguments) }))
}

fn reply(shape: Shape, call: &ToolCall, result: &ToolResult) -> Value {
    let (id, text) = (&call.id, result.content());
    let mut reply = match shape {
        Shape::Chat => json!({"role": "tool", "tool_call_id": id, "content": text}),
        Shape::Anthropic => {
            json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": result.is_error()})
        }
        Shape::Responses if call.is_custom => {
            json!({"type": "custom_tool_call_output", "call_id": id, "output": text})
        }
        Shape::Responses => json!({"type": "function_call_output", "call_id": id, "output": text}),
    };
    if let Some(stamp) = &result.stamp {
        reply[STAMP] = json!(stamp);
    }
    reply
}
