//! The hosted ledger, over real connections on loopback.

mod page;
mod calls;
mod server;
mod support;
