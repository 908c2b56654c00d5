//! What a tool declares about its failures and about running twice.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Partial;
use crate::base::is_default;

/// What an error says about the effect. Without a `classify`, every error is [`Class::Unknown`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// Certainly nothing happened. The next call runs, under a new provider key.
    NotApplied,
    /// The provider said no, and nothing happened: a declined card, or an address that it refuses.
    /// A redelivery of the same turn gets [`Error::Rejected`](crate::Error::Rejected), and any other
    /// call runs, under a new provider key.
    Rejected,
    /// As [`Class::Rejected`], with a code that retries can match on.
    RejectedWithCode(String),
    /// This intent must never run. Every call with its key gets [`Error::Failed`](crate::Error::Failed).
    Failed,
    /// As [`Class::Failed`], with a code that retries can match on.
    FailedWithCode(String),
    /// It may have happened.
    Unknown,
    /// The tool has stopped to ask for something. The identical call goes on under the same provider key.
    #[doc(hidden)]
    Paused,
}

/// What `verify` found out about a run in doubt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict<T> {
    /// It took effect, with this result.
    Happened(T),
    /// There is no trace of it. This is believed once `settle` has passed.
    DidNot,
    /// The provider refused it, as with [`Class::Rejected`].
    Rejected,
    /// Some of it happened. This is believed once `settle` has passed.
    Partly(Partial),
    /// There is no telling.
    CannotTell,
}

impl<T> Verdict<T> {
    /// The same verdict, with another form of its result.
    #[doc(hidden)]
    pub fn try_map<U, E>(self, convert: impl FnOnce(T) -> Result<U, E>) -> Result<Verdict<U>, E> {
        Ok(match self {
            Self::Happened(value) => Verdict::Happened(convert(value)?),
            Self::DidNot => Verdict::DidNot,
            Self::Rejected => Verdict::Rejected,
            Self::Partly(partial) => Verdict::Partly(partial),
            Self::CannotTell => Verdict::CannotTell,
        })
    }
}

/// What to do with a call while the model has not seen an earlier one of the same tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Replan {
    /// Hold it, and run it if the model asks again once it has seen the hold.
    #[default]
    Hold,
    /// Hold it until the host calls [`Turn::release`](crate::Turn::release).
    Block,
    /// Run it.
    Run,
}

/// What to do with a call in doubt that nothing else can recover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnUnknown {
    /// Answer [`Error::Unknown`](crate::Error::Unknown) until an operator resolves it.
    #[default]
    Refuse,
    /// Run it if the model asks again once it has seen that answer.
    AskModel,
}

/// A tool's declarations, as the macro's options and the builder's methods set them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Policy {
    /// The tool has a `verify`.
    pub verify: bool,
    /// Overrides [`Options::settle`](crate::Options::settle).
    pub settle: Option<Duration>,
    /// How long the provider remembers a key.
    pub provider_dedupes: Option<Duration>,
    /// A second run does no harm.
    pub safe_to_repeat: bool,
    /// Every effect is inside a part.
    pub resumable: bool,
    /// The last resort for a call in doubt.
    pub on_unknown: OnUnknown,
    /// What a re-planned call gets.
    pub replan: Replan,
    /// Overrides [`Options::wait`](crate::Options::wait).
    pub wait: Option<Duration>,
    /// Overrides [`Options::timeout`](crate::Options::timeout).
    pub timeout: Option<Duration>,
    /// The tool whose call with the same business key this one takes back.
    #[serde(skip_serializing_if = "is_default")]
    pub undoes: Option<String>,
    /// This call runs only once a person has approved it.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_approval: bool,
    /// Its business key names one request, so every call with it is that request's redelivery.
    #[serde(skip_serializing_if = "is_default")]
    pub keyed_by_request: bool,
    /// The host only relays requests, and reports what became of each reply. Until it does, an
    /// outcome counts as lost.
    pub reports_delivery: bool,
}

impl Policy {
    /// Whether a call in doubt may run again without having been found absent.
    pub(crate) fn can_resend(&self) -> bool {
        self.provider_dedupes.is_some()
            || self.safe_to_repeat
            || self.resumable
            || self.on_unknown == OnUnknown::AskModel
    }

    pub(crate) fn can_recover(&self) -> bool {
        self.verify || self.provider_dedupes.is_some() || self.safe_to_repeat || self.resumable
    }
}
