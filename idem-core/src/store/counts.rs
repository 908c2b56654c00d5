//! Asking a store for the sums of its [`Count`]s.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::query::covers;
use crate::base::Timestamp;
use crate::model::{Count, Grain};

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
