//! Canonical form of JSON text. Going through `serde_json::Value` would round wide integers and
//! drop duplicate members.

use serde::de::IgnoredAny;
use serde::ser::Error as _;

use super::{Fault, Writer};

impl Writer {
    pub(super) fn json_text(&mut self, text: &str) -> Result<(), Fault> {
        // serde_json judges the grammar, so the walk below can pass over punctuation unchecked.
        serde_json::from_str::<IgnoredAny>(text).map_err(Fault::custom)?;
        self.walk(&mut Tokens(text))
    }

    fn walk(&mut self, tokens: &mut Tokens<'_>) -> Result<(), Fault> {
        if tokens.take('{') {
            let open = self.open("{")?;
            while !tokens.take('}') {
                self.name(open, &tokens.string()?)?;
                self.walk(tokens)?;
            }
            self.close_object(open)
        } else if tokens.take('[') {
            let open = self.open("[")?;
            while !tokens.take(']') {
                self.separate(open)?;
                self.walk(tokens)?;
            }
            self.close_list(open)
        } else if tokens.0.starts_with('"') {
            self.string(&tokens.string()?)
        } else {
            match tokens.word() {
                word @ ("true" | "false" | "null") => self.raw(word),
                number => self.literal(number),
            }
        }
    }
}

/// What is left of a valid JSON text.
struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    const GAPS: [char; 6] = [' ', '\t', '\r', '\n', ',', ':'];

    /// Moves to the next token, and takes it if it is `bracket`.
    fn take(&mut self, bracket: char) -> bool {
        self.0 = self.0.trim_start_matches(Self::GAPS);
        self.0.strip_prefix(bracket).map(|rest| self.0 = rest).is_some()
    }

    fn string(&mut self) -> Result<String, Fault> {
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter();
        let string = strings.next().ok_or_else(|| Fault::custom("a string is missing"))?;
        self.0 = self.0.get(strings.byte_offset()..).unwrap_or_default();
        string.map_err(Fault::custom)
    }

    fn word(&mut self) -> &'a str {
        let end = self.0.find(|c| Self::GAPS.contains(&c) || c == ']' || c == '}');
        let (word, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest;
        word
    }
}
