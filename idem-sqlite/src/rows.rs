//! A command's reads and writes, as SQL.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use idem_core::store::{
    Command, Decision, Place, Reply, StoreError, StoreErrorKind, Sums, Tag, View, Write,
};
use idem_core::{Damage, KeyId, Record, Timestamp};
use rusqlite::{Connection, OptionalExtension, Params, params};

use crate::failure::Failure;
use crate::known::Known;
use crate::schema::Version;
use crate::search::Backlog;
use crate::stored::entry::{self, Filing};
use crate::stored::payload;
use crate::stored::record::{self, Located, select};
use crate::{Snapshot, counts};

const BY_KEY: &str = select!("WHERE key = ?1");
// The limit is applied by stopping: a bound LIMIT makes SQLite prepare the statement anew.
const BY_PLACE: &str = select!("WHERE place BETWEEN ?1 AND ?2 ORDER BY place");
const BY_WATCH: &str = select!("WHERE watch = ?1");
const BY_WATCH_FROM: &str =
    select!("INDEXED BY records_by_watch WHERE watch = ?1 AND place >= ?2 ORDER BY place");
const BY_EXPIRY: &str = select!("WHERE expires_at <= ?1 ORDER BY expires_at");

/// A sweep names this many damaged rows at most. `verify` names them all.
const MAX_NAMED: usize = 1000;

pub(crate) fn run(connection: &Connection, statement: &str) -> Result<(), Failure> {
    execute(connection, statement, [])
}

pub(crate) fn execute(
    connection: &Connection,
    statement: &str,
    params: impl Params,
) -> Result<(), Failure> {
    connection.prepare_cached(statement)?.execute(params)?;
    Ok(())
}

/// The way into an open transaction, for one command after another.
pub(crate) struct Rows<'a> {
    snapshot: Snapshot<'a>,
    path: &'a Path,
    pub(crate) now: Timestamp,
    known: &'a mut Known,
    unindexed: Backlog,
    sums: Sums,
    passed_over: Vec<Damage>,
    /// Give up at the first scan, which mostly comes ahead of a write.
    is_peek: bool,
    has_marked_history: bool,
}

/// What a read does about a row that it cannot trust.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OnDamage {
    /// The row could be the very call that is about to run again.
    Fail,
    PassOver,
}

type Records = Result<Vec<Arc<Record>>, StoreError>;

impl<'a> Rows<'a> {
    pub(crate) fn new(
        snapshot: Snapshot<'a>,
        path: &'a Path,
        now: Timestamp,
        known: &'a mut Known,
    ) -> Self {
        Self {
            snapshot,
            path,
            now,
            known,
            unindexed: Backlog::default(),
            sums: Sums::default(),
            passed_over: Vec::new(),
            is_peek: false,
            has_marked_history: false,
        }
    }

    /// The reply to `command`, if that is easily found and comes with no write.
    pub(crate) fn peek(mut self, command: &Command) -> Option<Reply> {
        self.is_peek = true;
        if let Some(key) = command.call_key() {
            self.outline(key).ok()??;
        }
        let decision = command.decide(&mut self).ok()?;
        decision.writes.is_empty().then_some(decision.reply)
    }

    fn outlines(
        &mut self,
        query: &str,
        params: impl Params,
        limit: usize,
        on_damage: OnDamage,
    ) -> Records {
        let select = || {
            let mut statement = self.snapshot.connection.prepare_cached(query)?;
            let (mut rows, mut records) = (statement.query(params)?, Vec::new());
            while records.len() < limit
                && let Some(row) = rows.next()?
            {
                match record::recall(row, self.snapshot.version, self.known) {
                    Ok(record) => records.push(record),
                    Err(error) if on_damage == OnDamage::Fail => return Err(error.into()),
                    Err(error) if self.passed_over.len() < MAX_NAMED => {
                        self.passed_over.push(record::damage(row.get(0)?, row, &error));
                    }
                    Err(_) => {}
                }
            }
            Ok(records)
        };
        select().map_err(|failure: Failure| failure.explain(self.path))
    }

    /// It does not read the row, so that a damaged one can be deleted.
    fn locate(&self, key: KeyId) -> Result<Option<Located>, Failure> {
        if let Some(located) = self.known.get(key) {
            return Ok(located.cloned());
        }
        let connection = self.snapshot.connection;
        let mut select = connection.prepare_cached("SELECT id FROM records WHERE key = ?1")?;
        Ok(select.query_row([key.as_bytes()], |row| row.get(0)).optional()?.map(Located::unread))
    }

    pub(crate) fn carry_out(&mut self, decision: Decision) -> Result<Reply, Failure> {
        self.has_marked_history = false;
        decision.writes.iter().try_for_each(|write| self.write(write))?;
        decision.counts.into_iter().for_each(|count| self.sums.add(count));
        Ok(decision.reply)
    }

