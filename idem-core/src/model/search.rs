//! How a record answers a search for text, and the terms by which a store can find it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::outline::is_large;
use super::{Record, State};
use crate::base::{Json, KeyId, SEALED_TEXT};

/// The hash of something that a search can ask for. Two things may share one.
pub type Term = u32;

/// Makes its record a candidate in every search. It stands in for terms that are too many, or unknown.
pub const ANY_TERM: Term = 0;

/// A value that passes either bound gets [`ANY_TERM`], so that indexing it costs a call little.
const MAX_INDEXED_BYTES: usize = 256 << 10;
const MAX_TERMS: usize = 4096;

/// How closely a record matches some text, best first. Case and surrounding spaces never count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[doc(hidden)]
pub enum Fit {
    /// One of its values is the text.
    Whole,
    /// A longer value has it, as whole words.
    Words,
    /// It is only part of a word, or of the JSON around the values.
    Part,
}

/// Makes the terms of one namespace.
pub(crate) struct Terms(crc32fast::Hasher);

impl Terms {
    pub(crate) fn of(namespace: &str) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(namespace.as_bytes());
        Self(hasher)
    }

    fn term(&self, kind: u8, of: &[u8]) -> Term {
        let mut hasher = self.0.clone();
        hasher.update(&[0, kind]);
        hasher.update(of);
        hasher.finalize()
    }

    pub(crate) fn call(&self) -> Term {
        self.term(b'c', &[])
    }

    pub(crate) fn tool(&self, tool: &str) -> Term {
        self.term(b't', tool.as_bytes())
    }

    /// An unresolved state has none: time changes it with no write, and the watch leads to it.
    pub(crate) fn state(&self, state: State) -> Option<Term> {
        (!state.is_unresolved()).then(|| self.term(b's', state.as_str().as_bytes()))
    }

    pub(crate) fn parent(&self, parent: KeyId) -> Term {
        self.term(b'p', parent.as_bytes())
    }

    /// `text` is [`folded`].
    pub(crate) fn whole(&self, text: &str) -> Term {
        self.term(b'v', text.as_bytes())
    }

    /// `text` is [`folded`].
    pub(crate) fn words(&self, text: &str) -> impl Iterator<Item = Term> {
        let words = text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty());
        words.map(|word| self.term(b'w', word.as_bytes()))
    }

    fn of_values<'a>(&self, values: impl Iterator<Item = Cow<'a, str>>) -> BTreeSet<Term> {
        let mut terms = BTreeSet::new();
        for value in values.map(|value| folded(&value)) {
            terms.extend(self.words(&value).chain([self.whole(&value)]));
            if terms.len() > MAX_TERMS {
                return [ANY_TERM].into();
            }
        }
        terms
    }

    fn of_json(&self, json: &Json) -> BTreeSet<Term> {
        match json.as_str().len() {
            _ if json.is_sealed() => BTreeSet::new(),
            ..=MAX_INDEXED_BYTES => self.of_values(json.values()),
            _ => [ANY_TERM].into(),
        }
    }
}

/// Text as searches compare it.
pub(crate) fn folded(text: &str) -> String {
    text.trim().to_lowercase()
}

impl Record {
    /// For a store: the terms of its [outline](Record::split), in rising order. See
    /// [`RecordScan::Terms`](crate::store::RecordScan::Terms).
    pub fn terms(&self) -> Vec<Term> {
        if !self.is_call() {
            return Vec::new();
        }
        let make = Terms::of(&self.namespace);
        let mut terms = make.of_values(self.message().into_iter());
        let inline = self.payloads().filter(|&(json, is_cut)| !is_cut && !is_large(json, is_cut));
        for json in inline.map(|(json, _)| json).chain(self.other_values()) {
            terms.extend(make.of_json(json));
        }
        terms.extend([make.call(), make.tool(&self.tool)]);
        terms.extend(
            make.state(self.state()).into_iter().chain(self.parent.map(|it| make.parent(it))),
        );
        terms.into_iter().collect()
    }

    /// For a store: the terms that a payload which was [set apart](Record::split) adds, in rising order.
    pub fn terms_of(&self, payload: &Json) -> Vec<Term> {
        Terms::of(&self.namespace).of_json(payload).into_iter().collect()
    }

    /// How closely its business key, arguments, results or error match `text`, if at all.
    #[doc(hidden)]
    pub fn fit(&self, text: &str) -> Option<Fit> {
        let text = folded(text);
        let stored = || {
            let all = self.payloads().map(|(json, _)| json).chain(self.other_values());
            all.filter(|json| !json.is_sealed())
        };
        let values = stored().flat_map(Json::values).chain(self.message());
        let best = values.filter_map(|value| fit(&folded(&value), &text)).min();
        best.or_else(|| stored().any(|it| folded(it.as_str()).contains(&text)).then_some(Fit::Part))
    }

    fn other_values(&self) -> impl Iterator<Item = &Json> {
        self.business_key().into_iter().chain(self.other_results())
    }

    fn message(&self) -> Option<Cow<'_, str>> {
        let failure = self.failure().filter(|it| !it.message.contains(SEALED_TEXT))?;
        Some(failure.message.as_str().into())
    }
}

fn fit(value: &str, text: &str) -> Option<Fit> {
    if value == text {
        return Some(Fit::Whole);
    }
    let joins = |left: &str, right: &str| {
        left.ends_with(char::is_alphanumeric) && right.starts_with(char::is_alphanumeric)
    };
    let fit_at = |(at, _)| {
        let is_apart = !joins(&value[..at], text) && !joins(text, &value[at + text.len()..]);
        if is_apart && text.contains(char::is_alphanumeric) { Fit::Words } else { Fit::Part }
    };
    value.match_indices(text).map(fit_at).min()
}
