//! A ledger in words, for the command and the operator's page. It is not public API.

pub mod decision;
pub mod effects;
pub mod standing;
pub mod trace;
pub mod verdict;
pub mod words;

pub use crate::model::Fit;
