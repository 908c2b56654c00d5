//! Finding damaged rows, and removing them.

use super::Ledger;
use crate::base::{Invalid, KeyId};
use crate::machine::{Answer, Op};
use crate::model::{Damage, Error, StoreError};
use crate::runtime::unexpected_reply;
use crate::store::{HistoryQuery, Query, Store};

impl Ledger {
    /// Reads every record and history entry of every namespace, has the store check its own
    /// structures, and lists what is damaged.
    pub async fn verify(&self) -> Result<Vec<Damage>, Error> {
        self.flush().await;
        let mut found = self.engine().store.check().await?;
        match self.read_everything(&mut found).await {
            Err(error) if error.is_unreadable_row() => {
                found.push(Damage::new(None, "the ledger", &error))
            }
            read => read?,
        }
        Ok(found)
    }

    async fn read_everything(&self, found: &mut Vec<Damage>) -> Result<(), StoreError> {
        let (store, namespace, limit) =
            (&self.engine().store, self.namespace.to_string(), Some(usize::MAX));
        let mut records = Query { all_namespaces: true, limit, namespace, ..Query::default() };
        let mut more = true;
        while more {
            let page = store.records(records.clone()).await?;
            (more, records.cursor) = (page.more, page.cursor);
            found.extend(page.damaged);
        }
        let namespace = records.namespace;
        let mut history =
            HistoryQuery { all_namespaces: true, limit, namespace, ..HistoryQuery::default() };
        more = true;
        while more {
            let page = store.history(history.clone()).await?;
            (more, history.cursor) = (page.more, page.cursor);
            found.extend(page.damaged);
        }
        Ok(())
    }

    /// Deletes a record that cannot be read, with its history. Its call runs when it is next made, so
    /// find out from the provider first. A record that is sound is refused.
    pub async fn erase_damaged(&self, key: KeyId) -> Result<(), Error> {
        match self.operate(Op::EraseDamaged { key }).await? {
            Answer::Removed { removed, .. } if removed.deleted > 0 => Ok(()),
            Answer::Removed { .. } => Err(Invalid::new(format!(
                "there is no damaged record {key:.12}; take the key from what `verify` lists"
            ))
            .into()),
            _ => Err(unexpected_reply().into()),
        }
    }
}
