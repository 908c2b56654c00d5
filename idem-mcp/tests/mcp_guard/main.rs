//! idem.toml, the rules of a guarded call, and the guard around a real rmcp server.

mod config;
mod keys;
mod outcomes;
mod router;
mod rules;
mod stories;
mod support;
