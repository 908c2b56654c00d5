//! A model's tool call, and the answer to it.

use std::borrow::Cow;
use std::fmt;

use idem_core::{Error, Outcome, Receipt, Stamp, State};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::notice::Notice;

/// One call from a model's response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// The provider's id for the call, or empty if it gave none. Several of one tool that have
    /// none are answered as `#1`, `#2` and so on, by their place in the response.
    pub id: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments, as the JSON text that the model wrote.
    pub arguments: String,
    /// The group that the tool was offered in: OpenAI's `namespace`, or Anthropic's `toolset_name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Gemini's thought signature, which it needs back with the call. It is no part of a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// Whether it calls an OpenAI custom tool, whose free text is the argument `input`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_custom: bool,
}

impl ToolCall {
    /// A call. `arguments` is JSON text, or a `serde_json::Value`.
    pub fn new(
        id: impl Into<String>,
        tool: impl Into<String>,
        arguments: impl fmt::Display,
    ) -> Self {
        let (id, tool, arguments) = (id.into(), tool.into(), arguments.to_string());
        Self { id, tool, arguments, namespace: None, signature: None, is_custom: false }
    }

    /// The name that a toolbox and its keys know the tool by: `namespace.tool`, or `tool` alone.
    pub fn qualified_name(&self) -> Cow<'_, str> {
        qualified(self.namespace.as_deref(), &self.tool)
    }
}

pub(crate) fn qualified<'a>(namespace: Option<&str>, tool: &'a str) -> Cow<'a, str> {
    // OpenAI gives a deferred tool that is in no group its own name as a namespace.
    match namespace.filter(|namespace| !namespace.is_empty() && *namespace != tool) {
        Some(namespace) => format!("{namespace}.{tool}").into(),
        None => tool.into(),
    }
}

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It ran now, and succeeded.
    Ran,
    /// It did not run: the result is an earlier run's.
    Replayed,
    /// It happened, now or earlier, but there is no result to show.
    ResultUnavailable,
    /// It failed for good, now or earlier. A read's error is this too.
    Failed,
    /// The provider or an approver refused it, now or earlier in this turn, and it had no effect.
    Rejected,
    /// Some of it happened, and the notice says what is left.
    Partly,
    /// It did not run, because it could be a late retry of a call that has been undone.
    Undone,
    /// It has not run, and waits for a person's approval.
    AwaitingApproval,
    /// It was tried and had no effect.
    NotApplied,
    /// It may have happened.
    Unknown,
    /// It is still running for another caller.
    InFlight,
    /// It did not run, because it may repeat an earlier call.
    Held,
    /// It did not run, because its key was first used with other arguments.
    Conflict,
    /// It did not run, because the arguments are malformed, or the tool is missing or misdeclared.
    Invalid,
    /// It did not run, because the ledger failed.
    LedgerUnavailable,
}

impl Status {
    pub(crate) fn of(receipt: &Receipt) -> Self {
        match (receipt.outcome, &receipt.error) {
            (_, Some(error)) => Self::of_error(error),
            (Outcome::Ran, _) => Self::Ran,
            (Outcome::Replayed, _) => Self::Replayed,
            _ => match receipt.record.as_ref().map(|record| record.state()) {
                Some(State::Failed) => Self::Failed,
                Some(State::Rejected) => Self::Rejected,
                Some(State::NotApplied) => Self::NotApplied,
                _ => Self::Unknown,
            },
        }
    }

    pub(crate) fn of_error(error: &Error) -> Self {
        match error {
            Error::Unknown(_) => Self::Unknown,
            Error::InFlight(_) => Self::InFlight,
            Error::Conflict(_) => Self::Conflict,
            Error::Held(_) => Self::Held,
            Error::Failed(_) => Self::Failed,
            Error::Rejected(_) => Self::Rejected,
            Error::Partly(_) => Self::Partly,
            Error::Undone(_) => Self::Undone,
            Error::AwaitingApproval(_) => Self::AwaitingApproval,
            Error::ResultUnavailable(_) => Self::ResultUnavailable,
            Error::Store(_) => Self::LedgerUnavailable,
            _ => Self::Invalid,
        }
    }
}

/// The answer to one [`ToolCall`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call's id.
    pub call_id: String,
    /// The tool's name.
    pub tool: String,
    /// What became of the call.
    pub status: Status,
    /// What the tool returned, untouched.
    pub result: Option<Box<RawValue>>,
    /// The tool's own error, or what is wrong with the call. Secret arguments are blanked out.
    pub error: Option<String>,
    /// What idem has to tell the model.
    pub notice: Option<Notice>,
    /// The receipt of a write's last try.
    pub receipt: Option<Receipt>,
    /// What to store beside it, if the step came from [`step_after`](idem_core::Ledger::step_after).
    pub stamp: Option<Stamp>,
}

impl ToolResult {
    pub(crate) fn new(status: Status) -> Self {
        let (call_id, tool) = Default::default();
        Self {
            call_id,
            tool,
            status,
            result: None,
            error: None,
            notice: None,
            receipt: None,
            stamp: None,
        }
    }

    pub(crate) fn with_error(status: Status, error: impl fmt::Display) -> Self {
        Self { error: Some(error.to_string()), ..Self::new(status) }
    }

    /// The answer to a call that idem turned away.
    pub(crate) fn refused(error: &Error, receipt: Option<Receipt>) -> Self {
        let notice = receipt.as_ref().and_then(Notice::of).or_else(|| Notice::for_error(error));
        let text = match error {
            Error::Failed(record) | Error::Rejected(record) => {
                record.failure().map(|failure| failure.message.clone())
            }
            _ => notice.is_none().then(|| error.to_string()),
        };
        Self { error: text, notice, receipt, ..Self::new(Status::of_error(error)) }
    }

    /// Whether the model should read it as an error: Anthropic's `is_error`, or MCP's `isError`.
    pub fn is_error(&self) -> bool {
        !matches!(self.status, Status::Ran | Status::Replayed)
    }

    /// The text of the tool message: a JSON object with `result` or `error`, and `notice` beside it.
    pub fn content(&self) -> String {
        #[derive(Serialize)]
        struct Content<'a> {
            #[serde(skip_serializing_if = "Option::is_none")]
            result: Option<&'a RawValue>,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            notice: Option<&'a Notice>,
        }
        let content = Content {
            result: self.result.as_deref(),
            error: self.error.as_deref(),
            notice: self.notice.as_ref(),
        };
        serde_json::to_string(&content).unwrap_or_default()
    }
}
