//! idem.toml, the rules of a guarded call, and the guard around a real rmcp server.

mod arguments;
mod config;
mod errors;
mod keys;
mod outcomes;
mod passes;
mod router;
mod rules;
mod stories;
mod support;
mod verify;
