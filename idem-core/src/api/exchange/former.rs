//! A retry of a call that release 0.1 recorded, which made its key of the arguments as they were written.

use super::Exchange;
use crate::api::Scope;
use crate::model::{Error, Key};

impl Exchange {
    /// `former` if the ledger has this call under that key, and otherwise `key`.
    pub async fn key_on_record(&self, key: Key, former: Key) -> Result<Key, Error> {
        let scope = Scope { step: Some(self.step().clone()), ..Scope::default() };
        let is_found =
            self.step().ledger().has_on_record(&scope, &key, (&former.tool, &former)).await?;
        Ok(if is_found { former } else { key })
    }
}
