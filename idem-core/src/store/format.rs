//! The stored form of records and entries, and what becomes of one that a later release wrote.

use std::fmt::Display;

use serde::{Deserialize, Deserializer, Serialize};

use super::{StoreError, StoreErrorKind};
use crate::audit::Entry;
use crate::json::quote;
use crate::record::Record;

impl Record {
    /// For a store: the stored form, which is JSON text in which no byte is NUL.
    pub fn encode(&self) -> Result<String, StoreError> {
        encode(self)
    }

    /// For a store: reads the stored form.
    ///
    /// A record that breaks the ledger's rules is [`Corrupt`](StoreErrorKind::Corrupt). One with a
    /// member or a state from a later release is [`Incompatible`](StoreErrorKind::Incompatible):
    /// acting on it could be wrong, and writing it back would drop what was not understood.
    pub fn decode(stored: &str) -> Result<Self, StoreError> {
        const WHAT: &str = "a record";
        let mut text = serde_json::Deserializer::from_str(stored);
        let (record, unknown) = noting_unknown::<_, Self>(&mut text);
        if let Some(member) = unknown {
            return Err(newer(WHAT, format_args!("the member {member}")));
        }
        let record = record.and_then(|record| text.end().map(|()| record));
        record.map_err(|error| undecodable(WHAT, error))?.checked()
    }

    pub(crate) fn checked(self) -> Result<Self, StoreError> {
        match self.broken_rule() {
            None => Ok(self),
            Some(rule) => Err(StoreError::damaged(format_args!("of record {}, {rule}", self.key))),
        }
    }

    /// Rises with every write, and starts again once the record is deleted, so it is no guard for a
    /// store's optimistic writes.
    #[doc(hidden)]
    pub fn version(&self) -> u64 {
        self.version
    }
}

impl Entry {
    /// For a store: the stored form, which is JSON text in which no byte is NUL.
    pub fn encode(&self) -> Result<String, StoreError> {
        encode(self)
    }

    /// For a store: reads the stored form. An entry is never written back, so members from a later
    /// release are passed over.
    pub fn decode(stored: &str) -> Result<Self, StoreError> {
        serde_json::from_str(stored).map_err(|error| undecodable("a history entry", error))
    }
}

/// A `T`, and the quoted path of the first member, at any depth, that it has no place for.
pub(super) fn noting_unknown<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> (Result<T, D::Error>, Option<String>) {
    let mut unknown = None;
    let value = serde_ignored::deserialize(from, |path| {
        unknown.get_or_insert_with(|| quote(&path.to_string(), 200));
    });
    (value, unknown)
}

fn encode(value: &impl Serialize) -> Result<String, StoreError> {
    serde_json::to_string(value)
        .map_err(|error| StoreError::damaged("a row does not encode").with_source(error))
}

fn undecodable(what: &str, error: serde_json::Error) -> StoreError {
    // serde tells this fault from others only by its words.
    if error.to_string().starts_with("unknown variant") {
        newer(what, "a state, kind or event").with_source(error)
    } else {
        StoreError::damaged(format_args!("{what} does not decode")).with_source(error)
    }
}

fn newer(what: &str, novelty: impl Display) -> StoreError {
    let message = format!(
        "{what} has {novelty} that this idem does not know, so a newer one wrote it; upgrade idem"
    );
    StoreError::new(StoreErrorKind::Incompatible, message)
}
