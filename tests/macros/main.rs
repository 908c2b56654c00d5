//! What `#[idempotent]` and `derive(Args)` do, on a ledger in memory.
//!
//! The strict lints are part of the test: an expansion must not warn in its user's code.
#![deny(warnings, unused_qualifications, unused_results, clippy::pedantic)]

mod afterwards;
mod boxed;
mod derive;
mod functions;
mod hygiene;
mod keys;
mod methods;
mod options;
mod resend;
mod roles;
mod support;
mod verify;
