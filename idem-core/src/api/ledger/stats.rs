//! What each tool's calls came to over time, summed from the history.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Ledger;
use crate::base::{Invalid, Timestamp};
use crate::model::{Entry, Error, Event, State};
use crate::store::{HistoryQuery, Query};

const MAX_BUCKETS: usize = 1000;

/// What [`Ledger::stats`] sums.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StatsQuery {
    /// The start of the period, which ends now.
    pub since: Timestamp,
    /// How many buckets the period is cut into: from 1 to 1,000.
    pub buckets: usize,
    /// Only this tool.
    pub tool: Option<String>,
    /// Every namespace, and not only the ledger's.
    pub all_namespaces: bool,
}

impl StatsQuery {
    /// Every tool from `since` until now, in 24 buckets.
    pub fn since(since: impl Into<Timestamp>) -> Self {
        Self { since: since.into(), buckets: 24, tool: None, all_namespaces: false }
    }
}

/// The answer of [`Ledger::stats`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The start of the first bucket.
    pub since: Timestamp,
    /// The store's clock.
    pub now: Timestamp,
    /// The length of each bucket. The last runs on to `now`.
    pub bucket: Duration,
    /// The tools with history in the period or a call in doubt, by namespace and then by name.
    pub tools: Vec<ToolStats>,
}

/// One tool in one namespace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolStats {
    /// The namespace.
    pub namespace: String,
    /// The tool's name.
    pub tool: String,
    /// The whole period.
    pub total: Counts,
    /// Each bucket, oldest first.
    pub buckets: Vec<Counts>,
    /// How many of its records are in doubt now, however old they are.
    pub unknown: u64,
    /// How long the oldest of those has been in doubt.
    pub oldest_unknown: Option<Duration>,
}

/// What calls came to. A storm of replays is listed in batches, so its count can lag by a fifth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Calls that ran, with no earlier run in doubt.
    pub ran: u64,
    /// Calls in doubt that ran again, under a policy of their tool.
    pub resent: u64,
    /// Calls that got a stored outcome.
    pub replayed: u64,
    /// Calls that were held, counted once for each record that held them.
    pub held: u64,
    /// Calls that brought a known key with other arguments.
    pub conflicts: u64,
    /// Second successes of one intent: duplicates that idem did not stop.
    pub succeeded_twice: u64,
}

impl Counts {
    /// The calls that ran or were turned away.
    pub fn calls(&self) -> u64 {
        self.ran.saturating_add(self.resent).saturating_add(self.duplicates())
    }

    /// The calls that were stopped as duplicates: replayed, held or in conflict.
    pub fn duplicates(&self) -> u64 {
        self.replayed.saturating_add(self.held).saturating_add(self.conflicts)
    }

    /// Duplicates as a share of calls, from 0 to 1.
    pub fn duplicate_rate(&self) -> f64 {
        self.duplicates() as f64 / self.calls().max(1) as f64
    }

    fn add(&mut self, entry: &Entry) {
        let count = match entry.event {
            Event::Claimed => &mut self.ran,
            Event::Resent => &mut self.resent,
            Event::Replayed => &mut self.replayed,
            Event::Held => &mut self.held,
            Event::Conflict => &mut self.conflicts,
            Event::Duplicate => &mut self.succeeded_twice,
            _ => return,
        };
        *count = count.saturating_add(entry.count);
    }
}

struct Tools {
    buckets: usize,
    found: BTreeMap<(String, String), ToolStats>,
}

impl Tools {
    fn of(&mut self, namespace: &str, tool: &str) -> &mut ToolStats {
        self.found.entry((namespace.to_owned(), tool.to_owned())).or_insert_with(|| ToolStats {
            namespace: namespace.to_owned(),
            tool: tool.to_owned(),
            total: Counts::default(),
            buckets: vec![Counts::default(); self.buckets],
            unknown: 0,
            oldest_unknown: None,
        })
    }
}

impl Ledger {
    /// Sums the history by tool and time, a page at a time, and counts the calls in doubt.
    pub async fn stats(&self, query: StatsQuery) -> Result<Stats, Error> {
        let StatsQuery { since, buckets, .. } = query;
        if !(1..=MAX_BUCKETS).contains(&buckets) {
            let fix = format!("{buckets} buckets were asked for; ask for 1 to {MAX_BUCKETS}");
            return Err(Invalid::new(fix).into());
        }
        let mut tools = Tools { buckets, found: BTreeMap::new() };
        let now = self.count_doubt(&query, &mut tools).await?;
        let period = now.since(since).ok_or_else(|| {
            Invalid::new(format!("{since} is after the ledger's time, {now}; start earlier"))
        })?;
        let bucket_millis = match period.as_millis() / buckets as u128 {
            // `since` was worked out a moment before `now`. The last bucket takes what is left over.
            millis @ 60_000.. => millis - millis % 1000,
            millis => millis.max(1),
        };

        let mut history = HistoryQuery {
            tool: query.tool,
            since: Some(since),
            all_namespaces: query.all_namespaces,
            limit: Some(usize::MAX),
            ..HistoryQuery::default()
        };
        loop {
            let page = self.entries(history.clone()).await?;
            for entry in &page.items {
                let bucket = entry.at.since(since).unwrap_or_default().as_millis() / bucket_millis;
                let tool = tools.of(&entry.namespace, &entry.tool);
                tool.total.add(entry);
                // What is written during the scan counts towards the last bucket.
                tool.buckets[bucket.min(buckets as u128 - 1) as usize].add(entry);
            }
            if !page.more {
                let bucket = Duration::from_millis(bucket_millis as u64);
                return Ok(Stats {
                    since,
                    now,
                    bucket,
                    tools: tools.found.into_values().collect(),
                });
            }
            history.cursor = page.cursor;
        }
    }

    /// Returns the store's clock.
    async fn count_doubt(&self, query: &StatsQuery, tools: &mut Tools) -> Result<Timestamp, Error> {
        let mut in_doubt = Query {
            states: vec![State::Unknown],
            outlines: true,
            tool: query.tool.clone(),
            all_namespaces: query.all_namespaces,
            limit: Some(usize::MAX),
            ..Query::default()
        };
        loop {
            let page = self.records(in_doubt.clone()).await?;
            for record in &page.items {
                let age = page.now.since(record.unknown_since().unwrap_or(record.changed_at));
                let tool = tools.of(&record.namespace, &record.tool);
                tool.unknown += 1;
                tool.oldest_unknown = tool.oldest_unknown.max(Some(age.unwrap_or_default()));
            }
            if !page.more {
                return Ok(page.now);
            }
            in_doubt.cursor = page.cursor;
        }
    }
}
