//! Why a response released no calls.

use std::error::Error;
use std::fmt;

use idem_core::text::excerpt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_DETAIL_BYTES: usize = 1 << 10;

/// Why a response did not end safely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The provider stopped the model before it was done, usually at a token limit.
    Truncated,
    /// The model or a content filter refused.
    Refused,
    /// The provider sent an error, in the stream or in place of it.
    ProviderError,
    /// The bytes stopped before the response's ending.
    Dropped,
    /// The stream broke the rules of its format.
    Malformed,
    /// The response passed a size limit.
    TooLarge,
    /// The response ended in a way that is not known to be safe.
    #[serde(other)]
    UnknownEnding,
}

/// A response that did not end safely. None of its calls was released.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub struct Incomplete {
    /// Why.
    pub reason: Reason,
    /// The provider's words, or the rule that was broken: at most 1 KiB, with control characters escaped.
    pub detail: String,
    /// The text that had arrived.
    pub text: String,
    is_paused: bool,
    /// What to do, where the reason's usual advice would mislead.
    fix: Option<&'static str>,
    source: Option<Box<dyn Error + Send + Sync>>,
}

impl Incomplete {
    /// Whether Anthropic only paused a long turn, before any call. The reason is then
    /// [`Truncated`](Reason::Truncated), and sending the response back as it is continues the turn.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(super) fn new(reason: Reason, detail: impl AsRef<str>) -> Self {
        Self {
            reason,
            detail: excerpt(detail.as_ref(), MAX_DETAIL_BYTES),
            text: String::new(),
            is_paused: false,
            fix: None,
            source: None,
        }
    }

    pub(super) fn malformed(detail: &str) -> Self {
        Self::new(Reason::Malformed, detail)
    }

    /// A stream that could mean more than one set of calls.
    pub(super) fn ambiguous(detail: &str) -> Self {
        Self::malformed(detail)
            .with_fix("ask again; if it recurs, use this server without streaming")
    }

    pub(super) fn paused(why: &str) -> Self {
        Self { is_paused: true, ..Self::new(Reason::Truncated, why) }
            .with_fix("send the response back as it is, and the model will go on")
    }

    pub(super) fn with_fix(self, fix: &'static str) -> Self {
        Self { fix: Some(fix), ..self }
    }

    pub(super) fn dropped() -> Self {
        Self::new(Reason::Dropped, "no ending arrived")
    }

    /// The provider's `error`, which each of them shapes differently.
    pub(super) fn provider(error: &str) -> Self {
        let json: Value = serde_json::from_str(error).unwrap_or_default();
        let places =
            ["/error/message", "/0/error/message", "/message", "/Message", "/error", "/detail", ""];
        let message = places.iter().find_map(|place| json.pointer(place)?.as_str());
        Self::new(Reason::ProviderError, message.unwrap_or(error.trim()))
    }

    pub(super) fn caused_by(self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    pub(super) fn with_text(self, text: String) -> Self {
        Self { text, ..self }
    }
}

impl fmt::Display for Incomplete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, fix) = match self.reason {
            Reason::Truncated => ("was truncated", "ask again, with room for more tokens"),
            Reason::Refused => ("was refused", "change the request"),
            Reason::ProviderError => ("is an error", "ask again if the error is temporary"),
            Reason::Dropped => ("was dropped", "ask again"),
            Reason::Malformed => ("is malformed", "check that the request streams, in this format"),
            Reason::TooLarge => ("is too large", "ask for less at a time"),
            Reason::UnknownEnding => {
                ("has an ending not known to be safe", "see the provider's manual")
            }
        };
        let fix = self.fix.unwrap_or(fix);
        write!(
            f,
            "the model's response {what} ({}), so none of its calls was released; {fix}",
            self.detail
        )
    }
}
