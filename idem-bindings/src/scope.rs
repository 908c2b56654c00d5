//! The core's ambient scope as a value, which the host keeps in its own kind of context.

use idem_core::adapter::{self, Ambient};

use crate::problem::{Problem, Result};
use crate::task::Port;
use crate::{Frame, Ledger, Run, Step};

/// Where a call is made.
#[derive(Clone)]
pub struct Scope {
    pub(crate) ambient: Ambient,
    pub(crate) ledger: Option<Ledger>,
    /// The step whose own calls are made here, and the call's id.
    pub(crate) step: Option<(idem::Step, String)>,
    /// The task of the tool whose body this is.
    pub(crate) tool: Option<Port>,
    /// The framework's tool call that this is inside, at any depth.
    pub(crate) frame: Option<Frame>,
    /// Whether the model of that call is the one to be told of calls here.
    pub(crate) reports_to_frame: bool,
}

impl Scope {
    /// Outside every scope.
    pub fn outside() -> Self {
        let (ledger, step, tool, frame) = Default::default();
        Self { ambient: Ambient::capture(), ledger, step, tool, frame, reports_to_frame: false }
    }

    /// Inside this one, on `ledger` and with no turn.
    pub fn on(&self, ledger: &Ledger) -> Self {
        let ambient = self.ambient.enter(|| ledger.core.scope_blocking(Ambient::capture));
        Self { ambient, ledger: Some(ledger.clone()), step: None, tool: None, ..self.clone() }
    }

    /// Inside this one, as a call of `step`.
    pub fn in_step(&self, step: &Step, call_id: &str) -> Self {
        Self {
            ambient: self.ambient.enter(|| step.core.call_blocking(call_id, Ambient::capture)),
            ledger: Some(step.ledger.clone()),
            step: Some((step.core.clone(), call_id.to_owned())),
            tool: None,
            frame: self.frame.clone(),
            reports_to_frame: false,
        }
    }

    /// See [`idem::again`].
    pub fn again(&self, label: &str) -> Self {
        Self {
            ambient: self.ambient.enter(|| idem::blocking::again(label, Ambient::capture)),
            ..self.clone()
        }
    }

    /// The call whose body this is.
    pub fn current(&self) -> Result<Run> {
        let fix = "`current()` was called outside a guarded tool; call it in the tool's body, \
                   and give a new thread a copy of the context";
        self.ambient.enter(idem::current).map(Run::running).map_err(|_| Problem::invalid(fix))
    }

    /// The body of a tool that was called here. It must be called in that body's future.
    pub(crate) fn of_body(&self, tool: &Port) -> Self {
        let (ambient, tool) = (Ambient::capture(), Some(tool.clone()));
        Self { ambient, step: None, tool, reports_to_frame: false, ..self.clone() }
    }

    pub(crate) fn ledger_or(&self, default: Option<&Ledger>) -> Result<Ledger> {
        if let Some(ledger) = &self.ledger {
            return Ok(ledger.clone());
        }
        let default = default.ok_or(idem::Error::NoLedger)?;
        adapter::check_default(&default.core)?;
        Ok(default.clone())
    }
}
