//! Times, calls and events in words, which the command and the operator's page share.

use std::collections::BTreeMap;

pub use crate::base::text::duration;
use crate::base::text::escape_json;
use crate::base::{Json, Timestamp, clip};
use crate::model::{Entry, Event, INLINE_BYTES, Origin, Record, State};

/// How long before `now` something happened.
pub fn age(at: Timestamp, now: Timestamp) -> String {
    duration(now.since(at).unwrap_or_default())
}

/// `1 call`, `2 calls`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Enough of a key to find its record by.
pub fn short_key(record: &Record) -> String {
    format!("{:.12}", record.key())
}

/// A record's business key and arguments, cut after `max_bytes`: they can run to megabytes.
pub fn call(record: &Record, max_bytes: usize) -> String {
    if record.is_tombstone() {
        return "(expired or erased)".into();
    }
    let arguments = record.arguments_text();
    let text = match record.business_key() {
        Some(key) if arguments == "{}" => key.as_str().to_owned(),
        Some(key) => format!("{} {arguments}", key.as_str()),
        None => arguments.into_owned(),
    };
    escape_json(&clip(&text, max_bytes))
}

/// The start of a record's result.
pub fn result(record: &Record, max_bytes: usize) -> Option<String> {
    let result = record.result_text().filter(|it| record.state() == State::Done && it != "null");
    result.map(|text| escape_json(&clip(&text, max_bytes)))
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
    let Origin { conversation, turn, lane, attempt, call_id, worker, .. } = &entry.origin;
    let is_known = (conversation, turn) == (&known.conversation, &known.turn);
    let fields = [
        ("conversation", conversation),
        ("turn", turn),
        ("lane", lane),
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
        (Event::Settled, state) => state.as_str().replace('_', " "),
        (Event::Resolved, state) => format!("resolved as {}", state.as_str().replace('_', " ")),
        (Event::Resent, _) => "re-sent".to_owned(),
        (Event::InDoubt, _) => "told that it is in doubt".to_owned(),
        (Event::InFlight, _) => "told that it is running".to_owned(),
        (Event::Barred, _) => "told that it is undone".to_owned(),
        (Event::Disputed, _) => "ITS RUN THEN REPORTED THAT NOTHING HAPPENED".to_owned(),
        (Event::Duplicate, _) => "SUCCEEDED TWICE".to_owned(),
        (event, _) => event.as_str().replace('_', " "),
    };
    if entry.count == 1 { words } else { format!("{words} ×{}", entry.count) }
}

/// The arguments of the call that an entry's record turned away for having others.
pub fn refused(entry: &Entry) -> Option<String> {
    let held = entry.detail.clone().filter(|_| entry.event == Event::Held);
    held.or_else(|| entry.arguments.as_ref().map(|it| escape_json(it.as_str())))
}

/// The record's own arguments, to set beside those. Of large ones, only those that the entry has too.
pub fn compared_with(record: &Record, entry: &Entry) -> String {
    let members = |json: &Json| json.decode::<BTreeMap<String, Json>>().ok();
    let own = record.arguments_text();
    let theirs = entry.arguments.as_ref().filter(|_| own.len() > INLINE_BYTES).and_then(members);
    let fewer = theirs.zip(members(record.arguments())).map(|(theirs, mut own)| {
        own.retain(|name, _| theirs.contains_key(name));
        Json::of(&own)
    });
    escape_json(&clip(fewer.as_ref().map_or(&own, |it| it.as_str()), INLINE_BYTES))
}

/// What a call is to the one that it is listed beneath.
pub fn relation(record: &Record) -> &'static str {
    if record.undoes().is_some() { "undoing" } else { "part" }
}

/// Every call that a record has met: `1 run, 1000 replays`. In a storm its history lists fewer.
pub fn totals(record: &Record) -> String {
    let kinds = [
        (Event::Replayed, "replay", ""),
        (Event::Held, "call", " held"),
        (Event::Conflict, "conflict", ""),
        (Event::InDoubt, "call", " while in doubt"),
        (Event::InFlight, "call", " while it ran"),
        (Event::Barred, "call", " after it was undone"),
    ];
    let met = kinds.into_iter().filter(|(event, ..)| record.times(*event) > 0);
    let met = met.map(|(event, noun, rest)| count(record.times(event), noun) + rest);
    Vec::from_iter([count(record.runs().into(), "run")].into_iter().chain(met)).join(", ")
}

/// The record's totals, if its history does not yet list them all.
pub fn unlisted(record: &Record) -> Option<String> {
    let lags = record.tallies.values().any(|tally| tally.total > tally.listed);
    lags.then(|| format!("in all {}", totals(record)))
}

/// What a record's state means, and what a retry of its call gets.
pub fn meaning(record: &Record) -> &'static str {
    match record.state() {
        _ if record.is_reopened() => {
            "An operator has reopened its key. The next call runs, as a new round."
        }
        _ if record.is_undone() => {
            "It happened, and was undone. A call in a new turn runs, as a new round."
        }
        _ if record.is_compensating() => {
            "It failed for good, and has parts to take back. A retry finishes that, and does no more. \
             If a part is in doubt or a compensation has failed, confirm that one first."
        }
        State::Rejected => {
            "It was refused, and nothing happened. Its own turn gets `Rejected`, and any other call runs."
        }
        State::Partly => {
            "Some of it happened. Retries get `Partly`, and one call for the remainder runs."
        }
        State::AwaitingApproval => "It has not run. Once a person approves it, the same call runs.",
        State::NotApplied if record.is_approved() => {
            "It is approved, and runs when it is next called."
        }
        State::Done if record.is_tombstone() => {
            "It happened, and its details are gone. Retries get `ResultUnavailable` and do not run."
        }
        State::Done if record.result().is_some() => {
            "It happened. Retries get the stored result and do not run."
        }
        State::Done => "It happened. Retries get the error `ResultUnavailable` and do not run.",
        State::Failed => "It failed for good. Retries get the error `Failed` and do not run.",
        State::NotApplied => "Nothing happened. The next retry runs, under a new provider key.",
        State::Pending => "A live worker is running it. Retries wait for its outcome.",
        State::Attached => {
            "It points to another call, which answered or held it. It did not run itself."
        }
        State::Unknown => "It may have happened. Retries run only if the tool declares a safe way.",
    }
}
