//! idem.

pub use idem_core::*;
