//! JSON, one value to a line.

use super::plain::PlainBody;
use super::{Frame, Framing, MAX_EVENT_BYTES, Reader, event_too_large, not_utf8};
use crate::stream::events::{Event, Progress};
use crate::stream::incomplete::{Incomplete, Reason};

#[derive(Default)]
pub struct Lines {
    unfinished: Vec<u8>,
}

impl Framing for Lines {
    fn feed(&mut self, chunk: &[u8], read: Reader) -> Result<Progress, Incomplete> {
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if self.unfinished.len() + piece.len() > MAX_EVENT_BYTES {
                return Err(event_too_large());
            }
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = frame(&std::mem::take(&mut self.unfinished))?;
                if read(line)? == Progress::Whole {
                    return Ok(Progress::Whole);
                }
            }
        }
        Ok(Progress::More)
    }

    /// An error in place of the stream has no line end.
    fn why_unfinished(&self) -> Incomplete {
        let mut plain = PlainBody::default();
        plain.keep(&self.unfinished);
        match frame(&self.unfinished) {
            // Every line has a `message`, which in a plain body would be an error's.
            Ok(line) if line.data.trim_start().starts_with('{') => {
                Event::new(line).err().filter(|error| error.reason == Reason::ProviderError)
            }
            _ => plain.explain(),
        }
        .unwrap_or_else(Incomplete::dropped)
    }
}

fn frame(line: &[u8]) -> Result<Frame, Incomplete> {
    let text = str::from_utf8(line).map_err(|_| not_utf8())?;
    Ok(Frame { name: None, data: text.trim_start_matches('\u{feff}').to_owned() })
}
