//! A ledger in words, for the command and the operator's page. It is not public API.

pub mod standing;
pub mod trace;
pub mod words;
