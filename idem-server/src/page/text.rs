//! Stored text, times and records as the templates show them.
//!
//! The templates escape markup. What is done here is the rest: hidden characters are made visible,
//! and long values are cut.

use idem_core::limits::MAX_NAME_BYTES;
use idem_core::report::standing::marks;
use idem_core::report::words;
use idem_core::text::{escape, escape_json, escape_lines};
use idem_core::{Entry, Event, Json, KeyId, Origin, Record, State, Timestamp};

use super::address::{effects_path, record_path};

const ROW_BYTES: usize = 240;
pub(super) const VALUE_BYTES: usize = 8 << 10;

/// A name, a message or a reason.
pub(super) fn show(text: &str) -> String {
    cut(text, MAX_NAME_BYTES, escape)
}

/// Arguments or a result.
pub(super) fn value(json: &Json, max_bytes: usize) -> String {
    cut(json.as_str(), max_bytes, escape_json)
}

/// An error, a reason or a story that has those in it, with its line breaks.
pub(super) fn lines(text: &str) -> String {
    cut(text, VALUE_BYTES, |text| escape_lines(text).join("\n"))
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
        Self { text: show(id), href: Some(effects_path(id)) }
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
    /// The start of its result.
    pub result: Option<String>,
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
            result: words::result(record, ROW_BYTES),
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
    /// The arguments of a call that was turned away, and the record's own.
    pub beside: Option<[String; 2]>,
}

impl Moment {
    /// Leaves out the conversation and turn if they are those of `known`.
    pub fn of(entry: &Entry, record: &Record, known: &Origin) -> Self {
        Self {
            time: time(entry.at),
            event: words::event(entry),
            cause: show(&words::cause(entry, known)),
            detail: entry.detail.as_deref().filter(|_| entry.event != Event::Held).map(lines),
            beside: words::refused(entry)
                .map(|it| [lines(&it), words::compared_with(record, entry)]),
            is_alarming: matches!(entry.event, Event::Duplicate | Event::Disputed),
        }
    }
}

/// A line of a list of records in doubt.
pub(super) struct Doubt {
    pub href: String,
    pub seen: String,
    pub key: String,
    pub tool: String,
    pub arguments: String,
    pub provider_key: String,
    pub age: String,
    /// What an export says of it.
    pub remark: Option<String>,
}

impl Doubt {
    pub fn of(doubt: &crate::outage::Doubt, now: Timestamp) -> Self {
        Self {
            href: record_path(doubt.seen.key),
            seen: doubt.seen.to_string(),
            key: format!("{:.12}", doubt.seen.key),
            tool: show(&doubt.tool),
            arguments: doubt.call.clone(),
            provider_key: doubt.provider_key.clone(),
            age: words::age(doubt.since, now),
            remark: None,
        }
    }
}

pub(super) fn past(at: Timestamp, now: Timestamp) -> String {
    format!("{} ({} ago)", time(at), words::age(at, now))
}
