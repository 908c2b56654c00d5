//! Finds secrets in a text, whether they are plain, escaped, percent-encoded or in base64.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;

use super::layers::Layer;
use crate::base::limits::MAX_SECRET_VALUES;

/// How many encodings deep it looks: a URL, in an error's `Debug`, in JSON, in a JSON string.
const DEPTH: u8 = 4;
/// A longer secret is found by its start, and then compared.
const PATTERN_BYTES: usize = 64;
/// A shorter one says nothing in a payload.
const LEAST_BYTES: usize = 3;
/// A shorter one turns up by chance, so in a payload it counts only as a word of its own.
pub(super) const TELLING_BYTES: usize = 8;
/// How many secrets are also looked for in the rarer spellings.
const RESPELT: usize = 256;
/// The most work in one search, in bytes compared. A match counts as 256 more.
const BUDGET: usize = 256 << 20;

/// There are too many secrets, or too many places that look like them.
#[derive(Debug, thiserror::Error)]
#[error(
    "the secret arguments have over {MAX_SECRET_VALUES} values, or are repeated in it too often to be blanked; \
     make less of them secret"
)]
pub(crate) struct TooMuch;

/// A part of the text, and the secrets in it.
pub(super) type Found<'a> = (Range<usize>, BTreeSet<&'a str>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Text {
    Message,
    Json,
}

struct Search<'a> {
    patterns: AhoCorasick,
    /// For each pattern, a secret and how it is spelt.
    spellings: Vec<(&'a str, String)>,
    kind: Text,
    budget: usize,
}

type Hits<'a> = Vec<(Range<usize>, &'a str)>;

/// In order, and without overlaps. In JSON, no part begins or ends inside an escape.
pub(super) fn find<'a>(
    secrets: impl Iterator<Item = &'a str>,
    text: &str,
    kind: Text,
) -> Result<Vec<Found<'a>>, TooMuch> {
    let mut spellings = Vec::new();
    for (count, secret) in secrets.enumerate() {
        if count == MAX_SECRET_VALUES {
            return Err(TooMuch);
        }
        spellings
            .extend(spell(secret, count < RESPELT).into_iter().map(|spelling| (secret, spelling)));
    }
    if spellings.is_empty() {
        return Ok(Vec::new());
    }
    let starts = spellings.iter().map(|(_, it)| &it.as_bytes()[..it.len().min(PATTERN_BYTES)]);
    let patterns = AhoCorasick::new(starts).map_err(|_| TooMuch)?;
    let (mut search, bytes) =
        (Search { patterns, spellings, kind, budget: BUDGET }, text.as_bytes());
    let mut hits = match Layer::unescaped(bytes).filter(|_| kind == Text::Json) {
        Some(layer) => search.through(&layer, DEPTH - 1, true)?,
        None => search.at_every_depth(bytes, DEPTH, true)?,
    };
    hits.sort_unstable_by_key(|(range, _)| range.start);
    let mut found: Vec<Found<'a>> = Vec::new();
    for (Range { start, end }, secret) in hits {
        let (start, end) = (text.floor_char_boundary(start), text.ceil_char_boundary(end));
        match found.last_mut().filter(|(last, _)| start < last.end) {
            Some((last, secrets)) => {
                last.end = last.end.max(end);
                secrets.insert(secret);
            }
            None => found.push((start..end, [secret].into())),
        }
    }
    Ok(found)
}

/// The spellings that no layer undoes.
fn spell(secret: &str, is_thorough: bool) -> BTreeSet<String> {
    let mut spellings = BTreeSet::from([secret.to_owned(), secret.replace(' ', "+")]);
    if is_thorough && (4..=16 << 10).contains(&secret.len()) {
        let in_html = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let quoted = ["&#39;", "&#x27;"].map(|it| in_html.replace('"', "&quot;").replace('\'', it));
        let as_bytes =
            [listed(secret.as_bytes()), secret.to_owned()].map(|it| [it.replace(',', ", "), it]);
        spellings.extend(quoted.into_iter().chain(as_bytes.into_iter().flatten()));
        spellings.extend([
            in_html,
            secret.replace('\n', "\r\n"),
            hex::encode(secret),
            hex::encode_upper(secret),
        ]);
    }
    spellings
}

pub(super) fn listed(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.iter().map(u8::to_string)).join(",")
}

impl<'a> Search<'a> {
    /// Base64 is costly and other decodings do it no harm, so it is tried once, where those end.
    fn at_every_depth(
        &mut self,
        text: &[u8],
        depth: u8,
        mut tries_base64: bool,
    ) -> Result<Hits<'a>, TooMuch> {
        let mut hits = self.in_plain(text)?;
        for decode in [Layer::unescaped, Layer::percent_decoded].iter().filter(|_| depth > 0) {
            if let Some(layer) = decode(text) {
                hits.extend(self.through(&layer, depth - 1, std::mem::take(&mut tries_base64))?);
            }
        }
        if tries_base64 {
            let decoded = self.through(&Layer::base64_decoded(text), 1, false)?;
            hits.extend(decoded.into_iter().filter(|(_, secret)| secret.len() >= LEAST_BYTES));
        }
        Ok(hits)
    }

    fn through(&mut self, layer: &Layer, depth: u8, base64: bool) -> Result<Hits<'a>, TooMuch> {
        let hits = self.at_every_depth(&layer.bytes, depth, base64)?.into_iter();
        Ok(hits.map(|(range, secret)| (layer.source_of(range), secret)).collect())
    }

    fn in_plain(&mut self, text: &[u8]) -> Result<Hits<'a>, TooMuch> {
        let mut hits = Vec::new();
        for found in self.patterns.find_overlapping_iter(text) {
            let (secret, spelling) = &self.spellings[found.pattern()];
            let range = found.start()..found.start() + spelling.len();
            if (self.kind == Text::Message || is_telling(text, &range)) && range.end <= text.len() {
                self.budget = self.budget.checked_sub(256 + spelling.len()).ok_or(TooMuch)?;
                hits.extend(
                    (text[range.clone()] == *spelling.as_bytes()).then_some((range, *secret)),
                );
            }
        }
        Ok(hits)
    }
}

fn is_telling(text: &[u8], range: &Range<usize>) -> bool {
    let is_inside_word = |at: usize| {
        let pair = at.checked_sub(1).and_then(|before| text.get(before..=at));
        pair.is_some_and(|pair| pair.iter().all(u8::is_ascii_alphanumeric))
    };
    range.len() >= TELLING_BYTES
        || (range.len() >= LEAST_BYTES
            && !is_inside_word(range.start)
            && !is_inside_word(range.end))
}
