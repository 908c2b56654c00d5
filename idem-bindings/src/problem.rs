//! Errors, as the other language is told of them.

use std::fmt::{self, Display};
use std::time::Duration;

use idem::Error;
use idem::agent::Notice;
use idem_server::shapes::Record;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// The outcome of anything that a host can ask.
pub type Result<T> = std::result::Result<T, Problem>;

/// An error as JSON, from which the host makes an exception.
#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Problem(Box<RawValue>);

#[derive(Default, Serialize)]
struct Shape<'a> {
    kind: &'static str,
    message: String,
    notice: Option<Notice>,
    retryable: bool,
    records: Vec<Record<'a>>,
    fields: &'a [String],
    /// The tool's own error, as `replay_errors` has stored it.
    kept: Option<String>,
}

impl Problem {
    /// A use of the library that is refused.
    pub fn invalid(message: impl Display) -> Self {
        Self::of_kind("Invalid", message)
    }

    pub(crate) fn of_kind(kind: &'static str, message: impl Display) -> Self {
        Shape { kind, message: message.to_string(), ..Shape::default() }.into()
    }

    pub(crate) fn about(kind: &'static str, record: &idem::Record, message: String) -> Self {
        Shape { kind, message, records: vec![Record::of(record)], ..Shape::default() }.into()
    }
}

impl From<Shape<'_>> for Problem {
    fn from(shape: Shape<'_>) -> Self {
        Self(to_raw_value(&shape).unwrap_or_default())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let records = match &error {
            Error::Held(hold) => Record::all(&hold.records),
            _ => error.record().map(|record| Record::of(record)).into_iter().collect(),
        };
        let shape = Shape {
            kind: kind(&error),
            message: message(&error),
            notice: Notice::for_error(&error),
            retryable: error.is_retryable(),
            records,
            fields: if let Error::Conflict(conflict) = &error { &conflict.fields } else { &[] },
            kept: error.typed::<Box<RawValue>>().map(|kept| kept.get().to_owned()),
        };
        shape.into()
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.get())
    }
}

/// The name of its class in both languages.
fn kind(error: &Error) -> &'static str {
    match error {
        Error::Unknown(_) => "Unknown",
        Error::InFlight(_) => "InFlight",
        Error::Conflict(_) => "Conflict",
        Error::Held(_) => "Held",
        Error::Failed(_) => "Failed",
        Error::Rejected(_) => "Rejected",
        Error::Partly(_) => "Partly",
        Error::Undone(_) => "Undone",
        Error::AwaitingApproval(_) => "AwaitingApproval",
        Error::ResultUnavailable(_) => "ResultUnavailable",
        Error::NoScope => "NoScope",
        Error::NoLedger => "NoLedger",
        Error::NoTurn(_) => "NoTurn",
        Error::Unresolvable(_) => "Unresolvable",
        Error::Store(_) => "StoreError",
        _ => "Invalid",
    }
}

/// The core words its fixes in Rust.
fn message(error: &Error) -> String {
    let in_a_scope =
        "or make the call in `ledger.scope()` or a step; a new thread inherits neither";
    match error {
        Error::NoLedger => format!(
            "there is no ledger for this call, so it did not run; call `init(ledger)` at start-up, {in_a_scope}"
        ),
        Error::NoScope => "this call is outside every scope, and the process serves more namespaces than the \
             default one, so it did not run; make it in `ledger.scope()` or a step of the tenant that it belongs to"
            .to_owned(),
        Error::NoTurn(tool) => format!(
            "`{tool}` has no business key and no turn, so it did not run; name a `key` argument, give the agent \
             its framework's adapter, or make the call in a step, which a new thread does not inherit"
        ),
        _ => with_causes(error)
            .replace("idem::current()?.provider_key()", "current()")
            .replace("`idem::", "`")
            .replace("`Options::", "`"),
    }
}

pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |it| it.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Reads what the host has sent, and names the option that is wrong.
pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(
        |error| {
            let text = error.to_string();
            Problem::invalid(text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause))
        },
    )
}

pub(crate) fn raw(json: &str) -> Result<Box<RawValue>> {
    RawValue::from_string(json.to_owned()).map_err(Problem::invalid)
}

/// A duration such as `"24h"`.
#[derive(Clone, Copy)]
pub(crate) struct Span(pub(crate) Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let fix = || {
            serde::de::Error::custom(r#"write a duration with its unit, such as "500ms" or "24h""#)
        };
        let text = String::deserialize(from).map_err(|_| fix())?;
        humantime::parse_duration(&text).map(Self).map_err(|_| fix())
    }
}
