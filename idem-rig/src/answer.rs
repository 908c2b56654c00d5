//! The toolbox's answer as a result of rig's, with the notice in a block of its own.

use idem_agent::{Status, ToolResult as Answer};
use rig_agent::core::message::ToolResultContent;
use rig_agent::tool::{ToolErrorKind, ToolExecutionError, ToolOutput, ToolResult};
use serde_json::value::RawValue;

/// `own_error` is the tool's, and reaches rig's hooks with its kind and source.
pub(crate) fn to_rig(answer: &Answer, own_error: Option<ToolExecutionError>) -> ToolResult {
    let refusal = answer.receipt.as_ref().and_then(|receipt| receipt.error.clone());
    let own_error = own_error.filter(|_| refusal.is_none());

    let mut content = match (&answer.result, &own_error) {
        (Some(result), _) => stored(result).into_content(),
        (None, Some(error)) => error.model_output().as_content().to_vec(),
        (None, None) => answer.error.iter().map(ToolResultContent::text).collect(),
    };
    content.extend(answer.notice.iter().map(|notice| ToolResultContent::text(notice.as_str())));
    let output = ToolOutput::content(content).unwrap_or_else(|_| "the tool failed".into());
    if !answer.is_error() {
        return ToolResult::success(output);
    }

    let error = match (own_error, refusal) {
        (Some(error), _) => error,
        (None, Some(refusal)) => ToolExecutionError::other(refusal.to_string())
            .with_retryable(refusal.is_retryable())
            .with_source(refusal),
        (None, None) if answer.status == Status::Invalid => {
            ToolExecutionError::new(ToolErrorKind::InvalidArgs, output.render())
        }
        (None, None) => ToolExecutionError::other(output.render()),
    };
    ToolResult::failed(error.with_model_output(output))
}

/// A run stores rig's content blocks, but an operator may resolve a call with any JSON.
fn stored(result: &RawValue) -> ToolOutput {
    serde_json::from_str(result.get())
        .or_else(|_| serde_json::from_str(result.get()).map(ToolOutput::json))
        .unwrap_or_else(|_| ToolOutput::text(result.get()))
}
