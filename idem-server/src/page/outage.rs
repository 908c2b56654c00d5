//! Clearing an outage: choosing records in doubt, a preview, and resolving them together.

use std::collections::{HashMap, HashSet};

use askama::Template;
use axum::Form;
use axum::extract::Multipart;
use axum::extract::multipart::MultipartRejection;
use axum::extract::rejection::{FormRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::Response;
use idem_core::report::decision::Signature;
use idem_core::{Query, State, Timestamp};
use serde::Deserialize;

use super::decision::Decision;
use super::refusal::Refusal;
use super::render;
use super::session::Session;
use super::text::{self, Doubt, Linked};
use crate::outage::{self, Columns, Doubts, Group, Item, Matched};

const LISTED: usize = 200;
/// One request resolves them one by one, and a proxy waits only so long for it.
const MOST_AT_ONCE: usize = 5000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    tool: String,
    text: String,
    since: String,
    before: String,
}

/// A form in which a name may recur.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Fields(Vec<(String, String)>);

#[derive(Template)]
#[template(path = "outage.html")]
struct Listing {
    session: Session,
    filter: Filter,
    doubts: Vec<Doubt>,
    total: usize,
    damaged: usize,
}

#[derive(Template)]
#[template(path = "preview.html")]
struct Preview {
    session: Session,
    remarks: Vec<String>,
    sections: Vec<Section>,
    unclear: Vec<Doubt>,
    decision: Decision,
    damaged: usize,
}

struct Section {
    status: Option<String>,
    endings: &'static [State],
    caution: Option<String>,
    /// The first of `items`.
    doubts: Vec<Doubt>,
    /// Each record as it was seen, a space, and any result.
    items: Vec<String>,
}

#[derive(Template)]
#[template(path = "resolved.html")]
struct Resolved {
    session: Session,
    resolved: u64,
    left: Vec<(Linked, String)>,
}

impl Fields {
    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(field, _)| field == name).map(|(_, value)| value.as_str())
    }

    fn get(&self, name: &str) -> String {
        self.all(name).next().unwrap_or_default().to_owned()
    }
}

impl Filter {
    fn query(&self) -> Result<Query, Refusal> {
        let set = |value: &str| Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        let mut query = Query::default();
        (query.tool, query.text) = (set(&self.tool), set(&self.text));
        (query.since, query.before) = (time(&self.since)?, time(&self.before)?);
        Ok(query)
    }
}

/// As a browser sends it, with or without seconds.
fn time(text: &str) -> Result<Option<Timestamp>, Refusal> {
    let read = |seconds: &str| humantime::parse_rfc3339_weak(&format!("{}{seconds}", text.trim()));
    match read("").or_else(|_| read(":00")) {
        _ if text.trim().is_empty() => Ok(None),
        Ok(time) => Ok(Some(time.into())),
        Err(_) => Err(Refusal::invalid("Write a time in UTC, as in 2026-12-01 14:30.")),
    }
}

pub(super) async fn show(
    session: Session,
    filter: Result<axum::extract::Query<Filter>, QueryRejection>,
) -> Result<Response, Refusal> {
    let filter = filter?.0;
    let Doubts { all, damaged, now } =
        Doubts::read(&session.caller.ledger, filter.query()?).await?;
    let doubts = all.iter().take(LISTED).map(|doubt| Doubt::of(doubt, now)).collect();
    Ok(render(StatusCode::OK, &Listing { session, filter, doubts, total: all.len(), damaged }))
}

pub(super) async fn preview_selection(
    session: Session,
    form: Result<Form<Fields>, FormRejection>,
) -> Result<Response, Refusal> {
    let fields = form?.0;
    session.check_form(&fields.get("proof"))?;
    let [tool, text, since, before] =
        ["tool", "text", "since", "before"].map(|name| fields.get(name));
    let mut doubts =
        Doubts::read(&session.caller.ledger, Filter { tool, text, since, before }.query()?).await?;
    let mut remarks = Vec::new();
    if fields.get("all").is_empty() {
        let selected: HashSet<_> = fields.all("seen").collect();
        if selected.is_empty() {
            return Err(Refusal::invalid(
                "No record is selected. Go back and tick some, or choose all.",
            ));
        }
        doubts.all.retain(|doubt| selected.contains(doubt.seen.to_string().as_str()));
        let stale = selected.len() - doubts.all.len();
        remarks.extend(
            (stale > 0)
                .then(|| format!("Left out, since they have settled or run again: {stale}.")),
        );
    }
    let groups = vec![Group::of(std::mem::take(&mut doubts.all))];
    Ok(preview(session, Matched { groups, unclear: Vec::new(), remarks }, &doubts))
}

