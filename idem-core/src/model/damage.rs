//! A stored row that cannot be trusted.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::StoreError;
use crate::base::KeyId;

/// A row that a sweep, a listing or [`Ledger::verify`](crate::Ledger::verify) could not read, and
/// went past.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Damage {
    /// The key under which the record is filed, if that much is known. It is what
    /// [`Ledger::erase_damaged`](crate::Ledger::erase_damaged) takes.
    pub key: Option<KeyId>,
    /// Where it is, in the store's words: `row 17 of records`.
    pub place: String,
    /// What is wrong with it.
    pub problem: String,
}

impl Damage {
    /// For a store: the row at `place`, which failed with `error`.
    pub fn new(key: Option<[u8; 32]>, place: impl Into<String>, error: &StoreError) -> Self {
        let key = key.map(|bytes| KeyId(crate::base::Digest(bytes)));
        Self { key, place: place.into(), problem: error.to_string() }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key {
            Some(key) => write!(f, "{} (key {key}): {}", self.place, self.problem),
            None => write!(f, "{}: {}", self.place, self.problem),
        }
    }
}
