//! The options of `#[idempotent]`, for closures.

use std::fmt::{self, Display};
use std::future::Ready;
use std::pin::Pin;
use std::sync::Arc;

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::compensation::{Compensating, parent_for};
use super::current::Run;
use super::{Claim, Next, begin_with};
use crate::api::{Ledger, Scope, blocking};
use crate::base::{Invalid, KeyId};
use crate::model::{
    Class, Error, Form, Key, OnUnknown, Once, Outcome, Policy, Receipt, Record, Replan, Verdict,
};

type Verified<T, E> = Result<Verdict<T>, E>;
type NoVerify<T, E> = fn(&Run) -> Ready<Verified<T, E>>;
type Callback<'a, Of, To> = Box<dyn Fn(&Of) -> To + Send + Sync + 'a>;

type Before<'a, E> = Box<
    dyn FnOnce() -> Pin<Box<dyn Future<Output = Result<(), E>> + Send + 'a>> + Send + Sync + 'a,
>;
/// Binds a compensation to a part's value and key.
type Compensate<'a, T> =
    Box<dyn FnOnce(&T, KeyId) -> Box<dyn FnOnce() -> Compensating + Send> + Send + Sync + 'a>;
/// Stores an error, and reads one back.
type Typed<E> = (fn(&mut Claim, &E), fn(&Error) -> Option<E>);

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
    before: Option<Before<'a, E>>,
    compensate: Option<Compensate<'a, T>>,
    /// The part that this call is the compensation of.
    compensates: Option<KeyId>,
    typed: Option<Typed<E>>,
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
            before: None,
            compensate: None,
            compensates: None,
            typed: None,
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

    /// Checks a precondition ahead of every run, and never ahead of a replay: a balance, say, that the
    /// first run has since spent. Its error goes to the caller, and leaves the call `not_applied`.
    pub fn before<F>(mut self, check: impl FnOnce() -> F + Send + Sync + 'a) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'a,
    {
        self.parts.before = Some(Box::new(|| Box::pin(check())));
        self
    }

    /// As [`Call::before`], with a function that blocks.
    pub fn before_blocking(self, check: impl FnOnce() -> Result<(), E> + Send + Sync + 'a) -> Self {
        self.before(async || check())
    }

    /// Says that this call takes back the call of `tool` that has the same business key. Once it is
    /// done, that key can run again.
    pub fn undoes(self, tool: impl Into<String>) -> Self {
        self.with(|policy| policy.undoes = Some(tool.into()))
    }

    /// With `true`, the call gets [`Error::AwaitingApproval`] until [`Ledger::approve`] has been given
    /// its arguments.
    pub fn approval(self, is_needed: bool) -> Self {
        self.with(|policy| policy.needs_approval = is_needed)
    }

    /// Stores a rejection or a final failure as an `E`, and gives retries that in place of
    /// [`Error::Rejected`] or [`Error::Failed`].
    pub fn replay_errors(mut self) -> Self
    where
        E: Serialize + DeserializeOwned,
    {
        self.parts.typed = Some((|claim, error| claim.keep_error(error), Error::typed));
        self
    }

    /// For a part: names the call that takes it back, if the tool that it is in fails for good. `call`
    /// is a part too, with its own options but for an async `verify`, and `undo` is given this part's value.
    ///
    /// ```
    /// # use idem_core::{self as idem, Class, Key, Ledger, Options, State, store::MemoryStore};
    /// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
    /// # async fn charge() -> Result<u64, String> { Ok(1001) }
    /// # async fn refund(_: u64) -> Result<(), String> { Ok(()) }
    /// # async fn ship() -> Result<(), String> { Err("no such address".into()) }
    /// # idem::blocking::block_on(async {
    /// let key = Key::business("checkout", "O7")?;
    /// let checkout = ledger.call(key.clone()).resumable().classify(|_| Class::Rejected).run(async || {
    ///     idem::call(Key::part("charge")?)
    ///         .compensate(idem::call(Key::part("refund")?), refund)
    ///         .run(charge)
    ///         .await?;
    ///     idem::call(Key::part("ship")?).classify(|_| Class::Rejected).run(ship).await?;
    ///     Ok::<_, String>(())
    /// });
    /// assert!(checkout.await.is_err());
    /// assert_eq!(ledger.latest(&key).await?.map(|record| record.state()), Some(State::Rejected));
    /// # Ok::<(), String>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn compensate<U, X, F>(
        mut self,
        mut call: Call<'static, U, X>,
        undo: impl FnOnce(T) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: Clone + Send + 'static,
        U: Serialize + DeserializeOwned + Send + 'static,
        X: From<Error> + Display + Send + 'static,
        F: Future<Output = Result<U, X>> + Send + 'static,
    {
        if call.parts.key.as_ref().is_ok_and(|key| key.form != Form::Part) {
            let fix = "a compensation is a part; give its call a `Key::part`";
            self.parts.key = Err(Invalid::new(fix).into());
        }
        self.parts.compensate = Some(Box::new(|value, part| {
            let value = value.clone();
            call.parts.compensates = Some(part);
            Box::new(|| {
                Box::pin(async {
                    let undone = call.run(async move || undo(value).await).await;
                    undone.map(drop).map_err(|error| format!("{error:#}"))
                })
            })
        }));
        self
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
        let Parts {
            ledger,
            mut key,
            policy,
            classify,
            classify_ok,
            verify_blocking,
            before,
            compensate,
            compensates,
            typed,
        } = parts;
        let (mut parent, is_compensable) = (None, compensate.is_some());
        if is_compensable {
            key = key.and_then(|key| {
                parent = Some(parent_for(&key.tool, Scope::ambient().parent())?);
                Ok(key)
            });
        }
        let refusal = |error: Error| typed.and_then(|(_, read)| read(&error)).ok_or(error);
        let returned = |value: T, record: Option<Arc<Record>>, receipt: Receipt| {
            if let Some(((parent, compensate), record)) = parent.zip(compensate).zip(record) {
                parent.compensate_with(&record, compensate(&value, record.key));
            }
            Returned { value, replayed: receipt.outcome == Outcome::Replayed, receipt }
        };
        let mut next = begin_with(ledger, key, policy, |begin| {
            (begin.compensates, begin.is_compensable) = (compensates, is_compensable)
        })
        .await;
        let mut claim = loop {
            match next {
                Next::Run(claim) => break claim,
                Next::Replay(value, receipt) => {
                    return Ok(returned(value, receipt.record.clone(), receipt));
                }
                Next::Refuse(error, _) => {
                    return Err(refusal(error).unwrap_or_else(|it| map_err.map(it)));
                }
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
        if let Some(before) = before
            && let Err(error) = claim.before(async { before().await }).await
        {
            claim.settle().await;
            return Err(error);
        }
        // A plain closure that returns a future does its first work when it is called.
        let result = claim.scope(async { tool().await }).await;
        claim.returned(
            &result,
            |error| classify.map_or(Class::Unknown, |classify| classify(error)),
            |value| classify_ok.and_then(|classify| classify(value)),
        );
        if let Some(((keep, _), error)) = typed.zip(result.as_ref().err()) {
            keep(&mut claim, error);
        }
        let (receipt, overruled) = claim.conclude().await;
        let overruled = overruled
            .map(|it| it.map_err(|error| refusal(error).unwrap_or_else(|it| map_err.map(it))));
        let record = Some(Arc::clone(&claim.current().0.record));
        overruled.unwrap_or(result).map(|value| returned(value, record, receipt))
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
