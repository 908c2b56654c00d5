//! Following rig's loop: a run is an attempt, and a model response is a step.

use std::sync::Arc;

use idem_agent::{ToolCall, host};
use idem_core::{Checkpoint, Error, Step, Turn};
use parking_lot::Mutex;
use rig_agent::agent::{
    CompletionCallAction, CompletionCallEvent, DispatchAction, DispatchEvent, ModelTurnAction,
    ModelTurnFinished, RunSettled, SettledOutcome, StepEventKind,
};
use rig_agent::core::message::Message;
use rig_agent::{AgentHook, HookContext};

use crate::guard::Guard;
use crate::handler::Call;
use crate::messages::{calls_in, results_in};

/// How rig words the end of a run at its turn limit, whose error hands the transcript to the host.
const TURN_LIMIT: &str = "reached the max turns limit";

/// Ties an agent run to a turn: pass it to `add_hook`.
///
/// Each agent run that it is added to is a fresh attempt, so a clone of it, or of its runner, is a
/// retry.
#[derive(Clone, Debug)]
#[must_use = "pass it to the run's `add_hook`"]
pub struct TurnHook {
    guard: Guard,
    start: Checkpoint,
    /// The calls that a resumed run makes before it asks the model anything.
    unanswered: Vec<ToolCall>,
}

/// The state of one run, kept in its scratchpad.
struct Attempt {
    turn: Turn,
    step: Step,
    /// The writes of `step`.
    calls: Vec<Arc<Call>>,
    /// The results of `step` are in a request that the model has yet to answer.
    is_sent: bool,
}

type Shared = Arc<Mutex<Attempt>>;

impl TurnHook {
    pub(crate) fn new(guard: Guard, start: Checkpoint, unanswered: Vec<ToolCall>) -> Self {
        Self { guard, start, unanswered }
    }

    /// Made on first use, since rig tells no hook of the start of a resumed run.
    fn attempt(&self, context: &HookContext) -> Result<Shared, Error> {
        if let Some(attempt) = context.scratchpad().get() {
            return Ok(attempt);
        }
        let turn = self.guard.ledger.resume(self.start.clone())?;
        let step = turn.step();
        host::announce(&self.guard.dispatcher.toolbox, &step, &self.unanswered);
        let attempt =
            Arc::new(Mutex::new(Attempt { turn, step, calls: Vec::new(), is_sent: false }));
        context.scratchpad().insert(Arc::clone(&attempt));
        Ok(attempt)
    }

    fn admit(&self, context: &HookContext, event: &DispatchEvent<'_>) -> Result<(), Error> {
        let Some(name) = event.tool_name() else { return Ok(()) };
        let attempt = self.attempt(context)?;
        if self.guard.is_write(context, name)? {
            let mut attempt = attempt.lock();
            attempt.advance();
            let call = self.guard.dispatcher.expect(event, attempt.step.clone());
            attempt.calls.push(call);
        }
        Ok(())
    }
}

impl Attempt {
    /// Keeps of the step only the results that `prompt` shows.
    fn send(&mut self, prompt: &Message) {
        for call in self.calls.drain(..) {
            if !results_in(prompt).any(|result| call.is_shown_by(result)) {
                self.step.discard(&call.id);
            }
        }
        self.is_sent = true;
    }

    /// Ends a step that was sent, now that the model has read it or the host has kept it. A request
    /// that fails takes its results with it, and "try again" under a new turn id must then be held.
    fn advance(&mut self) {
        if std::mem::take(&mut self.is_sent) {
            self.step.acknowledge();
            self.step = self.turn.step();
        }
    }
}

impl AgentHook for TurnHook {
    async fn on_completion_call(
        &self,
        context: &HookContext,
        event: CompletionCallEvent<'_>,
    ) -> CompletionCallAction {
        match self.attempt(context) {
            Ok(attempt) => attempt.lock().send(event.prompt),
            Err(error) => return CompletionCallAction::stop(error.to_string()),
        }
        CompletionCallAction::Continue
    }

    async fn on_model_turn_finished(
        &self,
        context: &HookContext,
        event: ModelTurnFinished<'_>,
    ) -> ModelTurnAction {
        let calls = calls_in(event.content);
        match self.attempt(context) {
            Ok(attempt) => {
                let mut attempt = attempt.lock();
                attempt.advance();
                host::announce(&self.guard.dispatcher.toolbox, &attempt.step, &calls);
                ModelTurnAction::Continue
            }
            Err(error) => ModelTurnAction::stop(error.to_string()),
        }
    }

    async fn on_dispatch(&self, context: &HookContext, event: DispatchEvent<'_>) -> DispatchAction {
        match self.admit(context, &event) {
            Ok(()) => DispatchAction::Proceed,
            Err(error) => DispatchAction::stop(error.to_string()),
        }
    }

    async fn on_run_settled(&self, context: &HookContext, event: RunSettled<'_>) {
        let has_transcript = match event.outcome {
            SettledOutcome::Response(_) => true,
            SettledOutcome::Error(reason) => reason.starts_with(TURN_LIMIT),
        };
        let messages = event.messages.unwrap_or_default();
        let last = messages.iter().rfind(|message| matches!(message, Message::User { .. }));
        if let Some((attempt, last)) =
            context.scratchpad().get::<Shared>().zip(last).filter(|_| has_transcript)
        {
            let mut attempt = attempt.lock();
            attempt.send(last);
            attempt.advance();
        }
    }

    fn observes(&self, kind: StepEventKind) -> bool {
        use StepEventKind::{CompletionCall, ModelTurnFinished, RunSettled, ToolDispatch};
        matches!(kind, CompletionCall | ModelTurnFinished | RunSettled | ToolDispatch)
    }
}

/// What the attempt has seen once `event` is sent. Call it in `on_completion_call`, from a hook added
/// after the [`TurnHook`], and store it in the same write as the event's history and prompt.
///
/// `None` if no `TurnHook` has heard of the run yet.
pub fn checkpoint(context: &HookContext, event: &CompletionCallEvent<'_>) -> Option<Checkpoint> {
    let attempt = context.scratchpad().get::<Shared>()?;
    let mut attempt = attempt.lock();
    // The caller may come before the `TurnHook`, and must not get a checkpoint that lags its transcript.
    attempt.send(event.prompt);
    attempt.advance();
    Some(attempt.turn.checkpoint())
}
