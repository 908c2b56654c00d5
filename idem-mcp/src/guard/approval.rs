//! Asking the client's user to approve a call, by elicitation.
//!
//! Up to 2025-11-25 that is a request to the client. From 2026-07-28 it is an `input_required` result,
//! and the answer comes with the client's retry.

use idem_core::text::quote;
use idem_core::{Error, Ledger, Record};
use serde_json::{Value, json};

use super::result::Object;
use super::{Request, Response};

/// The name of the question among `inputRequests`, and the start of its `requestState`.
const QUESTION: &str = "idem_approval";
const APPROVER: &str = "the MCP client's user";
/// Nobody reads more in a dialog, and nobody should approve what they have not read.
const MOST_SHOWN_BYTES: usize = 4096;

/// What a user said to one request for approval.
pub(super) struct Decision {
    about: String,
    answer: Value,
}

/// Whether a client with these capabilities takes a question as a form.
pub(crate) fn offers_forms(capabilities: &Value) -> bool {
    capabilities["elicitation"]
        .as_object()
        .is_some_and(|modes| modes.is_empty() || modes.contains_key("form"))
}

/// The `params` of the elicitation, unless the arguments are too long to show.
pub(super) fn question(tool: &str, record: &Record) -> Option<Value> {
    let arguments = Some(record.arguments())
        .filter(|it| it.as_str().len() <= MOST_SHOWN_BYTES && !record.is_abridged())?;
    let approve = json!({"type": "boolean", "title": "Approve", "default": false});
    Some(json!({
        "message": format!("May {} run once, with {}?", quote(tool, 80), arguments.excerpt(usize::MAX)),
        "requestedSchema": {"type": "object", "properties": {"approve": approve}, "required": ["approve"]},
    }))
}

pub(super) fn input_required(question: Value, record: &Record) -> Response {
    let requests = json!({QUESTION: {"method": "elicitation/create", "params": question}});
    let result =
        Object::default().with("resultType", "input_required").with("inputRequests", requests);
    Response::Result(result.with("requestState", name_of(record)).finish())
}

/// It changes with the arguments, so a late answer approves no others.
fn name_of(record: &Record) -> String {
    format!("{QUESTION}:{}:{}", record.key(), record.approval_request().unwrap_or_default())
}

impl Decision {
    pub(super) fn on(record: &Record, answer: Value) -> Self {
        Self { about: name_of(record), answer }
    }

    pub(super) fn in_request(request: &Request<'_>) -> Option<Self> {
        let state = serde_json::from_str::<String>(request.state?.get()).ok();
        let about = state.filter(|state| state.split(':').next() == Some(QUESTION))?;
        let answer = request.responses.and_then(Object::parse).and_then(|all| all.read(QUESTION));
        Some(Self { about, answer: answer.unwrap_or_default() })
    }

    pub(super) fn is_about(&self, record: &Record) -> bool {
        self.about == name_of(record)
    }

    /// Records it, and says whether the call should ask the ledger again. A dismissed question decides nothing.
    pub(super) async fn record(&self, ledger: &Ledger, record: &Record) -> bool {
        let ruled =
            match (self.answer["action"].as_str(), self.answer["content"]["approve"].as_bool()) {
                (Some("accept"), Some(true)) => {
                    ledger.approve(record, APPROVER, "the user approved it").await
                }
                (Some("accept"), Some(false)) | (Some("decline"), _) => {
                    ledger.deny(record, APPROVER, "the user declined it").await
                }
                _ => return false,
            };
        // An operator may have decided first.
        matches!(ruled, Ok(_) | Err(Error::Unresolvable(_)))
    }
}
