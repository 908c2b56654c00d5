//! Anthropic Messages. `message_stop` follows every ending, so the stop reason decides.

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::draft::{Draft, MAX_CALLS, never_started, within};
use super::events::{Event, Grammar, Progress, parse};
use super::incomplete::{Incomplete, Reason};
use super::thought::Thought;

#[derive(Deserialize)]
struct BlockStart<'a> {
    index: Option<i64>,
    #[serde(borrow)]
    content_block: &'a RawValue,
}

#[derive(Deserialize)]
struct Content<'a> {
    r#type: String,
    id: Option<String>,
    name: Option<String>,
    toolset_name: Option<String>,
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Change {
    index: Option<i64>,
    delta: Option<Delta>,
    incomplete: Option<bool>,
}

#[derive(Default, Deserialize)]
struct Delta {
    text: Option<String>,
    partial_json: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    stop_reason: Option<String>,
}

#[derive(Default)]
pub(super) struct Messages {
    started: bool,
    open: Vec<Block>,
    /// Whether a block was marked `incomplete`, and no other model has taken over since.
    cut_short: bool,
    fallbacks: usize,
    stop_reason: Option<String>,
}

struct Block {
    index: Option<i64>,
    /// Its place in the draft, if it is a call for the client. The provider runs its own tools.
    call: Option<usize>,
    /// Whether fragments have replaced the `input` that the block started with.
    streamed: bool,
    thought: Option<Thought>,
}

impl Grammar for Messages {
    fn read(&mut self, event: &Event, draft: &mut Draft) -> Result<Progress, Incomplete> {
        match event.kind.as_deref().unwrap_or_default() {
            "message_start" if self.started => {
                return Err(Incomplete::malformed("a second message started"));
            }
            "message_start" => self.started = true,
            "content_block_start" => self.start_block(event.parse()?, draft)?,
            "content_block_delta" => self.extend_block(event.parse()?, draft)?,
            "content_block_stop" => self.stop_block(event.parse()?, draft)?,
            "message_delta" => {
                if let Some(why) =
                    event.parse::<Change>()?.delta.and_then(|delta| delta.stop_reason)
                {
                    check_stop_reason(&why, draft)?;
                    self.stop_reason = Some(why);
                }
            }
            "message_stop" => return self.stop(draft),
            _ => {}
        }
        Ok(Progress::More)
    }
}

impl Messages {
    fn start_block(&mut self, start: BlockStart, draft: &mut Draft) -> Result<(), Incomplete> {
        within(self.open.len() + 1, MAX_CALLS, "open content blocks")?;
        let content: Content = parse(start.content_block.get())?;
        let mut block = Block { index: start.index, call: None, streamed: false, thought: None };
        match content.r#type.as_str() {
            "text" => draft.push_text(&content.text.unwrap_or_default())?,
            "tool_use" => {
                let position = draft.push_call(
                    &content.id.unwrap_or_default(),
                    &content.name.unwrap_or_default(),
                    content.input.map_or("", RawValue::get),
                )?;
                draft.set_namespace(position, &content.toolset_name.unwrap_or_default())?;
                block.call = Some(position);
            }
            "thinking" => {
                let thought = block.thought.insert(Thought::default());
                thought.extend(content.thinking, content.signature, draft)?;
            }
            "redacted_thinking" => draft.push_reasoning(start.content_block.to_owned())?,
            // The model so far has declined, and another takes over. The API wants only this
            // block back in place of its thinking and its calls.
            "fallback" => {
                draft.withdraw(self.fallbacks);
                draft.push_reasoning(start.content_block.to_owned())?;
                self.fallbacks += 1;
                self.open.clear();
                self.cut_short = false;
            }
            _ => {}
        }
        self.open.push(block);
        Ok(())
    }

    fn stop_block(&mut self, change: Change, draft: &mut Draft) -> Result<(), Incomplete> {
        self.cut_short |= change.incomplete == Some(true);
        let block = self.find(change.index).map(|block| self.open.remove(block));
        let Some(thought) = block.and_then(|block| block.thought) else { return Ok(()) };
        thought.finish(
            draft,
            |text, signature| json!({"type": "thinking", "thinking": text, "signature": signature}),
        )
    }

    fn extend_block(&mut self, change: Change, draft: &mut Draft) -> Result<(), Incomplete> {
        let delta = change.delta.unwrap_or_default();
        draft.push_text(&delta.text.unwrap_or_default())?;
        let mut block = self.find(change.index).and_then(|block| self.open.get_mut(block));
        if let Some(thought) = block.as_mut().and_then(|block| block.thought.as_mut()) {
            thought.extend(delta.thinking, delta.signature, draft)?;
        }
        let Some(fragment) = delta.partial_json.filter(|fragment| !fragment.is_empty()) else {
            return Ok(());
        };
        let block = block.ok_or_else(never_started)?;
        match (block.call, std::mem::replace(&mut block.streamed, true)) {
            (Some(position), true) => draft.push_arguments(position, &fragment),
            (Some(position), false) => draft.replace_arguments(position, &fragment),
            (None, _) => Ok(()),
        }
    }

    fn find(&self, index: Option<i64>) -> Option<usize> {
        self.open.iter().rposition(|block| index.is_none() || block.index == index)
    }

    fn stop(&self, draft: &Draft) -> Result<Progress, Incomplete> {
        check_stop_reason(self.stop_reason.as_deref().unwrap_or("no stop reason"), draft)?;
        if self.cut_short {
            return Err(Incomplete::new(Reason::Truncated, "a block is marked `incomplete`"));
        }
        if self.open.iter().any(|block| block.call.is_some()) {
            return Err(Incomplete::malformed("the message stopped inside a call"));
        }
        Ok(Progress::Whole)
    }
}

fn check_stop_reason(why: &str, draft: &Draft) -> Result<(), Incomplete> {
    let reason = match why {
        "tool_use" => return Ok(()),
        "end_turn" | "stop_sequence" if draft.calls().is_empty() => return Ok(()),
        // With a call in it, the response cannot be sent back: the call would have no answer.
        "pause_turn" | "compaction" if draft.calls().is_empty() => {
            return Err(Incomplete::paused(why));
        }
        "max_tokens"
        | "model_context_window_exceeded"
        | "server_timeout"
        | "stop_sequence"
        | "pause_turn"
        | "compaction" => Reason::Truncated,
        "schema_enforcement_failed" => Reason::ProviderError,
        "refusal" => Reason::Refused,
        _ => Reason::UnknownEnding,
    };
    Err(Incomplete::new(reason, why))
}
