//! Names the arguments in which a retry differs from the first call.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use serde_json::value::RawValue;

use super::{INLINE_BYTES, Record, Stored};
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
        let fields = if record.tombstone {
            Vec::new()
        } else {
            retry.bound().differing_from(&record.arguments.bound())
        };
        Self { record, fields }
    }

    /// The `retry`'s arguments, for the history: all of them if they are small, or else those that differ.
    pub(crate) fn refused(&self, retry: &Stored) -> Json {
        let is_large = retry.shown.as_str().len() > INLINE_BYTES;
        let members =
            is_large.then(|| retry.shown.decode::<BTreeMap<String, Json>>().ok()).flatten();
        let differing = members.map(|mut members| {
            members.retain(|name, _| self.fields.contains(name));
            Json::of(&members)
        });
        differing.unwrap_or_else(|| retry.shown.clone()).inline()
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
    pub(super) fn bound(&self) -> Bound<'_> {
        Bound::of(
            self.shown.comparable(),
            |name| self.keys.contains(name) || self.ignored.contains(name),
            &self.secret,
        )
    }

    /// Whether the two have other names or roles, and agree on every argument that counts in both.
    pub(crate) fn differs_only_in_form(&self, other: &Self) -> bool {
        let members =
            |of: &Self| serde_json::from_str::<BTreeMap<String, Json>>(of.shown.comparable()).ok();
        let Some((ours, theirs)) = members(self).zip(members(other)) else { return false };
        let is_ignored = |name| self.ignored.contains(name) || other.ignored.contains(name);
        let agree = ours
            .iter()
            .all(|(name, value)| is_ignored(name) || theirs.get(name).is_none_or(|it| it == value));
        agree
            && (ours.keys().ne(theirs.keys())
                || self.fingerprint != other.fingerprint
                || (&self.keys, &self.ignored) != (&other.keys, &other.ignored))
    }
}

/// One call's stored arguments, as far as they have to match another's.
#[doc(hidden)]
pub struct Bound<'a> {
    /// The canonical text of each, unless they have no names.
    pub(super) members: Option<BTreeMap<String, &'a str>>,
    secret: &'a [String],
}

impl<'a> Bound<'a> {
    /// From the stored JSON, less the arguments that are `unbound`.
    pub fn of(shown: &'a str, unbound: impl Fn(&String) -> bool, secret: &'a [String]) -> Self {
        let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(shown).ok().map(|all| {
            all.into_iter()
                .filter(|(name, _)| !unbound(name))
                .map(|(name, value)| (name, value.get()))
                .collect()
        });
        Self { members, secret }
    }

    /// The names of those that differ, given that the two have different fingerprints.
    pub fn differing_from(&self, first: &Bound<'_>) -> Vec<String> {
        let (Some(old), Some(new)) = (&first.members, &self.members) else { return Vec::new() };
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
}
