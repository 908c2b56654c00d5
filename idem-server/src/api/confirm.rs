//! A provider's own word on a call, as a webhook brings it.

use axum::http::StatusCode;
use axum::response::Response;
use idem_core::{Error, Ledger, Query};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use super::ending::EndedAs;
use super::operator::{OneRecord, shown};
use crate::auth::Caller;
use crate::body::{Body, present};
use crate::problem::Problem;
use crate::state::AppState;

pub(super) fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new().routes(routes!(confirm_call))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ConfirmCall {
    /// The key that the tool sent to its provider.
    provider_key: String,
    state: EndedAs,
    /// With `done`, what the tool would have returned. Null is a result; leave it out for none.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Value>)]
    result: Option<Box<RawValue>>,
    /// With `partly`: what happened, in any form.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Value>)]
    done: Option<Box<RawValue>>,
    /// With `partly`: the arguments that change in the call for the rest.
    #[schema(value_type = Option<Object>)]
    remainder: Option<Box<RawValue>>,
}

/// Settle a call on its provider's word
///
/// Saying the same again changes nothing. Only `done` changes a record that is settled.
#[utoipa::path(post, path = "/v1/confirm", tag = "calls", request_body = ConfirmCall, responses(
    (status = 200, description = "The record as it now stands", body = OneRecord),
    (status = 404, description = "No call of this namespace has sent that provider key"),
))]
async fn confirm_call(caller: Caller, Body(word): Body<ConfirmCall>) -> Result<Response, Problem> {
    let (_, resolution) = word.state.resolution([&word.result, &word.done, &word.remainder])?;
    match caller.ledger.confirm(&word.provider_key, resolution).await {
        Ok(record) => Ok(shown(&record)),
        // A handler passes over another system's event, and must not take its own mistake for one.
        Err(Error::Invalid(why)) if !was_sent(&caller.ledger, &word.provider_key).await? => {
            Err(Problem::new(StatusCode::NOT_FOUND, "unknown_provider_key", why.to_string()))
        }
        Err(error) => Err(error.into()),
    }
}

async fn was_sent(ledger: &Ledger, provider_key: &str) -> Result<bool, Error> {
    let Ok(provider_key) = Uuid::try_parse(provider_key.trim()) else { return Ok(false) };
    let mut query = Query::default();
    (query.key, query.outlines) = (Some(provider_key.to_string()), true);
    Ok(ledger.records(query).await?.items.iter().any(|record| record.runs() > 0))
}
