//! Stories of retries gone wrong, each told on every store.
//!
//! A story is an `async fn(World)`, listed in its module's `on_every_store!` or `across_processes!`.
//! Effects are counted by a fake service, never by the ledger. `support/stores.rs` lists the stores.

#[macro_use]
mod support;

mod accounts;
mod approval;
mod ask_model;
mod batches;
mod cancellation;
mod compensation;
mod concurrency;
mod crashes;
mod defaults;
mod delivery;
mod deploys;
mod doubt;
mod encryption;
mod erasure;
mod failures;
mod harness;
mod history;
mod hold_cost;
mod holds;
mod hosted;
mod identity;
mod lanes;
mod late_outcomes;
mod late_writes;
mod limits;
mod links;
mod live_rivals;
mod lost_calls;
mod lost_files;
mod nesting;
mod operator;
mod outages;
mod partly;
mod parts;
mod preconditions;
mod recap;
mod receipts;
mod reconciling;
mod rejections;
mod restoring;
mod retention;
mod scopes;
mod secrets;
mod stamps;
mod steps;
mod streams;
mod too_large;
mod twins;
mod undoing;
mod webhooks;
