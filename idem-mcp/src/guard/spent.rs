//! The idempotency keys under which a model's calls have lately succeeded.
//!
//! A model that is told to make the same call again with a pass may well copy its key too. The server
//! would answer that with the first effect's result, and the second would never happen.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;

const KEPT: usize = 4096;

#[derive(Default)]
pub(super) struct SpentKeys {
    hasher: RandomState,
    latest: Mutex<VecDeque<u64>>,
}

impl SpentKeys {
    pub(super) fn add(&self, key: &str) {
        let mut latest = self.latest.lock();
        latest.push_back(self.hasher.hash_one(key));
        let old = latest.len().saturating_sub(KEPT);
        latest.drain(..old);
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.latest.lock().contains(&self.hasher.hash_one(key))
    }
}
