//! idem for [rig](https://docs.rs/rig-agent): makes the tool calls of an agent safe to retry.
//!
//! Declare the agent's [`Tools`] once, and add the [`Guard`]'s hook to each attempt:
//!
//! ```
//! use rig_agent::AgentBuilder;
//! use rig_agent::test_utils::{MockAddTool, MockCompletionModel, MockTurn};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! // The model calls a tool, fails, and calls it again in the retry.
//! let add = || MockTurn::tool_call("call_1", "add", serde_json::json!({"x": 1, "y": 2}));
//! let script = [add(), MockTurn::error("overloaded"), add(), MockTurn::text("3")];
//! let model = MockCompletionModel::from_turns(script);
//! let agent = AgentBuilder::new(model).default_max_turns(4).tool(MockAddTool).build();
//!
//! let ledger = idem::open("memory:")?;
//! let guard = idem_rig::Tools::new(&ledger).write("add", |tool| tool).guard(&agent)?;
//!
//! let hook = guard.stamped("conversation-42", "message-7")?;
//! assert!(agent.prompt("Add 1 and 2").add_hook(hook.clone()).await.is_err());
//! agent.prompt("Add 1 and 2").add_hook(hook).await?;
//!
//! let records = ledger.records(idem::Query::default()).await?.items;
//! assert_eq!((records.len(), records[0].runs()), (1, 1));
//! # Ok(()) }
//! ```
//!
//! The signatures here use types of rig 0.44. A breaking release of rig therefore needs a breaking
//! release of this crate, which keeps the same keys and reads the same records.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod answer;
mod body;
mod guard;
mod handler;
mod hook;
mod messages;
mod stamps;
mod tools;
mod transcript;

pub use body::ToolError;
pub use guard::Guard;
pub use hook::{TurnHook, checkpoint};
pub use stamps::without_stamps;
pub use tools::{Tools, Write};
pub use transcript::TranscriptHook;

#[cfg(doctest)]
#[doc = include_str!("../../docs/frameworks.md")]
mod manual {}
