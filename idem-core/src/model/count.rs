//! How often things happened. The history sums up storms and expires, and these do neither.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Entry, Event, Record};
use crate::base::{Kind, Timestamp};

/// How often one event happened to one tool's calls, at one moment or in the span that starts there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Count {
    /// When.
    pub at: Timestamp,
    /// The calls' namespace.
    pub namespace: String,
    /// Their tool. All of a tool's parts count as `tool/*`.
    pub tool: String,
    /// What happened.
    pub event: Event,
    /// How often.
    pub count: u64,
}

impl Count {
    /// For a store: one of its sums.
    pub fn new(at: Timestamp, namespace: String, tool: String, event: Event, count: u64) -> Self {
        Self { at, namespace, tool, event, count }
    }

    /// For a store that had no counts: what `entry` adds to them. Its record tells a part from a tool.
    pub fn of(entry: Entry, record: Option<&Record>) -> Self {
        let Entry { at, namespace, tool, event, count, .. } = entry;
        Self { at, namespace, tool: record.map_or(tool, Record::counted_as), event, count }
    }
}

impl Record {
    /// A part's label may be made from a customer's data, which counts would outlive.
    pub(crate) fn counted_as(&self) -> String {
        match self.tool.split_once('/').filter(|_| self.kind == Kind::Part) {
            Some((tool, _)) => format!("{tool}/*"),
            None => self.tool.clone(),
        }
    }
}

/// A length of time by which a store sums its [`Count`]s. Spans start at its multiples since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grain {
    /// Kept for 35 days.
    Minute,
    /// Kept for 400 days.
    Hour,
    /// Kept for good.
    Day,
}

impl Grain {
    /// The finest first.
    pub const ALL: [Self; 3] = [Self::Minute, Self::Hour, Self::Day];

    /// How long each span is.
    pub fn length(self) -> Duration {
        Duration::from_mins([1, 60, 24 * 60][self as usize])
    }

    /// The start of the oldest span that a store must still have at `now`.
    pub fn kept_since(self, now: Timestamp) -> Timestamp {
        let days = match self {
            Self::Minute => 35,
            Self::Hour => 400,
            Self::Day => return 0.into(),
        };
        Timestamp::from(now.millis() - days * 86_400_000).rounded_down(self.length())
    }
}
