//! The random value with which each namespace's secrets are hashed.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Engine, unexpected_reply};
use crate::base::Cipher;
use crate::machine::{Answer, Command, Op};
use crate::model::{Keyring, Settings, StoreError, Vault};
use crate::store::Store;

pub(super) type Salts = HashMap<Arc<str>, Cipher>;

impl Engine {
    /// The namespace's salt, which its first call with a secret makes.
    pub(crate) async fn salt(&self, namespace: &Arc<str>) -> Result<Cipher, StoreError> {
        if let Some(known) = self.salts.lock().get(namespace) {
            return Ok(known.clone());
        }
        let salt = self.ask_for_salt(namespace, Some(Keyring::new()?.in_clear())).await?;
        let salt = salt.ok_or_else(unexpected_reply)?;
        self.salts.lock().insert(Arc::clone(namespace), salt.clone());
        Ok(salt)
    }

    pub(crate) async fn ask_for_salt(
        &self,
        namespace: &Arc<str>,
        fresh: Option<Vault>,
    ) -> Result<Option<Cipher>, StoreError> {
        let command =
            Command::new(Arc::clone(namespace), Arc::clone(&self.origin), Op::Salt(fresh));
        match self.store.apply(command).await?.0 {
            Answer::Settings(Some(Settings::Vault(vault))) => {
                Ok(Some(vault.open(&[], namespace)?.salt))
            }
            Answer::Settings(None) => Ok(None),
            _ => Err(unexpected_reply()),
        }
    }

    /// The ledger has been restored, perhaps to a time before it had this salt.
    pub(super) fn forget_salt(&self, namespace: &str) {
        self.salts.lock().remove(namespace);
    }
}
