//! Times, calls and events in words.

use std::time::{Duration, SystemTime};

use idem::{Entry, Event, Origin, Record, State, Timestamp};
use jiff::ZonedDateTime;

use super::{Cell, escape_json};

/// The columns that a table gives to a call's arguments.
const ARGUMENTS_WIDTH: usize = 100;

/// Local time with its offset, in a form that `--since` takes.
pub fn time(at: impl Into<Timestamp>) -> String {
    let at = at.into();
    ZonedDateTime::try_from(SystemTime::from(at))
        .map_or_else(|_| at.to_string(), |at| at.strftime("%Y-%m-%d %H:%M:%S%:z").to_string())
}

/// The two largest units: `3h 20m`.
pub fn duration(span: Duration) -> String {
    let seconds = span.as_secs();
    let parts = [
        (seconds / 86_400, "d"),
        (seconds / 3600 % 24, "h"),
        (seconds / 60 % 60, "m"),
        (seconds % 60, "s"),
    ];
    let largest = parts.iter().skip_while(|(count, _)| *count == 0).take(2);
    let words: Vec<_> = largest
        .filter(|(count, _)| *count > 0)
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect();
    if words.is_empty() { "0s".to_owned() } else { words.join(" ") }
}

pub fn age(at: SystemTime, now: Timestamp) -> String {
    duration(now.since(at.into()).unwrap_or_default())
}

pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn short_key(record: &Record) -> String {
    format!("{:.12}", record.key())
}

/// A record's business key and arguments, cut to fit a table.
pub fn arguments(record: &Record) -> Cell {
    if record.is_tombstone() {
        return "(expired or erased)".into();
    }
    let arguments = record.arguments().as_str();
    let text = match record.business_key() {
        Some(key) if arguments == "{}" => key.as_str().to_owned(),
        Some(key) => format!("{} {arguments}", key.as_str()),
        None => arguments.to_owned(),
    };
    // Arguments can run to megabytes, and a column holds a few bytes at most.
    let start = &text[..text.floor_char_boundary(ARGUMENTS_WIDTH * 8)];
    Cell::from(escape_json(start)).clipped(ARGUMENTS_WIDTH)
}

/// `turn message-1, attempt 49716fc87627`, from those fields that are set.
pub fn labelled(fields: &[(&str, &Option<String>)]) -> String {
    let set =
        fields.iter().filter_map(|(label, value)| Some(format!("{label} {}", value.as_ref()?)));
    set.collect::<Vec<_>>().join(", ")
}

/// Who caused an entry, leaving out the conversation and turn if they are those of `known`.
pub fn cause(entry: &Entry, known: &Origin) -> String {
    if let Some(operator) = &entry.by {
        return format!("operator {operator}");
    }
    let Origin { conversation, turn, attempt, call_id, worker, .. } = &entry.origin;
    let is_known = (conversation, turn) == (&known.conversation, &known.turn);
    let fields = [
        ("conversation", conversation),
        ("turn", turn),
        ("attempt", attempt),
        ("call", call_id),
        ("worker", worker),
    ];
    labelled(&fields[if is_known { 2 } else { 0 }..])
}

/// What an entry reports, in a word or two.
pub fn event(entry: &Entry) -> String {
    let words = match (entry.event, entry.state) {
        (Event::Claimed, _) => "started".to_owned(),
        (Event::Settled, State::Unknown) => "fell into doubt".to_owned(),
        (Event::Settled, state) => state.as_str().replace('_', " "),
        (Event::Resolved, state) => format!("resolved as {}", state.as_str().replace('_', " ")),
        (Event::Resent, _) => "re-sent".to_owned(),
        (Event::Duplicate, _) => "SUCCEEDED TWICE".to_owned(),
        (event, _) => event.as_str().replace('_', " "),
    };
    if entry.count == 1 { words } else { format!("{words} ×{}", entry.count) }
}

/// Stored text as one word of a command that the operator may paste into a shell.
pub fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
