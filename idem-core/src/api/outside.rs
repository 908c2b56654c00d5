//! What `idem-transaction` needs of keys and scopes, to keep a record outside any ledger.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::scope::Entry;
use super::{Current, Ledger, Scope, Scoped};
use crate::base::{Cipher, Invalid, Json, KeyId, Recipe, Secrets, check_name};
use crate::model::{Form, Key};

/// A business key as the ledger would store it, with its secrets redacted.
pub struct BusinessKey {
    pub id: KeyId,
    pub tool: String,
    /// Its canonical value, unless that is among the arguments.
    pub value: Option<String>,
    pub arguments: String,
    /// The hash of the arguments that a retry must repeat.
    pub fingerprint: String,
    /// The arguments that are not in the fingerprint.
    pub unbound: Vec<String>,
    pub secret: Vec<String>,
    pub secrets: KeptSecrets,
}

/// A call's secrets, for its result.
pub struct KeptSecrets(Secrets);

impl KeptSecrets {
    /// Encodes a result under the ledger's limits, with placeholders.
    pub fn encode(&self, value: &impl Serialize) -> Result<Json, Invalid> {
        self.0.blank(Json::encode(value)?)
    }

    /// Decodes what [`Self::encode`] gave.
    pub fn decode<T: DeserializeOwned>(&self, stored: &str) -> Result<T, serde_json::Error> {
        self.0.decode(&serde_json::from_str(stored)?)
    }
}

impl Key {
    /// If it cannot be recorded without a salt, one to store in case there is none.
    #[doc(hidden)]
    pub fn salt_to_offer(&self) -> Result<Option<String>, Invalid> {
        let needs_salt = self.needs_salt(Scope::ambient().current.as_ref().map(Current::secrets));
        let salt = needs_salt.then(Cipher::random).transpose();
        let salt = salt.map_err(|error| {
            Invalid::new(format!("the system gives no random numbers: {error}"))
        })?;
        Ok(salt.map(|salt| Json::of(&salt).as_str().to_owned()))
    }

    /// This key in `namespace`, under the `again` around it. `None` unless it is a business key.
    #[doc(hidden)]
    pub fn into_business(
        mut self,
        namespace: &str,
        salt: Option<&str>,
    ) -> Result<Option<BusinessKey>, Invalid> {
        if let Some(salt) = salt {
            let (mut secrets, fix) = (
                self.payload.secrets.clone(),
                "the stored salt is damaged; restore it from a backup",
            );
            secrets.salt = Some(serde_json::from_str(salt).map_err(|_| Invalid::new(fix))?);
            Scope::ambient().current.iter().for_each(|outer| secrets.extend(outer.secrets()));
            self = self.hidden(secrets)?.key;
        }
        let Self { tool, form: Form::Business, identity, payload, business_value, .. } = self
        else {
            return Ok(None);
        };
        Scope::ambient().current.iter().for_each(|outer| outer.learn(&payload.secrets));
        let mut id = Recipe::Business { value: identity }.id(namespace, &tool);
        if let Some(label) = &Scope::ambient().again {
            id = id.again(check_name("label of `again`", label)?);
        }
        Ok(Some(BusinessKey {
            id,
            tool,
            value: business_value,
            arguments: payload.shown,
            fingerprint: format!("{:?}", payload.fingerprint),
            unbound: [payload.keys, payload.ignored].concat(),
            secret: payload.secret,
            secrets: KeptSecrets(payload.secrets),
        }))
    }
}

impl Ledger {
    /// Refuses a name that no ledger would take for a namespace.
    #[doc(hidden)]
    pub fn check_namespace(name: &str) -> Result<&str, Invalid> {
        check_name("namespace", name)
    }

    /// The namespace of the scope around the caller.
    #[doc(hidden)]
    pub fn namespace_in_scope() -> Option<Arc<str>> {
        Scope::ambient().ledger.as_ref().map(|ledger| Arc::clone(&ledger.namespace))
    }

    /// Runs a tool's body, which an `again` around its call does not reach.
    #[doc(hidden)]
    pub fn without_again<F: Future>(body: F) -> Scoped<F> {
        let scope = Scope { again: None, ..(*Scope::ambient()).clone() };
        Scoped::new(Entry::Captured(Arc::new(scope)), body)
    }
}
