//! The handle that users hold.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::scope::Entry;
use super::{Call, Scoped, Step, Turn, blocking};
use crate::base::{Invalid, check_name};
use crate::machine::{Command, Op};
use crate::model::{Error, Key, Origin};
use crate::protocol::{Attempt, Checkpoint};
use crate::runtime::{Engine, Options, Owner};
use crate::store::{Sealing, Store};
pub use operator::Resolution;
use operator::follow_links;
pub use parts::Parts;
pub use recap::Recap;
pub use stats::{Counts, Stats, StatsQuery, ToolStats};

const DEFAULT_NAMESPACE: &str = "default";

static DEFAULT: OnceLock<Ledger> = OnceLock::new();
/// The namespace of the process's first scope, and whether a later one has had another.
static SCOPED: (OnceLock<Arc<str>>, AtomicBool) = (OnceLock::new(), AtomicBool::new(false));

/// Makes `ledger` the default for calls outside any scope. It can be set once in a process.
///
/// Once the process has used a scope of another namespace, such calls get [`Error::NoScope`]: a task
/// that was spawned without its scope would otherwise act as the default tenant.
///
/// The default ledger is never dropped, so call [`Ledger::flush`] before a short-lived process exits.
pub fn init(ledger: Ledger) -> Result<(), Error> {
    if DEFAULT.get_or_init(|| ledger.clone()).is(&ledger) {
        return Ok(());
    }
    let fix = "another default ledger is already set; call `idem::init` once, \
               and use `ledger.scope(..)` for any other ledger";
    Err(Invalid::new(fix).into())
}

/// One namespace of a store. Clones are cheap, and share the store.
///
/// Dropping the last handle to a store waits briefly for [`Ledger::flush`].
///
/// ```
/// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
/// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
/// let refund = |ledger: &Ledger| {
///     let call = ledger.call(Key::business("refund", "O7")?);
///     call.run_blocking(|| Ok::<_, idem::Error>("re_1001".to_owned()))
/// };
/// assert!(!refund(&ledger)?.replayed);
/// assert!(refund(&ledger)?.replayed);
/// assert!(!refund(&ledger.namespace("acme")?)?.replayed); // another tenant's order
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Ledger {
    owner: Arc<Owner>,
    pub(crate) namespace: Arc<str>,
    /// Its namespace is not the one in which it was opened.
    is_narrowed: bool,
}

impl Ledger {
    /// A ledger on any store, in the namespace `default` unless the store names another. Most
    /// programs call `idem::open`.
    ///
    /// Fails if a timeout in `options` outlasts its retention, or its encryption key is too short.
    pub fn new(store: impl Store, options: Options) -> Result<Self, Error> {
        options.check()?;
        let namespace = store.default_namespace().unwrap_or(DEFAULT_NAMESPACE);
        let namespace = check_name("namespace", namespace)?.into();
        let store = Sealing::new(Arc::new(store), options.keys()?, options.reader);
        let engine = Engine::new(store, options)?;
        Ok(Self { owner: Arc::new(Owner(engine)), namespace, is_narrowed: false })
    }

    /// The same store with separate keys: one namespace for each tenant or environment.
    ///
    /// Namespaces do not nest, so this fails on a handle that it has returned. Two tenants would
    /// otherwise share the inner name.
    pub fn namespace(&self, name: impl AsRef<str>) -> Result<Self, Error> {
        let other = self.in_namespace(name.as_ref())?;
        if self.is_narrowed && other.namespace != self.namespace {
            return Err(Error::Invalid(crate::base::Invalid::new(format!(
                "this ledger is in the namespace {:?}, and namespaces do not nest; call \
                 `namespace` on the ledger as it was opened, with one name such as \"tenant/prod\"",
                self.namespace
            ))));
        }
        Ok(other)
    }

    pub(crate) fn in_namespace(&self, name: &str) -> Result<Self, Error> {
        let namespace: Arc<str> = check_name("namespace", name)?.into();
        let is_narrowed = self.is_narrowed || namespace != self.namespace;
        Ok(Self { namespace, is_narrowed, ..self.clone() })
    }

    /// Starts an attempt at a turn: the unit of work that is retried from its top.
    ///
    /// Both ids must be the same on every retry, so take them from the message or the task and do
    /// not generate them here.
    pub fn turn(
        &self,
        conversation: impl AsRef<str>,
        turn: impl AsRef<str>,
    ) -> Result<Turn, Error> {
        Turn::new(self.clone(), [conversation.as_ref(), turn.as_ref()], Attempt::default())
    }

