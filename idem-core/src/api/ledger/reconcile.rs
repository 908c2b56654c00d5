//! Clearing doubt when no caller comes back.

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;

use super::Ledger;
use crate::api::Run;
use crate::api::call::finding;
use crate::base::{Secrets, check_name};
use crate::machine::Finding;
use crate::model::{Error, Verdict};
use crate::runtime::{Reconciled, Verifier};

impl Ledger {
    /// Lets [`Ledger::reconcile`] ask `verify` about this namespace's calls of `tool`. A part is
    /// named `tool/label`. It replaces any earlier verifier of that tool.
    ///
    /// From then on the ledger also reconciles by itself, on the schedule of
    /// [`Options::sweep_every`](crate::Options::sweep_every). `verify` then runs on the tokio runtime
    /// in which it was registered, if there was one.
    ///
    /// ```
    /// # use idem_core::{self as idem, Key, Ledger, Options, Verdict, store::MemoryStore};
    /// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
    /// # async fn find_payout(provider_key: String) -> Result<Verdict<u64>, String> { Ok(Verdict::Happened(1001)) }
    /// # idem::blocking::block_on(async {
    /// # let payout = ledger.call(Key::business("payout", "P7")?);
    /// # assert!(payout.run(async || Err::<u64, String>("timed out".into())).await.is_err());
    /// ledger.verifier("payout", |run| find_payout(run.provider_key()))?;
    /// assert_eq!(ledger.reconcile().await?.settled, 1);
    /// # Ok::<(), idem::Error>(()) })?;
    /// # Ok::<(), idem::Error>(())
    /// ```
    pub fn verifier<T: Serialize, E: Display, F>(
        &self,
        tool: impl AsRef<str>,
        verify: impl Fn(Run) -> F + Send + Sync + 'static,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<Verdict<T>, E>> + Send + 'static,
    {
        let tool = check_name("tool name", tool.as_ref())?;
        self.engine().register(&self.namespace, tool, asking(verify));
        Ok(())
    }

    /// Asks the registered [verifiers](Ledger::verifier) about this namespace's calls in doubt, and
    /// records what they find. It never runs a tool.
    ///
    /// One worker at a time asks about a record. After an answer that settles nothing, the record is
    /// left alone for 30 seconds, and twice as long each time, up to an hour.
    pub async fn reconcile(&self) -> Result<Reconciled, Error> {
        self.flush().await;
        Ok(self.engine().reconcile(&self.namespace).await?)
    }

    /// One pass with these verifiers, by tool, for a host whose code the ledger's thread cannot call.
    #[doc(hidden)]
    pub async fn reconcile_once<T: Serialize, E: Display, F>(
        &self,
        verifiers: Vec<(String, impl Fn(Run) -> F + Send + Sync + 'static)>,
    ) -> Result<Reconciled, Error>
    where
        F: Future<Output = Result<Verdict<T>, E>> + Send + 'static,
    {
        let verifiers =
            verifiers.into_iter().map(|(tool, verify)| (tool, asking(verify))).collect();
        self.flush().await;
        Ok(self.engine().reconcile_here(&self.namespace, verifiers).await?)
    }
}

fn asking<T: Serialize, E: Display, F>(
    verify: impl Fn(Run) -> F + Send + Sync + 'static,
) -> Verifier
where
    F: Future<Output = Result<Verdict<T>, E>> + Send + 'static,
{
    let verify = Arc::new(verify);
    Verifier::new(move |record| {
        let verify = Arc::clone(&verify);
        Box::pin(async move {
            let first = Run::of(record, &Secrets::default());
            let verdict = verify(first.clone()).await;
            finding(&first, &verdict, &Secrets::default(), true)
                .unwrap_or(Finding::HappenedWithoutResult)
        })
    })
}
