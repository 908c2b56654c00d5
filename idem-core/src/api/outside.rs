//! What `idem-transaction` needs of keys and scopes, to keep a record outside any ledger.

use std::sync::Arc;

use serde::Serialize;

use super::scope::Entry;
use super::{Ledger, Scope, Scoped};
use crate::base::{Invalid, Json, KeyId, Recipe, check_name};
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
}

impl Key {
    /// This key in `namespace`, under the `again` around it. `None` unless it is a business key.
    #[doc(hidden)]
    pub fn into_business(self, namespace: &str) -> Result<Option<BusinessKey>, Invalid> {
        let Self { tool, form: Form::Business, identity, payload, business_value, .. } = self
        else {
            return Ok(None);
        };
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
        }))
    }
}

impl Json {
    /// Encodes a result under the ledger's limits.
    #[doc(hidden)]
    pub fn of_result(value: &impl Serialize) -> Result<Self, Invalid> {
        Self::encode(value)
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
