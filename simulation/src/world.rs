//! What one episode's parties share: chance, time, the store, the provider and the verdict.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use idem_core::store::{Clock, Command, MemoryStore, Store};
use idem_core::{KeyId, Ledger, Observer, Options, Query, Receipt, Record, Timestamp};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::fault::Fault;
use crate::oracle::Oracle;
use crate::provider::Provider;
use crate::sabotage::Sabotage;
use crate::task::Charge;

pub const LEASE: Duration = Duration::from_secs(10);
pub const SETTLE: Duration = Duration::from_secs(30);

pub type Tally = BTreeMap<&'static str, u64>;

#[derive(Clone, Copy)]
pub enum Weather {
    Storm,
    Assumed,
    /// The same, but every crash is retried under a new turn id.
    NewTurns,
}

pub struct World {
    random: Mutex<fastrand::Rng>,
    /// Each fault has its own dice, so that what one party does leaves another's luck alone.
    dice: Mutex<Vec<fastrand::Rng>>,
    weather: Weather,
    /// Scales a storm's chances, so that some are mild and some are wild.
    severity: f64,
    is_faulty: AtomicBool,
    pub clock: SimulatedClock,
    pub store: Arc<MemoryStore>,
    /// A way to the store that no fault touches.
    pub operator: Ledger,
    pub provider: Mutex<Provider>,
    pub oracle: Mutex<Oracle>,
    /// The key of the first call of each order that is repeated, once some attempt has been told it.
    pub first_calls: Mutex<BTreeMap<Charge, KeyId>>,
    pub sabotage: Option<Sabotage>,
    pub tally: Arc<Mutex<Tally>>,
    pub broken: Mutex<Vec<String>>,
    is_tracing: bool,
}

#[derive(Clone)]
pub struct SimulatedClock {
    started: Instant,
    jumped_millis: Arc<AtomicI64>,
}

impl Clock for SimulatedClock {
    fn now(&self) -> Timestamp {
        let elapsed = self.started.elapsed().as_millis() as i64;
        (1_800_000_000_000 + elapsed + self.jumped_millis.load(Relaxed)).into()
    }
}

impl SimulatedClock {
    pub fn jump(&self, hours: i64) {
        self.jumped_millis.fetch_add(hours * 3_600_000, Relaxed);
    }
}

/// Counts the outcomes that calls end with.
struct Outcomes(Arc<Mutex<Tally>>);

impl Observer for Outcomes {
    fn receipt(&self, receipt: &Receipt) {
        *self.0.lock().entry(receipt.outcome.as_str()).or_default() += 1;
    }
}

pub fn ledger_on(store: impl Store, tally: &Arc<Mutex<Tally>>) -> Ledger {
    let options = Options::new().lease(LEASE).settle(SETTLE).sweep_every(None).gauges_every(None);
    let options = options.observer(Outcomes(Arc::clone(tally)));
    Ledger::new(store, options.runtime(tokio::runtime::Handle::current())).unwrap()
}

impl World {
    pub fn new(seed: u64, weather: Weather, sabotage: Option<Sabotage>) -> Arc<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let clock = SimulatedClock { started: Instant::now(), jumped_millis: Arc::default() };
        let store = Arc::new(MemoryStore::with_clock(clock.clone()));
        let tally = Arc::default();
        Arc::new(Self {
            severity: 0.25 + 1.75 * random.f64(),
            dice: Mutex::new(Fault::ALL.iter().map(|_| random.fork()).collect()),
            weather,
            random: Mutex::new(random),
            is_faulty: AtomicBool::new(true),
            operator: ledger_on(Arc::clone(&store), &tally),
            clock,
            store,
            provider: Mutex::default(),
            oracle: Mutex::default(),
            first_calls: Mutex::default(),
            sabotage,
            tally,
            broken: Mutex::default(),
            is_tracing: std::env::var_os("IDEM_TRACE").is_some(),
        })
    }

    pub fn pick(&self, range: Range<u64>) -> u64 {
        self.random.lock().u64(range)
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        self.random.lock().shuffle(items);
    }

    pub async fn pause(&self, millis: Range<u64>) {
        tokio::time::sleep(Duration::from_millis(self.pick(millis))).await;
    }

    pub async fn records(&self) -> Vec<Arc<Record>> {
        let mut all = Query::default();
        all.limit = Some(1000);
        self.operator.records(all).await.unwrap().items
    }

    /// Whether `fault` strikes now.
    pub fn strikes(&self, fault: Fault) -> bool {
        let chance = match self.weather {
            Weather::Storm => fault.storm_chance() * self.severity,
            Weather::NewTurns if matches!(fault, Fault::NewTurnAfterCrash) => 1.0,
            Weather::Assumed | Weather::NewTurns => fault.assumed_chance(),
        };
        let strikes = self.is_faulty() && self.dice.lock()[fault as usize].f64() < chance;
        if strikes {
            self.count(fault.name());
        }
        strikes
    }

    pub fn is_faulty(&self) -> bool {
        self.is_faulty.load(Relaxed)
    }

    pub fn calm(&self) {
        self.is_faulty.store(false, Relaxed);
    }

    pub fn count(&self, what: &'static str) {
        *self.tally.lock().entry(what).or_default() += 1;
        self.trace(format_args!("{what}"));
    }

    pub fn trace(&self, line: std::fmt::Arguments<'_>) {
        if self.is_tracing {
            println!("{:>9.3} {line}", self.clock.started.elapsed().as_secs_f64());
        }
    }

    /// With `IDEM_TRACE=store`, tells each command and the records that it leaves.
    pub async fn trace_store(&self, command: &Command) {
        if self.is_tracing && std::env::var("IDEM_TRACE").is_ok_and(|it| it == "store") {
            self.trace(format_args!("applied {}", json!(command)));
            self.records()
                .await
                .iter()
                .for_each(|it| self.trace(format_args!("has {}", json!(it))));
        }
    }

    pub fn require(&self, holds: bool, promise: impl FnOnce() -> String) {
        if !holds {
            let promise = promise();
            self.trace(format_args!("BROKEN: {promise}"));
            self.broken.lock().push(promise);
        }
    }
}
