//! The one thread that writes. Commands that arrive during a sync share the next one.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use idem_core::store::{Command, Reply, StoreError, StoreFuture};
use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::failure::{Failure, no_thread};
use crate::file::{disown, while_busy};
use crate::rows::{Rows, run};
use crate::scrub::{PATIENCE, Scrubber};
use crate::{Database, Snapshot};

/// Bounds how long the write lock is kept from other processes.
const MAX_BATCH: usize = 256;

/// About what it costs to put a thread to sleep and wake it.
const LINGER: Duration = Duration::from_micros(100);

type Outcome = Result<Reply, StoreError>;

struct Job {
    command: Command,
    reply: oneshot::Sender<Outcome>,
    /// Whether an earlier try failed in its commit, and so may have landed.
    is_in_doubt: bool,
}

impl Job {
    fn answer(self, outcome: Outcome) {
        let mark =
            |error: StoreError| if self.is_in_doubt { error.after_commit_began() } else { error };
        let _ = self.reply.send(outcome.map_err(mark));
    }
}

/// Whether the connection's commits are synced. It is opened so that they are.
struct Syncing(Cell<bool>);

impl Syncing {
    /// Only between transactions. `NORMAL` still syncs around a checkpoint, so a power cut can lose
    /// the commits since the last synced one, and cannot harm the file.
    fn set(&self, connection: &Connection, is_on: bool) -> Result<(), Failure> {
        if self.0.get() != is_on {
            // Not cached: it takes effect when it is prepared.
            connection.pragma_update(None, "synchronous", if is_on { "FULL" } else { "NORMAL" })?;
            self.0.set(is_on);
        }
        Ok(())
    }
}

pub(crate) struct Writer(Option<(mpsc::Sender<Job>, JoinHandle<()>)>);

impl Writer {
    pub(crate) fn start(
        connection: Connection,
        database: Arc<Database>,
    ) -> Result<Self, StoreError> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let listing = database.identity.list();
        let work = move || {
            let scrubber = work_off(&queue, &connection, &database);
            match database.identity.check() {
                Ok(()) => scrubber.finish(&connection, database.busy_timeout),
                Err(_) => disown(&connection),
            }
            // First, because closing may remove the log, which must not pass for its loss.
            drop(listing);
            drop(connection);
        };
        let thread =
            thread::Builder::new().name("idem-sqlite".to_owned()).spawn(work).map_err(no_thread)?;
        Ok(Self(Some((jobs, thread))))
    }

    pub(crate) fn submit(&self, command: Command) -> StoreFuture<Reply> {
        let (reply, outcome) = oneshot::channel();
        if let Some((jobs, _)) = &self.0 {
            // If the thread is gone, the job is dropped and `outcome` says so.
            let _ = jobs.send(Job { command, reply, is_in_doubt: false });
        }
        Box::pin(async { outcome.await.map_err(|error| no_thread(error).after_commit_began())? })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.0.take() {
            drop(jobs);
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

/// Serves `queue` until it closes.
fn work_off(queue: &mpsc::Receiver<Job>, connection: &Connection, database: &Database) -> Scrubber {
    let (syncing, mut scrubber) = (Syncing(Cell::new(true)), Scrubber::default());
    loop {
        let first = match next_job(queue, scrubber.has_work()) {
            Err(RecvTimeoutError::Disconnected) => return scrubber,
            first => first.ok(),
        };
        let batch = first.into_iter().chain(queue.try_iter()).take(MAX_BATCH);
        let (mut scrubs, others): (Vec<_>, Vec<_>) = batch.partition(|job| job.command.scrubs());
        if !others.is_empty() {
            serve(connection, &syncing, database, others);
        }
        if scrubs.is_empty() && !scrubber.has_work() {
            continue;
        }
        let scrub = if scrubs.is_empty() { Scrubber::go_on } else { Scrubber::start };
        let ready = database.identity.check().and_then(|()| syncing.set(connection, true));
        if let Err(failure) =
            ready.and_then(|()| scrub(&mut scrubber, connection, database.busy_timeout))
        {
            let cause = failure.explain(&database.path);
            let message = format!(
                "the records are changed, and old copies may be left until you repeat this: {cause}"
            );
            let error = StoreError::new(cause.kind(), message).with_source(cause);
            scrubs.drain(..).for_each(|job| job.answer(Err(error.clone())));
        }
        if !scrubs.is_empty() {
            serve(connection, &syncing, database, scrubs);
        }
    }
}

/// A caller that has just been answered often writes again at once, so look before sleeping.
fn next_job(queue: &mpsc::Receiver<Job>, has_other_work: bool) -> Result<Job, RecvTimeoutError> {
    let started = Instant::now();
    while started.elapsed() < LINGER {
        if let Ok(job) = queue.try_recv() {
            return Ok(job);
        }
        thread::yield_now();
    }
    if has_other_work { queue.recv_timeout(PATIENCE) } else { Ok(queue.recv()?) }
}

fn serve(connection: &Connection, syncing: &Syncing, database: &Database, batch: Vec<Job>) {
    let failure = match commit(connection, syncing, database, &batch) {
        Ok(outcomes) => {
            return batch.into_iter().zip(outcomes).for_each(|(job, outcome)| job.answer(outcome));
        }
        Err(failure) => failure,
    };
    if !connection.is_autocommit() {
        let _ = run(connection, "ROLLBACK");
    }
    // One large result on a nearly full disk must not fail its neighbours.
    let tries_each_alone = batch.len() > 1 && !failure.is_busy();
    let error = failure.explain(&database.path);
    for job in batch {
        if tries_each_alone {
            serve(
                connection,
                syncing,
                database,
                vec![Job { is_in_doubt: error.may_have_committed(), ..job }],
            );
        } else {
            job.answer(Err(error.clone()));
        }
    }
}

fn commit(
    connection: &Connection,
    syncing: &Syncing,
    database: &Database,
    batch: &[Job],
) -> Result<Vec<Outcome>, Failure> {
    let needs_sync = batch.iter().any(|job| job.command.needs_sync());
    while_busy(database.busy_timeout, || {
        let begun =
            syncing.set(connection, needs_sync).and_then(|()| run(connection, "BEGIN IMMEDIATE"));
        // After any wait for the lock, and ahead of an error that a lost file would explain.
        database.identity.check().and(begun)
    })?;
    let snapshot = Snapshot::of(connection)?;
    let mut outcomes = Vec::with_capacity(batch.len());

    for job in batch {
        let mut rows = Rows::new(snapshot, &database.path, database.clock.now());
        let decision = job.command.decide(&mut rows);
        // Some failed reads roll the transaction back, with the writes of the jobs before.
        if let (Err(error), true) = (&decision, connection.is_autocommit()) {
            return Err(error.clone().into());
        }
        decision.iter().try_for_each(|decision| rows.carry_out(decision))?;
        outcomes.push(decision.map(|decision| decision.reply));
    }
    // A commit counts only if it is where others will look. If it is not, it may still be read:
    // a moved file can be put back.
    run(connection, "COMMIT")
        .and_then(|()| database.identity.check())
        .map_err(|failure| failure.explain(&database.path).after_commit_began())?;
    Ok(outcomes)
}
