//! Declaring an agent's tools, and putting the guard around them.

use std::collections::BTreeMap;
use std::sync::Arc;

use idem_agent::{Retry, Tool, Toolbox, host};
use idem_core::text::excerpt;
use idem_core::{Error, Invalid, Ledger};
use rig_agent::Agent;
use rig_agent::core::effect::FamilyDescriptor;
use rig_agent::tool::{RegisteredTool, ToolOutput, ToolSet};
use serde_json::{Value, json};

use crate::body::{self, ToolError};
use crate::guard::Guard;
use crate::handler::{Dispatcher, Handler, LAYER};

/// The contract of a write: its argument roles, `classify`, recovery and retries. It is the
/// toolbox's [`Tool`], which lists the options.
pub type Write = Tool<idem_agent::Write, Value, ToolOutput, ToolError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Write { has_parts: bool },
    Idempotent,
}

/// What each of an agent's tools does to the world. No default is safe, so each must be named.
#[derive(Debug)]
#[must_use = "nothing is guarded until `guard` is called"]
pub struct Tools {
    ledger: Ledger,
    kinds: BTreeMap<String, Kind>,
    /// Or the first mistake in the declarations.
    toolbox: Result<Toolbox, Error>,
}

impl Tools {
    /// No declarations yet.
    pub fn new(ledger: &Ledger) -> Self {
        Self { ledger: ledger.clone(), kinds: BTreeMap::new(), toolbox: Ok(Toolbox::new(ledger)) }
    }

    /// A tool that changes nothing. It is left as it is.
    pub fn read(self, name: &str) -> Self {
        self.declare(name, Kind::Read, Ok)
    }

    /// A tool with an effect. `contract` adds its options, and is `|tool| tool` for none.
    ///
    /// It is tried once for each call, unless the contract sets a [`Retry`].
    pub fn write(self, name: &str, contract: impl FnOnce(Write) -> Write) -> Self {
        let tool = contract(Tool::write(name, body::run).retry(Retry::never()));
        let kind = Kind::Write { has_parts: host::is_resumable(&tool) };
        let tool = host::classify_first(tool, ToolError::known_class);
        self.declare(name, kind, |toolbox| toolbox.register(tool))
    }

    /// A write whose `call` has `#[idempotent]`, or does nothing but call a function that has. It
    /// keeps its own key and recovery, and gets one record.
    ///
    /// Until it has once reached a guard in this process, it runs under a provisional claim. So one
    /// that lacks the attribute is guarded all the same, and an error is logged.
    pub fn idempotent(self, name: &str) -> Self {
        let tool = Tool::idempotent(name, body::run).retry(Retry::never());
        let tool = tool.not_applied_if(|error| error.known_class().is_some());
        self.declare(name, Kind::Idempotent, |toolbox| toolbox.register(tool))
    }

    fn declare(
        mut self,
        name: &str,
        kind: Kind,
        register: impl FnOnce(Toolbox) -> Result<Toolbox, Error>,
    ) -> Self {
        let is_new = self.kinds.insert(name.to_owned(), kind).is_none();
        self.toolbox = self.toolbox.and_then(|toolbox| match is_new {
            true => register(toolbox),
            false => Err(mistake(name, "is declared twice; keep one declaration")),
        });
        self
    }

    /// Guards the tools of `agent` and of its clones. From now on its writes run only in an agent run
    /// that has a hook from the [`Guard`].
    ///
    /// Fails, and changes nothing, if a tool has no declaration, a declaration has no tool, or a
    /// role names an argument that the tool's schema lacks.
    pub fn guard(self, agent: &Agent) -> Result<Guard, Error> {
        let (toolbox, server) = (self.toolbox?, agent.tool_server_handle());
        let registered = server.toolset();
        if let Some((name, _)) = registered.iter().find(|(name, _)| !self.kinds.contains_key(*name))
        {
            return Err(undeclared(name));
        }

        let dispatcher = Arc::new(Dispatcher::new(toolbox));
        let (mut handlers, mut writes) = (BTreeMap::new(), ToolSet::default());
        for (name, kind) in self.kinds {
            let tool = registered.get(&name).ok_or_else(|| {
                mistake(&name, "is declared, but the agent does not have it; correct the name")
            })?;
            let guarded =
                (kind != Kind::Read).then(|| wrap(tool, kind, &dispatcher)).transpose()?;
            handlers.insert(name, guarded.as_ref().map(|tool| tool.handler().clone()));
            if let Some(tool) = guarded {
                writes.add_registered_tool(tool);
            }
        }
        // Added as retrievable, each stays as exposed as the tool that it replaces.
        let mut replacements = ToolSet::default();
        replacements.add_retrievable_tools(writes);
        server.add_tools(replacements);
        Ok(Guard::new(self.ledger, server.clone(), handlers, dispatcher))
    }
}

fn wrap(
    tool: &RegisteredTool,
    kind: Kind,
    dispatcher: &Arc<Dispatcher>,
) -> Result<RegisteredTool, Error> {
    let (name, inner) = (tool.name(), tool.handler().clone());
    if inner.descriptor().layers.iter().any(|layer| layer == LAYER) {
        return Err(mistake(&name, "is guarded already; clone the first guard"));
    }
    let about = || format!("the tool `{}` cannot be guarded", excerpt(&name, 80));
    if let FamilyDescriptor::Tool { parameters, .. } = tool.descriptor() {
        let checked = dispatcher.toolbox.check([json!({"name": name, "parameters": parameters})]);
        checked.map_err(|error| Invalid::caused_by(about(), error))?;
    }
    let handler = Handler { inner, kind, dispatcher: Arc::clone(dispatcher) };
    Ok(RegisteredTool::from_handler(handler).map_err(|error| Invalid::caused_by(about(), error))?)
}

pub(crate) fn undeclared(name: &str) -> Error {
    mistake(name, "is not declared; name it in `Tools::read`, `write` or `idempotent`")
}

pub(crate) fn mistake(name: &str, problem: &str) -> Error {
    Invalid::new(format!("the tool `{}` {problem}", excerpt(name, 80))).into()
}
