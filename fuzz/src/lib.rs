//! The oracles of the fuzz targets. Each takes any bytes, and panics if idem breaks a rule on them.
//!
//! The workspace also builds this file as its test `fuzz_seeds`, which needs no fuzzer.

mod chunks;
mod forms;
mod proxy;
#[cfg(test)]
mod seeds;
mod stamps;
mod streams;

pub use forms::{canonical_text, canonical_value};
pub use proxy::{framing, message};
pub use stamps::stamp;
pub use streams::{
    anthropic, bedrock, gemini, marker, ollama, openai_chat, openai_responses, written_stream,
};

// Private code of idem-core's, and what it expects beside it.
#[path = "../../idem-core/src/base/canonical/mod.rs"]
mod canonical;
mod base {
    pub use idem_core::limits;
    pub use idem_core::text::excerpt;
}
use idem_core::limits;
