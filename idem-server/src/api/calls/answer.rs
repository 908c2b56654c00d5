//! What a client is told about a call. No claim appears in any of it.

use std::sync::Arc;

use idem_agent::Notice;
use idem_core::host::detached::{Lease, Settled};
use idem_core::{Error, Json, KeyId, Recap, Receipt, Record, State};
use serde::Serialize;
use utoipa::ToSchema;

use super::request::{Seen, SeenDoubt};

/// What a call gets.
#[derive(Serialize, ToSchema)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub(super) enum CallAnswer {
    /// Run the tool, renew the claim, and settle it.
    Run(CallGrant),
    /// Ask the provider about the first run, and begin again with a verdict.
    Verify(CallGrant),
    /// An earlier run's result.
    Replay(CallEnd),
    /// An earlier run failed for good.
    Failed(CallEnd),
    /// An earlier run took effect, and its result is not stored.
    ResultUnavailable(CallEnd),
    /// It may be a reworded repeat of a call that the model has not seen.
    Held(CallEnd),
    /// The key was first used with other arguments.
    Conflict(CallEnd),
    /// Another caller is still running it.
    InFlight(CallEnd),
    /// An earlier run may have taken effect.
    Unknown(CallEnd),
}

#[derive(Serialize, ToSchema)]
pub(super) struct CallGrant {
    #[schema(value_type = String)]
    key: KeyId,
    provider_key: String,
    lease_seconds: f64,
    /// Whether an earlier run may have taken effect.
    resend: bool,
    /// Those of the first run under this provider key, with `"[secret]"` for each secret.
    #[schema(value_type = Object)]
    first_arguments: Json,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CallEnd {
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
    result: Option<Json>,
    /// With `conflict`: the arguments that differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<Vec<String>>,
    /// The calls that the answer is about, except with `replay`. Only a hold has more than one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<EarlierCall>,
    seen: Seen,
}

/// A call that is in the ledger.
#[derive(Serialize, ToSchema)]
struct EarlierCall {
    #[schema(value_type = String)]
    key: KeyId,
    tool: String,
    #[schema(value_type = String)]
    state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    business_key: Option<Json>,
    #[schema(value_type = Value)]
    arguments: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    result: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CallRenewed {
    pub(super) lease_seconds: f64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CallSettled {
    #[schema(value_type = String)]
    key: KeyId,
    /// The record's, which is `unknown` if a re-send failed.
    #[schema(value_type = String)]
    state: Option<State>,
    /// Whether another run had succeeded as well.
    duplicate: bool,
    /// For the model, beside the tool's error.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    notice: Option<Notice>,
    seen: Seen,
}

/// What a turn's writes came to. Each list is oldest first.
#[derive(Serialize, ToSchema)]
pub(super) struct TurnRecap {
    /// For a prompt.
    text: String,
    ran: Vec<EarlierCall>,
    running: Vec<EarlierCall>,
    in_doubt: Vec<EarlierCall>,
}

impl From<Lease> for CallGrant {
    fn from(Lease { key, record, length, is_resend }: Lease) -> Self {
        Self {
            key,
            provider_key: record.provider_key(),
            lease_seconds: length.as_secs_f64(),
            resend: is_resend,
            first_arguments: record.arguments().clone(),
        }
    }
}

impl TryFrom<&Receipt> for CallAnswer {
    type Error = Error;

    fn try_from(receipt: &Receipt) -> Result<Self, Error> {
        let mut end = CallEnd {
            key: receipt.key,
            notice: Notice::of(receipt),
            retryable: receipt.error.as_ref().is_some_and(Error::is_retryable),
            result: None,
            fields: None,
            earlier: Vec::new(),
            seen: Seen::default(),
        };
        let Some(error) = &receipt.error else {
            end.result = receipt.record.as_ref().and_then(|record| record.result().cloned());
            end.seen.results.push(receipt.key);
            return Ok(Self::Replay(end));
        };
        end.earlier = listed(receipt.record.as_slice());
        Ok(match error {
            Error::Failed(_) => {
                end.seen.results.push(receipt.key);
                Self::Failed(end)
            }
            Error::Held(hold) => {
                end.seen.holds.extend(hold.records.iter().map(|record| record.key()));
                Self::Held(CallEnd { earlier: listed(&hold.records), ..end })
            }
            Error::Unknown(doubt) => {
                let told = SeenDoubt { key: doubt.record.key(), runs: doubt.record.runs() };
                end.seen.doubts.extend(doubt.model_decides.then_some(told));
                Self::Unknown(end)
            }
            Error::Conflict(conflict) => {
                Self::Conflict(CallEnd { fields: Some(conflict.fields.clone()), ..end })
            }
            Error::ResultUnavailable(_) => Self::ResultUnavailable(end),
            Error::InFlight(_) => Self::InFlight(end),
            other => return Err(other.clone()),
        })
    }
}

impl From<Settled> for CallSettled {
    fn from(Settled { receipt, is_duplicate, is_final }: Settled) -> Self {
        Self {
            key: receipt.key,
            state: receipt.record.as_ref().map(|record| record.state()),
            duplicate: is_duplicate,
            notice: Notice::of(&receipt),
            seen: Seen {
                results: Vec::from_iter(is_final.then_some(receipt.key)),
                ..Seen::default()
            },
        }
    }
}

impl From<Recap> for TurnRecap {
    fn from(recap: Recap) -> Self {
        Self {
            text: recap.to_string(),
            ran: listed(&recap.ran),
            running: listed(&recap.running),
            in_doubt: listed(&recap.in_doubt),
        }
    }
}

fn listed(records: &[Arc<Record>]) -> Vec<EarlierCall> {
    let earlier = |record: &Arc<Record>| EarlierCall {
        key: record.key(),
        tool: record.tool().to_owned(),
        state: record.state(),
        business_key: record.business_key().cloned(),
        arguments: record.arguments().clone(),
        result: record.result().cloned(),
        message: record.failure().map(|failure| failure.message.clone()),
        code: record.failure().and_then(|failure| failure.code.clone()),
    };
    records.iter().map(earlier).collect()
}
