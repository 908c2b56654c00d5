//! One guarded call, from its key to its reply.

use idem_agent::Notice;
use idem_agent::host::as_first_sent;
use idem_core::adapter::{self, Claim, Next, Policy, Timer};
use idem_core::{Class, Key, Ledger, OnUnknown, Outcome, Receipt, Verdict};
use serde_json::value::RawValue;
use tracing::Instrument as _;

use super::answer::{Shape, read_error};
use super::result::{self, Object, is_in_doubt};
use super::{Answer, Delivery, Outgoing, Response};

/// A write that has been opened and has yet to run.
#[must_use]
pub struct Call {
    pub(super) ledger: Ledger,
    pub(super) id: String,
    pub(super) key: Key,
    pub(super) policy: Policy,
    pub(super) doubts_errors: bool,
    pub(super) has_secrets: bool,
    pub(super) arguments: Box<RawValue>,
    pub(super) meta: Object,
    pub(super) delivery: Delivery,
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

/// A call that goes on as a task. Its claim stays open, and dropping this leaves it in doubt.
#[must_use]
pub struct Task(Box<Running>);

struct Running {
    claim: Claim,
    /// Whether an `isError` result leaves the call in doubt.
    doubts_errors: bool,
    has_secrets: bool,
    asks_model: bool,
}

impl Call {
    /// Where the host reports what became of the reply. A cancellation can be reported at any time.
    pub fn delivery(&self) -> Delivery {
        self.delivery.clone()
    }

    /// Answers from the ledger, or else through `send`. Once the tool's `timeout` has passed, the
    /// future that `send` gave is dropped. Dropping this one leaves a call that was sent in doubt.
    pub async fn run<F>(self, send: impl FnOnce(Outgoing) -> F) -> Reply
    where
        F: Future<Output = Answer>,
    {
        let span = adapter::request_span(self.meta.read::<String>("traceparent").as_deref());
        self.answer(send).instrument(span).await
    }

    async fn answer<F: Future<Output = Answer>>(self, send: impl FnOnce(Outgoing) -> F) -> Reply {
        let begin =
            adapter::begin::<Box<RawValue>>(None, Ok(self.key.clone()), self.policy.clone());
        let mut next = self.delivery.step().call(&self.id, begin).await;
        let response = loop {
            match next {
                Next::Run(claim) => return self.run_claimed(claim, send).await,
                Next::Replay(stored, receipt) => break result::replay(&stored, &receipt),
                Next::Refuse(error, receipt) => break result::refusal(&error, receipt.as_ref()),
                // idem.toml cannot declare a `verify`.
                Next::Verify(inquiry) => {
                    let verdict = Ok::<Verdict<Box<RawValue>>, String>(Verdict::CannotTell);
                    next = inquiry.answer(verdict).next().await;
                }
            }
        };
        Reply { response, task: None }
    }

