//! Keeps a tool that an adapter guards from being guarded again by its own `#[idempotent]`.

use std::sync::{Arc, OnceLock};

use super::current::Current;
use crate::api::Scope;
use crate::base::{Invalid, KeyId, excerpt};
use crate::model::Error;

tokio::task_local! {
    static SOLE: Arc<Sole>;
}

struct Sole {
    call: Option<KeyId>,
    has_parts: bool,
    refused: OnceLock<String>,
}

/// Runs the `body` of the current call. An `#[idempotent]` function that it calls is refused before
/// it has a record, and its tool name is returned. If the call `has_parts`, only a function with the
/// call's own name is.
pub async fn as_sole_guard<F: Future>(has_parts: bool, body: F) -> (F::Output, Option<String>) {
    let call = Scope::ambient().parent().map(Current::key);
    let sole = Arc::new(Sole { call, has_parts, refused: OnceLock::new() });
    let output = SOLE.scope(Arc::clone(&sole), body).await;
    (output, sole.refused.get().cloned())
}

pub(crate) fn check_sole_guard(tool: &str) -> Result<(), Error> {
    let Ok(sole) = SOLE.try_with(Arc::clone) else { return Ok(()) };
    let scope = Scope::ambient();
    let parent = scope.parent().filter(|parent| Some(parent.key()) == sole.call);
    if parent.is_none_or(|parent| sole.has_parts && parent.0.record.tool != tool) {
        return Ok(());
    }
    sole.refused.get_or_init(|| tool.to_owned());
    Err(Invalid::new(format!(
        "`{}` did not run, because the tool that calls it is guarded as well; keep one of the two guards",
        excerpt(tool, 80)
    ))
    .into())
}
