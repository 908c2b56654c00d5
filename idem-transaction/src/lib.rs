//! Makes a write to your own database safe to retry, by recording the call on the same transaction.
//!
//! The record and the write commit together or not at all, so there is no ledger, no lease and no
//! doubt. Start at [`Guard::run`], or at `docs/api.md`.
//!
//! Programs depend on `idem-rs`, which re-exports this crate as `idem::transaction`.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]
// Each dialect is used only by its drivers, which are optional.
#![cfg_attr(
    not(all(feature = "sqlx-postgres", feature = "sqlx-sqlite")),
    allow(dead_code, unused_imports)
)]

mod arguments;
mod call;
mod dialect;
mod drivers;
mod error;
mod guard;
mod savepoint;
mod table;

pub use call::Returned;
pub use dialect::{POSTGRES_TABLE, SQLITE_TABLE};
pub use drivers::Transaction;
pub use error::{Conflict, Error, Label, Source, Unavailable};
pub use guard::Guard;
pub use table::{create_table, expire};
#[cfg(feature = "rusqlite")]
pub use table::{create_table_blocking, expire_blocking};
