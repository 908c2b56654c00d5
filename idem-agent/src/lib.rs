//! The agent loop of idem: dispatching a model's tool calls, telling it the truth about them, and
//! reading and ending streams. Programs reach it as `idem::agent`, with the `agent` feature.
//!
//! | To | Use |
//! |---|---|
//! | run a model's calls | [`Toolbox`], with a [`Tool`] for each name |
//! | serve callers who bring their own keys | [`Toolbox::handle`] |
//! | tell a model what happened, without a toolbox | [`Notice`] |
//! | take calls from a streamed response, and end your own stream | [`stream`] |

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod arguments;
mod call;
pub mod classify;
mod definitions;
mod envelope;
mod erased;
mod execute;
mod notice;
mod retry;
pub mod stream;
mod tool;
mod toolbox;
mod transcript;
mod undoing;

pub use call::{Status, ToolCall, ToolResult};
pub use definitions::CheckError;
pub use envelope::{Request, Response};
pub use notice::Notice;
pub use retry::{Retry, retry_after};
pub use tool::{Idempotent, Read, Tool, Write};
pub use toolbox::Toolbox;
pub use transcript::{stamps_in, without_stamps};

/// What idem's own adapters share with the toolbox. It is not public API.
#[doc(hidden)]
pub mod host {
    pub use crate::arguments::as_first_sent;
    pub use crate::tool::{classify_first, is_resumable};
    pub use crate::toolbox::announce;
}
