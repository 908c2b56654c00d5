//! Bedrock's `ConverseStream`. A call's block has a start event; text and reasoning just begin.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::draft::{Draft, MAX_CALLS, never_started, within};
use super::events::{Event, Grammar, Progress};
use super::incomplete::{Incomplete, Reason};
use super::thought::Thought;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BlockEvent {
    content_block_index: i64,
    #[serde(default, alias = "start")]
    delta: Content,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Content {
    text: Option<String>,
    tool_use: Option<ToolUse>,
    reasoning_content: Option<Reasoning>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolUse {
    tool_use_id: Option<String>,
    name: Option<String>,
    r#type: Option<String>,
    input: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reasoning {
    text: Option<String>,
    signature: Option<String>,
    redacted_content: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stop {
    stop_reason: String,
}

#[derive(Default)]
pub(super) struct Converse {
    started: bool,
    open: BTreeMap<i64, Block>,
}

enum Block {
    /// With its place in the draft.
    Call(usize),
    /// A call that Bedrock runs itself.
    ServerCall,
    Reasoning {
        thought: Thought,
        is_redacted: bool,
    },
}

impl Grammar for Converse {
    fn read(&mut self, event: &Event, draft: &mut Draft) -> Result<Progress, Incomplete> {
        match event.kind.as_deref().unwrap_or_default() {
            "messageStart" if self.started => {
                return Err(Incomplete::malformed("a second message started"));
            }
            "messageStart" => self.started = true,
            "contentBlockStart" => self.start_block(event.parse()?, draft)?,
            "contentBlockDelta" => self.extend_block(event.parse()?, draft)?,
            "contentBlockStop" => self.stop_block(event.parse()?, draft)?,
            "messageStop" => return self.stop(&event.parse::<Stop>()?.stop_reason, draft),
            "chunk" => {
                return Err(Incomplete::malformed(
                    "the stream is from `InvokeModelWithResponseStream`",
                )
                .with_fix("ask `ConverseStream`"));
            }
            kind if kind.ends_with("Exception") => return Err(Incomplete::provider(&event.data)),
            _ => {}
        }
        within(self.open.len(), MAX_CALLS, "open content blocks")?;
        Ok(Progress::More)
    }
}

impl Converse {
    fn start_block(&mut self, event: BlockEvent, draft: &mut Draft) -> Result<(), Incomplete> {
        let Some(call) = event.delta.tool_use else { return Ok(()) };
        let block = match call.r#type.as_deref() {
            Some("server_tool_use") => Block::ServerCall,
            _ => Block::Call(draft.push_call(
                &call.tool_use_id.unwrap_or_default(),
                &call.name.unwrap_or_default(),
                &call.input.unwrap_or_default(),
            )?),
        };
        match self.open.insert(event.content_block_index, block) {
            Some(_) => Err(Incomplete::malformed("a call started inside another block")),
            None => Ok(()),
        }
    }

    fn extend_block(&mut self, event: BlockEvent, draft: &mut Draft) -> Result<(), Incomplete> {
        let BlockEvent { content_block_index: index, delta } = event;
        draft.push_text(&delta.text.unwrap_or_default())?;
        if let Some(input) = delta.tool_use.and_then(|call| call.input) {
            match self.open.get(&index) {
                Some(Block::Call(position)) => draft.push_arguments(*position, &input)?,
                Some(Block::ServerCall) => {}
                _ => return Err(never_started()),
            }
        }
        let Some(more) = delta.reasoning_content else { return Ok(()) };
        let is_redacted = more.redacted_content.is_some();
        let new = Block::Reasoning { thought: Thought::default(), is_redacted };
        match self.open.entry(index).or_insert(new) {
            Block::Reasoning { thought, is_redacted: known } if *known == is_redacted => {
                thought.extend(more.redacted_content.or(more.text), more.signature, draft)
            }
            _ => Err(Incomplete::malformed("reasoning arrived inside another block")),
        }
    }

    fn stop_block(&mut self, event: BlockEvent, draft: &mut Draft) -> Result<(), Incomplete> {
        let Some(Block::Reasoning { thought, is_redacted }) =
            self.open.remove(&event.content_block_index)
        else {
            return Ok(());
        };
        thought.finish(draft, |text, signature| {
            let content = match signature {
                _ if is_redacted => json!({"redactedContent": text}),
                "" => json!({"reasoningText": {"text": text}}),
                _ => json!({"reasoningText": {"text": text, "signature": signature}}),
            };
            json!({"reasoningContent": content})
        })
    }

    fn stop(&self, why: &str, draft: &Draft) -> Result<Progress, Incomplete> {
        let reason = match (why, draft.calls().is_empty()) {
            ("tool_use", true) => {
                return Err(Incomplete::malformed("the model stopped for a call that never came"));
            }
            ("tool_use", _) if self.open.values().any(|block| matches!(block, Block::Call(_))) => {
                return Err(Incomplete::malformed("the message stopped inside a call"));
            }
            ("tool_use", _) | ("end_turn" | "stop_sequence", true) => return Ok(Progress::Whole),
            ("max_tokens" | "model_context_window_exceeded" | "stop_sequence", _) => {
                Reason::Truncated
            }
            ("guardrail_intervened" | "content_filtered", _) => Reason::Refused,
            ("malformed_model_output" | "malformed_tool_use", _) => Reason::ProviderError,
            _ => Reason::UnknownEnding,
        };
        Err(Incomplete::new(reason, why))
    }
}
