//! An operator's decisions. Each says what the operator read, so a stale one changes nothing. One that
//! has landed succeeds again, since its reply may have been lost.

use axum::response::Response;
use idem_core::{Error, Event, KeyId, Obstacle, Resolution};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::KeyInPath;
use super::ending::EndedAs;
use super::operator::{OneRecord, find, shown};
use crate::auth::{Caller, Role};
use crate::body::{Body, present};
use crate::problem::Problem;
use crate::state::AppState;

pub(super) fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(resolve_record))
        .routes(routes!(approve_record))
        .routes(routes!(deny_record))
        .routes(routes!(reopen_record))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ResolveRecord {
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
    /// The record's `runs` when the provider was checked. A call that has run since is refused.
    runs: u32,
    /// What was checked, for the history.
    reason: String,
    /// The operator's name, which the history keeps beside the token's id.
    by: Option<String>,
}

/// Settle an unknown record
///
/// Repeating a resolution that landed succeeds, and changes nothing.
#[utoipa::path(post, path = "/v1/records/{key}/resolve", tag = "operator", request_body = ResolveRecord,
    params(("key" = String, Path, description = "The whole key")),
    responses((status = 200, description = "The record as it now stands", body = OneRecord)))]
async fn resolve_record(
    caller: Caller,
    KeyInPath(key): KeyInPath,
    Body(asked): Body<ResolveRecord>,
) -> Result<Response, Problem> {
    caller.require(Role::Operator)?;
    let (state, resolution) =
        asked.state.resolution([&asked.result, &asked.done, &asked.remainder])?;
    let by = caller.signed(asked.by.as_deref().unwrap_or_default());

    let seen = find(&caller, key).await?;
    let (record, obstacle) = if seen.runs() == asked.runs {
        match caller.ledger.resolve(&seen, resolution.clone(), &by, &asked.reason).await {
            Ok(record) => return Ok(shown(&record)),
            Err(Error::Unresolvable(refusal)) => (find(&caller, key).await?, refusal.reason),
            Err(error) => return Err(error.into()),
        }
    } else {
        (seen, Obstacle::Changed)
    };

    let has_landed = caller.ledger.history(key).await?.iter().any(|entry| {
        (entry.event, entry.state, entry.runs) == (Event::Resolved, state, asked.runs)
            && entry.by.as_ref() == Some(&by)
    });
    let differs = match resolution {
        Resolution::Done(result) => result.as_ref() != record.result(),
        Resolution::Partly(partial) => Some(partial) != record.partial(),
        _ => false,
    };
    if has_landed && !differs {
        Ok(shown(&record))
    } else {
        Err(Problem::refused(&record, obstacle))
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct DecideRequest {
    /// The record's `approval_request` when its arguments were read. Other arguments have another.
    request: u32,
    /// What was checked, for the history.
    reason: String,
    /// The operator's name, which the history keeps beside the token's id.
    by: Option<String>,
}

/// Let a call that awaits approval run, when it is next made
#[utoipa::path(post, path = "/v1/records/{key}/approve", tag = "operator", request_body = DecideRequest,
    params(("key" = String, Path, description = "The whole key")),
    responses((status = 200, description = "The record as it now stands", body = OneRecord)))]
async fn approve_record(
    caller: Caller,
    KeyInPath(key): KeyInPath,
    Body(asked): Body<DecideRequest>,
) -> Result<Response, Problem> {
    decide(&caller, key, asked, Event::Approved).await
}

/// Reject a call that awaits approval
#[utoipa::path(post, path = "/v1/records/{key}/deny", tag = "operator", request_body = DecideRequest,
    params(("key" = String, Path, description = "The whole key")),
    responses((status = 200, description = "The record as it now stands", body = OneRecord)))]
async fn deny_record(
    caller: Caller,
    KeyInPath(key): KeyInPath,
    Body(asked): Body<DecideRequest>,
) -> Result<Response, Problem> {
    decide(&caller, key, asked, Event::Denied).await
}

async fn decide(
    caller: &Caller,
    key: KeyId,
    DecideRequest { request, reason, by }: DecideRequest,
    decision: Event,
) -> Result<Response, Problem> {
    caller.require(Role::Operator)?;
    let (ledger, by) = (&caller.ledger, caller.signed(by.as_deref().unwrap_or_default()));
    let seen = find(caller, key).await?;
    if seen.approval_request().is_some_and(|open| open != request) {
        return Err(Problem::refused(&seen, Obstacle::OtherArguments));
    }
    let decided = match decision {
        Event::Approved => ledger.approve(&seen, &by, reason).await,
        _ => ledger.deny(&seen, &by, reason).await,
    };
    let Err(Error::Unresolvable(refusal)) = decided else { return Ok(shown(&*decided?)) };

    let history = ledger.history(key).await?;
    // What precedes the first request is number 0, and only the last request can stand.
    let requests = history.split(|entry| entry.event == Event::ApprovalRequested);
    let has_landed = requests.zip(0..).last().is_some_and(|(since, number)| {
        number == request
            && since.iter().any(|entry| entry.event == decision && entry.by.as_ref() == Some(&by))
    });
    if has_landed {
        Ok(shown(&*find(caller, key).await?))
    } else {
        Err(Problem::refused(&seen, refusal.reason))
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ReopenRecord {
    /// What was checked, for the history.
    reason: String,
    /// The operator's name, which the history keeps beside the token's id.
    by: Option<String>,
}

/// Let a business key that is done, partly done or failed run again
#[utoipa::path(post, path = "/v1/records/{key}/reopen", tag = "operator", request_body = ReopenRecord,
    params(("key" = String, Path, description = "The whole key")),
    responses((status = 200, description = "The record as it now stands", body = OneRecord)))]
async fn reopen_record(
    caller: Caller,
    KeyInPath(key): KeyInPath,
    Body(asked): Body<ReopenRecord>,
) -> Result<Response, Problem> {
    caller.require(Role::Operator)?;
    let by = caller.signed(asked.by.as_deref().unwrap_or_default());
    let seen = find(&caller, key).await?;
    let reopened = caller.ledger.reopen(&seen, &by, asked.reason).await;
    let Err(Error::Unresolvable(refusal)) = reopened else { return Ok(shown(&*reopened?)) };

    let history = caller.ledger.history(key).await?;
    let has_landed = history
        .iter()
        .any(|entry| entry.event == Event::Reopened && entry.by.as_ref() == Some(&by));
    if has_landed {
        Ok(shown(&*find(&caller, key).await?))
    } else {
        Err(Problem::refused(&seen, refusal.reason))
    }
}
