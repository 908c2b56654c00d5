//! The toolbox, with its own retries.

use std::sync::Arc;

use idem::agent::{Status, Tool, ToolCall, Toolbox};
use idem::{Ledger, Step};
use serde_json::Value;

use super::{CALL_ID, Reply, as_json};
use crate::aftermath::errand::{Errand, sort, verify};
use crate::aftermath::model::Wording;
use crate::aftermath::plot::{Act, Release};
use crate::provider::ToolError;
use crate::tool::DEDUPE_WINDOW;

pub async fn call(
    step: &Step,
    errand: &Arc<Errand>,
    release: Release,
    act: Act,
    wording: Wording,
) -> Reply {
    let call = ToolCall::new(CALL_ID, errand.stage.plot.tool(act), as_json(&wording, release));
    let toolbox = toolbox(step.turn().ledger(), errand, release);
    let answer = toolbox.dispatch(step, &[call]).await.remove(0);
    let (error, record) = answer.receipt.map(|it| (it.error, it.record)).unwrap_or_default();
    let result = match (answer.status, answer.result) {
        (Status::Ran | Status::Replayed, Some(value)) => Ok(value.get().parse().unwrap()),
        _ => Err(error.map_or(ToolError::NoReply, ToolError::Idem)),
    };
    Reply { result, record }
}

pub fn toolbox(ledger: &Ledger, errand: &Arc<Errand>, release: Release) -> Toolbox {
    let (plot, mut toolbox) = (&errand.stage.plot, Toolbox::new(ledger));
    for act in plot.acts() {
        let (runner, checker) = (Arc::clone(errand), Arc::clone(errand));
        let run = move |arguments: Value| {
            Arc::clone(&runner).run(act, serde_json::from_value(arguments).unwrap())
        };
        let mut tool = Tool::write(plot.tool(act), run).classify(sort).ignore("note");
        tool = release.keys.iter().fold(tool, |tool, name| tool.key(*name));
        if let Some(undone) = plot.undone_by(act) {
            tool = tool.undoes(undone);
        }
        if plot.needs_approval() {
            tool = tool.approval(|_| true);
        }
        if plot.has_precondition {
            tool = tool.before(move |_| {
                let errand = Arc::clone(&checker);
                async move { errand.has_funds().await }
            });
        }
        if act == Act::Ship {
            tool = tool.resumable();
        } else if plot.provider_dedupes {
            tool = tool.provider_dedupes(DEDUPE_WINDOW);
        }
        if plot.verifies && act != Act::Ship {
            let stage = Arc::clone(&errand.stage);
            tool = tool.verify(move |first| verify(Arc::clone(&stage), first.provider_key()));
        }
        toolbox = toolbox.register(tool).unwrap();
    }
    toolbox
}
