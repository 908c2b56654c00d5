//! Adds the argument for a pass to the tools that a server lists. All else keeps its order and its text.

use serde_json::value::RawValue;

use super::catalog::Catalog;
use super::message::{self, Members, Message};
use crate::guard::PASS;

/// The reply to a `tools/list`, unless no tool in it can get a pass.
pub fn with_passes(reply: &Message, catalog: &Catalog) -> Option<Vec<u8>> {
    let result = reply.members.object("result");
    let tools: Vec<&RawValue> = serde_json::from_str(result.raw("tools")?.get()).ok()?;
    let changed: Vec<_> = tools.iter().map(|tool| with_pass(tool, catalog)).collect();
    changed.iter().flatten().next()?;
    let tools = changed.iter().zip(tools).map(|(new, old)| new.as_deref().unwrap_or(old));
    let tools = message::raw(&tools.collect::<Vec<_>>());
    let result = message::raw(&result.with("tools", &tools));
    Some(message::line(&reply.members.clone().with("result", &result)))
}

fn with_pass(tool: &RawValue, catalog: &Catalog) -> Option<Box<RawValue>> {
    let (field, is_required) = catalog.contract_of(tool)?.pass_field()?;
    let (tool, field) = (Members::of(tool), message::raw(&field));
    let schema = tool.object("inputSchema");
    let properties = message::raw(&schema.object("properties").with(PASS, &field));
    let mut required: Vec<String> = schema.get("required").unwrap_or_default();
    required.push(PASS.to_owned());
    let (mut schema, required) = (schema.with("properties", &properties), message::raw(&required));
    if is_required {
        schema = schema.with("required", &required);
    }
    Some(message::raw(&tool.with("inputSchema", &message::raw(&schema))))
}
