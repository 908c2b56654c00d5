//! The tool as rig has it, and its declaration to the guard.

use std::sync::Arc;

use idem::agent::Retry;
use idem::{Class, Ledger, Verdict};
use idem_rig::{Tools, Write};
use parking_lot::Mutex;
use rig_agent::core::message::{ToolCall, ToolFunction, ToolName};
use rig_agent::tool::{DynamicTool, ToolExecutionError, ToolOutput};
use serde_json::json;

use crate::errand::Errand;
use crate::host::{attribute, toolbox};
use crate::model::Request;
use crate::provider::ToolError;
use crate::tool::Tool;

/// An agent's tools are built once, and each step has an errand of its own.
#[derive(Clone, Default)]
pub struct CurrentErrand(Arc<Mutex<Option<Arc<Errand>>>>);

impl CurrentErrand {
    pub fn set(&self, errand: &Arc<Errand>) {
        *self.0.lock() = Some(Arc::clone(errand));
    }

    fn get(&self) -> Arc<Errand> {
        self.0.lock().clone().unwrap()
    }
}

pub fn build(tool: Tool, errand: &CurrentErrand) -> DynamicTool {
    let schema = json!({"type": "object", "properties": {"cents": {}, "order": {}, "memo": {}}});
    let errand = errand.clone();
    DynamicTool::new(name(tool), "Charges a card", schema, move |arguments| {
        let (errand, wording) = (errand.get(), serde_json::from_value(arguments).unwrap());
        Box::pin(async move {
            let result = match tool.is_declared_idempotent {
                true => attribute::call(&errand, wording).await,
                false => errand.run(wording).await,
            };
            result.map(output).map_err(failure)
        })
    })
}

pub fn declare(ledger: &Ledger, tool: Tool, errand: &CurrentErrand) -> Tools {
    match tool.is_declared_idempotent {
        true => Tools::new(ledger).idempotent(name(tool).as_str()),
        false => Tools::new(ledger).write(tool.name(), |it| contract(it, tool, errand.clone())),
    }
}

pub fn call(tool: Tool, request: &Request) -> ToolCall {
    ToolCall::from_wire(&request.id, ToolFunction::new(name(tool), json!(request.wording)))
}

fn contract(write: Write, tool: Tool, errand: CurrentErrand) -> Write {
    let mut write = toolbox::with_options(write, tool).classify(move |error| {
        error.downcast_ref().map_or(Class::Unknown, |error| tool.classify(error))
    });
    if tool.has_retry {
        write = write.retry(Retry::new());
    }
    if tool.verifies && !tool.has_parts {
        write = write.verify(move |first| {
            let errand = errand.get();
            async move {
                Ok(match errand.verify(&first.provider_key()).await.map_err(failure)? {
                    Verdict::Happened(receipt) => Verdict::Happened(output(receipt)),
                    Verdict::DidNot => Verdict::DidNot,
                    _ => Verdict::CannotTell,
                })
            }
        });
    }
    write
}

fn name(tool: Tool) -> ToolName {
    ToolName::new(if tool.is_declared_idempotent { attribute::name(tool) } else { tool.name() })
        .unwrap()
}

fn output(receipt: usize) -> ToolOutput {
    ToolOutput::text(receipt.to_string())
}

fn failure(error: ToolError) -> ToolExecutionError {
    let feedback = error.to_string();
    ToolExecutionError::from_error(error).with_model_feedback(feedback)
}
