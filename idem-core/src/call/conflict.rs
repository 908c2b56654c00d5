//! Names the arguments in which a retry differs from the first call.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

use crate::record::Stored;

pub(super) fn differing_fields(first: &Stored, retry: &Stored) -> Vec<String> {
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
fn bound_members(arguments: &Stored) -> Option<BTreeMap<String, &str>> {
    let members: BTreeMap<String, &RawValue> =
        serde_json::from_str(arguments.shown.as_str()).ok()?;
    let bound = members
        .into_iter()
        .filter(|(name, _)| !arguments.keys.contains(name) && !arguments.ignored.contains(name));
    Some(bound.map(|(name, value)| (name, value.get())).collect())
}
