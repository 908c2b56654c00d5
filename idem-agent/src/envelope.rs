//! The request envelope, for a server that offers its tools to callers who bring their own keys.

use std::time::Duration;

use idem_core::adapter::{self, Next, Policy};
use idem_core::limits::MAX_NAME_BYTES;
use idem_core::{Arguments, Class, Doubt, Error, Key, Ledger, Role};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::arguments::strict;
use crate::call::{Status, ToolResult};
use crate::erased::Registered;
use crate::execute::Execution;
use crate::notice::UNREAD_KEY;
use crate::tool::Kind;
use crate::toolbox::Toolbox;

/// The name under which the key is stored among the arguments. No field of a Rust type has it.
const KEY_ARGUMENT: &str = "idem/key";

/// A request to a tool server. Deserialise it from JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// Names this delivery in the history. It may differ on every retry.
    pub request_id: String,
    /// The tool's name.
    pub operation: String,
    /// Names the intent: the same on every retry. A write without one is refused.
    #[serde(default)]
    pub idempotency_key: Option<String>,
    /// The tool's arguments.
    #[serde(default)]
    pub payload: Option<Box<RawValue>>,
}

/// The answer to a [`Request`]. What differs between a request and its repeat is outside `body`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Response {
    /// The request's id, for a header.
    pub request_id: String,
    /// What became of it. [`Status::Replayed`] belongs in a header too.
    pub status: Status,
    /// If the outcome is an earlier run's, how long ago that run ended: the `Age` header.
    pub age: Option<Duration>,
    /// If `verify` found nothing too early to be believed, when to ask again: `Retry-After`.
    pub ask_again_in: Option<Duration>,
    /// JSON text: `{"result": …}` or `{"error": {"code": …, "message": …}}`.
    pub body: String,
}

impl Response {
    /// The HTTP status that goes with the body.
    pub fn http_status(&self) -> u16 {
        match self.status {
            Status::Ran | Status::Replayed => 200,
            Status::Invalid => 400,
            Status::Failed | Status::Rejected | Status::Conflict => 422,
            Status::InFlight
            | Status::Held
            | Status::Partly
            | Status::Undone
            | Status::AwaitingApproval => 409,
            Status::ResultUnavailable => 410,
            Status::Unknown => 502,
            Status::NotApplied | Status::LedgerUnavailable => 503,
        }
    }
}

impl Toolbox {
    /// Answers a request, with its `idempotency_key` as a business key. A repeat gets the same body,
    /// and the same key with another payload is a conflict.
    ///
    /// ```
    /// use idem::agent::{Request, Status, Tool, Toolbox};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let charge = Tool::write("charge", async |_: serde_json::Value| anyhow::Ok(1001));
    /// let toolbox = Toolbox::new(&idem::open("memory:")?).register(charge)?;
    /// let request: Request = serde_json::from_str(
    ///     r#"{"request_id": "r1", "operation": "charge", "idempotency_key": "order-7", "payload": {}}"#,
    /// )?;
    ///
    /// for status in [Status::Ran, Status::Replayed] {
    ///     let response = toolbox.handle(&request).await;
    ///     assert_eq!((response.status, &*response.body), (status, r#"{"result":1001}"#));
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn handle(&self, request: &Request) -> Response {
        self.handle_on(&self.ledger, request).await
    }

    /// As [`Toolbox::handle`] on another ledger, such as the caller's namespace. Callers who share
    /// a namespace can replay each other's results.
    pub async fn handle_on(&self, ledger: &Ledger, request: &Request) -> Response {
        let answer =
            adapter::as_request(ledger, &request.request_id, self.answer(ledger, request)).await;
        let answer = answer.unwrap_or_else(|problem| self.invalid(&request.operation, problem));
        Response {
            request_id: request.request_id.clone(),
            status: answer.status,
            age: (answer.receipt.as_ref())
                .and_then(|receipt| receipt.age)
                .filter(|_| answer.status != Status::Ran),
            ask_again_in: doubt(&answer).and_then(|doubt| doubt.ask_again_in),
            body: body(&answer),
        }
    }

