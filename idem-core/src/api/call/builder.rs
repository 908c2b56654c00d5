//! The options of `#[idempotent]`, for closures.

use std::fmt::{self, Display};
use std::future::Ready;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::current::Run;
use super::{Next, begin};
use crate::api::{Ledger, blocking};
use crate::model::{Class, Error, Key, OnUnknown, Once, Policy, Receipt, Replan, Verdict};

type Verified<T, E> = Result<Verdict<T>, E>;
type NoVerify<T, E> = fn(&Run) -> Ready<Verified<T, E>>;
type Callback<'a, Of, To> = Box<dyn Fn(&Of) -> To + Send + Sync + 'a>;

/// A guarded call that is being set up, from [`Ledger::call`] or [`call`](crate::call()).
///
/// ```
/// # use idem_core::{self as idem, Class, Key, Ledger, Options, store::MemoryStore};
/// # use std::{io, time::Duration};
/// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
/// let refund = ledger
///     .call(Key::business("refund", "O7")?.with_args(400)?)
///     .classify(|error: &io::Error| match error.kind() {
///         io::ErrorKind::ConnectionRefused => Class::NotApplied,
///         _ => Class::Unknown,
///     })
///     .provider_dedupes(Duration::from_hours(24))
///     .run_blocking(|| Ok(format!("sent with {}", idem::current()?.provider_key())))?;
/// assert!(!refund.replayed);
/// # Ok::<(), io::Error>(())
/// ```
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a, T, E, V = NoVerify<T, E>, M = ByFrom> {
    parts: Parts<'a, T, E>,
    verify: Option<V>,
    map_err: M,
}

struct Parts<'a, T, E> {
    ledger: Option<Ledger>,
    key: Result<Key, Error>,
    policy: Policy,
    classify: Option<Callback<'a, E, Class>>,
    classify_ok: Option<Callback<'a, T, Option<Class>>>,
    verify_blocking: Option<Callback<'a, Run, Verified<T, E>>>,
}

/// A tool's value, and where it came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Returned<T> {
    /// What the tool returned.
    pub value: T,
    /// Whether it is an earlier run's, so that nothing happened now.
    pub replayed: bool,
    /// The account of the call.
    pub receipt: Receipt,
}

/// Converts idem's errors with `From`.
#[derive(Debug)]
pub struct ByFrom;

/// A way to turn idem's errors into the tool's: `From`, or the function given to [`Call::map_err`].
pub trait MapErr<E> {
    #[doc(hidden)]
    fn map(self, error: Error) -> E;
}

impl<E: From<Error>> MapErr<E> for ByFrom {
    fn map(self, error: Error) -> E {
        error.into()
    }
}

impl<E, F: FnOnce(Error) -> E> MapErr<E> for F {
    fn map(self, error: Error) -> E {
        self(error)
    }
}

impl<T, E> Call<'_, T, E> {
    pub(crate) fn on(ledger: Option<Ledger>, key: Key) -> Self {
        let parts = Parts {
            ledger,
            key: Ok(key),
            policy: Policy::default(),
            classify: None,
            classify_ok: None,
            verify_blocking: None,
        };
        Self { parts, verify: None, map_err: ByFrom }
    }
}

impl<'a, T, E, V, M> Call<'a, T, E, V, M> {
    /// Says what each of the tool's errors means. Without it, every one leaves the call in doubt.
    pub fn classify(mut self, classify: impl Fn(&E) -> Class + Send + Sync + 'a) -> Self {
        self.parts.classify = Some(Box::new(classify));
        self
    }

    /// Sorts failures that arrive inside `Ok`, such as an HTTP 500. `None` is a success.
    pub fn classify_ok(
        mut self,
        classify: impl Fn(&T) -> Option<Class> + Send + Sync + 'a,
    ) -> Self {
        self.parts.classify_ok = Some(Box::new(classify));
        self
    }

