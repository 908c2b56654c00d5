//! What a server says of its tools.

use std::sync::Arc;

use idem_core::text::quote;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::schema::Schema;
use crate::tree::path_of;

/// One entry of a `tools/list` result. Deserialise it from the entry's JSON.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedTool {
    name: String,
    #[serde(default, deserialize_with = "schema")]
    pub(super) input_schema: Option<Arc<Schema>>,
    #[serde(default)]
    pub(super) output_schema: Value,
    #[serde(default)]
    annotations: Value,
}

fn schema<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Arc<Schema>>, D::Error> {
    Ok(Some(Value::deserialize(from)?).filter(Value::is_object).map(Schema::new).map(Arc::new))
}

impl ListedTool {
    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The hint that lets the tool pass through, if it has one.
    pub(super) fn harmless_hint(&self) -> Option<&'static str> {
        [("readOnlyHint", "hinted read-only"), ("idempotentHint", "hinted idempotent")]
            .into_iter()
            .find_map(|(hint, reason)| (self.annotations[hint] == true).then_some(reason))
    }

    /// Refuses a name or a pointer that leads nowhere in the tool's schema.
    pub(super) fn check_field(&self, field: &str) -> Result<(), String> {
        let Some(mut place) = self.input_schema.as_deref().map(Schema::top) else { return Ok(()) };
        for (depth, step) in path_of(field).iter().enumerate() {
            let known = place.fields();
            place = match step.parse::<usize>() {
                _ if known.contains(step.as_str()) => place.field(step),
                Ok(_) if depth > 0 && place.allows("array") => place.elements(),
                // A free-form object can have any member.
                _ if depth > 0 && known.is_empty() && place.allows("object") => break,
                _ => {
                    let known: Vec<_> = known.iter().map(|name| quote(name, 80)).collect();
                    let [tool, field] = [&self.name, field].map(|name| quote(name, 80));
                    let whose = if depth == 0 { "its fields" } else { "the fields there" };
                    return Err(format!(
                        "the tool {tool} has no field {field}; {whose} are [{}]",
                        known.join(", ")
                    ));
                }
            };
        }
        Ok(())
    }
}
