//! One guarded call, from its key to its reply.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use idem_core::adapter::{self, Claim, Next, Policy, Timer};
use idem_core::{Error, Key, Ledger, Record};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tracing::Instrument as _;

use super::approval::{self, Decision};
use super::arguments::Arguments;
use super::hold::with_evidence;
use super::result::{self, Object};
use super::running::{Running, Task};
use super::spent::SpentKeys;
use super::verify::verify;
use super::{Answer, Delivery, Outgoing, Peers, Response, Shape};
use crate::config::Contract;

/// How often a call that waits for another tells its client so, which keeps that from timing out.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// How long a read tool gets to say whether a run happened.
const LOOKUP_TIME: Duration = Duration::from_secs(30);

/// A write that has been opened and has yet to run.
#[must_use]
pub struct Call {
    pub(super) ledger: Ledger,
    pub(super) contract: Contract,
    pub(super) id: String,
    pub(super) key: Key,
    /// The key that release 0.1 made of the same request, if that is another.
    pub(super) former_key: Option<Key>,
    pub(super) policy: Policy,
    pub(super) arguments: Arguments,
    pub(super) meta: Object,
    /// Present if the request answers a question about approval.
    pub(super) decision: Option<Decision>,
    pub(super) delivery: Delivery,
    pub(super) spent_keys: Arc<SpentKeys>,
}

/// What a call ends with.
#[must_use]
pub struct Reply {
    /// To be sent to the client, unless it has cancelled.
    pub response: Response,
    /// Present if the response is a task's handle. Report delivery for the task's result, and not
    /// for this.
    pub task: Option<Task>,
}

impl Call {
    /// Where the host reports what became of the reply. A cancellation can be reported at any time.
    pub fn delivery(&self) -> Delivery {
        self.delivery.clone()
    }

    /// Answers from the ledger, or else through `send`. Once the tool's `timeout` has passed, the
    /// future that `send` gave is dropped. Dropping this one leaves a call that was sent in doubt.
    pub async fn run<F>(self, peers: &impl Peers, send: impl FnOnce(Outgoing) -> F) -> Reply
    where
        F: Future<Output = Answer>,
    {
        let span = adapter::request_span(self.meta.read::<String>("traceparent").as_deref());
        let answered = async {
            let Reply { response, task } = match self.with_heartbeat(peers, self.claim(peers)).await
            {
                Ok(claim) => self.run_claimed(claim, send).await,
                Err(response) => Reply { response, task: None },
            };
            Reply {
                response: with_evidence(response, &self.contract, (&self.delivery, &self.id)).await,
                task,
            }
        };
        answered.instrument(span).await
    }

    /// The right to send the call, or what its client gets instead.
    async fn claim(&self, peers: &impl Peers) -> Result<Claim, Response> {
        let key = match self.former_key.clone() {
            Some(former) => self.delivery.key_on_record(self.key.clone(), former).await,
            None => Ok(self.key.clone()),
        };
        let begin = || {
            let begin = adapter::begin::<Box<RawValue>>(None, key.clone(), self.policy.clone());
            self.delivery.step().call(&self.id, begin)
        };
        let (mut next, mut may_ask) = (begin().await, self.contract.asks_client());
        loop {
            next = match next {
                Next::Run(claim) => return Ok(claim),
                Next::Replay(stored, receipt) => return Err(result::replay(&stored, &receipt)),
                Next::Refuse(error, receipt) => {
                    if let Error::AwaitingApproval(record) = &error
                        && std::mem::take(&mut may_ask)
                        && self.is_decided(record, peers).await?
                    {
                        begin().await
                    } else {
                        return Err(result::refusal(&error, receipt.as_ref()));
                    }
                }
                Next::Verify(inquiry) => {
                    let asked = async {
                        Some(verify(self.contract.lookup()?, inquiry.first(), peers).await)
                    };
                    let verdict =
                        Timer::start(&self.ledger).within(LOOKUP_TIME, asked).await.flatten();
                    let verdict =
                        verdict.unwrap_or_else(|| Err("the read tool did not answer".to_owned()));
                    inquiry.answer(verdict).next().await
                }
            };
        }
    }

    /// Whether the client's user has approved or denied `record`. The error is the question, for a client
    /// that takes it as a result.
    async fn is_decided(&self, record: &Record, peers: &impl Peers) -> Result<bool, Response> {
        if let Some(decision) = self.decision.as_ref().filter(|it| it.is_about(record)) {
            return Ok(decision.record(&self.ledger, record).await);
        }
        let Some(question) = approval::question(self.contract.tool(), record) else {
            return Ok(false);
        };
        match self.meta.read::<Value>("io.modelcontextprotocol/clientCapabilities") {
            Some(offered) if approval::offers_forms(&offered) => {
                Err(approval::input_required(question, record))
            }
            Some(_) => Ok(false),
            None => match Timer::start(&self.ledger)
                .within(self.timeout(), peers.elicit(question))
                .await
            {
                Some(Some(answer)) => {
                    Ok(Decision::on(record, answer).record(&self.ledger, record).await)
                }
                _ => Ok(false),
            },
        }
    }

    async fn with_heartbeat<T>(&self, peers: &impl Peers, work: impl Future<Output = T>) -> T {
        let Some(token) = self.meta.read::<Value>("progressToken") else { return work.await };
        let (mut work, timer, mut beats) = (pin!(work), Timer::start(&self.ledger), 0_u32);
        loop {
            if let Some(output) = timer.within(HEARTBEAT, &mut work).await {
                return output;
            }
            beats += 1;
            // It must rise, and stay under the server's own in case the call goes on to run.
            let progress = f64::from(beats) / 1e6;
            let message = "Waiting to learn whether this call should run";
            peers
                .progress(json!({"progressToken": token, "progress": progress, "message": message}))
                .await;
        }
    }

    async fn run_claimed<F>(&self, claim: Claim, send: impl FnOnce(Outgoing) -> F) -> Reply
    where
        F: Future<Output = Answer>,
    {
        let current = claim.current();
        let keyed =
            |_| self.meta.clone().with("idem/provider_key", current.provider_key()).finish();
        let outgoing = Outgoing {
            arguments: self.arguments.to_send(current),
            meta: self.policy.provider_dedupes.map(keyed),
            drops_input: self.decision.is_some(),
        };
        let (sent, timeout) = (claim.scope(async { send(outgoing).await }), self.timeout());
        let answer = Timer::start(&self.ledger).within(timeout, sent).await.unwrap_or_else(|| {
            let timeout = humantime::format_duration(timeout);
            Answer::Lost(format!("the server did not answer within {timeout}"))
        });
        if matches!(&answer, Answer::Result(result) if matches!(Shape::of(result), Shape::Success | Shape::Task))
        {
            self.arguments.given_key().inspect(|key| self.spent_keys.add(key));
        }
        let running = Running::new(claim, &self.contract, &self.delivery);
        match answer {
            Answer::Result(handle) if Shape::of(&handle) == Shape::Task => Reply {
                response: Response::Result(handle),
                task: Some(Task::new(running, timeout)),
            },
            answer => Reply { response: running.settle(answer).await, task: None },
        }
    }

    fn timeout(&self) -> Duration {
        adapter::timeout_of(&self.ledger, &self.policy)
    }
}
