//! Ready-made values for `classify`. Each speaks of one request: a tool that makes several should
//! put each in a [`part`](idem_core::part), since a refused second one does not undo the first.

use std::io::ErrorKind;

use idem_core::Class;

/// A refused connection is not applied. Any other error can follow a write that went through,
/// even "unreachable" or "address not available", which an established connection reports too.
pub fn io(error: &std::io::Error) -> Class {
    match error.kind() {
        ErrorKind::ConnectionRefused | ErrorKind::AddrInUse => Class::NotApplied,
        _ => Class::Unknown,
    }
}

/// Sorts an HTTP status. `None` is a success.
///
/// | Status | Class |
/// |---|---|
/// | 401, 407, 421, 425, 429 | not applied: turned away at the door, and may pass later |
/// | 408, 409, 499 | unknown: a gateway may time out on a request that it passed on, and Stripe answers 409 while the first request runs |
/// | any other 4xx | rejected, with the status as its code |
/// | 1xx, 3xx, 5xx | unknown |
///
/// A status cannot tell that a provider has seen the key before, as Stripe does with a 400 of the type
/// `idempotency_error`. Sort such a reply as unknown first: `docs/recipes.md` shows how.
pub fn http_status(status: u16) -> Option<Class> {
    Some(match status {
        200..=299 => return None,
        401 | 407 | 421 | 425 | 429 => Class::NotApplied,
        408 | 409 | 499 => Class::Unknown,
        400..=498 => Class::RejectedWithCode(status.to_string()),
        _ => Class::Unknown,
    })
}

/// A request that was never built or never connected is not applied, a status goes by
/// [`http_status`], and the rest, such as a timeout, is unknown.
///
/// Build the client with `redirect(Policy::none())`: reqwest reports a failure after a redirect
/// just as it does one before, and by then the first request may have taken effect.
#[cfg(feature = "reqwest")]
pub fn reqwest(error: &reqwest::Error) -> Class {
    if error.is_builder() || error.is_connect() {
        return Class::NotApplied;
    }
    error.status().and_then(|status| http_status(status.as_u16())).unwrap_or(Class::Unknown)
}
