//! What each tool's calls came to over time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Ledger;
use crate::base::{Invalid, Timestamp};
use crate::model::{Count, Error, Event, Grain, Record, State};
use crate::store::{CountQuery, HistoryQuery, Query, Store};

const MAX_BUCKETS: usize = 1000;

/// What [`Ledger::stats`] sums.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StatsQuery {
    /// The start of the period, which ends now. It is rounded down to the minute, or to the hour if it is
    /// over 35 days ago, or to the day if it is over 400.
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

    fn is_about(&self, tool: &str) -> bool {
        self.tool.as_ref().is_none_or(|wanted| wanted == tool)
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
    /// The length of each bucket, in the unit that `since` is rounded to. The last runs on to `now`.
    pub bucket: Duration,
    /// The tools with calls in the period or a call in doubt, by namespace and then by name.
    pub tools: Vec<ToolStats>,
}

/// One tool in one namespace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolStats {
    /// The namespace.
    pub namespace: String,
    /// The tool's name, or `tool/*` for all of its parts.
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

/// What calls came to. Each call counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Calls that ran, with no earlier run in doubt.
    pub ran: u64,
    /// Calls in doubt that ran again, under a policy of their tool.
    pub resent: u64,
    /// Calls that got a stored outcome.
    pub replayed: u64,
    /// Calls that were held, by one record or by several.
    pub held: u64,
    /// Calls that brought a known key with other arguments.
    pub conflicts: u64,
    /// Calls that were told that an earlier run is in doubt.
    pub in_doubt: u64,
    /// Calls that gave up waiting for an earlier run.
    pub in_flight: u64,
    /// Calls that were told that an earlier run has been undone.
    pub barred: u64,
    /// Second successes of one intent: duplicates that idem did not stop.
    pub succeeded_twice: u64,
}

impl Counts {
    /// The calls that ran or were turned away.
    pub fn calls(&self) -> u64 {
        self.ran.saturating_add(self.resent).saturating_add(self.duplicates())
    }

    /// The calls that were stopped as duplicates: all that did not run because of an earlier one.
    pub fn duplicates(&self) -> u64 {
        [self.replayed, self.held, self.conflicts, self.in_doubt, self.in_flight, self.barred]
            .into_iter()
            .fold(0, u64::saturating_add)
    }

    /// Duplicates as a share of calls, from 0 to 1.
    pub fn duplicate_rate(&self) -> f64 {
        self.duplicates() as f64 / self.calls().max(1) as f64
    }

    fn add(&mut self, more: &Count) {
        let count = match more.event {
            Event::Claimed => &mut self.ran,
            Event::Resent => &mut self.resent,
            Event::Replayed => &mut self.replayed,
            Event::Held => &mut self.held,
            Event::Conflict => &mut self.conflicts,
            Event::InDoubt => &mut self.in_doubt,
            Event::InFlight => &mut self.in_flight,
            Event::Barred => &mut self.barred,
            Event::Duplicate => &mut self.succeeded_twice,
            _ => return,
        };
        *count = count.saturating_add(more.count);
    }
}

struct Tools {
    buckets: usize,
    found: BTreeMap<(String, String), ToolStats>,
}

