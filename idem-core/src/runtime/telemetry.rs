//! Metrics, through the `metrics` facade. `docs/production.md` lists them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Weak;
use std::time::Duration;

use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use parking_lot::{Mutex, RwLock};

use super::Engine;
use crate::base::Token;
use crate::model::{Outcome, State, StoreError, StoreErrorKind, Warning};
use crate::store::{Query, Store};

const CALLS: &str = "idem_calls_total";
const DURATION: &str = "idem_call_duration_seconds";
const WARNINGS: &str = "idem_warnings_total";
const UNKNOWN_RECORDS: &str = "idem_unknown_records";
const OLDEST_UNKNOWN: &str = "idem_oldest_unknown_seconds";

/// A host can make up tool names as it goes, and every one would be a series for ever.
const MAX_TOOLS: usize = 500;

/// Long enough for a recorder that is installed just after the ledger is opened.
const FIRST_REFRESH: Duration = Duration::from_secs(1);

static TOOLS: RwLock<BTreeSet<&'static str>> = RwLock::new(BTreeSet::new());

/// The latest reading of each open ledger. The gauges are the process's, so they show them all.
static READINGS: Mutex<BTreeMap<Token, Reading>> = Mutex::new(BTreeMap::new());

/// A value of the `tool` label, of which a process has a bounded number.
#[derive(Clone, Copy)]
pub(crate) struct ToolLabel(&'static str);

impl ToolLabel {
    /// For a call that was refused before its tool was known.
    pub(crate) const UNKNOWN: Self = Self("(unknown)");
    const OTHER: Self = Self("(other)");

    pub(crate) fn of(tool: &str) -> Self {
        if let Some(known) = TOOLS.read().get(tool) {
            return Self(known);
        }
        let mut tools = TOOLS.write();
        if tools.len() < MAX_TOOLS && !tools.contains(tool) {
            tools.insert(tool.to_owned().leak());
        }
        tools.get(tool).map_or(Self::OTHER, |known| Self(known))
    }

    /// One label for all of a tool's parts, whose own labels may be made from its arguments.
    pub(crate) fn parts(self) -> Self {
        if self.0.ends_with("/*") { self } else { Self::of(&format!("{}/*", self.0)) }
    }

    pub(crate) fn count(self, outcome: Outcome, elapsed: Duration) {
        counter!(CALLS, "tool" => self.0, "outcome" => outcome.as_str()).increment(1);
        histogram!(DURATION, "tool" => self.0, "outcome" => outcome.as_str()).record(elapsed);
    }

    /// Counts a call that was refused before it had a key.
    pub(crate) fn count_refusal(self) {
        self.count(Outcome::Refused, Duration::ZERO);
    }
}

pub(crate) fn count_warning(warning: &Warning) {
    let kind = match warning {
        Warning::NotRecorded { .. } => "not_recorded",
        Warning::ResultNotStored { .. } => "result_not_stored",
        Warning::Duplicate { .. } => "duplicate",
        Warning::Unacknowledged { .. } => "unacknowledged",
        Warning::Damaged { .. } => "damaged",
        Warning::Background { .. } => "background",
    };
    counter!(WARNINGS, "kind" => kind).increment(1);
}

/// Introduces the metrics to whichever recorder is installed by now.
pub(crate) fn describe() {
    describe_counter!(CALLS, "Guarded calls, by how they ended.");
    describe_histogram!(DURATION, Unit::Seconds, "How long calls took, with waits and the tool.");
    describe_counter!(WARNINGS, "Trouble that no caller was told of.");
    describe_gauge!(UNKNOWN_RECORDS, "Records whose calls may or may not have taken effect.");
    describe_gauge!(OLDEST_UNKNOWN, Unit::Seconds, "How long the oldest has been unknown.");
    // Prometheus sees no increase in a series that starts at one.
    counter!(WARNINGS, "kind" => "duplicate").increment(0);
}

#[derive(Clone, Copy, Default)]
struct Reading {
    in_doubt: u32,
    oldest: Duration,
}

impl Reading {
    fn plus(self, other: Self) -> Self {
        let in_doubt = self.in_doubt.saturating_add(other.in_doubt);
        Self { in_doubt, oldest: self.oldest.max(other.oldest) }
    }
}

/// One ledger's share of the gauges, until it is dropped.
struct Share(Token);

impl Share {
    fn set(&self, reading: Option<Reading>) {
        let mut readings = READINGS.lock();
        let earlier = readings.remove(&self.0);
        readings.extend(reading.map(|reading| (self.0, reading)));
        // A ledger that was never read must not report that all is well.
        if earlier.or(reading).is_some() {
            let total = readings.values().copied().fold(Reading::default(), Reading::plus);
            gauge!(UNKNOWN_RECORDS).set(total.in_doubt);
            gauge!(OLDEST_UNKNOWN).set(total.oldest);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(None);
    }
}

pub(crate) async fn refresh_gauges_while_open(engine: Weak<Engine>, period: Duration) {
    let share = Share(Token::random());
    tokio::time::sleep(FIRST_REFRESH.min(period)).await;
    while let Some(reading) = read_doubt(&engine).await.transpose() {
        describe();
        match (reading, engine.upgrade()) {
            (Ok(reading), _) => share.set(Some(reading)),
            // A tenant of a hosted ledger may not see the others.
            (Err(error), _) if error.kind() == StoreErrorKind::Denied => return,
            (Err(error), Some(engine)) => {
                engine.warn(&Warning::Background { task: "counting the calls in doubt", error });
            }
            (Err(_), None) => return,
        }
        tokio::time::sleep(period).await;
    }
}

/// `None` once the ledger is closed, which a slow page does not hold up.
async fn read_doubt(engine: &Weak<Engine>) -> Result<Option<Reading>, StoreError> {
    // A call that is being sent again is pending, and still in doubt.
    let states = vec![State::Unknown, State::Pending];
    let mut query =
        Query { states, all_namespaces: true, limit: Some(usize::MAX), ..Query::default() };
    query.outlines = true;
    let mut reading = Reading::default();
    loop {
        let Some(page) = engine.upgrade().map(|engine| engine.store.records(query.clone())) else {
            return Ok(None);
        };
        let page = page.await?;
        for unknown_since in page.items.iter().filter_map(|record| record.unknown_since()) {
            let oldest = page.now.since(unknown_since).unwrap_or_default();
            reading = reading.plus(Reading { in_doubt: 1, oldest });
        }
        if !page.more {
            return Ok(Some(reading));
        }
        query.cursor = page.cursor;
        // Leases are renewed on this thread.
        tokio::task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tools_past_the_limit_share_a_label_and_earlier_ones_keep_theirs() {
        let label = |number| ToolLabel::of(&format!("tool-{number}")).0;
        let labels: BTreeSet<_> = (0..2 * MAX_TOOLS).map(label).collect();
        assert!(labels.len() <= MAX_TOOLS + 1);
        assert_eq!((label(0), label(MAX_TOOLS)), ("tool-0", "(other)"));
    }
}
