//! What the formats' events have in common.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::draft::Draft;
use super::framing::Frame;
use super::incomplete::Incomplete;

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
    pub fn new(frame: Frame) -> Result<Self, Incomplete> {
        #[derive(Deserialize)]
        struct Head {
            r#type: Option<String>,
            error: Option<IgnoredAny>,
        }
        let mut event = Self { kind: frame.name, data: frame.data };
        if event.kind.is_none() {
            let head: Head = event.parse()?;
            event.kind = head.error.map(|_| "error".to_owned()).or(head.r#type);
        }
        match event.kind.as_deref() {
            Some("error") => Err(Incomplete::provider(&event.data)),
            _ => Ok(event),
        }
    }

    /// Skipping an event that does not parse could lose a digit of an amount, so it ends the response.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Incomplete> {
        parse(&self.data)
    }
}

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Incomplete> {
    serde_json::from_str(json).map_err(unreadable)
}

/// Arguments are JSON inside a string, but some servers send the JSON itself.
pub(super) fn arguments_text(json: Option<&RawValue>) -> Result<String, Incomplete> {
    match json.map(RawValue::get) {
        Some(string) if string.starts_with('"') => serde_json::from_str(string).map_err(unreadable),
        json => Ok(json.unwrap_or_default().to_owned()),
    }
}

/// The JSON inside arguments that were encoded twice. Arguments are an object, so a string that
/// holds one can mean nothing else.
pub(super) fn encoded_twice(arguments: &str) -> Option<String> {
    serde_json::from_str(arguments)
        .ok()
        .filter(|inner: &String| inner.trim_start().starts_with('{'))
}

pub(super) fn unreadable(error: serde_json::Error) -> Incomplete {
    Incomplete::malformed("an event is not the JSON that its format requires").caused_by(error)
}
