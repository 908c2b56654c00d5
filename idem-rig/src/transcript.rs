//! Following rig's loop by its history alone: each request's stamps make the step that answers it.

use std::sync::Arc;

use idem_agent::{ToolCall, host};
use idem_core::{Error, Invalid, Step};
use parking_lot::Mutex;
use rig_agent::agent::{
    CompletionCallAction, CompletionCallEvent, DispatchAction, DispatchEvent, ModelTurnAction,
    ModelTurnFinished, OutcomeAction, OutcomeEvent, StepEventKind,
};
use rig_agent::core::effect::{EffectId, EffectKind};
use rig_agent::{AgentHook, AgentRun, HookContext};

use crate::guard::Guard;
use crate::handler::Call;
use crate::messages::{calls_in, results_in, unanswered};
use crate::stamps::{stamps_in, with_stamp, without_stamps};

/// Ties an agent run to a turn, and learns what the model has seen from the run's history: pass it to
/// `add_hook`.
///
/// It puts a stamp on each write's result, and takes the stamps out of each request to the model. So
/// store the history as rig gives it, and nothing else.
#[derive(Clone, Debug)]
#[must_use = "pass it to the run's `add_hook`"]
pub struct TranscriptHook {
    guard: Guard,
    conversation: String,
    turn: String,
    lanes: Vec<String>,
    /// The stamps of a resumed run, and the calls that it makes before it asks the model anything.
    resumed: Option<(Vec<String>, Vec<ToolCall>)>,
}

/// The present step of one run, kept in its scratchpad.
struct Response {
    step: Step,
    writes: Vec<(EffectId, Arc<Call>)>,
    /// The latest stamps of the results that this run has sent, in case a later hook drops their blocks.
    sent: Vec<String>,
}

type Shared = Arc<Mutex<Response>>;

impl TranscriptHook {
    pub(crate) fn new(guard: Guard, [conversation, turn]: [&str; 2]) -> Result<Self, Error> {
        let (conversation, turn) = (conversation.to_owned(), turn.to_owned());
        Self { guard, conversation, turn, lanes: Vec::new(), resumed: None }.checked()
    }

    /// The hook for a sub-agent or a branch: see [`Step::lane`].
    pub fn lane(mut self, name: impl Into<String>) -> Result<Self, Error> {
        self.lanes.push(name.into());
        self.checked()
    }

    /// The hook for `agent.resume(run)`. Calls that ran and were not answered replay.
    pub fn resuming(self, run: &AgentRun) -> Self {
        Self { resumed: Some((stamps_in(run.full_history().iter()), unanswered(run))), ..self }
    }

    fn checked(self) -> Result<Self, Error> {
        self.step_after(&[]).map(|_| self)
    }

    fn step_after(&self, stamps: &[String]) -> Result<Step, Error> {
        let step = self.guard.ledger.step_after(&self.conversation, &self.turn, stamps)?;
        self.lanes.iter().try_fold(step, |step, name| step.lane(name))
    }

    fn begin(
        &self,
        context: &HookContext,
        stamps: &[String],
        sent: Vec<String>,
    ) -> Result<Shared, Error> {
        let step = self.step_after(&[stamps, &sent].concat())?;
        let response = Arc::new(Mutex::new(Response { step, writes: Vec::new(), sent }));
        context.scratchpad().insert(Arc::clone(&response));
        Ok(response)
    }

    /// rig tells no hook of the start of a resumed run, nor of its history.
    fn response(&self, context: &HookContext) -> Result<Shared, Error> {
        if let Some(response) = context.scratchpad().get() {
            return Ok(response);
        }
        let fix =
            "the run was resumed ahead of its tools, and none ran; give its hook `.resuming(&run)`";
        let (stamps, calls) = self.resumed.as_ref().ok_or_else(|| Invalid::new(fix))?;
        let response = self.begin(context, stamps, Vec::new())?;
        host::announce(&self.guard.dispatcher.toolbox, &response.lock().step, calls);
        Ok(response)
    }

    fn admit(&self, context: &HookContext, event: &DispatchEvent<'_>) -> Result<(), Error> {
        if let Some(name) = event.tool_name()
            && self.guard.is_write(context, name)?
        {
            let response = self.response(context)?;
            let mut response = response.lock();
            let call = self.guard.dispatcher.expect(event, response.step.clone());
            response.writes.push((event.id, call));
        }
        Ok(())
    }
}

impl AgentHook for TranscriptHook {
    async fn on_completion_call(
        &self,
        context: &HookContext,
        event: CompletionCallEvent<'_>,
    ) -> CompletionCallAction {
        let sent = context.scratchpad().get::<Shared>().map(|last| {
            let Response { step, writes, sent } = &*last.lock();
            let is_sent = |call: &&Call| results_in(event.prompt).any(|it| call.is_shown_by(it));
            let calls = writes.iter().map(|(_, call)| &**call).filter(is_sent);
            let new: Vec<_> =
                calls.filter_map(|it| Some(step.stamp(&it.id)?.to_string())).collect();
            if new.is_empty() { sent.clone() } else { new }
        });
        let stamps = stamps_in(event.history.iter().chain([event.prompt]));
        match self.begin(context, &stamps, sent.unwrap_or_default()) {
            Ok(_) => CompletionCallAction::Continue,
            Err(error) => CompletionCallAction::stop(error.to_string()),
        }
    }

    async fn on_model_turn_finished(
        &self,
        context: &HookContext,
        event: ModelTurnFinished<'_>,
    ) -> ModelTurnAction {
        if let Some(response) = context.scratchpad().get::<Shared>() {
            let toolbox = &self.guard.dispatcher.toolbox;
            host::announce(toolbox, &response.lock().step, &calls_in(event.content));
        }
        ModelTurnAction::Continue
    }

    async fn on_dispatch(&self, context: &HookContext, event: DispatchEvent<'_>) -> DispatchAction {
        if let EffectKind::Completion { request, stream } = event.kind {
            let mut request = request.clone();
            request.chat_history = without_stamps(&request.chat_history);
            return DispatchAction::Patch(EffectKind::Completion { request, stream: *stream });
        }
        match self.admit(context, &event) {
            Ok(()) => DispatchAction::Proceed,
            Err(error) => DispatchAction::stop(error.to_string()),
        }
    }

    async fn on_outcome(&self, context: &HookContext, event: OutcomeEvent<'_>) -> OutcomeAction {
        let stamped = || {
            let (response, result) = (context.scratchpad().get::<Shared>()?, event.tool_result()?);
            let response = response.lock();
            let (_, call) = response.writes.iter().find(|(effect, _)| *effect == event.id)?;
            let is_told = call.is_told_by(!result.is_success(), result.output().as_content());
            let stamp = response.step.stamp(&call.id).filter(|_| is_told)?;
            Some(with_stamp(result.output(), &stamp))
        };
        stamped()
            .map_or(OutcomeAction::Proceed, |it| OutcomeAction::rewrite_tool_output(&event, it))
    }

    fn observes(&self, kind: StepEventKind) -> bool {
        use StepEventKind::{CompletionCall, CompletionDispatch, ModelTurnFinished, ToolDispatch};
        matches!(kind, CompletionCall | CompletionDispatch | ModelTurnFinished | ToolDispatch)
    }
}
