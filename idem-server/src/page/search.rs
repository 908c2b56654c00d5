//! Finding records.

use askama::Template;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::limits::MAX_NAME_BYTES;
use idem_core::{Query, State};
use serde::Deserialize;

use super::refusal::Refusal;
use super::render;
use super::session::Session;
use super::text::{self, Row, link};
use idem_core::report::standing::STATES;

const PAGE: usize = 50;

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
        let set = |value: &str| (!value.is_empty()).then(|| value.to_owned());
        let mut query = Query::default();
        query.outlines = true;
        query.states.extend(STATES.into_iter().find(|state| state.as_str() == self.state));
        if query.states.is_empty() && !self.state.is_empty() {
            return Err(Refusal::invalid("There is no such state. Choose one from the list."));
        }
        query.text = set(self.text.trim());
        query.key = set(self.key.trim());
        query.conversation = set(&self.conversation);
        query.tool = set(&self.tool);
        query.cursor = self.cursor;
        query.limit = Some(PAGE);
        Ok(query)
    }
}

#[derive(Template)]
#[template(path = "search.html")]
struct Search {
    session: Session,
    filter: Filter,
    states: [&'static str; STATES.len()],
    rows: Vec<Row>,
    damaged: usize,
    newest: Option<String>,
    older: Option<String>,
}

pub(super) async fn show(
    session: Session,
    filter: Result<axum::extract::Query<Filter>, QueryRejection>,
) -> Result<Response, Refusal> {
    let filter = filter?.0;
    let page = session.caller.ledger.records(filter.query()?).await?;
    let from =
        |cursor: &str| link("/ui/search", &[&filter.fields()[..], &[("cursor", cursor)]].concat());
    let search = Search {
        states: STATES.map(State::as_str),
        rows: page.items.iter().map(|record| Row::of(record)).collect(),
        damaged: page.damaged.len(),
        newest: filter.cursor.map(|_| from("")),
        older: page.cursor.filter(|_| page.more).map(|cursor| from(&cursor.to_string())),
        session,
        filter,
    };
    Ok(render(StatusCode::OK, &search))
}
