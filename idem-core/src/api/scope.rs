//! The ambient context through which a tool with an unchanged signature finds its ledger and step.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::{Current, Ledger, Step};
use crate::model::Receipt;
use crate::runtime::Expected;

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

/// Gathers the receipts of the calls in a scope, but not of those nested in them.
#[derive(Clone)]
pub(crate) struct Collector(Arc<(Mutex<Vec<Receipt>>, Option<Collector>)>);

impl Collector {
    pub(crate) fn keep(&self, receipt: &Receipt) {
        for collector in std::iter::successors(Some(self), |inner| inner.0.1.as_ref()) {
            collector.0.0.lock().push(receipt.clone());
        }
    }
}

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
        let scope = match self {
            Self::Ledger(ledger) => fresh(ledger),
            Self::Step { step, call_id } => {
                Scope { step: Some(step.clone()), call_id: call_id.clone(), ..fresh(step.ledger()) }
            }
            Self::Request { ledger, id } => Scope { call_id: id.clone(), ..fresh(ledger) },
            Self::Collect(collector) => {
                Scope { collector: Some(collector.clone()), ..(*outer).clone() }
            }
            Self::Again(label) => Scope { again: Some(label.clone()), ..(*outer).clone() },
            Self::Tool(current) => current.inner_scope(),
            Self::Spawned(current) => Scope { again: outer.again.clone(), ..current.inner_scope() },
            Self::Captured(scope) => (**scope).clone(),
        };
        scope.ledger.iter().for_each(Ledger::note_scope);
        Arc::new(scope)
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
            Entry::Step { step, .. } => Some(step.stage().expect()),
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
/// While the call that it would repeat is running or in doubt, it waits for that one, recovers it
/// or gets [`Error::Unknown`](crate::Error::Unknown).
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

/// The output of `future`, and the receipt of the last guarded call that it made. It is how the
/// caller of an `#[idempotent]` function learns that its value is a replay, and how old.
///
/// ```
/// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
/// # idem::init(Ledger::new(MemoryStore::new(), Options::new())?)?;
/// # idem::blocking::block_on(async {
/// let refund = async || idem::run(Key::business("refund", "O7")?, async || Ok::<_, idem::Error>(1)).await;
/// refund().await?;
/// let (value, receipt) = idem::with_receipt(refund()).await;
/// let receipt = receipt.expect("it made a call");
/// assert_eq!((value?, receipt.outcome), (1, idem::Outcome::Replayed));
/// assert!(receipt.age.is_some());
/// # Ok::<(), idem::Error>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub async fn with_receipt<F: IntoFuture>(future: F) -> (F::Output, Option<Receipt>) {
    let (output, mut receipts) = with_receipts(future.into_future()).await;
    (output, receipts.pop())
}

/// Runs `future`, and also returns the receipts of the calls that it made itself.
pub async fn with_receipts<F: Future>(future: F) -> (F::Output, Vec<Receipt>) {
    let collector = Collector(Arc::new((Mutex::default(), Scope::ambient().collector.clone())));
    let output = Scoped::new(Entry::Collect(collector.clone()), future).await;
    (output, std::mem::take(&mut collector.0.0.lock()))
}
