//! idem for MCP: a guard for the tools of an rmcp server, and a proxy that guards any other.
//!
//! Both take each tool's contract from its hints and from a [`Config`].

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod config;
#[doc(hidden)]
pub mod guard;
#[cfg(feature = "proxy")]
#[doc(hidden)]
pub mod proxy;
#[cfg(feature = "rmcp")]
mod router;

pub use config::{Config, ConfigError};
pub use guard::SetupError;
#[cfg(feature = "rmcp")]
pub use router::RouterGuard;

#[cfg(all(doctest, feature = "rmcp"))]
#[doc = include_str!("../../docs/rmcp.md")]
struct Manual;
