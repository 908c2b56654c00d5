//! What a tool declares about its failures and about running twice.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What an error says about the effect. Without a `classify`, every error is [`Class::Unknown`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// Certainly nothing happened. The next call runs, under a new provider key.
    NotApplied,
    /// It failed for good. Retries get [`Error::Failed`](crate::Error::Failed).
    Failed,
    /// As [`Class::Failed`], with a code that retries can match on.
    FailedWithCode(String),
    /// It may have happened.
    Unknown,
}

/// What `verify` found out about a run in doubt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict<T> {
    /// It took effect, with this result.
    Happened(T),
    /// There is no trace of it. This is believed once `settle` has passed.
    DidNot,
    /// There is no telling.
    CannotTell,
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
    /// The host only relays requests, and reports what became of each reply. Until it does, an
    /// outcome counts as lost.
    pub reports_delivery: bool,
}

impl Policy {
    pub(crate) fn can_recover(&self) -> bool {
        self.verify || self.provider_dedupes.is_some() || self.safe_to_repeat || self.resumable
    }
}
