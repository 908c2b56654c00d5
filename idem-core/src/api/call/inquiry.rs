//! The right to ask the world about a run in doubt.

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::caller::Caller;
use super::current::Run;
use super::next::Next;
use crate::base::{Invalid, Json, KeyId, Secrets};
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
        Self { first: Run::of(record, &caller.secrets), caller }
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
        let finding =
            finding(&first, &verdict, &caller.secrets, is_anothers).unwrap_or_else(|error| {
                caller.engine().warn(&Warning::ResultNotStored { key, error });
                Finding::HappenedWithoutResult
            });
        let found = match verdict {
            Ok(Verdict::Happened(value)) if finding.has_happened() => Some((key, value)),
            _ => None,
        };
        Answering { caller, found, finding }
    }
}

/// What the ledger is told of a verdict on `first`. It fails if that happened, and its result cannot be stored.
pub(in crate::api) fn finding<T: Serialize>(
    first: &Run,
    verdict: &Result<Verdict<T>, impl Display>,
    secrets: &Secrets,
    is_anothers: bool,
) -> Result<Finding, Invalid> {
    let cannot_tell = |why: &str| Finding::CannotTell(Some(secrets.message(why)));
    Ok(match verdict {
        Err(error) => cannot_tell(&format!("{error:#}")),
        // A closure that looks for what it captured has asked about its own call, and not this one.
        Ok(_) if is_anothers && !first.was_identified() => {
            cannot_tell("`verify` did not read the run that it was given")
        }
        Ok(Verdict::Happened(value)) => Finding::Happened(secrets.blank(Json::encode(value)?)?),
        Ok(Verdict::DidNot) => Finding::DidNot,
        Ok(Verdict::Rejected) => Finding::Rejected,
        Ok(Verdict::Partly(partial)) => partial
            .blanked(secrets)
            .and_then(|partial| partial.report_on(&first.record))
            .map_or_else(|error| cannot_tell(&error.to_string()), Finding::Partly),
        Ok(Verdict::CannotTell) => Finding::CannotTell(None),
    })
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
