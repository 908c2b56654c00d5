//! The queue of calls that wait for approval.

use askama::Template;
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::report::words;
use idem_core::{Query, State};

use super::refusal::Refusal;
use super::render;
use super::session::Session;
use super::text::Row;

const OLDEST: usize = 200;

#[derive(Template)]
#[template(path = "approvals.html")]
struct Queue {
    session: Session,
    /// Each with how long it has waited.
    requests: Vec<(String, Row)>,
    total: usize,
    damaged: usize,
}

pub(super) async fn show(session: Session) -> Result<Response, Refusal> {
    let mut query = Query::default();
    (query.states, query.limit, query.outlines) =
        (vec![State::AwaitingApproval], Some(usize::MAX), true);
    let (mut oldest, mut total, mut damaged) = (Vec::new(), 0, 0);
    loop {
        let page = session.caller.ledger.records(query.clone()).await?;
        (total, damaged) = (total + page.items.len(), damaged + page.damaged.len());
        oldest.splice(..0, page.items.into_iter().rev());
        oldest.sort_by_key(|record| record.changed_at());
        oldest.truncate(OLDEST);
        if !page.more {
            let requests =
                oldest.iter().map(|it| (words::age(it.changed_at(), page.now), Row::of(it)));
            return Ok(render(
                StatusCode::OK,
                &Queue { session, requests: requests.collect(), total, damaged },
            ));
        }
        query.cursor = page.cursor;
    }
}
