//! What a command may read, and what it may write.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::base::{KeyId, Timestamp};
use crate::model::{Damage, Entry, Place, Record, StoreError, Tag};

/// What a command may read. It does not show the command's own writes.
///
/// Any command may make any of these reads. A method that a later release adds will have a default,
/// and no promise of idem will rest on a store overriding it.
///
/// A store that keeps [large payloads apart](Record::split) may give outlines from every method but
/// [`get`](View::get). It is then given outlines to put, too.
pub trait View {
    /// The store's clock, which rules leases.
    fn now(&self) -> Timestamp;

    /// The record with this key, whole.
    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError>;

    /// The first `limit` records whose [`place`](crate::store::Index::place) is in `places`, in that order.
    fn placed(
        &mut self,
        places: RangeInclusive<Place>,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError>;

    /// The records whose [`watch`](crate::store::Index::watch) is `tag`, in any order.
    fn watched(&mut self, tag: Tag) -> Result<Vec<Arc<Record>>, StoreError>;

    /// Up to `limit` records whose [`expires_at`](crate::store::Index::expires_at) is now or past, earliest first.
    fn due(&mut self, limit: usize) -> Result<Vec<Arc<Record>>, StoreError>;

    /// The rows that [`due`](View::due) has passed over because it could not read them. They do not
    /// count towards its limit, or they would keep every later record from being swept.
    fn passed_over(&mut self) -> Vec<Damage> {
        Vec::new()
    }

    /// As [`get`](View::get), for a command that can do without large payloads.
    fn outline(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        self.get(key)
    }

    /// The first `limit` of [`watched`](View::watched) whose place is `from` or later, in the order
    /// of their places. With an index on both, a call's cost does not grow with the records in doubt.
    fn watched_from(
        &mut self,
        tag: Tag,
        from: Place,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError> {
        let mut records = self.watched(tag)?;
        records.retain(|record| record.place() >= Some(from));
        records.sort_by_cached_key(|record| record.place());
        records.truncate(limit);
        Ok(records)
    }
}

/// One change. A decision's writes are applied in order. The list is closed for good, since a
/// store could not safely pass over a write that it did not know.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "most writes are entries")]
pub enum Write {
    /// Inserts or replaces a record.
    Put(Arc<Record>),
    /// Appends to the history of a record that exists.
    Append {
        /// The entry.
        entry: Entry,
        /// Its conversation, where the record could belong to another. Index it when present.
        visit: Option<Tag>,
    },
    /// Deletes a record's history.
    ClearHistory(KeyId),
    /// Deletes the entries that were appended with this `visit`.
    ClearVisits(Tag),
    /// Deletes a record, whose history has been cleared.
    Delete(KeyId),
}