    async fn run_claimed<F>(self, claim: Claim, send: impl FnOnce(Outgoing) -> F) -> Reply
    where
        F: Future<Output = Answer>,
    {
        let current = claim.current();
        let keyed = |_| self.meta.with("idem/provider_key", current.provider_key()).finish();
        let outgoing = Outgoing {
            arguments: as_first_sent(&self.arguments, current),
            meta: self.policy.provider_dedupes.map(keyed),
        };
        let timeout = adapter::timeout_of(&self.ledger, &self.policy);
        let sent = claim.scope(async { send(outgoing).await });
        let answer = Timer::start(&self.ledger).within(timeout, sent).await.unwrap_or_else(|| {
            let timeout = humantime::format_duration(timeout);
            Answer::Lost(format!("the server did not answer within {timeout}"))
        });
        let asks_model = self.policy.on_unknown == OnUnknown::AskModel;
        // An error is no outcome if the first run, or a guarded call inside this one, may have landed.
        let doubts_errors = self.doubts_errors
            || claim.current().follows_doubt()
            || self.delivery.step().receipts().iter().any(ran_into_doubt);
        let running = Running { claim, doubts_errors, has_secrets: self.has_secrets, asks_model };
        match answer {
            Answer::Result(handle) if Shape::of(&handle) == Shape::Task => {
                Reply { response: Response::Result(handle), task: Some(Task(Box::new(running))) }
            }
            answer => Reply { response: running.settle(answer).await, task: None },
        }
    }
}

impl Task {
    /// Records how the task ended. One that was cancelled or has expired is [`Answer::Lost`].
    pub async fn finish(self, answer: Answer) -> Response {
        // The task did start, so no error proves that nothing happened.
        let answer = match answer {
            Answer::Error(error) => Answer::Lost(read_error(&error).1),
            Answer::NotSent(reason) => Answer::Lost(reason),
            Answer::Result(result) if Shape::of(&result) == Shape::InputRequired => {
                Answer::Lost("the task ended without a result".to_owned())
            }
            answer => answer,
        };
        self.0.settle(answer).await
    }
}

/// Settles the claim that stood in for a tool's own guard, as for a write that has secrets.
#[cfg(feature = "rmcp")]
pub(crate) async fn settle_provisional(stand_in: adapter::StandIn, answer: Answer) -> Response {
    match answer {
        Answer::Error(error) if read_error(&error).0 => {
            drop(stand_in.withdraw().await);
            Response::Error(error)
        }
        answer => {
            let claim = stand_in.claim();
            let running =
                Running { claim, doubts_errors: false, has_secrets: true, asks_model: false };
            running.settle(answer).await
        }
    }
}

impl Running {
    async fn settle(mut self, answer: Answer) -> Response {
        match answer {
            Answer::Result(result) => {
                match Shape::of(&result) {
                    Shape::Failure if self.doubts_errors => {
                        let message = result::words(&result);
                        return self.fail(Class::Unknown, &message, Object::parse(&result)).await;
                    }
                    Shape::Task | Shape::Unreadable => {
                        let reason = "the server's answer is not a tool's result";
                        return self.fail(Class::Unknown, reason, None).await;
                    }
                    // Stored as done, a mistake would bind a business key to its wrong arguments.
                    Shape::Failure if self.claim.has_business_key() => {
                        self.claim.failed(Class::NotApplied, &result::words(&result));
                    }
                    // Errors often quote the arguments, and only a message has its secrets blanked.
                    Shape::Failure if self.has_secrets => {
                        let message = self.claim.scrub(&result::words(&result));
                        self.claim.succeeded(&Object::failure(Some(&message)).finish());
                    }
                    Shape::Success | Shape::Failure => self.claim.succeeded(&result),
                    Shape::InputRequired => {
                        self.claim.failed(Class::NotApplied, "the server asked for input");
                    }
                }
                self.conclude().await.1.unwrap_or(Response::Result(result))
            }
            Answer::Error(error) => match read_error(&error) {
                (true, reason) if !self.claim.current().follows_doubt() => {
                    self.claim.failed(Class::NotApplied, &reason);
                    self.conclude().await.1.unwrap_or(Response::Error(error))
                }
                (_, reason) => self.fail(Class::Unknown, &reason, None).await,
            },
            Answer::Lost(reason) => self.fail(Class::Unknown, &reason, None).await,
            Answer::NotSent(reason) => self.fail(Class::NotApplied, &reason, None).await,
        }
    }

    /// Records the run. If it failed and its provider has meanwhile said how it ended, the client is
    /// told that instead.
    async fn conclude(&mut self) -> (Receipt, Option<Response>) {
        let (receipt, word) = self.claim.conclude::<Box<RawValue>>().await;
        let response = word.map(|word| match word {
            Ok(stored) => result::replay(&stored, &receipt),
            Err(error) => result::refusal(&error, Some(&receipt)),
        });
        (receipt, response)
    }

    /// Records a run that has no outcome, and adds the notice to `result` or to the reason.
    async fn fail(mut self, class: Class, reason: &str, result: Option<Object>) -> Response {
        let reason = self.claim.failed(class, reason);
        let receipt = match self.conclude().await {
            (_, Some(providers_word)) => return providers_word,
            (receipt, None) => receipt,
        };
        let to_decide = self.asks_model && !receipt.can_recover && is_in_doubt(&receipt);
        let notice = match receipt.record.clone().filter(|_| to_decide) {
            Some(record) => Notice::for_error(&self.claim.tell_doubt(record)),
            None => Notice::of(&receipt),
        };
        result.unwrap_or_else(|| Object::failure(Some(&reason))).labelled(notice, Some(&receipt))
    }
}

fn ran_into_doubt(receipt: &Receipt) -> bool {
    matches!(receipt.outcome, Outcome::Errored | Outcome::Dropped) && is_in_doubt(receipt)
}
