//! Resolving an unknown record.

use axum::Form;
use axum::extract::Path;
use axum::extract::rejection::{FormRejection, PathRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use idem_core::{KeyId, Record, Resolution};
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
    pub state: String,
    pub result: String,
    pub reason: String,
    pub name: String,
}

/// Differs once the record has settled, run again, or been erased and made anew.
pub(super) fn fingerprint(record: &Record) -> String {
    let created = record.created_at().millis();
    format!("{}-{}-{created}", record.state(), record.runs())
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
                "The record changed after the form was shown. Read it as it stands now, \
                 and if it is still unknown, check the provider again.",
            ));
        }
        let caller = &session.caller;
        let by = caller.signed(&self.name);
        // The ledger itself refuses any change from here on.
        caller.ledger.resolve(record, self.resolution()?, by, &self.reason).await?;
        Ok(())
    }

    fn resolution(&self) -> Result<Resolution, Refusal> {
        match (self.state.as_str(), self.result.trim()) {
            ("done", "") => Ok(Resolution::Done(None)),
            ("failed", "") => Ok(Resolution::Failed),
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
            ("failed" | "not_applied", _) => Err(Refusal::invalid(
                "Only a record that is done has a result. Clear the result, or choose done.",
            )),
            _ => Err(Refusal::invalid("Choose done, failed or not applied.")),
        }
    }
}
