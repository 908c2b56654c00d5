//! JSON text that is stored and handed back byte for byte.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::scalars::scalars;
use super::{Invalid, MAX_JSON_BYTES, Sealed, canonical, clip, excerpt};

/// Stored JSON: a call's arguments or its result. It stays text, so that no number is rounded.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Arc<Box<RawValue>>);

impl Json {
    /// Encodes a result, refusing one that would not come back as it went in.
    pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Self, Invalid> {
        let refuse = |fault| Invalid::caused_by("the result cannot be stored", fault);
        // serde_json would write NaN as null, and knows no limits.
        canonical::encode(value, 0).map_err(refuse)?;
        let raw = serde_json::value::to_raw_value(value)
            .map_err(|error| refuse(canonical::Fault::Custom(error.to_string())))?;
        if raw.get().len() > MAX_JSON_BYTES {
            return Err(refuse(canonical::Fault::TooLarge));
        }
        Ok(Self(Arc::new(raw)))
    }

    pub(crate) fn from_text(text: String) -> Result<Self, Invalid> {
        let raw = RawValue::from_string(text)
            .map_err(|error| Invalid::caused_by("the arguments are not JSON", error))?;
        Ok(Self(Arc::new(raw)))
    }

    pub(crate) fn null() -> Self {
        Self(Arc::default())
    }

    /// For a value that idem has made itself.
    pub(crate) fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(Arc::new(serde_json::value::to_raw_value(value).unwrap_or_default()))
    }

    /// The start of the text, as a JSON string. That of an encrypted payload is encrypted.
    pub(crate) fn start(&self, max_bytes: usize) -> Self {
        match self.sealed().and_then(|sealed| sealed.start) {
            Some(whole) => Self::of(&Sealed { whole, start: None, compare: None }),
            None => Self::of(&clip(self.as_str(), max_bytes)),
        }
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Its strings, unescaped, and its numbers, as they are written. Members' names are not among them.
    pub(crate) fn values(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let json = self.as_str();
        scalars(json).filter(|it| it.names_at_depth.is_none()).map(|it| {
            let (text, quoted) =
                (&json[it.range.clone()], || &json[it.range.start - 1..=it.range.end]);
            let unescaped = text.contains('\\').then(|| serde_json::from_str(quoted()).ok());
            unescaped.flatten().map_or(Cow::Borrowed(text), Cow::Owned)
        })
    }

    /// Decodes the text as a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_str(self.as_str())
    }

    /// The start of the text, on one line, with whatever could steer a terminal or a prompt escaped.
    pub fn excerpt(&self, max_bytes: usize) -> String {
        excerpt(self.as_str(), max_bytes)
    }

    /// Tells a stored `null`, which is what `()` becomes, from no value.
    pub(crate) fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        Self::deserialize(from).map(Some)
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Json {}

impl Hash for Json {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.excerpt(200))
    }
}
