//! One payload, into its encrypted form and out of it.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::base::{Cipher, Json, SEALED_JSON, SEALED_TEXT, Sealed, canonical};
use crate::model::{INLINE_BYTES, Keyring, Partial, START_BYTES, Slot};

/// What a reader without the key is shown.
const WITHHELD: &str = "[encrypted]";
/// Arguments whose hashes would take more than this are compared as a whole.
const COMPARED_BYTES: usize = 256 << 10;

impl Slot<'_> {
    /// Encrypts it under the newest key, if there is one. In clear, it is only kept from passing for encrypted.
    pub(super) fn seal(self, keyring: Option<&Keyring>, namespace: &str) {
        let Some((Keyring { salt, .. }, key)) = keyring.zip(keyring.and_then(|it| it.keys.last()))
        else {
            return self.defuse();
        };
        let seal =
            |text: &str| format!("{SEALED_TEXT}{:08x}:{}", key.id(), key.seal(text, namespace));
        let (compare, json) = match self {
            Self::Text(text) => return *text = seal(text),
            Self::Arguments(json) | Self::Report(json) | Self::Value(json)
                if matches!(json.as_str(), "null" | "{}") =>
            {
                return;
            }
            Self::Arguments(json) => (members_hashed(salt, json), json),
            Self::Value(json) => (hashed(salt, json), json),
            Self::Report(json) => {
                let remainder = json
                    .decode::<Partial>()
                    .map_or(Json::null(), |it| members_hashed(salt, &it.remainder));
                (Json::of(&Partial { done: Json::null(), remainder }), json)
            }
        };
        let (whole, compare) =
            (seal(json.as_str()), serde_json::from_str::<&RawValue>(compare.as_str()).ok());
        let is_large = whole.len() + compare.map_or(0, |it| it.get().len()) > INLINE_BYTES - 64;
        let start = is_large.then(|| seal(json.start(START_BYTES).as_str()));
        *json = Json::of(&Sealed { whole: &whole, start: start.as_deref(), compare });
    }

    fn defuse(self) {
        match self {
            Self::Text(text) if text.contains(SEALED_TEXT) => {
                *text = text.replace(SEALED_TEXT, "idem:sealed;")
            }
            Self::Arguments(json) | Self::Report(json) | Self::Value(json) if json.is_sealed() => {
                let spaced =
                    json.as_str().replacen(SEALED_JSON, &SEALED_JSON.replacen('{', "{ ", 1), 1);
                *json = Json::from_text(spaced).unwrap_or_else(|_| Json::null());
            }
            _ => {}
        }
    }

    /// If it is encrypted, the id of its key and its ciphertext.
    pub(super) fn ciphertext(&self) -> Option<(u32, &str)> {
        let text = match self {
            Self::Text(text) => text.as_str(),
            Self::Arguments(json) | Self::Report(json) | Self::Value(json) => json.sealed()?.whole,
        };
        let (id, ciphertext) = text.split_once(SEALED_TEXT)?.1.split_once(':')?;
        Some((u32::from_str_radix(id, 16).ok()?, ciphertext))
    }

    /// Decrypts it. `None`, with nothing changed, if `keyring` cannot.
    pub(super) fn open(&mut self, keyring: &Keyring, namespace: &str) -> Option<()> {
        let (id, ciphertext) = self.ciphertext()?;
        let clear = keyring.keys.iter().rfind(|key| key.id() == id)?.open(ciphertext, namespace)?;
        match self {
            // The machine may have put words of its own ahead of it.
            Self::Text(text) => text.replace_range(text.find(SEALED_TEXT)?.., &clear),
            Self::Arguments(json) | Self::Report(json) | Self::Value(json) => {
                **json = Json::from_text(clear).ok()?
            }
        }
        Some(())
    }

    pub(super) fn withhold(self) {
        match self {
            Self::Text(text) => text.replace_range(text.find(SEALED_TEXT).unwrap_or(0).., WITHHELD),
            Self::Arguments(json) | Self::Report(json) | Self::Value(json) => {
                *json = Json::of(WITHHELD)
            }
        }
    }
}

fn hashed(salt: &Cipher, json: &Json) -> Json {
    let canonical = canonical::encode(json, 0).unwrap_or_default();
    Json::of(&hex::encode(salt.mac("compare", &[canonical.as_bytes()]).prefix::<12>()))
}

fn members_hashed(salt: &Cipher, json: &Json) -> Json {
    let size = |members: &BTreeMap<String, Json>| {
        members.keys().map(|name| 6 * name.len() + 32).sum::<usize>()
    };
    match json.decode().ok().filter(|members| size(members) <= COMPARED_BYTES) {
        Some(members) => Json::of(&BTreeMap::from_iter(
            members.iter().map(|(name, value)| (name, hashed(salt, value))),
        )),
        None => hashed(salt, json),
    }
}
