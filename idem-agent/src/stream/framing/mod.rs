//! From a body's bytes to its events.

#[cfg(feature = "bedrock")]
pub mod aws;
pub mod lines;
mod plain;
pub mod sse;

use super::events::Progress;
use super::incomplete::{Incomplete, Reason};

const MAX_EVENT_BYTES: usize = 32 << 20;

/// An event whose data has not been read yet.
pub struct Frame {
    pub name: Option<String>,
    pub data: String,
}

type Reader<'a> = &'a mut dyn FnMut(Frame) -> Result<Progress, Incomplete>;

pub(super) trait Framing: Send + Sync {
    /// Gives `read` each event that `chunk` completes, until the response ends.
    fn feed(&mut self, chunk: &[u8], read: Reader) -> Result<Progress, Incomplete>;

    /// What it means that the body stopped with no ending.
    fn why_unfinished(&self) -> Incomplete;
}

fn event_too_large() -> Incomplete {
    Incomplete::new(Reason::TooLarge, format!("more than {MAX_EVENT_BYTES} bytes in an event"))
}

fn not_utf8() -> Incomplete {
    Incomplete::malformed("the stream is not UTF-8")
}
