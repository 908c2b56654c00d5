//! Stored text, times and records as the templates show them.
//!
//! The templates escape markup. What is done here is the rest: hidden characters are made visible,
//! and long values are cut.

use idem_core::limits::MAX_NAME_BYTES;
use idem_core::report::words;
use idem_core::text::{escape, escape_json};
use idem_core::{Entry, Event, Json, KeyId, Origin, Record, State, Timestamp};

use idem_core::report::standing::marks;

const ROW_BYTES: usize = 240;
const VALUE_BYTES: usize = 8 << 10;

/// A name, a message or a reason.
pub(super) fn show(text: &str) -> String {
    cut(text, MAX_NAME_BYTES, escape)
}

/// Arguments or a result.
pub(super) fn value(json: &Json) -> String {
    cut(json.as_str(), VALUE_BYTES, escape_json)
}

fn cut(text: &str, max_bytes: usize, escape: fn(&str) -> String) -> String {
    let (start, rest) = text.split_at(text.floor_char_boundary(max_bytes));
    match rest.len() {
        0 => escape(start),
        more => format!("{}… ({} more)", escape(start), words::count(more as u64, "byte")),
    }
}

/// `2026-12-01 14:30:00 UTC`: without a script, the reader's own zone is not known.
pub(super) fn time(at: impl Into<Timestamp>) -> String {
    let exact = at.into().to_string().replace('T', " ");
    format!("{} UTC", exact.split('.').next().unwrap_or_default())
}

/// A path with those of the parameters that are not empty.
pub(super) fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let set = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(set).finish();
    format!("{path}?{query}")
}

pub(super) fn record_path(key: KeyId) -> String {
    format!("/ui/records/{key}")
}

/// Stored text that may lead to another page.
pub(super) struct Linked {
    pub text: String,
    pub href: Option<String>,
}

impl Linked {
    pub fn plain(text: String) -> Self {
        Self { text, href: None }
    }

    pub fn record(key: KeyId) -> Self {
        Self { text: format!("{key:.12}"), href: Some(record_path(key)) }
    }

    pub fn conversation(id: &str) -> Self {
        Self { text: show(id), href: Some(link("/ui/conversation", &[("id", id)])) }
    }
}

/// A record in a list.
pub(super) struct Row {
    pub href: String,
    pub key: String,
    pub tool: String,
    pub state: State,
    pub marks: Option<String>,
    pub arguments: String,
    pub provider_key: String,
    pub conversation: Option<Linked>,
    pub runs: u32,
    pub replays: u64,
    pub first_called: String,
}

impl Row {
    pub fn of(record: &Record) -> Self {
        Self {
            href: record_path(record.key()),
            key: words::short_key(record),
            tool: show(record.tool()),
            state: record.state(),
            marks: marks(record),
            arguments: words::call(record, ROW_BYTES),
            provider_key: record.provider_key(),
            conversation: record.origin().conversation.as_deref().map(Linked::conversation),
            runs: record.runs(),
            replays: record.replays(),
            first_called: time(record.created_at()),
        }
    }
}

/// An entry of the history.
pub(super) struct Moment {
    pub time: String,
    pub event: String,
    pub cause: String,
    pub detail: Option<String>,
    pub is_alarming: bool,
}

impl Moment {
    /// Leaves out the conversation and turn if they are those of `known`.
    pub fn of(entry: &Entry, known: &Origin) -> Self {
        Self {
            time: time(entry.at),
            event: words::event(entry),
            cause: show(&words::cause(entry, known)),
            detail: entry.detail.as_deref().map(|detail| cut(detail, VALUE_BYTES, escape)),
            is_alarming: entry.event == Event::Duplicate,
        }
    }
}

pub(super) fn past(at: Timestamp, now: Timestamp) -> String {
    format!("{} ({} ago)", time(at), words::age(at, now))
}
