//! The right to ask the world about a run in doubt.

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ask::{Next, Waiting};
use super::caller::Caller;
use super::claim::Grant;
use super::current::Run;
use crate::json::Json;
use crate::machine::{Command, Finding, Noted, Op, Placed};
use crate::policy::Verdict;
use crate::receipt::{Outcome, Warning};

/// One caller's turn to verify. Dropping it lets the next caller try.
#[must_use]
pub struct Inquiry {
    caller: Box<Caller>,
    first: Run,
    release: Release,
    waiting: Box<Waiting>,
}

/// Gives the lease back unless it is taken out first.
struct Release(Option<Box<(Grant, Command)>>);

impl Inquiry {
    pub(super) fn new(caller: Box<Caller>, grant: Grant, waiting: Waiting) -> Self {
        let first = Run(Arc::clone(&grant.placed.record));
        let withdraw = caller.command(Op::Withdraw { key: first.0.key, token: grant.tenure.token });
        Self {
            caller,
            first,
            release: Release(Some(Box::new((grant, withdraw)))),
            waiting: Box::new(waiting),
        }
    }

    /// The run to ask about.
    pub fn first(&self) -> &Run {
        &self.first
    }

    /// Continues with what `verify` returned. An error is "cannot tell".
    pub fn answer<T: Serialize + DeserializeOwned>(
        self,
        verdict: Result<Verdict<T>, impl Display>,
    ) -> Answering<T> {
        let (value, finding) = match verdict {
            Ok(Verdict::Happened(value)) => {
                let finding = Json::encode(&value).map_or_else(
                    |error| {
                        self.caller
                            .engine()
                            .warn(&Warning::ResultNotStored { key: self.first.0.key, error });
                        Finding::HappenedWithoutResult
                    },
                    Finding::Happened,
                );
                (Some(value), finding)
            }
            Ok(Verdict::DidNot) => (None, Finding::DidNot),
            Ok(Verdict::CannotTell) => (None, Finding::CannotTell(None)),
            Err(error) => (
                None,
                Finding::CannotTell(Some(self.caller.secrets.message(&format!("{error:#}")))),
            ),
        };
        Answering { inquiry: self, value, finding }
    }
}

/// A verdict that has yet to reach the ledger. It holds no error, so it is `Send` whatever that is.
#[must_use]
pub struct Answering<T> {
    inquiry: Inquiry,
    value: Option<T>,
    finding: Finding,
}

impl<T: DeserializeOwned> Answering<T> {
    /// Records the verdict, and says what follows from it.
    pub async fn next(self) -> Next<T> {
        let Self { inquiry: Inquiry { mut caller, mut release, waiting, .. }, value, finding } =
            self;
        let Some((grant, _)) = release.0.as_deref() else { return caller.ask(*waiting).await };
        let (placed, token) = (grant.placed.clone(), grant.tenure.token);
        let (Some(value), Some((grant, _))) =
            (value, release.0.take_if(|_| !is_negative(&finding)).map(|held| *held))
        else {
            let next = caller.ask(waiting.with_answer(token, finding)).await;
            // Any answer from the store has ended the inquiry.
            release.0.take_if(|_| !matches!(next, Next::Refuse(crate::Error::Store(_), _)));
            return next;
        };
        let key = placed.record.key;
        let answer = |delivered| Op::Answer { key, token, finding: finding.clone(), delivered };
        caller.reserve_part();
        let record = grant.record(&caller, answer).await.unwrap_or(placed.record);
        caller.note(&record, Noted::Replayed, Some("found by verify".to_owned()));
        caller
            .seat
            .iter()
            .for_each(|seat| seat.returned(&Placed { record: Arc::clone(&record), ..placed }));
        Next::Replay(value, caller.end(Outcome::Replayed, Some(record), None))
    }
}

fn is_negative(finding: &Finding) -> bool {
    matches!(finding, Finding::DidNot | Finding::CannotTell(_))
}

impl Drop for Release {
    fn drop(&mut self) {
        if let Some((grant, withdraw)) = self.0.take().map(|held| *held) {
            grant.tenure.finish_later(grant.placed.record.key, None, vec![withdraw]);
        }
    }
}
