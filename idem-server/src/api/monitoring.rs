//! Health and metrics.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use idem_core::Key;
use serde_json::{Value, json};

use crate::auth::Caller;
use crate::problem::Problem;
use crate::state::AppState;

const PATIENCE: Duration = Duration::from_secs(5);

/// Check that the server reaches its database
#[utoipa::path(get, path = "/health", tag = "server", security(()),
    responses((status = 200, description = "The database answered a read", body = Object)))]
pub(super) async fn health(State(state): State<AppState>) -> Result<Json<Value>, Problem> {
    let absent = state.ledger.key_id(&Key::business("idem/health", 0)?)?;
    let detail = match tokio::time::timeout(PATIENCE, state.ledger.record(absent)).await {
        Ok(Ok(_)) => return Ok(Json(json!({ "status": "ok" }))),
        Ok(Err(error)) => {
            tracing::error!(target: "idem", "{error}");
            "the server cannot read its database; its log has the cause".to_owned()
        }
        Err(_) => format!("the server's database did not answer in {PATIENCE:?}"),
    };
    Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", detail))
}

/// Read the metrics of the token's namespace
#[utoipa::path(get, path = "/metrics", tag = "server", responses(
    (status = 200, description = "Prometheus text", body = String, content_type = "text/plain")))]
pub(super) async fn metrics(
    State(state): State<AppState>,
    caller: Caller,
) -> Result<impl IntoResponse, Problem> {
    let text = state.meters.of(&caller.namespace).render(&caller.ledger).await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
