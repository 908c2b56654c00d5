//! The right to ask the world about a run in doubt.

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::caller::Caller;
use super::current::Run;
use super::next::Next;
use crate::base::{Json, KeyId};
use crate::machine::Finding;
use crate::model::{Record, Verdict, Warning};
use crate::protocol::Event;

/// One caller's turn to verify. Dropping it lets the next caller try.
#[must_use]
pub struct Inquiry {
    caller: Box<Caller>,
    first: Run,
}

impl Inquiry {
    pub(super) fn new(caller: Box<Caller>, record: Arc<Record>) -> Self {
        Self { caller, first: Run::of(record) }
    }

    /// The run to ask about. It is another call's, if that is what holds this one.
    pub fn first(&self) -> &Run {
        &self.first
    }

    /// Continues with what `verify` returned. An error is "cannot tell".
    pub fn answer<T: Serialize + DeserializeOwned>(
        self,
        verdict: Result<Verdict<T>, impl Display>,
    ) -> Answering<T> {
        let Self { caller, first } = self;
        let key = first.record.key;
        let is_anothers = first.record.arguments.fingerprint != caller.begin.arguments.fingerprint;
        let (found, finding) = match verdict {
            // A closure that looks for what it captured has asked about this call, and not that one.
            Ok(_) if is_anothers && !first.was_identified() => (
                None,
                Finding::CannotTell(Some(
                    "`verify` did not read the run that it was given".to_owned(),
                )),
            ),
            Ok(Verdict::Happened(value)) => {
                let warn = |error| caller.engine().warn(&Warning::ResultNotStored { key, error });
                let stored = Json::encode(&value).map_err(warn);
                (
                    Some((key, value)),
                    stored.map_or(Finding::HappenedWithoutResult, Finding::Happened),
                )
            }
            Ok(Verdict::DidNot) => (None, Finding::DidNot),
            Ok(Verdict::CannotTell) => (None, Finding::CannotTell(None)),
            Err(error) => {
                (None, Finding::CannotTell(Some(caller.secrets.message(&format!("{error:#}")))))
            }
        };
        Answering { caller, found, finding }
    }
}

/// A verdict that has yet to reach the ledger. It holds no error, so it is `Send` whatever that is.
#[must_use]
pub struct Answering<T> {
    caller: Box<Caller>,
    found: Option<(KeyId, T)>,
    finding: Finding,
}

impl<T: DeserializeOwned> Answering<T> {
    /// Records the verdict, and says what follows from it.
    pub async fn next(self) -> Next<T> {
        let Self { mut caller, found, finding } = self;
        if found.is_some() {
            caller.reserve_part();
        }
        let stop = Box::pin(caller.driver.resume(Event::Found(finding))).await;
        Box::pin(caller.next(stop, found)).await
    }
}
