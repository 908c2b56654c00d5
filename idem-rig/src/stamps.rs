//! Where a stamp rides in rig's messages, which have no metadata: in a last, empty block of a tool's
//! result. Its `native` member is stored with the history, and is no text that a tool or a model wrote.

use idem_core::Stamp;
use rig_agent::core::message::{
    Fingerprint, Message, Native, Text, ToolResultContent, UserContent,
};
use rig_agent::tool::ToolOutput;
use serde_json::{Value, json};

use crate::messages::results_in;

const STAMP: &str = "idem_stamp";
/// More than any one step has. Those of earlier steps matter where turns interleave.
const MOST_STAMPS: usize = 256;

pub(crate) fn with_stamp(output: &ToolOutput, stamp: &Stamp) -> ToolOutput {
    let mut block = Text::default();
    block.native = Some(Native { item: json!({STAMP: stamp}), fingerprint: Fingerprint::of(&"") });
    let content = output.as_content().iter().cloned().chain([ToolResultContent::Text(block)]);
    ToolOutput::content(content.collect()).unwrap_or_else(|_| output.clone())
}

/// Its latest stamps.
pub(crate) fn stamps_in<'a>(history: impl DoubleEndedIterator<Item = &'a Message>) -> Vec<String> {
    let blocks = history.rev().flat_map(results_in).flat_map(|result| &result.content);
    let text = |stamp: &Value| stamp.as_str().map_or_else(|| stamp.to_string(), str::to_owned);
    blocks.filter_map(stamp_of).take(MOST_STAMPS).map(text).collect()
}

/// A copy of `history` for a model that is asked without a [`TranscriptHook`](crate::TranscriptHook),
/// such as one that summarises. Keep the stamps in the history that you store.
pub fn without_stamps(history: &[Message]) -> Vec<Message> {
    let mut history = history.to_vec();
    for message in &mut history {
        let Message::User { content } = message else { continue };
        for part in content {
            if let UserContent::ToolResult(result) = part {
                result.content.retain(|block| stamp_of(block).is_none());
            }
        }
    }
    history
}

fn stamp_of(block: &ToolResultContent) -> Option<&Value> {
    let ToolResultContent::Text(text) = block else { return None };
    text.native.as_ref().filter(|_| text.text.is_empty())?.item.get(STAMP)
}
