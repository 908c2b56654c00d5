//! Gathers concurrent commands into batches, and tries each batch until its guess is right.

use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::store::{Authority, Command, Reply, StoreError, StoreErrorKind};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::commit::{Verdict, commit, look_up};
use crate::guess::{Guess, Snapshot};
use crate::plan::Plan;
use crate::server::Server;
use crate::table::{Read, Table};

/// At four locks a command, this stays well inside the server's default lock table.
const MAX_BATCH: usize = 64;
/// After this many wrong guesses a batch is split, so that one contended key holds up no other.
const ROUNDS_TOGETHER: u32 = 3;
/// How far a decision's time may be behind the database's. It doubles if the link is slower.
const LAG_ALLOWED: Duration = Duration::from_secs(1);
/// How long a call waits for a lane before it is looked up, in case it is a replay.
const PATIENCE: Duration = Duration::from_millis(50);

type Outcome = Result<Reply, StoreError>;

pub(crate) struct Job {
    command: Command,
    reply: oneshot::Sender<Outcome>,
    queued_at: Instant,
    may_be_replay: bool,
    /// Set once a try has lost its connection: until when that request could still be accepted.
    in_doubt_until: Option<Instant>,
}

impl Job {
    pub(crate) fn new(command: Command) -> (Self, oneshot::Receiver<Outcome>) {
        let (reply, outcome) = oneshot::channel();
        let (queued_at, may_be_replay) = (Instant::now(), command.may_only_read());
        (Self { command, reply, queued_at, may_be_replay, in_doubt_until: None }, outcome)
    }

    fn answer(self, outcome: Outcome) {
        match (outcome, self.in_doubt_until) {
            // The caller will give its claim back, and that must not overtake the claim itself.
            (Err(error), Some(until)) => drop(tokio::spawn(async move {
                tokio::time::sleep_until(until.into()).await;
                let _ = self.reply.send(Err(error.after_commit_began()));
            })),
            (outcome, _) => drop(self.reply.send(outcome)),
        }
    }
}

/// Serves `queue` until it closes. `requeue` leads back into it.
pub(crate) async fn serve(
    server: Arc<Server>,
    mut queue: mpsc::UnboundedReceiver<Job>,
    requeue: mpsc::WeakUnboundedSender<Job>,
) {
    // One connection is left for queries and look-ups.
    let lanes = u32::try_from(server.connections - 1).unwrap_or(u32::MAX);
    let free = Arc::new(Semaphore::new(lanes as usize));
    let mut waiting = Vec::new();
    while !waiting.is_empty() || queue.recv_many(&mut waiting, MAX_BATCH).await > 0 {
        let lane = tokio::time::timeout(PATIENCE, Arc::clone(&free).acquire_owned()).await;
        waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        // A queue behind a silent server must not make each caller wait for all those before.
        let now = Instant::now();
        for job in waiting.extract_if(.., |job| now - job.queued_at > server.timeout) {
            job.answer(Err(server.too_slow()));
        }
        let server = Arc::clone(&server);
        if let Ok(lane) = lane {
            let jobs = waiting.drain(..waiting.len().min(MAX_BATCH)).collect();
            tokio::spawn(async move {
                run_all(&server, jobs).await;
                drop(lane);
            });
        } else if let Some(requeue) = requeue.upgrade() {
            let jobs = waiting.extract_if(.., |job| job.may_be_replay).take(MAX_BATCH).collect();
            tokio::spawn(async move {
                for job in answer_replays(&server, jobs).await {
                    let _ = requeue.send(Job { may_be_replay: false, ..job });
                }
            });
        }
    }
    let _ = free.acquire_many(lanes).await;
}

/// Answers the jobs that their own records settle, without a lane or a lock. Returns the others.
async fn answer_replays(server: &Server, mut jobs: Vec<Job>) -> Vec<Job> {
    let mut snapshot = Snapshot::default();
    // A second look fetches the large results that the first has shown to be needed.
    for is_first in [true, false] {
        let (plan, _) = decide(server, &snapshot, &jobs);
        if jobs.is_empty() || !(is_first || plan.lacks_payloads) {
            break;
        }
        let keys = plan.assumed.keys().filter_map(|read| match read {
            Read::Key(key) => Some(*key),
            _ => None,
        });
        let (keys, wholly) = (Vec::from_iter(keys), Vec::from_iter(plan.wanted_payloads));
        let Ok(found) = look_up(server, &keys, &wholly, Duration::ZERO).await else { break };
        snapshot = found;
        jobs = answer_readers(server, &snapshot, jobs);
    }
    jobs
}

