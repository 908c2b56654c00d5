//! The interface between idem and its databases. Only the author of a store needs it.
//!
//! A store holds no policy. It lets a [`Command`] read through a [`View`], and commits the
//! [`Write`]s that come back, as if no other command ran in between. [`MemoryStore`] is the worked
//! example.
//!
#![doc = include_str!("writing.md")]

#[cfg(feature = "testing")]
mod conformance;
mod counts;
mod memory;
mod query;
mod sealing;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;
#[doc(hidden)]
pub mod wire;

use std::pin::Pin;
use std::sync::Arc;

pub use crate::base::{Clock, SystemClock};
pub use crate::machine::{Authority, Command, Decision, Reply, View, Write};
pub use crate::model::{
    ANY_TERM, Bulk, Count, Grain, Index, Place, Refusal, Split, StoreError, StoreErrorKind, Tag,
    Term,
};
use crate::model::{Damage, Entry, Record};
pub use counts::{CountQuery, Sums};
pub use memory::MemoryStore;
pub use query::{EntryScan, HistoryQuery, Page, Query, RecordScan, TOKENS_NAMESPACE};

pub(crate) use sealing::{Keys, Reader, Sealing};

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
/// use idem_core::store::{Command, Count, CountQuery, MemoryStore, Reply, Store, StoreFuture};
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
///     fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
///         self.0.counts(query)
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

    /// The sums of every committed [`Decision::counts`] that `query` selects, each with a time in its
    /// bucket. A store that keeps none says `None`. Its history is then summed, which is slow, and lags
    /// in a storm of replays.
    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        let _ = query;
        Box::pin(std::future::ready(Ok(None)))
    }

    /// The namespace in which a ledger on this store starts, if that is not `default`.
    fn default_namespace(&self) -> Option<&str> {
        None
    }

    /// Damage that reading every record and entry would not find, such as a broken index.
    fn check(&self) -> StoreFuture<Vec<Damage>> {
        Box::pin(std::future::ready(Ok(Vec::new())))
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

            fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
                S::counts(self, query)
            }

            fn default_namespace(&self) -> Option<&str> {
                S::default_namespace(self)
            }

            fn check(&self) -> StoreFuture<Vec<Damage>> {
                S::check(self)
            }
        }
    )*};
}

store_behind!(Arc, Box);

pub(crate) fn unexpected_reply() -> StoreError {
    let message = "the store's reply does not answer the command; run the conformance suite on it";
    StoreError::new(StoreErrorKind::Incompatible, message).after_commit_began()
}