    /// Starts a step from a transcript alone, for a host that keeps nothing else between requests.
    ///
    /// `stamps` are those that the transcript has: each [`Step::stamp`], or only those of its last step
    /// that has any. The model has seen what they cover, and nothing else, so nothing needs acknowledging.
    /// One of another conversation counts for nothing, and one that is damaged turns a replay into a hold.
    ///
    /// ```
    /// # use idem_core::{self as idem, Key, Ledger, Options, blocking, store::MemoryStore};
    /// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
    /// let mut charges = 0;
    /// let mut charge = |stamps: &[idem::Stamp]| {
    ///     let step = ledger.step_after("conversation-42", "message-7", stamps)?;
    ///     let key = Key::step("charge", 4000)?;
    ///     let serial = step.call_blocking("call_1", || {
    ///         blocking::run(key, || Ok::<_, idem::Error>({ charges += 1; charges }))
    ///     })?;
    ///     Ok::<_, idem::Error>((serial, Vec::from_iter(step.stamp("call_1"))))
    /// };
    /// let (_lost, _) = charge(&[])?;
    /// let (first, stamps) = charge(&[])?; // the transcript lacks it, so this is its retry
    /// let (second, _) = charge(&stamps)?; // the transcript has it, so this is another
    /// assert_eq!((first, second), (1, 2));
    /// # Ok::<(), idem::Error>(())
    /// ```
    pub fn step_after(
        &self,
        conversation: impl AsRef<str>,
        turn: impl AsRef<str>,
        stamps: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Step, Error> {
        Ok(Turn::stamped(self.clone(), [conversation.as_ref(), turn.as_ref()], stamps)?.step())
    }

    /// Continues an attempt from [`Turn::checkpoint`], in the namespace where it was taken.
    pub fn resume(&self, checkpoint: Checkpoint) -> Result<Turn, Error> {
        Turn::resume(self.clone(), checkpoint)
    }

    /// Runs `future` with this ledger and no turn, which is enough for business keys.
    pub fn scope<F: IntoFuture>(&self, future: F) -> Scoped<F::IntoFuture> {
        Scoped::new(Entry::Ledger(self.clone()), future)
    }

    /// The blocking form of [`Ledger::scope`].
    pub fn scope_blocking<R>(&self, body: impl FnOnce() -> R) -> R {
        Entry::Ledger(self.clone()).enter(body)
    }

    /// Starts to build a call on this ledger, with the options of `#[idempotent]`.
    pub fn call<'a, T, E>(&self, key: Key) -> Call<'a, T, E> {
        Call::on(Some(self.clone()), key)
    }

    /// Waits for the writes that no caller waits for: receipts, the history of replays, and a first
    /// try at recording calls that were cancelled.
    pub async fn flush(&self) {
        self.engine().flush().await;
    }

    /// The blocking form of [`Ledger::flush`].
    pub fn flush_blocking(&self) {
        blocking::block_on(self.flush());
    }

    /// Gives a namespace that has no salt this one, for test vectors.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub async fn use_salt(&self, hex: &str) -> Result<(), Error> {
        let salt = serde_json::from_value(hex.into())
            .map_err(|error| Invalid::caused_by("the salt is refused", error))?;
        self.operate(Op::Salt(Some(crate::model::Keyring { salt, keys: Vec::new() }.in_clear())))
            .await
            .map(drop)
    }

    /// The ledger of a call that is outside every scope.
    pub(crate) fn global() -> Result<Self, Error> {
        let ledger = DEFAULT.get().ok_or(Error::NoLedger)?;
        ledger.check_default().map(|()| ledger.clone())
    }

    pub(crate) fn check_default(&self) -> Result<(), Error> {
        let (first, has_others) = &SCOPED;
        let is_alone = !has_others.load(Ordering::SeqCst)
            && first.get().is_none_or(|it| *it == self.namespace);
        is_alone.then_some(()).ok_or(Error::NoScope)
    }

    pub(crate) fn note_scope(&self) {
        let (first, has_others) = &SCOPED;
        if *first.get_or_init(|| Arc::clone(&self.namespace)) != self.namespace {
            has_others.store(true, Ordering::SeqCst);
        }
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.owner.0
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner, &other.owner) && self.namespace == other.namespace
    }

    pub(crate) fn command(&self, origin: &Arc<Origin>, op: Op) -> Command {
        Command::new(Arc::clone(&self.namespace), Arc::clone(origin), op)
    }
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}

// Declared last, since rustdoc lists `Ledger`'s methods in the order in which it meets them.
mod confirm;
mod damage;
mod dry_run;
mod erase;
mod operator;
mod pages;
mod parts;
mod recap;
mod reconcile;
mod rekey;
mod restored;
mod search;
mod stats;
