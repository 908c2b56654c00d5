//! An operator's decisions on a record: resolving, approving, denying and reopening it.

use axum::Form;
use axum::extract::Path;
use axum::extract::rejection::{FormRejection, PathRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use idem_core::{KeyId, Record, Resolution, State};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::record;
use super::refusal::Refusal;
use super::session::{SESSION, Session};
use super::text::record_path;

/// The form, as it was filled in.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Decision {
    proof: String,
    seen: String,
    /// The state to resolve it as, or `approve`, `deny` or `reopen`.
    pub state: String,
    pub result: String,
    pub reason: String,
    pub name: String,
}

/// What there is to decide.
#[derive(Clone, Copy)]
pub(super) enum Question {
    Resolve,
    Approve,
    Reopen,
}

impl Question {
    pub(super) fn about(record: &Record, has_later_round: bool) -> Option<Self> {
        let is_closed = record.has_business_key() && !record.is_reopened();
        match record.state() {
            State::Unknown => Some(Self::Resolve),
            State::AwaitingApproval => Some(Self::Approve),
            State::Done | State::Failed if is_closed && !has_later_round => Some(Self::Reopen),
            // It still stands if the call for its remainder came to nothing.
            State::Partly if is_closed => Some(Self::Reopen),
            _ => None,
        }
    }
}

/// Differs once the record has settled, run again, asked for approval of other arguments, or been
/// erased and made anew.
pub(super) fn fingerprint(record: &Record) -> String {
    let created = record.created_at().millis();
    let request = record.approval_request().unwrap_or_default();
    format!("{}-{}-{request}-{created}", record.state(), record.runs())
}

pub(super) async fn submit(
    session: Session,
    key: Result<Path<KeyId>, PathRejection>,
    form: Result<Form<Decision>, FormRejection>,
) -> Result<Response, Refusal> {
    let (Path(key), Form(mut decision)) = (key?, form?);
    session.browser.check_form(SESSION, &decision.proof)?;
    let (record, _) = record::find(&session, key).await?;
    let Err(refusal) = decision.apply(&session, &record).await else {
        return Ok(Redirect::to(&record_path(key)).into_response());
    };
    if refusal.status.is_server_error() {
        return Err(refusal);
    }
    if refusal.status == StatusCode::CONFLICT {
        // What was found out may no longer hold, so the choice has to be made again.
        decision.state.clear();
    }
    record::page(session, key, decision, Some(refusal)).await
}

impl Decision {
    async fn apply(&self, session: &Session, record: &Record) -> Result<(), Refusal> {
        if self.seen != fingerprint(record) {
            return Err(Refusal::conflict(
                "The record changed after the form was shown. Read it as it stands now, and \
                 decide again: it may have run again, or ask for approval of other arguments.",
            ));
        }
        let (ledger, by) = (&session.caller.ledger, session.caller.signed(&self.name));
        // The ledger itself refuses any change from here on.
        match self.state.as_str() {
            "approve" => ledger.approve(record, by, &self.reason).await,
            "deny" => ledger.deny(record, by, &self.reason).await,
            "reopen" => ledger.reopen(record, by, &self.reason).await,
            _ if record.approval_request().is_some() => {
                return Err(Refusal::invalid("Choose approve or deny."));
            }
            _ => ledger.resolve(record, self.resolution()?, by, &self.reason).await,
        }?;
        Ok(())
    }

    fn resolution(&self) -> Result<Resolution, Refusal> {
        match (self.state.as_str(), self.result.trim()) {
            ("done", "") => Ok(Resolution::Done(None)),
            ("failed", "") => Ok(Resolution::Failed),
            ("rejected", "") => Ok(Resolution::Rejected),
            ("not_applied", "") => Ok(Resolution::NotApplied),
            ("done", result) => {
                // The JSON stays text, so that no number is rounded.
                let result: &RawValue = serde_json::from_str(result).map_err(|error| {
                    Refusal::invalid(&format!(
                        "The result is not JSON ({error}). A string needs its quotes, as in \"sent\"."
                    ))
                })?;
                Ok(Resolution::done(result)?)
            }
            ("failed" | "rejected" | "not_applied", _) => Err(Refusal::invalid(
                "Only a record that is done has a result. Clear the result, or choose done.",
            )),
            _ => Err(Refusal::invalid("Choose done, rejected, failed or not applied.")),
        }
    }
}
