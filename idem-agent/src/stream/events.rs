//! From bytes to server-sent events, and what the formats' events have in common.

use std::borrow::Cow;
use std::num::NonZeroUsize;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use super::draft::Draft;
use super::incomplete::{Incomplete, Reason};

const MAX_EVENT_BYTES: usize = 32 << 20;

/// How much is kept of a body that may turn out not to be a stream.
const MAX_PLAIN_BODY_BYTES: usize = 64 << 10;

pub(super) fn decoder() -> SseDecoder {
    SseDecoder::with_limit(NonZeroUsize::new(MAX_EVENT_BYTES).unwrap_or(NonZeroUsize::MAX))
}

/// One provider's grammar.
pub(super) trait Grammar: Send + Sync {
    /// Takes in an event. An error is the response's ending.
    fn read(&mut self, event: &Event, draft: &mut Draft) -> Result<Progress, Incomplete>;

    /// Whether the response is whole if no more events come.
    fn may_stop_here(&self) -> bool {
        false
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Progress {
    More,
    /// The response ended safely.
    Whole,
}

pub(super) struct Event {
    /// The event's name, or else the `type` in its data.
    pub kind: Option<String>,
    pub data: String,
}

impl Event {
    /// Fails if the event is the provider's error.
    pub fn new(message: MessageEvent) -> Result<Self, Incomplete> {
        #[derive(Deserialize)]
        struct Head {
            r#type: Option<String>,
            error: Option<IgnoredAny>,
        }
        let mut event = Self { kind: None, data: message.data };
        if message.event == "message" {
            let head: Head = event.parse()?;
            event.kind = head.error.map(|_| "error".to_owned()).or(head.r#type);
        } else {
            event.kind = Some(message.event.into_owned());
        }
        match event.kind.as_deref() {
            Some("error") => Err(Incomplete::provider(&event.data)),
            _ => Ok(event),
        }
    }

    /// Skipping an event that does not parse could lose a digit of an amount, so it ends the response.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Incomplete> {
        serde_json::from_str(&self.data).map_err(unreadable)
    }
}

/// Arguments are JSON inside a string, but some servers send the JSON itself.
pub(super) fn arguments_text(json: Option<&RawValue>) -> Result<String, Incomplete> {
    match json.map(RawValue::get) {
        Some(string) if string.starts_with('"') => serde_json::from_str(string).map_err(unreadable),
        json => Ok(json.unwrap_or_default().to_owned()),
    }
}

fn unreadable(error: serde_json::Error) -> Incomplete {
    Incomplete::malformed("an event is not the JSON that its format requires").caused_by(error)
}

/// A response body, read as events.
pub(super) struct Body {
    decoder: SseDecoder,
    /// The first bytes of a character that a chunk ended inside.
    split_character: Vec<u8>,
    /// The start of the body, until it yields an event.
    plain: Option<String>,
}

impl Body {
    pub fn new() -> Self {
        Self { decoder: decoder(), split_character: Vec::new(), plain: Some(String::new()) }
    }

    /// Gives `read` each event that `chunk` completes, until the response ends.
    pub fn feed(
        &mut self,
        chunk: &[u8],
        mut read: impl FnMut(MessageEvent) -> Result<Progress, Incomplete>,
    ) -> Result<Progress, Incomplete> {
        let bytes = match std::mem::take(&mut self.split_character) {
            start if start.is_empty() => Cow::Borrowed(chunk),
            start => Cow::Owned([&start, chunk].concat()),
        };
        // The decoder replaces bad UTF-8, which would quietly change an argument.
        let fault = str::from_utf8(&bytes).err();
        let (mut valid, rest) =
            bytes.split_at(fault.map_or(bytes.len(), |fault| fault.valid_up_to()));

        if let Some(plain) = self.plain.as_mut().filter(|plain| plain.len() < MAX_PLAIN_BODY_BYTES)
        {
            let room = valid.len().min(MAX_PLAIN_BODY_BYTES - plain.len());
            plain.push_str(&String::from_utf8_lossy(&valid[..room]));
        }
        while let Some(event) = self.decoder.next(&mut valid) {
            let too_large = |_| {
                Incomplete::new(
                    Reason::TooLarge,
                    format!("more than {MAX_EVENT_BYTES} bytes in an event"),
                )
            };
            if let SseEvent::Message(message) = event.map_err(too_large)? {
                self.plain = None;
                if read(message)? == Progress::Whole {
                    return Ok(Progress::Whole);
                }
            }
        }
        if fault.is_some_and(|fault| fault.error_len().is_some()) {
            return Err(Incomplete::malformed("the stream is not UTF-8"));
        }
        self.split_character = rest.to_vec();
        Ok(Progress::More)
    }

    /// What it means that the body stopped with no ending.
    pub fn why_unfinished(&self) -> Incomplete {
        let plain = self.plain.as_deref().unwrap_or_default().trim_start_matches('\u{feff}').trim();
        match serde_json::from_str::<serde_json::Value>(plain) {
            Ok(json) => {
                let mut places = ["/error", "/0/error", "/message", "/detail"].iter();
                if places.any(|place| json.pointer(place).is_some_and(|error| !error.is_null())) {
                    return Incomplete::provider(plain);
                }
                Incomplete::malformed("the body is one JSON value, not an event stream")
            }
            Err(_) if plain.starts_with('<') => {
                Incomplete::malformed("the body is a web page, not an event stream")
            }
            Err(_) => Incomplete::dropped(),
        }
    }
}
