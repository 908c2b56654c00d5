//! The ambient context through which a tool with an unchanged signature finds its ledger and step.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use crate::call::Current;
use crate::ledger::Ledger;
use crate::receipt::Receipt;
use crate::turn::{Expected, Step};

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

/// Gathers the receipts of the calls in a scope, but not of those nested in them.
pub(crate) type Collector = Arc<Mutex<Vec<Receipt>>>;

#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub(crate) ledger: Option<Ledger>,
    pub(crate) step: Option<Step>,
    pub(crate) call_id: Option<String>,
    pub(crate) again: Option<String>,
    pub(crate) collector: Option<Collector>,
    /// The innermost tool that is running.
    pub(crate) current: Option<Current>,
    /// Whether calls are parts of `current`. A tool that opens a scope of its own leaves it behind.
    pub(crate) is_nested: bool,
}

impl Scope {
    pub(crate) fn ambient() -> Arc<Self> {
        SCOPE.try_with(Arc::clone).unwrap_or_default()
    }

    pub(crate) fn parent(&self) -> Option<&Current> {
        self.current.as_ref().filter(|_| self.is_nested)
    }
}

/// What a scope changes of the one around it.
pub(crate) enum Entry {
    Ledger(Ledger),
    Step {
        step: Step,
        call_id: Option<String>,
    },
    Request {
        ledger: Ledger,
        id: Option<String>,
    },
    Collect(Collector),
    Again(String),
    /// A tool's body, which an `again` around its call does not reach.
    Tool(Current),
    Spawned(Current),
    Captured(Arc<Scope>),
}

impl Entry {
    fn scope(&self) -> Arc<Scope> {
        let outer = Scope::ambient();
        let fresh = |ledger: &Ledger| Scope {
            ledger: Some(ledger.clone()),
            again: outer.again.clone(),
            collector: outer.collector.clone(),
            current: outer.current.clone(),
            ..Scope::default()
        };
        Arc::new(match self {
            Self::Ledger(ledger) => fresh(ledger),
            Self::Step { step, call_id } => {
                Scope { step: Some(step.clone()), call_id: call_id.clone(), ..fresh(step.ledger()) }
            }
            Self::Request { ledger, id } => Scope { call_id: id.clone(), ..fresh(ledger) },
            Self::Collect(collector) => {
                Scope { collector: Some(Arc::clone(collector)), ..(*outer).clone() }
            }
            Self::Again(label) => Scope { again: Some(label.clone()), ..(*outer).clone() },
            Self::Tool(current) => current.inner_scope(),
            Self::Spawned(current) => Scope { again: outer.again.clone(), ..current.inner_scope() },
            Self::Captured(scope) => (**scope).clone(),
        })
    }

    pub(crate) fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        SCOPE.sync_scope(self.scope(), body)
    }
}

/// A future that runs in a scope. It borrows nothing from what made it, so it can be spawned.
#[must_use = "a scope does nothing until it is awaited"]
pub struct Scoped<F> {
    entry: Entry,
    /// Made at the first poll, which is when the scope around this one is known.
    scope: Option<Arc<Scope>>,
    expected: Option<Expected>,
    future: Pin<Box<F>>,
}

impl<F: Future> Scoped<F> {
    pub(crate) fn new(entry: Entry, future: impl IntoFuture<IntoFuture = F>) -> Self {
        let expected = match &entry {
            Entry::Step { step, .. } => Some(step.expect()),
            _ => None,
        };
        Self { entry, scope: None, expected, future: Box::pin(future.into_future()) }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Self { entry, scope, expected, future } = self.get_mut();
        let scope = Arc::clone(scope.get_or_insert_with(|| entry.scope()));
        let poll = SCOPE.sync_scope(scope, || future.as_mut().poll(cx));
        *expected = None;
        poll
    }
}

impl<F> std::fmt::Debug for Scoped<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scoped").finish_non_exhaustive()
    }
}

/// The host's explicit "do it again": within `future`, each business key and `once` call runs
/// anew, once for this `label`, and both records' histories say so.
///
/// Take the label from what asked for the repeat, such as the user's message, so that a retry of
/// the repeat replays. Step keys need none of this, and calls inside the tool are not repeated.
///
/// ```
/// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
/// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
/// # idem::init(ledger)?;
/// # idem::blocking::block_on(async {
/// let invoice = Key::business("send_invoice", "INV-1001")?;
/// let send = |copy: u32| idem::run(invoice.clone(), async move || Ok::<_, idem::Error>(copy));
/// assert_eq!(send(1).await?, 1);
/// assert_eq!(idem::again("message-9", send(2)).await?, 2);
/// assert_eq!(idem::again("message-9", send(3)).await?, 2); // a retry of the repeat
/// # Ok::<(), idem::Error>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn again<F: IntoFuture>(label: impl Into<String>, future: F) -> Scoped<F::IntoFuture> {
    Scoped::new(Entry::Again(label.into()), future)
}
