//! A conversation's history, arranged by turn, attempt and call.

use std::collections::HashMap;
use std::sync::Arc;

use super::words;
use crate::base::KeyId;
use crate::model::{Entry, Event, Record, State};

/// The entries that one attempt left on one record.
pub struct Call<'a> {
    /// The record, as it stands now.
    pub record: &'a Record,
    /// Oldest first.
    pub entries: Vec<&'a Entry>,
}

/// One go at a turn.
pub struct Attempt<'a> {
    /// Its first entry, which says who made it and when.
    pub first: &'a Entry,
    /// In the order in which they were made.
    pub calls: Vec<Call<'a>>,
}

/// A turn, with every attempt at it.
pub struct Turn<'a> {
    /// The turn's id.
    pub id: Option<&'a str>,
    /// Oldest first.
    pub attempts: Vec<Attempt<'a>>,
}

/// The records that entries are about.
pub type Records = HashMap<KeyId, Arc<Record>>;

/// Arranges entries. It leaves out those whose record is gone, or only leads to another that is shown.
pub fn tree<'a>(entries: Vec<&'a Entry>, records: &'a Records) -> Vec<Turn<'a>> {
    let is_link = |it: &&Arc<Record>| {
        it.runs() == 0 && it.attached_to().is_some_and(|to| records.contains_key(&to))
    };
    let call = |entries: Vec<&'a Entry>| {
        Some(Call { record: records.get(&entries[0].key).filter(|it| !is_link(it))?, entries })
    };
    let attempt = |entries: Vec<&'a Entry>| {
        let first = entries[0];
        let calls =
            group(entries, |entry| (entry.key, &entry.origin.call_id, words::refused(entry)));
        Attempt { first, calls: calls.into_iter().filter_map(call).collect() }
    };
    let turn = |entries: Vec<&'a Entry>| Turn {
        id: entries[0].origin.turn.as_deref(),
        attempts: group(entries, |entry| &entry.origin.attempt).into_iter().map(attempt).collect(),
    };
    group(entries, |entry| &entry.origin.turn).into_iter().map(turn).collect()
}

/// Groups in the order of their first entries. None is empty.
fn group<'a, K: Eq + std::hash::Hash>(
    entries: Vec<&'a Entry>,
    by: impl Fn(&'a Entry) -> K,
) -> Vec<Vec<&'a Entry>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::new());
    for entry in entries {
        let place = *places.entry(by(entry)).or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(entry);
    }
    groups
}

impl Call<'_> {
    /// Its own arguments, if the record turned it away for having others.
    pub fn refused(&self) -> Option<String> {
        self.entries.iter().copied().find_map(words::refused)
    }
}

/// What some entries report, with repeats summed up.
pub(super) fn steps(entries: &[&Entry]) -> Vec<String> {
    let is_repeat =
        |a: &&Entry, b: &&Entry| (a.event, a.state, &a.detail) == (b.event, b.state, &b.detail);
    let mut steps = Vec::new();
    for repeats in entries.chunk_by(is_repeat) {
        let mut entry = repeats[0].clone();
        entry.count = repeats.iter().map(|entry| entry.count).fold(0, u64::saturating_add);
        let detail =
            entry.detail.as_ref().filter(|_| !matches!(entry.event, Event::Settled | Event::Held));
        steps.push(
            words::event(&entry) + &detail.map_or(String::new(), |detail| format!(" ({detail})")),
        );
    }
    steps
}

/// What became of one call: `started → done → replayed ×2`.
pub fn story(record: &Record, entries: &[&Entry]) -> String {
    let mut steps = steps(entries);
    let unfinished =
        entries.last().filter(|last| matches!(last.event, Event::Claimed | Event::Resent));
    if let Some(last) = unfinished {
        let is_running = record.state() == State::Pending && record.runs() == last.runs;
        steps.push(match record.state() {
            _ if is_running => "still running".to_owned(),
            State::Unknown | State::Pending => "never reported".to_owned(),
            state => format!("fell silent, and is now {}", state.as_str().replace('_', " ")),
        });
    }
    steps.join(" → ")
}
