//! A call that has been sent: what its server's answer says about the effect.

use std::time::Duration;

use idem_agent::Notice;
use idem_core::adapter::Claim;
use idem_core::{Class, OnUnknown, Outcome, Receipt, Replan};
use serde_json::value::RawValue;

use super::answer::read_error;
use super::result::{self, Object, is_in_doubt};
use super::{Answer, Delivery, Response, Shape};
use crate::config::{Contract, Errors, Rejection};

/// A parse error, and a wrong header, capability or version. Only these come ahead of every tool.
const NEVER_RAN: [i64; 4] = [-32700, -32020, -32021, -32022];
/// Invalid request, unknown method and invalid params, which a running tool can raise like `isError`.
const TOOL_ERRORS: [i64; 3] = [-32600, -32601, -32602];
/// "Visit this URL first", the `input_required` of 2025-11-25.
const URL_REQUIRED: i64 = -32042;

pub(super) struct Running {
    claim: Claim,
    errors: Option<Errors>,
    rejections: Vec<Rejection>,
    /// The first run, or a guarded call inside this one, may have landed, so no error proves anything.
    may_have_landed: bool,
    has_secrets: bool,
    asks_model: bool,
}

/// A call that goes on as a task. Its claim stays open, and dropping this leaves it in doubt.
#[must_use]
pub struct Task {
    running: Box<Running>,
    /// How long its result may take.
    pub timeout: Duration,
}

impl Task {
    pub(super) fn new(running: Running, timeout: Duration) -> Self {
        Self { running: Box::new(running), timeout }
    }

    /// Writes the task's `id` into the record's history, where a later process can find it.
    pub async fn remember(&mut self, id: &str) {
        self.running.claim.note_task(id).await;
    }

    /// Records how the task ended. One that was cancelled or has expired is [`Answer::Lost`].
    pub async fn finish(self, answer: Answer) -> Response {
        // The task did start, so no error proves that nothing happened.
        let answer = match answer {
            Answer::Error(error) | Answer::Refused(error) => Answer::Lost(read_error(&error).1),
            Answer::NotSent(reason) => Answer::Lost(reason),
            Answer::Result(result) if Shape::of(&result) == Shape::InputRequired => {
                Answer::Lost("the task ended without a result".to_owned())
            }
            answer => answer,
        };
        self.running.settle(answer).await
    }
}

/// Settles the claim that stood in for a tool's own guard, as for a write that has secrets.
#[cfg(feature = "rmcp")]
pub(crate) async fn settle_provisional(
    stand_in: idem_core::adapter::StandIn,
    answer: Answer,
) -> Response {
    if let Answer::Refused(error) = answer {
        drop(stand_in.withdraw().await);
        return Response::Error(error);
    }
    let (claim, (errors, rejections, may_have_landed, asks_model)) =
        (stand_in.claim(), Default::default());
    Running { claim, errors, rejections, may_have_landed, has_secrets: true, asks_model }
        .settle(answer)
        .await
}

impl Running {
    pub(super) fn new(claim: Claim, contract: &Contract, delivery: &Delivery) -> Self {
        Self {
            errors: contract.errors(),
            rejections: contract.rejections().to_vec(),
            may_have_landed: claim.current().follows_doubt()
                || delivery.step().receipts().iter().any(ran_into_doubt),
            has_secrets: !contract.roles().secret.is_empty(),
            asks_model: contract.policy(Replan::Hold).on_unknown == OnUnknown::AskModel,
            claim,
        }
    }

    pub(super) async fn settle(mut self, answer: Answer) -> Response {
        let response = match answer {
            Answer::Result(result) => {
                match Shape::of(&result) {
                    Shape::Success => self.claim.succeeded(&result),
                    Shape::InputRequired => self.claim.paused(),
                    Shape::Failure => {
                        let message = result::words(&result);
                        if !self.takes_error(None, &message, Some(&result)) {
                            return self
                                .fail(Class::Unknown, &message, Object::parse(&result))
                                .await;
                        }
                    }
                    Shape::Task | Shape::Unreadable => {
                        let reason = "the server's answer is not a tool's result";
                        return self.fail(Class::Unknown, reason, None).await;
                    }
                }
                Response::Result(result)
            }
            Answer::Refused(error) if !self.may_have_landed => {
                self.never_ran(&read_error(&error).1);
                Response::Error(error)
            }
            Answer::Error(error) | Answer::Refused(error) => {
                match read_error(&error) {
                    (Some(URL_REQUIRED), _) => self.claim.paused(),
                    (Some(code), reason) if NEVER_RAN.contains(&code) && !self.may_have_landed => {
                        self.never_ran(&reason);
                    }
                    (Some(code), reason) if self.takes_error(Some(code), &reason, None) => {}
                    (_, reason) => return self.fail(Class::Unknown, &reason, None).await,
                }
                Response::Error(error)
            }
            Answer::Lost(reason) => return self.fail(Class::Unknown, &reason, None).await,
            Answer::NotSent(reason) => return self.fail(Class::NotApplied, &reason, None).await,
        };
        match (self.conclude().await, response) {
            ((_, Some(providers_word)), _) => providers_word,
            ((receipt, _), Response::Result(result)) if receipt.recovered.is_some() => {
                result::replay(&result, &receipt)
            }
            (_, response) => response,
        }
    }

    /// Notes an error as the call's end, unless it leaves doubt. It is an `isError` `result`, or has a `code`.
    fn takes_error(&mut self, code: Option<i64>, message: &str, result: Option<&RawValue>) -> bool {
        let names_it = |rejection: &Rejection| match rejection {
            Rejection::Code(named) => code == Some(*named),
            Rejection::Phrase(phrase) => message.contains(phrase.as_str()),
        };
        match (self.errors, self.claim.has_business_key(), result) {
            _ if self.may_have_landed => return false,
            _ if self.rejections.iter().any(names_it) => {
                drop(self.claim.failed(Class::Rejected, message))
            }
            _ if code.is_some_and(|code| !TOOL_ERRORS.contains(&code)) => return false,
            (Some(Errors::Unknown), ..) | (None, true, _) => return false,
            // Stored as done, a mistake would bind a business key to its wrong arguments.
            (Some(Errors::Outcome), true, _) => drop(self.claim.failed(Class::NotApplied, message)),
            // Errors often quote the arguments, and only a message has its secrets blanked.
            (_, false, Some(result)) if !self.has_secrets => self.claim.answered_with_error(result),
            (_, false, _) => {
                let message = self.claim.scrub(message);
                self.claim.answered_with_error(&Object::failure(Some(&message)).finish());
            }
        }
        true
    }

    /// An earlier round of the same exchange has run under this provider key, so the next must keep it.
    fn never_ran(&mut self, reason: &str) {
        self.claim.failed(Class::NotApplied, reason);
        if self.claim.follows_pause() {
            self.claim.paused();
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
        let reason = self.claim.failed(class.clone(), reason);
        if class == Class::NotApplied {
            self.never_ran(&reason);
        }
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
