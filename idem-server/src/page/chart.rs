//! Lays out duplicates over time as stacked bars.
//!
//! Across is in percent and down is in pixels, so the chart fits any width and its text never shrinks.

use std::cmp::Reverse;
use std::time::Duration;

use idem_core::report::words;
use idem_core::{Counts, Stats, ToolStats};

use super::refusal::Refusal;
use super::text::{link, show, time};

const HEIGHT: f64 = 160.0;
const GRID_LINES: u64 = 4;

/// How many tools get a colour of their own. The rest share the next one.
const COLOURS: usize = 5;
const LISTED_TOOLS: usize = 50;

pub(super) struct Period {
    pub name: &'static str,
    pub label: &'static str,
    pub span: Duration,
    pub buckets: usize,
    ticks: u32,
}

pub(super) static PERIODS: [Period; 4] = [
    Period { name: "1h", label: "hour", span: Duration::from_hours(1), buckets: 30, ticks: 4 },
    Period {
        name: "24h",
        label: "24 hours",
        span: Duration::from_hours(24),
        buckets: 24,
        ticks: 4,
    },
    Period { name: "7d", label: "7 days", span: Duration::from_hours(168), buckets: 28, ticks: 7 },
    Period {
        name: "30d",
        label: "30 days",
        span: Duration::from_hours(720),
        buckets: 30,
        ticks: 5,
    },
];

impl Period {
    pub fn named(name: &str) -> Result<&'static Self, Refusal> {
        let found = PERIODS.iter().find(|period| period.name == name);
        found.ok_or_else(|| Refusal::invalid("The period is one of 1h, 24h, 7d and 30d."))
    }
}

pub(super) struct Chart {
    pub height: f64,
    pub bucket: String,
    pub bar_width: f64,
    pub bars: Vec<Bar>,
    pub counts: Vec<Tick>,
    pub times: Vec<Tick>,
    /// The names of the colours, in order.
    pub legend: Vec<String>,
    pub tools: Vec<Tool>,
    pub unlisted_tools: usize,
}

pub(super) struct Bar {
    pub x: f64,
    pub y: f64,
    pub height: f64,
    pub colour: usize,
    pub title: String,
}

pub(super) struct Tick {
    pub at: f64,
    pub label: String,
}

pub(super) struct Tool {
    pub name: String,
    pub href: String,
    pub total: Counts,
    pub rate: String,
}

/// One colour: a name, and its duplicates in each bucket.
type Series = (String, Vec<u64>);

impl Chart {
    pub fn of(mut stats: Stats, period: &Period) -> Self {
        stats.tools.sort_by_key(|tool| Reverse(tool.total.duplicates()));
        let series = series(&stats.tools, period.buckets);
        let peaks = (0..period.buckets).map(|at| sum(series.iter().map(|(_, counts)| counts[at])));
        let step = round_step(peaks.max().unwrap_or_default());
        let scale = HEIGHT / (step as f64 * GRID_LINES as f64);
        let slot = 100.0 / period.buckets as f64;

        let mut bars = Vec::new();
        for at in 0..period.buckets {
            let start = time(stats.since.millis() + (stats.bucket * at as u32).as_millis() as i64);
            let mut y = HEIGHT;
            for (colour, (name, counts)) in series.iter().enumerate() {
                if counts[at] > 0 {
                    let height = counts[at] as f64 * scale;
                    y -= height;
                    let duplicates = words::count(counts[at], "duplicate");
                    let title = format!("{name}: {duplicates}, from {start}");
                    bars.push(Bar { x: slot * (at as f64 + 0.1), y, height, colour, title });
                }
            }
        }
        let count = |line: u64| {
            let count = step.saturating_mul(line);
            Tick { at: HEIGHT - count as f64 * scale, label: count.to_string() }
        };
        // A tool that succeeded twice is listed however quiet it is.
        stats.tools.sort_by_key(|tool| tool.total.succeeded_twice == 0);
        Self {
            height: HEIGHT,
            bucket: words::duration(period.span / period.buckets as u32),
            bar_width: slot * 0.8,
            bars,
            counts: (0..=GRID_LINES).map(count).collect(),
            times: (0..=period.ticks).map(|tick| time_tick(period, tick)).collect(),
            legend: series.into_iter().map(|(name, _)| name).collect(),
            tools: stats.tools.iter().take(LISTED_TOOLS).map(Tool::of).collect(),
            unlisted_tools: stats.tools.len().saturating_sub(LISTED_TOOLS),
        }
    }
}

impl Tool {
    fn of(stats: &ToolStats) -> Self {
        Self {
            name: show(&stats.tool),
            href: link("/ui/search", &[("tool", &stats.tool)]),
            total: stats.total,
            rate: format!("{:.1}%", stats.total.duplicate_rate() * 100.0),
        }
    }
}

/// `tools` has those with the most duplicates first.
fn series(tools: &[ToolStats], buckets: usize) -> Vec<Series> {
    let tools = &tools[..tools.partition_point(|tool| tool.total.duplicates() > 0)];
    let (own, rest) = tools.split_at(tools.len().min(COLOURS));
    let add_up = |tools: &[ToolStats]| {
        (0..buckets).map(|at| sum(tools.iter().map(|tool| tool.buckets[at].duplicates()))).collect()
    };
    let rest =
        (!rest.is_empty()).then(|| (words::count(rest.len() as u64, "other tool"), add_up(rest)));
    own.chunks(1).map(|tool| (show(&tool[0].tool), add_up(tool))).chain(rest).collect()
}

fn sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

/// The least of 1, 2, 5, 10, 20 and so on that lets the grid reach `peak`.
fn round_step(peak: u64) -> u64 {
    let least = peak.div_ceil(GRID_LINES).max(1);
    let power = 10_u64.pow(least.ilog10());
    [1, 2, 5].map(|n| n * power).into_iter().find(|step| *step >= least).unwrap_or(10 * power)
}

fn time_tick(period: &Period, tick: u32) -> Tick {
    let ago = period.span / period.ticks * (period.ticks - tick);
    let label =
        if ago.is_zero() { "now".to_owned() } else { format!("−{}", words::duration(ago)) };
    Tick { at: 100.0 * f64::from(tick) / f64::from(period.ticks), label }
}
