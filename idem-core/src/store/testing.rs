//! Tools for testing stores, and code that uses a ledger. Behind the `testing` feature.

mod gate;
mod link;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use super::conformance::conformance;
use crate::base::{Clock, SystemClock, Timestamp};
pub use gate::{Gate, Stop, gate};
pub use link::Link;

/// A clock that stands still until a test moves it. Clones share the time.
#[derive(Clone, Debug)]
pub struct TestClock(Arc<Mutex<Timestamp>>);

impl TestClock {
    /// A clock stopped at the present moment.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(SystemClock.now())))
    }

    /// Moves it forwards.
    pub fn advance(&self, span: Duration) {
        let mut now = self.0.lock();
        *now = now.plus(span);
    }

    /// Moves it backwards.
    pub fn rewind(&self, span: Duration) {
        let mut now = self.0.lock();
        *now = Timestamp::from(now.millis() - Timestamp::from(0).plus(span).millis());
    }
}

impl Default for TestClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for TestClock {
    fn now(&self) -> Timestamp {
        *self.0.lock()
    }
}
