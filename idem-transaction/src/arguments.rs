//! The `arguments` column, and the names of those in which a retry differs.

use std::collections::{BTreeMap, BTreeSet};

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
        let (Some(old), Some(new)) = (first.bound(), self.bound()) else { return Vec::new() };
        let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
        let (hidden, visible): (Vec<_>, Vec<_>) = names.into_iter().partition(|&name| {
            (first.secret.contains(name) || self.secret.contains(name))
                && old.contains_key(name)
                && new.contains_key(name)
        });
        let changed: Vec<_> =
            visible.into_iter().filter(|&name| old.get(name) != new.get(name)).collect();
        if changed.is_empty() { hidden } else { changed }.into_iter().cloned().collect()
    }

    /// The text of each argument that has to match, if the arguments have names.
    fn bound(&self) -> Option<BTreeMap<String, &str>> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(self.values.get()).ok()?;
        let bound = members.into_iter().filter(|(name, _)| !self.unbound.contains(name));
        Some(bound.map(|(name, value)| (name, value.get())).collect())
    }
}
