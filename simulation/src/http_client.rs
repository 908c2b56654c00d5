//! A client of the stateless HTTP host, whose routes only translate to and from `detached`.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, select};
use idem::{Class, Error, KeyId, Ledger, Once, Origin, Receipt, Record, Verdict};
use idem_core::adapter::{Policy, Roles};
use idem_core::detached::{self, ClaimId, Lease, Recalled, Report};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use crate::answer::receipt_in;
use crate::fault::Fault;
use crate::host::{CONVERSATION, Memory};
use crate::provider::ToolError;
use crate::world::World;

/// How often the client sends one request before it does without the reply.
const TRIES: usize = 3;

type Finding = (ClaimId, KeyId, Verdict<Box<RawValue>>);

/// What the client says of a call.
pub struct Declaration {
    pub call_id: String,
    pub tool: &'static str,
    pub arguments: Box<RawValue>,
    pub roles: Roles,
    pub once: Option<Once>,
    pub again: Option<String>,
    pub policy: Policy,
    /// The ids and arguments of the step's calls.
    pub step: Vec<(String, Box<RawValue>)>,
    /// The call undoes or can be undone, so the turn cannot go on without the answer to its settle.
    pub needs_rounds: bool,
}

/// The code that runs in the client.
pub trait ClientTool {
    async fn run(&self, record: &Record) -> Result<usize, ToolError>;
    async fn verify(&self, record: &Record) -> Result<Verdict<usize>, ToolError>;
    fn classify(&self, error: &ToolError) -> Class;
}

pub struct Ended {
    pub result: Result<usize, ToolError>,
    pub receipt: Option<Receipt>,
    /// The record as it was claimed, if the tool ran.
    pub claimed: Option<Arc<Record>>,
    /// What the answer adds to `seen`, once the model has read it.
    pub news: Recalled,
}

pub struct Client {
    world: Arc<World>,
    ledger: Ledger,
    turn: String,
    pub seen: Recalled,
    /// Present if it sends stamps in place of `seen` and receipts.
    pub stamps: Option<Vec<String>>,
}

impl Client {
    pub fn new(world: &Arc<World>, ledger: Ledger, turn: &str, memory: Memory) -> Self {
        let seen = if let Memory::Seen(seen) = memory { seen } else { Recalled::default() };
        Self { world: Arc::clone(world), ledger, turn: turn.to_owned(), seen, stamps: None }
    }

    pub async fn acknowledge(&mut self, news: Vec<Recalled>) {
        let mut outcomes = Vec::new();
        for more in news.into_iter().filter(|_| self.stamps.is_none()) {
            self.seen.results.extend(more.results);
            self.seen.holds.extend(more.holds);
            self.seen.doubts.extend(more.doubts);
            for (key, progress) in more.rounds {
                let known = self.seen.rounds.entry(key).or_default();
                *known = known.and(progress);
            }
            outcomes.extend(more.outcomes);
        }
        if !outcomes.is_empty() {
            self.send(|| detached::acknowledge(&self.ledger, outcomes.clone())).await;
        }
    }

    pub async fn make(&self, call: &Declaration, tool: &impl ClientTool) -> Ended {
        let mut finding = None;
        loop {
            let claim = format!("00000000-0000-4000-8000-{:012x}", self.world.pick(0..1 << 48));
            let claim = serde_json::from_value(json!(claim)).unwrap();
            finding = match self.send(|| self.begin(claim, call, finding.as_ref())).await {
                None => {
                    let (result, news) = (Err(ToolError::NoReply), Recalled::default());
                    return Ended { result, receipt: None, claimed: None, news };
                }
                Some(detached::Answer::Run(lease)) => {
                    return self.run(call, tool, claim, lease).await;
                }
                Some(detached::Answer::Ended(_, receipt, news)) => {
                    let result = match receipt.error.clone() {
                        Some(error) => Err(error.into()),
                        None => Ok(receipt.record.as_deref().and_then(receipt_in).unwrap()),
                    };
                    return Ended { result, receipt: Some(*receipt), claimed: None, news };
                }
                Some(detached::Answer::Verify(lease)) => {
                    let verdict = tool.verify(&lease.record).await.unwrap_or(Verdict::CannotTell);
                    Some((claim, lease.key, verdict.try_map(|it| to_raw_value(&it)).unwrap()))
                }
                Some(detached::Answer::Spent) => None,
            };
        }
    }

