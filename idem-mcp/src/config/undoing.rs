//! Checks that an entry which has `undoes` and the entry that it names share a key.

use std::collections::{BTreeMap, BTreeSet};

use idem_core::text::quote;
use toml::Spanned;

use super::entry::Entry;

/// With another key, the undoing would run and free nothing. Fails with the place of `undoes`.
pub(super) fn check(
    name: &str,
    entry: &Entry,
    tools: &BTreeMap<Spanned<String>, Entry>,
) -> Result<(), (usize, String)> {
    let Some(undone) = &entry.undoes else { return Ok(()) };
    let (place, undone) = (undone.span().start, undone.get_ref().as_str());
    let key = |entry: &Entry| BTreeSet::from_iter(entry.roles().key);
    let is_secret = |entry: &Entry, field: &String| entry.roles().secret.contains(field);
    let is_exposed = |field: &&String| {
        tools.get(undone).is_some_and(|it| is_secret(it, field)) && !is_secret(entry, field)
    };
    let [tool, other] = [name, undone].map(|name| quote(name, 80));
    let fix = match (key(entry), tools.get(undone).map(key)) {
        _ if name == undone => {
            format!("{tool} undoes itself; name the tool whose effect it takes back")
        }
        (_, None) => format!(
            "{tool} undoes {other}, which has no entry; correct the name, \
             or add an entry with the same `key`"
        ),
        (ours, Some(theirs)) if ours.is_empty() || ours != theirs => format!(
            "{tool} has {} and undoes {other}, which has {}; give both the same `key`",
            in_words(&ours),
            in_words(&theirs)
        ),
        (ref ours, _) if let Some(field) = ours.iter().find(is_exposed) => format!(
            "{tool} undoes {other}, whose key {} is secret; put it in `secret` here too",
            quote(field, 80)
        ),
        _ => return Ok(()),
    };
    Err((place, fix))
}

fn in_words(key: &BTreeSet<String>) -> String {
    let fields: Vec<_> = key.iter().map(|field| quote(field, 80)).collect();
    if fields.is_empty() { "no key".to_owned() } else { format!("the key {}", fields.join(", ")) }
}
