//! Names the arguments in which a retry differs from the first call.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use serde_json::value::RawValue;

use super::{Record, Stored};
use crate::base::{Json, excerpt};

/// The detail of [`Error::Conflict`](crate::Error::Conflict).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conflict {
    /// The record, with the first arguments.
    pub record: Arc<Record>,
    /// The arguments that differ. Secret ones are compared together, so all of them are named when
    /// nothing else differs. Empty if the arguments have no names.
    pub fields: Vec<String>,
}

impl Conflict {
    pub(crate) fn between(record: Arc<Record>, retry: &Stored) -> Self {
        let fields =
            if record.tombstone { Vec::new() } else { differing_fields(&record.arguments, retry) };
        Self { record, fields }
    }

    /// The fields as a bounded phrase: `` `cents`, `currency` ``.
    #[doc(hidden)]
    pub fn field_list(&self) -> String {
        if self.fields.is_empty() {
            return "payload".to_owned();
        }
        const NAMED: usize = 8;
        let names = self.fields.iter().take(NAMED).map(|name| format!("`{}`", excerpt(name, 80)));
        let more = self.fields.len().checked_sub(NAMED).filter(|more| *more > 0);
        names.chain(more.map(|more| format!("and {more} more"))).collect::<Vec<_>>().join(", ")
    }
}

impl Stored {
    /// Whether the two have other names or roles, and agree on every argument that counts in both.
    pub(crate) fn differs_only_in_form(&self, other: &Self) -> bool {
        let members = |of: &Self| of.shown.decode::<BTreeMap<String, Json>>().ok();
        let Some((ours, theirs)) = members(self).zip(members(other)) else { return false };
        let is_ignored = |name| self.ignored.contains(name) || other.ignored.contains(name);
        let agree = ours
            .iter()
            .all(|(name, value)| is_ignored(name) || theirs.get(name).is_none_or(|it| it == value));
        agree
            && (ours.keys().ne(theirs.keys())
                || (&self.keys, &self.ignored) != (&other.keys, &other.ignored))
    }
}

fn differing_fields(first: &Stored, retry: &Stored) -> Vec<String> {
    let (Some(old), Some(new)) = (bound_members(first), bound_members(retry)) else {
        return Vec::new();
    };
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let is_secret = |name: &String| first.secret.contains(name) || retry.secret.contains(name);
    let visible = |name: &String| {
        old.get(name) != new.get(name)
            && !(is_secret(name) && old.contains_key(name) && new.contains_key(name))
    };
    let any_visible = names.iter().any(|name| visible(name));
    names
        .into_iter()
        .filter(|name| if any_visible { visible(name) } else { is_secret(name) })
        .cloned()
        .collect()
}

/// The canonical text of each argument that has to match, if the arguments have names.
pub(super) fn bound_members(arguments: &Stored) -> Option<BTreeMap<String, &str>> {
    let members: BTreeMap<String, &RawValue> =
        serde_json::from_str(arguments.shown.as_str()).ok()?;
    let bound = members
        .into_iter()
        .filter(|(name, _)| !arguments.keys.contains(name) && !arguments.ignored.contains(name));
    Some(bound.map(|(name, value)| (name, value.get())).collect())
}
