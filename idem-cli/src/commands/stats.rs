//! `idem stats`

use std::time::Duration;

use idem::{Counts, Query, StatsQuery, Timestamp, ToolStats};
use serde::Serialize;

use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::output::{Cell, Output, words};
use crate::{find, parse};

#[derive(clap::Args)]
pub struct Stats {
    /// The start of the period: 90m, "2 days", yesterday, 2026-12-01
    #[arg(long, default_value = "24h", value_name = "TIME", value_parser = parse::moment)]
    since: Timestamp,

    /// How many equal parts the period is cut into
    #[arg(long, default_value_t = 24, value_name = "N")]
    buckets: usize,

    /// Only this tool
    #[arg(long)]
    tool: Option<String>,

    /// Cover every namespace, as happens anyway unless one is named
    #[arg(long)]
    all_namespaces: bool,

    /// Exit with 1 if a larger share of any tool's calls were duplicates: 5% or 0.05
    #[arg(long, value_name = "RATE", value_parser = parse::rate)]
    max_duplicate_rate: Option<f64>,

    /// Exit with 1 if any record has been unknown for longer: 15m, "2 days"
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    max_unknown_age: Option<Duration>,
}

impl Stats {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let ledger = location.open(Access::Read)?;
        let namespace = location.named_namespace().filter(|_| !self.all_namespaces);
        let mut query = StatsQuery::since(self.since);
        query.buckets = self.buckets;
        query.tool.clone_from(&self.tool);
        query.all_namespaces = namespace.is_none();
        let stats = ledger.stats(query).await?;
        let exceeded: Vec<_> = stats.tools.iter().flat_map(|tool| self.exceeded_by(tool)).collect();

        let printed = if out.wants_json() {
            out.json(&Report::of(&stats, namespace, &exceeded))
        } else {
            print(&stats, namespace, out)
        };
        // A closed pipe must not turn an alarm into a success.
        if !exceeded.is_empty() {
            return Err(Exit::Threshold.because("over the threshold:").with(exceeded));
        }
        printed?;
        if stats.tools.is_empty() && namespace.is_some() {
            let mut recent = Query::default();
            recent.tool = self.tool;
            recent.since = Some(self.since);
            if let Some(hint) = find::elsewhere(&ledger, recent).await {
                out.note(&hint)?;
            }
        }
        Ok(())
    }

    fn exceeded_by(&self, tool: &ToolStats) -> impl Iterator<Item = String> {
        let name = format!("{} in {}", tool.tool, tool.namespace);
        let rate = self.max_duplicate_rate.filter(|most| tool.total.duplicate_rate() > *most);
        let rate = rate.map(|most| {
            let (duplicates, calls) = (tool.total.duplicates(), tool.total.calls());
            format!("{name}: {duplicates} of {calls} calls were duplicates, over {}", percent(most))
        });
        let age = tool.oldest_unknown.zip(self.max_unknown_age).filter(|(age, most)| age > most);
        let age = age.map(|(age, most)| {
            let (age, most) = (words::duration(age), words::duration(most));
            format!("{name}: a record has been unknown for {age}, over {most}")
        });
        rate.into_iter().chain(age)
    }
}

fn print(stats: &idem::Stats, namespace: Option<&str>, out: &mut Output) -> Result {
    let scope = namespace.map_or("every namespace".to_owned(), |name| format!("namespace {name}"));
    out.line(format!("Since {}, in {scope}", words::time(stats.since)))?;
    if stats.tools.is_empty() {
        return out.line("No calls, and no record is unknown.");
    }
    let trend = format!("DUPLICATES PER {}", words::duration(stats.bucket));
    let mut headings =
        Cell::headings(&["NAMESPACE", "TOOL", "CALLS", "RAN", "RE-SENT", "REPLAYED"]);
    headings.extend(Cell::headings(&[
        "HELD",
        "CONFLICTS",
        "IN DOUBT",
        "OTHER",
        "DUP RATE",
        &trend,
        "UNKNOWN NOW",
    ]));
    let rows: Vec<_> = [headings].into_iter().chain(stats.tools.iter().map(row)).collect();
    out.table(&rows)?;
    for ToolStats { namespace, tool, total, .. } in &stats.tools {
        if total.succeeded_twice > 0 {
            let calls = words::count(total.succeeded_twice, "call");
            let warning = format!(
                "{tool} in {namespace}: {calls} succeeded twice; see the `duplicate` events of `idem audit`"
            );
            out.line(Cell::from(warning).alarming())?;
        }
    }
    Ok(())
}

