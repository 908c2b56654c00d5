//! Refuses an undoing that could never find its call, which would then go on replaying as done.

use std::collections::{BTreeMap, BTreeSet};

use idem::{Error, Invalid, Key};
use idem_core::adapter::KeyShape;
use parking_lot::Mutex;

/// The keys of this process's tools. Tools on different ledgers may share a name.
static DECLARED: Mutex<BTreeMap<String, BTreeSet<KeyShape>>> = Mutex::new(BTreeMap::new());

pub(crate) fn declare(tool: &str, key: KeyShape) {
    DECLARED.lock().entry(tool.to_owned()).or_default().insert(key);
}

/// Why `undo`, which is keyed by `ours`, may not fit the tool `undone`.
pub(crate) fn misfit(undo: &str, ours: &KeyShape, undone: &str) -> Option<String> {
    let declared = DECLARED.lock();
    let Some(keys) = declared.get(undone) else {
        return Some(format!(
            "`{undo}` undoes `{undone}`, which has no call with this key and is not declared in this \
             process, so nothing ran; correct the name or the key, or import that tool"
        ));
    };
    let misfits = keys.iter().map(|theirs| ours.check_undoes([undo, undone], theirs).err());
    misfits.collect::<Option<Vec<_>>>()?.pop()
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
