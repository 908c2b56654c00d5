//! `idem_rs._native`: the handles of `idem-bindings` as Python classes. `_native.pyi` has their types.

mod handles;
mod local;
mod task;

use std::ffi::OsString;

use pyo3::prelude::*;

fn raised(problem: idem_bindings::Problem) -> PyErr {
    Python::attach(|py| {
        let errors = py.import("idem_rs._errors");
        let error = errors.and_then(|it| it.call_method1("from_json", (problem.to_string(),)));
        error.map_or_else(|unmade| unmade, PyErr::from_value)
    })
}

#[pymodule]
mod _native {

    #[pymodule_export]
    use super::handles::{Frame, Ledger, Run, Scope, Step, Tool, Turn, World};
    #[pymodule_export]
    use super::task::{Task, Wakeups};
    use super::*;

    #[pyfunction]
    fn canonical(json: &str) -> PyResult<String> {
        idem_bindings::canonical(json).map_err(raised)
    }

    #[pyfunction]
    fn notice_without_result() -> String {
        idem_bindings::notice_without_result()
    }

    #[pyfunction]
    fn flush_all(py: Python<'_>) -> Vec<String> {
        py.detach(idem_bindings::flush_all)
    }

    #[pyfunction]
    fn before_fork() {
        idem_bindings::before_fork();
    }

    #[pyfunction]
    fn after_fork(is_child: bool) {
        idem_bindings::after_fork(is_child);
    }

    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| idem_bindings::command(arguments))
    }
}
