//! The first page: what waits for a person, then the duplicates that were stopped.

use askama::Template;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::{Error, Ledger, Query, State};
use serde::Deserialize;

use super::chart::{Chart, PERIODS, Period};
use super::refusal::Refusal;
use super::render;
use super::session::Session;
use super::text::Doubt;
use crate::outage::Doubts;

const OLDEST: usize = 10;

#[derive(Deserialize)]
pub(super) struct Choice {
    period: Option<String>,
}

#[derive(Template)]
#[template(path = "home.html")]
struct Home {
    session: Session,
    /// The oldest.
    doubts: Vec<Doubt>,
    unknown: usize,
    has_approval_requests: bool,
    damaged: usize,
    period: &'static Period,
    periods: &'static [Period],
    chart: Chart,
}

pub(super) async fn show(
    session: Session,
    choice: Result<axum::extract::Query<Choice>, QueryRejection>,
) -> Result<Response, Refusal> {
    let period = Period::named(choice?.period.as_deref().unwrap_or("24h"))?;
    let ledger = &session.caller.ledger;
    let (doubts, has_approval_requests) =
        tokio::try_join!(Doubts::read(ledger, Query::default()), has_approval_requests(ledger))?;
    let Doubts { all, damaged, now } = doubts;
    let home = Home {
        doubts: all.iter().take(OLDEST).map(|doubt| Doubt::of(doubt, now)).collect(),
        unknown: all.len(),
        chart: Chart::read(ledger, period, now).await?,
        periods: &PERIODS,
        has_approval_requests,
        damaged,
        session,
        period,
    };
    Ok(render(StatusCode::OK, &home))
}

async fn has_approval_requests(ledger: &Ledger) -> Result<bool, Error> {
    let mut query = Query::default();
    (query.states, query.limit, query.outlines) = (vec![State::AwaitingApproval], Some(1), true);
    Ok(!ledger.records(query).await?.items.is_empty())
}