pub(super) async fn preview_export(
    session: Session,
    form: Result<Multipart, MultipartRejection>,
) -> Result<Response, Refusal> {
    let (mut form, mut parts) =
        (form.map_err(|it| Refusal::invalid(&it.body_text()))?, HashMap::new());
    while let Some(part) = form.next_field().await? {
        parts.insert(part.name().unwrap_or_default().to_owned(), part.bytes().await?);
    }
    let mut text =
        |name| String::from_utf8_lossy(&parts.remove(name).unwrap_or_default()).into_owned();
    session.check_form(&text("proof"))?;
    let columns = Columns { key: text("key"), status: text("status"), result: text("result") };
    let export = parts.remove("export").unwrap_or_default();
    let mut doubts = Doubts::read(&session.caller.ledger, Query::default()).await?;
    let all = std::mem::take(&mut doubts.all);
    let matched = tokio::task::spawn_blocking(move || Matched::read(&export, &columns, all)).await;
    let matched =
        matched.map_err(|_| Refusal::unavailable())?.map_err(|it| Refusal::invalid(&it))?;
    Ok(preview(session, matched, &doubts))
}

fn preview(session: Session, matched: Matched, &Doubts { damaged, now, .. }: &Doubts) -> Response {
    let Matched { mut groups, unclear, mut remarks } = matched;
    let total: usize = groups.iter().map(|group| group.records.len()).sum();
    let mut room = MOST_AT_ONCE;
    for group in &mut groups {
        group.records.truncate(room);
        room -= group.records.len();
    }
    if total > MOST_AT_ONCE {
        remarks.push(format!(
            "These are {MOST_AT_ONCE} of {total}. Repeat this for the rest, or use `idem outage`."
        ));
    }
    let row = |doubt, remark: Option<&String>| Doubt {
        remark: remark.map(|it| text::show(it)),
        ..Doubt::of(doubt, now)
    };
    let sections = groups.iter().filter(|group| !group.records.is_empty()).map(|group| Section {
        status: group.status.as_deref().map(text::show),
        endings: group.endings,
        caution: group.caution(),
        doubts: group
            .records
            .iter()
            .take(LISTED)
            .map(|(doubt, result)| row(doubt, result.as_ref()))
            .collect(),
        items: (group.records.iter())
            .map(|(doubt, result)| {
                format!("{} {}", doubt.seen, result.as_deref().unwrap_or_default())
            })
            .collect(),
    });
    let page = Preview {
        session,
        remarks,
        sections: sections.collect(),
        unclear: unclear.iter().take(LISTED).map(|(doubt, why)| row(doubt, Some(why))).collect(),
        decision: Decision::default(),
        damaged,
    };
    render(StatusCode::OK, &page)
}

pub(super) async fn resolve(
    session: Session,
    form: Result<Form<Fields>, FormRejection>,
) -> Result<Response, Refusal> {
    let fields = form?.0;
    session.check_form(&fields.get("proof"))?;
    let items = items(&fields).map_err(|advice| Refusal::invalid(&advice))?;
    let (by, reason) = (session.caller.signed(&fields.get("name")), fields.get("reason"));
    let signature = Signature { by: &by, reason: &reason, request: &session.proof };
    let report = outage::apply(&session.caller.ledger, items, signature).await?;
    let left = report.left.into_iter().map(|(key, why)| (Linked::record(key), why)).collect();
    Ok(render(StatusCode::OK, &Resolved { session, resolved: report.resolved, left }))
}

/// Each section's `ending` is followed by its items.
fn items(Fields(fields): &Fields) -> Result<Vec<Item>, outage::Advice> {
    let (mut items, mut ending) = (Vec::new(), None);
    for (name, value) in fields {
        match (name.as_str(), ending) {
            ("ending", _) if value == "leave" => ending = None,
            ("ending", _) => ending = Some(outage::ending(value)?),
            ("item", Some(ending)) => {
                let (seen, result) = value.split_once(' ').unwrap_or((value, ""));
                let resolution =
                    outage::resolution(ending, if ending == State::Done { result } else { "" })?;
                items.push(Item { seen: seen.parse().map_err(|it| format!("{it}"))?, resolution });
            }
            _ => {}
        }
    }
    Ok(items)
}
