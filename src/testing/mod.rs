//! Proves your own tools under faults, against your own fakes. Behind the `testing` feature.
//!
//! A fake service passes each request through [`World::request`]. [`explore`] then runs your
//! scenario once for each fault at each of those requests and at each command to the ledger. Nothing
//! sleeps, and the tool stays as it is. `docs/production.md` is the guide.
//!
//! ```
//! use idem::testing::{World, explore_blocking};
//! use std::{collections::BTreeSet, sync::Mutex};
//!
//! #[idem::idempotent(provider_dedupes = "24h")]
//! fn refund(#[idem(skip)] bank: &Bank, #[idem(key)] order: &str) -> anyhow::Result<()> {
//!     let key = idem::current()?.provider_key();
//!     bank.0.request("refund", || bank.1.lock().unwrap().insert(key))?;
//!     Ok(())
//! }
//!
//! struct Bank(World, Mutex<BTreeSet<String>>);
//!
//! explore_blocking(|world| {
//!     let bank = Bank(world.clone(), Mutex::default());
//!     world.deliver_blocking(|_| refund(&bank, "O7")).unwrap();
//!     assert_eq!(bank.1.lock().unwrap().len(), 1);
//! });
//! ```

#![expect(clippy::panic, reason = "a panic is how a test fails")]

mod connection;
mod explore;
mod fault;
mod life;
mod script;
mod setup;
mod shared;
mod time;
mod unwind;
mod world;

pub use explore::{explore, explore_blocking};
pub use fault::{Died, Fault, NoReply};
pub use idem_core::testing::TestClock;
pub use setup::Setup;
pub use world::World;
