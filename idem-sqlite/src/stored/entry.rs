//! A row of `history`.

use idem_core::store::StoreError;
use idem_core::{Damage, Entry};
use rusqlite::{Connection, Row, params};

use super::{checked, checksum, column, shorthand};
use crate::failure::Failure;
use crate::rows::execute;
use crate::schema::Version;

/// What an entry is found by.
pub(crate) struct Filing<'a> {
    pub(crate) record: i64,
    pub(crate) at: i64,
    pub(crate) visit: Option<&'a [u8]>,
}

impl<'a> Filing<'a> {
    /// Of a row that starts with `id, record, at, visit`.
    pub(crate) fn of(row: &'a Row<'_>) -> Self {
        let [record, at] = [1, 2].map(|at| column(row, at).as_i64().unwrap_or_default());
        Self { record, at, visit: column(row, 3).as_bytes().ok() }
    }

    fn bytes(&self) -> Vec<u8> {
        [&self.record.to_be_bytes(), &self.at.to_be_bytes(), self.visit.unwrap_or_default()]
            .concat()
    }
}

pub(crate) fn append(
    connection: &Connection,
    filing: &Filing<'_>,
    entry: &Entry,
) -> Result<(), Failure> {
    insert(connection, None, filing, Some(shorthand::shorten(&entry.encode()?).as_bytes()))
}

/// Adds a row, at the end unless it has an `id`. A body that is not UTF-8 is kept as it is.
pub(crate) fn insert(
    connection: &Connection,
    id: Option<i64>,
    filing: &Filing<'_>,
    body: Option<&[u8]>,
) -> Result<(), Failure> {
    let sum = checksum(&[&filing.bytes(), body.unwrap_or_default()]);
    execute(
        connection,
        "INSERT INTO history (id, record, at, visit, checksum, body)
         VALUES (?1, ?2, ?3, ?4, ?5, CAST(?6 AS TEXT))",
        params![id, filing.record, filing.at, filing.visit, sum, body],
    )
}

/// Puts a blank row at the end, for before any is deleted. SQLite would otherwise use the last ids
/// again, and a follower would miss entries. AUTOINCREMENT does the same at the price of a page in
/// every commit.
pub(crate) fn mark_end(connection: &Connection) -> Result<(), Failure> {
    insert(connection, None, &Filing { record: 0, at: 0, visit: None }, None)?;
    execute(connection, "DELETE FROM history WHERE record = 0 AND id < last_insert_rowid()", [])
}

/// Reads a row of `id, record, at, visit, body, checksum`.
pub(crate) fn read(row: &Row<'_>, version: Version) -> Result<Entry, StoreError> {
    let body = match version {
        Version::One => column(row, 4).as_str().ok(),
        Version::Two => checked(column(row, 4), &Filing::of(row).bytes(), column(row, 5)),
    };
    let broken = || StoreError::damaged("a history entry does not match its checksum");
    Entry::decode(&shorthand::expand(body.ok_or_else(broken)?))
}

/// It has no key, which would invite the erasure of a record that may be sound.
pub(crate) fn damage(
    connection: &Connection,
    id: u64,
    row: &Row<'_>,
    error: &StoreError,
) -> Damage {
    let owner = "SELECT lower(hex(substr(key, 1, 6))) FROM records WHERE id = ?1";
    let owner =
        connection.query_row(owner, [Filing::of(row).record], |row| row.get::<_, String>(0));
    let about = owner.map(|key| format!(", about record {key}")).unwrap_or_default();
    Damage::new(None, format!("row {id} of history{about}"), error)
}
