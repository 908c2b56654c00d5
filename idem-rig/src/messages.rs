//! The calls and results in rig's messages.

use idem_agent::ToolCall;
use rig_agent::AgentRun;
use rig_agent::agent::AgentRunStep;
use rig_agent::core::message::{self, AssistantContent, Message, UserContent};

/// The calls that `run` makes before it asks the model anything.
pub(crate) fn unanswered(run: &AgentRun) -> Vec<ToolCall> {
    let Ok(AgentRunStep::CallTools { calls }) = run.clone().next_step() else { return Vec::new() };
    calls
        .iter()
        .filter(|it| it.preresolved_result.is_none())
        .map(|it| to_call(&it.tool_call))
        .collect()
}

pub(crate) fn calls_in(response: &[AssistantContent]) -> Vec<ToolCall> {
    response.iter().filter_map(as_call).map(to_call).collect()
}

pub(crate) fn results_in(message: &Message) -> impl Iterator<Item = &message::ToolResult> {
    let content = if let Message::User { content } = message { &content[..] } else { &[] };
    content.iter().filter_map(as_result)
}

fn to_call(call: &message::ToolCall) -> ToolCall {
    ToolCall::new(call.id.to_string(), call.function.name.as_str(), call.function.arguments_value())
}

fn as_call(content: &AssistantContent) -> Option<&message::ToolCall> {
    match content {
        AssistantContent::ToolCall(call) if call.function.invalid_arguments.is_none() => Some(call),
        _ => None,
    }
}

fn as_result(content: &UserContent) -> Option<&message::ToolResult> {
    match content {
        UserContent::ToolResult(result) => Some(result),
        _ => None,
    }
}
