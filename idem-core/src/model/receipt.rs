//! What each call leaves behind for the host.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::{Invalid, KeyId, Kind};
use crate::model::{Damage, Error, Origin, Permit, Record, StoreError};

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The tool ran and succeeded.
    Ran,
    /// The tool ran and returned its own error. The record's state says what that means.
    Errored,
    /// The tool did not run: the result is an earlier run's, from the ledger or from `verify`.
    Replayed,
    /// [`Error::Held`].
    Held,
    /// [`Error::Conflict`].
    Conflict,
    /// [`Error::InFlight`].
    InFlight,
    /// [`Error::Unknown`].
    Unknown,
    /// [`Error::Failed`].
    Failed,
    /// [`Error::Rejected`].
    Rejected,
    /// [`Error::Partly`].
    Partly,
    /// [`Error::Undone`].
    Undone,
    /// [`Error::AwaitingApproval`].
    AwaitingApproval,
    /// [`Error::ResultUnavailable`].
    ResultUnavailable,
    /// The tool did not run, because the call was invalid or the ledger failed.
    Refused,
    /// The call was cancelled, or the tool panicked.
    Dropped,
}

impl Outcome {
    /// The name in JSON, spans and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ran => "ran",
            Self::Errored => "errored",
            Self::Replayed => "replayed",
            Self::Held => "held",
            Self::Conflict => "conflict",
            Self::InFlight => "in_flight",
            Self::Unknown => "unknown",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Partly => "partly",
            Self::Undone => "undone",
            Self::AwaitingApproval => "awaiting_approval",
            Self::ResultUnavailable => "result_unavailable",
            Self::Refused => "refused",
            Self::Dropped => "dropped",
        }
    }

    /// Whether idem kept a call from running because of an earlier one.
    pub fn is_suppressed(self) -> bool {
        !matches!(
            self,
            Self::Ran | Self::Errored | Self::AwaitingApproval | Self::Refused | Self::Dropped
        )
    }

    pub(crate) fn of(error: &Error) -> Self {
        match error {
            Error::Held(_) => Self::Held,
            Error::Conflict(_) => Self::Conflict,
            Error::InFlight(_) => Self::InFlight,
            Error::Unknown(_) => Self::Unknown,
            Error::Failed(_) => Self::Failed,
            Error::Rejected(_) => Self::Rejected,
            Error::Partly(_) => Self::Partly,
            Error::Undone(_) => Self::Undone,
            Error::AwaitingApproval(_) => Self::AwaitingApproval,
            Error::ResultUnavailable(_) => Self::ResultUnavailable,
            _ => Self::Refused,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The account of one call, left on its [`Step`](crate::Step) and with the [`Observer`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receipt {
    /// The tool's name.
    pub tool: String,
    /// The call's key.
    pub key: KeyId,
    /// How it ended.
    pub outcome: Outcome,
    /// Who made the call.
    pub origin: Arc<Origin>,
    /// The call in whose body it was made.
    pub parent: Option<KeyId>,
    /// The record as the call last saw it.
    pub record: Option<Arc<Record>>,
    /// The error that idem returned, if it did.
    pub error: Option<Error>,
    /// Whether the tool declares a recovery, so that calling again can clear doubt.
    pub can_recover: bool,
    /// If the outcome is an earlier run's, how long ago that run ended.
    pub age: Option<Duration>,
    /// If the run was taken for the retry of another turn's call in doubt, how long ago that call
    /// began. The two have had one effect between them.
    pub recovered: Option<Duration>,
    /// How long the call took, waits and the tool included.
    pub elapsed: Duration,
}

impl Record {
    /// [`Receipt::recovered`], for a success of its latest run, which `caller` made.
    pub(crate) fn recovered_by(&self, caller: &Origin) -> Option<Duration> {
        let shares_effect =
            matches!(self.permit(), Some(Permit::ProviderDedupes | Permit::Resumable));
        // Any other key says that the two calls are one intent.
        let may_be_another_intent = self.kind == Kind::Step && self.origin.turn != caller.turn;
        (shares_effect && may_be_another_intent)
            .then(|| self.changed_at.since(self.runs.first_at).unwrap_or_default())
    }
}

/// Trouble that no caller is told of, because its call succeeded or it happened in the background.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// An outcome could not be written. It is retried for as long as the store may recover.
    #[error("the outcome of {key:.12} is not recorded yet: {error}")]
    #[non_exhaustive]
    NotRecorded {
        /// The call.
        key: KeyId,
        /// Why not.
        error: StoreError,
    },
    /// A result went to its caller only. Retries get [`Error::ResultUnavailable`].
    #[error("retries of {key:.12} will get no result, since it could not be stored")]
    #[non_exhaustive]
    ResultNotStored {
        /// The call.
        key: KeyId,
        /// Why not.
        #[source]
        error: Invalid,
    },
    /// Two runs of one intent both succeeded.
    #[error("{key:.12} succeeded twice; check the provider for a duplicate")]
    #[non_exhaustive]
    Duplicate {
        /// The call.
        key: KeyId,
    },
    /// An attempt replayed a result from one of its own steps that was never acknowledged.
    #[error(
        "{key:.12} replayed from a step that was never acknowledged; unless this step is that one's \
         retry, call `step.acknowledge()` once results are in the transcript, or real repeats will replay"
    )]
    #[non_exhaustive]
    Unacknowledged {
        /// The call.
        key: KeyId,
    },
    /// A sweep or a listing went past a row that it could not read.
    #[error("passed over {damage}")]
    #[non_exhaustive]
    Damaged {
        /// The row.
        damage: Damage,
    },
    /// Renewing a lease, writing history, sweeping or counting the calls in doubt failed.
    #[error("{task} failed: {error}")]
    #[non_exhaustive]
    Background {
        /// What was being done.
        task: &'static str,
        /// Why it failed.
        error: StoreError,
    },
}

/// Sees every call on a ledger. Its methods are called inline, so they must not block. A panic in
/// one is caught and logged.
pub trait Observer: Send + Sync + 'static {
    /// A call has ended.
    fn receipt(&self, receipt: &Receipt);

    /// Something needs attention. It is also logged through `tracing`.
    fn warning(&self, warning: &Warning) {
        let _ = warning;
    }
}

impl<O: Observer + ?Sized> Observer for Arc<O> {
    fn receipt(&self, receipt: &Receipt) {
        O::receipt(self, receipt);
    }

    fn warning(&self, warning: &Warning) {
        O::warning(self, warning);
    }
}
