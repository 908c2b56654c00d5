//! A response that ended safely.

use crate::arguments::strict;
use crate::call::{Status, ToolCall, ToolResult};

/// A model's whole response. It asks for no tool only if [`all_calls`](Self::all_calls) is empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The text, without any reasoning.
    pub text: String,
    /// The calls whose arguments parse strictly, in the model's order. No arguments read as `{}`.
    pub calls: Vec<ToolCall>,
    /// The calls whose arguments do not. They must not run, but the provider needs an answer to each.
    pub malformed: Vec<MalformedCall>,
}

/// A call that arrived whole, with arguments that are not a strict JSON object.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MalformedCall {
    /// The call as the model wrote it.
    pub call: ToolCall,
    /// The error to give the model for it.
    pub answer: ToolResult,
    position: usize,
}

impl Reply {
    pub(super) fn new(text: String, written: Vec<ToolCall>) -> Self {
        let mut reply = Self { text, calls: Vec::new(), malformed: Vec::new() };
        for (position, call) in written.into_iter().enumerate() {
            match strict(&call.arguments) {
                Ok(json) => reply.calls.push(ToolCall::new(call.id, call.tool, json)),
                Err(problem) => {
                    let error = ToolResult::with_error(Status::Invalid, problem);
                    let answer =
                        ToolResult { call_id: call.id.clone(), tool: call.tool.clone(), ..error };
                    reply.malformed.push(MalformedCall { call, answer, position });
                }
            }
        }
        reply
    }

    /// Every call in the model's order, malformed ones included: for the transcript, and for
    /// [`Toolbox::dispatch`](crate::Toolbox::dispatch), which answers those with an error.
    /// Give any other dispatcher [`calls`](Self::calls) alone.
    pub fn all_calls(&self) -> Vec<ToolCall> {
        let mut all = self.calls.clone();
        for malformed in &self.malformed {
            all.insert(malformed.position.min(all.len()), malformed.call.clone());
        }
        all
    }
}
