//! The hosted ledger, over real connections on loopback.

mod calls;
mod page;
mod server;
mod support;
