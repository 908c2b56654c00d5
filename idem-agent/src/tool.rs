//! Declaring a tool: what it runs, and its contract.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use idem_core::adapter::{Policy, Probation, Roles};
use idem_core::{Args, Arguments, Class, OnUnknown, Once, Replan, Run, Verdict};
use serde_json::Value;

use crate::retry::Retry;

type Handler<A, R> = Box<dyn Fn(A) -> BoxFuture<'static, R> + Send + Sync>;
type Sorter<Of, To> = Box<dyn Fn(&Of) -> To + Send + Sync>;

/// The kind of a [`Tool::read`], which changes nothing.
#[derive(Debug)]
pub enum Read {}

/// The kind of a [`Tool::write`], which the toolbox guards.
#[derive(Debug)]
pub enum Write {}

/// The kind of a [`Tool::idempotent`], which guards itself.
#[derive(Debug)]
pub enum Idempotent {}

/// A tool for a [`Toolbox`](crate::Toolbox): an async function from arguments `A` to
/// `Result<T, E>`. Its kind `K` has to be declared, since no default is safe.
///
/// ```
/// use std::time::Duration;
///
/// use idem::agent::{Tool, Toolbox, classify};
/// use serde_json::Value;
/// # async fn balance(_: ()) -> std::io::Result<u64> { Ok(4000) }
/// # async fn refund(_: Value) -> std::io::Result<u64> { Ok(1001) }
///
/// // One refund for each order, however the model words its reason.
/// let refund = Tool::write("refund", refund)
///     .key("order")
///     .ignore("reason")
///     .classify(classify::io)
///     .provider_dedupes(Duration::from_hours(24));
///
/// let ledger = idem::open("memory:")?;
/// let toolbox = Toolbox::new(&ledger).register(Tool::read("balance", balance))?.register(refund)?;
/// # Ok::<(), idem::Error>(())
/// ```
#[must_use = "a tool does nothing until it is registered"]
pub struct Tool<K, A, T, E> {
    pub(crate) contract: Contract,
    pub(crate) code: Code<A, T, E>,
    kind: PhantomData<K>,
}

pub(crate) struct Contract {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) roles: Roles,
    /// A schema has shown that each role names an argument, so a call may leave a secret one out.
    pub(crate) are_roles_checked: AtomicBool,
    /// Those that the type of its arguments declares, if that is known.
    pub(crate) typed_keys: Option<Vec<&'static str>>,
    pub(crate) once: Option<Once>,
    pub(crate) policy: Policy,
    pub(crate) retry: Retry,
    /// For a tool that claims to guard itself.
    pub(crate) probation: Probation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Write,
    Idempotent,
}

pub(crate) struct Code<A, T, E> {
    pub(crate) run: Handler<A, Result<T, E>>,
    pub(crate) arguments: fn(&Roles, &A) -> Arguments,
    pub(crate) verify: Option<Handler<Run, Result<Verdict<T>, E>>>,
    pub(crate) before: Option<Handler<A, Result<(), E>>>,
    pub(crate) needs_approval: Option<Sorter<A, bool>>,
    pub(crate) classify: Sorter<E, Class>,
    pub(crate) classify_ok: Sorter<T, Option<Class>>,
    pub(crate) retry_after: Sorter<E, Option<Duration>>,
}

impl<K, A, T, E> Tool<K, A, T, E> {
    fn new<F>(name: String, kind: Kind, run: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let (roles, policy, retry, probation) = Default::default();
        let code = Code {
            run: Box::new(move |arguments| run(arguments).boxed()),
            arguments: |_, _| Arguments::new(),
            verify: None,
            before: None,
            needs_approval: None,
            classify: Box::new(|_| Class::Unknown),
            classify_ok: Box::new(|_| None),
            retry_after: Box::new(|_| None),
        };
        Self {
            contract: Contract {
                name,
                kind,
                roles,
                are_roles_checked: AtomicBool::new(false),
                typed_keys: None,
                once: None,
                policy,
                retry,
                probation,
            },
            code,
            kind: PhantomData,
        }
    }

