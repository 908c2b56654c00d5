//! The sums of a store's [`Count`]s: asking for them, and adding to them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::query::covers;
use crate::base::Timestamp;
use crate::model::{Count, Event, Grain};

/// Which sums [`Store::counts`](super::Store::counts) gives.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CountQuery {
    /// That of the ledger that asks.
    pub namespace: String,
    /// Those of every namespace, and not only that one.
    pub all_namespaces: bool,
    /// The sums to read.
    pub grain: Grain,
    /// The start of the first bucket, at a multiple of the grain.
    pub since: Timestamp,
    /// The length of each bucket, which is a multiple of the grain too.
    pub bucket: Duration,
}

impl CountQuery {
    /// For a store: `bucket` in milliseconds, and never zero.
    pub fn bucket_millis(&self) -> i64 {
        i64::try_from(self.bucket.as_millis()).unwrap_or(i64::MAX).max(1)
    }

    pub(crate) fn selects(&self, count: &Count) -> bool {
        count.at >= self.since && covers(&self.namespace, self.all_namespaces, &count.namespace)
    }
}

/// For a store: the [`Count`]s of one commit, summed by the minute.
#[derive(Debug, Default)]
pub struct Sums(BTreeMap<(Timestamp, String, String, Event), i64>);

impl Sums {
    /// Adds `count` to its minute's sum.
    pub fn add(&mut self, Count { at, namespace, tool, event, count }: Count) {
        let minute = at.rounded_down(Grain::Minute.length());
        // No true count comes near this, and sums of false ones must not overflow.
        let times = u32::try_from(count).unwrap_or(u32::MAX);
        *self.0.entry((minute, namespace, tool, event)).or_default() += i64::from(times);
    }

    /// Each minute, namespace, tool and event, with its sum.
    pub fn iter(&self) -> impl Iterator<Item = (Timestamp, &str, &str, Event, i64)> {
        self.0
            .iter()
            .map(|((at, namespace, tool, event), sum)| (*at, &**namespace, &**tool, *event, *sum))
    }
}
