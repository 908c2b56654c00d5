//! Addresses. All are relative to the overview's, so the page works beneath any path of a proxy.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use idem_core::KeyId;

tokio::task_local! {
    /// How many folders beneath the overview the request is.
    static DEPTH: usize;
}

pub(super) async fn note_depth(request: Request, next: Next) -> Response {
    let depth = request.uri().path().matches('/').count().saturating_sub(1);
    DEPTH.scope(depth, next.run(request)).await
}

/// The way from the page that is being made to the overview.
pub(super) fn root() -> String {
    format!("./{}", "../".repeat(DEPTH.try_with(|depth| *depth).unwrap_or(0)))
}

pub(super) fn redirect(to: &str) -> Response {
    Redirect::to(&(root() + to)).into_response()
}

/// A path with those of the parameters that are not empty.
pub(super) fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let set = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(set).finish();
    format!("{path}?{query}")
}

pub(super) fn record_path(key: KeyId) -> String {
    format!("ui/records/{key}")
}

pub(super) fn effects_path(value: &str) -> String {
    link("ui/effects", &[("of", value)])
}
