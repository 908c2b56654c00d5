//! The agent's tools. Each declares what makes two calls the same, and how to recover from doubt.

use std::sync::Arc;

use idem::{Class, Ledger, Record, Resolution, Run, Verdict, idempotent};

use crate::api::{self, Api};
use crate::wire::{Charged, Created, Refusal};

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error(transparent)]
    Shop(#[from] api::Error),
    #[error(transparent)]
    Idem(#[from] idem::Error),
}

impl ToolError {
    /// The shop says so to the first caller, and idem to a redelivery.
    pub fn is_decline(&self) -> bool {
        matches!(
            self,
            Self::Shop(api::Error::Refused(Refusal::Declined))
                | Self::Idem(idem::Error::Rejected(_))
        )
    }
}

/// A business key: one order per order number, whoever asks. Another total is a conflict.
#[idempotent(classify = sort_error, verify = find_order)]
pub async fn create_order(
    #[idem(skip)] api: &Api,
    #[idem(key)] order: &str,
    cents: u64,
) -> Result<Created, ToolError> {
    Ok(api.create_order(order, cents).await?)
}

/// A step key: the same charge is a retry until the model has seen its result, and then a new one.
#[idempotent(classify = sort_error, provider_dedupes = "24h")]
pub async fn charge_card(
    #[idem(skip)] api: &Api,
    order: &str,
    #[idem(secret)] card_token: &str,
    cents: u64,
    #[idem(ignore)] memo: &str,
) -> Result<Created, ToolError> {
    // The shop refuses a known key with other parameters, so a re-send gets the first run's `memo`.
    Ok(api.charge(order, card_token, cents, memo, Some(&idem::current()?.provider_key())).await?)
}

/// The shop's webhook settles the charge that sent its key, however often it is delivered.
pub async fn on_charged(ledger: &Ledger, event: &Charged) -> Result<Arc<Record>, idem::Error> {
    let key = event.idempotency_key.as_deref().unwrap_or_default();
    ledger.confirm(key, Resolution::done(&event.charge)?).await
}

/// The mail service drops no duplicates, but it can be asked about a message id.
#[idempotent(classify = sort_error, verify = find_email)]
pub async fn send_email(
    #[idem(skip)] api: &Api,
    to: &str,
    order: &str,
    #[idem(ignore)] body: &str,
) -> Result<Created, ToolError> {
    Ok(api.send_email(to, order, body, Some(&idem::current()?.provider_key())).await?)
}

/// The text gateway takes no key and answers no questions, so doubt is left to an operator.
#[idempotent(classify = sort_error)]
pub async fn send_text(
    #[idem(skip)] api: &Api,
    to: &str,
    order: &str,
    #[idem(ignore)] body: &str,
) -> Result<Created, ToolError> {
    Ok(api.send_text(to, order, body).await?)
}

fn sort_error(error: &ToolError) -> Class {
    match error {
        ToolError::Shop(api::Error::Connect(_)) => Class::NotApplied,
        ToolError::Shop(api::Error::Refused(Refusal::Malformed)) => Class::Failed,
        ToolError::Shop(api::Error::Refused(Refusal::Declined)) => Class::Rejected,
        _ => Class::Unknown,
    }
}

async fn find_order(api: &Api, first: &Run) -> Result<Verdict<Created>, ToolError> {
    let found = api.find_order(&first.arg::<String>("order")?).await?;
    Ok(found.map_or(Verdict::DidNot, Verdict::Happened))
}

async fn find_email(api: &Api, first: &Run) -> Result<Verdict<Created>, ToolError> {
    let found = api.find_email(&first.provider_key()).await?;
    Ok(found.map_or(Verdict::DidNot, Verdict::Happened))
}
