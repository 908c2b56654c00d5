//! Putting what is stored under a new encryption key.

use std::sync::Arc;

use super::Ledger;
use crate::base::Invalid;
use crate::machine::{Answer, Op, Reseal};
use crate::model::{Error, Record, StoreError};
use crate::store::{Query, Reply, Store, StoreFuture};

impl Ledger {
    /// Encrypts this namespace's payloads anew, under the first [encryption key](crate::Options::encryption_key),
    /// and returns how many records it rewrote. Those that were in clear are encrypted too. The ledger stays
    /// in use, and from the first moment only that key opens it, so every process must have it by then.
    ///
    /// If it is interrupted, everything can still be read. Run it again.
    pub async fn rekey(&self, mut progress: impl FnMut(u64)) -> Result<u64, Error> {
        let store = &self.engine().store;
        if !store.keys.cover(&self.namespace) {
            let fix = "there is no key to encrypt with; set IDEM_ENCRYPTION_KEY or `Options::encryption_key`";
            return Err(Invalid::new(fix).into());
        }
        store.renew(&self.namespace).await?;
        let (query, mut rewritten, mut damaged) =
            (Query { pins: true, ..Query::default() }, 0, None);
        let mut pages = self.pages(query);
        while let Some(page) = pages.next().await? {
            damaged = damaged.or(page.damaged.first().map(StoreError::damaged));
            // All are sent before any is awaited, so that they share a commit.
            let mut sent = Vec::new();
            for record in page.items.into_iter().rev() {
                sent.push((record.key, self.reseal(record).await?));
            }
            for (key, mut reply) in sent {
                while matches!(reply.await?.0, Answer::Record(None)) {
                    let Some(changed) = self.record(key).await? else { break };
                    reply = self.reseal(changed).await?;
                }
                rewritten += 1;
            }
            progress(rewritten);
        }
        self.operate(Op::Scrub).await?;
        damaged.map_or(Ok(rewritten), |error| Err(error.into()))
    }

    async fn reseal(&self, record: Arc<Record>) -> Result<StoreFuture<Reply>, Error> {
        let mut history = self.history(record.key).await?;
        if history.iter().all(|entry| entry.detail.is_none()) {
            history.clear();
        }
        let (engine, op) = (self.engine(), Op::Reseal(Arc::new(Reseal { record, history })));
        Ok(engine.store.apply(self.command(&engine.origin, op)))
    }
}
