//! A store that is a value, so that it can be part of a state.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::base::{KeyId, Timestamp};
use crate::machine::{Answer, Command, Op, View, Write};
use crate::model::{Index, Origin, Place, Record, StoreError, Tag};

pub const NAMESPACE: &str = "default";

#[derive(Clone, Debug, PartialEq)]
pub struct Ledger {
    pub now: Timestamp,
    rows: BTreeMap<KeyId, (Arc<Record>, Index)>,
}

impl Hash for Ledger {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.now.hash(state);
        self.records().for_each(|record| record.hash(state));
    }
}

impl Ledger {
    pub fn new() -> Self {
        Self { now: Timestamp::from(1_800_000_000_000), rows: BTreeMap::new() }
    }

    pub fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.rows.values().map(|(record, _)| record)
    }

    pub fn apply(&mut self, origin: &Arc<Origin>, op: Op) -> Answer {
        let command = Command::new(NAMESPACE.into(), Arc::clone(origin), op);
        let decision = command.decide(self).expect("a sound ledger refuses no command");
        for write in decision.writes {
            if let Write::Put(mut record) = write {
                // They decide nothing, and would tell apart states that are alike.
                let counters = Arc::make_mut(&mut record);
                (counters.version, counters.tallies) = (0, BTreeMap::new());
                self.rows.insert(record.key, (Arc::clone(&record), record.index()));
            }
        }
        decision.reply.0
    }

    fn find(&self, test: impl Fn(&Index) -> bool) -> Vec<Arc<Record>> {
        let mut found: Vec<_> = self.rows.values().filter(|(_, index)| test(index)).collect();
        found.sort_by_key(|(_, index)| index.place);
        found.into_iter().map(|(record, _)| Arc::clone(record)).collect()
    }
}

type Found = Result<Vec<Arc<Record>>, StoreError>;

impl View for Ledger {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        Ok(self.rows.get(&key).map(|(record, _)| Arc::clone(record)))
    }

    fn placed(&mut self, places: RangeInclusive<Place>, limit: usize) -> Found {
        let found = self.find(|index| index.place.is_some_and(|place| places.contains(&place)));
        Ok(found.into_iter().take(limit).collect())
    }

    fn watched(&mut self, tag: Tag) -> Found {
        Ok(self.find(|index| index.watch == Some(tag)))
    }

    fn due(&mut self, _: usize) -> Found {
        Ok(Vec::new())
    }
}