    /// Replaces the default [`Retry`].
    pub fn retry(mut self, retry: Retry) -> Self {
        self.contract.retry = retry;
        self
    }

    /// Reads from an error how long the provider asked to be left alone. See
    /// [`retry_after`](crate::retry_after).
    pub fn retry_after(
        mut self,
        read: impl Fn(&E) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        self.code.retry_after = Box::new(read);
        self
    }
}

impl<A, T, E> Tool<Read, A, T, E> {
    /// A tool that changes nothing. It bypasses the ledger, and any error is retried.
    pub fn read<F>(name: impl Into<String>, run: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        Self::new(name.into(), Kind::Read, run)
    }

    /// Spares the errors that it sorts as failed from being retried.
    pub fn classify(mut self, classify: impl Fn(&E) -> Class + Send + Sync + 'static) -> Self {
        self.code.classify = Box::new(classify);
        self
    }
}

impl<A, T, E> Tool<Idempotent, A, T, E> {
    /// A write whose function has `#[idempotent]`. It keeps its own key and recovery, and gets one
    /// record.
    ///
    /// `run` should make that one call and have no other effect: the answer describes the last
    /// guarded call that it made.
    ///
    /// Until `run` has once reached a guard in this process, it runs under a provisional claim of the
    /// toolbox's. So a function that lacks the attribute is guarded all the same, as a write whose
    /// arguments are all secret, and an error is logged.
    pub fn idempotent<F>(
        name: impl Into<String>,
        run: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let mut tool = Self::new(name.into(), Kind::Idempotent, run);
        // This sorts only the errors that come before its guard.
        tool.code.classify = Box::new(|_| Class::Failed);
        tool
    }

    /// Names the errors that `run` returns ahead of its guard with nothing done, as when it checks
    /// its arguments. Under the provisional claim, any other leaves the call in doubt.
    pub fn not_applied_if(mut self, test: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.code.classify =
            Box::new(move |error| if test(error) { Class::NotApplied } else { Class::Failed });
        self
    }
}

impl<A, T, E> Tool<Write, A, T, E> {
    /// A tool with an effect. `A` is a struct with `derive(idem::Args)`, or a `serde_json::Value`.
    pub fn write<F>(name: impl Into<String>, run: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        A: Args,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let mut tool = Self::new(name.into(), Kind::Write, run);
        tool.contract.typed_keys = A::key_names();
        tool.code.arguments = |roles, arguments| roles.apply(arguments);
        tool
    }

    /// Says what an error means; without it, each leaves the call in doubt.
    /// See [`Call::classify`](idem_core::Call::classify).
    pub fn classify(mut self, classify: impl Fn(&E) -> Class + Send + Sync + 'static) -> Self {
        self.code.classify = Box::new(classify);
        self
    }

    /// Finds failures that arrive inside `Ok`. See [`Call::classify_ok`](idem_core::Call::classify_ok).
    pub fn classify_ok(
        mut self,
        classify: impl Fn(&T) -> Option<Class> + Send + Sync + 'static,
    ) -> Self {
        self.code.classify_ok = Box::new(classify);
        self
    }

