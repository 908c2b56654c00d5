//! What a ledger keeps besides calls.

use serde::{Deserialize, Serialize};

use super::{Refusal, StoreError};
use crate::base::{Cipher, Timestamp, is_default, quote};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Settings {
    Vault(Vault),
    Restored(Restored),
}

/// The mark of a ledger that was put back from a backup, and has forgotten the calls since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restored {
    /// A time up to which it has every call, if one is known.
    pub taken_at: Option<Timestamp>,
    /// When it was marked.
    pub marked_at: Timestamp,
}

/// A namespace's [`Keyring`], as it is stored.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Vault {
    pub(crate) salt_id: u32,
    /// Of the key that encrypts new payloads. With 0 there is none, and `keyring` is in clear.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) key_id: u32,
    keyring: String,
}

/// A namespace's random values. The user's key encrypts only this, so changing that key is one write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Keyring {
    /// Keys every hash of a secret. It never changes.
    pub(crate) salt: Cipher,
    /// They encrypt payloads. The last does so now.
    pub(crate) keys: Vec<Cipher>,
}

impl Keyring {
    pub(crate) fn new() -> Result<Self, StoreError> {
        Ok(Self { salt: random()?, keys: Vec::new() })
    }

    /// With its salt alone.
    pub(crate) fn in_clear(&self) -> Vault {
        let keyring = Self { salt: self.salt.clone(), keys: Vec::new() }.json();
        Vault { salt_id: self.salt.id(), key_id: 0, keyring }
    }

    /// With a new key for payloads, under the user's `key`.
    pub(crate) fn renewed(mut self, key: &Cipher, namespace: &str) -> Result<Vault, StoreError> {
        let fresh = random()?;
        let key_id = fresh.id();
        self.keys.push(fresh);
        Ok(Vault { salt_id: self.salt.id(), key_id, keyring: key.seal(&self.json(), namespace) })
    }

    fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

fn random() -> Result<Cipher, StoreError> {
    Cipher::random().map_err(|error| {
        let message = format!("the system gives no random numbers: {error}");
        StoreError::new(super::StoreErrorKind::Misconfigured, message)
    })
}

impl Vault {
    /// Its content, if that is in clear or one of the user's `keys` opens it.
    pub(crate) fn open(&self, keys: &[Cipher], namespace: &str) -> Result<Keyring, StoreError> {
        let json = match self.key_id {
            0 => Some(self.keyring.clone()),
            _ => keys.iter().find_map(|key| key.open(&self.keyring, namespace)),
        };
        let json = json.ok_or_else(|| locked(namespace, !keys.is_empty()))?;
        serde_json::from_str(&json)
            .map_err(|_| StoreError::damaged("a namespace's keys do not decode"))
    }
}

/// The refusal of whoever lacks the key of an encrypted `namespace`.
pub(crate) fn locked(namespace: &str, has_another_key: bool) -> StoreError {
    let (cause, fix) = match has_another_key {
        true => ("under another key", "while keys are being changed, give both, as `new,old`"),
        false => ("and no key was given", "every process that uses it needs the key"),
    };
    let message = format!(
        "the namespace {} is encrypted {cause}, so nothing was run or changed; set IDEM_ENCRYPTION_KEY or \
         `Options::encryption_key` to its key: {fix}",
        quote(namespace, 80)
    );
    Refusal::EncryptionKey.error(message)
}

impl std::fmt::Debug for Vault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Vault({:08x}, {:08x})", self.salt_id, self.key_id)
    }
}