    /// Recovers a call in doubt by asking the provider about its first run.
    ///
    /// It may be asked about another call of the tool, one that holds this call. So look for what the
    /// [`Run`] says, and not for what the closure has captured.
    ///
    /// `verify` is cloned for each question, so let it borrow whatever is not `Clone`.
    // With `AsyncFn`, the compiler cannot prove the call `Send` once `verify` captures a reference.
    pub fn verify<W: AsyncFnOnce(&Run) -> Verified<T, E> + Clone>(
        mut self,
        verify: W,
    ) -> Call<'a, T, E, W, M> {
        self.parts.policy.verify = true;
        Call { parts: self.parts, verify: Some(verify), map_err: self.map_err }
    }

    /// As [`Call::verify`], with a function that blocks.
    // Boxed, because an opaque `AsyncFnOnce` would hide that the call is `Send`.
    pub fn verify_blocking(
        mut self,
        verify: impl Fn(&Run) -> Verified<T, E> + Send + Sync + 'a,
    ) -> Self {
        self.verify = None;
        self.parts.verify_blocking = Some(Box::new(verify));
        self.with(|policy| policy.verify = true)
    }

    /// Converts idem's errors, for an `E` that has no `From<idem::Error>`.
    pub fn map_err<F: FnOnce(Error) -> E>(self, map_err: F) -> Call<'a, T, E, V, F> {
        Call { parts: self.parts, verify: self.verify, map_err }
    }

    /// See [`Key::once`].
    pub fn once(mut self, scope: Once) -> Self {
        self.parts.key = self.parts.key.and_then(|key| key.once(scope));
        self
    }

    /// Recovers a call in doubt by sending it again under the same provider key, within `window` of
    /// its first run. The tool must send [`Current::provider_key`](crate::Current::provider_key).
    pub fn provider_dedupes(self, window: Duration) -> Self {
        self.with(|policy| policy.provider_dedupes = Some(window))
    }

    /// Recovers a call in doubt by running it again: for an upsert or an absolute update.
    pub fn safe_to_repeat(self) -> Self {
        self.with(|policy| policy.safe_to_repeat = true)
    }

    /// Recovers a call in doubt by running it again, since every effect is in a [`part`](crate::part).
    pub fn resumable(self) -> Self {
        self.with(|policy| policy.resumable = true)
    }

    /// What a call in doubt gets when nothing else recovers it.
    pub fn on_unknown(self, on_unknown: OnUnknown) -> Self {
        self.with(|policy| policy.on_unknown = on_unknown)
    }

    /// What a call gets while the model has not seen an earlier one of the same tool.
    pub fn replan(self, replan: Replan) -> Self {
        self.with(|policy| policy.replan = replan)
    }

    /// Overrides [`Options::settle`](crate::Options::settle).
    pub fn settle(self, settle: Duration) -> Self {
        self.with(|policy| policy.settle = Some(settle))
    }

    /// Overrides [`Options::wait`](crate::Options::wait).
    pub fn wait(self, wait: Duration) -> Self {
        self.with(|policy| policy.wait = Some(wait))
    }

    /// Overrides [`Options::timeout`](crate::Options::timeout).
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|policy| policy.timeout = Some(timeout))
    }

    fn with(mut self, edit: impl FnOnce(&mut Policy)) -> Self {
        edit(&mut self.parts.policy);
        self
    }
}

impl<T, E, V, M> Call<'_, T, E, V, M>
where
    T: Serialize + DeserializeOwned,
    E: Display,
    V: AsyncFnOnce(&Run) -> Verified<T, E> + Clone,
    M: MapErr<E>,
{
    /// Runs `tool`, unless the ledger has its outcome or a reason not to.
    pub async fn run(self, tool: impl AsyncFnOnce() -> Result<T, E>) -> Result<Returned<T>, E> {
        let Self { parts, verify, map_err } = self;
        let Parts { ledger, key, policy, classify, classify_ok, verify_blocking } = parts;
        let mut next = begin(ledger, key, policy).await;
        let mut claim = loop {
            match next {
                Next::Run(claim) => break claim,
                Next::Replay(value, receipt) => {
                    return Ok(Returned { value, replayed: true, receipt });
                }
                Next::Refuse(error, _) => return Err(map_err.map(error)),
                Next::Verify(inquiry) => {
                    let verdict = match (verify.clone(), &verify_blocking) {
                        (Some(verify), _) => verify(inquiry.first()).await,
                        (None, Some(verify)) => verify(inquiry.first()),
                        (None, None) => Ok(Verdict::CannotTell),
                    };
                    next = inquiry.answer(verdict).next().await;
                }
            }
        };
        // A plain closure that returns a future does its first work when it is called.
        let result = claim.scope(async { tool().await }).await;
        claim.returned(
            &result,
            |error| classify.map_or(Class::Unknown, |classify| classify(error)),
            |value| classify_ok.and_then(|classify| classify(value)),
        );
        let receipt = claim.settle().await;
        result.map(|value| Returned { value, replayed: false, receipt })
    }

    /// The blocking form of [`Call::run`].
    pub fn run_blocking(self, tool: impl FnOnce() -> Result<T, E>) -> Result<Returned<T>, E> {
        blocking::block_on(self.run(async || tool()))
    }
}

impl<T, E, V, M> fmt::Debug for Call<'_, T, E, V, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("key", &self.parts.key)
            .field("policy", &self.parts.policy)
            .finish_non_exhaustive()
    }
}
