//! The page for a request that cannot be answered.

use askama::Template;
use axum::extract::multipart::MultipartError;
use axum::extract::rejection::{FormRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use idem_core::Error;
use idem_core::store::Refusal as Why;

use super::text::show;
use super::{MAX_FORM_BYTES, render};
use crate::outage::MAX_EXPORT_BYTES;

#[derive(Template)]
#[template(path = "refusal.html")]
pub(super) struct Refusal {
    pub status: StatusCode,
    heading: &'static str,
    pub advice: String,
}

impl Refusal {
    fn new(status: StatusCode, heading: &'static str, advice: &str) -> Self {
        Self { status, heading, advice: show(advice) }
    }

    pub fn not_found(advice: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "Not found", advice)
    }

    pub fn invalid(advice: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "That request was not understood", advice)
    }

    pub fn conflict(advice: &str) -> Self {
        Self::new(StatusCode::CONFLICT, "Nothing was changed", advice)
    }

    pub fn forged() -> Self {
        let advice = "It came from another site or an earlier sign-in, so nothing was changed. \
                      Open the page again and retry. It needs cookies, and https except on localhost.";
        Self::new(StatusCode::FORBIDDEN, "That form was refused", advice)
    }

    pub fn too_fast() -> Self {
        let advice = "This token is over its rate of requests. Wait a moment, then reload.";
        Self::new(StatusCode::TOO_MANY_REQUESTS, "Too many requests", advice)
    }

    pub fn unavailable() -> Self {
        let advice = "Reload in a moment; the server's log has the cause. If you were deciding on \
                      records, it is safe to send the form again.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "The ledger is not answering", advice)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        render(self.status, &self)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match &error {
            Error::Store(cause) if cause.refusal() == Some(Why::EncryptionKey) => Self::new(
                StatusCode::FORBIDDEN,
                "This needs the encryption key",
                &error.to_string(),
            ),
            Error::Invalid(_) => Self::invalid(&error.to_string()),
            Error::Unresolvable(_) => Self::conflict(&error.to_string()),
            // A store's message can name its host or file, which is not a tenant's business.
            _ => {
                tracing::error!(%error, "the operator's page could not use the ledger");
                Self::unavailable()
            }
        }
    }
}

impl From<FormRejection> for Refusal {
    fn from(rejection: FormRejection) -> Self {
        if rejection.status() != StatusCode::PAYLOAD_TOO_LARGE {
            return Self::invalid(&rejection.body_text());
        }
        let advice = format!(
            "The limit is {} KiB. Give a larger result to `idem resolve --result @FILE`.",
            MAX_FORM_BYTES >> 10
        );
        Self::new(rejection.status(), "That form is too large", &advice)
    }
}

impl From<MultipartError> for Refusal {
    fn from(error: MultipartError) -> Self {
        if error.status() != StatusCode::PAYLOAD_TOO_LARGE {
            return Self::invalid(&error.body_text());
        }
        let advice =
            format!("The limit is {} MiB. Export a shorter period.", MAX_EXPORT_BYTES >> 20);
        Self::new(error.status(), "That file is too large", &advice)
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self::invalid(&rejection.body_text())
    }
}

impl From<PathRejection> for Refusal {
    fn from(rejection: PathRejection) -> Self {
        Self::invalid(&rejection.body_text())
    }
}
