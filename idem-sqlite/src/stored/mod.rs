//! How each sort of row is written, and checked when it is read.
//!
//! A `StoreError` from here is about one row, and a scan can go past it. A `Failure` is about the
//! file or the connection.

pub(crate) mod entry;
pub(crate) mod numbers;
pub(crate) mod payload;
pub(crate) mod record;
mod shorthand;

use rusqlite::Row;
use rusqlite::types::ValueRef;

fn checksum(parts: &[&[u8]]) -> i64 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().into()
}

/// A column of whatever type, since damage can change that too.
fn column<'a>(row: &'a Row<'_>, at: usize) -> ValueRef<'a> {
    row.get_ref(at).unwrap_or(ValueRef::Null)
}

/// The text in `body`, if `sum` is the checksum of `prefix` and it.
fn checked<'a>(body: ValueRef<'a>, prefix: &[u8], sum: ValueRef<'_>) -> Option<&'a str> {
    let text = body.as_str().ok()?;
    (sum == ValueRef::Integer(checksum(&[prefix, text.as_bytes()]))).then_some(text)
}
