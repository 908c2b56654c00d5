//! The advisory locks that make batches act as if they ran one at a time.

use std::collections::BTreeMap;

use crate::plan::Plan;
use crate::table::Read;

/// Each lock with whether it is shared, in one order so that no two batches deadlock.
///
/// A key that is written is locked alone, and so is a watch or a shelf that is read. A batch that only
/// adds a record to one shares the lock: it waits for readers, and for no other. So does one that only
/// reads a key, since every call reads the settings.
pub(crate) fn locks(schema: &str, plan: &Plan) -> BTreeMap<i64, bool> {
    // Advisory locks span the database, which has other ledgers and its application's own locks.
    let salt = schema.bytes().fold(i64::from_be_bytes(*b"idemlock"), |salt, byte| {
        salt.wrapping_mul(131).wrapping_add(byte.into())
    });
    let mut locks = BTreeMap::new();
    for row in plan.written() {
        let old = plan.existing.get(&row.record.key()).map(|old| old.index());
        let (old_place, old_watch) = old.map_or((None, None), |old| (old.place, old.watch));
        let place = row.index.place.filter(|_| row.index.place != old_place);
        let watch = row.index.watch.filter(|_| row.index.watch != old_watch);
        let entered =
            place.map(|place| name(&place)).into_iter().chain(watch.map(|tag| name(&tag)));
        locks.extend(entered.map(|name| (name ^ salt, true)));
    }
    let removed = plan.cleared_keys.iter().chain(&plan.deleted_keys).copied();
    let keys = plan.written().map(|row| row.record.key()).chain(removed);
    let (by_key, groups): (Vec<_>, Vec<_>) =
        plan.assumed.keys().partition(|read| matches!(read, Read::Key(_)));
    locks.extend(by_key.into_iter().map(|read| (name_of_read(read) ^ salt, true)));
    let names = keys.map(|key| name(key.as_bytes())).chain(groups.into_iter().map(name_of_read));
    locks.extend(names.map(|name| (name ^ salt, false)));
    locks
}

/// Where a read starts, and its limit, make no difference: every page of one group takes one lock.
fn name_of_read(read: &Read) -> i64 {
    match read {
        Read::Key(key) => name(key.as_bytes()),
        Read::Places { low, .. } => name(low),
        Read::Watch(tag) | Read::WatchFrom { tag, .. } => name(tag),
        Read::Due { .. } => 1,
    }
}

/// Keys, tags and the first 32 bytes of a place are hashes already. Those bytes name a shelf.
fn name(bytes: &[u8]) -> i64 {
    let (words, _) = bytes.as_chunks();
    words.iter().take(4).fold(0, |name, word| name ^ i64::from_be_bytes(*word))
}
