//! The toolbox, with its own retries.

use std::sync::Arc;

use idem::Step;
use idem::agent::{Status, Tool, ToolCall, ToolResult, Toolbox, Write};
use serde_json::{Value, json};

use super::Answers;
use crate::answer::{Answer, Told};
use crate::errand::Errand;
use crate::model::Request;
use crate::tool::{DEDUPE_WINDOW, Keying, Tool as Declared};

pub fn dispatch<'a>(
    step: &'a Step,
    errand: &'a Arc<Errand>,
    requests: &'a [Request],
) -> Answers<'a> {
    Box::pin(async move {
        let call = |it: &Request| ToolCall::new(&it.id, errand.tool.name(), json!(it.wording));
        let calls: Vec<_> = requests.iter().map(call).collect();
        toolbox(step, errand).dispatch(step, &calls).await.iter().map(read).collect()
    })
}

fn toolbox(step: &Step, errand: &Arc<Errand>) -> Toolbox {
    let (declared, runner, verifier) = (errand.tool, Arc::clone(errand), Arc::clone(errand));
    let run = move |arguments: Value| {
        let errand = Arc::clone(&runner);
        async move { errand.run(serde_json::from_value(arguments).unwrap()).await }
    };
    let tool = Tool::write(declared.name(), run).classify(move |error| declared.classify(error));
    let mut tool = with_options(tool, declared);
    if declared.verifies && !declared.has_parts {
        tool = tool.verify(move |first| {
            let errand = Arc::clone(&verifier);
            async move { errand.verify(&first.provider_key()).await }
        });
    }
    Toolbox::new(step.turn().ledger()).register(tool).unwrap()
}

/// Adds the options that do not depend on the types of a tool's value and error.
pub fn with_options<T, E>(
    tool: Tool<Write, Value, T, E>,
    declared: Declared,
) -> Tool<Write, Value, T, E> {
    let mut tool = tool.on_unknown(declared.on_unknown).replan(declared.replan);
    tool = match declared.keying {
        Keying::Business => tool.key("order"),
        Keying::Once(scope) => tool.once(scope),
        _ => tool,
    };
    if declared.ignores_memo {
        tool = tool.ignore("memo");
    }
    if declared.has_parts {
        tool = tool.resumable();
    }
    if declared.provider_dedupes && !declared.has_parts {
        tool = tool.provider_dedupes(DEDUPE_WINDOW);
    }
    tool
}

fn read(result: &ToolResult) -> Answer {
    let (receipt, notice) = (result.receipt.as_ref(), result.notice.as_ref().map(|it| it.as_str()));
    let told = match (result.status, &result.result) {
        (Status::Ran | Status::Replayed, Some(value)) => {
            Told::value(value.get(), notice.unwrap_or_default())
        }
        (Status::Failed, _) => Told::Declined,
        _ => Told::in_words(notice.unwrap_or_default(), receipt),
    };
    Answer::new(told, receipt)
}
