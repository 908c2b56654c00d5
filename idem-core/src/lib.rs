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

mod audit;
pub mod blocking;
mod call;
mod canonical;
mod engine;
mod error;
#[doc(hidden)]
pub mod host;
mod json;
mod key;
mod ledger;
pub mod limits;
mod machine;
mod numbers;
mod policy;
mod receipt;
mod record;
mod scope;
pub mod store;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod time;
mod turn;

pub use audit::{Entry, Event};
pub use call::{Call, Current, Returned, Run, call, current, part, run};
pub use error::{Conflict, Doubt, Error, Hold, Invalid, Obstacle, Unavailable, Unresolvable};
pub use json::Json;
pub use key::{Args, Arguments, Key, KeyId, Once, Role};
pub use ledger::{
    Counts, Ledger, Options, Parts, Recap, Resolution, Stats, StatsQuery, ToolStats, init,
};
pub use machine::Removed;
pub use policy::{Class, OnUnknown, Replan, Verdict};
pub use receipt::{Observer, Outcome, Receipt, Warning};
pub use record::{Failure, Origin, Record, State};
pub use scope::{Scoped, again};
pub use store::{HistoryQuery, Page, Query};
pub use time::Timestamp;
pub use turn::{Checkpoint, Step, Turn};
