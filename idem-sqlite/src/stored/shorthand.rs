//! Writes each phrase that most bodies have as one character, which takes a third off a row.
//!
//! The characters are control codes, which JSON never has unescaped. So any JSON comes back as it was,
//! and a body that was stored in full reads the same.

use std::sync::LazyLock;

use memchr::memmem::Finder;

/// In the order in which bodies have them. They are part of the schema, so a released one never changes.
const PHRASES: [(u8, &str); 28] = [
    (0x01, r#"{"at":"#),
    (0x02, r#","event":"claimed","key":""#),
    (0x03, r#","event":"settled","key":""#),
    (0x04, r#"{"format":2,"key":""#),
    (0x05, r#"","version":"#),
    (0x06, r#","state":{"done":{"result":"#),
    (0x07, r#"}},"kind":"step"#),
    (0x08, r#"}},"kind":"business"#),
    (0x0b, r#"","namespace":"default","tool":""#),
    (0x0c, r#"","namespace":""#),
    (0x0e, r#"","tool":""#),
    (0x0f, r#"","state":"pending","runs":1"#),
    (0x10, r#"","state":"done","runs":1"#),
    (0x11, r#","origin":{"conversation":""#),
    (0x12, r#","origin":{"worker":""#),
    (0x13, r#"","turn":""#),
    (0x14, r#"","attempt":""#),
    (0x15, r#"","call_id":""#),
    (0x16, r#"","worker":""#),
    (0x17, r#""},"arguments":{"shown":"#),
    (0x18, r#","fingerprint":""#),
    (0x19, r#"},"runs":{"count":1,"first_at":"#),
    (0x1a, r#","ended_at":"#),
    (0x1b, r#","latest":{"token":""#),
    (0x1c, r#""}},"created_at":"#),
    (0x1d, r#","changed_at":"#),
    (0x1e, r#","retention_secs":2592000,"expires_at":"#),
    (0x1f, r#","window_secs":900,"position":"#),
];

static FINDERS: LazyLock<[(u8, Finder<'_>); PHRASES.len()]> =
    LazyLock::new(|| PHRASES.map(|(code, phrase)| (code, Finder::new(phrase))));

pub(super) fn shorten(mut json: &str) -> String {
    let mut short = String::with_capacity(json.len());
    for (code, finder) in &*FINDERS {
        if let Some(at) = finder.find(json.as_bytes()) {
            short.push_str(&json[..at]);
            short.push((*code).into());
            json = &json[at + finder.needle().len()..];
        }
    }
    short + json
}

pub(super) fn expand(mut short: &str) -> String {
    let mut json = String::with_capacity(2 * short.len());
    for (code, phrase) in PHRASES {
        if let Some((before, after)) = short.split_once(char::from(code)) {
            json.extend([before, phrase]);
            short = after;
        }
    }
    json + short
}

#[test]
fn any_json_comes_back_as_it_was() {
    for (_, first) in PHRASES {
        for (_, second) in PHRASES {
            let json = format!("{first}é{second} \t\r\n\\u0001\x7f{first}");
            let short = shorten(&json);
            assert!(short.len() < json.len());
            assert_eq!([expand(&short), expand(&json)], [&*json; 2]);
        }
    }
}

#[test]
fn the_phrases_are_those_that_ledgers_were_written_with() {
    let table = PHRASES.map(|(code, phrase)| format!("{code}{phrase}")).concat();
    assert_eq!(crc32fast::hash(table.as_bytes()), 0x08168c46);
}
