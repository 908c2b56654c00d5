//! The routes behind `idem-remote`, which forwards a ledger's commands and queries.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json, Router};
use idem_core::store::wire::{Answers, Batch, FORMAT, MAX_COMMANDS, Outcome, Question};
use idem_core::store::{
    Authority, Clock, Command, Store, StoreError, StoreErrorKind, StoreFuture, SystemClock,
};
use idem_core::{Entry, Error, HistoryQuery, Page, Query, Record};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::body::Body;
use crate::problem::Problem;
use crate::state::AppState;
use crate::{Config, Role};

pub(crate) fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new().routes(routes!(commands)).routes(routes!(records)).routes(routes!(history))
}

/// The API, for idem's own tests. With `unconfined`, any valid token has the whole of that store on
/// these routes, as the conformance suite needs. No [`Server`](crate::Server) can be set up so.
#[doc(hidden)]
pub fn router_for_tests(
    store: Arc<dyn Store>,
    config: &Config,
    unconfined: Option<Arc<dyn Store>>,
) -> Result<Router, Error> {
    let state = AppState::new(store, config)?;
    let router = super::routes(&state).with_state(state);
    Ok(match unconfined {
        Some(store) => router.layer(Extension(Unconfined(store))),
        None => router,
    })
}

#[derive(Clone)]
struct Unconfined(Arc<dyn Store>);

/// Apply a batch of idem-remote's commands
#[utoipa::path(post, path = "/v1/store/commands", tag = "store", request_body = Object,
    responses((status = 200, description = "An outcome for each command", body = Object)))]
async fn commands(
    State(state): State<AppState>,
    caller: Caller,
    unconfined: Option<Extension<Unconfined>>,
    Body(batch): Body<Batch<Vec<Command>>>,
) -> Result<Json<Answers>, Problem> {
    check_format(batch.format)?;
    if batch.commands.len() > MAX_COMMANDS {
        let fix = format!("a batch holds {MAX_COMMANDS} commands at most; split it");
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_many_commands", fix));
    }
    // Its sender may have given its claims back by now.
    if SystemClock.now() >= batch.expires_at {
        return Ok(Json(Answers { now: SystemClock.now(), outcomes: None }));
    }
    let rights = Rights::of(caller, state, unconfined);
    let start = |command: Command| {
        rights.allow(command.authority(), command.namespace())?;
        command.check_limits()?;
        Ok(rights.store.apply(command))
    };
    // All are started before any is awaited, so that they share a commit.
    let started: Vec<_> = batch.commands.into_iter().map(start).collect();
    let mut outcomes = Vec::with_capacity(started.len());
    for command in started {
        outcomes.push(outcome(command).await);
    }
    Ok(Json(Answers { now: SystemClock.now(), outcomes: Some(outcomes) }))
}

/// Answer idem-remote's query of records
#[utoipa::path(post, path = "/v1/store/records", tag = "store", request_body = Object,
    responses((status = 200, description = "A page of records, or a refusal", body = Object)))]
async fn records(
    State(state): State<AppState>,
    caller: Caller,
    unconfined: Option<Extension<Unconfined>>,
    Body(Question { format, mut query }): Body<Question<Query>>,
) -> Result<Json<Outcome<Page<Arc<Record>>>>, Problem> {
    check_format(format)?;
    let rights = Rights::of(caller, state, unconfined);
    query.all_namespaces &= !rights.is_confined;
    let allowed = rights.allow(query.authority(), query.namespace());
    Ok(Json(outcome(allowed.map(|()| rights.store.records(query))).await))
}

/// Answer idem-remote's query of history
#[utoipa::path(post, path = "/v1/store/history", tag = "store", request_body = Object,
    responses((status = 200, description = "A page of entries, or a refusal", body = Object)))]
async fn history(
    State(state): State<AppState>,
    caller: Caller,
    unconfined: Option<Extension<Unconfined>>,
    Body(Question { format, mut query }): Body<Question<HistoryQuery>>,
) -> Result<Json<Outcome<Page<Entry>>>, Problem> {
    check_format(format)?;
    let rights = Rights::of(caller, state, unconfined);
    query.all_namespaces &= !rights.is_confined;
    let allowed = rights.allow(Authority::Operator, query.namespace());
    Ok(Json(outcome(allowed.map(|()| rights.store.history(query))).await))
}

fn check_format(format: u32) -> Result<(), Problem> {
    if format == FORMAT {
        return Ok(());
    }
    let fix = format!("this server reads format {FORMAT} and not {format}; upgrade it");
    Err(Problem::new(StatusCode::BAD_REQUEST, "unknown_format", fix))
}

struct Rights {
    caller: Caller,
    store: Arc<dyn Store>,
    is_confined: bool,
}

impl Rights {
    fn of(caller: Caller, state: AppState, unconfined: Option<Extension<Unconfined>>) -> Self {
        let is_confined = unconfined.is_none();
        let store = unconfined.map_or(state.store, |Extension(Unconfined(store))| store);
        Self { caller, store, is_confined }
    }

    fn allow(&self, needed: Authority, namespace: &str) -> Result<(), StoreError> {
        let own = &self.caller.namespace;
        let refusal = match needed {
            _ if !self.is_confined => return Ok(()),
            Authority::Agent | Authority::Operator if namespace != own => format!(
                "the token is for the namespace {own:?} only; \
                 name no namespace, or use a token that was created for the other one"
            ),
            Authority::Agent => return Ok(()),
            Authority::Operator if self.caller.require(Role::Operator).is_ok() => return Ok(()),
            Authority::Operator => {
                "an agent's token cannot do this; use one created with `--role operator`".to_owned()
            }
            _ => "a hosted ledger sweeps itself; to purge now, open the server's own ledger".into(),
        };
        Err(StoreError::new(StoreErrorKind::Denied, refusal))
    }
}

async fn outcome<T>(started: Result<StoreFuture<T>, StoreError>) -> Outcome<T> {
    async { started?.await.map_err(for_tenant) }.await.into()
}

/// The store's own words name its files and hosts, so they go to the log alone.
fn for_tenant(error: StoreError) -> StoreError {
    let kind = error.kind();
    if kind == StoreErrorKind::Denied {
        return error;
    }
    tracing::warn!(target: "idem", "{error}");
    let message = format!("the hosted ledger's storage failed ({kind:?}); see the server's log");
    let told = StoreError::new(kind, message);
    if error.may_have_committed() { told.after_commit_began() } else { told }
}
