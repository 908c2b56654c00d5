//! The two stream boundaries of an agent.
//!
//! Inbound, an [`Assembler`] (or [`assemble`], over a byte stream) reads a model's response, and
//! releases its tool calls only once it has ended safely.
//!
//! Outbound, a [`Marker`] ends the application's own stream, so that a [`MarkerReader`] can tell a
//! finished turn from an incomplete generation from a dropped connection.
//!
#![doc = include_str!("formats.md")]

mod anthropic;
mod assembler;
#[cfg(feature = "bedrock")]
mod bedrock;
mod draft;
mod events;
mod framing;
mod gemini;
mod incomplete;
mod marker;
mod ollama;
mod openai_chat;
mod openai_responses;
mod reply;
mod thought;

pub use assembler::{Assembler, Format, assemble};
pub use incomplete::{Incomplete, Reason};
pub use marker::{CallStatus, Ending, Marker, MarkerReader};
pub use reply::{MalformedCall, Reply};
