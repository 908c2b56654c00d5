//! Writing results. A member that idem does not add to stays as the server wrote it.

use std::collections::BTreeMap;

use idem_agent::Notice;
use idem_core::{Doubt, Error, Outcome, Receipt, State};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::Response;

/// A JSON object whose members are kept as text.
#[derive(Clone, Debug, Default)]
pub(super) struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    pub(super) fn parse(json: &RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok().map(Self)
    }

    /// The member `name`, unless it is missing or null.
    pub(super) fn get(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(AsRef::as_ref).filter(|json| json.get() != "null")
    }

    pub(super) fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.get(name)?.get()).ok()
    }

    pub(super) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.0.insert(name.to_owned(), raw(&value));
        self
    }

    pub(super) fn finish(&self) -> Box<RawValue> {
        raw(&self.0)
    }

    /// A result of idem's own, which says `message` if there is one.
    pub(super) fn failure(message: Option<&str>) -> Self {
        message.into_iter().fold(Self::default().with("isError", true), Self::saying)
    }

    /// Without its `content`.
    pub(super) fn unsaid(mut self) -> Self {
        self.0.remove("content");
        self
    }

    /// Without the last block of its `content`, which is where [`Self::labelled`] puts a notice.
    pub(super) fn without_notice(self) -> Self {
        let mut content: Vec<Box<RawValue>> = self.read("content").unwrap_or_default();
        content.pop();
        self.with("content", content)
    }

    pub(super) fn with_meta(self, name: &str, value: impl Serialize) -> Self {
        let meta = self.get("_meta").and_then(Self::parse).unwrap_or_default();
        self.with("_meta", meta.with(name, value).0)
    }

    pub(super) fn saying(self, text: &str) -> Self {
        let mut content: Vec<Box<RawValue>> = self.read("content").unwrap_or_default();
        content.push(raw(&json!({"type": "text", "text": text})));
        self.with("content", content)
    }

    /// Tells the model by a text block, and the client by `_meta`, that this is no plain result.
    pub(super) fn labelled(self, notice: Option<Notice>, receipt: Option<&Receipt>) -> Response {
        let outcome = match receipt.map_or(Outcome::Refused, |receipt| receipt.outcome) {
            Outcome::Errored => receipt.map_or(State::Unknown, state_after_error).as_str(),
            outcome => outcome.as_str(),
        };
        let meta = self.get("_meta").and_then(Self::parse).unwrap_or_default();
        let mut meta = meta.with("idem/outcome", outcome);
        if let Some(record) = receipt.and_then(|receipt| receipt.record.as_ref()) {
            meta = meta.with("idem/record", record.key().to_string());
        }
        if let Some(age) = receipt.and_then(|receipt| receipt.age) {
            meta = meta.with("idem/age_seconds", age.as_secs());
        }
        if let Some(Error::Unknown(Doubt { ask_again_in: Some(span), .. })) =
            receipt.and_then(|receipt| receipt.error.as_ref())
        {
            meta = meta.with("idem/ask_again_seconds", span.as_millis().div_ceil(1000));
        }
        let result = notice.iter().map(Notice::as_str).fold(self, Self::saying);
        // Required from 2026-07-28 on, and harmless before.
        Response::Result(result.with("_meta", meta.0).with("resultType", "complete").finish())
    }
}

/// Whether a run that gave no outcome may have taken effect, itself or by an earlier run.
pub(super) fn is_in_doubt(receipt: &Receipt) -> bool {
    receipt.record.as_ref().is_none_or(|record| record.state().is_unresolved())
}

/// What the client is told of a run that gave no result. Only the record can say that it had no
/// effect, and one that a webhook has made done or partly done says the opposite.
fn state_after_error(receipt: &Receipt) -> State {
    match receipt.record.as_ref().map(|record| record.state()) {
        Some(state @ (State::NotApplied | State::Rejected | State::Failed)) => state,
        _ => State::Unknown,
    }
}

/// What a result says in its text blocks, or else its JSON.
pub(super) fn words(result: &RawValue) -> String {
    let blocks = Object::parse(result).and_then(|it| it.read::<Vec<Value>>("content"));
    let texts: Vec<_> =
        blocks.iter().flatten().filter_map(|block| block["text"].as_str()).collect();
    if texts.is_empty() { result.get().to_owned() } else { texts.join("\n") }
}

pub(crate) fn replay(result: &RawValue, receipt: &Receipt) -> Response {
    // An operator may have resolved the record with any JSON.
    let is_a_result = |result: &Object| {
        ["content", "structuredContent", "isError"]
            .iter()
            .any(|member| result.get(member).is_some())
    };
    let result = Object::parse(result)
        .filter(|it| it.0.is_empty() || is_a_result(it))
        .unwrap_or_else(|| Object::default().saying(result.get()));
    result.labelled(Notice::of(receipt), Some(receipt))
}

pub(crate) fn refusal(error: &Error, receipt: Option<&Receipt>) -> Response {
    let notice = receipt.and_then(Notice::of).or_else(|| Notice::for_error(error));
    let message = match error {
        Error::Failed(record) | Error::Rejected(record) => {
            record.failure().map(|failure| failure.message.clone())
        }
        Error::Store(cause) => {
            tracing::error!(target: "idem", "a call did not run: {cause}");
            None
        }
        _ => notice.is_none().then(|| format!("This call did not run: {error}")),
    };
    Object::failure(message.as_deref()).labelled(notice, receipt)
}

/// What the client gets in place of the `response` of an `#[idempotent]` tool, if it needs a notice.
#[cfg(feature = "rmcp")]
pub(crate) fn relabel(response: &Response, receipt: &Receipt) -> Option<Response> {
    if let Some(error) = &receipt.error {
        return Some(refusal(error, Some(receipt)));
    }
    let has_succeeded = matches!(receipt.outcome, Outcome::Ran | Outcome::Replayed);
    let result = match response {
        Response::Result(result) if has_succeeded => Object::parse(result)?,
        _ if has_succeeded => return None,
        _ if matches!(state_after_error(receipt), State::NotApplied | State::Failed) => {
            return None;
        }
        Response::Result(result) => Object::parse(result)?.with("isError", true),
        Response::Error(error) => Object::failure(Some(&super::answer::read_error(error).1)),
    };
    Some(result.labelled(Notice::of(receipt), Some(receipt)))
}

/// Everything that is written here is made of strings and of JSON, so it always serialises.
fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).unwrap_or_default()
}
