//! The interface between idem and its databases. Only the author of a store needs it.
//!
//! A store holds no policy. It lets a [`Command`] read through a [`View`], and commits the
//! [`Write`]s that come back, as if no other command ran in between. [`MemoryStore`] is the worked
//! example, and `docs/stores.md` is the guide.
//!
//! Later releases bring their operations inside [`Command`], their filters inside [`Query::offer`]
//! and their members inside [`Record::encode`], so a store gains them without a change.

mod error;
mod format;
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
/// A method that a later release adds will have a default that is right for every store, also for
/// one that wraps another and does not pass the new method on.
///
/// ```
/// use std::sync::Arc;
///
/// use idem_core::store::{Command, MemoryStore, Reply, Store, StoreFuture};
/// use idem_core::{Entry, HistoryQuery, Ledger, Options, Page, Query, Record};
///
/// /// Prints the namespace of each command.
/// struct Logged<S>(S);
///
/// impl<S: Store> Store for Logged<S> {
///     fn apply(&self, command: Command) -> StoreFuture<Reply> {
///         println!("a command in {:?}", command.namespace());
///         self.0.apply(command)
///     }
///
///     fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
///         self.0.records(query)
///     }
///
///     fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
///         self.0.history(query)
///     }
///
///     fn default_namespace(&self) -> Option<&str> {
///         self.0.default_namespace()
///     }
/// }
///
/// let ledger = Ledger::new(Logged(MemoryStore::new()), Options::new())?;
/// # Ok::<(), idem_core::Error>(())
/// ```
pub trait Store: Send + Sync + 'static {
    /// Runs [`Command::decide`] and commits its writes, atomically, in isolation and durably,
    /// before it replies. Any command may be applied twice, so a store may retry when in doubt.
    fn apply(&self, command: Command) -> StoreFuture<Reply>;

    /// A page of the records that `query` selects, newest first. Fill it with [`Query::offer`].
    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>>;

    /// A page of the entries that `query` selects, oldest first. Fill it with
    /// [`HistoryQuery::offer`].
    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>>;

    /// The namespace in which a ledger on this store starts, if that is not `default`.
    fn default_namespace(&self) -> Option<&str> {
        None
    }
}

macro_rules! store_behind {
    ($($pointer:ident),*) => {$(
        impl<S: Store + ?Sized> Store for $pointer<S> {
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
    )*};
}

store_behind!(Arc, Box);

/// What a command may read. It does not show the command's own writes.
///
/// Any command may make any of these reads. A method that a later release adds will have a default,
/// and no promise of idem will rest on a store overriding it.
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
