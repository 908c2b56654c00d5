//! The hosted ledger of idem: an HTTP API and an operator's page over any store.
//!
//! Most teams run it as `idem serve`. To run it inside a program:
//!
//! ```
//! use std::net::TcpListener;
//! use std::sync::Arc;
//!
//! use idem_core::store::MemoryStore;
//! use idem_server::{Config, Role, Server, Tokens};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Arc::new(MemoryStore::new());
//! let (token, _grant) = Tokens::new(store.clone())?.create("acme", Role::Agent, None).await?;
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! # let shutdown = async {};
//! Server::new(store, Config::default())?.serve(listener, shutdown).await?;
//! # Ok(())
//! # }
//! ```

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod api;
mod auth;
mod body;
mod config;
mod meters;
#[doc(hidden)]
pub mod outage;
mod page;
mod problem;
mod server;
#[doc(hidden)]
pub mod shapes;
mod shares;
mod state;
mod tls;
mod tokens;
mod upload;

#[cfg(feature = "testing")]
#[doc(hidden)]
pub use api::store::testing::router_for_tests;
pub use config::{Config, Limits};
pub use server::Server;
pub use tls::Tls;
pub use tokens::{Grant, Role, Tokens};
