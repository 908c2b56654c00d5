//! The operator's page: HTML made on the server, with no script and no outside assets.

mod address;
mod approvals;
mod chart;
mod conversation;
mod decision;
mod effects;
mod home;
mod outage;
mod record;
mod refusal;
mod search;
mod session;
mod sign_in;
mod text;

use askama::Template;
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn, map_response};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{any, get, post};

use crate::outage::MAX_EXPORT_BYTES;
use crate::state::AppState;
use refusal::Refusal;

const MAX_FORM_BYTES: usize = 256 << 10;

const CONTENT_POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self'; \
                              form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

/// `/` and everything under `/ui`.
pub(crate) fn routes() -> Router<AppState> {
    let asset = |kind, body: &'static str| get(([(header::CONTENT_TYPE, kind)], body));
    let large = || DefaultBodyLimit::max(MAX_EXPORT_BYTES + MAX_FORM_BYTES);
    Router::new()
        .route("/", get(home::show))
        .route("/ui/effects", get(effects::show))
        .route("/ui/search", get(search::show))
        .route("/ui/approvals", get(approvals::show))
        .route("/ui/outage", get(outage::show))
        .route("/ui/outage/selection", post(outage::preview_selection).layer(large()))
        .route("/ui/outage/export", post(outage::preview_export).layer(large()))
        .route("/ui/outage/resolution", post(outage::resolve).layer(large()))
        .route("/ui/records/{key}", get(record::show).post(decision::submit))
        .route("/ui/conversation", get(conversation::show))
        .route("/ui/sign-in", get(sign_in::show).post(sign_in::submit))
        .route("/ui/sign-out", post(sign_in::sign_out))
        .route("/ui/style.css", asset("text/css; charset=utf-8", include_str!("style.css")))
        .route("/ui/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .route("/ui/{*rest}", any(async || Refusal::not_found("There is no page at this address.")))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(map_response(protect))
        .layer(from_fn(address::note_depth))
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn render(status: StatusCode, page: &impl Template) -> Response {
    match page.render() {
        Ok(html) => (status, Html(html)).into_response(),
        Err(error) => {
            tracing::error!(%error, "the operator's page could not be rendered");
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
    }
}
