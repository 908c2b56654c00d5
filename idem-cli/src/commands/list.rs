//! `idem list`

use std::sync::Arc;

use idem::{Page, Query, Record, State, Timestamp};
use serde::Serialize;

use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::output::{Cell, Output, json, words};
use crate::{find, parse};

#[derive(clap::Args)]
pub struct List {
    /// Only these states: pending, done, failed, not_applied, unknown, attached, rejected, partly,
    /// awaiting_approval
    #[arg(long, value_delimiter = ',', value_parser = parse::state)]
    state: Vec<State>,

    /// Only this tool
    #[arg(long)]
    tool: Option<String>,

    /// Only records first run in this conversation
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,

    /// Only records with this text in their key, arguments, result or error; exact matches come first
    #[arg(long)]
    text: Option<String>,

    /// Only records first called since: 90m, "3h ago", yesterday, "2026-12-01 14:30"
    #[arg(long, visible_alias = "newer-than", value_name = "TIME", value_parser = parse::moment)]
    since: Option<Timestamp>,

    /// Only records first called before this time
    #[arg(long, visible_alias = "older-than", value_name = "TIME", value_parser = parse::moment)]
    before: Option<Timestamp>,

    /// Look in every namespace
    #[arg(long)]
    all_namespaces: bool,

    /// The most records on a page
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,

    /// Continue where the previous page ended
    #[arg(long)]
    cursor: Option<u64>,
}

#[derive(Serialize)]
struct Listing<'a> {
    records: Vec<json::Record<'a>>,
    #[serde(flatten)]
    paging: json::Paging,
}

impl List {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        if self.since.zip(self.before).is_some_and(|(since, before)| since >= before) {
            return Err(Exit::Usage.because("`--since` must be earlier than `--before`; swap them"));
        }
        let ledger = location.open(Access::Read)?;
        let mut query = Query::default();
        query.states = self.state;
        query.tool = self.tool;
        query.conversation = self.conversation;
        query.text = self.text;
        query.since = self.since;
        query.before = self.before;
        query.all_namespaces = self.all_namespaces;
        query.limit = Some(self.limit.into());
        query.cursor = self.cursor;
        query.outlines = !out.wants_json();
        let page = match query.text {
            Some(_) => ledger.search(query.clone()).await?,
            None => ledger.records(query.clone()).await?,
        };

        if out.wants_json() {
            let records = json::Record::all(&page.items);
            out.json(&Listing { records, paging: json::Paging::of(&page) })?;
        } else if page.items.is_empty() {
            out.note(&format!(
                "No records match in {}.",
                find::scope(location, self.all_namespaces)
            ))?;
        } else {
            out.table(&rows(&page, self.all_namespaces))?;
            if let Some(cursor) = page.cursor.filter(|_| page.more) {
                out.note(&format!("There are more: repeat the command with `--cursor {cursor}`."))?;
            }
        }
        if page.items.is_empty()
            && let Some(hint) = find::elsewhere(&ledger, query).await
        {
            out.note(&hint)?;
        }
        Ok(())
    }
}

fn rows(page: &Page<Arc<Record>>, with_namespace: bool) -> Vec<Vec<Cell>> {
    let headings = [
        "NAMESPACE",
        "KEY",
        "STATE",
        "TOOL",
        "AGE",
        "RUNS",
        "REPLAYS",
        "CONVERSATION",
        "ARGUMENTS",
    ];
    let records = page.items.iter().map(|record| {
        vec![
            record.namespace().into(),
            words::short_key(record).into(),
            Cell::standing(record),
            record.tool().into(),
            words::age(record.created_at(), page.now).into(),
            u64::from(record.runs()).into(),
            record.replays().into(),
            record.origin().conversation.as_deref().unwrap_or("-").into(),
            words::arguments(record),
        ]
    });
    let rows = [Cell::headings(&headings)].into_iter().chain(records);
    rows.map(|mut row| row.split_off(usize::from(!with_namespace))).collect()
}