async fn run_all(server: &Server, mut jobs: Vec<Job>) {
    let mut alone: Vec<_> =
        jobs.extract_if(.., |job| job.command.authority() != Authority::Agent).collect();
    let mut last_start = Instant::now();
    alone.extend(run(server, jobs).await);
    for job in alone {
        // If the server has fallen silent, each would sit out a timeout of its own.
        if last_start.elapsed() > server.timeout {
            job.answer(Err(server.too_slow()));
        } else {
            last_start = Instant::now();
            run(server, vec![job]).await;
        }
    }
}

/// Answers `jobs`. Returns those that should be tried alone, which is never the only one.
async fn run(server: &Server, mut jobs: Vec<Job>) -> Vec<Job> {
    let (mut snapshot, mut lag_allowed, started) =
        (Snapshot::default(), LAG_ALLOWED, Instant::now());
    let mut has_reconnected = false;
    for round in 0.. {
        if jobs.is_empty() || (round >= ROUNDS_TOGETHER && jobs.len() > 1) {
            break;
        }
        if round > ROUNDS_TOGETHER {
            if started.elapsed() > server.timeout {
                return fail(jobs, &server.too_slow());
            }
            tokio::time::sleep(Duration::from_micros(fastrand::u64(
                ..500 * u64::from(round.min(20)),
            )))
            .await;
        }
        let (plan, outcomes) = decide(server, &snapshot, &jobs);
        if plan.deletes() && jobs.len() > 1 {
            break;
        }
        let mut accepted_until = Instant::now();
        snapshot = match commit(server, &plan, lag_allowed, &mut accepted_until).await {
            Ok(Verdict::Committed) => {
                server.recent.lock().remember(&plan);
                jobs.into_iter().zip(outcomes).for_each(|(job, outcome)| job.answer(outcome));
                return Vec::new();
            }
            Ok(Verdict::Stale(snapshot)) => snapshot,
            Ok(Verdict::Late(snapshot)) => {
                lag_allowed = server.timeout.min(lag_allowed * 2).max(LAG_ALLOWED);
                snapshot
            }
            // Every command is safe to apply twice: if it did commit, it now finds its own token.
            Err(error) if error.may_have_committed() => {
                jobs.iter_mut().for_each(|job| {
                    job.in_doubt_until = job.in_doubt_until.max(Some(accepted_until))
                });
                if std::mem::replace(&mut has_reconnected, true)
                    || started.elapsed() > server.timeout
                {
                    return fail(jobs, &error);
                }
                Snapshot::default()
            }
            Err(error) if jobs.len() > 1 && may_be_about_one_record(&error) => break,
            Err(error) => return fail(jobs, &error),
        };
        server.recent.lock().learn(&snapshot);
        jobs = answer_readers(server, &snapshot, jobs);
    }
    jobs
}

fn may_be_about_one_record(error: &StoreError) -> bool {
    matches!(error.kind(), StoreErrorKind::Corrupt | StoreErrorKind::Incompatible)
}

fn fail(jobs: Vec<Job>, error: &StoreError) -> Vec<Job> {
    jobs.into_iter().for_each(|job| job.answer(Err(error.clone())));
    Vec::new()
}

/// Even a refusal rests on the guess, so no outcome counts until the plan is confirmed.
fn decide(server: &Server, snapshot: &Snapshot, jobs: &[Job]) -> (Plan, Vec<Outcome>) {
    let recent = server.recent.lock();
    let mut guess = Guess::new(snapshot, &recent.table, server.now());
    let decide = |job: &Job| {
        let decision = job.command.decide(&mut guess)?;
        guess.plan.write(decision.writes)?;
        decision.counts.into_iter().for_each(|count| guess.plan.counts.add(count));
        Ok(decision.reply)
    };
    let outcomes = jobs.iter().map(decide).collect();
    guess.plan.needs_sync = jobs.iter().any(|job| job.command.needs_sync());
    (guess.plan, outcomes)
}

/// Answers the jobs that, on what the database has just said, write nothing. Returns the others.
fn answer_readers(server: &Server, snapshot: &Snapshot, jobs: Vec<Job>) -> Vec<Job> {
    let (nothing, now) = (Table::default(), server.now());
    let still_open = |job: Job| {
        // What a sweep finds depends on the time at which it looked.
        if job.command.authority() == Authority::Owner {
            return Some(job);
        }
        let mut guess = Guess::new(snapshot, &nothing, now);
        let decision = job.command.decide(&mut guess);
        if !guess.is_certain || decision.as_ref().is_ok_and(|decision| !decision.writes.is_empty())
        {
            return Some(job);
        }
        job.answer(decision.map(|decision| decision.reply));
        None
    };
    jobs.into_iter().filter_map(still_open).collect()
}
