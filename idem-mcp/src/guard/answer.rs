//! What goes to the server, what comes back, and what that says about the effect.

use serde_json::value::RawValue;

use super::result::Object;

const INVALID_PARAMS: i64 = -32602;

/// Parse error, invalid request, unknown method, invalid params, and "visit this URL first".
const NEVER_RAN: [i64; 5] = [-32700, -32600, -32601, INVALID_PARAMS, -32042];

/// What to change in the request before it is sent. `None` leaves a member as it came.
#[derive(Debug)]
pub struct Outgoing {
    /// `params.arguments`, when it has to be worded as a provider or an approver saw it.
    pub arguments: Option<Box<RawValue>>,
    /// `params._meta`, with the provider key added, for a tool that has `provider_dedupes`.
    pub meta: Option<Box<RawValue>>,
}

/// How the server answered a call, or a task ended.
#[derive(Debug)]
pub enum Answer {
    /// A response's `result`.
    Result(Box<RawValue>),
    /// A response's `error`.
    Error(Box<RawValue>),
    /// The request may have arrived and no response will come, for this reason.
    Lost(String),
    /// The request certainly never left, for this reason.
    NotSent(String),
}

impl Answer {
    /// For a server that may say "invalid params" after the tool has run, as the TypeScript SDK does
    /// of an output that misses its schema.
    #[cfg(feature = "proxy")]
    pub(crate) fn doubting_invalid_params(self) -> Self {
        let code = |error| Object::parse(error)?.read("code");
        match &self {
            Self::Error(error) if code(error) == Some(INVALID_PARAMS) => {
                Self::Lost(read_error(error).1)
            }
            _ => self,
        }
    }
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
pub(super) enum Shape {
    Success,
    Failure,
    InputRequired,
    Task,
    Unreadable,
}

impl Shape {
    pub(super) fn of(result: &RawValue) -> Self {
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

/// Whether a JSON-RPC error proves that the tool never ran, and the error in words.
pub(super) fn read_error(error: &RawValue) -> (bool, String) {
    let error = Object::parse(error).unwrap_or_default();
    let code = error.read::<i64>("code");
    let number = code.map(|code| format!(" {code}")).unwrap_or_default();
    let message = error.read::<String>("message").unwrap_or_default();
    let never_ran = code.is_some_and(|code| NEVER_RAN.contains(&code));
    (never_ran, format!("the server answered with error{number}: {message}"))
}
