//! Stories of retries gone wrong, each told on every store.
//!
//! A story is an `async fn(World)`, listed in its module's `on_every_store!` or `across_processes!`.
//! Effects are counted by a fake service, never by the ledger. `support/stores.rs` lists the stores.

#[macro_use]
mod support;

mod accounts;
mod cancellation;
mod concurrency;
mod crashes;
mod doubt;
mod failures;
mod identity;
mod limits;
mod operator;
mod outages;
mod scopes;
mod steps;
