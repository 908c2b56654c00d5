//! An operator's queries, and resolving an unknown record.

use std::sync::Arc;

use axum::Json;
use axum::extract::Query as Params;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use idem_core::{
    Error, Event, HistoryQuery, KeyId, Obstacle, Query, Record, Resolution, State, Timestamp,
};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::KeyInPath;
use crate::auth::{Caller, Role};
use crate::body::{Body, present};
use crate::problem::Problem;
use crate::shapes::{self, Paging};
use crate::state::AppState;

pub(super) fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(list_records))
        .routes(routes!(show_record))
        .routes(routes!(list_history))
        .routes(routes!(resolve_record))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichRecords {
    /// States, with commas between: `pending`, `done`, `failed`, `not_applied`, `unknown`, `attached`.
    state: Option<String>,
    tool: Option<String>,
    conversation: Option<String>,
    turn: Option<String>,
    /// The start of a key, or a provider key.
    key: Option<String>,
    /// Text in the arguments or the business key, in any case.
    text: Option<String>,
    /// Created at or after this RFC 3339 time in UTC.
    since: Option<String>,
    /// Created before this RFC 3339 time in UTC.
    before: Option<String>,
    /// The previous page's `cursor`.
    #[param(value_type = Option<String>)]
    cursor: Option<u64>,
    /// 100 unless set, and 1,000 at most.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct RecordPage<'a> {
    records: Vec<shapes::Record<'a>>,
    #[serde(flatten)]
    paging: Paging,
}

/// List records, newest first
#[utoipa::path(get, path = "/v1/records", tag = "operator", params(WhichRecords),
    responses((status = 200, description = "A page of records", body = RecordPage)))]
async fn list_records(
    caller: Caller,
    Params(which): Params<WhichRecords>,
) -> Result<Response, Problem> {
    caller.require(Role::Operator)?;
    let mut query = Query::default();
    let states = which.state.iter().flat_map(|states| states.split(','));
    query.states = states.map(state).collect::<Result<_, _>>()?;
    (query.tool, query.conversation, query.turn) = (which.tool, which.conversation, which.turn);
    (query.key, query.text) = (which.key, which.text);
    (query.since, query.before) = (time(which.since)?, time(which.before)?);
    (query.cursor, query.limit) = (which.cursor, which.limit);
    let page = caller.ledger.records(query).await?;
    let records = shapes::Record::all(&page.items);
    Ok(Json(RecordPage { records, paging: Paging::of(&page) }).into_response())
}

#[derive(Serialize, ToSchema)]
struct OneRecord<'a> {
    record: shapes::Record<'a>,
}

fn shown(record: &Record) -> Response {
    Json(OneRecord { record: shapes::Record::of(record) }).into_response()
}

/// Read one record
#[utoipa::path(get, path = "/v1/records/{key}", tag = "operator",
    params(("key" = String, Path, description = "The whole key")),
    responses((status = 200, description = "The record", body = OneRecord)))]
async fn show_record(caller: Caller, KeyInPath(key): KeyInPath) -> Result<Response, Problem> {
    caller.require(Role::Operator)?;
    Ok(shown(&*find(&caller, key).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichEntries {
    /// A record's whole key.
    #[param(value_type = Option<String>)]
    key: Option<KeyId>,
    conversation: Option<String>,
    tool: Option<String>,
    /// Written at or after this RFC 3339 time in UTC.
    since: Option<String>,
    /// The previous page's `cursor`.
    #[param(value_type = Option<String>)]
    cursor: Option<u64>,
    /// 100 unless set, and 1,000 at most.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct EntryPage<'a> {
    entries: Vec<shapes::Entry<'a>>,
    #[serde(flatten)]
    paging: Paging,
}

/// List the history, oldest first
#[utoipa::path(get, path = "/v1/history", tag = "operator", params(WhichEntries),
    responses((status = 200, description = "A page of entries", body = EntryPage)))]
async fn list_history(
    caller: Caller,
    Params(which): Params<WhichEntries>,
) -> Result<Response, Problem> {
    caller.require(Role::Operator)?;
    let mut query = HistoryQuery::default();
    (query.key, query.conversation, query.tool) = (which.key, which.conversation, which.tool);
    (query.since, query.cursor, query.limit) = (time(which.since)?, which.cursor, which.limit);
    let page = caller.ledger.entries(query).await?;
    let entries = page.items.iter().map(shapes::Entry::of).collect();
    Ok(Json(EntryPage { entries, paging: Paging::of(&page) }).into_response())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ResolveRecord {
    state: ResolvedState,
    /// With `done`, what the tool would have returned. Null is a result; leave it out for none.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Value>)]
    result: Option<Box<RawValue>>,
    /// The record's `runs` when the provider was checked. A call that has run since is refused.
    runs: u32,
    /// What was checked, for the history.
    reason: String,
    /// The operator's name, which the history keeps beside the token's id.
    by: Option<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ResolvedState {
    Done,
    Failed,
    NotApplied,
}

impl ResolveRecord {
    fn resolution(&self) -> Result<(State, Resolution), Problem> {
        Ok(match (self.state, &self.result) {
            (ResolvedState::Done, Some(result)) => (State::Done, Resolution::done(result)?),
            (ResolvedState::Done, None) => (State::Done, Resolution::Done(None)),
            (_, Some(_)) => {
                return Err(Problem::invalid("only `done` has a `result`; leave it out"));
            }
            (ResolvedState::Failed, None) => (State::Failed, Resolution::Failed),
            (ResolvedState::NotApplied, None) => (State::NotApplied, Resolution::NotApplied),
        })
    }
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
    let (state, resolution) = asked.resolution()?;
    let by = caller.signed(asked.by.as_deref().unwrap_or_default());

    let seen = find(&caller, key).await?;
    let (record, obstacle) = if seen.runs() == asked.runs {
        match caller.ledger.resolve(&seen, resolution.clone(), &by, &asked.reason).await {
            Ok(record) => return Ok(shown(&record)),
            Err(Error::Unresolvable(refusal)) => (refusal.record, refusal.reason),
            Err(error) => return Err(error.into()),
        }
    } else {
        (seen, Obstacle::Changed)
    };

    let has_landed = caller.ledger.history(key).await?.iter().any(|entry| {
        (entry.event, entry.state, entry.runs) == (Event::Resolved, state, asked.runs)
            && entry.by.as_ref() == Some(&by)
    });
    let differs =
        matches!(&resolution, Resolution::Done(result) if result.as_ref() != record.result());
    if has_landed && !differs {
        return Ok(shown(&record));
    }
    let detail = format!("the record cannot be resolved: {obstacle}");
    Err(Problem::new(StatusCode::CONFLICT, "unresolvable", detail))
}

async fn find(caller: &Caller, key: KeyId) -> Result<Arc<Record>, Problem> {
    caller.ledger.record(key).await?.ok_or_else(|| {
        let detail = format!("this token's namespace has no record {key:.12}; it may have expired");
        Problem::new(StatusCode::NOT_FOUND, "not_found", detail)
    })
}

fn state(name: &str) -> Result<State, Problem> {
    State::deserialize(name.into_deserializer())
        .map_err(|error: serde::de::value::Error| Problem::invalid(format!("`state`: {error}")))
}

fn time(text: Option<String>) -> Result<Option<Timestamp>, Problem> {
    let parsed = text.as_deref().map(humantime::parse_rfc3339).transpose().map_err(|error| {
        Problem::invalid(format!("{error}; write a time in UTC, as in 2026-06-01T09:30:00Z"))
    })?;
    Ok(parsed.map(Into::into))
}
