//! A few records in memory, found as the database would find them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use idem_core::store::{Index, Place, Tag};
use idem_core::{KeyId, Record};

use crate::row::Row;

/// One way of asking for records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Read {
    Key(KeyId),
    Places { low: Place, high: Place, limit: usize },
    Watch(Tag),
    WatchFrom { tag: Tag, low: Place, limit: usize },
    Due { limit: usize },
}

/// An outline that this store wrote, or is about to.
#[derive(Clone)]
pub(crate) struct Written {
    pub(crate) record: Arc<Record>,
    pub(crate) stamp: i64,
    pub(crate) index: Index,
}

impl Written {
    pub(crate) fn row(&self) -> Row {
        Row { stamp: self.stamp, record: Ok(Arc::clone(&self.record)) }
    }
}

#[derive(Default)]
pub(crate) struct Table {
    rows: BTreeMap<KeyId, Written>,
    // `None` comes before every key, and only starts a range.
    places: BTreeSet<(Place, Option<KeyId>)>,
    watches: BTreeSet<(Tag, Option<Place>, Option<KeyId>)>,
}

impl Table {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn get(&self, key: KeyId) -> Option<&Written> {
        self.rows.get(&key)
    }

    pub(crate) fn insert(&mut self, row: Written) {
        let (key, Index { place, watch, .. }) = (row.record.key(), &row.index);
        self.remove(key);
        self.places.extend(place.map(|place| (place, Some(key))));
        self.watches.extend(watch.map(|tag| (tag, *place, Some(key))));
        self.rows.insert(key, row);
    }

    pub(crate) fn remove(&mut self, key: KeyId) {
        let Some(Written { index, .. }) = self.rows.remove(&key) else { return };
        if let Some(place) = index.place {
            self.places.remove(&(place, Some(key)));
        }
        if let Some(tag) = index.watch {
            self.watches.remove(&(tag, index.place, Some(key)));
        }
    }

    pub(crate) fn find(&self, read: &Read) -> Vec<&Written> {
        let watched = |tag, low, limit| {
            let rows = self.watches.range((tag, low, None)..).take_while(|row| row.0 == tag);
            rows.take(limit).filter_map(|row| self.get(row.2?)).collect()
        };
        match *read {
            Read::Key(key) => self.get(key).into_iter().collect(),
            Read::Places { low, high, limit } => {
                let rows = self.places.range((low, None)..).take_while(|row| row.0 <= high);
                rows.take(limit).filter_map(|row| self.get(row.1?)).collect()
            }
            Read::Watch(tag) => watched(tag, None, usize::MAX),
            Read::WatchFrom { tag, low, limit } => watched(tag, Some(low), limit),
            // A sweep runs alone, and has no use for a guess.
            Read::Due { .. } => Vec::new(),
        }
    }
}
