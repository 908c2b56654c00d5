//! The user's keys, and the keyrings that they have opened.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::{Cipher, Invalid};
use crate::machine::{Answer, Command, Op, Swap};
use crate::model::{Keyring, Settings, StoreError, Vault};
use crate::store::{Store, TOKENS_NAMESPACE, unexpected_reply};

/// A shorter key is a password, which whoever has the file can guess at leisure.
const LEAST_KEY_BYTES: usize = 32;

pub(crate) struct Keys {
    /// The first encrypts, and any decrypts.
    users: Vec<Cipher>,
    /// By namespace. Only those that are encrypted.
    opened: Mutex<HashMap<String, Arc<Keyring>>>,
}

/// What to do to a namespace's vault on the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    None,
    Encrypt,
    Renew,
}

impl Keys {
    /// From keys with commas between them.
    pub(crate) fn parse(list: Option<&str>) -> Result<Self, Invalid> {
        let key = |text: &str| match text.trim() {
            text if text.len() >= LEAST_KEY_BYTES => Ok(Cipher::of_text(text)),
            text => Err(Invalid::new(format!(
                "an encryption key is {} bytes long, and must be at least {LEAST_KEY_BYTES}; make one with \
                 `openssl rand -hex 32`, and give it in IDEM_ENCRYPTION_KEY or `Options::encryption_key`",
                text.len()
            ))),
        };
        let users =
            list.iter().flat_map(|list| list.split(',')).map(key).collect::<Result<_, _>>()?;
        Ok(Self { users, opened: Mutex::default() })
    }

    /// A server's tokens are only hashes, and it must be able to tell a tenant what is wrong.
    pub(crate) fn cover(&self, namespace: &str) -> bool {
        !self.users.is_empty() && namespace != TOKENS_NAMESPACE
    }

    pub(super) fn known(&self, namespace: &str) -> Option<Arc<Keyring>> {
        self.opened.lock().get(namespace).cloned()
    }

    /// The namespace's keyring as it is now stored, if it has one.
    pub(super) async fn fetch(
        &self,
        store: &dyn Store,
        namespace: &str,
        change: Change,
    ) -> Result<Option<Arc<Keyring>>, StoreError> {
        let mut vault = exchange(store, namespace, None).await?;
        while let Some(key) = self.users.first()
            && (change == Change::Renew
                || (change == Change::Encrypt && vault.as_ref().is_none_or(|it| it.key_id == 0)))
        {
            let old =
                vault.as_ref().map_or_else(Keyring::new, |it| it.open(&self.users, namespace))?;
            let swap = Swap { old: vault, new: old.renewed(key, namespace)? };
            vault = exchange(store, namespace, Some(swap.clone())).await?;
            match &vault {
                Some(stored) if *stored == swap.new => break,
                _ if vault == swap.old => return Err(unexpected_reply()),
                _ => {}
            }
        }
        let keyring = vault.map(|it| it.open(&self.users, namespace).map(Arc::new)).transpose()?;
        match keyring.clone().filter(|it| !it.keys.is_empty()) {
            Some(keyring) => self.opened.lock().insert(namespace.to_owned(), keyring),
            None => self.opened.lock().remove(namespace),
        };
        Ok(keyring)
    }
}

async fn exchange(
    store: &dyn Store,
    namespace: &str,
    swap: Option<Swap>,
) -> Result<Option<Vault>, StoreError> {
    match store.apply(Command::new(namespace.into(), Arc::default(), Op::Vault(swap))).await?.0 {
        Answer::Settings(Some(Settings::Vault(vault))) => Ok(Some(vault)),
        Answer::Settings(None) => Ok(None),
        _ => Err(unexpected_reply()),
    }
}
