//! What a run, a verifier or a person says became of a call.

use serde::{Deserialize, Serialize};

use crate::base::{Json, is_default};
use crate::model::{Failure, Payloads, Slot};

/// A run's report.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct End {
    pub(crate) ending: Ending,
    /// No caller is known to be there for the outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_lost: bool,
    /// The tool never read its provider key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_unkeyed: bool,
    /// Its sender does not know the call's secrets, if it has any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_unblanked: bool,
    /// Its result is an error, which answers retries and proves no effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_error: bool,
}

impl End {
    pub(crate) fn of(ending: Ending) -> Self {
        Self { ending, is_lost: false, is_unkeyed: false, is_unblanked: false, is_error: false }
    }
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    Done(Json),
    DoneWithoutResult,
    Failed(Failure),
    Rejected(Failure),
    /// With a [`Partial`](crate::model::Partial).
    Partly(Json),
    NotApplied(Failure),
    Unknown(Failure),
    NotStarted,
    /// As `NotStarted`, for a provisional claim, whose record is of no further use.
    Superseded,
}

/// What `verify` said.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Finding {
    Happened(Json),
    HappenedWithoutResult,
    DidNot,
    Rejected,
    /// With a [`Partial`](crate::model::Partial).
    Partly(Json),
    CannotTell(Option<String>),
}

impl Ending {
    pub(crate) fn is_success(&self) -> bool {
        matches!(self, Self::Done(_) | Self::DoneWithoutResult)
    }

    pub(super) fn without_payloads(mut self) -> Self {
        const WITHHELD: &str = "the error is not stored, since it could have had a secret in it";
        self.visit(&mut |slot| {
            if let Slot::Text(message) = slot {
                WITHHELD.clone_into(message);
            }
        });
        if self.is_success() { Self::DoneWithoutResult } else { self }
    }

    pub(super) fn denies_every_effect(&self) -> bool {
        matches!(
            self,
            Self::NotApplied(_) | Self::Rejected(_) | Self::NotStarted | Self::Superseded
        )
    }

    pub(super) fn words(&self) -> &'static str {
        match self {
            Self::Done(_) | Self::DoneWithoutResult => "happened",
            Self::Failed(_) => "failed",
            Self::Rejected(_) => "rejected",
            Self::Partly(_) => "partly happened",
            Self::NotApplied(_) | Self::NotStarted | Self::Superseded => "did not happen",
            Self::Unknown(_) => "cannot tell",
        }
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure)
            | Self::Rejected(failure)
            | Self::NotApplied(failure)
            | Self::Unknown(failure) => Some(failure),
            Self::Done(_)
            | Self::DoneWithoutResult
            | Self::Partly(_)
            | Self::NotStarted
            | Self::Superseded => None,
        }
    }
}

impl Finding {
    pub(crate) fn has_happened(&self) -> bool {
        matches!(self, Self::Happened(_) | Self::HappenedWithoutResult)
    }
}
