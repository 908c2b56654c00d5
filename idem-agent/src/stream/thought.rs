//! A block of reasoning under assembly. A provider checks it against its signature when it comes back.

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::draft::Draft;
use super::events::unreadable;
use super::incomplete::Incomplete;

#[derive(Default)]
pub(super) struct Thought {
    text: String,
    signature: String,
}

impl Thought {
    pub fn extend(
        &mut self,
        text: Option<String>,
        signature: Option<String>,
        draft: &mut Draft,
    ) -> Result<(), Incomplete> {
        for (whole, more) in [(&mut self.text, text), (&mut self.signature, signature)] {
            let more = more.unwrap_or_default();
            draft.count(&more)?;
            whole.push_str(&more);
        }
        Ok(())
    }

    /// Hands it to the draft, in the `shape` that a provider gives a text and its signature.
    pub fn finish(
        self,
        draft: &mut Draft,
        shape: impl FnOnce(&str, &str) -> Value,
    ) -> Result<(), Incomplete> {
        draft.uncount(&self.text);
        draft.uncount(&self.signature);
        draft.push_reasoning(to_raw_value(&shape(&self.text, &self.signature)).map_err(unreadable)?)
    }
}
