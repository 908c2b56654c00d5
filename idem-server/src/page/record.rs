//! All that is known of one record.

use std::sync::Arc;

use askama::Template;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::report::words;
use idem_core::{Event, KeyId, Query, Record, Timestamp};

use super::decision::{Decision, Question, fingerprint};
use super::refusal::Refusal;
use super::render;
use super::session::Session;
use super::text::{self, Linked, Moment, Row};
use idem_core::report::standing::later_round;

const MOST_MOMENTS: usize = 200;
const MOST_PARTS: usize = 100;

#[derive(Template)]
#[template(path = "record.html")]
struct Dossier {
    session: Session,
    record: Row,
    meaning: &'static str,
    fields: Vec<(&'static str, Linked)>,
    succeeded_twice: bool,
    history: Vec<Moment>,
    earlier_moments: usize,
    /// Its parts.
    rows: Vec<Row>,
    more_parts: usize,
    question: Option<Question>,
    /// The record's fingerprint, for the form.
    seen: String,
    decision: Decision,
    refusal: Option<String>,
}

pub(super) async fn show(
    session: Session,
    key: Result<Path<KeyId>, PathRejection>,
) -> Result<Response, Refusal> {
    page(session, key?.0, Decision::default(), None).await
}

/// A record of the operator's own namespace, and the store's clock.
pub(super) async fn find(
    session: &Session,
    key: KeyId,
) -> Result<(Arc<Record>, Timestamp), Refusal> {
    let mut query = Query::default();
    query.key = Some(key.to_string());
    let mut page = session.caller.ledger.records(query).await?;
    let advice = "No record in this namespace has that key. It may have expired or been erased.";
    Ok((page.items.pop().ok_or_else(|| Refusal::not_found(advice))?, page.now))
}

/// The record as it stands, with a decision that was refused and why, if there was one.
pub(super) async fn page(
    session: Session,
    key: KeyId,
    decision: Decision,
    refusal: Option<Refusal>,
) -> Result<Response, Refusal> {
    let (record, now) = find(&session, key).await?;
    let history = session.caller.ledger.history(key).await?;
    let parts = session.caller.ledger.parts(&record).await?;
    let later_round = later_round(&session.caller.ledger, &record).await?;
    let (earlier, latest) = history.split_at(history.len().saturating_sub(MOST_MOMENTS));
    let status = refusal.as_ref().map_or(StatusCode::OK, |refusal| refusal.status);
    let dossier = Dossier {
        session,
        record: Row::of(&record),
        meaning: words::meaning(&record),
        fields: fields(&record, later_round, now),
        succeeded_twice: history.iter().any(|entry| entry.event == Event::Duplicate),
        history: latest.iter().map(|entry| Moment::of(entry, record.origin())).collect(),
        earlier_moments: earlier.len(),
        rows: parts.records.iter().take(MOST_PARTS).map(|part| Row::of(part)).collect(),
        more_parts: parts.missing + parts.records.len().saturating_sub(MOST_PARTS),
        question: Question::about(&record, later_round.is_some()),
        seen: fingerprint(&record),
        decision,
        refusal: refusal.map(|refusal| refusal.advice),
    };
    Ok(render(status, &dossier))
}

fn fields(
    record: &Record,
    later_round: Option<KeyId>,
    now: Timestamp,
) -> Vec<(&'static str, Linked)> {
    let (origin, failure, partial) = (record.origin(), record.failure(), record.partial());
    let plain = |text: &str| Linked::plain(text::show(text));
    let value = |json| Linked::plain(text::value(json));
    let past = |at| Linked::plain(text::past(at, now));
    let fields = [
        ("Business key", record.business_key().map(value)),
        ("Arguments", (!record.is_tombstone()).then(|| value(record.arguments()))),
        ("Result", record.result().map(value)),
        ("Done so far", partial.as_ref().map(|partial| value(&partial.done))),
        ("Remainder", partial.as_ref().map(|partial| value(&partial.remainder))),
        ("Error", failure.map(|failure| plain(&failure.message))),
        ("Error code", failure.and_then(|failure| failure.code.as_deref()).map(plain)),
        ("Provider key", Some(plain(&record.provider_key()))),
        ("Conversation", origin.conversation.as_deref().map(Linked::conversation)),
        ("Turn", origin.turn.as_deref().map(plain)),
        ("Part of", record.parent().map(Linked::record)),
        ("Attached to", record.attached_to().map(Linked::record)),
        ("Undoes", record.undoes().map(Linked::record)),
        ("Latest round", later_round.map(Linked::record)),
        ("Runs", Some(plain(&record.runs().to_string()))),
        ("Replays", Some(plain(&record.replays().to_string()))),
        ("First called", Some(past(record.created_at()))),
        ("Unknown since", record.unknown_since().map(past)),
        ("Expires", record.expires_at().map(|at| Linked::plain(text::time(at)))),
        ("Key", Some(plain(&record.key().to_string()))),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
