//! The handler that stands in for a write on rig's bus.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use idem_agent::{Notice, Status, ToolCall, Toolbox};
use idem_core::adapter::Ambient;
use idem_core::{Error, Step};
use parking_lot::Mutex;
use rig_agent::agent::DispatchEvent;
use rig_agent::core::effect::{EffectId, EffectKind, HandlerDescriptor, Outcome, family};
use rig_agent::core::error::{ErrorKind, ErrorReport};
use rig_agent::core::message::{self, ToolResultContent};
use rig_agent::core::serve::{Dispatch, ErasedHandler, Reply, Serve};
use rig_agent::tool::ToolResult;

use crate::answer::to_rig;
use crate::body::Body;
use crate::tools::{Kind, mistake};

/// Marks the descriptor of a guarded tool.
pub(crate) const LAYER: &str = "idem";

/// One write that the model asked for.
pub(crate) struct Call {
    pub(crate) id: String,
    step: Step,
    /// rig serves all of an agent's tools from one of its runs, whose `again` is not this one's.
    ambient: Ambient,
    answer: OnceLock<Answered>,
}

struct Answered {
    is_error: bool,
    hold: Option<Notice>,
}

impl Call {
    /// Whether `result` is this call's and still tells its outcome. Hooks may have rewritten it.
    pub(crate) fn is_shown_by(&self, result: &message::ToolResult) -> bool {
        result.call.to_string() == self.id && self.is_told_by(result.is_error, &result.content)
    }

    pub(crate) fn is_told_by(&self, as_error: bool, content: &[ToolResultContent]) -> bool {
        let mut texts = content.iter().filter_map(|block| block.as_text());
        self.answer.get().is_none_or(|Answered { is_error, hold }| {
            *is_error == as_error
                && hold.iter().all(|hold| texts.any(|text| text.contains(hold.as_str())))
        })
    }
}

/// What an agent's hooks and handlers share. A hook knows the step and the call id, and a handler
/// does not; both know the id of the effect.
pub(crate) struct Dispatcher {
    pub(crate) toolbox: Toolbox,
    /// Weak, because a call that is skipped or cancelled never comes to its handler.
    expected: Mutex<HashMap<EffectId, Weak<Call>>>,
}

impl Dispatcher {
    pub(crate) fn new(toolbox: Toolbox) -> Self {
        Self { toolbox, expected: Mutex::default() }
    }

    pub(crate) fn expect(&self, event: &DispatchEvent<'_>, step: Step) -> Arc<Call> {
        let id = event.call_id.map(ToString::to_string).unwrap_or_default();
        let call =
            Arc::new(Call { id, step, ambient: Ambient::capture(), answer: OnceLock::new() });
        let mut expected = self.expected.lock();
        expected.retain(|_, call| call.strong_count() > 0);
        expected.insert(event.id, Arc::downgrade(&call));
        call
    }

    fn take(&self, effect: EffectId) -> Option<Arc<Call>> {
        self.expected.lock().remove(&effect)?.upgrade()
    }
}

pub(crate) struct Handler {
    pub(crate) inner: ErasedHandler,
    pub(crate) kind: Kind,
    pub(crate) dispatcher: Arc<Dispatcher>,
}

impl Handler {
    /// An error is a mistake of the program's, which the model can do nothing about.
    async fn call(&self, name: &str, args: &str, dispatch: &Dispatch) -> Result<ToolResult, Error> {
        let call = self.dispatcher.take(dispatch.id()).ok_or_else(|| {
            mistake(name, "is a write, and this run has no turn; add `.add_hook(guard.turn(..)?)`")
        })?;
        let body = Body::new(name, self.kind, self.inner.clone(), dispatch);
        let asked = [ToolCall::new(&call.id, name, args)];
        let answers = self.dispatcher.toolbox.dispatch(&call.step, &asked);
        let answer = body.scope(call.ambient.scope(answers)).await.pop();
        let answer = answer.ok_or_else(|| mistake(name, "got no answer from the toolbox"))?;
        body.check_declaration()?;

        let result = to_rig(&answer, body.take_error());
        let is_held = matches!(answer.status, Status::Held | Status::Unknown | Status::Partly);
        let hold = answer.notice.filter(|_| is_held);
        call.answer.get_or_init(|| Answered { is_error: !result.is_success(), hold });
        Ok(result)
    }
}

impl Serve for Handler {
    type Family = family::Tool;

    fn descriptor(&self) -> HandlerDescriptor {
        let mut descriptor = self.inner.descriptor();
        descriptor.layers.insert(0, LAYER.to_owned());
        descriptor
    }

    async fn serve(&self, kind: EffectKind, dispatch: Dispatch) -> Reply {
        let EffectKind::ToolCall { name, args } = &kind else {
            return self.inner.handle(kind, dispatch).await;
        };
        Reply::Outcome(match self.call(name, args, &dispatch).await {
            Ok(result) => Ok(Outcome::ToolResult { result }),
            // rig ends the run with this kind, and passes most others on to the model.
            Err(error) => Err(ErrorReport::new(ErrorKind::HandlerUnavailable, error.to_string())),
        })
    }
}
