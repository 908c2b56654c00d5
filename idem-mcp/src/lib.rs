//! idem for MCP.

pub mod config;
#[doc(hidden)]
pub mod guard;

pub use config::{Config, ConfigError};
pub use guard::SetupError;
