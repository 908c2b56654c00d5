//! Finding records.

use askama::Template;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::limits::MAX_NAME_BYTES;
use idem_core::report::Fit;
use idem_core::report::standing::STATES;
use idem_core::{Query, State};
use serde::Deserialize;

use super::address::{effects_path, link};
use super::refusal::Refusal;
use super::render;
use super::session::Session;
use super::text::{self, Row};

const PAGE: usize = 50;

/// How many records a page looks at where no index helps, so that it is quick on any ledger.
pub(super) const EFFORT: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    text: String,
    key: String,
    conversation: String,
    tool: String,
    state: String,
    cursor: Option<u64>,
}

impl Filter {
    fn fields(&self) -> [(&'static str, &str); 5] {
        [
            ("text", &self.text),
            ("key", &self.key),
            ("conversation", &self.conversation),
            ("tool", &self.tool),
            ("state", &self.state),
        ]
    }

    fn is_empty(&self) -> bool {
        self.fields().iter().all(|(_, value)| value.is_empty())
    }

    fn query(&self) -> Result<Query, Refusal> {
        if self.fields().iter().any(|(_, value)| value.len() > MAX_NAME_BYTES) {
            let advice = format!("Search for at most {MAX_NAME_BYTES} bytes in each field.");
            return Err(Refusal::invalid(&advice));
        }
        let set = |value: &str| Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        let mut query = Query::default();
        query.outlines = true;
        query.states.extend(STATES.into_iter().find(|state| state.as_str() == self.state));
        if query.states.is_empty() && !self.state.is_empty() {
            return Err(Refusal::invalid("There is no such state. Choose one from the list."));
        }
        query.text = set(&self.text);
        query.key = set(&self.key);
        query.conversation = set(&self.conversation);
        query.tool = set(&self.tool);
        query.cursor = self.cursor;
        (query.limit, query.effort) = (Some(PAGE), Some(EFFORT));
        Ok(query)
    }
}

#[derive(Template)]
#[template(path = "search.html")]
struct Search {
    session: Session,
    filter: Filter,
    states: [&'static str; STATES.len()],
    /// Each under a heading that says how closely it matches, if text was asked for.
    runs: Vec<(Option<&'static str>, Vec<Row>)>,
    effects: Option<String>,
    /// The page ended for its effort, and not for want of room.
    is_unfinished: bool,
    damaged: usize,
    newest: Option<String>,
    older: Option<String>,
}

pub(super) async fn show(
    session: Session,
    filter: Result<axum::extract::Query<Filter>, QueryRejection>,
) -> Result<Response, Refusal> {
    let filter = filter?.0;
    let query = filter.query()?;
    let page = session.caller.ledger.search(query.clone()).await?;
    let fitted = Vec::from_iter(
        page.items.iter().map(|it| (query.text.as_ref().and_then(|text| it.fit(text)), it)),
    );
    let runs = fitted.chunk_by(|(a, _), (b, _)| a == b);
    let from =
        |cursor: &str| link("ui/search", &[&filter.fields()[..], &[("cursor", cursor)]].concat());
    let search = Search {
        states: STATES.map(State::as_str),
        runs: runs
            .map(|run| (run[0].0.map(heading), run.iter().map(|(_, it)| Row::of(it)).collect()))
            .collect(),
        effects: query.text.as_deref().map(effects_path),
        is_unfinished: page.more && page.items.len() < PAGE,
        damaged: page.damaged.len(),
        newest: filter.cursor.map(|_| from("")),
        older: page.cursor.filter(|_| page.more).map(|cursor| from(&cursor.to_string())),
        session,
        filter,
    };
    Ok(render(StatusCode::OK, &search))
}

fn heading(fit: Fit) -> &'static str {
    match fit {
        Fit::Whole => "Exact matches",
        Fit::Words => "In a longer value",
        Fit::Part => "Part of a word",
    }
}
