//! The stored form of records and entries, and what becomes of one that a later release wrote.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Entry, Record, StoreError, StoreErrorKind, format_1};
use crate::base::quote;

/// Opens every record but those of format 1, which had no such member.
const OPENING: &str = r#"{"format":"#;

/// Reads only as this release's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) struct Format;

impl From<Format> for u32 {
    fn from(_: Format) -> Self {
        2
    }
}

impl TryFrom<u32> for Format {
    type Error = String;

    fn try_from(found: u32) -> Result<Self, String> {
        if found == u32::from(Self) {
            Ok(Self)
        } else {
            Err(format!("{UNKNOWN_VARIANT} `{found}`"))
        }
    }
}

/// serde tells this fault from others only by its words.
const UNKNOWN_VARIANT: &str = "unknown variant";

impl Record {
    /// For a store: the stored form, which is JSON text in which no byte is NUL.
    pub fn encode(&self) -> Result<String, StoreError> {
        encode(self)
    }

    /// For a store: reads the stored form, as this release or an earlier one wrote it.
    ///
    /// A record that breaks the ledger's rules is [`Corrupt`](StoreErrorKind::Corrupt). One with a
    /// member or a state from a later release is [`Incompatible`](StoreErrorKind::Incompatible):
    /// acting on it could be wrong, and writing it back would drop what was not understood.
    pub fn decode(stored: &str) -> Result<Self, StoreError> {
        if stored.starts_with(OPENING) {
            wholly::<Self>(stored)?.checked()
        } else {
            wholly::<format_1::Flat>(stored)?.into_record()?.checked()
        }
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

fn wholly<T: DeserializeOwned>(stored: &str) -> Result<T, StoreError> {
    const WHAT: &str = "a record";
    let mut text = serde_json::Deserializer::from_str(stored);
    let (record, unknown) = noting_unknown(&mut text);
    if let Some(member) = unknown {
        return Err(newer(WHAT, format_args!("the member {member}")));
    }
    let record = record.and_then(|record| text.end().map(|()| record));
    record.map_err(|error| undecodable(WHAT, error))
}

/// A `T`, and the quoted path of the first member, at any depth, that it has no place for.
pub(crate) fn noting_unknown<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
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
    if error.to_string().starts_with(UNKNOWN_VARIANT) {
        newer(what, "a format, state, kind or event").with_source(error)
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
