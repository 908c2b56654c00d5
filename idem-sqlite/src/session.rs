//! The one connection that writes: its transactions, and what becomes of a batch when one fails.

use std::sync::Arc;

use idem_core::store::{Command, Reply, StoreError};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::failure::Failure;
use crate::file::{disown, while_busy};
use crate::identity::{LOG, Listing};
use crate::known::Known;
use crate::rows::{Rows, run};
use crate::scrub::Scrubber;
use crate::{Database, Snapshot, log_room};

pub(crate) type Outcome = Result<Reply, StoreError>;

pub(crate) struct Job {
    command: Command,
    reply: oneshot::Sender<Outcome>,
    /// Whether an earlier try failed in its commit, and so may have landed.
    is_in_doubt: bool,
}

impl Job {
    pub(crate) fn new(command: Command) -> (Self, oneshot::Receiver<Outcome>) {
        let (reply, outcome) = oneshot::channel();
        (Self { command, reply, is_in_doubt: false }, outcome)
    }

    fn answer(self, outcome: Outcome) {
        let mark =
            |error: StoreError| if self.is_in_doubt { error.after_commit_began() } else { error };
        let _ = self.reply.send(outcome.map_err(mark));
    }
}

pub(crate) struct Session {
    connection: Connection,
    database: Arc<Database>,
    /// The connection is opened so that its commits are synced.
    is_syncing: bool,
    known: Known,
    scrubber: Scrubber,
}

impl Session {
    pub(crate) fn new(connection: Connection, database: Arc<Database>) -> Self {
        let (known, scrubber) = Default::default();
        Self { connection, database, is_syncing: true, known, scrubber }
    }

    /// Runs `read` on a snapshot. Check `identity` before giving out what it found.
    pub(crate) fn read<T>(
        &mut self,
        read: impl FnOnce(Snapshot<'_>, &mut Known) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Self { connection, known, .. } = self;
        run(connection, "BEGIN")?;
        let found = known.refresh(connection).and_then(|()| read(Snapshot::of(connection)?, known));
        run(connection, "ROLLBACK").and(found)
    }

    /// Whether a scrub is left to finish, when there is no job.
    pub(crate) fn has_work(&self) -> bool {
        self.scrubber.has_work()
    }

    /// Answers `jobs`, of which there may be none, and goes on with any scrub.
    pub(crate) fn work(&mut self, jobs: impl Iterator<Item = Job>) {
        let (mut scrubs, others): (Vec<_>, Vec<_>) = jobs.partition(|job| job.command.scrubs());
        self.serve(others);
        if scrubs.is_empty() && !self.has_work() {
            return;
        }
        let scrub = if scrubs.is_empty() { Scrubber::go_on } else { Scrubber::start };
        let ready = self.database.identity.check().and_then(|()| self.set_syncing(true));
        let patience = self.database.busy_timeout;
        if let Err(failure) =
            ready.and_then(|()| scrub(&mut self.scrubber, &self.connection, patience))
        {
            let cause = failure.explain(&self.database.path);
            let message = format!(
                "the records are changed, and old copies may be left until you repeat this: {cause}"
            );
            let error = StoreError::new(cause.kind(), message).with_source(cause);
            scrubs.drain(..).for_each(|job| job.answer(Err(error.clone())));
        }
        self.serve(scrubs);
    }

    pub(crate) fn close(self, listing: Listing) {
        match self.database.identity.check() {
            Ok(()) => self.scrubber.finish(&self.connection, self.database.busy_timeout),
            Err(_) => disown(&self.connection),
        }
        // First, because closing may remove the log, which must not pass for its loss.
        drop(listing);
        drop(self.connection);
    }

    /// Only between transactions. `NORMAL` still syncs around a checkpoint, so a power cut can lose
    /// the commits since the last synced one, and cannot harm the file.
    fn set_syncing(&mut self, is_on: bool) -> Result<(), Failure> {
        if self.is_syncing != is_on {
            // Not cached: it takes effect when it is prepared.
            let level = if is_on { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level)?;
            self.is_syncing = is_on;
        }
        Ok(())
    }

    fn serve(&mut self, batch: Vec<Job>) {
        if batch.is_empty() {
            return;
        }
        let failure = match self.commit(&batch) {
            Ok(outcomes) => {
                return batch
                    .into_iter()
                    .zip(outcomes)
                    .for_each(|(job, outcome)| job.answer(outcome));
            }
            Err(failure) => failure,
        };
        self.known = Known::default();
        if !self.connection.is_autocommit() {
            let _ = run(&self.connection, "ROLLBACK");
        }
        // One large result on a nearly full disk must not fail its neighbours.
        let tries_each_alone = batch.len() > 1 && !failure.is_busy();
        let error = failure.explain(&self.database.path);
        for job in batch {
            if tries_each_alone {
                self.serve(vec![Job { is_in_doubt: error.may_have_committed(), ..job }]);
            } else {
                job.answer(Err(error.clone()));
            }
        }
    }

    fn commit(&mut self, batch: &[Job]) -> Result<Vec<Outcome>, Failure> {
        let needs_sync = batch.iter().any(|job| job.command.needs_sync());
        while_busy(self.database.busy_timeout, || {
            let begun = self
                .set_syncing(needs_sync)
                .and_then(|()| run(&self.connection, "BEGIN IMMEDIATE"));
            // After any wait for the lock, and ahead of an error that a lost file would explain.
            self.database.identity.check().and(begun)
        })?;
        let Self { connection, database, known, .. } = self;
        if needs_sync {
            // It only saves time, and the commit reports a disk that is full.
            let _ = log_room::make(&database.identity.location.beside(LOG));
        }
        known.refresh(connection)?;
        let (snapshot, mut outcomes) = (Snapshot::of(connection)?, Vec::with_capacity(batch.len()));
        let mut rows = Rows::new(snapshot, &database.path, database.clock.now(), known);
        for job in batch {
            rows.now = database.clock.now();
            outcomes.push(match job.command.decide(&mut rows) {
                Ok(decision) => Ok(rows.carry_out(decision)?),
                // Some failed reads roll the transaction back, with the writes of the jobs before.
                Err(error) if connection.is_autocommit() => return Err(error.into()),
                Err(error) => Err(error),
            });
        }
        rows.finish()?;
        // A commit counts only if it is where others will look. If it is not, it may still be read:
        // a moved file can be put back.
        run(connection, "COMMIT")
            .and_then(|()| database.identity.check())
            .map_err(|failure| failure.explain(&database.path).after_commit_began())?;
        Ok(outcomes)
    }
}
