//! Everything that happened to one customer, order or conversation, with a verdict on duplicates.

use askama::Template;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::report::effects::{self, Bounds, Effects};
use idem_core::report::verdict::Answer;
use idem_core::report::words;
use serde::Deserialize;

use super::address::link;
use super::refusal::Refusal;
use super::render;
use super::search::EFFORT;
use super::session::Session;
use super::text::{self, Row};

const BOUNDS: Bounds = Bounds { records: 2000, told: 50, effort: Some(EFFORT) };
const RESULT_BYTES: usize = 240;

#[derive(Deserialize)]
pub(super) struct Wanted {
    of: String,
}

#[derive(Template)]
#[template(path = "effects.html")]
struct View {
    session: Session,
    value: String,
    answer: Answer,
    reasons: Vec<String>,
    /// Each under its heading.
    lists: [(&'static str, Vec<Effect>); 2],
    untold: usize,
    /// The mentions.
    rows: Vec<Row>,
    by_turn: Option<String>,
    search: String,
    damaged: usize,
}

struct Effect {
    row: Row,
    time: String,
    totals: String,
    other_results: Vec<String>,
    has_succeeded_twice: bool,
    lines: Vec<Line>,
    /// How it belongs to the effect above it, if it does.
    relation: Option<&'static str>,
}

struct Line {
    time: String,
    who: String,
    story: String,
    refused: Vec<String>,
}

pub(super) async fn show(
    session: Session,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Wanted { of } = wanted?.0;
    let (found, value) = (Effects::of(&session.caller.ledger, &of, BOUNDS).await?, of.trim());
    let listed =
        |effects: &[effects::Effect]| effects.iter().flat_map(|it| flattened(it, false)).collect();
    let view = View {
        session,
        value: text::show(value),
        answer: found.verdict.answer,
        reasons: found.verdict.reasons,
        lists: [
            ("Took effect, or may have", listed(&found.effects)),
            ("Had no effect", listed(&found.without_effect)),
        ],
        untold: found.untold,
        rows: found.mentions.iter().map(|record| Row::of(record)).collect(),
        by_turn: found.is_conversation.then(|| link("ui/conversation", &[("id", value)])),
        search: link("ui/search", &[("text", value)]),
        damaged: found.damaged.len(),
    };
    Ok(render(StatusCode::OK, &view))
}

fn flattened(
    effects::Effect { record, at, lines, beneath }: &effects::Effect,
    is_beneath: bool,
) -> Vec<Effect> {
    let line = |it: &effects::Line| Line {
        time: text::time(it.at),
        who: text::show(&it.who),
        story: text::lines(&it.story),
        refused: it.refused.iter().map(|arguments| text::show(arguments)).collect(),
    };
    let own = Effect {
        row: Row::of(record),
        time: text::time(*at),
        totals: words::totals(record),
        other_results: record
            .other_results()
            .iter()
            .map(|it| text::value(it, RESULT_BYTES))
            .collect(),
        has_succeeded_twice: record.has_succeeded_twice(),
        lines: lines.iter().map(line).collect(),
        relation: is_beneath.then(|| words::relation(record)),
    };
    [own].into_iter().chain(beneath.iter().flat_map(|it| flattened(it, true))).collect()
}

impl View {
    fn tone(&self) -> &'static str {
        match self.answer {
            Answer::Duplicated => "bad",
            Answer::Possible | Answer::Open | Answer::Incomplete => "doubtful",
            Answer::Clear => "good",
            Answer::NoCalls => "",
        }
    }
}
