//! A `verify` table, as it is written: which read tool to ask about a run in doubt, and what to look for.

use serde::Deserialize;
use serde_json::{Map, Value};

/// The placeholder that stands for no argument.
pub(crate) const PROVIDER_KEY: &str = "provider_key";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `tool`, `arguments` and `find`")]
pub(crate) struct Lookup {
    pub(crate) tool: String,
    #[serde(default)]
    pub(crate) arguments: Map<String, Value>,
    /// The members of an object in the tool's JSON, or a phrase in its text.
    pub(crate) find: Value,
}

/// `text` in pieces, each with whether it is the name of a field that stood in braces.
pub(crate) fn placeholders(mut text: &str) -> Vec<(&str, bool)> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once('{')
        && let Some((field, after)) = rest.split_once('}')
    {
        pieces.extend([(before, false), (field, true)]);
        text = after;
    }
    pieces.push((text, false));
    pieces.retain(|(piece, is_field)| *is_field || !piece.is_empty());
    pieces
}

fn fields_in(template: &Value) -> Vec<String> {
    match template {
        Value::String(text) => placeholders(text)
            .into_iter()
            .filter(|(_, is_field)| *is_field)
            .map(|it| it.0.to_owned())
            .collect(),
        Value::Array(all) => all.iter().flat_map(fields_in).collect(),
        Value::Object(all) => all.values().flat_map(fields_in).collect(),
        _ => Vec::new(),
    }
}

impl Lookup {
    /// The fields of the run that it quotes.
    pub(crate) fn fields(&self) -> Vec<String> {
        self.arguments.values().chain([&self.find]).flat_map(fields_in).collect()
    }

    /// Refuses a search that would take another call's effect for this run's.
    pub(super) fn check(&self, secret: &[String]) -> Result<(), &'static str> {
        match &self.find {
            _ if self.fields().iter().any(|field| secret.contains(field)) => Err(
                "`verify` quotes a secret field, which is not stored; look for the run by another",
            ),
            // "No refund for O7" has the order's name in it too.
            Value::String(text)
                if placeholders(text)
                    .iter()
                    .all(|(it, is_field)| *is_field || it.trim().is_empty()) =>
            {
                Err(
                    "a `find` that is text needs the words of a success too, such as \"refunded {order}\"",
                )
            }
            Value::String(_) | Value::Object(_) if !fields_in(&self.find).is_empty() => Ok(()),
            _ => Err("`find` must tell this run from others, as { order = \"{order}\" } does"),
        }
    }
}
