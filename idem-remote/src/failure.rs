//! What went wrong with a request, as the ledger needs to know it.
//!
//! Only [`too_large`] has a final kind, for which a result that waits to be recorded is given up.
//! After any other failure the same request can succeed, once a token or a server is put right.

use std::error::Error;

use idem_core::store::{StoreError, StoreErrorKind};
use reqwest::StatusCode;

pub(crate) fn misconfigured(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::Misconfigured, message)
}

pub(crate) fn no_thread(error: impl Error + Send + Sync + 'static) -> StoreError {
    misconfigured("the remote store's thread is not running; raise the limits on threads and files")
        .with_source(error)
}

pub(crate) fn unencodable(error: serde_json::Error) -> StoreError {
    StoreError::new(StoreErrorKind::Incompatible, "a request does not encode; report this to idem")
        .with_source(error)
}

pub(crate) fn unavailable(server: &str, what: &str) -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, format!("the hosted ledger at {server} {what}"))
}

pub(crate) fn silent(server: &str) -> StoreError {
    unavailable(server, "did not answer in time; check the server, or raise the store's timeout")
        .after_commit_began()
}

pub(crate) fn garbled(server: &str) -> StoreError {
    unavailable(server, "sent a reply that is not idem's; check the URL").after_commit_began()
}

pub(crate) fn broken(server: &str, error: reqwest::Error) -> StoreError {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    if error.is_connect() {
        let what = format!("cannot be reached ({cause}); check the URL and the server");
        return unavailable(server, &what).with_source(error);
    }
    let what = format!("broke off a request ({cause}); try again");
    unavailable(server, &what).with_source(error).after_commit_began()
}

pub(crate) fn too_large(server: &str, bytes: usize) -> StoreError {
    let message = format!(
        "the hosted ledger at {server} answered 413 to a request of {bytes} bytes; make the call's \
         arguments or result smaller, or raise `--max-body` and the limit of any gateway before it"
    );
    StoreError::new(StoreErrorKind::Denied, message)
}

/// For the error of a whole request, not that of a command in it.
pub(crate) fn is_too_large(error: &StoreError) -> bool {
    error.kind() == StoreErrorKind::Denied
}

/// The body is not quoted: a gateway's page could repeat the request's headers.
pub(crate) fn refused(server: &str, status: StatusCode) -> StoreError {
    let answered = |fix| format!("answered {status}; {fix}");
    let fix = match status.as_u16() {
        429 => return unavailable(server, &answered("slow down, or raise its limits")),
        408 | 500.. => return unavailable(server, &answered("see its log")).after_commit_began(),
        401 | 403 => "its token is unknown or revoked, so set IDEM_TOKEN to a valid one",
        413 => "raise the limit on bodies in any gateway before it",
        300..=399 => "redirects are not followed, so use the final URL",
        _ => "check the URL, and that the server is no older than this client",
    };
    misconfigured(format!("the hosted ledger at {server} {}", answered(fix)))
}
