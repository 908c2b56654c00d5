//! What a client is told about a call. No claim appears in any of it.

use idem_agent::Notice;
use idem_core::detached::{Lease, Recalled, Settled};
use idem_core::{Error, Json, KeyId, Recap, Receipt, Stamp, State};
use serde::Serialize;
use utoipa::ToSchema;

use super::seen::Seen;
use crate::shapes::Record;

/// What a call gets.
#[derive(Serialize, ToSchema)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub(super) enum CallAnswer<'a> {
    /// Run the tool, renew the claim, and settle it.
    Run(CallClaim<'a>),
    /// Ask the provider about the first run, and begin again with a verdict.
    Verify(CallClaim<'a>),
    /// An earlier run's result.
    Replay(CallEnd<'a>),
    /// An earlier run failed for good.
    Failed(CallEnd<'a>),
    /// The provider or an approver refused it, and nothing happened.
    Rejected(CallEnd<'a>),
    /// Some of an earlier run happened, and only the call for its remainder runs.
    Partly(CallEnd<'a>),
    /// An earlier run was undone, and with no turn this could be a late retry of it.
    Undone(CallEnd<'a>),
    /// It has not run. Once an operator approves it, the same call does.
    AwaitingApproval(CallEnd<'a>),
    /// An earlier run took effect, and its result is not stored.
    ResultUnavailable(CallEnd<'a>),
    /// It may be a reworded repeat of a call that the model has not seen.
    Held(CallEnd<'a>),
    /// The key was first used with other arguments.
    Conflict(CallEnd<'a>),
    /// Another caller is still running it.
    InFlight(CallEnd<'a>),
    /// An earlier run may have taken effect.
    Unknown(CallEnd<'a>),
}

#[derive(Serialize, ToSchema)]
pub(super) struct CallClaim<'a> {
    #[schema(value_type = String)]
    key: KeyId,
    provider_key: String,
    lease_seconds: f64,
    /// Whether an earlier run was made under this provider key.
    resend: bool,
    /// Whether a person approved `first_arguments`, so that the run must use those, as a re-send must.
    approved: bool,
    /// With `verify`: the run is of a call with other arguments than this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    other_call: Option<bool>,
    /// Those of the first run under this provider key, with `"[secret]"` for each secret.
    #[schema(value_type = Object)]
    first_arguments: &'a Json,
    /// If stamps were sent: the one to settle with. It lacks this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    stamp: Option<Stamp>,
    /// The one to store with a success, if the settle gets no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    stamp_if_done: Option<Stamp>,
    /// With `run`, if it finishes another turn's call: for the model, beside a success.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    notice_if_done: Option<Notice>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CallEnd<'a> {
    #[schema(value_type = String)]
    key: KeyId,
    /// For the model, beside the result.
    #[schema(value_type = String)]
    notice: Option<Notice>,
    /// Whether the same call can get another answer later, without anyone's help.
    retryable: bool,
    /// With `replay`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    result: Option<&'a Json>,
    /// With an earlier run's outcome: how long ago that run ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    age_seconds: Option<f64>,
    /// With `unknown`: after how long a verdict of `did_not` will be believed.
    #[serde(skip_serializing_if = "Option::is_none")]
    ask_again_seconds: Option<f64>,
    /// With `unknown`: it was not sent again, because its run never read the provider key.
    #[serde(skip_serializing_if = "Option::is_none")]
    provider_key_unread: Option<bool>,
    /// With `conflict`: the arguments that differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<&'a [String]>,
    /// With `partly`: what happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    done: Option<Json>,
    /// With `partly`: the arguments that change in the call for the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    remainder: Option<Json>,
    /// The records that the answer is about, except with `replay`. Only a hold has more than one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    records: Vec<Record<'a>>,
    seen: Seen,
    /// If stamps were sent: the one to store with this answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    stamp: Option<Stamp>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CallRenewed {
    pub(super) lease_seconds: f64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CallSettled {
    #[schema(value_type = String)]
    key: KeyId,
    /// The record's, which is `unknown` if a re-send failed, and a provider's word if one was confirmed.
    #[schema(value_type = String)]
    state: Option<State>,
    /// Whether another run had succeeded as well.
    duplicate: bool,
    /// For the model, beside the tool's error.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    notice: Option<Notice>,
    seen: Seen,
    /// If stamps were sent: the one to store with this answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    stamp: Option<Stamp>,
}

/// What a turn's writes came to. Each list is oldest first.
#[derive(Serialize, ToSchema)]
pub(super) struct TurnRecap<'a> {
    /// For a prompt.
    text: String,
    ran: Vec<Record<'a>>,
    running: Vec<Record<'a>>,
    unknown: Vec<Record<'a>>,
    awaiting_approval: Vec<Record<'a>>,
}

impl<'a> From<&'a Lease> for CallClaim<'a> {
    fn from(lease: &'a Lease) -> Self {
        let Lease { key, record, arguments, length, is_resend, is_other, .. } = lease;
        Self {
            key: *key,
            provider_key: record.provider_key(),
            lease_seconds: length.as_secs_f64(),
            resend: *is_resend,
            approved: record.is_approved(),
            other_call: is_other.then_some(true),
            first_arguments: arguments,
            stamp: lease.stamp.clone(),
            stamp_if_done: lease.stamp_if_done.clone(),
            notice_if_done: lease.recovered.map(Notice::recovered),
        }
    }
}

impl<'a> CallAnswer<'a> {
    pub(super) fn ended(
        result: Option<&'a Json>,
        receipt: &'a Receipt,
        seen: &Recalled,
    ) -> Result<Self, Error> {
        let mut end = CallEnd {
            key: receipt.key,
            notice: Notice::of(receipt),
            retryable: receipt.error.as_ref().is_some_and(Error::is_retryable),
            result,
            fields: None,
            done: None,
            remainder: None,
            records: Vec::new(),
            age_seconds: receipt.age.map(|age| age.as_secs_f64()),
            ask_again_seconds: None,
            provider_key_unread: None,
            seen: seen.into(),
            stamp: seen.stamp.clone(),
        };
        let Some(error) = &receipt.error else {
            return Ok(Self::Replay(end));
        };
        end.records = Record::all(receipt.record.as_slice());
        Ok(match error {
            Error::Failed(_) => Self::Failed(end),
            Error::Rejected(_) => Self::Rejected(end),
            Error::Partly(record) => {
                let (done, remainder) = record.partial().map(|it| (it.done, it.remainder)).unzip();
                Self::Partly(CallEnd { done, remainder, ..end })
            }
            Error::Undone(_) => Self::Undone(end),
            Error::AwaitingApproval(_) => Self::AwaitingApproval(end),
            Error::Held(hold) => Self::Held(CallEnd { records: Record::all(&hold.records), ..end }),
            Error::Unknown(doubt) => {
                let ask_again_seconds = doubt.ask_again_in.map(|span| span.as_secs_f64());
                let provider_key_unread = doubt.provider_key_unread.then_some(true);
                Self::Unknown(CallEnd { ask_again_seconds, provider_key_unread, ..end })
            }
            Error::Conflict(conflict) => {
                Self::Conflict(CallEnd { fields: Some(&conflict.fields), ..end })
            }
            Error::ResultUnavailable(_) => Self::ResultUnavailable(end),
            Error::InFlight(_) => Self::InFlight(end),
            other => return Err(other.clone()),
        })
    }
}

impl From<Settled> for CallSettled {
    fn from(Settled { receipt, is_duplicate, seen }: Settled) -> Self {
        Self {
            key: receipt.key,
            state: receipt.record.as_ref().map(|record| record.state()),
            duplicate: is_duplicate,
            notice: Notice::of(&receipt),
            seen: (&seen).into(),
            stamp: seen.stamp,
        }
    }
}

impl<'a> From<&'a Recap> for TurnRecap<'a> {
    fn from(recap: &'a Recap) -> Self {
        Self {
            text: recap.to_string(),
            ran: Record::all(&recap.ran),
            running: Record::all(&recap.running),
            unknown: Record::all(&recap.unknown),
            awaiting_approval: Record::all(&recap.awaiting_approval),
        }
    }
}
