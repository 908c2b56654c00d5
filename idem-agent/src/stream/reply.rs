//! A response that ended safely.

use serde_json::value::RawValue;

use crate::arguments::strict;
use crate::call::{Status, ToolCall, ToolResult};

/// A model's whole response. It asks for nothing only if [`all_calls`](Self::all_calls) and
/// [`unread`](Self::unread) are empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The text, without any reasoning.
    pub text: String,
    /// The calls whose arguments parse strictly, in the model's order. No arguments read as `{}`.
    pub calls: Vec<ToolCall>,
    /// The calls whose arguments do not. They must not run, but the provider needs an answer to each.
    pub malformed: Vec<MalformedCall>,
    /// The calls of a model that then gave way to a fallback model. They must not run, and need no answer.
    pub withdrawn: Vec<ToolCall>,
    /// The OpenAI Responses items that wait for the client and are no function or custom call, such
    /// as a `computer_call`. Answering them is up to you.
    pub unread: Vec<Box<RawValue>>,
    /// The reasoning that Anthropic, Bedrock and OpenAI Responses need back ahead of the calls: one
    /// block or item each, in the shape that the provider's requests take.
    pub reasoning: Vec<Box<RawValue>>,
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

/// What a response holds besides its text and the calls to run.
#[derive(Default)]
pub(super) struct Aside {
    pub withdrawn: Vec<ToolCall>,
    pub unread: Vec<Box<RawValue>>,
    pub reasoning: Vec<Box<RawValue>>,
}

impl Reply {
    pub(super) fn new(text: String, written: Vec<ToolCall>, aside: Aside) -> Self {
        let Aside { withdrawn, unread, reasoning } = aside;
        let (calls, malformed) = Default::default();
        let mut reply = Self { text, calls, malformed, withdrawn, unread, reasoning };
        for (position, mut call) in written.into_iter().enumerate() {
            if call.is_custom {
                call.arguments = serde_json::json!({"input": call.arguments}).to_string();
            }
            match strict(&call.arguments) {
                Ok(json) => reply.calls.push(ToolCall { arguments: json.get().to_owned(), ..call }),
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
