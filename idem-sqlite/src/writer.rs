//! The one thread that writes. Commands that arrive during a sync share the next one.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use idem_core::store::{Command, Reply, StoreError, StoreFuture};
use parking_lot::Mutex;
use rusqlite::Connection;

use crate::failure::{Failure, no_thread};
use crate::known::Known;
use crate::scrub::PATIENCE;
use crate::session::{Job, Session};
use crate::{Database, Snapshot};

/// Bounds how long the write lock is kept from other processes.
const MAX_BATCH: usize = 256;

/// About what it costs to put a thread to sleep and wake it.
const LINGER: Duration = Duration::from_micros(100);

/// Empty once the thread has closed it.
type Shared = Arc<Mutex<Option<Session>>>;

pub(crate) struct Writer {
    session: Shared,
    thread: Option<(mpsc::Sender<Job>, JoinHandle<()>)>,
}

impl Writer {
    pub(crate) fn start(
        connection: Connection,
        database: Arc<Database>,
    ) -> Result<Self, StoreError> {
        let ((jobs, queue), listing) = (mpsc::channel(), database.identity.list());
        let session = Arc::new(Mutex::new(Some(Session::new(connection, database))));
        let shared = Arc::clone(&session);
        let work = move || {
            work_off(&queue, &shared);
            if let Some(session) = shared.lock().take() {
                session.close(listing);
            }
        };
        let thread =
            thread::Builder::new().name("idem-sqlite".to_owned()).spawn(work).map_err(no_thread)?;
        Ok(Self { session, thread: Some((jobs, thread)) })
    }

    pub(crate) fn submit(&self, command: Command) -> StoreFuture<Reply> {
        let (job, outcome) = Job::new(command);
        if let Some((jobs, _)) = &self.thread {
            // If the thread is gone, the job is dropped and `outcome` says so.
            let _ = jobs.send(job);
        }
        Box::pin(async { outcome.await.map_err(|error| no_thread(error).after_commit_began())? })
    }

    /// As [`Session::read`], on the caller's thread. `None` if that would mean waiting.
    pub(crate) fn read_if_idle<T>(
        &self,
        read: impl FnOnce(Snapshot<'_>, &mut Known) -> Result<T, Failure>,
    ) -> Option<Result<T, Failure>> {
        Some(self.session.try_lock()?.as_mut()?.read(read))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.thread.take() {
            drop(jobs);
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

/// Serves `queue` until it closes.
fn work_off(queue: &mpsc::Receiver<Job>, session: &Shared) {
    let mut has_other_work = false;
    loop {
        let first = match next_job(queue, has_other_work) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        if let Some(session) = session.lock().as_mut() {
            session.work(first.into_iter().chain(queue.try_iter()).take(MAX_BATCH));
            has_other_work = session.has_work();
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
