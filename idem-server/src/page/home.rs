//! The first page: calls in doubt, then the duplicates that were suppressed.

use std::time::Duration;

use askama::Template;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::report::words;
use idem_core::{Error, Ledger, Query, State, StatsQuery, Timestamp};
use serde::Deserialize;

use super::chart::{Chart, PERIODS, Period};
use super::refusal::Refusal;
use super::render;
use super::session::Session;
use super::text::Row;

const OLDEST: usize = 25;

/// A long history must not keep the calls in doubt from someone on call.
const CHART_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
pub(super) struct Choice {
    period: Option<String>,
}

#[derive(Template)]
#[template(path = "home.html")]
struct Home {
    session: Session,
    doubts: Doubts,
    has_approval_requests: bool,
    damaged: usize,
    period: &'static Period,
    periods: &'static [Period],
    chart: Option<Chart>,
}

struct Doubts {
    oldest: Vec<Doubt>,
    total: usize,
    damaged: usize,
    now: Timestamp,
}

struct Doubt {
    since: Timestamp,
    age: String,
    row: Row,
}

pub(super) async fn show(
    session: Session,
    choice: Result<axum::extract::Query<Choice>, QueryRejection>,
) -> Result<Response, Refusal> {
    let period = Period::named(choice?.period.as_deref().unwrap_or("24h"))?;
    let ledger = &session.caller.ledger;
    let doubts = Doubts::read(ledger).await?;
    let mut query = StatsQuery::since(doubts.now.millis() - period.span.as_millis() as i64);
    query.buckets = period.buckets;
    let stats = tokio::time::timeout(CHART_PATIENCE, ledger.stats(query)).await.ok().transpose()?;
    let chart = stats.map(|stats| Chart::of(stats, period));
    let home = Home {
        has_approval_requests: has_approval_requests(ledger).await?,
        damaged: doubts.damaged,
        periods: &PERIODS,
        session,
        doubts,
        period,
        chart,
    };
    Ok(render(StatusCode::OK, &home))
}

async fn has_approval_requests(ledger: &Ledger) -> Result<bool, Error> {
    let mut query = Query::default();
    (query.states, query.limit, query.outlines) = (vec![State::AwaitingApproval], Some(1), true);
    Ok(!ledger.records(query).await?.items.is_empty())
}

impl Doubts {
    /// The ledger lists the newest first, so this reads them all and keeps the oldest.
    async fn read(ledger: &Ledger) -> Result<Self, Error> {
        let mut query = Query::default();
        query.states = vec![State::Unknown];
        query.limit = Some(usize::MAX);
        query.outlines = true;
        let (mut oldest, mut total, mut damaged) = (Vec::new(), 0, 0);
        loop {
            let page = ledger.records(query.clone()).await?;
            total += page.items.len();
            damaged += page.damaged.len();
            oldest.extend(page.items.iter().map(|record| {
                let since = record.unknown_since().unwrap_or(record.changed_at());
                Doubt { since, age: words::age(since, page.now), row: Row::of(record) }
            }));
            oldest.sort_by_key(|doubt| doubt.since);
            oldest.truncate(OLDEST);
            if !page.more {
                return Ok(Self { oldest, total, damaged, now: page.now });
            }
            query.cursor = page.cursor;
        }
    }
}
