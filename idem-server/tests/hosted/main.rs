//! The hosted ledger, over real connections on loopback.

mod support;
