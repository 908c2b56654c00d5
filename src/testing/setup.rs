//! What a world is made of, where the defaults do not suit.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use idem_core::Options;
use idem_core::store::{MemoryStore, Store};

use super::script::Script;
use super::{TestClock, World};

/// Past the default lease, then `settle`, then the retry window.
const PAUSES: [Duration; 4] = [
    Duration::from_secs(30),
    Duration::from_mins(5),
    Duration::from_hours(1),
    Duration::from_hours(6),
];

/// Settings for a [`World`], or for each world of an exploration.
#[derive(Clone)]
#[must_use]
pub struct Setup {
    pub(super) options: Options,
    pub(super) store: Arc<dyn Fn(TestClock) -> Arc<dyn Store> + Send + Sync>,
    pub(super) pauses: Vec<Duration>,
    pub(super) faults_per_run: usize,
    pub(super) only: Option<Vec<String>>,
}

impl Setup {
    /// The default [`Options`], a store in memory, and one fault in each run.
    pub fn new() -> Self {
        Self {
            options: Options::new(),
            store: Arc::new(|clock| Arc::new(MemoryStore::with_clock(clock))),
            pauses: PAUSES.to_vec(),
            faults_per_run: 1,
            only: None,
        }
    }

    /// The settings of each process's ledger.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Makes each world's store. It must be empty, and read the clock that it is given.
    pub fn store<S: Store>(self, open: impl Fn(TestClock) -> S + Send + Sync + 'static) -> Self {
        Self { store: Arc::new(move |clock| Arc::new(open(clock))), ..self }
    }

    /// The pause before each retry of [`World::deliver`]: 30 seconds, 5 minutes, an hour and
    /// 6 hours unless set.
    pub fn retry_after(self, pauses: impl IntoIterator<Item = Duration>) -> Self {
        Self { pauses: pauses.into_iter().collect(), ..self }
    }

    /// The most faults in one run of an exploration. With 2, each fault's recovery meets every
    /// fault in its turn, which about squares the number of runs.
    ///
    /// # Panics
    ///
    /// On 0, which would explore nothing.
    pub fn faults_per_run(self, faults: usize) -> Self {
        assert!(faults > 0, "an exploration needs at least one fault in a run");
        Self { faults_per_run: faults, ..self }
    }

    /// Makes one run, with these faults. A failed exploration prints what to pass.
    pub fn only(self, faults: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { only: Some(faults.into_iter().map(Into::into).collect()), ..self }
    }

    /// A world for a test that chooses its own faults.
    pub fn world(&self) -> World {
        World::start(self, Script::planning(self.only.clone().unwrap_or_default()))
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("options", &self.options).finish_non_exhaustive()
    }
}
