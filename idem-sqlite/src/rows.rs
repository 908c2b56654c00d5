//! A command's reads and writes, as SQL.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use idem_core::store::{Place, StoreError, StoreErrorKind, Tag, View, Write};
use idem_core::{KeyId, Record, Timestamp};
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use crate::Database;
use crate::failure::Failure;

const BY_KEY: &str = "SELECT id, checksum, body, place FROM records WHERE key = ?1";
// The limit is applied by stopping: a bound LIMIT makes SQLite prepare the statement anew.
const BY_PLACE: &str =
    "SELECT id, checksum, body, place FROM records WHERE place BETWEEN ?1 AND ?2 ORDER BY place";
const BY_WATCH: &str = "SELECT id, checksum, body, place FROM records WHERE watch = ?1";
const BY_EXPIRY: &str =
    "SELECT id, checksum, body, place FROM records WHERE expires_at <= ?1 ORDER BY expires_at";
const INSERT: &str = "INSERT INTO records (key, watch, expires_at, checksum, body, place) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
// Setting an indexed column rewrites its index page even if the value is the same.
const UPDATE: &str =
    "UPDATE records SET watch = ?2, expires_at = ?3, checksum = ?4, body = ?5 WHERE id = ?1";
const MOVE: &str = "UPDATE records SET place = ?2 WHERE id = ?1";
const APPEND: &str = "INSERT INTO history (record, at, visit, body) VALUES (?1, ?2, ?3, ?4)";

pub(crate) fn run(connection: &Connection, statement: &str) -> Result<(), Failure> {
    connection.prepare_cached(statement)?.execute([])?;
    Ok(())
}

/// Fails at start-up on a file whose tables are gone, and not at the first call.
pub(crate) fn check_tables(connection: &Connection) -> Result<(), Failure> {
    connection.prepare_cached(BY_KEY)?.exists([[0_u8; 32]])?;
    connection.prepare_cached(APPEND)?;
    Ok(())
}

/// Reads a row that starts with `id, checksum, body`.
pub(crate) fn record_in(row: &Row<'_>) -> Result<(i64, Arc<Record>), Failure> {
    let id = row.get(0)?;
    let body = row.get_ref(2)?.as_str().map_err(rusqlite::Error::from)?;
    if row.get::<_, i64>(1)? != i64::from(crc32fast::hash(body.as_bytes())) {
        return Err(
            StoreError::damaged(format_args!("row {id} does not match its checksum")).into()
        );
    }
    Ok((id, Arc::new(Record::decode(body)?)))
}

/// One command's way into an open transaction.
pub(crate) struct Rows<'a> {
    connection: &'a Connection,
    database: &'a Database,
    now: Timestamp,
    /// Where the records that were looked for are, so that writing them needs no second search.
    located: HashMap<KeyId, Option<Located>>,
    /// Give up at the first sign that the command will write.
    is_peek: bool,
    has_marked_history: bool,
}

#[derive(Clone, Copy)]
struct Located {
    id: i64,
    place: Option<Place>,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(connection: &'a Connection, database: &'a Database) -> Self {
        let now = database.clock.now();
        Self {
            connection,
            database,
            now,
            located: HashMap::new(),
            is_peek: false,
            has_marked_history: false,
        }
    }

    pub(crate) fn peek(connection: &'a Connection, database: &'a Database) -> Self {
        Self { is_peek: true, ..Self::new(connection, database) }
    }