    /// Asks the provider whether a run in doubt took effect.
    /// See [`Call::verify`](idem_core::Call::verify).
    pub fn verify<F>(mut self, verify: impl Fn(Run) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Verdict<T>, E>> + Send + 'static,
    {
        self.code.verify = Some(Box::new(move |first| verify(first).boxed()));
        self.with(|contract| contract.policy.verify = true)
    }

    /// Checks a precondition ahead of every run, and never ahead of a replay.
    /// See [`Call::before`](idem_core::Call::before).
    pub fn before<F>(mut self, check: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.code.before = Some(Box::new(move |arguments| check(arguments).boxed()));
        self
    }

    /// Makes the calls for which `is_needed` wait for a person's approval.
    /// See [`Call::approval`](idem_core::Call::approval).
    pub fn approval(mut self, is_needed: impl Fn(&A) -> bool + Send + Sync + 'static) -> Self {
        self.code.needs_approval = Some(Box::new(is_needed));
        self
    }

    /// Says that it takes back a call of `tool`, which must be in the same toolbox and have the same
    /// key arguments. See [`Call::undoes`](idem_core::Call::undoes).
    pub fn undoes(self, tool: impl Into<String>) -> Self {
        self.with(|contract| contract.policy.undoes = Some(tool.into()))
    }

    /// Re-sends a call in doubt under its provider key, with the first run's `ignore` arguments.
    /// See [`Call::provider_dedupes`](idem_core::Call::provider_dedupes).
    pub fn provider_dedupes(self, window: Duration) -> Self {
        self.with(|contract| contract.policy.provider_dedupes = Some(window))
    }

    /// Runs a call in doubt again. See [`Call::safe_to_repeat`](idem_core::Call::safe_to_repeat).
    pub fn safe_to_repeat(self) -> Self {
        self.with(|contract| contract.policy.safe_to_repeat = true)
    }

    /// Runs again after a failure, replaying the parts that finished.
    /// See [`Call::resumable`](idem_core::Call::resumable).
    pub fn resumable(self) -> Self {
        self.with(|contract| contract.policy.resumable = true)
    }

    /// What becomes of a call in doubt that no recovery settles.
    pub fn on_unknown(self, on_unknown: OnUnknown) -> Self {
        self.with(|contract| contract.policy.on_unknown = on_unknown)
    }

    /// What becomes of a call that may be an earlier one, reworded.
    pub fn replan(self, replan: Replan) -> Self {
        self.with(|contract| contract.policy.replan = replan)
    }

    /// Runs identical calls once in `scope`, even if the model asks again.
    /// See [`Key::once`](idem_core::Key::once).
    pub fn once(self, scope: Once) -> Self {
        self.with(|contract| contract.once = Some(scope))
    }

    /// Overrides [`Options::settle`](idem_core::Options::settle).
    pub fn settle(self, settle: Duration) -> Self {
        self.with(|contract| contract.policy.settle = Some(settle))
    }

    /// Overrides [`Options::wait`](idem_core::Options::wait).
    pub fn wait(self, wait: Duration) -> Self {
        self.with(|contract| contract.policy.wait = Some(wait))
    }

    /// Overrides [`Options::timeout`](idem_core::Options::timeout). To cancel a slow try, use
    /// [`Retry::timeout`].
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|contract| contract.policy.timeout = Some(timeout))
    }

    fn with(mut self, edit: impl FnOnce(&mut Contract)) -> Self {
        edit(&mut self.contract);
        self
    }
}

/// Roles for untyped arguments. A struct gives them on its fields, where no renaming can make one miss.
impl<T, E> Tool<Write, Value, T, E> {
    /// Makes the argument `name` part of a business key, as `#[idem(key)]` does.
    pub fn key(self, name: impl Into<String>) -> Self {
        self.with(|contract| contract.roles.key.push(name.into()))
    }

    /// Lets the argument `name` differ on a retry, as `#[idem(ignore)]` does.
    pub fn ignore(self, name: impl Into<String>) -> Self {
        self.with(|contract| contract.roles.ignore.push(name.into()))
    }

    /// Keeps the argument `name` out of the ledger, as `#[idem(secret)]` does. In case `name` is misspelt, a
    /// call without it is refused, unless [`Toolbox::check`](crate::Toolbox::check) has found it in the schema.
    pub fn secret(self, name: impl Into<String>) -> Self {
        self.with(|contract| contract.roles.secret.push(name.into()))
    }
}

/// Puts an adapter's own knowledge of an error ahead of the tool's `classify`.
pub fn classify_first<A, T, E: 'static>(
    mut tool: Tool<Write, A, T, E>,
    first: fn(&E) -> Option<Class>,
) -> Tool<Write, A, T, E> {
    let declared = tool.code.classify;
    tool.code.classify = Box::new(move |error| first(error).unwrap_or_else(|| declared(error)));
    tool
}

/// Whether the tool declares that its effects are in parts.
pub fn is_resumable<A, T, E>(tool: &Tool<Write, A, T, E>) -> bool {
    tool.contract.policy.resumable
}

impl<K, A, T, E> fmt::Debug for Tool<K, A, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tool").field(&self.contract.name).field(&self.contract.kind).finish()
    }
}
