//! What goes to the server, what comes back, and what that says about the effect.

use serde_json::value::RawValue;

use super::result::Object;

/// What to change in the request before it is sent. `None` leaves a member as it came.
#[derive(Debug)]
pub struct Outgoing {
    /// `params.arguments`, when the server must not get them as the client wrote them.
    pub arguments: Option<Box<RawValue>>,
    /// `params._meta`, with the provider key added, for a tool that has `provider_dedupes`.
    pub meta: Option<Box<RawValue>>,
    /// `params.requestState` and `params.inputResponses` answer a question of idem's, and must go.
    pub drops_input: bool,
}

/// How the server answered a call, or a task ended.
#[derive(Debug)]
pub enum Answer {
    /// A response's `result`.
    Result(Box<RawValue>),
    /// A response's `error`.
    Error(Box<RawValue>),
    /// A response's `error`, which the host knows to have come ahead of the tool.
    Refused(Box<RawValue>),
    /// The request may have arrived and no response will come, for this reason.
    Lost(String),
    /// The request certainly never left, for this reason.
    NotSent(String),
}

/// What the client is sent.
#[derive(Debug)]
pub enum Response {
    /// A response's `result`.
    Result(Box<RawValue>),
    /// A response's `error`.
    Error(Box<RawValue>),
}

/// The kinds of `result` that a `tools/call` can have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Success,
    Failure,
    InputRequired,
    Task,
    Unreadable,
}

impl Shape {
    pub(crate) fn of(result: &RawValue) -> Self {
        let Some(result) = Object::parse(result) else { return Self::Unreadable };
        match result.read::<String>("resultType").as_deref() {
            Some("input_required") => Self::InputRequired,
            Some("task") => Self::Task,
            // Version 2025-11-25 has tasks, and no `resultType`.
            None if result.get("content").is_none() && has_task(&result) => Self::Task,
            None | Some("complete") if result.read("isError") == Some(true) => Self::Failure,
            None | Some("complete") => Self::Success,
            Some(_) => Self::Unreadable,
        }
    }
}

fn has_task(result: &Object) -> bool {
    result.get("task").and_then(Object::parse).is_some_and(|task| task.get("taskId").is_some())
}

/// A JSON-RPC error's code, and the error in words.
pub(super) fn read_error(error: &RawValue) -> (Option<i64>, String) {
    let error = Object::parse(error).unwrap_or_default();
    let code = error.read::<i64>("code");
    let number = code.map(|code| format!(" {code}")).unwrap_or_default();
    let message = error.read::<String>("message").unwrap_or_default();
    (code, format!("the server answered with error{number}: {message}"))
}
