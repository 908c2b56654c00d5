//! Storing a run with its checkpoint.

use std::sync::Arc;

use idem::Checkpoint;
use parking_lot::Mutex;
use rig_agent::agent::{CompletionCallAction, CompletionCallEvent};
use rig_agent::{AgentHook, AgentRun, HookContext};

use super::MAX_TURNS;
use super::script::{Gate, Script};

/// A run and its checkpoint, in one piece of JSON.
#[derive(Clone)]
pub struct Saved(Arc<Mutex<Option<String>>>);

impl From<Option<String>> for Saved {
    fn from(json: Option<String>) -> Self {
        Self(Arc::new(Mutex::new(json)))
    }
}

impl Saved {
    pub fn store(&self, run: &AgentRun, checkpoint: &Checkpoint) {
        *self.0.lock() = Some(serde_json::to_string(&(run, checkpoint)).unwrap());
    }

    pub fn load(&self) -> Option<(AgentRun, Checkpoint)> {
        self.json().map(|json| serde_json::from_str(&json).unwrap())
    }

    pub fn json(&self) -> Option<String> {
        self.0.lock().clone()
    }
}

/// The hook of `docs/frameworks.md`. It waits first, so that faults can come between a step and its checkpoint.
pub struct Save {
    script: Script,
    saved: Saved,
}

impl Save {
    pub fn new(script: &Script, saved: &Saved) -> Self {
        Self { script: script.clone(), saved: saved.clone() }
    }
}

impl AgentHook for Save {
    async fn on_completion_call(
        &self,
        context: &HookContext,
        event: CompletionCallEvent<'_>,
    ) -> CompletionCallAction {
        if self.script.wait(event.prompt.clone(), Gate::Checkpoint).await.is_none() {
            return CompletionCallAction::stop("the results are lost");
        }
        if let Some(checkpoint) = idem_rig::checkpoint(context, &event) {
            let run = AgentRun::new(event.prompt.clone()).with_history(event.history.to_vec());
            self.saved.store(&run.max_turns(MAX_TURNS), &checkpoint);
        }
        CompletionCallAction::Continue
    }
}
