//! The history of a record: what happened to it, when, and on whose call.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};

use crate::base::{Json, KeyId, Timestamp};

/// The `detail` of a hold has so much of the held call's arguments.
pub(crate) const HELD_ARGUMENTS_BYTES: usize = 1024;
use crate::model::{Origin, State};

/// What a history entry reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A call took the record in order to run.
    Claimed,
    /// A run's owner said how it ended.
    Settled,
    /// A call got the stored outcome and did not run.
    Replayed,
    /// A call with other arguments was held because of this record.
    Held,
    /// A call brought this key with other arguments, and did not run.
    Conflict,
    /// A call was told that this record is in doubt, and did not run.
    InDoubt,
    /// A call gave up waiting for this record's run.
    InFlight,
    /// A call was told that this record has been undone, or is being compensated, and did not run.
    Barred,
    /// The owner stopped renewing its lease.
    LeaseLost,
    /// An owner that was given up on renewed its lease before anyone took over.
    LeaseRegained,
    /// The tool's `verify` answered.
    Verified,
    /// A call in doubt was run again, under the policy that the entry names.
    Resent,
    /// An operator resolved it.
    Resolved,
    /// The host repeated a business key with `again`.
    RunAgain,
    /// A second run succeeded.
    Duplicate,
    /// A later turn made the same call and shares this outcome.
    Attached,
    /// The provider said what became of it, through `confirm`.
    Confirmed,
    /// A later call took its effect back.
    Undone,
    /// An operator let its key run again.
    Reopened,
    /// It was taken as done, and its run then reported that nothing happened.
    Disputed,
    /// It failed for good, and its parts' compensations began.
    Compensating,
    /// A call asked for approval of its arguments.
    ApprovalRequested,
    /// A person approved it.
    Approved,
    /// A person denied it.
    Denied,
    /// Its run goes on as the MCP task that the entry names.
    TaskStarted,
    /// The ledger was restored from a backup, so a run of this call may be missing from it.
    Restored,
    /// Something that a later release of idem recorded, and that this one has no name for.
    #[serde(other)]
    Other,
}

impl Event {
    /// For a store: the reverse of [`Event::as_str`].
    pub fn named(name: &str) -> Self {
        Self::deserialize(StrDeserializer::<serde::de::value::Error>::new(name))
            .unwrap_or(Self::Other)
    }

    /// The name in JSON and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Claimed => "claimed",
            Self::Settled => "settled",
            Self::Replayed => "replayed",
            Self::Held => "held",
            Self::Conflict => "conflict",
            Self::InDoubt => "in_doubt",
            Self::InFlight => "in_flight",
            Self::Barred => "barred",
            Self::LeaseLost => "lease_lost",
            Self::LeaseRegained => "lease_regained",
            Self::Verified => "verified",
            Self::Resent => "resent",
            Self::Resolved => "resolved",
            Self::RunAgain => "run_again",
            Self::Duplicate => "duplicate",
            Self::Attached => "attached",
            Self::Confirmed => "confirmed",
            Self::Undone => "undone",
            Self::Reopened => "reopened",
            Self::Disputed => "disputed",
            Self::Compensating => "compensating",
            Self::ApprovalRequested => "approval_requested",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::TaskStarted => "task_started",
            Self::Restored => "restored",
            Self::Other => "other",
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One line of a record's history. Entries are appended and never changed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// When it was written, on the store's clock.
    pub at: Timestamp,
    /// What happened.
    pub event: Event,
    /// The record that it happened to.
    pub key: KeyId,
    /// The record's namespace.
    pub namespace: String,
    /// The record's tool.
    pub tool: String,
    /// The record's state afterwards.
    pub state: State,
    /// How many runs the record had started by then.
    pub runs: u32,
    /// The call that caused it.
    pub origin: Origin,
    /// The operator who caused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The error, verdict, policy, label or reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Those of the call that was refused, in a conflict. Of large ones, only those that differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Json>,
    /// How many calls it stands for: more than one in a storm of replays.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub count: u64,
}

fn one() -> u64 {
    1
}

fn is_one(count: &u64) -> bool {
    *count == 1
}
