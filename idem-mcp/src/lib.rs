//! idem for MCP: a guard for the tools of an rmcp server, and a proxy that guards any other.
//!
//! Both take each tool's contract from its hints and from a [`Config`]. Start at `RouterGuard`; the
//! proxy is the command `idem mcp`.
//!
//! `RouterGuard` takes and returns a type of rmcp 3. A breaking release of rmcp therefore needs a
//! breaking release of this crate, which keeps the same keys and reads the same records.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod guard;
#[cfg(feature = "proxy")]
#[doc(hidden)]
pub mod proxy;
#[cfg(feature = "rmcp")]
mod router;
mod schema;
mod tree;

#[doc(inline)]
pub use config::{Config, ConfigError};
#[cfg(feature = "rmcp")]
pub use router::RouterGuard;

#[cfg(all(doctest, feature = "rmcp"))]
#[doc = include_str!("../../docs/mcp.md")]
struct Manual;
