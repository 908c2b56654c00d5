//! A call's secret arguments, kept in memory to take them out of whatever is stored or logged.

mod layers;
mod placeholder;
mod search;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde::de::DeserializeOwned;

use super::limits::MAX_SECRET_VALUES;
use super::scalars::{Scalar, scalars};
use super::{Cipher, Invalid, Json, MAX_MESSAGE_BYTES, clip};
pub use placeholder::has_placeholder;
use search::{TELLING_BYTES, Text, TooMuch, find};

/// What stands in the ledger for a `secret` argument, and for a secret in a message.
pub(crate) const REDACTED: &str = "[secret]";

type Values = BTreeSet<Arc<str>>;

/// The strings and numbers in some secret arguments.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    declared: Values,
    /// Those of arguments of which only a call inside knows the roles. Payloads may have them.
    presumed: Values,
    /// The ledger's, once the call has met it.
    pub(crate) salt: Option<Cipher>,
}

impl Secrets {
    pub(crate) fn of<'a>(jsons: impl IntoIterator<Item = &'a str>) -> Self {
        let mut declared = Values::new();
        for json in jsons {
            let mut spelt_until = 0;
            for Scalar { range, is_string, names_at_depth } in scalars(json) {
                if let Some((bytes, end)) = byte_string(json, range.start).filter(|_| !is_string) {
                    declared.extend(spellings_of(&bytes).map(Arc::from));
                    // Its bytes one by one would be found everywhere, and hide nothing.
                    spelt_until = if bytes.len() >= TELLING_BYTES { end } else { 0 };
                }
                if range.start < spelt_until {
                    continue;
                }
                let value = match is_string {
                    // One past the limit is enough for every search to refuse.
                    _ if names_at_depth.is_some() || declared.len() > MAX_SECRET_VALUES => continue,
                    true => {
                        serde_json::from_str(&json[range.start - 1..=range.end]).unwrap_or_default()
                    }
                    false => json[range].to_owned(),
                };
                declared.extend(Some(value.trim()).filter(|it| !it.is_empty()).map(Arc::from));
            }
        }
        Self { declared, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.declared.is_empty() && self.presumed.is_empty()
    }

    /// About how much memory they take.
    pub(crate) fn bytes(&self) -> usize {
        self.all().map(|it| it.len() + 64).sum()
    }

    pub(crate) fn only_presume(&mut self) {
        self.presumed.append(&mut self.declared);
    }

    pub(crate) fn extend(&mut self, more: &Self) {
        self.declared.extend(more.declared.iter().cloned());
        self.presumed.extend(more.presumed.iter().cloned());
        self.salt = self.salt.take().or_else(|| more.salt.clone());
    }

    /// What to take out of the result of a call with these secrets and the stored `arguments`, when the
    /// calls inside it had `inner`. Its replay cannot put those back, so none goes that may be chance.
    pub(crate) fn for_result(&self, inner: &Self, arguments: &str) -> Self {
        let mut inner = inner.clone();
        let plain = if inner.is_empty() { Self::default() } else { Self::of([arguments]) };
        inner.declared.retain(|it| {
            self.presumed.contains(it)
                || (it.len() >= TELLING_BYTES && !plain.declared.contains(it))
        });
        let mut secrets = self.clone();
        secrets.extend(&inner);
        secrets
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        self.declared.union(&self.presumed).map(|it| &**it)
    }

    /// Whether `text` has one of them in it.
    pub(crate) fn are_in(&self, text: &str) -> bool {
        !find(self.all(), text, Text::Message).is_ok_and(|found| found.is_empty())
    }

    /// An error's text, fit to be stored. Nothing decodes it, so whatever looks like a secret goes.
    pub(crate) fn message(&self, text: &str) -> String {
        let Ok(found) = find(self.all(), text, Text::Message) else { return REDACTED.to_owned() };
        let (mut blanked, mut copied) = (String::new(), 0);
        for (range, _) in found {
            blanked.extend([&text[copied..range.start], REDACTED]);
            copied = range.end;
        }
        clip(&(blanked + &text[copied..]), MAX_MESSAGE_BYTES)
    }

    /// A result, with placeholders.
    pub(crate) fn blank(&self, result: Json) -> Result<Json, Invalid> {
        let refuse = |error| Invalid::caused_by("the result cannot be stored", error);
        let blanked = self.blank_json(result.as_str(), |_| false).map_err(refuse)?;
        blanked.map_or(Ok(result), |text| Json::encode(&Json::from_text(text)?))
    }

    /// Arguments, with placeholders. The names that have roles stay, since the roles go by those.
    pub(crate) fn blank_arguments(
        &self,
        json: &str,
        with_roles: &[&String],
    ) -> Result<String, Invalid> {
        let stays = |it: &Scalar| {
            let text = &json[it.range.clone()];
            text == REDACTED
                || (it.names_at_depth == Some(1) && with_roles.iter().any(|name| *name == text))
        };
        let refuse = |error| Invalid::caused_by("an argument cannot be stored", error);
        Ok(self.blank_json(json, stays).map_err(refuse)?.unwrap_or_else(|| json.to_owned()))
    }

    /// A part's label, with placeholders.
    pub(crate) fn blank_name(&self, name: &str) -> Result<String, Invalid> {
        Ok(self.blank(Json::encode(name)?)?.decode().unwrap_or_default())
    }

    /// `None` if there is no secret in it.
    fn blank_json(
        &self,
        json: &str,
        stays: impl Fn(&Scalar) -> bool,
    ) -> Result<Option<String>, TooMuch> {
        let mut scalars = scalars(json).filter(|it| !stays(it)).peekable();
        if self.declared.is_empty() || scalars.peek().is_none() {
            return Ok(None);
        }
        let found = find(self.declared.iter().map(|it| &**it), json, Text::Json)?;
        let (mut blanked, mut copied, mut ahead) = (String::new(), 0, &found[..]);
        for Scalar { range: scalar, is_string, .. } in scalars.take_while(|_| !found.is_empty()) {
            ahead = &ahead[ahead.partition_point(|(range, _)| range.end <= scalar.start)..];
            for (range, secrets) in ahead.iter().take_while(|(range, _)| range.start < scalar.end) {
                let piece = match is_string {
                    true => range.start.max(scalar.start)..range.end.min(scalar.end),
                    false if copied == scalar.end => continue,
                    false => scalar.clone(),
                };
                blanked += &json[copied..piece.start];
                copied = piece.end;
                blanked += &placeholder::write(
                    self.salt.as_ref().ok_or(TooMuch)?,
                    &json[piece],
                    secrets,
                    is_string,
                );
            }
        }
        Ok((copied > 0).then(|| blanked + &json[copied..]))
    }

    /// A stored result, [restored](Self::restore).
    pub(crate) fn decode<T: DeserializeOwned>(
        &self,
        result: &Json,
    ) -> Result<T, serde_json::Error> {
        let result = self.restore(result);
        if placeholder::may_hide_other_data(result.as_str()) {
            let why = "it has a number or a word that is blanked as a secret of the first call, which this one lacks";
            return Err(serde::de::Error::custom(why));
        }
        // serde quotes the value that it refuses.
        result.decode().map_err(|error| match error.to_string() {
            words if self.are_in(&words) => serde::de::Error::custom(self.message(&words)),
            _ => error,
        })
    }

    /// Stored JSON, with these secrets back in the places that had the very same.
    pub(crate) fn restore(&self, json: &Json) -> Json {
        let salt = self.salt.as_ref().filter(|_| has_placeholder(json.as_str()));
        let restored = salt.map(|salt| placeholder::restore(salt, json.as_str(), self.all()));
        restored.and_then(|text| Json::from_text(text).ok()).unwrap_or_else(|| json.clone())
    }
}

/// The list of bytes whose first number is at `start`, and where it ends. That is all that serde makes of a `Vec<u8>`.
fn byte_string(json: &str, start: usize) -> Option<(Vec<u8>, usize)> {
    let list = json.get(start.checked_sub(1)?..).filter(|list| list.starts_with('['))?;
    let mut lists = serde_json::Deserializer::from_str(list).into_iter::<Vec<u8>>();
    let bytes = lists.next()?.ok().filter(|bytes| bytes.len() >= 4)?;
    Some((bytes, start - 1 + lists.byte_offset()))
}

fn spellings_of(bytes: &[u8]) -> impl Iterator<Item = String> {
    let spellings = match str::from_utf8(bytes).map(str::trim).ok().filter(|text| text.len() >= 4) {
        Some(text) => vec![text.to_owned()],
        None => vec![
            search::listed(bytes),
            hex::encode(bytes),
            STANDARD_NO_PAD.encode(bytes),
            URL_SAFE_NO_PAD.encode(bytes),
        ],
    };
    spellings.into_iter()
}
