//! Running rig's tool as the body of a call.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use idem_core::adapter::as_sole_guard;
use idem_core::text::excerpt;
use idem_core::{Class, Error};
use parking_lot::Mutex;
use rig_agent::core::effect::{EffectId, EffectKind, Outcome};
use rig_agent::core::error::ErrorKind;
use rig_agent::core::serve::{Dispatch, ErasedHandler};
use rig_agent::tool::{ToolErrorKind, ToolExecutionError, ToolOutput};
use serde_json::Value;

use crate::tools::{Kind, mistake};

/// How rig words its refusal of the arguments of a tool, and of an agent that serves as one.
const PARSE_ERRORS: [&str; 2] =
    ["failed to parse tool arguments", "failed to parse agent tool arguments"];

tokio::task_local! {
    /// The toolbox gives a tool its arguments alone, so the rest of a dispatch comes this way.
    static BODY: Arc<Body>;
}

/// A tool's error, as `classify` sees it. It derefs to rig's, so `kind`, `http_status` and
/// `downcast_ref` work.
///
/// It prints what rig would show the model, which is also what the ledger keeps: notices quote the
/// ledger, and must not reveal what the tool kept from the model.
#[derive(Debug)]
pub struct ToolError {
    error: ToolExecutionError,
    never_started: bool,
}

impl ToolError {
    pub(crate) fn known_class(&self) -> Option<Class> {
        self.never_started.then_some(Class::NotApplied)
    }
}

impl From<ToolExecutionError> for ToolError {
    fn from(error: ToolExecutionError) -> Self {
        // The kind alone proves nothing: a tool may return it after an effect.
        let rig_refused_arguments = error.kind() == ToolErrorKind::InvalidArgs
            && PARSE_ERRORS.iter().any(|start| error.message().starts_with(start))
            && error.is::<serde_json::Error>();
        Self { error, never_started: rig_refused_arguments }
    }
}

impl Deref for ToolError {
    type Target = ToolExecutionError;

    fn deref(&self) -> &ToolExecutionError {
        &self.error
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error.model_output().render())
    }
}

/// One dispatch of a tool, and what its runs left behind.
pub(crate) struct Body {
    name: String,
    kind: Kind,
    tool: ErasedHandler,
    effect: EffectId,
    /// These carry the `ToolContext` in, and its result metadata out.
    scopes: Vec<Arc<dyn Any + Send + Sync>>,
    last_error: Mutex<Option<ToolExecutionError>>,
    /// The `#[idempotent]` function that a plain write tried to call.
    second_guard: OnceLock<String>,
}

impl Body {
    pub(crate) fn new(
        name: &str,
        kind: Kind,
        tool: ErasedHandler,
        dispatch: &Dispatch,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            kind,
            tool,
            effect: dispatch.id(),
            scopes: dispatch.scopes(),
            last_error: Mutex::default(),
            second_guard: OnceLock::new(),
        })
    }

    /// Makes this the body that [`run`] runs within `future`.
    pub(crate) async fn scope<F: Future>(self: &Arc<Self>, future: F) -> F::Output {
        BODY.scope(Arc::clone(self), future).await
    }

    /// The tool's own error, if its last run returned one.
    pub(crate) fn take_error(&self) -> Option<ToolExecutionError> {
        self.last_error.lock().take()
    }

    pub(crate) fn check_declaration(&self) -> Result<(), Error> {
        let Some(function) = self.second_guard.get() else { return Ok(()) };
        let problem = format!(
            "is declared a `write`, but `{}` in it has `#[idempotent]` and was not run; \
             declare the tool `idempotent`, or make it a `resumable` write if that is one of its parts",
            excerpt(function, 80)
        );
        Err(mistake(&self.name, &problem))
    }

    async fn run(&self, arguments: Value) -> Result<ToolOutput, ToolError> {
        let Kind::Write { has_parts } = self.kind else { return self.serve(arguments).await };
        let (result, refused) = as_sole_guard(has_parts, self.serve(arguments)).await;
        let Some(function) = refused else { return result };
        // Under another name it may be one effect of several, and the others may have happened.
        let never_started = function == self.name;
        self.second_guard.get_or_init(|| function);
        // A tool may word the refusal as its output. Recorded as done, that would replay for good.
        let error = result.map_or_else(
            |failure| failure.error,
            |_| ToolExecutionError::other("a function in the tool was not run"),
        );
        Err(ToolError { error, never_started })
    }

    async fn serve(&self, arguments: Value) -> Result<ToolOutput, ToolError> {
        let call = EffectKind::ToolCall { name: self.name.clone(), args: arguments.to_string() };
        let scopes = self.scopes.iter().cloned();
        let dispatch = scopes.fold(Dispatch::new(self.effect, false), Dispatch::with_scope);
        let skipped =
            |reason| ToolError { error: ToolExecutionError::refused(reason), never_started: true };
        match self.tool.handle(call, dispatch).await.into_outcome().await {
            Ok(Outcome::ToolResult { result }) if result.is_skipped() => {
                Err(skipped(result.output().render()))
            }
            Ok(Outcome::ToolResult { result }) => Ok(result.into_result()?),
            Ok(_) => Err(ToolExecutionError::other("the tool gave no tool result").into()),
            Err(report) if report.kind == ErrorKind::Denied => Err(skipped(report.message)),
            Err(report) => Err(ToolExecutionError::from(report).into()),
        }
    }
}

/// The function of every tool in the toolbox.
pub(crate) async fn run(arguments: Value) -> Result<ToolOutput, ToolError> {
    let body = BODY
        .try_with(Arc::clone)
        .map_err(|_| ToolExecutionError::other("the tool was called outside its agent"))?;
    body.take_error();
    let result = body.run(arguments).await;
    *body.last_error.lock() = result.as_ref().err().map(|failure| failure.error.clone());
    result
}
