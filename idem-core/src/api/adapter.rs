//! How the macro and idem's own adapters make a call. It is not public API: those crates pin this
//! one's exact version.

use std::sync::Arc;
use std::time::Duration;

pub use serde;
use serde_json::value::RawValue;
use tokio::time::Instant;

pub use super::call::{
    Answering, ByFrom, Claim, Inquiry, MapErr, Next, Probation, Provisional, Site, StandIn,
    as_sole_guard, begin,
};
pub use super::outside::KeptSecrets;
use super::scope::Entry;
pub use super::scope::with_receipts;
use super::{Ledger, Scope, Scoped};
use crate::base::{Arguments, Invalid, canonical};
pub use crate::base::{KeyShape, Roles, check_json, has_placeholder};
pub use crate::model::{Bound, Policy};
use crate::model::{Error, Key, Once};
use crate::runtime::ToolLabel;
use crate::store::Store;

/// The same store in the namespace `name`, whichever `ledger` is in.
pub fn in_namespace(ledger: &Ledger, name: &str) -> Result<Ledger, Error> {
    ledger.in_namespace(name)
}

/// The ledger's store, for commands and queries from other processes. It encrypts for those that have no
/// key, if the ledger has one.
pub fn store_for_clients(ledger: &Ledger) -> Arc<dyn Store> {
    Arc::new(ledger.engine().store.for_clients())
}

/// The key of a call of an `#[idempotent]` function.
pub fn key(
    site: &'static Site,
    receiver: &'static str,
    tool: &str,
    arguments: Arguments,
    once: Option<Once>,
) -> Result<Key, Error> {
    site.take_name(tool, receiver)?;
    super::call::check_sole_guard(tool)?;
    let key = Key::from_arguments(tool, arguments)?;
    match once {
        Some(scope) => key.once(scope),
        None => Ok(key),
    }
}

/// Counts a call that the host refused before it could [`begin`]. `tool` is a name that the host
/// knows, and never one that a model made up.
pub fn count_refusal(tool: Option<&str>) {
    tool.map_or(ToolLabel::UNKNOWN, ToolLabel::of).count_refusal();
}

/// Runs `future` on `ledger`, with `request_id` as the call id in the history.
pub fn as_request<F: Future>(ledger: &Ledger, request_id: &str, future: F) -> Scoped<F> {
    let id = Some(request_id.to_owned()).filter(|id| !id.trim().is_empty());
    Scoped::new(Entry::Request { ledger: ledger.clone(), id }, future)
}

/// The scope of a caller, for a host that serves its call from some other caller's task.
#[derive(Clone)]
pub struct Ambient(Arc<Scope>);

impl Ambient {
    /// The scope that this is called in.
    pub fn capture() -> Self {
        Self(Scope::ambient())
    }

    /// Runs `future` in it, and takes nothing from the scope that polls it.
    pub fn scope<F: Future>(&self, future: F) -> Scoped<F> {
        Scoped::new(Entry::Captured(Arc::clone(&self.0)), future)
    }

    /// The blocking form of [`Ambient::scope`].
    pub fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        Entry::Captured(Arc::clone(&self.0)).enter(body)
    }
}

/// Refuses a host's own default ledger to a call outside every scope, where [`init`](crate::init)'s would be.
pub fn check_default(ledger: &Ledger) -> Result<(), Error> {
    ledger.check_default()
}

/// The canonical form of some JSON.
pub fn canonical(json: &RawValue) -> Result<String, Invalid> {
    canonical::encode(json, 0).map_err(|fault| Invalid::caused_by("the value is refused", fault))
}

/// Refuses a policy, or retries that go on for `retrying`, that outlast the ledger's retention.
pub fn check_spans(ledger: &Ledger, policy: &Policy, retrying: Duration) -> Result<(), Error> {
    let options = &ledger.engine().options;
    options.check_policy(policy)?;
    Ok(options.check_span("the retry budget", retrying)?)
}

/// How long a run under `policy` keeps its claim.
pub fn timeout_of(ledger: &Ledger, policy: &Policy) -> Duration {
    policy.timeout.unwrap_or(ledger.engine().options.timeout)
}

/// A stopwatch with timers, on a ledger's own thread, for code that cannot count on a runtime.
pub struct Timer {
    ledger: Ledger,
    started: Instant,
}

impl Timer {
    /// Starts it.
    pub fn start(ledger: &Ledger) -> Self {
        Self { ledger: ledger.clone(), started: ledger.engine().now() }
    }

    /// The time since it was started.
    pub fn elapsed(&self) -> Duration {
        self.ledger.engine().now() - self.started
    }

    /// Waits for `span`.
    pub async fn sleep(&self, span: Duration) {
        self.ledger.engine().sleep(span).await;
    }

    /// The output of `future`, unless `span` passes first.
    pub async fn within<F: Future>(&self, span: Duration, future: F) -> Option<F::Output> {
        self.ledger.engine().within(span, future).await.ok()
    }
}

/// The span of a request that another process has sent. It names that process's trace, if
/// `traceparent` is one as W3C Trace Context has it, so every line that is logged inside does.
pub fn request_span(traceparent: Option<&str>) -> tracing::Span {
    let is_hex = |field: &str, length| {
        field.len() == length && field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |field: &str, length| is_hex(field, length) && field.contains(|it| it != '0');
    let fields: Vec<_> = traceparent.unwrap_or_default().trim().splitn(5, '-').collect();
    match fields[..] {
        // Only a later version may have more fields.
        ["ff", ..] | ["00", _, _, _, _] => tracing::Span::none(),
        [version, trace_id, parent_id, flags, ..]
            if is_hex(version, 2)
                && is_id(trace_id, 32)
                && is_id(parent_id, 16)
                && is_hex(flags, 2) =>
        {
            // At the level that every filter lets through, since it is the warnings that need it.
            tracing::error_span!(target: "idem", "idem.request", trace_id, parent_id)
        }
        _ => tracing::Span::none(),
    }
}
