//! idem makes an LLM agent's tool calls safe to retry.
//!
//! It derives a key from a call's intent, writes it to a durable ledger before the effect, stores
//! the result after, and replays that to retries. Put [`#[idempotent]`](idempotent) on a function
//! that you already have, or pass a closure to [`run`].
//!
//! | To | Start at |
//! |---|---|
//! | open a ledger | [`open`], [`Options`] |
//! | guard a function | [`idempotent`], [`Args`](macro@Args) |
//! | guard a closure | [`run`], [`Key`], [`Ledger::call`], [`blocking`] |
//! | guard a write to your own database | `transaction`, behind a feature for each library |
//! | tell a retry from a real repeat | [`Ledger::step_after`], [`Step`], [`Turn`] |
//! | handle a refusal | [`Error`] |
//! | look into a ledger, or clear a call in doubt | [`Ledger::records`], [`Ledger::resolve`] |
//! | test a tool under faults | `idem::testing`, with the `testing` feature |
//!
//! The package is `idem-rs`, and the library that it provides is `idem`.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
mod location;
mod open;
#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "agent")]
#[doc(inline)]
pub use idem_agent as agent;
pub use idem_core::{
    Args, Arguments, Call, Checkpoint, Class, Conflict, Counts, Current, Damage, Doubt, Entry,
    Error, Event, Failure, HistoryQuery, Hold, Invalid, Json, Key, KeyId, Ledger, Observer,
    Obstacle, OnUnknown, Once, Options, Origin, Outcome, Page, Partial, Parts, Query, Recap,
    Receipt, Reconciled, Record, Removed, Replan, Resolution, Restored, Returned, Role, Run,
    Scoped, Stamp, State, Stats, StatsQuery, Step, Timestamp, ToolStats, Turn, Unavailable,
    Unresolvable, Verdict, Warning, again, blocking, call, current, init, limits, part, run,
    with_receipt,
};
pub use idem_macros::*;
#[cfg(any(
    feature = "transaction-rusqlite",
    feature = "transaction-sqlx-postgres",
    feature = "transaction-sqlx-sqlite",
    feature = "transaction-tokio-postgres",
))]
#[doc(inline)]
pub use idem_transaction as transaction;
pub use open::{open, open_with};

pub mod store {
    //! The stores, for settings that [`open`](crate::open) does not take, and the trait behind them.

    pub use idem_core::store::*;
    #[cfg(feature = "postgres")]
    pub use idem_postgres::{Builder as PostgresBuilder, PostgresStore};
    #[cfg(feature = "remote")]
    pub use idem_remote::{Builder as RemoteBuilder, RemoteStore};
    #[cfg(feature = "sqlite")]
    pub use idem_sqlite::{Builder as SqliteBuilder, SqliteStore};
}

/// Compiles and runs the snippets in the README and the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../", $path))]
            mod $name {}
        )*};
    }

    pages! {
        readme: "README.md",
        tutorial: "docs/tutorial.md",
        choosing_a_key: "docs/choosing-a-key.md",
        agents: "docs/agents.md",
        outcomes: "docs/outcomes.md",
        ledgers: "docs/ledgers.md",
        privacy: "docs/privacy.md",
        production: "docs/production.md",
        api: "docs/api.md",
    }
}
