//! A conversation's calls, by turn and attempt.

use std::collections::BTreeSet;

use askama::Template;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::report::trace::{self, Records};
use idem_core::report::words;
use idem_core::{Entry, Error, HistoryQuery, Origin, State};
use serde::Deserialize;

use super::address::{effects_path, link};
use super::refusal::Refusal;
use super::render;
use super::session::Session;
use super::text::{self, Moment, Row};

const PAGE: usize = 300;

#[derive(Deserialize)]
pub(super) struct Wanted {
    id: String,
    cursor: Option<u64>,
}

#[derive(Template)]
#[template(path = "conversation.html")]
struct Conversation {
    session: Session,
    id: String,
    effects: String,
    turns: Vec<Turn>,
    damaged: usize,
    /// What operators and other conversations did to its records.
    outside: Vec<(Row, Moment)>,
    start: Option<String>,
    later: Option<String>,
}

struct Turn {
    id: String,
    attempts: Vec<Attempt>,
}

struct Attempt {
    who: String,
    time: String,
    calls: Vec<Call>,
}

struct Call {
    row: Row,
    story: String,
    /// Its own arguments, if the record turned it away for them.
    refused: Option<String>,
    unlisted: Option<String>,
    /// Its record waits for an outcome, an approval or a remainder.
    waits: bool,
    is_part: bool,
    is_from_elsewhere: bool,
}

pub(super) async fn show(
    session: Session,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Wanted { id, cursor } = wanted?.0;
    let ledger = &session.caller.ledger;
    let mut query = HistoryQuery::default();
    query.conversation = Some(id.clone());
    query.cursor = cursor;
    query.limit = Some(PAGE);
    let page = ledger.entries(query).await?;
    if page.items.is_empty() && page.damaged.is_empty() {
        return Err(Refusal::not_found(
            "This namespace has nothing of that conversation. It may have expired or been erased.",
        ));
    }
    let (mut records, mut damaged) = (Records::new(), page.damaged.len());
    for key in page.items.iter().map(|entry| entry.key).collect::<BTreeSet<_>>() {
        match ledger.outline(key).await {
            Err(Error::Store(error)) if error.is_unreadable_row() => damaged += 1,
            found => records.extend(found?.map(|record| (key, record))),
        }
    }
    let (own, outside): (Vec<_>, Vec<_>) =
        page.items.iter().partition(|entry| entry.origin.conversation.as_ref() == Some(&id));
    let visit = |entry: &Entry| {
        let record = records.get(&entry.key)?;
        Some((Row::of(record), Moment::of(entry, record, &Origin::default())))
    };
    let from = |cursor: &str| link("ui/conversation", &[("id", &id), ("cursor", cursor)]);
    let conversation = Conversation {
        session,
        id: text::show(&id),
        effects: effects_path(&id),
        turns: trace::tree(own, &records).iter().map(Turn::of).collect(),
        outside: outside.into_iter().filter_map(visit).collect(),
        damaged,
        start: cursor.map(|_| from("")),
        later: page.cursor.filter(|_| page.more).map(|cursor| from(&cursor.to_string())),
    };
    Ok(render(StatusCode::OK, &conversation))
}

impl Turn {
    fn of(turn: &trace::Turn<'_>) -> Self {
        let attempts = turn.attempts.iter().map(|trace::Attempt { first, calls }| {
            let Origin { attempt, worker, .. } = &first.origin;
            Attempt {
                who: text::show(&words::labelled(&[("attempt", attempt), ("worker", worker)])),
                time: text::time(first.at),
                calls: calls.iter().map(|call| Call::of(call, &first.origin)).collect(),
            }
        });
        Self { id: text::show(turn.id.unwrap_or("-")), attempts: attempts.collect() }
    }
}

impl Call {
    fn of(call @ trace::Call { record, entries }: &trace::Call<'_>, here: &Origin) -> Self {
        Self {
            row: Row::of(record),
            refused: call.refused().as_deref().map(text::show),
            unlisted: words::unlisted(record),
            story: text::lines(&trace::story(record, entries)),
            waits: record.state().is_unresolved()
                || matches!(record.state(), State::AwaitingApproval | State::Partly),
            is_part: record.parent().is_some(),
            is_from_elsewhere: record.origin().conversation != here.conversation,
        }
    }
}