    async fn answer(&self, ledger: &Ledger, request: &Request) -> Result<ToolResult, String> {
        let tool = self.find(&request.operation)?;
        let json = strict(request.payload.as_deref().map_or("", RawValue::get))?;
        let arguments = tool.arguments(json)?;
        let execution = |key| Execution::new(ledger, tool, json, key);
        if tool.contract.kind == Kind::Read {
            return Ok(execution(None).finish().await);
        }
        let Some(key) = request.idempotency_key.as_deref().filter(|key| !key.trim().is_empty())
        else {
            return Err(
                "a write needs an `idempotency_key`; send one that stays the same across retries"
                    .to_owned(),
            );
        };
        if key.len() > MAX_NAME_BYTES {
            return Err(format!(
                "the `idempotency_key` is over {MAX_NAME_BYTES} bytes; send a shorter one"
            ));
        }
        let (own_key, payload) = match tool.contract.kind {
            Kind::Write if arguments.has_key() => (Some(tool.key(arguments.clone())?), arguments),
            Kind::Write => {
                let key =
                    Key::from_args(&tool.contract.name, arguments.keyed_by(KEY_ARGUMENT, key))?;
                let mut execution = execution(Some(key));
                execution.is_keyed_by_request = true;
                return Ok(execution.finish().await);
            }
            // Only the tool knows which of its arguments are secret.
            _ => (None, Arguments::new().add_secret("payload", Role::Plain, json).clone()),
        };
        Ok(around_own_key(tool, payload.keyed_by(KEY_ARGUMENT, key), execution(own_key)).await)
    }
}

/// A tool with a key of its own keeps it, and runs as the one part of the request's record.
async fn around_own_key(
    tool: &Registered,
    arguments: Arguments,
    execution: Execution<'_>,
) -> ToolResult {
    let key = Key::from_args(format!("{}/request", tool.contract.name), arguments);
    let key = if tool.contract.kind == Kind::Write { key } else { key.map(Key::presuming_secrets) };
    let mut policy = Policy::default();
    (policy.resumable, policy.keyed_by_request) = (true, true);
    let mut claim = match adapter::begin(None, key, policy).await {
        Next::Run(claim) => claim,
        Next::Replay(result, receipt) => {
            let (result, receipt) = (Some(result), Some(receipt));
            return ToolResult { result, receipt, ..ToolResult::new(Status::Replayed) };
        }
        Next::Refuse(error, receipt) => return ToolResult::refused(&error, receipt),
        Next::Verify(_) => return ToolResult::new(Status::Unknown),
    };
    let answer = claim.scope(execution.finish()).await;
    match (answer.status, &answer.result) {
        (Status::Ran | Status::Replayed, Some(result)) => claim.succeeded(result),
        (Status::ResultUnavailable, _) => claim.succeeded_without_result(),
        // With no receipt, the tool stopped short of its guard, and a corrected payload may follow.
        (Status::Failed, _) if answer.receipt.is_some() => {
            drop(claim.failed(Class::Failed, &message(&answer)))
        }
        (Status::Rejected, _) => drop(claim.failed(Class::Rejected, &message(&answer))),
        (Status::Unknown | Status::InFlight | Status::Partly, _) => {
            drop(claim.failed(Class::Unknown, &message(&answer)))
        }
        _ => drop(claim.failed(Class::NotApplied, &message(&answer))),
    }
    claim.settle().await;
    answer
}

fn body(answer: &ToolResult) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "snake_case")]
    enum Body<'a> {
        Result(&'a RawValue),
        Error { code: Status, message: String },
    }
    let body = match answer.result.as_deref().filter(|_| !answer.is_error()) {
        Some(result) => Body::Result(result),
        None => Body::Error { code: answer.status, message: message(answer) },
    };
    serde_json::to_string(&body).unwrap_or_default()
}

fn doubt(answer: &ToolResult) -> Option<&Doubt> {
    match &answer.receipt.as_ref()?.error {
        Some(Error::Unknown(doubt)) => Some(doubt),
        _ => None,
    }
}

/// Depends on the record alone, so that a repeat reads the same.
fn message(answer: &ToolResult) -> String {
    let receipt = answer.receipt.as_ref();
    let stored = receipt
        .and_then(|receipt| receipt.record.as_ref()?.failure())
        .map(|failure| &failure.message);
    match (answer.status, receipt.and_then(|receipt| receipt.error.as_ref())) {
        (Status::Unknown, _) => {
            let is_unread = doubt(answer).is_some_and(|doubt| doubt.provider_key_unread);
            let cause = if is_unread { UNREAD_KEY } else { "" };
            format!("it may or may not have taken effect; retry only with the same key{cause}")
        }
        (Status::ResultUnavailable, _) => {
            "it has taken effect, but its result is not available".to_owned()
        }
        (Status::LedgerUnavailable, _) => {
            "it did not run, because the ledger is unavailable; retry with the same key".to_owned()
        }
        (
            _,
            Some(
                error @ (Error::Conflict(_)
                | Error::InFlight(_)
                | Error::Held(_)
                | Error::Partly(_)
                | Error::Undone(_)
                | Error::AwaitingApproval(_)),
            ),
        ) => error.to_string(),
        _ => stored.or(answer.error.as_ref()).map_or("it failed", String::as_str).to_owned(),
    }
}
