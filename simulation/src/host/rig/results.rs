//! What the model reads in the results that rig sends it.

use idem::{Receipt, State};
use rig_agent::core::message::{Message, ToolResult, ToolResultContent, UserContent};

use crate::answer::{Answer, Told};
use crate::model::Request;

pub fn read(
    prompt: &Message,
    requests: &[Request],
    receipts: &[Receipt],
) -> Result<Vec<Answer>, String> {
    let answer_to = |Request { id, .. }: &Request| {
        let result = result_of(id, prompt).ok_or_else(|| format!("{id} has no result"))?;
        let tries = receipts.iter().filter(|it| it.origin.call_id.as_ref() == Some(id));
        // After retries, the words may be about an earlier try than the last.
        let mut readings = tries.rev().map(|receipt| answer(result, Some(receipt))).peekable();
        let last = readings.peek().cloned().unwrap_or_else(|| answer(result, None));
        Ok(readings.find(|it| !matches!(it.told, Told::Nothing)).unwrap_or(last))
    };
    requests.iter().map(answer_to).collect()
}

fn result_of<'a>(id: &str, prompt: &'a Message) -> Option<&'a ToolResult> {
    let Message::User { content } = prompt else { return None };
    content.iter().find_map(|part| match part {
        UserContent::ToolResult(result) if result.call.to_string() == id => Some(result),
        _ => None,
    })
}

fn answer(result: &ToolResult, receipt: Option<&Receipt>) -> Answer {
    let texts: Vec<_> = result.content.iter().map(text).collect();
    let record = receipt.and_then(|receipt| receipt.record.as_ref());
    let has_failed = record.is_some_and(|record| record.state() == State::Failed);
    let told = match &texts[..] {
        [value, notice @ ..] if !result.is_error => Told::value(value, &notice.concat()),
        [error, ..] if error == "declined" && has_failed => Told::Declined,
        _ => Told::in_words(&texts.concat(), receipt),
    };
    Answer::new(told, receipt)
}

/// A result that the operator gave is JSON.
fn text(block: &ToolResultContent) -> String {
    block.as_text().map_or_else(|| block.as_json().unwrap().to_string(), str::to_owned)
}
