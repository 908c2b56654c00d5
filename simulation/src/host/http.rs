//! A client of the stateless HTTP host, whose routes only translate to and from `detached`.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, LocalBoxFuture, join_all, select};
use idem::{Error, KeyId, Ledger, Origin, Verdict};
use idem_core::adapter::{Policy, Roles};
use idem_core::detached::{self, ClaimId, Lease, Recalled, Report};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::{Answers, CONVERSATION, Memory, Session};
use crate::answer::{Answer, receipt_in};
use crate::errand::Errand;
use crate::fault::Fault;
use crate::model::Request;
use crate::provider::ToolError;
use crate::tool::{DEDUPE_WINDOW, Keying, Tool};
use crate::world::World;

/// How often the client sends one request before it does without the reply.
const TRIES: usize = 3;

type Finding = (ClaimId, idem::KeyId, Verdict<Option<Box<RawValue>>>);

pub struct Client {
    world: Arc<World>,
    ledger: Ledger,
    turn: String,
    seen: Recalled,
    /// What the last answers add to `seen`, once the model has read them.
    unread: Vec<Recalled>,
}

impl Session for Client {
    fn call<'a>(&'a mut self, errand: &'a Arc<Errand>, requests: &'a [Request]) -> Answers<'a> {
        Box::pin(async move {
            let answers = join_all(requests.iter().map(|it| self.make(errand, it, requests))).await;
            let (answers, unread) = answers.into_iter().unzip();
            self.unread = unread;
            answers
        })
    }

    fn acknowledge(&mut self) -> LocalBoxFuture<'_, ()> {
        let mut outcomes = Vec::new();
        for more in self.unread.drain(..) {
            self.seen.results.extend(more.results);
            self.seen.holds.extend(more.holds);
            self.seen.doubts.extend(more.doubts);
            outcomes.extend(more.outcomes);
        }
        Box::pin(async move {
            if !outcomes.is_empty() {
                self.send(|| detached::acknowledge(&self.ledger, outcomes.clone())).await;
            }
        })
    }

    fn release(&mut self, key: KeyId) {
        self.seen.released.insert(key);
    }

    fn memory(&self) -> Memory {
        Memory::Seen(self.seen.clone())
    }
}

impl Client {
    pub fn new(world: &Arc<World>, ledger: Ledger, turn: &str, memory: Memory) -> Self {
        let seen = if let Memory::Seen(seen) = memory { seen } else { Recalled::default() };
        Self { world: Arc::clone(world), ledger, turn: turn.to_owned(), seen, unread: Vec::new() }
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

    async fn make(&self, errand: &Errand, call: &Request, step: &[Request]) -> (Answer, Recalled) {
        let mut finding = None;
        loop {
            let claim = format!("00000000-0000-4000-8000-{:012x}", self.world.pick(0..1 << 48));
            let claim = serde_json::from_value(json!(claim)).unwrap();
            let begin = || self.begin(errand.tool, claim, call, step, finding.as_ref());
            finding = match self.send(begin).await {
                None => return (Answer::of(Err(ToolError::NoReply), None), Recalled::default()),
                Some(detached::Answer::Run(lease)) => {
                    return self.run(errand, call, claim, lease).await;
                }
                Some(detached::Answer::Ended(receipt, seen)) => {
                    let result = match receipt.error.clone() {
                        Some(error) => Err(error.into()),
                        None => Ok(receipt.record.as_deref().and_then(receipt_in).unwrap()),
                    };
                    return (Answer::of(result, Some(&receipt)), seen);
                }
                Some(detached::Answer::Verify(lease)) => {
                    let verdict = match errand.verify(&lease.record.provider_key()).await {
                        Ok(Verdict::Happened(receipt)) => {
                            Verdict::Happened(to_raw_value(&receipt).ok())
                        }
                        Ok(Verdict::DidNot) => Verdict::DidNot,
                        _ => Verdict::CannotTell,
                    };
                    Some((claim, lease.key, verdict))
                }
                Some(detached::Answer::Spent) => None,
            };
        }
    }

    async fn begin(
        &self,
        tool: Tool,
        claim: ClaimId,
        call: &Request,
        step: &[Request],
        finding: Option<&Finding>,
    ) -> Result<detached::Answer, Error> {
        let arguments = |call: &Request| to_raw_value(&call.wording).unwrap();
        let (own, all) = (arguments(call), Vec::from_iter(step.iter().map(arguments)));
        let (mut roles, mut policy) = (Roles::default(), Policy::default());
        roles.key.extend((tool.keying == Keying::Business).then(|| "order".to_owned()));
        roles.ignore.extend(tool.ignores_memo.then(|| "memo".to_owned()));
        (policy.verify, policy.on_unknown, policy.replan) =
            (tool.verifies, tool.on_unknown, tool.replan);
        policy.provider_dedupes = tool.provider_dedupes.then_some(DEDUPE_WINDOW);
        let verdict = finding.map(|(asker, _, verdict)| match verdict {
            Verdict::Happened(result) => (*asker, Verdict::Happened(result.as_deref())),
            Verdict::DidNot => (*asker, Verdict::DidNot),
            _ => (*asker, Verdict::CannotTell),
        });
        let request = detached::Request {
            claim,
            tool: tool.name(),
            arguments: &own,
            roles,
            business_key: None,
            once: if let Keying::Once(scope) = tool.keying { Some(scope) } else { None },
            again: call.label(),
            origin: self.origin(call),
            policy,
            seen: self.seen.clone(),
            step: step.iter().zip(&all).map(|(call, json)| (&*call.id, &**json)).collect(),
            verdict,
            verdict_on: finding.map(|(_, key, _)| *key),
            verifies_others: tool.verifies,
        };
        detached::begin(&self.ledger, request, || true).await
    }

    async fn run(
        &self,
        errand: &Errand,
        call: &Request,
        claim: ClaimId,
        Lease { key, record, length, .. }: Lease,
    ) -> (Answer, Recalled) {
        let tool = errand.run_as(call.wording, record.key(), record.provider_key());
        let renewals = async {
            loop {
                tokio::time::sleep(length / 3).await;
                // The request has left, so a client that has lost its claim can only report the end.
                let _ = detached::renew(&self.ledger, key, claim).await;
            }
        };
        let Either::Left((result, _)) = select(pin!(tool), pin!(renewals)).await;
        let value = result.as_ref().ok().map(|receipt| to_raw_value(receipt).unwrap());
        let report = || match &result {
            Ok(_) => Report::Done(value.as_deref()),
            Err(error) => Report::Error(errand.tool.classify(error), "it failed"),
        };
        let settle =
            || detached::settle(&self.ledger, (key, claim), self.origin(call), report(), true);
        let settled = self.send(settle).await.flatten();
        let (receipt, seen) = settled.map(|it| (it.receipt, it.seen)).unzip();
        let answer = Answer::of(result, receipt.as_ref());
        (Answer { record: Some(record), ..answer }, seen.unwrap_or_default())
    }

    fn origin(&self, call: &Request) -> Origin {
        let mut origin = Origin::default();
        origin.conversation = Some(CONVERSATION.to_owned());
        (origin.turn, origin.call_id) = (Some(self.turn.clone()), Some(call.id.clone()));
        origin
    }
}
