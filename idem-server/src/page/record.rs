//! All that is known of one record.

use std::sync::Arc;

use askama::Template;
use axum::extract::Path;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::limits::MAX_NAME_BYTES;
use idem_core::report::decision::Seen;
use idem_core::report::standing::later_round;
use idem_core::report::words;
use idem_core::{KeyId, Query, Record, Timestamp};
use serde::Deserialize;

use super::address::effects_path;
use super::decision::{Decision, Question};
use super::refusal::Refusal;
use super::render;
use super::session::Session;
use super::text::{self, Linked, Moment, Row, VALUE_BYTES};

const MOST_MOMENTS: usize = 200;
const MOST_PARTS: usize = 100;

#[derive(Template)]
#[template(path = "record.html")]
struct Dossier {
    session: Session,
    record: Row,
    meaning: &'static str,
    fields: Vec<(&'static str, Linked)>,
    has_cut_values: bool,
    succeeded_twice: bool,
    history: Vec<Moment>,
    earlier_moments: usize,
    /// Its parts.
    rows: Vec<Row>,
    more_parts: usize,
    question: Option<Question>,
    seen: Seen,
    decision: Decision,
    refusal: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Detail {
    whole: bool,
}

pub(super) async fn show(
    session: Session,
    key: Result<Path<KeyId>, PathRejection>,
    detail: Result<axum::extract::Query<Detail>, QueryRejection>,
) -> Result<Response, Refusal> {
    page(session, (key?.0, detail?.whole), Decision::default(), None).await
}

pub(super) fn not_found() -> Refusal {
    Refusal::not_found(
        "No record in this namespace has that key. It may have expired or been erased.",
    )
}

/// A record of the operator's own namespace, and the store's clock.
async fn find(session: &Session, key: KeyId) -> Result<(Arc<Record>, Timestamp), Refusal> {
    let mut query = Query::default();
    query.key = Some(key.to_string());
    let mut page = session.caller.ledger.records(query).await?;
    Ok((page.items.pop().ok_or_else(not_found)?, page.now))
}

/// The record as it stands, with a decision that was refused and why, if there was one.
pub(super) async fn page(
    session: Session,
    (key, is_whole): (KeyId, bool),
    decision: Decision,
    refusal: Option<Refusal>,
) -> Result<Response, Refusal> {
    let (record, now) = find(&session, key).await?;
    let history = session.caller.ledger.history(key).await?;
    let parts = session.caller.ledger.parts(&record).await?;
    let later_round = later_round(&session.caller.ledger, &record).await?;
    let (earlier, latest) = history.split_at(history.len().saturating_sub(MOST_MOMENTS));
    let status = refusal.as_ref().map_or(StatusCode::OK, |refusal| refusal.status);
    let max_bytes = if is_whole { usize::MAX } else { VALUE_BYTES };
    let mut values = record.result().into_iter().chain([record.arguments()]);
    let dossier = Dossier {
        session,
        record: Row::of(&record),
        meaning: words::meaning(&record),
        fields: fields(&record, later_round, now, max_bytes),
        has_cut_values: values.any(|json| json.as_str().len() > max_bytes),
        succeeded_twice: record.has_succeeded_twice(),
        history: latest.iter().map(|entry| Moment::of(entry, &record, record.origin())).collect(),
        earlier_moments: earlier.len(),
        rows: parts.records.iter().take(MOST_PARTS).map(|part| Row::of(part)).collect(),
        more_parts: parts.missing + parts.records.len().saturating_sub(MOST_PARTS),
        question: Question::about(&record, later_round.is_some()),
        seen: Seen::of(&record),
        decision,
        refusal: refusal.map(|refusal| refusal.advice),
    };
    Ok(render(status, &dossier))
}

fn fields(
    record: &Record,
    later_round: Option<KeyId>,
    now: Timestamp,
    max_bytes: usize,
) -> Vec<(&'static str, Linked)> {
    let (origin, failure, partial) = (record.origin(), record.failure(), record.partial());
    let plain = |text: &str| Linked::plain(text::show(text));
    let value = |json| Linked::plain(text::value(json, max_bytes));
    let past = |at| Linked::plain(text::past(at, now));
    let business_key = record.business_key().map(|json| {
        let href = json
            .decode::<String>()
            .ok()
            .filter(|it| it.len() <= MAX_NAME_BYTES)
            .map(|it| effects_path(&it));
        Linked { href, ..value(json) }
    });
    let call = [
        ("Business key", business_key),
        ("Arguments", (!record.is_tombstone()).then(|| value(record.arguments()))),
        ("Result", record.result().map(value)),
    ];
    let other_results =
        record.other_results().iter().map(|it| ("Result of another run", Some(value(it))));
    let rest = [
        ("Done so far", partial.as_ref().map(|partial| value(&partial.done))),
        ("Remainder", partial.as_ref().map(|partial| value(&partial.remainder))),
        ("Error", failure.map(|failure| Linked::plain(text::lines(&failure.message)))),
        ("Error code", failure.and_then(|failure| failure.code.as_deref()).map(plain)),
        ("Provider key", Some(plain(&record.provider_key()))),
        ("Conversation", origin.conversation.as_deref().map(Linked::conversation)),
        ("Turn", origin.turn.as_deref().map(plain)),
        ("Part of", record.parent().map(Linked::record)),
        ("Attached to", record.attached_to().map(Linked::record)),
        ("Undoes", record.undoes().map(Linked::record)),
        ("Latest round", later_round.map(Linked::record)),
        ("Calls", Some(plain(&words::totals(record)))),
        ("First called", Some(past(record.created_at()))),
        ("Unknown since", record.unknown_since().map(past)),
        ("Expires", record.expires_at().map(|at| Linked::plain(text::time(at)))),
        ("Key", Some(plain(&record.key().to_string()))),
    ];
    let fields = call.into_iter().chain(other_results).chain(rest);
    fields.filter_map(|(name, value)| Some((name, value?))).collect()
}
