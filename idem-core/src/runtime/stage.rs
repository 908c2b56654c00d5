//! A step as its calls share it while they run side by side.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::model::Key;
use crate::protocol::{Attempt, Seat, Shown, Sibling, Step};

/// How many of a step's calls ask the store at a time. Each reads the records of those beside it.
const ASKING_AT_ONCE: usize = 16;

pub(crate) struct Stage {
    /// Locked before `attempt`.
    step: Mutex<Step>,
    attempt: Arc<Mutex<Attempt>>,
    pub(super) asking: Arc<Semaphore>,
    /// Scopes that were made and not yet polled. Their calls may be about to derive keys.
    expected: AtomicUsize,
    /// Set if the step is one request to a relay.
    company: OnceLock<Company>,
}

/// A request's calls, and those of the requests that were outstanding while it was.
#[derive(Default)]
struct Company {
    own: Arc<Request>,
    others: Mutex<Vec<Arc<Request>>>,
}

#[derive(Default)]
struct Request {
    calls: Mutex<Vec<(String, Sibling)>>,
    is_cancelled: AtomicBool,
}

impl Stage {
    pub(crate) fn new(step: Step, attempt: Arc<Mutex<Attempt>>) -> Self {
        let asking = Arc::new(Semaphore::new(ASKING_AT_ONCE));
        let (expected, company) = Default::default();
        Self { step: Mutex::new(step), attempt, asking, expected, company }
    }

    /// The step, brought up to date with what the host has released and what other requests ask.
    pub(crate) fn with<R>(&self, edit: impl FnOnce(&mut Step) -> R) -> R {
        let mut company = Vec::new();
        if let Some(Company { others, .. }) = self.company.get() {
            for other in others.lock().iter().filter(|it| !it.is_cancelled.load(Ordering::SeqCst)) {
                company.extend_from_slice(&other.calls.lock());
            }
        }
        let mut step = self.step.lock();
        step.refresh(&self.attempt.lock(), company);
        edit(&mut step)
    }

    /// See [`Step::seat`].
    pub(crate) fn seat(
        &self,
        key: &Key,
        call_id: Option<&str>,
        again: Option<&str>,
        within: [&str; 2],
    ) -> Option<Seat> {
        let (seat, sibling) = self.step.lock().seat(key, call_id, again, within)?;
        self.company.get().inspect(|it| it.own.calls.lock().push((key.tool.clone(), sibling)));
        Some(seat)
    }

    pub(crate) fn acknowledge(&self) -> Vec<(String, Shown)> {
        self.step.lock().acknowledge(&mut self.attempt.lock())
    }

    /// Makes this a request to a relay, whose calls count as one response's with those of `others`.
    pub(crate) fn relay<'a>(&self, others: impl Iterator<Item = &'a Self>) {
        let ours = self.company.get_or_init(Company::default);
        for theirs in others.filter_map(|other| other.company.get()) {
            theirs.others.lock().push(Arc::clone(&ours.own));
            ours.others.lock().push(Arc::clone(&theirs.own));
        }
    }

    pub(crate) fn is_relayed(&self) -> bool {
        self.company.get().is_some()
    }

    /// Its client has given up, so its calls stand for nothing in other requests.
    pub(crate) fn cancel(&self) {
        self.company.get().inspect(|it| it.own.is_cancelled.store(true, Ordering::SeqCst));
    }

    pub(crate) fn expect(self: &Arc<Self>) -> Expected {
        self.expected.fetch_add(1, Ordering::SeqCst);
        Expected(Arc::clone(self))
    }

    pub(super) fn expects_calls(&self) -> bool {
        self.expected.load(Ordering::SeqCst) > 0
    }
}

/// Counts a scope that has not started, until it is dropped.
pub(crate) struct Expected(Arc<Stage>);

impl Drop for Expected {
    fn drop(&mut self) {
        self.0.expected.fetch_sub(1, Ordering::SeqCst);
    }
}
