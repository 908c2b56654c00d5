//! The routes behind `idem-remote`, which forwards a ledger's commands and queries.

use std::sync::Arc;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use idem_core::store::wire::{Answers, Batch, Envelope, FORMAT, MAX_COMMANDS, Outcome, Question};
use idem_core::store::{
    Authority, Clock, Command, Count, CountQuery, Store, StoreError, StoreErrorKind, StoreFuture,
    SystemClock,
};
use idem_core::{Damage, Entry, HistoryQuery, Page, Query, Record};
use serde::de::DeserializeOwned;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::auth::{Caller, Role};
use crate::body::Unparsed;
use crate::problem::Problem;
use crate::state::AppState;

pub(crate) fn routes() -> OpenApiRouter<AppState> {
    OpenApiRouter::new()
        .routes(routes!(store_commands))
        .routes(routes!(store_records))
        .routes(routes!(store_history))
        .routes(routes!(store_counts))
}

/// Apply a batch of idem-remote's commands
#[utoipa::path(post, path = "/v1/store/commands", tag = "store", request_body = Object,
    responses((status = 200, description = "An outcome for each command", body = Object)))]
async fn store_commands(rights: Rights, body: Unparsed) -> Result<Json<Answers>, Problem> {
    let Envelope { format, commands } = body.parse()?;
    if commands.len() > MAX_COMMANDS {
        let fix = format!("a batch holds {MAX_COMMANDS} commands at most; split it");
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_many_commands", fix));
    }
    if let Some(refusal) = refusal_of(format)? {
        let outcomes = commands.iter().map(|_| Err(refusal.clone()).into()).collect();
        return Ok(Json(Answers { now: SystemClock.now(), outcomes: Some(outcomes) }));
    }
    let batch: Batch<Vec<Command>> = body.parse()?;
    // Its sender may have given its claims back by now.
    if SystemClock.now() >= batch.expires_at {
        return Ok(Json(Answers { now: SystemClock.now(), outcomes: None }));
    }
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
async fn store_records(
    rights: Rights,
    body: Unparsed,
) -> Result<Json<Outcome<Page<Arc<Record>>>>, Problem> {
    answer(&body, |mut query: Query| {
        query.all_namespaces &= !rights.is_confined;
        rights.allow(query.authority(), query.namespace())?;
        Ok(without_others_damage(rights.store.records(query)))
    })
    .await
}

/// Answer idem-remote's query of history
#[utoipa::path(post, path = "/v1/store/history", tag = "store", request_body = Object,
    responses((status = 200, description = "A page of entries, or a refusal", body = Object)))]
async fn store_history(
    rights: Rights,
    body: Unparsed,
) -> Result<Json<Outcome<Page<Entry>>>, Problem> {
    answer(&body, |mut query: HistoryQuery| {
        query.all_namespaces &= !rights.is_confined;
        rights.allow(Authority::Operator, query.namespace())?;
        Ok(without_others_damage(rights.store.history(query)))
    })
    .await
}

/// Answer idem-remote's query of counts
#[utoipa::path(post, path = "/v1/store/counts", tag = "store", request_body = Object,
    responses((status = 200, description = "The sums of events, or a refusal", body = Object)))]
async fn store_counts(
    rights: Rights,
    body: Unparsed,
) -> Result<Json<Outcome<Option<Vec<Count>>>>, Problem> {
    answer(&body, |mut query: CountQuery| {
        query.all_namespaces &= !rights.is_confined;
        rights.allow(Authority::Operator, &query.namespace)?;
        Ok(rights.store.counts(query))
    })
    .await
}

/// Reads a query in this server's format, and gives the outcome of what `start` makes of it.
async fn answer<Q: DeserializeOwned, T>(
    body: &Unparsed,
    start: impl FnOnce(Q) -> Result<StoreFuture<T>, StoreError>,
) -> Result<Json<Outcome<T>>, Problem> {
    let started = match refusal_of(body.parse::<Envelope>()?.format)? {
        Some(refusal) => Err(refusal),
        None => start(body.parse::<Question<Q>>()?.query),
    };
    Ok(Json(outcome(started).await))
}

/// A client shows its user the message of an outcome, and never the body of a 400. So one that is
/// too old gets its refusal as the outcome of whatever it asked.
fn refusal_of(format: u32) -> Result<Option<StoreError>, Problem> {
    if format > FORMAT {
        let fix = format!("this server reads format {FORMAT} and not {format}; upgrade it");
        return Err(Problem::new(StatusCode::BAD_REQUEST, "unknown_format", fix));
    }
    Ok((format < FORMAT).then(|| {
        let message = format!(
            "the hosted ledger reads wire format {FORMAT}, and this client sends format {format}, so \
             nothing was done; upgrade idem in this client"
        );
        StoreError::new(StoreErrorKind::Incompatible, message)
    }))
}

/// Nobody can tell whose a damaged row is, so a tenant learns only where it is.
fn without_others_damage<T: Send + 'static>(page: StoreFuture<Page<T>>) -> StoreFuture<Page<T>> {
    Box::pin(async {
        let mut page = page.await?;
        let problem = "it cannot be read; run `idem verify` on the server's own ledger";
        let error = StoreError::new(StoreErrorKind::Corrupt, problem);
        for damage in &mut page.damaged {
            *damage = Damage::new(None, std::mem::take(&mut damage.place), &error);
        }
        Ok(page)
    })
}

struct Rights {
    caller: Caller,
    store: Arc<dyn Store>,
    is_confined: bool,
}

impl FromRequestParts<AppState> for Rights {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        let caller = Caller::from_request_parts(parts, state).await?;
        #[cfg(feature = "testing")]
        if let Some(testing::Unconfined(store)) = parts.extensions.remove() {
            return Ok(Self { caller, store, is_confined: false });
        }
        Ok(Self { caller, store: Arc::clone(&state.store), is_confined: true })
    }
}

impl Rights {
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
    if kind == StoreErrorKind::Denied || error.refusal().is_some() {
        return error;
    }
    tracing::warn!(target: "idem", "{error}");
    let message = format!("the hosted ledger's storage failed ({kind:?}); see the server's log");
    let told = StoreError::new(kind, message);
    if error.may_have_committed() { told.after_commit_began() } else { told }
}

#[cfg(feature = "testing")]
pub(crate) mod testing {
    use axum::{Extension, Router};

    use super::{AppState, Arc, Store};

    #[derive(Clone)]
    pub(super) struct Unconfined(pub(super) Arc<dyn Store>);

    /// The API, for idem's own tests. With `unconfined`, any valid token has the whole of that
    /// store on these routes, as the conformance suite needs.
    pub fn router_for_tests(
        store: Arc<dyn Store>,
        config: &crate::Config,
        unconfined: Option<Arc<dyn Store>>,
    ) -> Result<Router, idem_core::Error> {
        let state = AppState::new(store, config)?;
        let router = crate::api::routes(&state).with_state(state);
        Ok(match unconfined {
            Some(store) => router.layer(Extension(Unconfined(store))),
            None => router,
        })
    }
}
