//! What a tool and its `verify` can learn of a run, and what they say of it.

use idem::{Current, Partial, Resolution, Verdict};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;
use serde_json::value::RawValue;

use crate::problem::{Result, raw};

/// The first run under a provider key. The core notes what is read of it, so read nothing ahead of need.
#[derive(Clone)]
pub struct Run {
    first: idem::Run,
    current: Option<Current>,
}

impl Run {
    pub(crate) fn running(current: Current) -> Self {
        Self { first: current.first_run(), current: Some(current) }
    }

    pub(crate) fn in_doubt(first: idem::Run) -> Self {
        Self { first, current: None }
    }

    /// The key that it sends to its provider.
    pub fn provider_key(&self) -> String {
        self.first.provider_key()
    }

    /// Its arguments, as JSON.
    pub fn arguments(&self) -> String {
        self.first.arguments().as_str().to_owned()
    }

    /// All else, as JSON.
    pub fn details(&self) -> String {
        let (key, is_resend) = self.current.as_ref().map(|it| (it.key(), it.is_resend())).unzip();
        json!({"started_at": self.first.started_at().millis(), "key": key, "is_resend": is_resend})
            .to_string()
    }
}

/// A tool's result.
#[derive(Clone)]
pub(crate) enum Value {
    /// The host has it still.
    Own(Encoded),
    Stored(Box<RawValue>),
}

/// A value of the host's as JSON text, or why it has none.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Encoded {
    Json(String),
    Unstorable(String),
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        use serde::ser::Error;
        match self {
            Self::Stored(json) => json.serialize(to),
            Self::Own(Encoded::Json(text)) => {
                serde_json::from_str::<&RawValue>(text).map_err(Error::custom)?.serialize(to)
            }
            Self::Own(Encoded::Unstorable(why)) => Err(Error::custom(why)),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        Box::deserialize(from).map(Self::Stored)
    }
}

/// What a `verify` has found.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Finding {
    Happened(Encoded),
    DidNot,
    Rejected,
    Partly(Remainder),
    CannotTell,
    Error(String),
}

impl Finding {
    pub(crate) fn verdict(found: Result<Self>) -> std::result::Result<Verdict<Value>, String> {
        let fix =
            r#"`verify` must say that it happened, or give "did_not", "rejected" or "cannot_tell""#;
        Ok(match found.map_err(|_| fix)? {
            Self::Happened(value) => Verdict::Happened(Value::Own(value)),
            Self::DidNot => Verdict::DidNot,
            Self::Rejected => Verdict::Rejected,
            Self::Partly(it) => {
                Verdict::Partly(it.partial().map_err(|_| "the remainder is refused")?)
            }
            Self::CannotTell => Verdict::CannotTell,
            Self::Error(message) => return Err(message),
        })
    }
}

/// What a provider or an operator says.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Word {
    Happened(Encoded),
    Done,
    Failed,
    NotApplied,
    Rejected,
    Partly(Remainder),
}

impl Word {
    pub(crate) fn resolution(self) -> Result<Resolution> {
        Ok(match self {
            Self::Happened(value) => Resolution::done(Value::Own(value))?,
            Self::Done => Resolution::Done(None),
            Self::Failed => Resolution::Failed,
            Self::NotApplied => Resolution::NotApplied,
            Self::Rejected => Resolution::Rejected,
            Self::Partly(it) => Resolution::Partly(it.partial()?),
        })
    }
}

/// A [`Partial`], with each side as JSON text.
#[derive(Deserialize)]
pub(crate) struct Remainder {
    done: String,
    remainder: String,
}

impl Remainder {
    fn partial(&self) -> Result<Partial> {
        Ok(Partial::new(raw(&self.done)?, raw(&self.remainder)?)?)
    }
}
