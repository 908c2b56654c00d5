//! Prometheus metrics, with a registry for each namespace so that no tenant sees another's.
//!
//! Calls are counted by the ledger and not by the core's own metrics, which know no namespace
//! and miss the calls of `idem-remote`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use idem_core::store::Grain;
use idem_core::{Error, Event, Ledger, Query, State};
use metrics::{counter, gauge, histogram, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

/// A tenant can make up tool names as it goes, and every one would be a series for ever.
const MAX_TOOLS: usize = 500;

/// In seconds, up to the longest wait.
const BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0, 60.0];

/// A histogram's samples pile up until they are summed, and nobody may be scraping.
const MAX_SAMPLES: u32 = 1024;

#[derive(Default)]
pub(crate) struct Meters(Mutex<HashMap<String, Arc<Meter>>>);

impl Meters {
    pub(crate) fn of(&self, namespace: &str) -> Arc<Meter> {
        let mut meters = self.0.lock();
        let meter = meters.entry(namespace.to_owned());
        Arc::clone(meter.or_insert_with(|| Arc::new(Meter::new(namespace))))
    }
}

/// One namespace's metrics.
pub(crate) struct Meter {
    recorder: PrometheusRecorder,
    samples: AtomicU32,
    /// Those that have series of their own.
    tools: tokio::sync::Mutex<HashSet<String>>,
}

impl Meter {
    fn new(namespace: &str) -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&BUCKETS).unwrap_or_default();
        let recorder = builder.add_global_label("idem_namespace", namespace).build_recorder();
        Self { recorder, samples: AtomicU32::new(0), tools: Default::default() }
    }

    pub(crate) fn count_request(&self, route: &str, status: StatusCode, took: Duration) {
        let labels = [("route", route.to_owned()), ("status", status.as_str().to_owned())];
        with_local_recorder(&self.recorder, || {
            counter!("idem_server_requests_total", &labels).increment(1);
            histogram!("idem_server_request_duration_seconds", "route" => route.to_owned())
                .record(took);
        });
        if self.samples.fetch_add(1, Ordering::Relaxed).is_multiple_of(MAX_SAMPLES) {
            self.recorder.handle().run_upkeep();
        }
    }

    pub(crate) async fn render(&self, ledger: &Ledger) -> Result<String, Error> {
        let mut tools = self.tools.lock().await;
        self.count_events(ledger, &mut tools).await?;
        self.count_unknown(ledger).await?;
        Ok(self.recorder.handle().render())
    }

    /// Since the ledger began, so that no restart resets a series and every server says the same.
    async fn count_events(
        &self,
        ledger: &Ledger,
        tools: &mut HashSet<String>,
    ) -> Result<(), Error> {
        let mut sums = BTreeMap::<_, u64>::new();
        for count in
            ledger.counts(0.into(), Grain::Day.length() * u32::from(u16::MAX), false).await?
        {
            if tools.len() < MAX_TOOLS {
                tools.insert(count.tool.clone());
            }
            let tool = if tools.contains(&count.tool) { count.tool } else { "(other)".to_owned() };
            // Prometheus sees no increase in a series that starts at one.
            sums.entry((tool.clone(), Event::Duplicate)).or_default();
            let sum = sums.entry((tool, count.event)).or_default();
            *sum = sum.saturating_add(count.count);
        }
        for ((tool, event), sum) in sums {
            let labels = [("tool", tool), ("event", event.to_string())];
            with_local_recorder(&self.recorder, || counter!("idem_events_total", &labels))
                .absolute(sum);
        }
        Ok(())
    }

    async fn count_unknown(&self, ledger: &Ledger) -> Result<(), Error> {
        let mut query = Query::default();
        // A call that is being sent again is pending, and still in doubt.
        (query.states, query.limit) = (vec![State::Unknown, State::Pending], Some(usize::MAX));
        query.outlines = true;
        let (mut unknown, mut oldest) = (0.0, Duration::ZERO);
        let mut pages = ledger.pages(query);
        while let Some(page) = pages.next().await? {
            for unknown_since in page.items.iter().filter_map(|record| record.unknown_since()) {
                unknown += 1.0;
                oldest = oldest.max(page.now.since(unknown_since).unwrap_or_default());
            }
        }

        with_local_recorder(&self.recorder, || {
            gauge!("idem_unknown_records").set(unknown);
            gauge!("idem_oldest_unknown_seconds").set(oldest);
        });
        Ok(())
    }
}
