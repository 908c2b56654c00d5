//! The tables, and how a file says which version of them it has.

use rusqlite::Connection;

use crate::failure::Failure;

pub(crate) const TABLES: &str = include_str!("tables.sql");
pub(crate) const INDEXES: &str = include_str!("indexes.sql");

/// "idem" in ASCII, in the header's `application_id`.
const APPLICATION_ID: i32 = 0x6964_656d;
const LATEST: i32 = Version::Two as i32;

/// A released one never changes. A new one stops every older process, so what those can work beside
/// must be added without one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    /// Only read. Its records are whole, and its entries have no checksum.
    One = 1,
    Two = 2,
}

impl Version {
    fn numbered(found: i32) -> Result<Self, Failure> {
        match found {
            ..=0 => Err(Failure::NotALedger),
            1 => Ok(Self::One),
            2 => Ok(Self::Two),
            _ => Err(Failure::Newer { found, known: LATEST }),
        }
    }
}

/// `None` for a file with nothing in it.
pub(crate) fn recognise(connection: &Connection) -> Result<Option<Version>, Failure> {
    let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                  FROM pragma_application_id, pragma_user_version";
    match connection.query_row(header, [], |row| <(i32, i32, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(None),
        (APPLICATION_ID, found, _) => Version::numbered(found).map(Some),
        _ => Err(Failure::NotALedger),
    }
}

/// The version of a file that has been recognised.
pub(crate) fn current(connection: &Connection) -> Result<Version, Failure> {
    let mut header = connection.prepare_cached("PRAGMA user_version")?;
    Version::numbered(header.query_row([], |row| row.get(0))?)
}

pub(crate) fn mark_latest(transaction: &Connection) -> Result<(), Failure> {
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    Ok(transaction.pragma_update(None, "user_version", LATEST)?)
}

/// Fails at start-up on a file whose tables are gone, and not at the first call.
pub(crate) fn check_tables(connection: &Connection) -> Result<(), Failure> {
    connection.prepare("SELECT body FROM records WHERE key = ?1")?.exists([[0_u8; 32]])?;
    connection.prepare("SELECT body FROM history")?;
    if current(connection)? == Version::Two {
        connection.prepare("SELECT body FROM payloads, terms, fresh_counts, counts")?;
    }
    Ok(())
}
