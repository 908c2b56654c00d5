//! `idem trace`

use std::collections::hash_map;

use idem::{Damage, Entry, Error, HistoryQuery, Ledger, Origin, Record};
use idem_core::report::standing::marks;
use idem_core::report::trace::{Attempt, Call, Records, Turn, story, tree};
use serde::Serialize;

use crate::exit::Result;
use crate::find;
use crate::location::{Access, Location};
use crate::output::{Cell, Output, escape_json, json, words};

/// `show` has the whole of it.
const REMAINDER_BYTES: usize = 60;

#[derive(clap::Args)]
pub struct Trace {
    /// The conversation's id
    conversation: String,
}

impl Trace {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let ledger = location.open(Access::Read)?;
        let (entries, records) = self.read(&ledger, location, out.wants_json()).await?;
        if entries.is_empty() {
            let scope = find::scope(location, false);
            return Err(find::no_conversation(&ledger, &scope, &self.conversation).await);
        }
        let (own, outside): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| self.is_of(&entry.origin));
        let turns = tree(own, &records);
        if out.wants_json() {
            return out.json(&Traced {
                namespace: location.namespace(),
                conversation: &self.conversation,
                turns: turns.iter().map(TracedTurn::of).collect(),
                outside: outside.into_iter().map(json::Entry::of).collect(),
            });
        }
        out.line(Cell::heading(&self.conversation))?;
        out.table(&self.rows(&turns))?;
        if !outside.is_empty() {
            out.section("From outside the conversation")?;
            out.table(&outside.into_iter().map(outside_row).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn is_of(&self, origin: &Origin) -> bool {
        origin.conversation.as_ref() == Some(&self.conversation)
    }

    /// Only JSON shows records whole.
    async fn read(
        &self,
        ledger: &Ledger,
        location: &Location,
        is_whole: bool,
    ) -> Result<(Vec<Entry>, Records)> {
        let mut query = HistoryQuery::default();
        query.conversation = Some(self.conversation.clone());
        query.limit = Some(usize::MAX);
        let (mut entries, mut records) = (Vec::new(), Records::new());
        let mut pages = ledger.pages(query);
        while let Some(page) = pages.next().await? {
            for entry in page.items {
                if let hash_map::Entry::Vacant(unread) = records.entry(entry.key) {
                    let key = entry.key;
                    let found =
                        if is_whole { ledger.record(key).await } else { ledger.outline(key).await };
                    match found {
                        Ok(Some(record)) => _ = unread.insert(record),
                        // It has been swept since the page was read.
                        Ok(None) => continue,
                        Err(Error::Store(error)) if error.is_unreadable_row() => {
                            let damage = Damage::new(Some(*key.as_bytes()), "a record", &error);
                            location.passed_over.name(&damage);
                            continue;
                        }
                        Err(error) => return Err(error.into()),
                    }
                }
                entries.push(entry);
            }
        }
        Ok((entries, records))
    }

    fn rows(&self, turns: &[Turn<'_>]) -> Vec<Vec<Cell>> {
        let mut rows = Vec::new();
        for (turn, branch, trunk) in branches(turns) {
            rows.push(vec![format!("{branch}turn {}", turn.id.unwrap_or("-")).into()]);
            for (Attempt { first, calls }, branch, limb) in branches(&turn.attempts) {
                let Origin { attempt, worker, .. } = &first.origin;
                let who = words::labelled(&[("attempt", attempt), ("worker", worker)]);
                rows.push(vec![format!("{trunk}{branch}{who}, {}", words::time(first.at)).into()]);
                for (call, branch, _) in branches(calls) {
                    rows.push(self.call_row(&format!("{trunk}{limb}{branch}"), call));
                }
            }
        }
        rows
    }

    fn call_row(&self, branch: &str, call @ Call { record, entries }: &Call<'_>) -> Vec<Cell> {
        let mut story = story(record, entries) + &sequel(record);
        if !self.is_of(record.origin()) {
            let home = record.origin().conversation.as_deref();
            story += &home.map_or(" (first run outside any conversation)".to_owned(), |home| {
                format!(" (first run in {home})")
            });
        }
        let arguments = call.refused().map(Cell::from);
        let indent = if record.parent().is_some() { "  " } else { "" };
        vec![
            format!("{branch}{indent}{}", record.tool()).into(),
            words::short_key(record).into(),
            Vec::from_iter(story.lines()).join(" ").into(),
            arguments.unwrap_or_else(|| words::arguments(record)),
        ]
    }
}

/// How a call's record stands now, where its own entries do not say.
fn sequel(record: &Record) -> String {
    let undoes = record.undoes().map(|key| format!("undoes {key:.12}"));
    let remainder = record.partial().map(|partial| {
        format!("remainder {}", escape_json(&partial.remainder.excerpt(REMAINDER_BYTES)))
    });
    let notes: Vec<_> =
        [marks(record), undoes, remainder, words::unlisted(record)].into_iter().flatten().collect();
    if notes.is_empty() { String::new() } else { format!(" [{}]", notes.join(", ")) }
}

/// Each item with the branch that leads to it, and the line that continues beneath it.
fn branches<T>(items: &[T]) -> impl Iterator<Item = (&T, &'static str, &'static str)> {
    items.iter().enumerate().map(|(at, item)| {
        if at + 1 == items.len() { (item, "└─ ", "   ") } else { (item, "├─ ", "│  ") }
    })
}

fn outside_row(entry: &Entry) -> Vec<Cell> {
    vec![
        words::time(entry.at).into(),
        entry.tool.as_str().into(),
        format!("{:.12}", entry.key).into(),
        words::event(entry).into(),
        words::cause(entry, &Origin::default()).into(),
    ]
}

#[derive(Serialize)]
struct Traced<'a> {
    namespace: &'a str,
    conversation: &'a str,
    turns: Vec<TracedTurn<'a>>,
    outside: Vec<json::Entry<'a>>,
}

#[derive(Serialize)]
struct TracedTurn<'a> {
    turn: Option<&'a str>,
    attempts: Vec<TracedAttempt<'a>>,
}

#[derive(Serialize)]
struct TracedAttempt<'a> {
    attempt: Option<&'a str>,
    calls: Vec<TracedCall<'a>>,
}

#[derive(Serialize)]
struct TracedCall<'a> {
    record: json::Record<'a>,
    history: Vec<json::Entry<'a>>,
}

impl<'a> TracedTurn<'a> {
    fn of(turn: &Turn<'a>) -> Self {
        let call = |call: &Call<'a>| TracedCall {
            record: json::Record::of(call.record),
            history: call.entries.iter().copied().map(json::Entry::of).collect(),
        };
        let attempt = |attempt: &Attempt<'a>| TracedAttempt {
            attempt: attempt.first.origin.attempt.as_deref(),
            calls: attempt.calls.iter().map(call).collect(),
        };
        Self { turn: turn.id, attempts: turn.attempts.iter().map(attempt).collect() }
    }
}
