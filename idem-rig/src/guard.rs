//! An agent whose tools are guarded.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use idem_core::{Checkpoint, Error, Ledger};

use rig_agent::core::serve::ErasedHandler;
use rig_agent::tool::server::ToolServerHandle;
use rig_agent::{AgentRun, HookContext};

use crate::handler::Dispatcher;
use crate::hook::TurnHook;
use crate::messages::unanswered;
use crate::tools::{mistake, undeclared};
use crate::transcript::TranscriptHook;

/// Makes the hook that each attempt by a guarded agent needs. It comes from
/// [`Tools::guard`](crate::Tools::guard), and clones are cheap.
#[derive(Clone)]
pub struct Guard {
    pub(crate) ledger: Ledger,
    pub(crate) dispatcher: Arc<Dispatcher>,
    server: ToolServerHandle,
    /// Every declared tool, with the handler that guards it unless it is a read.
    handlers: Arc<BTreeMap<String, Option<ErasedHandler>>>,
}

impl Guard {
    pub(crate) fn new(
        ledger: Ledger,
        server: ToolServerHandle,
        handlers: BTreeMap<String, Option<ErasedHandler>>,
        dispatcher: Arc<Dispatcher>,
    ) -> Self {
        Self { ledger, dispatcher, server, handlers: Arc::new(handlers) }
    }

    /// The hook for any run in the turn, wherever in the turn its history ends. Give every retry the
    /// same two ids.
    pub fn stamped(
        &self,
        conversation: impl AsRef<str>,
        turn: impl AsRef<str>,
    ) -> Result<TranscriptHook, Error> {
        TranscriptHook::new(self.clone(), [conversation.as_ref(), turn.as_ref()])
    }

    /// Without stamps: the hook for an attempt at the turn, from its top. Give every retry the same two ids.
    pub fn turn(
        &self,
        conversation: impl AsRef<str>,
        turn: impl AsRef<str>,
    ) -> Result<TurnHook, Error> {
        let start = self.ledger.turn(conversation, turn)?.checkpoint();
        Ok(TurnHook::new(self.clone(), start, Vec::new()))
    }

    /// The hook for `agent.resume(run)`, given the [`checkpoint`](crate::checkpoint) that was stored
    /// with the run. Calls that ran and were not answered replay.
    pub fn resume(&self, run: &AgentRun, checkpoint: Checkpoint) -> Result<TurnHook, Error> {
        let start = self.ledger.resume(checkpoint)?.checkpoint();
        Ok(TurnHook::new(self.clone(), start, unanswered(run)))
    }

    /// The same guard, with its records in the ledger's namespace `name`.
    pub fn namespace(&self, name: impl AsRef<str>) -> Result<Self, Error> {
        Ok(Self { ledger: self.ledger.namespace(name)?, ..self.clone() })
    }

    /// Whether the tool that the run is about to call is a write. Fails if it would run unguarded.
    pub(crate) fn is_write(&self, context: &HookContext, name: &str) -> Result<bool, Error> {
        let Some(handler) = self.handlers.get(name).ok_or_else(|| undeclared(name))? else {
            return Ok(false);
        };
        let tools = self.server.toolset();
        let tool =
            tools.get(name).filter(|tool| tool.handler().ptr_eq(handler)).ok_or_else(|| {
                mistake(name, "was replaced after it was guarded; build and guard the agent anew")
            })?;
        match context.tool(tool.key().raw()) {
            Ok(_) => Ok(true),
            Err(_) => {
                Err(mistake(name, "is another agent's; take the hook from that agent's guard"))
            }
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("tools", &self.handlers.keys()).finish_non_exhaustive()
    }
}
