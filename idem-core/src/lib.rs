//! The core of idem: keys, turns, the state machine and the [`Store`](store::Store) trait.
//!
//! Programs depend on `idem-rs`, which re-exports this crate with the macro and the stores. Depend
//! on this one to write a store.
//!
//! ```
//! use idem_core::{Key, Ledger, Options, store::MemoryStore};
//!
//! let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
//! let mut sent = 0;
//! for _retry in 0..3 {
//!     ledger.call(Key::business("welcome_email", "user-7")?).run_blocking(|| {
//!         sent += 1;
//!         Ok::<_, idem_core::Error>(())
//!     })?;
//! }
//! assert_eq!(sent, 1);
//! # Ok::<(), idem_core::Error>(())
//! ```

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

// The layers, lowest first, are base, model, machine, protocol, store, runtime and api. Each imports
// only from those before it, which `tests/layers.rs` checks.
mod api;
mod base;
mod machine;
mod model;
mod protocol;
mod runtime;
pub mod store;

pub use api::{
    Call, Counts, Current, Ledger, Parts, Recap, Resolution, Returned, Run, Scoped, Stats,
    StatsQuery, Step, ToolStats, Turn, again, blocking, call, current, init, part, run,
    with_receipt,
};
#[doc(hidden)]
pub use api::{adapter, detached, exchange, report};
#[doc(hidden)]
pub use base::text;
pub use base::{Args, Arguments, Invalid, Json, KeyId, Role, Timestamp, limits};
pub use machine::Removed;
pub use model::{
    Class, Conflict, Damage, Doubt, Entry, Error, Event, Failure, Hold, Key, Observer, Obstacle,
    OnUnknown, Once, Origin, Outcome, Partial, Receipt, Record, Replan, Restored, Stamp, State,
    Unavailable, Unresolvable, Verdict, Warning,
};
pub use protocol::Checkpoint;
pub use runtime::{Options, Reconciled};
#[cfg(feature = "testing")]
pub use store::testing;
pub use store::{HistoryQuery, Page, Query};
