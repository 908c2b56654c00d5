//! The interface between idem and its databases. Only the author of a store needs it.
//!
//! A store holds no policy. It lets a [`Command`] read through a [`View`], and commits the
//! [`Write`]s that come back, as if no other command ran in between. [`MemoryStore`] is the worked
//! example, and `docs/stores.md` is the guide.

mod error;
pub(crate) mod index;
mod memory;
mod query;
#[doc(hidden)]
pub mod wire;

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;

use crate::audit::Entry;
use crate::key::KeyId;
pub use crate::machine::{Authority, Command, Decision, Reply};
use crate::record::Record;
use crate::time::Timestamp;
pub use crate::time::{Clock, SystemClock};
pub use error::{StoreError, StoreErrorKind};
pub use index::{Index, Place, Tag};
pub use memory::MemoryStore;
pub use query::{EntryScan, HistoryQuery, Page, Query, RecordScan};

/// What a store's methods return. It must run on any executor, and on none.
pub type StoreFuture<T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send>>;

/// A durable home for records and their history.
///
/// Methods that later releases add will have defaults.
pub trait Store: Send + Sync + 'static {
    /// Runs [`Command::decide`] and commits its writes, atomically, in isolation and durably,
    /// before it replies. Any command may be applied twice, so a store may retry when in doubt.
    fn apply(&self, command: Command) -> StoreFuture<Reply>;

    /// A page of the records that `query` selects, newest first.
    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>>;

    /// A page of the entries that `query` selects, oldest first.
    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>>;

    /// The namespace in which a ledger on this store starts, if that is not `default`.
    fn default_namespace(&self) -> Option<&str> {
        None
    }
}

impl<S: Store + ?Sized> Store for Arc<S> {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        S::apply(self, command)
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        S::records(self, query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        S::history(self, query)
    }

    fn default_namespace(&self) -> Option<&str> {
        S::default_namespace(self)
    }
}

/// What a command may read. It does not show the command's own writes.
pub trait View {
    /// The store's clock, which rules leases.
    fn now(&self) -> Timestamp;

    /// The record with this key.
    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError>;

    /// The first `limit` records whose [`Index::place`] is in `places`, in that order.
    fn placed(
        &mut self,
        places: RangeInclusive<Place>,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError>;

    /// The records whose [`Index::watch`] is `tag`, in any order.
    fn watched(&mut self, tag: Tag) -> Result<Vec<Arc<Record>>, StoreError>;

    /// Up to `limit` records whose [`Index::expires_at`] is now or past, earliest first.
    fn due(&mut self, limit: usize) -> Result<Vec<Arc<Record>>, StoreError>;
}

/// One change. A decision's writes are applied in order. The list is closed, since a store could
/// not safely pass over a write that it did not know.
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

impl Record {
    /// The stored form: JSON text in which no byte is NUL.
    pub fn encode(&self) -> Result<String, StoreError> {
        encode(self)
    }

    /// Reads the stored form, and refuses a record that breaks the ledger's rules.
    pub fn decode(stored: &str) -> Result<Self, StoreError> {
        decode::<Self>(stored, "a record")?.checked()
    }

    pub(crate) fn checked(self) -> Result<Self, StoreError> {
        match self.broken_rule() {
            None => Ok(self),
            Some(rule) => Err(StoreError::damaged(format_args!("of record {}, {rule}", self.key))),
        }
    }

    /// A number that rises with every write of the record.
    pub fn version(&self) -> u64 {
        self.version
    }
}

impl Entry {
    /// The stored form: JSON text in which no byte is NUL.
    pub fn encode(&self) -> Result<String, StoreError> {
        encode(self)
    }

    /// Reads the stored form.
    pub fn decode(stored: &str) -> Result<Self, StoreError> {
        decode(stored, "a history entry")
    }
}

fn encode(value: &impl serde::Serialize) -> Result<String, StoreError> {
    serde_json::to_string(value)
        .map_err(|error| StoreError::damaged("a row does not encode").with_source(error))
}

fn decode<T: serde::de::DeserializeOwned>(stored: &str, what: &str) -> Result<T, StoreError> {
    serde_json::from_str(stored).map_err(|error| {
        StoreError::damaged(format_args!("{what} does not decode")).with_source(error)
    })
}
