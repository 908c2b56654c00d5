//! `idem audit`

use std::time::Duration;

use idem::{HistoryQuery, Ledger, Query, Timestamp};

use crate::exit::{Exit, Result, Stop};
use crate::location::{Access, Location};
use crate::output::{Output, json};
use crate::{find, parse};

const POLL_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Audit {
    /// Only entries since: now, 90m, yesterday, "2026-12-01 14:30"
    #[arg(long, value_name = "TIME", value_parser = parse::moment)]
    since: Option<Timestamp>,

    /// Only this tool
    #[arg(long)]
    tool: Option<String>,

    /// Only this conversation
    #[arg(long, value_name = "ID", conflicts_with = "all_namespaces")]
    conversation: Option<String>,

    /// Only this record: the first digits of its key, or a provider key
    #[arg(long, value_parser = parse::key)]
    key: Option<String>,

    /// Export every namespace
    #[arg(long)]
    all_namespaces: bool,

    /// Keep printing new entries, until Ctrl-C
    #[arg(long, short)]
    follow: bool,
}

impl Audit {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let ledger = location.open(Access::Read)?;
        let mut query = HistoryQuery::default();
        if let Some(key) = &self.key {
            let (record, _) = find::record(&ledger, location, key, self.all_namespaces).await?;
            query.key = Some(record.key());
        }
        query.since = self.since;
        query.tool.clone_from(&self.tool);
        query.conversation.clone_from(&self.conversation);
        query.all_namespaces = self.all_namespaces;
        query.limit = Some(usize::MAX);
        if !self.follow {
            return self.export(&ledger, &mut query, out).await;
        }
        // The export yields only between pages, so no line is cut short.
        tokio::select! {
            biased;
            signal = tokio::signal::ctrl_c() => signal.map_err(|error| {
                Exit::Broken.because(format!("Ctrl-C cannot be listened for: {error}"))
            }),
            stopped = self.follow(&ledger, &mut query, out) => stopped,
        }
    }

    async fn follow(&self, ledger: &Ledger, query: &mut HistoryQuery, out: &mut Output) -> Result {
        self.export(ledger, query, out).await?;
        while !out.is_closed() {
            tokio::time::sleep(POLL_EVERY).await;
            catch_up(ledger, query, out).await?;
        }
        Err(Stop::PipeClosed)
    }

    async fn export(&self, ledger: &Ledger, query: &mut HistoryQuery, out: &mut Output) -> Result {
        if catch_up(ledger, query, out).await? > 0 || self.key.is_some() {
            return Ok(());
        }
        let mut alike = Query::default();
        alike.since = self.since;
        alike.tool.clone_from(&self.tool);
        alike.conversation.clone_from(&self.conversation);
        alike.all_namespaces = self.all_namespaces;
        find::elsewhere(ledger, alike).await.map_or(Ok(()), |hint| out.note(&hint))
    }
}

/// Prints the entries after the query's cursor, moves the cursor on, and returns how many there were.
async fn catch_up(ledger: &Ledger, query: &mut HistoryQuery, out: &mut Output) -> Result<usize> {
    let mut printed = 0;
    loop {
        let page = ledger.entries(query.clone()).await?;
        page.items.iter().try_for_each(|entry| out.json(&json::Entry::of(entry)))?;
        out.flush()?;
        printed += page.items.len();
        query.cursor = page.cursor;
        if !page.more {
            return Ok(printed);
        }
    }
}
