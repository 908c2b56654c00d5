//! One `[tools.NAME]` table, as it is written.

use std::fmt;
use std::time::Duration;

use idem_core::adapter::Roles;
use idem_core::{OnUnknown, Once, Replan};
use serde::de::{self, Deserializer};
use serde::{Deserialize, de::value::SeqAccessDeserializer};
use toml::Spanned;

use super::Lookup;
use crate::tree::path_of;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of options, under [tools.NAME]")]
pub(super) struct Entry {
    pub(super) kind: Option<Kind>,
    key: Option<Spanned<Fields>>,
    ignore: Option<Spanned<Fields>>,
    secret: Option<Spanned<Fields>>,
    pub(super) once: Option<OnceIn>,
    pub(super) undoes: Option<Spanned<String>>,
    pub(super) approval: Option<Approval>,
    pub(super) repeats: Option<Repeats>,
    pub(super) verify: Option<Lookup>,
    pub(super) settle: Option<Span>,
    pub(super) replan: Option<Replan>,
    pub(super) provider_dedupes: Option<Span>,
    pub(super) safe_to_repeat: Option<bool>,
    pub(super) on_unknown: Option<OnUnknown>,
    pub(super) errors: Option<Errors>,
    #[serde(default)]
    pub(super) rejections: Vec<Rejection>,
    pub(super) cancel: Option<Cancel>,
    pub(super) timeout: Option<Span>,
    pub(super) wait: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OnceIn {
    Turn,
    Conversation,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Errors {
    Outcome,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Repeats {
    Hold,
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a boolean, or \"operator\"")]
pub(super) enum Approval {
    Needed(bool),
    By(Approver),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Approver {
    Operator,
}

/// An error that proves that nothing happened.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected a phrase in quotes, or an error's code")]
pub(crate) enum Rejection {
    Code(i64),
    Phrase(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cancel {
    Withhold,
    Forward,
}

impl From<OnceIn> for Once {
    fn from(scope: OnceIn) -> Self {
        match scope {
            OnceIn::Turn => Self::Turn,
            OnceIn::Conversation => Self::Conversation,
        }
    }
}

impl Entry {
    /// Whether it sets anything but `kind`. Every other option is about writes.
    pub(super) fn has_options(&self) -> bool {
        *self != Self { kind: self.kind, ..Self::default() }
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &Spanned<Fields>> {
        [&self.key, &self.ignore, &self.secret].into_iter().flatten()
    }

    pub(super) fn roles(&self) -> Roles {
        let name = |field: &String| match &path_of(field)[..] {
            [name] if !name.starts_with('/') => name.clone(),
            _ => field.clone(),
        };
        let [key, ignore, mut secret] = [&self.key, &self.ignore, &self.secret]
            .map(|fields| Vec::from_iter(fields.iter().flat_map(|it| &it.get_ref().0).map(name)));
        // What a pointer takes out of a secret field is as secret.
        let is_in_secret = |field: &&String| {
            !secret.contains(field)
                && secret.iter().any(|outer| path_of(field).starts_with(&path_of(outer)))
        };
        let inside: Vec<_> = key.iter().chain(&ignore).filter(is_in_secret).cloned().collect();
        secret.extend(inside);
        Roles { key, ignore, secret }
    }

    /// Refuses options that contradict each other.
    pub(super) fn check(&self) -> Result<(), String> {
        let roles = self.roles();
        roles.check().map_err(|refusal| refusal.to_string())?;
        self.verify.iter().try_for_each(|lookup| lookup.check(&roles.secret))?;
        let is_blank =
            |it: &Rejection| matches!(it, Rejection::Phrase(text) if text.trim().is_empty());
        let fix = if self.kind == Some(Kind::Read) && self.has_options() {
            "a read takes no other option; remove them, or set `kind = \"write\"`"
        } else if self.once.is_some() && !roles.key.is_empty() {
            "`key` already makes the call run once; keep `key` or `once`"
        } else if self.replan.is_some() && !roles.key.is_empty() {
            "a call with a `key` is never held; keep `key` or `replan`"
        } else if self.repeats == Some(Repeats::Run)
            && (self.once.is_some() || !roles.key.is_empty())
        {
            "`key` and `once` make a call run once; keep that, or `repeats`"
        } else if self.rejections.iter().any(is_blank) {
            "a blank phrase in `rejections` would match every error; remove it"
        } else if self.settle.is_some() && self.verify.is_none() {
            "`settle` says when `verify` is believed; add `verify`, or remove it"
        } else if self.key.is_some() && roles.key.is_empty() {
            "an empty `key` makes no business key; name a field, or remove it"
        } else if self.safe_to_repeat == Some(true) && self.on_unknown.is_some() {
            "under `safe_to_repeat` a call in doubt always runs again; remove `on_unknown`"
        } else if self.provider_dedupes == Some(Span(Duration::ZERO)) {
            "`provider_dedupes` cannot be zero; lengthen it or remove it"
        } else if self.timeout == Some(Span(Duration::ZERO)) {
            "a `timeout` of zero would leave every call in doubt; give the tool time to answer"
        } else {
            return Ok(());
        };
        Err(fix.to_owned())
    }
}

/// A list of field names, or a lone one.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Fields(pub(super) Vec<String>);

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct OneOrMany;

        impl<'de> de::Visitor<'de> for OneOrMany {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a field's name, or a list of them")
            }

            fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
                Ok(vec![name.to_owned()])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, names: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(names))
            }
        }

        from.deserialize_any(OneOrMany).map(Self)
    }
}

/// A duration with its unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span(pub(super) Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let span = String::deserialize(from).ok();
        span.and_then(|text| humantime::parse_duration(&text).ok()).map(Self).ok_or_else(|| {
            de::Error::custom("expected a duration in quotes, such as \"30s\", \"5m\" or \"24h\"")
        })
    }
}