    /// Writes what the commands have in common. It must come before the commit.
    pub(crate) fn finish(self) -> Result<(), Failure> {
        counts::add(self.snapshot.connection, &self.sums)?;
        self.unindexed.work_off(self.snapshot.connection, self.known)
    }

    fn write(&mut self, write: &Write) -> Result<(), Failure> {
        let Snapshot { connection, version } = self.snapshot;
        // Only a store that was opened for reading leaves a file at version 1.
        if version == Version::One {
            return Err(io::Error::from(ErrorKind::PermissionDenied).into());
        }
        match write {
            Write::Put(record) => {
                let located = record::put(
                    connection,
                    record,
                    self.locate(record.key())?,
                    &mut self.unindexed,
                )?;
                self.known.set(record.key(), Some(located));
                Ok(())
            }
            Write::Append { entry, visit } => {
                let lost = || StoreError::damaged(format_args!("record {} is gone", entry.key));
                let record = self.locate(entry.key)?.ok_or_else(lost)?.id;
                let visit = visit.as_ref().map(|visit| &visit[..]);
                let filing = Filing { record, at: entry.at.millis(), visit };
                entry::append(connection, &filing, entry)
            }
            Write::ClearHistory(key) => {
                self.mark_history()?;
                let record = self.locate(*key)?.map(|located| located.id);
                execute(connection, "DELETE FROM history WHERE record = ?1", [record])
            }
            Write::ClearVisits(visit) => {
                self.mark_history()?;
                execute(connection, "DELETE FROM history WHERE visit = ?1", [visit])
            }
            Write::Delete(key) => {
                let located = self.locate(*key)?;
                self.known.set(*key, None);
                let Some(located) = located else { return Ok(()) };
                self.unindexed.note_write(connection, located.id, || true)?;
                record::delete(connection, &located)
            }
        }
    }

    fn mark_history(&mut self) -> Result<(), Failure> {
        if !std::mem::replace(&mut self.has_marked_history, true) {
            entry::mark_end(self.snapshot.connection)?;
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
        let Some(outline) = self.outline(key)? else { return Ok(None) };
        let whole = || {
            let Some(Located { id, .. }) = self.locate(key)? else { return Ok(None) };
            let record =
                payload::join(self.snapshot.connection, id, Arc::unwrap_or_clone(outline))??;
            Ok(Some(Arc::new(record)))
        };
        whole().map_err(|failure: Failure| failure.explain(self.path))
    }

    fn outline(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        match self.known.get(key) {
            Some(None) => return Ok(None),
            Some(Some(Located { record: Some(record), .. })) => {
                return Ok(Some(Arc::clone(record)));
            }
            _ => {}
        }
        let record = self.outlines(BY_KEY, [key.as_bytes()], 1, OnDamage::Fail)?.pop();
        if record.is_none() {
            self.known.set(key, None);
        }
        Ok(record)
    }

    fn placed(&mut self, places: RangeInclusive<Place>, limit: usize) -> Records {
        self.stop_peeking()?;
        self.outlines(BY_PLACE, [places.start(), places.end()], limit, OnDamage::Fail)
    }

    fn watched(&mut self, tag: Tag) -> Records {
        self.stop_peeking()?;
        self.outlines(BY_WATCH, [tag], usize::MAX, OnDamage::Fail)
    }

    fn watched_from(&mut self, tag: Tag, from: Place, limit: usize) -> Records {
        self.stop_peeking()?;
        self.outlines(BY_WATCH_FROM, params![tag, from], limit, OnDamage::Fail)
    }

    fn due(&mut self, limit: usize) -> Records {
        self.outlines(BY_EXPIRY, [self.now.millis()], limit, OnDamage::PassOver)
    }

    fn passed_over(&mut self) -> Vec<Damage> {
        std::mem::take(&mut self.passed_over)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{INDEXES, TABLES};

    /// A sort would read every match before the first row, whatever the limit.
    #[test]
    fn every_read_of_a_command_searches_an_index_and_sorts_nothing() {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(&[TABLES, INDEXES].concat()).unwrap();
        for (query, search) in [
            (BY_KEY, "(key=?)"),
            (BY_PLACE, "(place>? AND place<?)"),
            (BY_WATCH, "(watch=?)"),
            (BY_WATCH_FROM, "(watch=? AND place>?)"),
            (BY_EXPIRY, "(expires_at<?)"),
        ] {
            let mut explain = connection.prepare(&format!("EXPLAIN QUERY PLAN {query}")).unwrap();
            let steps = explain.raw_query().mapped(|row| row.get::<_, String>(3));
            let steps: Vec<_> = steps.map(Result::unwrap).collect();
            assert!(matches!(&steps[..], [only] if only.ends_with(search)), "{steps:?}");
        }
    }
}
