//! Checks that an entry which has `undoes` and the entry that it names share a key.

use std::collections::BTreeMap;

use idem_core::adapter::KeyShape;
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
    let key = |entry: &Entry| KeyShape::from(&entry.roles());
    let checked = match tools.get(undone) {
        Some(theirs) => key(entry).check_undoes([name, undone], &key(theirs)),
        None => Err(format!(
            "{} undoes {}, which has no entry; correct the name, or add an entry with the same `key`",
            quote(name, 80),
            quote(undone, 80)
        )),
    };
    checked.map_err(|fix| (place, fix))
}
