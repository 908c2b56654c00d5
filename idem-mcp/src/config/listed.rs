//! What a server says of its tools.

use std::collections::{BTreeMap, BTreeSet};

use idem_core::text::quote;
use serde::Deserialize;
use serde_json::Value;

/// One entry of a `tools/list` result. Deserialise it from the entry's JSON.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedTool {
    name: String,
    #[serde(default)]
    input_schema: Value,
    #[serde(default)]
    annotations: Value,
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

    /// The top-level fields of the arguments, unless the tool has no schema.
    pub(super) fn fields(&self) -> Option<BTreeSet<String>> {
        let root = Some(&self.input_schema).filter(|schema| schema.is_object())?;
        let (mut fields, mut followed, mut unread) = (BTreeSet::new(), BTreeSet::new(), vec![root]);
        while let Some(schema) = unread.pop() {
            let properties = schema["properties"].as_object();
            fields.extend(properties.into_iter().flat_map(|all| all.keys().cloned()));
            for branches in ["allOf", "anyOf", "oneOf"] {
                unread.extend(schema[branches].as_array().into_iter().flatten());
            }
            let target = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
            unread.extend(target.filter(|to| followed.insert(*to)).and_then(|to| root.pointer(to)));
        }
        Some(fields)
    }
}

const PREAMBLE: &str = "\
# How idem guards this server's tools. Beside `kind`, a write may want:
#   key = [\"order\"]      one run for each value of these fields, whoever asks
#   ignore = [\"reason\"]  fields that a model may reword when it retries
#   secret = [\"token\"]   fields that are never stored in clear
#
# Name the server, so that its records outlast a change to its command line:
# server = \"billing\"
";

/// A starting idem.toml, with an entry for each write. A tool that passes through gets only a
/// comment, so that `idem check` notices if it loses its hint.
pub fn starter<'a>(tools: impl IntoIterator<Item = &'a ListedTool>) -> String {
    let by_name: BTreeMap<_, _> = tools.into_iter().map(|tool| (tool.name(), tool)).collect();
    let (mut writes, mut others) = (String::new(), String::new());
    for (name, tool) in by_name {
        if let Some(hint) = tool.harmless_hint() {
            others += &format!("\n# {} passes through: {hint}", quote(name, 200));
            continue;
        }
        let table = |name: &str, value| toml::Table::from_iter([(name.to_owned(), value)]);
        let entry = table(name, table("kind", "write".into()).into());
        writes += &format!("\n{}", table("tools", entry.into()));
        let fields: Vec<_> = tool.fields().iter().flatten().map(|name| quote(name, 80)).collect();
        if !fields.is_empty() {
            writes += &format!("# fields: {}\n", fields.join(", "));
        }
    }
    format!("{}\n", format!("{PREAMBLE}{writes}{others}").trim_end())
}
