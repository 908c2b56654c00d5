//! Finds the calls that were made inside another, without reading the whole ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Ledger;
use crate::base::KeyId;
use crate::model::{Error, Record, State};
use crate::store::Query;

/// Outside a conversation, parts are looked for among this many records after their parent.
const NEARBY_ROWS: u64 = 500;

/// The answer of [`Ledger::parts`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Parts {
    /// The parts and nested calls, oldest first.
    pub records: Vec<Arc<Record>>,
    /// How many more are done and were not found.
    pub missing: usize,
}

type Found = BTreeMap<KeyId, Arc<Record>>;

impl Ledger {
    /// The parts and nested calls of `parent`.
    ///
    /// No index leads to them, so this finds those that are unresolved and those of the parent's
    /// turn, or, outside a conversation, those claimed soon after it. It counts the rest.
    pub async fn parts(&self, parent: &Record) -> Result<Parts, Error> {
        let ledger = self.in_namespace(&parent.namespace)?;
        let missing = |found: &Found| {
            let live = found.values().filter(|part| part.is_live_part()).count();
            (parent.live_parts as usize).saturating_sub(live)
        };
        let mut found = Found::new();
        if parent.origin.conversation.is_some() {
            let (conversation, turn) =
                (parent.origin.conversation.clone(), parent.origin.turn.clone());
            let same_turn = Query { conversation, turn, ..Query::default() };
            ledger.gather(parent, same_turn, 0, &mut found).await?;
        } else {
            let itself = Query { key: Some(parent.key.to_string()), ..Query::default() };
            let row = ledger.records(itself).await?.cursor.unwrap_or_default();
            let cursor = Some(row.saturating_add(NEARBY_ROWS));
            // With no filter, every page is full and so ends promptly.
            let nearby = Query { cursor, all_namespaces: true, ..Query::default() };
            ledger.gather(parent, nearby, row, &mut found).await?;
        }
        if missing(&found) > 0 {
            let open = Query { states: vec![State::Pending, State::Unknown], ..Query::default() };
            ledger.gather(parent, open, 0, &mut found).await?;
        }
        let missing = if parent.tombstone { 0 } else { missing(&found) };
        let mut records: Vec<_> = found.into_values().collect();
        records.sort_by_key(|part| (part.created_at, part.changed_at));
        Ok(Parts { records, missing })
    }

    async fn gather(
        &self,
        parent: &Record,
        mut query: Query,
        down_to_row: u64,
        found: &mut Found,
    ) -> Result<(), Error> {
        loop {
            let page = self.records(query.clone()).await?;
            let parts = page.items.into_iter().filter(|record| record.parent == Some(parent.key));
            found.extend(parts.map(|part| (part.key, part)));
            if !page.more || page.cursor <= Some(down_to_row) {
                return Ok(());
            }
            query.cursor = page.cursor;
        }
    }
}
