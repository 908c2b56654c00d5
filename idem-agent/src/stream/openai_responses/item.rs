//! One item of a response's output.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::stream::draft::Draft;
use crate::stream::events::{arguments_text, encoded_twice};
use crate::stream::incomplete::Incomplete;

/// Some members stay loose, since each type of item gives them its own shape.
#[derive(Deserialize)]
pub struct Item<'a> {
    pub r#type: String,
    status: Option<String>,
    call_id: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
    pub content: Option<&'a RawValue>,
    #[serde(default)]
    execution: Value,
    #[serde(default)]
    environment: Value,
}

impl Item<'_> {
    pub fn is_call(&self) -> bool {
        self.r#type == "function_call" || self.is_custom()
    }

    pub fn is_custom(&self) -> bool {
        self.r#type == "custom_tool_call"
    }

    pub fn is_reasoning(&self) -> bool {
        self.r#type == "reasoning"
    }

    /// Whether it waits for the client, in a shape that a `ToolCall` cannot hold.
    pub fn is_unread(&self) -> bool {
        match self.r#type.as_str() {
            "computer_call" | "local_shell_call" | "apply_patch_call" | "mcp_approval_request" => {
                true
            }
            "shell_call" => self.environment["type"] != "container_reference",
            kind => kind.ends_with("_call") && !self.is_call() && self.execution == "client",
        }
    }

    pub fn is_cut_short(&self) -> bool {
        self.status.as_deref().is_some_and(|status| status != "completed")
    }

    pub fn id(&self) -> &str {
        self.call_id.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    /// A function's JSON, or a custom tool's free text.
    pub fn arguments(&self) -> Result<String, Incomplete> {
        if self.is_custom() {
            return arguments_text(self.input);
        }
        let text = arguments_text(self.arguments)?;
        Ok(encoded_twice(&text).unwrap_or(text))
    }

    /// Tells the call at `position` which tool it is for.
    pub fn identify(&self, position: usize, draft: &mut Draft) -> Result<(), Incomplete> {
        draft.set_namespace(position, self.namespace.as_deref().unwrap_or_default())?;
        draft.identify(position, self.id(), self.name())
    }
}