    /// Repeats a request, unchanged, until a reply comes that is not a 503.
    async fn send<T, F: Future<Output = Result<T, Error>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Option<T> {
        for _ in 0..TRIES {
            match request().await {
                Ok(reply) if !self.world.strikes(Fault::LostHostReply) => return Some(reply),
                Ok(_) | Err(Error::Store(_)) => self.world.pause(100..15_000).await,
                Err(error) => self.world.require(false, || format!("the host refused: {error}")),
            }
        }
        None
    }

    async fn begin(
        &self,
        claim: ClaimId,
        call: &Declaration,
        finding: Option<&Finding>,
    ) -> Result<detached::Answer, Error> {
        let verdict = finding.map(|(asker, _, verdict)| match verdict {
            Verdict::Happened(result) => (*asker, Verdict::Happened(Some(&**result))),
            Verdict::DidNot => (*asker, Verdict::DidNot),
            Verdict::Rejected => (*asker, Verdict::Rejected),
            Verdict::Partly(partial) => (*asker, Verdict::Partly(partial.clone())),
            _ => (*asker, Verdict::CannotTell),
        });
        let request = detached::Request {
            claim,
            tool: call.tool,
            arguments: &call.arguments,
            roles: call.roles.clone(),
            business_key: None,
            once: call.once,
            again: call.again.clone(),
            origin: self.origin(call),
            policy: call.policy.clone(),
            seen: self.seen.clone(),
            stamps: self.stamps.as_deref(),
            step: call.step.iter().map(|(id, arguments)| (&**id, &**arguments)).collect(),
            verdict,
            verdict_on: finding.map(|(_, key, _)| *key),
            verifies_others: call.policy.verify,
        };
        detached::begin(&self.ledger, request, || true).await
    }

    async fn run(
        &self,
        call: &Declaration,
        tool: &impl ClientTool,
        claim: ClaimId,
        Lease { key, record, length, stamp, stamp_if_done, .. }: Lease,
    ) -> Ended {
        let renewals = async {
            loop {
                tokio::time::sleep(length / 3).await;
                // The request has left, so a client that has lost its claim can only report the end.
                let _ = detached::renew(&self.ledger, key, claim).await;
            }
        };
        let Either::Left((result, _)) = select(pin!(tool.run(&record)), pin!(renewals)).await;
        let value = result.as_ref().ok().map(|receipt| to_raw_value(receipt).unwrap());
        let report = || match &result {
            Ok(_) => Report::Done(value.as_deref()),
            Err(error) => Report::Error(tool.classify(error), "it failed"),
        };
        let settle = || {
            let origin = (self.origin(call), stamp.as_ref().map(ToString::to_string));
            detached::settle(&self.ledger, (key, claim), origin, (report(), None), true)
        };
        let mut settled = self.send(settle).await;
        while settled.is_none() && call.needs_rounds {
            settled = self.send(settle).await;
        }
        let (receipt, news) = settled.flatten().map(|it| (it.receipt, it.seen)).unzip();
        let unsettled = Recalled {
            stamp: if result.is_ok() { stamp_if_done } else { stamp },
            ..Recalled::default()
        };
        Ended { result, receipt, claimed: Some(record), news: news.unwrap_or(unsettled) }
    }

    fn origin(&self, call: &Declaration) -> Origin {
        let mut origin = Origin::default();
        origin.conversation = Some(CONVERSATION.to_owned());
        (origin.turn, origin.call_id) = (Some(self.turn.clone()), Some(call.call_id.clone()));
        origin
    }
}