fn row(tool: &ToolStats) -> Vec<Cell> {
    let total = &tool.total;
    let counts =
        [total.calls(), total.ran, total.resent, total.replayed, total.held, total.conflicts];
    let unknown = tool.oldest_unknown.map_or("0".into(), |age| {
        Cell::from(format!("{}, oldest {}", tool.unknown, words::duration(age))).alarming()
    });
    let mut row = vec![tool.namespace.as_str().into(), tool.tool.as_str().into()];
    row.extend(counts.map(Cell::from));
    row.extend([total.in_doubt, total.in_flight.saturating_add(total.barred)].map(Cell::from));
    row.push(Cell::from(percent(total.duplicate_rate())).right());
    row.extend([sparkline(&tool.buckets).into(), unknown]);
    row
}

fn percent(rate: f64) -> String {
    format!("{}%", (rate * 10_000.0).round() / 100.0)
}

/// Scaled to the tool's own peak. Only an empty bucket is a dot.
fn sparkline(buckets: &[Counts]) -> String {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let peak = u128::from(buckets.iter().map(Counts::duplicates).fold(1, u64::max));
    let height = |counts: &Counts| (u128::from(counts.duplicates()) * 8).div_ceil(peak) as usize;
    buckets.iter().map(|counts| BARS[height(counts)]).collect()
}

#[derive(Serialize)]
struct Report<'a> {
    namespace: Option<&'a str>,
    since: String,
    until: String,
    bucket_seconds: f64,
    tools: Vec<ToolReport<'a>>,
    exceeded: &'a [String],
}

#[derive(Serialize)]
struct ToolReport<'a> {
    namespace: &'a str,
    tool: &'a str,
    total: CountsReport,
    buckets: Vec<CountsReport>,
    unknown: u64,
    oldest_unknown_seconds: Option<f64>,
}

#[derive(Serialize)]
struct CountsReport {
    calls: u64,
    ran: u64,
    resent: u64,
    replayed: u64,
    held: u64,
    conflicts: u64,
    in_doubt: u64,
    in_flight: u64,
    barred: u64,
    succeeded_twice: u64,
    duplicate_rate: f64,
}

impl<'a> Report<'a> {
    fn of(stats: &'a idem::Stats, namespace: Option<&'a str>, exceeded: &'a [String]) -> Self {
        let tools = stats.tools.iter().map(|tool| ToolReport {
            namespace: &tool.namespace,
            tool: &tool.tool,
            total: CountsReport::of(&tool.total),
            buckets: tool.buckets.iter().map(CountsReport::of).collect(),
            unknown: tool.unknown,
            oldest_unknown_seconds: tool.oldest_unknown.map(|age| age.as_secs_f64()),
        });
        Self {
            namespace,
            since: stats.since.to_string(),
            until: stats.now.to_string(),
            bucket_seconds: stats.bucket.as_secs_f64(),
            tools: tools.collect(),
            exceeded,
        }
    }
}

impl CountsReport {
    fn of(counts: &Counts) -> Self {
        let Counts { ran, resent, replayed, held, conflicts, succeeded_twice, .. } = *counts;
        let Counts { in_doubt, in_flight, barred, .. } = *counts;
        let (calls, duplicate_rate) = (counts.calls(), counts.duplicate_rate());
        Self {
            calls,
            ran,
            resent,
            replayed,
            held,
            conflicts,
            in_doubt,
            in_flight,
            barred,
            succeeded_twice,
            duplicate_rate,
        }
    }
}
