//! The `arguments` column, and the names of those in which a retry differs.

use idem_core::adapter::Bound;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Serialize, Deserialize)]
pub(crate) struct Arguments {
    /// The business value, unless it is among `values`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<Box<RawValue>>,
    /// Canonical, with secrets redacted.
    pub(crate) values: Box<RawValue>,
    /// Those that are not compared: `key` and `ignore` arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unbound: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) secret: Vec<String>,
}

impl Arguments {
    /// Given that the two have different fingerprints.
    pub(crate) fn differing_from(&self, first: &Self) -> Vec<String> {
        self.bound().differing_from(&first.bound())
    }

    fn bound(&self) -> Bound<'_> {
        Bound::of(self.values.get(), |name| self.unbound.contains(name), &self.secret)
    }
}
