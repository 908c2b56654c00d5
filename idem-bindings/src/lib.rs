//! What the Python and Node packages have in common: idem's API as handles, JSON and [`Task`]s.
//!
//! Rust never calls the other language. A task stops to ask its host for something, such as a run of the
//! tool, and goes on with the answer. So the user's code runs on the user's thread, in the user's context.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod call;
mod fork;
mod frame;
mod ledger;
mod mark;
mod operator;
mod problem;
mod run;
mod scope;
mod shapes;
mod task;
mod tool;
mod turn;
mod undoing;
mod world;

pub use fork::{after_fork, before_fork};
pub use frame::Frame;
pub use idem_cli::run as command;
pub use ledger::{Ledger, flush_all};
pub use problem::{Problem, Result};
pub use run::Run;
pub use scope::Scope;
pub use task::Task;
pub use tool::Tool;
pub use turn::{Step, Turn};
pub use world::World;

/// The canonical form of JSON text, by which a host sorts a set.
pub fn canonical(json: &str) -> Result<String> {
    Ok(idem_core::adapter::canonical(&problem::raw(json)?).map_err(idem::Error::from)?)
}

/// What a model is told of a result that its host cannot rebuild.
pub fn notice_without_result() -> String {
    idem::agent::Notice::without_result().to_string()
}
