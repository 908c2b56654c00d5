//! An operator's queries.

use std::sync::Arc;

use axum::Json;
use axum::extract::Query as Params;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use idem_core::{HistoryQuery, KeyId, Query, Record, State, Timestamp};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::KeyInPath;
use crate::auth::{Caller, Role};
use crate::problem::Problem;
use crate::shapes::{self, Paging};
use crate::state::AppState;
use idem_core::report::standing::later_round;

pub(super) fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(list_records))
        .routes(routes!(show_record))
        .routes(routes!(list_history))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichRecords {
    /// States, with commas between: `pending`, `done`, `failed`, `not_applied`, `unknown`, `attached`,
    /// `rejected`, `partly`, `awaiting_approval`.
    state: Option<String>,
    tool: Option<String>,
    conversation: Option<String>,
    turn: Option<String>,
    /// The start of a key, or a provider key.
    key: Option<String>,
    /// Text in the business key, the arguments, a result or the error, in any case.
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
pub(super) struct OneRecord<'a> {
    record: shapes::Record<'a>,
}

pub(super) fn shown(record: &Record) -> Response {
    Json(OneRecord { record: shapes::Record::of(record) }).into_response()
}

#[derive(Serialize, ToSchema)]
struct RecordAmongRounds<'a> {
    record: shapes::Record<'a>,
    /// The key of the round that now answers its business key, if that is another.
    #[schema(value_type = Option<String>)]
    latest_round: Option<KeyId>,
}

/// Read one record
#[utoipa::path(get, path = "/v1/records/{key}", tag = "operator",
    params(("key" = String, Path, description = "The whole key")),
    responses((status = 200, description = "The record", body = RecordAmongRounds)))]
async fn show_record(caller: Caller, KeyInPath(key): KeyInPath) -> Result<Response, Problem> {
    caller.require(Role::Operator)?;
    let record = find(&caller, key).await?;
    let latest_round = later_round(&caller.ledger, &record).await?;
    Ok(Json(RecordAmongRounds { record: shapes::Record::of(&record), latest_round })
        .into_response())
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

pub(super) async fn find(caller: &Caller, key: KeyId) -> Result<Arc<Record>, Problem> {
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
