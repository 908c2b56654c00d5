//! Gathers concurrent commands into batches, and sends each until it is answered or expires.
//!
//! A caller that is unsure of its claim gives it back, and that must not overtake the claim itself,
//! which could still be on its way. So the server refuses a batch that has expired, and such a
//! caller is told of its failure no sooner than that.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use idem_core::store::wire::{Answers, Batch, FORMAT, MAX_COMMANDS, Outcome};
use idem_core::store::{Command, Reply, StoreError};
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::failure::{garbled, is_too_large, unavailable, unencodable};
use crate::server::{COMMANDS, Server, Tries};

/// One batch is committed while the next is gathered and sent. More would only make them smaller.
const LANES: usize = 2;
/// After this long a batch goes without a lane, so that a slow request holds up no other.
const PATIENCE: Duration = Duration::from_millis(20);
/// A command that is larger travels alone.
const MAX_BYTES: usize = 1 << 20;
/// The time that each [`MAX_BYTES`] adds to the timeout.
const SENDING_TIME: Duration = Duration::from_secs(2);

type Answer = Result<Reply, StoreError>;

pub(crate) struct Job {
    command: Box<RawValue>,
    may_be_claim: bool,
    reply: oneshot::Sender<Answer>,
}

impl Job {
    pub(crate) fn new(command: &Command) -> Result<(Self, oneshot::Receiver<Answer>), StoreError> {
        let may_be_claim = command.may_only_read();
        let command = serde_json::value::to_raw_value(command).map_err(unencodable)?;
        let (reply, answer) = oneshot::channel();
        Ok((Self { command, may_be_claim, reply }, answer))
    }

    fn bytes(&self) -> usize {
        self.command.get().len()
    }
}

/// Serves `queue` until it closes.
pub(crate) async fn serve(server: Arc<Server>, mut queue: mpsc::UnboundedReceiver<Job>) {
    let lanes = Arc::new(Semaphore::new(LANES));
    let (mut waiting, mut sending) = (VecDeque::new(), JoinSet::new());
    while let Some(first) = queue.recv().await {
        let mut lane = timeout(PATIENCE, Arc::clone(&lanes).acquire_owned()).await.ok();
        waiting.push_back(first);
        waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        while !waiting.is_empty() {
            let (server, jobs, lane) = (Arc::clone(&server), next_batch(&mut waiting), lane.take());
            sending.spawn(async move { (run(server, jobs).await, lane).0 });
        }
        while sending.try_join_next().is_some() {}
    }
    while sending.join_next().await.is_some() {}
}

fn next_batch(waiting: &mut VecDeque<Job>) -> Vec<Job> {
    let mut bytes = 0;
    let fitting = waiting.iter().take(MAX_COMMANDS).take_while(|job| {
        bytes += job.bytes();
        bytes <= MAX_BYTES
    });
    let count = fitting.count().max(1);
    waiting.drain(..count).collect()
}

async fn run(server: Arc<Server>, jobs: Vec<Job>) {
    let size = u32::try_from(jobs.iter().map(Job::bytes).sum::<usize>() / MAX_BYTES);
    let span = server.timeout + SENDING_TIME * size.unwrap_or_default();
    deliver(Delivery { server, span, expiry: Instant::now() + span, is_unsure: false }, jobs).await;
}

/// Halving finds a command that is too large in a few requests. Both halves keep the batch's expiry,
/// and its doubt about earlier tries.
fn deliver_halves(
    delivery: Delivery,
    mut jobs: Vec<Job>,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(async move {
        let mut halves = JoinSet::new();
        let second = jobs.split_off(jobs.len() / 2);
        halves.spawn(deliver(delivery.clone(), jobs));
        halves.spawn(deliver(delivery, second));
        while halves.join_next().await.is_some() {}
    })
}

async fn deliver(mut delivery: Delivery, jobs: Vec<Job>) {
    let answers: Vec<Answer> = match delivery.send(&jobs).await {
        Ok(outcomes) => outcomes.into_iter().map(Into::into).collect(),
        Err(error) if is_too_large(&error) && jobs.len() > 1 => {
            return deliver_halves(delivery, jobs).await;
        }
        Err(error) => vec![Err(error); jobs.len()],
    };
    let mut unsure_claims = Vec::new();
    for (job, answer) in jobs.into_iter().zip(answers) {
        match answer {
            // A try that is still on its way would be refused as well.
            Err(error) if delivery.is_unsure && job.may_be_claim && error.refusal().is_none() => {
                unsure_claims.push((job, error))
            }
            Err(error) if delivery.is_unsure => {
                drop(job.reply.send(Err(error.after_commit_began())));
            }
            answer => drop(job.reply.send(answer)),
        }
    }
    for (job, error) in unsure_claims {
        sleep_until(delivery.expiry).await;
        let _ = job.reply.send(Err(error.after_commit_began()));
    }
}

#[derive(Clone)]
struct Delivery {
    server: Arc<Server>,
    span: Duration,
    expiry: Instant,
    /// Whether a try that got no answer may have been applied, or may yet be.
    is_unsure: bool,
}

impl Delivery {
    async fn send(&mut self, jobs: &[Job]) -> Result<Vec<Outcome<Reply>>, StoreError> {
        let commands: Vec<_> = jobs.iter().map(|job| &*job.command).collect();
        let has_claim = jobs.iter().any(|job| job.may_be_claim);
        let mut tries = Tries::until(self.expiry);
        loop {
            let error = match self.try_once(&commands).await {
                Ok(outcomes) => return Ok(outcomes),
                Err(error) if is_too_large(&error) => return Err(error),
                Err(error) => error,
            };
            // An unsure claim has to wait for the expiry anyway, so it keeps trying until then.
            let goes_on = tries.are_quick(&error) || (self.is_unsure && has_claim);
            if !(goes_on && tries.pause().await) {
                return Err(error);
            }
        }
    }

    async fn try_once(
        &mut self,
        commands: &[&RawValue],
    ) -> Result<Vec<Outcome<Reply>>, StoreError> {
        let server = &self.server;
        let expires_at = server.time_by(self.expiry);
        let batch = Batch { format: FORMAT, expires_at, commands };
        let body = serde_json::to_vec(&batch).map_err(unencodable)?;
        // Half, so that a request that vanishes without a word leaves time for another.
        let answers = server.post(COMMANDS, body, self.span / 2).await;
        // A batch that is sent only to learn the time cannot be applied.
        let is_live = expires_at.millis() > 0;
        let Answers { now, outcomes } =
            answers.inspect_err(|error| self.is_unsure |= is_live && error.may_have_committed())?;
        server.heard_the_time(now);
        match outcomes {
            Some(outcomes) if outcomes.len() == commands.len() => Ok(outcomes),
            Some(_) => {
                self.is_unsure = true;
                Err(garbled(&server.name))
            }
            None => Err(unavailable(&server.name, "got a request too late; raise the timeout")),
        }
    }
}
