//! Waiting for a task, in a thread or in an event loop.
//!
//! A task is polled with the GIL held, and only waited for without it. So no fork comes in the middle of
//! a poll, and no thread of Rust's ever needs the GIL, which it could not have while the interpreter exits.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use pyo3::prelude::*;

use crate::handles::{Ledger, Run, Scope, World};
use crate::local::Local;
use crate::raised;

/// How soon a wait notices Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

#[pyclass(frozen)]
pub(crate) struct Task(pub(crate) Local<idem_bindings::Task>);

#[pymethods]
impl Task {
    fn wait(&self, py: Python<'_>) -> PyResult<String> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(event) = self.0.get()?.poll(&waker) {
                return Ok(event);
            }
            py.detach(|| thread::park_timeout(SIGNAL_CHECK));
            py.check_signals()?;
        }
    }

    fn poll(&self, wakeups: &Wakeups, token: u64) -> PyResult<Option<String>> {
        let waker = Waker::from(Arc::new(Wakeup(wakeups.0.get()?.0.clone(), token)));
        Ok(match self.0.get()?.poll(&waker) {
            Poll::Ready(event) => Some(event),
            Poll::Pending => None,
        })
    }

    fn answer(&self, json: String) -> PyResult<()> {
        self.0.get().map(|task| task.answer(json))
    }

    fn cancel(&self) {
        self.0.get().into_iter().for_each(idem_bindings::Task::cancel);
    }

    fn scope(&self) -> PyResult<Scope> {
        self.0.get()?.scope().map(Scope::from).map_err(raised)
    }

    fn ledger(&self) -> PyResult<Ledger> {
        self.0.get()?.ledger().map(Ledger::from).map_err(raised)
    }

    fn run(&self) -> PyResult<Run> {
        self.0.get()?.run().map(Run::from).map_err(raised)
    }

    fn world(&self) -> PyResult<World> {
        self.0.get()?.world().map(World::from).map_err(raised)
    }
}

impl From<idem_bindings::Task> for Task {
    fn from(task: idem_bindings::Task) -> Self {
        Self(task.into())
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The tokens of the tasks that can go on, for a Python thread to take to their event loops.
#[pyclass(frozen)]
pub(crate) struct Wakeups(Local<(Sender<u64>, Mutex<Receiver<u64>>)>);

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = channel();
        Self((sender, Mutex::new(receiver)).into())
    }

    fn wait(&self, py: Python<'_>) -> PyResult<Vec<u64>> {
        let (_, receiver) = self.0.get()?;
        Ok(py.detach(|| {
            let receiver = receiver.lock().unwrap_or_else(PoisonError::into_inner);
            receiver.recv().into_iter().chain(receiver.try_iter()).collect()
        }))
    }
}

struct Wakeup(Sender<u64>, u64);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(self.1);
    }
}
