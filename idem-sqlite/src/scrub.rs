//! Getting rid of the old copies of what was erased.
//!
//! `secure_delete` blanks a row where it stands, but not what it left in a page from which SQLite once moved
//! it, nor the pages in the log. So the file is rewritten, and the log emptied.

use std::thread;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use crate::failure::Failure;
use crate::file::while_busy;

/// How long other calls may be kept waiting at will: for a rewrite, and for readers to leave the log.
pub(crate) const PATIENCE: Duration = Duration::from_millis(250);
/// After a longer rewrite, the next waits this many times as long.
const REST_FACTOR: u32 = 20;

#[derive(Default)]
pub(crate) struct Scrubber {
    owes_rewrite: bool,
    owes_log: bool,
    rests_until: Option<Instant>,
}

impl Scrubber {
    pub(crate) fn has_work(&self) -> bool {
        self.owes_rewrite || self.owes_log
    }

    /// Does what it can now, and leaves the rest to [`Self::go_on`].
    pub(crate) fn start(
        &mut self,
        connection: &Connection,
        busy_timeout: Duration,
    ) -> Result<(), Failure> {
        self.owes_rewrite = true;
        self.go_on(connection, busy_timeout)?;
        let started = Instant::now();
        while self.owes_log && started.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(1));
            self.go_on(connection, busy_timeout)?;
        }
        Ok(())
    }

    pub(crate) fn go_on(
        &mut self,
        connection: &Connection,
        busy_timeout: Duration,
    ) -> Result<(), Failure> {
        let started = Instant::now();
        if self.owes_rewrite && self.rests_until.is_none_or(|until| until <= started) {
            let rewritten = while_busy(busy_timeout, || Ok(connection.execute_batch("VACUUM")?));
            let took = started.elapsed();
            self.rests_until = (took > PATIENCE || rewritten.is_err())
                .then(|| Instant::now() + took.max(PATIENCE) * REST_FACTOR);
            (self.owes_rewrite, self.owes_log) = (rewritten.is_err(), true);
            rewritten?;
        }
        if self.owes_log {
            self.owes_log =
                connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        }
        Ok(())
    }

    /// For a store that is closing.
    pub(crate) fn finish(mut self, connection: &Connection, busy_timeout: Duration) {
        self.rests_until = None;
        let _ = self.go_on(connection, busy_timeout);
    }
}
