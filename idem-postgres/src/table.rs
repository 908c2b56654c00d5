//! A few records in memory, found as the database would find them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use idem_core::store::{Index, Place, Tag};
use idem_core::{KeyId, Record};

/// One way of asking for records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Read {
    Key(KeyId),
    Places { low: Place, high: Place, limit: usize },
    Watch(Tag),
    Due { limit: usize },
}

/// A record as it is, or will be, in the database.
#[derive(Clone)]
pub(crate) struct Stamped {
    pub(crate) record: Arc<Record>,
    pub(crate) stamp: i64,
}

#[derive(Default)]
pub(crate) struct Table {
    rows: BTreeMap<KeyId, (Stamped, Index)>,
    places: BTreeMap<Place, KeyId>,
    watches: BTreeMap<Tag, BTreeSet<KeyId>>,
}

impl Table {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn contains(&self, key: KeyId) -> bool {
        self.rows.contains_key(&key)
    }

    pub(crate) fn get(&self, key: KeyId) -> Option<&(Stamped, Index)> {
        self.rows.get(&key)
    }

    pub(crate) fn insert(&mut self, row: Stamped, index: Index) {
        let key = row.record.key();
        self.remove(key);
        self.places.extend(index.place.map(|place| (place, key)));
        if let Some(tag) = index.watch {
            self.watches.entry(tag).or_default().insert(key);
        }
        self.rows.insert(key, (row, index));
    }

    pub(crate) fn remove(&mut self, key: KeyId) {
        let Some((_, index)) = self.rows.remove(&key) else { return };
        // Another record may have taken its place already.
        if let Some(place) = index.place.filter(|place| self.places.get(place) == Some(&key)) {
            self.places.remove(&place);
        }
        if let Some(tag) = index.watch
            && self.watches.get_mut(&tag).is_some_and(|keys| keys.remove(&key) && keys.is_empty())
        {
            self.watches.remove(&tag);
        }
    }

    pub(crate) fn find(&self, read: &Read) -> Vec<Stamped> {
        let row = |key: &KeyId| self.rows.get(key).map(|(row, _)| row.clone());
        match read {
            Read::Key(key) => row(key).into_iter().collect(),
            Read::Places { low, high, limit } => {
                let places = self.places.range(*low..).take_while(|(place, _)| *place <= high);
                places.take(*limit).filter_map(|(_, key)| row(key)).collect()
            }
            Read::Watch(tag) => {
                self.watches.get(tag).into_iter().flatten().filter_map(row).collect()
            }
            // A sweep runs alone, and nothing that is leased is due.
            Read::Due { .. } => Vec::new(),
        }
    }
}
