//! Prometheus metrics, with a registry for each namespace so that no tenant sees another's.
//!
//! Calls are counted from the history and not by the core's own metrics, which know no namespace
//! and miss the calls of `idem-remote`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use idem_core::{Error, HistoryQuery, Ledger, Query, State, Timestamp};
use metrics::{counter, gauge, histogram, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

/// A tenant can make up tool names as it goes, and every one would be a series for ever.
const MAX_TOOLS: usize = 500;

/// In seconds, up to the longest wait.
const BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 10.0, 60.0];

/// A histogram's samples pile up until they are summed, and nobody may be scraping.
const MAX_SAMPLES: u32 = 1024;

pub(crate) struct Meters {
    started: Timestamp,
    by_namespace: Mutex<HashMap<String, Arc<Meter>>>,
}

impl Meters {
    pub(crate) fn new() -> Self {
        Self { started: SystemTime::now().into(), by_namespace: Mutex::default() }
    }

    pub(crate) fn of(&self, namespace: &str) -> Arc<Meter> {
        let mut meters = self.by_namespace.lock();
        let meter = meters.entry(namespace.to_owned());
        Arc::clone(meter.or_insert_with(|| Arc::new(Meter::new(namespace, self.started))))
    }
}

/// One namespace's metrics.
pub(crate) struct Meter {
    recorder: PrometheusRecorder,
    samples: AtomicU32,
    counted: tokio::sync::Mutex<Counted>,
}

/// How far the history has been counted.
struct Counted {
    rest: HistoryQuery,
    tools: HashSet<String>,
}

impl Meter {
    fn new(namespace: &str, since: Timestamp) -> Self {
        let mut rest = HistoryQuery::default();
        (rest.since, rest.limit) = (Some(since), Some(usize::MAX));
        let builder = PrometheusBuilder::new().set_buckets(&BUCKETS).unwrap_or_default();
        let builder = builder.add_global_label("idem_namespace", namespace);
        let counted = Counted { rest, tools: HashSet::new() }.into();
        Self { recorder: builder.build_recorder(), samples: AtomicU32::new(0), counted }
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
        let mut counted = self.counted.lock().await;
        self.count_events(ledger, &mut counted).await?;
        self.count_unknown(ledger).await?;
        Ok(self.recorder.handle().render())
    }

    async fn count_events(&self, ledger: &Ledger, counted: &mut Counted) -> Result<(), Error> {
        loop {
            let page = ledger.entries(counted.rest.clone()).await?;
            for entry in page.items {
                if counted.tools.len() < MAX_TOOLS {
                    counted.tools.insert(entry.tool.clone());
                }
                let tool = counted.tools.get(&entry.tool).map_or("(other)", String::as_str);
                let labels = [("tool", tool.to_owned()), ("event", entry.event.to_string())];
                with_local_recorder(&self.recorder, || counter!("idem_events_total", &labels))
                    .increment(entry.count);
            }
            counted.rest.cursor = page.cursor;
            if !page.more {
                return Ok(());
            }
        }
    }

    async fn count_unknown(&self, ledger: &Ledger) -> Result<(), Error> {
        let mut query = Query::default();
        // A call that is being sent again is pending, and still in doubt.
        (query.states, query.limit) = (vec![State::Unknown, State::Pending], Some(usize::MAX));
        query.outlines = true;
        let (mut unknown, mut oldest) = (0.0, Duration::ZERO);
        loop {
            let page = ledger.records(query.clone()).await?;
            for unknown_since in page.items.iter().filter_map(|record| record.unknown_since()) {
                unknown += 1.0;
                oldest = oldest.max(page.now.since(unknown_since).unwrap_or_default());
            }
            if !page.more {
                break;
            }
            query.cursor = page.cursor;
        }
        with_local_recorder(&self.recorder, || {
            gauge!("idem_unknown_records").set(unknown);
            gauge!("idem_oldest_unknown_seconds").set(oldest);
        });
        Ok(())
    }
}
