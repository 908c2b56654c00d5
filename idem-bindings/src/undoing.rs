//! Refuses an undoing that could never find its call, which would then go on replaying as done.

use std::collections::{BTreeMap, BTreeSet};

use idem::{Error, Invalid, Key};
use parking_lot::Mutex;

/// A tool's key arguments, each with all that shapes the key: its stored name, `secret` and its default.
pub(crate) type KeyNames = BTreeSet<String>;

/// Those of this process's tools. Tools on different ledgers may share a name.
static DECLARED: Mutex<BTreeMap<String, BTreeSet<KeyNames>>> = Mutex::new(BTreeMap::new());

pub(crate) fn declare(tool: &str, key: KeyNames) {
    DECLARED.lock().entry(tool.to_owned()).or_default().insert(key);
}

/// Why `undo`, which is keyed by `ours`, may not fit the tool `undone`.
pub(crate) fn misfit(undo: &str, ours: &KeyNames, undone: &str) -> Option<String> {
    let describe = |names: &KeyNames| match names.is_empty() {
        true => "no key".to_owned(),
        false => format!("the key {}", Vec::from_iter(names.iter().cloned()).join(", ")),
    };
    let declared = DECLARED.lock();
    let theirs = declared.get(undone);
    match theirs.and_then(BTreeSet::first) {
        _ if theirs.is_some_and(|it| it.contains(ours)) => None,
        Some(theirs) => Some(format!(
            "`{undo}` has {} and undoes `{undone}`, which has {}, so nothing ran; give both the same \
             key arguments, with `rename` if need be",
            describe(ours),
            describe(theirs)
        )),
        None => Some(format!(
            "`{undo}` undoes `{undone}`, which has no call with this key and is not declared in this \
             process, so nothing ran; correct the name or the key, or import that tool"
        )),
    }
}

/// An undoing for which only the ledger can vouch, as when another service makes the bookings.
pub(crate) struct Unvouched {
    pub(crate) undone: Key,
    pub(crate) misfit: String,
}

impl Unvouched {
    pub(crate) async fn check(self, ledger: &idem::Ledger) -> Result<(), Error> {
        let found = ledger.latest(&self.undone).await?;
        found.map(drop).ok_or_else(|| Invalid::new(self.misfit).into())
    }
}
