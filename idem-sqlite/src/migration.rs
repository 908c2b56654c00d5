//! Bringing an empty file, or one of version 1, to the latest schema.
//!
//! It is one transaction, so a kill or a full disk leaves version 1 as it was. SQLite spills what
//! does not fit its cache into the log, and rows pass through one at a time.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use idem_core::Entry;
use idem_core::store::{Count, Sums};
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior};

use crate::counts;
use crate::failure::Failure;
use crate::identity::Location;
use crate::rows::execute;
use crate::schema::{self, Version};
use crate::search::Backlog;
use crate::stored::entry::{self, Filing};
use crate::stored::record::{self, Located, select};

/// The indexes are built anew at the end, which is faster than keeping them up and also mends them.
const SET_ASIDE: &str = "
    DROP INDEX IF EXISTS records_by_place;
    DROP INDEX IF EXISTS records_by_watch;
    DROP INDEX IF EXISTS records_by_expiry;
    DROP INDEX IF EXISTS history_by_record;
    DROP INDEX IF EXISTS history_by_visit;
    ALTER TABLE history RENAME TO history_1";

/// Entries are deleted from the old table this many at a time, so that the new one reuses its pages.
const ENTRIES_AT_ONCE: usize = 1000;

pub(crate) fn to_latest(connection: &Connection) -> Result<(), Failure> {
    // Another process may have been first, and may by now be busy with calls.
    if schema::recognise(connection)? == Some(Version::Two) {
        return Ok(());
    }
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    let found = schema::recognise(&transaction)?;
    match found {
        Some(Version::Two) => return Ok(()),
        Some(Version::One) => {
            transaction.execute_batch(SET_ASIDE)?;
            transaction.execute_batch(schema::TABLES)?;
            rewrite_records(&transaction)?;
            Backlog::index_all(&transaction)?;
            move_history(&transaction)?;
        }
        None => transaction.execute_batch(schema::TABLES)?,
    }
    transaction.execute_batch(schema::INDEXES)?;
    schema::mark_latest(&transaction)?;
    transaction.commit()?;
    if found.is_some() {
        // The log is as large as the ledger. If a reader is in the way, a later commit trims it.
        let _ = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
    }
    Ok(())
}

/// A row that cannot be read is left as it is, and so cannot be read in version 2 either.
fn rewrite_records(transaction: &Connection) -> Result<(), Failure> {
    let mut next = transaction.prepare(select!("WHERE id > ?1 ORDER BY id LIMIT 1"))?;
    let read = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, record::read(row, Version::One)));
    let mut last = i64::MIN;
    while let Some((id, found)) = next.query_row([last], read).optional()? {
        if let Ok(record) = found {
            let old = Some(Located::without_payloads(id));
            record::put(transaction, &record.into(), old, &mut Backlog::default())?;
        }
        last = id;
    }
    Ok(())
}

/// Bodies are copied byte for byte, so one that does not decode stays so.
fn move_history(transaction: &Connection) -> Result<(), Failure> {
    let first = format!(
        "SELECT id, record, at, visit, body FROM history_1 ORDER BY id LIMIT {ENTRIES_AT_ONCE}"
    );
    loop {
        let (mut last, mut sums) = (None, Sums::default());
        let mut select = transaction.prepare_cached(&first)?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            last = Some(row.get::<_, i64>(0)?);
            entry::insert(transaction, last, &Filing::of(row), row.get_ref(4)?.as_bytes().ok())?;
            if let Ok(entry) = entry::read(row, Version::One) {
                sums.add(count(transaction, entry, Filing::of(row).record)?);
            }
        }
        drop(rows);
        counts::add(transaction, &sums)?;
        match last {
            Some(last) => execute(transaction, "DELETE FROM history_1 WHERE id <= ?1", [last])?,
            None => return Ok(transaction.execute_batch("DROP TABLE history_1")?),
        }
    }
}

fn count(transaction: &Connection, entry: Entry, record: i64) -> Result<Count, Failure> {
    let mut select = transaction.prepare_cached(select!("WHERE id = ?1"))?;
    let read = |row: &rusqlite::Row<'_>| Ok(record::read(row, Version::Two).ok());
    let may_be_part = entry.tool.contains('/');
    let record = if may_be_part { select.query_row([record], read).optional()? } else { None };
    Ok(Count::of(entry, record.flatten().as_ref()))
}

/// Where processes wait for a migration: a lock on an empty file beside the ledger. SQLite's own
/// lock keeps the migration safe, but cannot tell a long one from a stuck transaction of any other
/// program, for which nobody should wait for ever.
pub(crate) struct Queue {
    path: PathBuf,
    held: Option<File>,
}

impl Queue {
    pub(crate) fn beside(ledger: &Location) -> Self {
        Self { path: ledger.beside("-migration"), held: None }
    }

    /// Waits its turn if a migration is under way or was cut short.
    pub(crate) fn join_if_formed(&mut self) -> io::Result<()> {
        // A queue that cannot be seen is no reason to refuse a ledger that needs no migration.
        File::open(&self.path).map_or(Ok(()), |file| self.wait(file))
    }

    /// Waits its turn.
    pub(crate) fn join(&mut self) -> io::Result<()> {
        self.join_if_formed()?;
        match self.held {
            Some(_) => Ok(()),
            None => self.wait(File::options().append(true).create(true).open(&self.path)?),
        }
    }

    fn wait(&mut self, file: File) -> io::Result<()> {
        while self.held.is_none() {
            match file.lock() {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                locked => return locked.map(|()| self.held = Some(file)),
            }
        }
        Ok(())
    }

    /// For when the ledger has the latest schema. Those who still wait will find so too.
    pub(crate) fn disband(self) {
        if self.held.is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
