//! Errors as `application/problem+json` (RFC 9457).

use axum::Json;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use idem_core::store::{Refusal, StoreError, StoreErrorKind};
use idem_core::text::excerpt;
use idem_core::{Error, Obstacle, Record};
use serde::Serialize;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// Why a request was refused.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    pub(crate) code: &'static str,
    pub(crate) detail: String,
}

/// Why a request was refused.
#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Problem)]
pub(crate) struct Document<'a> {
    /// The HTTP status, in words.
    title: &'a str,
    status: u16,
    /// A stable name to match on.
    code: &'a str,
    /// The cause and the fix, for a person.
    detail: &'a str,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self { status, code, detail: detail.into() }
    }

    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", detail)
    }

    /// A decision that has changed nothing.
    pub(crate) fn refused(record: &Record, obstacle: Obstacle) -> Self {
        let code = match obstacle {
            Obstacle::OtherArguments => "other_arguments",
            Obstacle::NotAwaiting => "not_awaiting_approval",
            Obstacle::NoBusinessKey
            | Obstacle::Unresolved
            | Obstacle::Superseded
            | Obstacle::NotClosed => "not_reopenable",
            _ => "unresolvable",
        };
        let (tool, key) = (excerpt(record.tool(), 80), record.key());
        let detail = format!("`{tool}` (key {key:.12}) was left as it is: {obstacle}");
        Self::new(StatusCode::CONFLICT, code, detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, code, detail } = &self;
        let title = status.canonical_reason().unwrap_or_default();
        let document = Document { title, status: status.as_u16(), code, detail };
        let mut response = (*status, [(CONTENT_TYPE, MEDIA_TYPE)], Json(document)).into_response();
        let advice = match *status {
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            // Every rate is at least one a second.
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((RETRY_AFTER, HeaderValue::from(1)))
            }
            _ => None,
        };
        response.headers_mut().extend(advice);
        response
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Store(error) => return error.into(),
            Error::Unknown(_) => "unknown",
            Error::InFlight(_) => "in_flight",
            Error::Conflict(_) => "conflict",
            Error::Held(_) => "held",
            Error::Failed(_) => "failed",
            Error::ResultUnavailable(_) => "result_unavailable",
            Error::Rejected(_) => "rejected",
            Error::Partly(_) => "partly",
            Error::Undone(_) => "undone",
            Error::AwaitingApproval(_) => "awaiting_approval",
            Error::Unresolvable(refusal) => return Self::refused(&refusal.record, refusal.reason),
            _ => return Self::invalid(error.to_string()),
        };
        Self::new(StatusCode::CONFLICT, code, error.to_string())
    }
}

/// A store's message names files and hosts, so it goes to the log and not to a tenant.
impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        if error.kind() == StoreErrorKind::Denied {
            return Self::new(StatusCode::FORBIDDEN, "forbidden", error.to_string());
        }
        if let Some(refusal) = error.refusal() {
            let (status, code) = match refusal {
                Refusal::Restored => (StatusCode::SERVICE_UNAVAILABLE, "restored"),
                _ => (StatusCode::FORBIDDEN, "encrypted"),
            };
            return Self::new(status, code, error.to_string());
        }
        tracing::error!(target: "idem", "{error}");
        if error.is_retryable() {
            let detail = "the server cannot use its database for now; send the request again";
            return Self::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", detail);
        }
        let detail = "the server's database failed; the server's log has the cause";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "store_failed", detail)
    }
}

/// Rewrites the refusals that axum makes itself, which are plain text or empty.
pub(crate) async fn from_plain(response: Response) -> Response {
    const MOST_BYTES: usize = 4 << 10;
    let status = response.status();
    let media_type = response.headers().get(CONTENT_TYPE);
    let is_plain = media_type.is_none_or(|value| value.as_bytes().starts_with(b"text/plain"));
    if !is_plain || !(status.is_client_error() || status.is_server_error()) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, MOST_BYTES).await.unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let (code, detail) = match status {
        StatusCode::NOT_FOUND => ("not_found", "there is no such route; see /v1/openapi.json"),
        StatusCode::METHOD_NOT_ALLOWED => ("method_not_allowed", "use a method listed in `Allow`"),
        StatusCode::PAYLOAD_TOO_LARGE => ("too_large", &*text),
        _ if status.is_server_error() => ("internal", &*text),
        _ => ("invalid", &*text),
    };
    let (problem, body) = Problem::new(status, code, detail).into_response().into_parts();
    head.headers.remove(CONTENT_LENGTH);
    head.headers.extend(problem.headers);
    Response::from_parts(head, body)
}
