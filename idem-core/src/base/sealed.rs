//! The stored form of an encrypted payload. The machine moves and compares these, and has no key.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Json;

/// Opens an encrypted text, which goes on as `{id of the key}:{base64}` to the end of its string.
pub(crate) const SEALED_TEXT: &str = "idem:sealed:";
/// Opens encrypted JSON.
pub(crate) const SEALED_JSON: &str = r#"{"idem:sealed":"#;

#[derive(Serialize, Deserialize)]
pub(crate) struct Sealed<'a> {
    #[serde(rename = "idem:sealed")]
    pub(crate) whole: &'a str,
    /// What an outline keeps of a large payload.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub(crate) start: Option<&'a str>,
    /// The payload's shape, with keyed hashes for values.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub(crate) compare: Option<&'a RawValue>,
}

impl Json {
    pub(crate) fn is_sealed(&self) -> bool {
        self.as_str().starts_with(SEALED_JSON)
    }

    pub(crate) fn sealed(&self) -> Option<Sealed<'_>> {
        self.is_sealed().then(|| serde_json::from_str(self.as_str()).ok()).flatten()
    }

    /// JSON that is equal, member by member, where the payloads are.
    pub(crate) fn comparable(&self) -> &str {
        self.sealed().map_or(self.as_str(), |it| it.compare.map_or("null", RawValue::get))
    }
}
