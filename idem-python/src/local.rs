//! Keeps the child of a fork away from its parent's handles, whose threads and locks it does not have.

use idem_bindings::Problem;
use pyo3::PyResult;

use crate::raised;

pub(crate) struct Local<T> {
    process: u32,
    value: Option<T>,
}

impl<T> Local<T> {
    pub(crate) fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        self.inherited().filter(|_| self.is_ours()).ok_or_else(|| {
            let fix = "this turn, step or call was started before a fork, and belongs to the parent; \
                       start another from the ledger";
            raised(Problem::invalid(fix))
        })
    }

    /// For a use that takes no lock and needs no thread.
    pub(crate) fn inherited(&self) -> Option<&T> {
        self.value.as_ref()
    }
}

impl<T> From<T> for Local<T> {
    fn from(value: T) -> Self {
        Self { process: std::process::id(), value: Some(value) }
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if !self.is_ours() {
            std::mem::forget(self.value.take());
        }
    }
}
