//! What a run, a verifier or a person says became of a call.

use serde::{Deserialize, Serialize};

use crate::base::{Json, is_default};
use crate::model::Failure;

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