    fn select(
        &mut self,
        query: &str,
        params: impl Params,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError> {
        let select = || {
            let mut statement = self.connection.prepare_cached(query)?;
            let (mut rows, mut records) = (statement.query(params)?, Vec::new());
            while records.len() < limit
                && let Some(row) = rows.next()?
            {
                let (id, record) = record_in(row)?;
                self.located.insert(record.key(), Some(Located { id, place: row.get(3)? }));
                records.push(record);
            }
            Ok(records)
        };
        select().map_err(|failure: Failure| failure.explain(&self.database.path))
    }

    fn locate(&mut self, key: KeyId) -> Result<Option<Located>, Failure> {
        if let Some(located) = self.located.get(&key) {
            return Ok(*located);
        }
        let located = |row: &Row<'_>| Ok(Located { id: row.get(0)?, place: row.get(3)? });
        Ok(self
            .connection
            .prepare_cached(BY_KEY)?
            .query_row([key.as_bytes()], located)
            .optional()?)
    }

    fn execute(&self, statement: &str, params: impl Params) -> Result<(), Failure> {
        self.connection.prepare_cached(statement)?.execute(params)?;
        Ok(())
    }

    pub(crate) fn write(&mut self, write: &Write) -> Result<(), Failure> {
        let id_of = |located: Option<Located>| located.map(|located| located.id);
        match write {
            Write::Put(record) => self.put(record),
            Write::Append { entry, visit } => {
                let record = id_of(self.locate(entry.key)?);
                self.execute(APPEND, params![record, entry.at.millis(), visit, entry.encode()?])
            }
            Write::ClearHistory(key) => {
                self.mark_history()?;
                let record = id_of(self.locate(*key)?);
                self.execute("DELETE FROM history WHERE record = ?1", [record])
            }
            Write::ClearVisits(visit) => {
                self.mark_history()?;
                self.execute("DELETE FROM history WHERE visit = ?1", [visit])
            }
            Write::Delete(key) => {
                self.located.insert(*key, None);
                self.execute("DELETE FROM records WHERE key = ?1", [key.as_bytes()])
            }
        }
    }

    fn put(&mut self, record: &Record) -> Result<(), Failure> {
        let (key, index, body) = (record.key(), record.index(), record.encode()?);
        let (expires_at, checksum) =
            (index.expires_at.map(Timestamp::millis), crc32fast::hash(body.as_bytes()));
        let id = if let Some(Located { id, place }) = self.locate(key)? {
            self.execute(UPDATE, params![id, index.watch, expires_at, checksum, body])?;
            if place != index.place {
                self.execute(MOVE, params![id, index.place])?;
            }
            id
        } else {
            self.execute(
                INSERT,
                params![key.as_bytes(), index.watch, expires_at, checksum, body, index.place],
            )?;
            self.connection.last_insert_rowid()
        };
        self.located.insert(key, Some(Located { id, place: index.place }));
        Ok(())
    }

    /// Puts a blank row at the end of the history before any is deleted. SQLite would otherwise
    /// use the last ids again, and a follower would miss entries. AUTOINCREMENT does the same at the
    /// price of a page in every commit.
    fn mark_history(&mut self) -> Result<(), Failure> {
        if !std::mem::replace(&mut self.has_marked_history, true) {
            self.execute("INSERT INTO history (record, at) VALUES (0, 0)", [])?;
            self.execute("DELETE FROM history WHERE record = 0 AND id < last_insert_rowid()", [])?;
        }
        Ok(())
    }

    fn stop_peeking(&self) -> Result<(), StoreError> {
        if self.is_peek {
            Err(StoreError::new(StoreErrorKind::Unavailable, String::new()))
        } else {
            Ok(())
        }
    }
}

impl View for Rows<'_> {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        let record = self.select(BY_KEY, [key.as_bytes()], 1)?.pop();
        if record.is_none() {
            self.stop_peeking()?;
            self.located.insert(key, None);
        }
        Ok(record)
    }

    fn placed(
        &mut self,
        places: RangeInclusive<Place>,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError> {
        self.stop_peeking()?;
        self.select(BY_PLACE, [places.start(), places.end()], limit)
    }

    fn watched(&mut self, tag: Tag) -> Result<Vec<Arc<Record>>, StoreError> {
        self.stop_peeking()?;
        self.select(BY_WATCH, [tag], usize::MAX)
    }

    fn due(&mut self, limit: usize) -> Result<Vec<Arc<Record>>, StoreError> {
        self.select(BY_EXPIRY, [self.now.millis()], limit)
    }
}
