//! Asks verifiers about the records in doubt that no caller has come back for.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::Handle;

use super::Engine;
use crate::base::{KeyId, Token};
use crate::machine::{Command, Finding, Op};
use crate::model::{Record, State, StoreError, Warning};
use crate::store::{Query, Store};

/// A caller who wants to verify the same record waits for this inquiry, so it must not hang.
const LONGEST_INQUIRY: Duration = Duration::from_secs(30);

type Asking = Pin<Box<dyn Future<Output = Finding> + Send>>;

/// By namespace and then by tool.
pub(super) type Verifiers = BTreeMap<Arc<str>, BTreeMap<String, Verifier>>;

#[derive(Clone)]
pub(crate) struct Verifier {
    ask: Arc<dyn Fn(Arc<Record>) -> Asking + Send + Sync>,
    /// Where it was registered. idem's own thread has no I/O, and renews the leases.
    runtime: Option<Handle>,
}

/// What one pass of [`Ledger::reconcile`](crate::Ledger::reconcile) came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reconciled {
    /// Records that a verdict took out of doubt.
    pub settled: u64,
    /// Records that were asked about, and are still in doubt.
    pub undecided: u64,
    /// Records that were not asked about: it is too soon to ask again, another worker is asking, or
    /// only a retry of the call can finish its parts.
    pub deferred: u64,
    /// Records in doubt whose tool has no verifier.
    pub unverifiable: u64,
}

impl Engine {
    pub(crate) fn register(self: &Arc<Self>, namespace: &Arc<str>, tool: &str, verifier: Verifier) {
        let mut verifiers = self.verifiers.lock();
        if let Some(period) = self.options.sweep_every.filter(|_| verifiers.is_empty()) {
            self.runtime.spawn(reconcile_while_open(Arc::downgrade(self), period));
        }

        verifiers.entry(Arc::clone(namespace)).or_default().insert(tool.to_owned(), verifier);
    }

    pub(crate) async fn reconcile(
        self: &Arc<Self>,
        namespace: &Arc<str>,
    ) -> Result<Reconciled, StoreError> {
        self.reconcile_here(namespace, self.verifiers_of(namespace)).await
    }

    fn verifiers_of(&self, namespace: &str) -> BTreeMap<String, Verifier> {
        self.verifiers.lock().get(namespace).cloned().unwrap_or_default()
    }

    pub(crate) async fn reconcile_here(
        self: &Arc<Self>,
        namespace: &Arc<str>,
        verifiers: BTreeMap<String, Verifier>,
    ) -> Result<Reconciled, StoreError> {
        self.reconcile_with(namespace, verifiers, |verifier, record| (verifier.ask)(record)).await
    }

    async fn reconcile_with(
        self: &Arc<Self>,
        namespace: &Arc<str>,
        verifiers: BTreeMap<String, Verifier>,
        ask: impl Fn(&Verifier, Arc<Record>) -> Asking + Sync,
    ) -> Result<Reconciled, StoreError> {
        let mut query = Query { states: vec![State::Unknown], outlines: true, ..Query::default() };
        query.namespace = namespace.to_string();
        let mut total = Reconciled::default();
        loop {
            let page = self.store.records(query.clone()).await?;
            self.warn_of(&page.damaged);
            for record in &page.items {
                let count = match verifiers.get(&record.tool) {
                    None => &mut total.unverifiable,
                    Some(_) if !record.is_due_a_check(page.now) => &mut total.deferred,
                    Some(verifier) => {
                        match self.check(namespace, record.key, |it| ask(verifier, it)).await? {
                            None => &mut total.deferred,
                            Some(state) if state.is_unresolved() => &mut total.undecided,
                            Some(_) => &mut total.settled,
                        }
                    }
                };
                *count += 1;
            }
            if !page.more {
                return Ok(total);
            }
            query.cursor = page.cursor;
        }
    }

    /// The record's state after a verdict, unless this worker was not the one to ask.
    async fn check(
        self: &Arc<Self>,
        namespace: &Arc<str>,
        key: KeyId,
        ask: impl FnOnce(Arc<Record>) -> Asking,
    ) -> Result<Option<State>, StoreError> {
        let command = |op| Command::new(Arc::clone(namespace), Arc::clone(&self.origin), op);
        let (token, lease) = (Token::random(), self.options.lease);
        let Some(record) = self.change(command(Op::Check { key, token, lease })).await? else {
            return Ok(None);
        };
        self.start();
        let _tenure = self.hold(
            token,
            command(Op::Renew { key, token, lease, is_unstarted: false }),
            LONGEST_INQUIRY,
        );
        let settle = record.runs.settle.unwrap_or(self.options.settle_time());
        let believable_at = Some(record.believable_at(settle, lease));
        let mut asking = ask(record);
        let contained = poll_fn(|cx| {
            let poll = catch_unwind(AssertUnwindSafe(|| asking.as_mut().poll(cx)));
            poll.unwrap_or_else(|_| Poll::Ready(cannot_tell("`verify` panicked")))
        });
        let finding = self.within(LONGEST_INQUIRY, contained).await;
        let finding = finding.unwrap_or_else(|_| cannot_tell("`verify` did not answer in time"));
        let record =
            self.change(command(Op::Answer { key, token, finding, believable_at })).await?;
        Ok(record.map(|record| record.state()))
    }
}

fn cannot_tell(why: &str) -> Finding {
    Finding::CannotTell(Some(why.to_owned()))
}

impl Verifier {
    pub(crate) fn new(ask: impl Fn(Arc<Record>) -> Asking + Send + Sync + 'static) -> Self {
        Self { ask: Arc::new(ask), runtime: Handle::try_current().ok() }
    }

    /// Asks on its own runtime, or else on a thread that it may block.
    fn ask_elsewhere(&self, record: Arc<Record>) -> Asking {
        let asking = (self.ask)(record);
        let task = match &self.runtime {
            Some(runtime) => runtime.spawn(asking),
            None => tokio::task::spawn_blocking(|| pollster::block_on(asking)),
        };
        Box::pin(async {
            task.await
                .unwrap_or_else(|_| cannot_tell("`verify` panicked, or its runtime has ended"))
        })
    }
}

async fn reconcile_while_open(engine: Weak<Engine>, period: Duration) {
    // A hosted ledger refuses an agent's token every time, and once is enough to say so.
    let mut refused = BTreeSet::new();
    loop {
        tokio::time::sleep(period).await;
        let Some(engine) = engine.upgrade() else { return };
        let namespaces = Vec::from_iter(engine.verifiers.lock().keys().cloned());
        for namespace in namespaces {
            let pass = match engine.is_paced() {
                // A test that owns time does this thread's work only when asked, and would not hear from another.
                true => engine.reconcile(&namespace).await,
                false => {
                    engine
                        .reconcile_with(
                            &namespace,
                            engine.verifiers_of(&namespace),
                            Verifier::ask_elsewhere,
                        )
                        .await
                }
            };
            if let Err(error) = pass
                && (error.is_retryable() || refused.insert(namespace))
            {
                engine.warn(&Warning::Background { task: "reconciling", error });
            }
        }
    }
}
