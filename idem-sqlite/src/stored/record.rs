//! A row of `records`.

use std::sync::Arc;

use idem_core::store::{Bulk, Index, StoreError};
use idem_core::{Damage, KeyId, Record, Timestamp};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row, params};

use super::{checked, checksum, column, payload, shorthand};
use crate::failure::Failure;
use crate::known::Known;
use crate::rows::execute;
use crate::schema::Version;
use crate::search::Backlog;

/// A statement whose rows [`read`] takes.
macro_rules! select {
    ($rest:literal) => {
        concat!("SELECT id, checksum, body, key, place, watch, expires_at FROM records ", $rest)
    };
}
pub(crate) use select;

const INSERT: &str = "INSERT INTO records (key, checksum, body, watch, expires_at, place)
                      VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
// Setting an indexed column rewrites its index page even if the value is the same.
const SET_BODY: &str = "UPDATE records SET checksum = ?2, body = ?3 WHERE id = ?1";
const SET_WATCH: &str = "UPDATE records SET checksum = ?2, body = ?3, watch = ?4 WHERE id = ?1";
const SET_EXPIRY: &str =
    "UPDATE records SET checksum = ?2, body = ?3, watch = ?4, expires_at = ?5 WHERE id = ?1";
const SET_ALL: &str =
    "UPDATE records SET checksum = ?2, body = ?3, watch = ?4, expires_at = ?5, place = ?6
     WHERE id = ?1";

/// Where a record is stored, and what is known of that row.
#[derive(Clone)]
pub(crate) struct Located {
    pub(crate) id: i64,
    index: Option<Index>,
    /// Its outline.
    pub(crate) record: Option<Arc<Record>>,
    may_have_payloads: bool,
}

impl Located {
    pub(crate) fn unread(id: i64) -> Self {
        Self { id, index: None, record: None, may_have_payloads: true }
    }

    pub(crate) fn without_payloads(id: i64) -> Self {
        Self { may_have_payloads: false, ..Self::unread(id) }
    }
}

/// The outline in a row, and where it is.
fn locate(row: &Row<'_>, version: Version) -> Result<(Record, Located), StoreError> {
    let id = column(row, 0).as_i64().unwrap_or_default();
    let damaged = |problem: &str| StoreError::damaged(format_args!("row {id} {problem}"));
    let body = checked(column(row, 2), &[], column(row, 1))
        .ok_or_else(|| damaged("does not match its checksum"))?;
    let record = Record::decode(&shorthand::expand(body))?;
    if column(row, 3) != ValueRef::Blob(record.key().as_bytes()) {
        return Err(damaged(&format!("holds record {} under another key", record.key())));
    }
    // Version 1 indexed by rules of its own.
    let index = (version != Version::One).then(|| record.index());
    if let Some(name) = index.as_ref().and_then(|index| misfiled(row, index)) {
        return Err(damaged(&format!("has a `{name}` that does not match its record")));
    }
    let located = Located { id, index, record: None, may_have_payloads: record.is_abridged() };
    Ok((record, located))
}

/// The outline in a row, which is decoded only if it is not `known` yet.
pub(crate) fn recall(
    row: &Row<'_>,
    version: Version,
    known: &mut Known,
) -> Result<Arc<Record>, StoreError> {
    let found = key_in(row).and_then(|key| known.get(key)?);
    let here = found.filter(|it| column(row, 0) == ValueRef::Integer(it.id));
    if let Some(record) = here.and_then(|it| it.record.clone()) {
        return Ok(record);
    }
    let (record, mut located) = locate(row, version)?;
    let record = Arc::clone(located.record.insert(Arc::new(record)));
    known.set(record.key(), Some(located));
    Ok(record)
}

fn key_in(row: &Row<'_>) -> Option<KeyId> {
    column(row, 3).as_blob().ok()?.try_into().ok().map(KeyId::from_bytes)
}

/// The outline in a row.
pub(crate) fn read(row: &Row<'_>, version: Version) -> Result<Record, StoreError> {
    locate(row, version).map(|(record, _)| record)
}

/// The first column that does not hold what `index` says.
fn misfiled(row: &Row<'_>, index: &Index) -> Option<&'static str> {
    let expected = [
        ("place", index.place.as_ref().map(|place| ValueRef::Blob(place))),
        ("watch", index.watch.as_ref().map(|watch| ValueRef::Blob(watch))),
        ("expires_at", index.expires_at.map(|at| ValueRef::Integer(at.millis()))),
    ];
    expected.into_iter().zip(4..).find_map(|((name, value), at)| {
        (column(row, at) != value.unwrap_or(ValueRef::Null)).then_some(name)
    })
}

pub(crate) fn damage(id: i64, row: &Row<'_>, error: &StoreError) -> Damage {
    Damage::new(key_in(row).map(|key| *key.as_bytes()), format!("row {id} of records"), error)
}

/// Writes `record` over the row `old`, or in a new one.
pub(crate) fn put(
    connection: &Connection,
    record: &Arc<Record>,
    old: Option<Located>,
    unindexed: &mut Backlog,
) -> Result<Located, Failure> {
    let (key, index, split) = (record.key(), record.index(), record.split()?);
    let (body, Index { place, watch, .. }) = (shorthand::shorten(&split.outline), &index);
    let (sum, expires_at) = (checksum(&[body.as_bytes()]), index.expires_at.map(Timestamp::millis));
    let id = if let Some(old) = &old {
        let values = params![old.id, sum, body, watch, expires_at, place];
        let (update, used) = match &old.index {
            Some(was) if *was == index => (SET_BODY, 3),
            Some(was) if (was.place, was.expires_at) == (*place, index.expires_at) => {
                (SET_WATCH, 4)
            }
            Some(was) if was.place == *place => (SET_EXPIRY, 5),
            _ => (SET_ALL, 6),
        };
        execute(connection, update, &values[..used])?;
        old.id
    } else {
        execute(connection, INSERT, params![key.as_bytes(), sum, body, watch, expires_at, place])?;
        unindexed.note_insert(connection.last_insert_rowid());
        connection.last_insert_rowid()
    };
    let has_new_payload =
        [&split.arguments, &split.result].iter().any(|it| matches!(it, Bulk::New(_)));
    unindexed.note_write(connection, id, || {
        let was = old.as_ref().and_then(|old| old.record.as_ref());
        has_new_payload || was.is_none_or(|was| was.terms() != record.terms() || was.is_abridged())
    })?;
    let had_payloads = old.is_some_and(|old| old.may_have_payloads);
    let may_have_payloads = payload::put(connection, (id, record), &split, had_payloads)?;
    let record = (!has_new_payload).then(|| Arc::clone(record));
    Ok(Located { id, index: Some(index), record, may_have_payloads })
}

pub(crate) fn delete(connection: &Connection, row: &Located) -> Result<(), Failure> {
    if row.may_have_payloads {
        payload::delete(connection, row.id)?;
    }
    execute(connection, "DELETE FROM records WHERE id = ?1", [row.id])
}
