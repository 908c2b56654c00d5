//! The HTTP API: its routes, the token check in front of them, and their OpenAPI document.

mod calls;
mod confirm;
mod decisions;
mod ending;
mod monitoring;
mod operator;
pub(crate) mod store;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{FromRequestParts, MatchedPath, Path, Request, State};
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use idem_core::KeyId;
use idem_core::adapter::request_span;
use tracing::Instrument as _;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::problem::{self, Problem};
use crate::state::AppState;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "idem",
        description = "A hosted ledger of tool calls. Answers may gain members, and a `state`, \
                       `event`, `answer` or `code` may gain values. Run a tool only on `run`."
    ),
    components(schemas(problem::Document)),
    security(("token" = []))
)]
struct Frame;

pub(crate) fn routes(state: &AppState) -> Router<AppState> {
    let (router, document) = OpenApiRouter::with_openapi(<Frame as utoipa::OpenApi>::openapi())
        .merge(calls::routes())
        .merge(confirm::routes())
        .merge(operator::routes())
        .merge(decisions::routes())
        .merge(store::routes())
        .routes(routes!(monitoring::metrics))
        .routes(routes!(openapi))
        .route_layer(from_fn_with_state(state.clone(), admit))
        .routes(routes!(monitoring::health))
        .split_for_parts();
    router.layer(Extension(Arc::new(completed(document))))
}

/// Stands before every route but the health check, so that none can forget to ask for a token.
async fn admit(
    State(state): State<AppState>,
    caller: Caller,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Response {
    let (meter, started) = (state.meters.of(&caller.namespace), Instant::now());
    let namespace = caller.namespace.clone();
    request.extensions_mut().insert(caller);
    let traceparent = request.headers().get("traceparent").and_then(|it| it.to_str().ok());
    let span = request_span(traceparent);
    let served = state.shares.serve(&namespace, &state.limits, request, next);
    let response = served.instrument(span).await.into_response();
    meter.count_request(route.as_str(), response.status(), started.elapsed());
    response
}

/// The `{key}` of a route.
struct KeyInPath(KeyId);

impl FromRequestParts<AppState> for KeyInPath {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        let key = Path::from_request_parts(parts, state).await;
        let fix = "a key is 64 hex digits; send the whole of the one that the server gave";
        key.map(|Path(key)| Self(key)).map_err(|_| Problem::invalid(fix))
    }
}

/// Read this document
#[utoipa::path(get, path = "/v1/openapi.json", tag = "server",
    responses((status = 200, description = "The API, as OpenAPI", body = Object)))]
async fn openapi(Extension(document): Extension<Arc<OpenApi>>) -> Response {
    Json(&*document).into_response()
}

/// Adds what every route has in common: the token, and problems.
fn completed(mut document: OpenApi) -> OpenApi {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let refusal = ResponseBuilder::new()
        .description("The request was refused, or the server failed")
        .content(problem::MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    let paths = document.paths.paths.values_mut();
    for operation in paths.flat_map(|path| [&mut path.get, &mut path.post]).flatten() {
        operation.responses.responses.insert("default".to_owned(), refusal.clone().into());
    }
    document
}
