//! An operator's decisions on a record: resolving, approving, denying and reopening it.

use axum::Form;
use axum::extract::Path;
use axum::extract::rejection::{FormRejection, PathRejection};
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::report::decision::{Choice, Seen, Signature};
use idem_core::{Error, KeyId, Record, State};
use serde::Deserialize;

use super::address::{record_path, redirect};
use super::record;
use super::refusal::Refusal;
use super::session::Session;
use crate::outage;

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

pub(super) async fn submit(
    session: Session,
    key: Result<Path<KeyId>, PathRejection>,
    form: Result<Form<Decision>, FormRejection>,
) -> Result<Response, Refusal> {
    let (Path(key), Form(mut decision)) = (key?, form?);
    session.check_form(&decision.proof)?;
    let Err(refusal) = decision.apply(&session, key).await else {
        return Ok(redirect(&record_path(key)));
    };
    if refusal.status.is_server_error() {
        return Err(refusal);
    }
    if refusal.status == StatusCode::CONFLICT {
        // What was found out may no longer hold, so the choice has to be made again.
        decision.state.clear();
    }
    record::page(session, (key, false), decision, Some(refusal)).await
}

impl Decision {
    /// A second copy of the form, as from a double click, succeeds and changes nothing.
    async fn apply(&self, session: &Session, key: KeyId) -> Result<(), Refusal> {
        let seen = self.seen.parse::<Seen>().ok().filter(|seen| seen.key == key);
        let seen =
            seen.ok_or_else(|| Refusal::invalid("The form is another record's. Decide again."))?;
        let choice = match self.state.as_str() {
            "approve" => Ok(Choice::Approve),
            "deny" => Ok(Choice::Deny),
            "reopen" => Ok(Choice::Reopen),
            state => outage::ending(state)
                .and_then(|it| outage::resolution(it, &self.result))
                .map(Choice::Resolve),
        };
        let choice = choice.map_err(|advice| Refusal::invalid(&advice))?;
        let by = session.caller.signed(&self.name);
        let signature = Signature { by: &by, reason: &self.reason, request: &session.proof };
        match seen.decide(&session.caller.ledger, choice, signature).await {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(record::not_found()),
            Err(Error::Unresolvable(it)) => {
                Err(Refusal::conflict(&format!("{}. Read the record as it stands now.", it.reason)))
            }
            Err(error) => Err(error.into()),
        }
    }
}