impl Tools {
    fn add<'a>(
        &mut self,
        counts: impl Iterator<Item = &'a Count>,
        since: Timestamp,
        bucket: Duration,
    ) {
        let last = self.buckets as u128 - 1;
        for count in counts {
            let at =
                count.at.since(since).unwrap_or_default().as_millis() / bucket.as_millis().max(1);
            let tool = self.of(&count.namespace, &count.tool);
            tool.total.add(count);
            tool.buckets[at.min(last) as usize].add(count);
        }
    }

    fn add_doubt(&mut self, record: &Record, now: Timestamp) {
        let age = now.since(record.unknown_since().unwrap_or(record.changed_at));
        let tool = self.of(&record.namespace, &record.counted_as());
        tool.unknown += 1;
        tool.oldest_unknown = tool.oldest_unknown.max(Some(age.unwrap_or_default()));
    }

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
    /// Counts the calls by tool and time, and the records in doubt.
    pub async fn stats(&self, query: StatsQuery) -> Result<Stats, Error> {
        let StatsQuery { since, buckets, .. } = query;
        if !(1..=MAX_BUCKETS).contains(&buckets) {
            let fix = format!("{buckets} buckets were asked for; ask for 1 to {MAX_BUCKETS}");
            return Err(Invalid::new(fix).into());
        }
        let mut tools = Tools { buckets, found: BTreeMap::new() };
        let now = self.count_doubt(&query, &mut tools).await?;
        if since > now {
            let fix = format!("{since} is after the ledger's time, {now}; start earlier");
            return Err(Invalid::new(fix).into());
        }
        let finest = Grain::ALL.into_iter().find(|grain| grain.kept_since(now) <= since);
        let unit = finest.unwrap_or(Grain::Day).length();
        let since = since.rounded_down(unit);
        let units = now.since(since).unwrap_or_default().as_secs() / unit.as_secs();
        let bucket = Duration::from_secs(units.div_ceil(buckets as u64).max(1) * unit.as_secs());
        let counts = self.counts(since, bucket, query.all_namespaces).await?;
        tools.add(counts.iter().filter(|it| query.is_about(&it.tool)), since, bucket);
        Ok(Stats { since, now, bucket, tools: tools.found.into_values().collect() })
    }

    /// As [`Ledger::stats`], in buckets that the caller has laid out, and without the records in doubt.
    #[doc(hidden)]
    pub async fn stats_in(
        &self,
        since: Timestamp,
        bucket: Duration,
        buckets: usize,
    ) -> Result<Vec<ToolStats>, Error> {
        let mut tools = Tools { buckets: buckets.clamp(1, MAX_BUCKETS), found: BTreeMap::new() };
        tools.add(self.counts(since, bucket, false).await?.iter(), since, bucket);
        Ok(tools.found.into_values().collect())
    }

    /// The sums of every event. `since` and `bucket` are multiples of a grain that is kept so long.
    #[doc(hidden)]
    pub async fn counts(
        &self,
        since: Timestamp,
        bucket: Duration,
        all_namespaces: bool,
    ) -> Result<Vec<Count>, Error> {
        let fits = |grain: &Grain| {
            let length = grain.length();
            since.rounded_down(length) == since && bucket.as_secs().is_multiple_of(length.as_secs())
        };
        let grain = Grain::ALL.into_iter().rfind(fits).unwrap_or(Grain::Minute);
        let namespace = self.namespace.to_string();
        let query = CountQuery { namespace, all_namespaces, grain, since, bucket };
        self.flush().await;
        match self.engine().store.counts(query.clone()).await? {
            Some(counts) => Ok(counts.into_iter().filter(|it| query.selects(it)).collect()),
            None => self.count_history(&query).await,
        }
    }

    async fn count_history(&self, query: &CountQuery) -> Result<Vec<Count>, Error> {
        let &CountQuery { since, all_namespaces, grain, .. } = query;
        let (since, limit) = (Some(since), Some(usize::MAX));
        let history = HistoryQuery { since, all_namespaces, limit, ..HistoryQuery::default() };
        let mut sums = BTreeMap::<_, u64>::new();
        let mut pages = self.pages(history);
        while let Some(page) = pages.next().await? {
            for it in page.items {
                let span = it.at.rounded_down(grain.length());
                let sum = sums.entry((span, it.namespace, it.tool, it.event)).or_default();
                *sum = sum.saturating_add(it.count);
            }
        }
        let count =
            |((at, namespace, tool, event), sum)| Count::new(at, namespace, tool, event, sum);
        Ok(sums.into_iter().map(count).collect())
    }

    /// Returns the store's clock.
    async fn count_doubt(&self, query: &StatsQuery, tools: &mut Tools) -> Result<Timestamp, Error> {
        let mut in_doubt = Query {
            states: vec![State::Unknown],
            outlines: true,
            all_namespaces: query.all_namespaces,
            limit: Some(usize::MAX),
            ..Query::default()
        };
        loop {
            let page = self.records(in_doubt.clone()).await?;
            for record in page.items.iter().filter(|it| query.is_about(&it.counted_as())) {
                tools.add_doubt(record, page.now);
            }
            if !page.more {
                return Ok(page.now);
            }
            in_doubt.cursor = page.cursor;
        }
    }
}
