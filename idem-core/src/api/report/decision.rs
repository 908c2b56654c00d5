//! A decision that is made some time after its record was read, and may be sent twice.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::value::StrDeserializer;

use super::standing::STATES;
use crate::api::{Ledger, Resolution};
use crate::base::{Invalid, Json, KeyId, Timestamp, Token};
use crate::machine::Ruling;
use crate::model::{Error, Obstacle, Record, State, Unresolvable};

/// A record as an operator saw it. Its text is one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    /// The record's name.
    pub key: KeyId,
    state: State,
    runs: u32,
    request: u32,
    /// Tells it from one that was erased and made anew.
    pub created_at: Timestamp,
}

/// What an operator has decided.
#[derive(Clone, Debug)]
pub enum Choice {
    /// See [`Ledger::resolve`].
    Resolve(Resolution),
    /// See [`Ledger::approve`].
    Approve,
    /// See [`Ledger::deny`].
    Deny,
    /// See [`Ledger::reopen`].
    Reopen,
}

/// Who decides, and why.
#[derive(Clone, Copy)]
pub struct Signature<'a> {
    /// The operator.
    pub by: &'a str,
    /// What they checked.
    pub reason: &'a str,
    /// Random text that every copy of the request has.
    pub request: &'a str,
}

impl Seen {
    /// `record`, as it is.
    pub fn of(record: &Record) -> Self {
        let (state, runs, request) = (record.state(), record.runs(), record.approval.requests);
        Self { key: record.key, state, runs, request, created_at: record.created_at }
    }

    /// Makes `choice`, unless the record has changed since: that is [`Error::Unresolvable`]. If a copy
    /// of this very decision is what changed it, this succeeds and changes nothing. `None` if it is gone.
    pub async fn decide(
        self,
        ledger: &Ledger,
        choice: Choice,
        signature: Signature<'_>,
    ) -> Result<Option<Arc<Record>>, Error> {
        let Some(record) = ledger.record(self.key).await? else { return Ok(None) };
        let Signature { by, reason, request } = signature;
        let ruling = |reason: &str| {
            Ok::<_, Invalid>(match choice.clone() {
                Choice::Resolve(it) => {
                    Ruling::Resolve { ending: it.ending(&record, reason)?, runs: self.runs }
                }
                Choice::Approve => Ruling::Approve { request: self.request },
                Choice::Deny => Ruling::Deny { request: self.request },
                Choice::Reopen => Ruling::Reopen,
            })
        };
        let (seen, content) = (self.to_string(), Json::of(&ruling(reason)?));
        let token = Token::of(
            "decision",
            &[request, &seen, content.as_str(), by, reason].map(str::as_bytes),
        );
        if record.resolved_by == Some(token) {
            return Ok(Some(record));
        }
        // The ledger itself refuses every other change, and any from here on.
        let is_another = record.created_at != self.created_at
            || (matches!(choice, Choice::Reopen) && Self::of(&record) != self);
        if is_another {
            return Err(Error::Unresolvable(Unresolvable { record, reason: Obstacle::Changed }));
        }
        ledger.rule((self.key, token), by, reason, ruling).await.map(Some)
    }
}

impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, state, runs, request, created_at } = self;
        write!(f, "{key}.{state}.{runs}.{request}.{}", created_at.millis())
    }
}

impl FromStr for Seen {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let read = || {
            let [key, state, runs, request, created_at] = *Vec::from_iter(text.split('.')) else {
                return None;
            };
            Some(Self {
                key: KeyId::deserialize(StrDeserializer::<serde::de::value::Error>::new(key))
                    .ok()?,
                state: STATES.into_iter().find(|it| it.as_str() == state)?,
                runs: runs.parse().ok()?,
                request: request.parse().ok()?,
                created_at: created_at.parse::<i64>().ok()?.into(),
            })
        };
        read()
            .ok_or_else(|| Invalid::new("a record is not named as idem wrote it; select it again"))
    }
}
