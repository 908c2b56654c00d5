//! Anthropic Messages. `message_stop` follows every ending, so the stop reason decides.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::draft::{Draft, MAX_CALLS, never_started, within};
use super::events::{Event, Grammar, Progress};
use super::incomplete::{Incomplete, Reason};

#[derive(Deserialize)]
struct BlockStart<'a> {
    index: Option<i64>,
    #[serde(borrow)]
    content_block: Content<'a>,
}

#[derive(Deserialize)]
struct Content<'a> {
    r#type: String,
    id: Option<String>,
    name: Option<String>,
    text: Option<String>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Change {
    index: Option<i64>,
    delta: Option<Delta>,
}

#[derive(Default, Deserialize)]
struct Delta {
    text: Option<String>,
    partial_json: Option<String>,
    stop_reason: Option<String>,
}

#[derive(Default)]
pub(super) struct Messages {
    started: bool,
    open: Vec<Block>,
    stop_reason: Option<String>,
}

struct Block {
    index: Option<i64>,
    /// Its place in the draft, if it is a call for the client. The provider runs its own tools.
    call: Option<usize>,
    /// Whether fragments have replaced the `input` that the block started with.
    streamed: bool,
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
            "content_block_stop" => {
                if let Some(block) = self.find(event.parse::<Change>()?.index) {
                    self.open.remove(block);
                }
            }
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
        let content = start.content_block;
        let mut call = None;
        match content.r#type.as_str() {
            "text" => draft.push_text(&content.text.unwrap_or_default())?,
            "tool_use" => {
                let position = *call.insert(draft.open_call()?);
                draft.identify(
                    position,
                    &content.id.unwrap_or_default(),
                    &content.name.unwrap_or_default(),
                )?;
                draft.push_arguments(position, content.input.map_or("", RawValue::get))?;
            }
            _ => {}
        }
        self.open.push(Block { index: start.index, call, streamed: false });
        Ok(())
    }

    fn extend_block(&mut self, change: Change, draft: &mut Draft) -> Result<(), Incomplete> {
        let delta = change.delta.unwrap_or_default();
        draft.push_text(&delta.text.unwrap_or_default())?;
        let Some(fragment) = delta.partial_json.filter(|fragment| !fragment.is_empty()) else {
            return Ok(());
        };
        let block = self
            .find(change.index)
            .and_then(|block| self.open.get_mut(block))
            .ok_or_else(never_started)?;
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
        "max_tokens" | "model_context_window_exceeded" | "pause_turn" | "stop_sequence" => {
            Reason::Truncated
        }
        "refusal" => Reason::Refused,
        _ => Reason::UnknownEnding,
    };
    Err(Incomplete::new(reason, why))
}
