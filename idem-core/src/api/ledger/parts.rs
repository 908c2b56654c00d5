//! Finds the calls that were made inside another.

use std::sync::Arc;

use super::Ledger;
use crate::model::{Error, Record};
use crate::store::Query;

/// The answer of [`Ledger::parts`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parts {
    /// The parts and nested calls, oldest first.
    pub records: Vec<Arc<Record>>,
    /// How many more are done, and have been erased or cannot be read.
    pub missing: usize,
}

impl Parts {
    /// Those that had an effect, or may have had one, which no compensation has taken back.
    pub fn standing(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.records.iter().filter(|part| part.is_live_part())
    }
}

impl Ledger {
    /// The parts and nested calls of `parent`.
    pub async fn parts(&self, parent: &Record) -> Result<Parts, Error> {
        let ledger = self.in_namespace(&parent.namespace)?;
        let (query, mut records) =
            (Query { parent: Some(parent.key), ..Query::default() }, Vec::new());
        let mut pages = ledger.pages(query);
        while let Some(page) = pages.next().await? {
            records.extend(page.items);
        }

        records.reverse();
        let found = Parts { records, missing: 0 };
        let expected = if parent.tombstone { 0 } else { parent.live_parts as usize };
        Ok(Parts { missing: expected.saturating_sub(found.standing().count()), ..found })
    }
}
