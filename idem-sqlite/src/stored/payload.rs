//! A row of `payloads`: a record's arguments or its result, when they are large.

use idem_core::store::{ANY_TERM, Bulk, Split, StoreError, Term};
use idem_core::{KeyId, Record};
use rusqlite::{Connection, OptionalExtension, params};

use super::{checked, checksum, column, numbers};
use crate::failure::Failure;
use crate::rows::execute;

/// Those of a record's arguments and of its result.
fn ids(record: i64) -> [i64; 2] {
    [record << 1, record << 1 | 1]
}

/// Ties a payload to its record, so that a sound one in the wrong row is noticed.
fn label(key: KeyId, id: i64) -> Vec<u8> {
    [&key.as_bytes()[..], &id.to_be_bytes()].concat()
}

/// Returns whether the record has any payload afterwards.
pub(super) fn put(
    connection: &Connection,
    (row, record): (i64, &Record),
    split: &Split,
    had_any: bool,
) -> Result<bool, Failure> {
    let bulks = [&split.arguments, &split.result];
    for (id, bulk) in ids(row).into_iter().zip(bulks) {
        match bulk {
            Bulk::New(json) => {
                let sum = checksum(&[&label(record.key(), id), json.as_str().as_bytes()]);
                let terms = numbers::pack(&record.terms_of(json));
                let put =
                    "REPLACE INTO payloads (id, checksum, terms, body) VALUES (?1, ?2, ?3, ?4)";
                execute(connection, put, params![id, sum, terms, json.as_str()])?;
            }
            Bulk::None if had_any => {
                execute(connection, "DELETE FROM payloads WHERE id = ?1", [id])?;
            }
            Bulk::None | Bulk::Unchanged => {}
        }
    }
    Ok(bulks.iter().any(|bulk| !matches!(bulk, Bulk::None)))
}

pub(super) fn delete(connection: &Connection, record: i64) -> Result<(), Failure> {
    execute(connection, "DELETE FROM payloads WHERE id IN (?1, ?2)", ids(record))
}

/// What a record's payloads add to its terms.
pub(crate) fn terms(connection: &Connection, record: i64) -> Result<Vec<Term>, Failure> {
    let read = || {
        let mut select =
            connection.prepare_cached("SELECT terms FROM payloads WHERE id IN (?1, ?2)")?;
        let lists = select.query_map(ids(record), |row| Ok(numbers::unpack(column(row, 0))))?;
        Ok(lists.collect::<Result<Option<Vec<_>>, _>>()?.filter(|lists| !lists.is_empty()))
    };
    let lists = read().or_else(|it: Failure| if it.is_bad_page() { Ok(None) } else { Err(it) })?;
    Ok(lists.map_or(vec![ANY_TERM], |lists| lists.concat()))
}

/// The whole of `outline`, which is in row `record`, or else what is wrong with its payloads.
pub(crate) fn join(
    connection: &Connection,
    record: i64,
    outline: Record,
) -> Result<Result<Record, StoreError>, Failure> {
    if !outline.is_abridged() {
        return Ok(Ok(outline));
    }
    let [arguments, result] = ids(record).map(|id| match text(connection, outline.key(), id) {
        // A payload has most of its pages to itself.
        Err(failure) if failure.is_bad_page() => Ok(None),
        found => found,
    });
    Ok(outline.join(arguments?, result?))
}

/// `None` if it is missing or fails its checksum.
fn text(connection: &Connection, key: KeyId, id: i64) -> Result<Option<String>, Failure> {
    let mut select =
        connection.prepare_cached("SELECT checksum, body FROM payloads WHERE id = ?1")?;
    let found = select.query_row([id], |row| {
        Ok(checked(column(row, 1), &label(key, id), column(row, 0)).map(str::to_owned))
    });
    Ok(found.optional()?.flatten())
}
