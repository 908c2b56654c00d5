//! Server-sent events.

use std::borrow::Cow;
use std::num::NonZeroUsize;

use sse_core::{SseDecoder, SseEvent};

use super::plain::PlainBody;
use super::{Frame, Framing, MAX_EVENT_BYTES, Reader, event_too_large, not_utf8};
use crate::stream::events::Progress;
use crate::stream::incomplete::Incomplete;

pub fn decoder() -> SseDecoder {
    SseDecoder::with_limit(NonZeroUsize::new(MAX_EVENT_BYTES).unwrap_or(NonZeroUsize::MAX))
}

pub struct Sse {
    decoder: SseDecoder,
    /// The first bytes of a character that a chunk ended inside.
    split_character: Vec<u8>,
    /// The start of the body, until it yields an event.
    plain: Option<PlainBody>,
}

impl Default for Sse {
    fn default() -> Self {
        Self { decoder: decoder(), split_character: Vec::new(), plain: Some(PlainBody::default()) }
    }
}

impl Framing for Sse {
    fn feed(&mut self, chunk: &[u8], read: Reader) -> Result<Progress, Incomplete> {
        let bytes = match std::mem::take(&mut self.split_character) {
            start if start.is_empty() => Cow::Borrowed(chunk),
            start => Cow::Owned([&start, chunk].concat()),
        };
        // The decoder replaces bad UTF-8, which would quietly change an argument.
        let fault = str::from_utf8(&bytes).err();
        let (mut valid, rest) =
            bytes.split_at(fault.map_or(bytes.len(), |fault| fault.valid_up_to()));

        if let Some(plain) = &mut self.plain {
            plain.keep(valid);
        }
        while let Some(event) = self.decoder.next(&mut valid) {
            if let SseEvent::Message(message) = event.map_err(|_| event_too_large())? {
                self.plain = None;
                let name = (message.event != "message").then(|| message.event.into_owned());
                if read(Frame { name, data: message.data })? == Progress::Whole {
                    return Ok(Progress::Whole);
                }
            }
        }
        if fault.is_some_and(|fault| fault.error_len().is_some()) {
            return Err(not_utf8());
        }
        self.split_character = rest.to_vec();
        Ok(Progress::More)
    }

    fn why_unfinished(&self) -> Incomplete {
        self.plain.as_ref().and_then(PlainBody::explain).unwrap_or_else(Incomplete::dropped)
    }
}
