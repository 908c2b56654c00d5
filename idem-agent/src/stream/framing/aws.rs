//! AWS's binary event stream, `application/vnd.amazon.eventstream`.

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};

use super::plain::PlainBody;
use super::{Frame, Framing, Reader, not_utf8};
use crate::stream::events::Progress;
use crate::stream::incomplete::{Incomplete, Reason};

pub struct EventStream {
    decoder: MessageFrameDecoder,
    /// The decoder takes a frame only once all of it is here.
    unfinished: Vec<u8>,
    first_byte: Option<u8>,
    plain: PlainBody,
}

impl Default for EventStream {
    fn default() -> Self {
        let (unfinished, first_byte, plain) = Default::default();
        Self { decoder: MessageFrameDecoder::new_with_size_limits(), unfinished, first_byte, plain }
    }
}

impl Framing for EventStream {
    fn feed(&mut self, chunk: &[u8], read: Reader) -> Result<Progress, Incomplete> {
        self.first_byte = self.first_byte.or(chunk.first().copied());
        if self.is_plain() {
            self.plain.keep(chunk);
            return Ok(Progress::More);
        }
        self.unfinished.extend_from_slice(chunk);
        let mut rest = self.unfinished.as_slice();
        while let Some(frame) = next_frame(&mut self.decoder, &mut rest)? {
            if read(frame)? == Progress::Whole {
                return Ok(Progress::Whole);
            }
        }
        let used = self.unfinished.len() - rest.len();
        self.unfinished.drain(..used);
        Ok(Progress::More)
    }

    fn why_unfinished(&self) -> Incomplete {
        if !self.is_plain() {
            return Incomplete::dropped();
        }
        let other = || Incomplete::malformed("the body is not an AWS event stream");
        self.plain.explain().unwrap_or_else(other)
    }
}

impl EventStream {
    /// A frame starts with its length, high byte first, and none reaches 32 MiB.
    fn is_plain(&self) -> bool {
        self.first_byte.is_some_and(|byte| byte > 1)
    }
}

fn next_frame(
    decoder: &mut MessageFrameDecoder,
    bytes: &mut &[u8],
) -> Result<Option<Frame>, Incomplete> {
    let damaged = |error| {
        Incomplete::malformed("a frame is damaged, or past AWS's size limit").caused_by(error)
    };
    let DecodedFrame::Complete(message) = decoder.decode_frame(bytes).map_err(damaged)? else {
        return Ok(None);
    };
    let header = |name: &str| {
        let header = message.headers().iter().find(|header| header.name().as_str() == name)?;
        Some(header.value().as_string().ok()?.as_str())
    };
    let data = str::from_utf8(message.payload()).map_err(|_| not_utf8())?;
    let error = |kind, words: &str| {
        let kind = header(kind).unwrap_or("an error");
        Incomplete::new(Reason::ProviderError, format!("{kind}: {words}"))
    };
    match (header(":message-type"), header(":event-type")) {
        (Some("event"), Some(name)) => {
            Ok(Some(Frame { name: Some(name.to_owned()), data: data.to_owned() }))
        }
        (Some("exception"), _) => Err(error(":exception-type", &Incomplete::provider(data).detail)),
        (Some("error"), _) => Err(error(":error-code", header(":error-message").unwrap_or(data))),
        _ => Err(Incomplete::malformed("a frame is neither an event nor an error")),
    }
}
