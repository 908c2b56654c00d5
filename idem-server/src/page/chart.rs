//! Lays out duplicates over time as stacked bars.
//!
//! Across is in percent and down is in pixels, so the chart fits any width and its text never shrinks.

use std::cmp::Reverse;
use std::time::Duration;

use idem_core::report::words;
use idem_core::{Counts, Error, Ledger, Timestamp, ToolStats};

use super::address::link;
use super::refusal::Refusal;
use super::text::{show, time};

const HEIGHT: f64 = 160.0;
const GRID_LINES: u64 = 4;

/// How many tools get a colour of their own. The rest share the next one.
const COLOURS: usize = 5;
const LISTED_TOOLS: usize = 50;

pub(super) struct Period {
    pub name: &'static str,
    pub label: &'static str,
    bucket: Duration,
    buckets: usize,
    /// How many buckets lie between two marks on the axis.
    ticks_every: usize,
}

pub(super) static PERIODS: [Period; 4] = [
    Period::new(["1h", "hour"], Duration::from_mins(2), 30, 10),
    Period::new(["24h", "24 hours"], Duration::from_hours(1), 24, 6),
    Period::new(["7d", "7 days"], Duration::from_hours(6), 28, 7),
    Period::new(["30d", "30 days"], Duration::from_hours(24), 30, 6),
];

impl Period {
    const fn new(
        [name, label]: [&'static str; 2],
        bucket: Duration,
        buckets: usize,
        ticks_every: usize,
    ) -> Self {
        Self { name, label, bucket, buckets, ticks_every }
    }

    /// When the bucket numbered `at` starts. They start at round times, and the last has `now` in it.
    fn start(&self, at: usize, now: Timestamp) -> Timestamp {
        let before_last = self.buckets as i64 - 1 - at as i64;
        (now.rounded_down(self.bucket).millis() - before_last * self.bucket.as_millis() as i64)
            .into()
    }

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
    pub times: Vec<Moment>,
    /// When the tallest bar is, in words.
    pub peak: String,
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

pub(super) struct Moment {
    pub at: f64,
    pub day: String,
    pub time: String,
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
    pub async fn read(ledger: &Ledger, period: &Period, now: Timestamp) -> Result<Self, Error> {
        let tools = ledger.stats_in(period.start(0, now), period.bucket, period.buckets).await?;
        Ok(Self::of(tools, period, now))
    }

    fn of(mut tools: Vec<ToolStats>, period: &Period, now: Timestamp) -> Self {
        tools.sort_by_key(|tool| Reverse(tool.total.duplicates()));
        let series = series(&tools, period.buckets);
        let heights = (0..period.buckets).map(|at| (sum(series.iter().map(|(_, it)| it[at])), at));
        let (peak, peak_at) = heights.max().unwrap_or_default();
        let step = round_step(peak);
        let scale = HEIGHT / (step as f64 * GRID_LINES as f64);
        let slot = 100.0 / period.buckets as f64;

        let mut bars = Vec::new();
        for at in 0..period.buckets {
            let start = time(period.start(at, now));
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
        let moment = |at| {
            let text = time(period.start(at, now));
            Moment {
                at: slot * at as f64,
                day: text[5..10].to_owned(),
                time: text[11..16].to_owned(),
            }
        };
        // A tool that succeeded twice is listed however quiet it is.
        tools.sort_by_key(|tool| tool.total.succeeded_twice == 0);
        Self {
            height: HEIGHT,
            bucket: words::duration(period.bucket),
            bar_width: slot * 0.8,
            bars,
            counts: (0..=GRID_LINES).map(count).collect(),
            times: (0..=period.buckets).step_by(period.ticks_every).map(moment).collect(),
            peak: format!(
                "{peak}, in the {} from {}",
                words::duration(period.bucket),
                time(period.start(peak_at, now))
            ),
            legend: series.into_iter().map(|(name, _)| name).collect(),
            tools: tools.iter().take(LISTED_TOOLS).map(Tool::of).collect(),
            unlisted_tools: tools.len().saturating_sub(LISTED_TOOLS),
        }
    }
}

impl Tool {
    fn of(stats: &ToolStats) -> Self {
        Self {
            name: show(&stats.tool),
            href: link("ui/search", &[("tool", stats.tool.trim_end_matches("/*"))]),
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
