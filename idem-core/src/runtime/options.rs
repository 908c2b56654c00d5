//! A ledger's settings, with the reason for each default.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;

use crate::base::{Invalid, check_name};
use crate::model::{Observer, Policy};
use crate::store::{Keys, Reader};

const MIN_LEASE: Duration = Duration::from_millis(10);
const SETTLE: Duration = Duration::from_mins(5);

/// The settings of a [`Ledger`](crate::Ledger).
///
/// ```
/// # use idem_core as idem;
/// use std::time::Duration;
///
/// let options = idem::Options::new().retention(Duration::from_hours(90 * 24));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) lease: Duration,
    pub(crate) wait: Duration,
    settle: Option<Duration>,
    pub(crate) retry_window: Duration,
    pub(crate) timeout: Duration,
    pub(crate) retention: Duration,
    pub(crate) sweep_every: Option<Duration>,
    pub(crate) gauges_every: Option<Duration>,
    pub(crate) worker: Option<String>,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) runtime: Option<tokio::runtime::Handle>,
    encryption_key: Option<Arc<str>>,
    pub(crate) reader: Reader,
    #[cfg(feature = "testing")]
    pub(super) pace: Option<super::pace::Pace>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            lease: Duration::from_secs(10),
            wait: Duration::from_secs(60),
            settle: None,
            retry_window: Duration::from_mins(15),
            timeout: Duration::from_hours(1),
            retention: Duration::from_hours(30 * 24),
            sweep_every: Some(Duration::from_secs(60)),
            gauges_every: Some(Duration::from_secs(15)),
            worker: None,
            observer: None,
            runtime: None,
            encryption_key: None,
            reader: Reader::Owner,
            #[cfg(feature = "testing")]
            pace: None,
        }
    }

    /// How long a claim outlives its process. The default, 10 seconds, rides out a slow commit or
    /// two, and finds a crash while the user is still waiting.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long a call waits for another caller's run, or for `settle`. The default, 60 seconds,
    /// covers a crashed owner's lease and most tools.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// How long after a run its request could still land. Until then, a `verify` that finds nothing
    /// is not believed. The default, 5 minutes, outlasts a request that waits in a gateway's queue.
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle: Some(settle), ..self }
    }

    /// For how long after a call's run an identical call in another turn may be its retry, when no
    /// model is known to have seen the outcome. The default, 15 minutes, covers a user who reads an
    /// error and says "try again", and not one who comes back for the same thing next week.
    pub fn retry_window(self, window: Duration) -> Self {
        Self { retry_window: window, ..self }
    }

    /// How long a running tool keeps its claim. After that its record falls into doubt; the tool is
    /// not cancelled, and its late success still counts. The default is an hour.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a record is kept after it settles. The default, 30 days, outlasts a queue's
    /// redeliveries and a dead-letter queue that is replayed after a holiday.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// How often expired records are swept, and doubt is [reconciled](crate::Ledger::verifier): every
    /// minute unless set, and never with `None`.
    pub fn sweep_every(self, period: Option<Duration>) -> Self {
        Self { sweep_every: period, ..self }
    }

    /// How often the gauges of calls in doubt are refreshed, starting within a second of opening:
    /// every 15 seconds unless set, and never with `None`.
    pub fn gauges_every(self, period: Option<Duration>) -> Self {
        Self { gauges_every: period, ..self }
    }

    /// This process's name in the history. The default is its process id and a random suffix.
    pub fn worker(self, name: impl Into<String>) -> Self {
        Self { worker: Some(name.into()), ..self }
    }

    /// Receives every receipt and warning.
    pub fn observer(self, observer: impl Observer) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self }
    }

    /// Encrypts arguments, results and errors before they reach the store. The default is the variable
    /// `IDEM_ENCRYPTION_KEY`, and without that, no encryption.
    ///
    /// A key is at least 32 bytes of random text, as from `openssl rand -hex 32`. To change it, give
    /// `new,old` until [`Ledger::rekey`](crate::Ledger::rekey) has run. Once a namespace is encrypted, a
    /// process without its key is refused.
    pub fn encryption_key(self, key: impl AsRef<str>) -> Self {
        Self { encryption_key: Some(key.as_ref().into()), ..self }
    }

    /// For a server, whose tenants may have keys of their own.
    #[doc(hidden)]
    pub fn as_host(self) -> Self {
        Self { reader: Reader::Host, ..self }
    }

    pub(crate) fn keys(&self) -> Result<Keys, Invalid> {
        let from_environment =
            || Some(std::env::var_os("IDEM_ENCRYPTION_KEY")?.to_string_lossy().into());
        Keys::parse(self.encryption_key.clone().or_else(from_environment).as_deref())
    }

    /// Runs timers and background work on `runtime`, so that a simulation can own time.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn runtime(self, runtime: tokio::runtime::Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    pub(crate) fn settle_time(&self) -> Duration {
        self.settle.unwrap_or(SETTLE.min(self.retention))
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let periods = [Some(self.lease), self.sweep_every, self.gauges_every];
        if periods.into_iter().flatten().any(|period| period < MIN_LEASE) {
            let least = format_duration(MIN_LEASE);
            return Err(Invalid::new(format!(
                "`lease`, `sweep_every` and `gauges_every` must be at least {least}"
            )));
        }
        self.worker.as_deref().map(|name| check_name("worker's name", name)).transpose()?;
        let spans = [
            ("lease", self.lease),
            ("wait", self.wait),
            ("settle", self.settle_time()),
            ("timeout", self.timeout),
        ];
        spans.into_iter().try_for_each(|(name, span)| self.check_span(name, span))
    }

    pub(crate) fn check_policy(&self, policy: &Policy) -> Result<(), Invalid> {
        let Policy { wait, settle, timeout, provider_dedupes, .. } = *policy;
        let spans = [
            ("wait", wait),
            ("settle", settle),
            ("timeout", timeout),
            ("provider_dedupes", provider_dedupes),
        ];
        spans
            .into_iter()
            .try_for_each(|(name, span)| self.check_span(name, span.unwrap_or_default()))
    }

    pub(crate) fn check_span(&self, name: &str, span: Duration) -> Result<(), Invalid> {
        if span <= self.retention {
            return Ok(());
        }
        Err(Invalid::new(format!(
            "`{name}` is {} and the ledger's retention only {}, so a retry could outlive its record; \
             lengthen the retention or shorten `{name}`",
            format_duration(span),
            format_duration(self.retention),
        )))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("lease", &self.lease)
            .field("wait", &self.wait)
            .field("settle", &self.settle_time())
            .field("retry_window", &self.retry_window)
            .field("timeout", &self.timeout)
            .field("retention", &self.retention)
            .finish_non_exhaustive()
    }
}
