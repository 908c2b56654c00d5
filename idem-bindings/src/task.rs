//! A future that stops to ask its host for things.

use std::any::Any;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::problem::{Problem, Result, parse};
use crate::shapes::{self, json};
use crate::{Ledger, Run, Scope, World};

const NEVER_STARTED: &str =
    r#"{"raised": {"class": "not_applied", "message": "it was cancelled before it started"}}"#;

/// What a task needs of its host.
#[derive(Serialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub(crate) enum Ask {
    Verify {
        tool: String,
    },
    Before,
    /// `first` has the arguments that must be as the first run had them, as JSON text.
    Run {
        first: BTreeMap<String, Option<String>>,
    },
    Compensate {
        index: usize,
    },
    /// A fault test's own code.
    Work,
}

/// The handles that go with a question.
#[derive(Clone, Default)]
pub(crate) struct Subject {
    pub(crate) scope: Option<Scope>,
    pub(crate) run: Option<Run>,
    pub(crate) world: Option<World>,
}

/// How a task ended.
#[derive(Serialize)]
#[serde(tag = "end", rename_all = "snake_case")]
pub(crate) enum End {
    /// With the value or the error that the host last gave.
    Own,
    /// With this JSON text.
    Value {
        value: String,
    },
    Error {
        error: Problem,
    },
    Cancelled,
    /// A fault test has killed its process.
    Died,
}

impl From<Result<String>> for End {
    fn from(result: Result<String>) -> Self {
        result.map_or_else(|error| Self::Error { error }, |value| Self::Value { value })
    }
}

#[derive(Serialize)]
pub(crate) struct Ending {
    #[serde(flatten)]
    pub(crate) end: End,
    pub(crate) receipt: Option<shapes::Receipt>,
    pub(crate) warnings: Vec<String>,
}

impl From<End> for Ending {
    fn from(end: End) -> Self {
        Self { end, receipt: None, warnings: Vec::new() }
    }
}

/// A task's line to its host.
#[derive(Clone, Default)]
pub(crate) struct Port(Arc<Mutex<Exchange>>);

#[derive(Default)]
struct Exchange {
    asked: Option<Ask>,
    subject: Subject,
    /// The host has taken the subject, and so may have started on it.
    is_taken: bool,
    answer: Option<String>,
}

impl Port {
    pub(crate) async fn ask<T: DeserializeOwned>(&self, ask: Ask, subject: Subject) -> Result<T> {
        let earlier = std::mem::replace(
            &mut *self.0.lock(),
            Exchange { asked: Some(ask), subject, ..Exchange::default() },
        );
        drop(earlier);
        // It needs no waker, since the host polls once it has answered.
        parse(&poll_fn(|_| self.0.lock().answer.take().map_or(Poll::Pending, Poll::Ready)).await)
    }
}

type Work = Pin<Box<dyn Future<Output = Ending> + Send>>;

/// Work that the host drives. Dropping it cancels it.
pub struct Task {
    work: Mutex<Option<Work>>,
    port: Port,
    waker: Mutex<Option<Waker>>,
}

impl Task {
    pub(crate) fn new<F>(start: impl FnOnce(Port) -> F) -> Self
    where
        F: Future<Output = Ending> + Send + 'static,
    {
        let port = Port::default();
        Self {
            work: Mutex::new(Some(Box::pin(start(port.clone())))),
            port,
            waker: Mutex::default(),
        }
    }

    /// The next question or the end, as JSON.
    pub fn poll(&self, waker: &Waker) -> Poll<String> {
        let mut work = self.work.lock();
        *self.waker.lock() = Some(waker.clone());
        self.advance(&mut work, waker)
    }

    fn advance(&self, work: &mut Option<Work>, waker: &Waker) -> Poll<String> {
        let Some(future) = work.as_mut() else {
            return Poll::Ready(json(&Ending::from(End::Cancelled)));
        };
        let ending = match catch_unwind(AssertUnwindSafe(|| {
            future.as_mut().poll(&mut Context::from_waker(waker))
        })) {
            Ok(Poll::Pending) => {
                return self
                    .port
                    .0
                    .lock()
                    .asked
                    .take()
                    .map_or(Poll::Pending, |ask| Poll::Ready(json(&ask)));
            }
            Ok(Poll::Ready(ending)) => ending,
            Err(panic) => unwound(&*panic).into(),
        };
        self.discard(work.take());
        Poll::Ready(json(&ending))
    }

    /// Answers the last question. Poll it next.
    pub fn answer(&self, json: String) {
        self.port.0.lock().answer = Some(json);
    }

    /// Stops it. A tool that was running is left in doubt.
    pub fn cancel(&self) {
        // First, so that a poll on another thread cannot reach the tool behind this check.
        let mut work = self.work.lock();
        let waiter = self.waker.lock().take();
        let is_answered = {
            let mut exchange = self.port.0.lock();
            if exchange.subject.scope.is_some() && !exchange.is_taken {
                exchange.answer = Some(NEVER_STARTED.to_owned());
            }
            exchange.answer.is_some()
        };
        // An outcome that is known must reach the ledger.
        if is_answered {
            let _ = self.advance(&mut work, Waker::noop());
        }
        self.discard(work.take());
        drop(work);
        waiter.into_iter().for_each(Waker::wake);
    }

    fn discard(&self, work: Option<Work>) {
        // The subject may hold this port. And in a fault test, a destructor can meet a death.
        let subject = std::mem::take(&mut *self.port.0.lock());
        let _ = catch_unwind(AssertUnwindSafe(|| drop((work, subject))));
    }

    fn subject<T>(&self, pick: impl FnOnce(&Subject) -> Option<T>) -> Result<T> {
        let mut exchange = self.port.0.lock();
        exchange.is_taken = true;
        pick(&exchange.subject).ok_or_else(|| Problem::invalid("the task has not asked for that"))
    }

    /// The scope in which to do what was asked.
    pub fn scope(&self) -> Result<Scope> {
        self.subject(|it| it.scope.clone())
    }

    /// That scope's ledger.
    pub fn ledger(&self) -> Result<Ledger> {
        self.subject(|it| it.scope.as_ref()?.ledger.clone())
    }

    /// The run to verify.
    pub fn run(&self) -> Result<Run> {
        self.subject(|it| it.run.clone())
    }

    /// The world in which to run a scenario.
    pub fn world(&self) -> Result<World> {
        self.subject(|it| it.world.clone())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// `idem::testing` unwinds for a death, and panics to fail a test.
fn unwound(panic: &(dyn Any + Send)) -> End {
    if panic.is::<idem::testing::Died>() {
        return End::Died;
    }
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("idem panicked");
    End::Error { error: Problem::of_kind("Panic", message) }
}
