//! What stands in a payload where a secret was: `[secret:3f9a01c2d4e7]`.
//!
//! The digits are a keyed hash of each secret that it hides, so a caller with the same secrets can put
//! them back. If the text was not simply the secret, it follows, encrypted under those secrets. A `#` in
//! place of the first `:` stands for a number, and owns the quotes around it. A `?` stands for text so short
//! that it may have been the same by chance.

use std::collections::{BTreeMap, BTreeSet};

use super::search::TELLING_BYTES;
use crate::base::Cipher;

const OPENING: &str = "[secret";
const TAG_DIGITS: usize = 12;

fn tag(salt: &Cipher, secret: &str) -> String {
    hex::encode(salt.mac("placeholder", &[secret.as_bytes()]).prefix::<{ TAG_DIGITS / 2 }>())
}

/// It takes all of them, or whoever guessed a user name could read the password beside it.
fn cipher<'a>(salt: &Cipher, secrets: impl IntoIterator<Item = &'a &'a str>) -> Cipher {
    salt.derive("spelling", &Vec::from_iter(secrets.into_iter().map(|it| it.as_bytes())))
}

pub(super) fn write(
    salt: &Cipher,
    piece: &str,
    secrets: &BTreeSet<&str>,
    is_string: bool,
) -> String {
    let mut body: String = secrets.iter().map(|secret| tag(salt, secret)).collect();
    if secrets.iter().ne([&piece]) {
        body = format!("{body}:{}", cipher(salt, secrets).seal_alike(piece));
    }
    match (is_string, secrets.iter().all(|secret| secret.len() < TELLING_BYTES)) {
        (true, false) => format!("{OPENING}:{body}]"),
        (true, true) => format!("{OPENING}?{body}]"),
        (false, _) => format!("\"{OPENING}#{body}]\""),
    }
}

struct Placeholder<'a> {
    is_number: bool,
    tags: &'a str,
    sealed: Option<&'a str>,
    /// What follows it.
    rest: &'a str,
}

impl<'a> Placeholder<'a> {
    /// From what follows [`OPENING`].
    fn read(text: &'a str) -> Option<Self> {
        let (body, rest) = text.strip_prefix([':', '?', '#'])?.split_once(']')?;
        let (tags, sealed) = body.split_once(':').map_or((body, None), |(a, b)| (a, Some(b)));
        let is_sound = !tags.is_empty()
            && tags.len() % TAG_DIGITS == 0
            && tags.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_sound.then_some(Self { is_number: text.starts_with('#'), tags, sealed, rest })
    }

    fn piece(&self, salt: &Cipher, known: &BTreeMap<String, &str>) -> Option<String> {
        let tags =
            (0..self.tags.len()).step_by(TAG_DIGITS).map(|at| &self.tags[at..at + TAG_DIGITS]);
        let secrets = tags.map(|tag| known.get(tag).copied()).collect::<Option<Vec<_>>>()?;
        match self.sealed {
            Some(sealed) => cipher(salt, &secrets).open_alike(sealed),
            None => Some(secrets.concat()),
        }
    }
}

/// Whether `json` has a placeholder where a secret was.
pub fn has_placeholder(json: &str) -> bool {
    json.split(OPENING).skip(1).any(|text| Placeholder::read(text).is_some())
}

/// Whether `json` has one that a caller could take for the tool's own data, or that has changed a type.
pub(super) fn may_hide_other_data(json: &str) -> bool {
    json.split(OPENING)
        .skip(1)
        .any(|text| !text.starts_with(':') && Placeholder::read(text).is_some())
}

/// `json` with what its placeholders hide, where that is made of `secrets`.
pub(super) fn restore<'a>(
    salt: &Cipher,
    json: &str,
    secrets: impl Iterator<Item = &'a str>,
) -> String {
    let known = secrets.map(|secret| (tag(salt, secret), secret)).collect();
    let mut parts = json.split(OPENING);
    let mut restored = parts.next().unwrap_or_default().to_owned();
    for text in parts {
        match Placeholder::read(text).and_then(|it| Some((it.piece(salt, &known)?, it))) {
            Some((piece, Placeholder { is_number: false, rest, .. })) => {
                restored.extend([&piece, rest])
            }
            Some((number, Placeholder { rest, .. }))
                if restored.ends_with('"') && rest.starts_with('"') =>
            {
                restored.pop();
                restored.extend([&number, &rest[1..]]);
            }
            _ => restored.extend([OPENING, text]),
        }
    }
    restored
}
