//! The rows that a connection has lately read or written, so that it need not read them back.

use std::collections::HashMap;

use idem_core::KeyId;
use rusqlite::Connection;

use crate::failure::Failure;
use crate::stored::record::Located;

/// Between this many and twice as many are kept. That spans a call, its receipt and its indexing.
const GENERATION: usize = 1536;

/// By key: where its record is, or `None` if it has none.
#[derive(Default)]
pub(crate) struct Known {
    newer: HashMap<KeyId, Option<Located>>,
    older: HashMap<KeyId, Option<Located>>,
    data_version: i64,
}

impl Known {
    /// For the start of a transaction. Forgets everything if another connection has committed.
    pub(crate) fn refresh(&mut self, connection: &Connection) -> Result<(), Failure> {
        let mut ask = connection.prepare_cached("PRAGMA data_version")?;
        let data_version = ask.query_row([], |row| row.get(0))?;
        if data_version != self.data_version {
            *self = Self { data_version, ..Self::default() };
        } else if self.newer.len() >= GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        Ok(())
    }

    pub(crate) fn get(&self, key: KeyId) -> Option<Option<&Located>> {
        self.newer.get(&key).or_else(|| self.older.get(&key)).map(Option::as_ref)
    }

    pub(crate) fn set(&mut self, key: KeyId, row: Option<Located>) {
        self.newer.insert(key, row);
    }
}
