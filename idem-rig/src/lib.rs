//! idem for [rig](https://docs.rs/rig-agent): makes the tool calls of an agent safe to retry.
//!
//! Declare the agent's [`Tools`] once, and add the [`Guard`]'s hook to each run:
//!
//! ```
//! # async fn example(ledger: idem::Ledger, agent: rig_agent::Agent) -> anyhow::Result<()> {
//! let guard = idem_rig::Tools::new(&ledger)
//!     .read("balance")
//!     .write("charge", |tool| tool.ignore("memo"))
//!     .guard(&agent)?;
//!
//! agent.prompt("Charge Ada $40").add_hook(guard.turn("conversation-42", "message-7")?).await?;
//! # Ok(()) }
//! ```

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod answer;
mod body;
mod guard;
mod handler;
mod hook;
mod tools;

pub use body::ToolError;
pub use guard::Guard;
pub use hook::{TurnHook, checkpoint};
pub use tools::{Tools, Write};

#[cfg(doctest)]
#[doc = include_str!("../../docs/rig.md")]
mod manual {}
