//! One class for each handle, and one method for each of its own.

use std::path::PathBuf;

use idem_bindings as shared;
use pyo3::prelude::*;

use crate::local::Local;
use crate::raised;
use crate::task::Task;

macro_rules! classes {
    ($($name:ident),*) => {$(
        #[pyclass(frozen)]
        pub(crate) struct $name(Local<shared::$name>);

        impl From<shared::$name> for $name {
            fn from(handle: shared::$name) -> Self {
                Self(handle.into())
            }
        }
    )*};
}

classes!(Ledger, Turn, Step, Scope, Run, Frame, World);

fn class<T, C: From<T>>(made: shared::Result<T>) -> PyResult<C> {
    made.map(C::from).map_err(raised)
}

fn optional(ledger: Option<&Ledger>) -> PyResult<Option<&shared::Ledger>> {
    ledger.map(|it| it.0.get()).transpose()
}

/// It is only data, so it outlasts a fork.
#[pyclass(frozen)]
pub(crate) struct Tool(shared::Tool);

#[pymethods]
impl Tool {
    #[new]
    fn new(declaration: &str) -> PyResult<Self> {
        shared::Tool::new(declaration).map(Self).map_err(raised)
    }
}

#[pymethods]
impl Ledger {
    #[new]
    fn new(py: Python<'_>, location: PathBuf, settings: &str) -> PyResult<Self> {
        class(py.detach(|| shared::Ledger::open(&location, settings)))
    }

    fn is_inherited(&self) -> bool {
        !self.0.is_ours()
    }

    fn reopen(&self, py: Python<'_>) -> PyResult<Option<Self>> {
        self.0.inherited().map(|ledger| class(py.detach(|| ledger.reopen()))).transpose()
    }

    fn namespace(&self, name: &str) -> PyResult<Self> {
        class(self.0.get()?.namespace(name))
    }

    fn turn(&self, conversation: &str, turn: &str) -> PyResult<Turn> {
        class(self.0.get()?.turn(conversation, turn))
    }

    fn resume(&self, checkpoint: &str) -> PyResult<Turn> {
        class(self.0.get()?.resume(checkpoint))
    }

    fn step_after(&self, conversation: &str, turn: &str, stamps: Vec<String>) -> PyResult<Step> {
        class(self.0.get()?.step_after(conversation, turn, stamps))
    }

    fn operate(&self, request: &str) -> PyResult<Task> {
        class(self.0.get()?.operate(request))
    }
}

#[pymethods]
impl Turn {
    fn step(&self) -> PyResult<Step> {
        Ok(self.0.get()?.step().into())
    }

    fn checkpoint(&self) -> PyResult<String> {
        Ok(self.0.get()?.checkpoint())
    }

    fn release(&self, key: &str) -> PyResult<()> {
        class(self.0.get()?.release(key))
    }
}

#[pymethods]
impl Step {
    fn stamp(&self, call_id: &str) -> PyResult<Option<String>> {
        Ok(self.0.get()?.stamp(call_id))
    }

    fn lane(&self, name: &str) -> PyResult<Self> {
        class(self.0.get()?.lane(name))
    }

    fn acknowledge(&self) -> PyResult<()> {
        self.0.get().map(shared::Step::acknowledge)
    }

    fn discard(&self, call_id: &str) -> PyResult<()> {
        self.0.get().map(|step| step.discard(call_id))
    }

    fn receipts(&self) -> PyResult<String> {
        Ok(self.0.get()?.receipts())
    }

    fn turn(&self) -> PyResult<Turn> {
        Ok(self.0.get()?.turn().into())
    }
}

#[pymethods]
impl Scope {
    #[new]
    fn new() -> Self {
        shared::Scope::outside().into()
    }

    fn is_inherited(&self) -> bool {
        !self.0.is_ours()
    }

    fn on(&self, ledger: &Ledger) -> PyResult<Self> {
        Ok(self.0.get()?.on(ledger.0.get()?).into())
    }

    fn in_step(&self, step: &Step, call_id: &str) -> PyResult<Self> {
        Ok(self.0.get()?.in_step(step.0.get()?, call_id).into())
    }

    fn in_frame(&self, frame: &Frame) -> PyResult<Self> {
        Ok(self.0.get()?.in_frame(frame.0.get()?).into())
    }

    fn again(&self, label: &str) -> PyResult<Self> {
        Ok(self.0.get()?.again(label).into())
    }

    fn current(&self) -> PyResult<Run> {
        class(self.0.get()?.current())
    }

    fn call(
        &self,
        tool: &Tool,
        request: &str,
        undo: Option<&Tool>,
        default: Option<&Ledger>,
    ) -> PyResult<Task> {
        class(self.0.get()?.call(&tool.0, request, undo.map(|it| &it.0), optional(default)?))
    }

    fn frame(
        &self,
        request: &str,
        given: Option<&Ledger>,
        default: Option<&Ledger>,
    ) -> PyResult<Frame> {
        class(self.0.get()?.frame(request, optional(given)?, optional(default)?))
    }
}

#[pymethods]
impl Frame {
    fn end(&self, is_error: bool) -> PyResult<String> {
        Ok(self.0.get()?.end(is_error))
    }
}

#[pymethods]
impl Run {
    fn provider_key(&self) -> PyResult<String> {
        Ok(self.0.get()?.provider_key())
    }

    fn arguments(&self) -> PyResult<String> {
        Ok(self.0.get()?.arguments())
    }

    fn details(&self) -> PyResult<String> {
        Ok(self.0.get()?.details())
    }
}

#[pymethods]
impl World {
    #[staticmethod]
    fn explore(settings: &str) -> PyResult<Task> {
        class(shared::World::explore(settings))
    }

    fn deliver(&self) -> PyResult<Task> {
        Ok(self.0.get()?.deliver().into())
    }

    fn request(&self, name: String) -> PyResult<Task> {
        Ok(self.0.get()?.request(name).into())
    }

    fn advance(&self, span: &str) -> PyResult<Task> {
        class(self.0.get()?.advance(span))
    }

    fn set_outage(&self, is_down: bool) -> PyResult<()> {
        self.0.get().map(|world| world.set_outage(is_down))
    }

    fn now(&self) -> PyResult<i64> {
        Ok(self.0.get()?.now())
    }

    fn ledger(&self) -> PyResult<Ledger> {
        Ok(self.0.get()?.ledger().into())
    }
}
