//! Writes canonical text in one pass, and reorders an object only if it arrived unsorted.

use std::borrow::Cow;

use serde::Serialize;

use super::Fault;
use crate::base::excerpt;
use crate::base::limits::{MAX_DEPTH, MAX_JSON_BYTES};

/// Room for typical arguments twice over, as sorting them needs.
const FIRST_CAPACITY: usize = 512;

/// serde_json refuses an object that starts with such a member, or reads it as another value,
/// by its version and features. Refusing it anywhere keeps the order of members from counting.
const RESERVED_NAME: &[u8] = b"\"$serde_json::private::";

pub(crate) struct Writer {
    text: String,
    depth: usize,
    /// The items so far of every open object and set, innermost last.
    items: Vec<Item>,
    /// How many strings so far had escapes.
    escaped_strings: usize,
    /// The Rust type being serialised, by which a hash set is known.
    pub(super) type_name: &'static str,
}

/// A place in the text. A member's name, or a set's whole element, is `start..name_end`.
#[derive(Clone, Copy)]
struct Item {
    start: usize,
    name_end: usize,
    end: usize,
    has_escapes: bool,
}

/// An open list or object.
#[derive(Clone, Copy)]
pub(crate) struct Open {
    start: usize,
    first_item: usize,
}

impl Writer {
    pub(crate) fn at_depth(depth: usize) -> Self {
        Self {
            text: String::with_capacity(FIRST_CAPACITY),
            depth,
            escaped_strings: 0,
            items: Vec::new(),
            type_name: "",
        }
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }

    pub(crate) fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        self.type_name = std::any::type_name::<T>();
        value.serialize(self)
    }

    /// Appends text that is already canonical.
    #[inline]
    pub(crate) fn raw(&mut self, text: &str) -> Result<(), Fault> {
        if self.text.len() + text.len() > MAX_JSON_BYTES {
            return Err(Fault::TooLarge);
        }
        self.text.push_str(text);
        Ok(())
    }

    #[inline]
    pub(crate) fn string(&mut self, text: &str) -> Result<(), Fault> {
        if text.len() > MAX_JSON_BYTES {
            return Err(Fault::TooLarge);
        }
        let is_special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
        self.raw("\"")?;
        let mut written = 0;
        // A fold with no early exit compiles to vector instructions.
        if text.bytes().fold(false, |found, byte| found | is_special(byte)) {
            self.escaped_strings += 1;
            for (at, byte) in text.bytes().enumerate().filter(|&(_, byte)| is_special(byte)) {
                self.raw(&text[written..at])?;
                self.raw(&escape(byte))?;
                written = at + 1;
            }
        }
        self.raw(&text[written..])?;
        self.raw("\"")
    }

    pub(crate) fn open(&mut self, bracket: &str) -> Result<Open, Fault> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        self.raw(bracket)?;
        Ok(Open { start: self.text.len(), first_item: self.items.len() })
    }

    /// Starts the next element of a list.
    pub(super) fn separate(&mut self, open: Open) -> Result<(), Fault> {
        if self.text.len() > open.start { self.raw(",") } else { Ok(()) }
    }

    /// Starts a member; its value comes next.
    pub(crate) fn name(&mut self, open: Open, name: &str) -> Result<(), Fault> {
        self.item(open, |writer| writer.string(name))?;
        self.raw(":")
    }

    /// Starts a member that is named by a map's key. Numbers and booleans get quotes.
    pub(super) fn map_key(
        &mut self,
        open: Open,
        key: &(impl Serialize + ?Sized),
    ) -> Result<(), Fault> {
        self.item(open, |writer| {
            let start = writer.text.len();
            writer.value(key)?;
            match writer.text.as_bytes().get(start) {
                Some(b'"') => Ok(()),
                Some(b'-' | b'0'..=b'9' | b't' | b'f') => {
                    writer.text.insert(start, '"');
                    writer.raw("\"")
                }
                _ => Err(Fault::MemberName),
            }
        })?;
        self.raw(":")
    }

    /// Writes the part of an item by which it is sorted.
    pub(super) fn item(
        &mut self,
        open: Open,
        write: impl FnOnce(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.end_item(open);
        self.separate(open)?;
        let (start, escaped_before) = (self.text.len(), self.escaped_strings);
        write(self)?;
        let has_escapes = self.escaped_strings > escaped_before;
        self.items.push(Item {
            start,
            name_end: self.text.len(),
            end: self.text.len(),
            has_escapes,
        });
        Ok(())
    }

    fn end_item(&mut self, open: Open) {
        if let Some(last) = self.items[open.first_item..].last_mut() {
            last.end = self.text.len();
        }
    }

    pub(crate) fn close_object(&mut self, open: Open) -> Result<(), Fault> {
        self.end_item(open);
        let (text, members) = (&self.text, &mut self.items[open.first_item..]);
        if members.iter().any(|member| text.as_bytes()[member.start..].starts_with(RESERVED_NAME)) {
            return Err(Fault::ReservedMember);
        }
        let order = |a: &Item, b: &Item| a.name(text).cmp(&b.name(text));
        if !members.is_sorted_by(|a, b| order(a, b).is_lt()) {
            members.sort_unstable_by(order);
            if let Some([twice, _]) = members.array_windows().find(|[a, b]| order(a, b).is_eq()) {
                return Err(Fault::DuplicateMember(excerpt(
                    &text[twice.start..twice.name_end],
                    80,
                )));
            }
            self.rewrite(open);
        }
        self.close(open, "}")
    }

    /// Closes a list, sorting it if it was written with [`Self::item`].
    pub(super) fn close_list(&mut self, open: Open) -> Result<(), Fault> {
        let (text, elements) = (&self.text, &mut self.items[open.first_item..]);
        if !elements.is_empty() {
            elements.sort_unstable_by_key(|element| &text[element.start..element.end]);
            self.rewrite(open);
        }
        self.close(open, "]")
    }

    fn rewrite(&mut self, open: Open) {
        let unsorted = open.start..self.text.len();
        for item in &self.items[open.first_item..] {
            self.text.extend_from_within(item.start..item.end);
            self.text.push(',');
        }
        self.text.pop();
        self.text.drain(unsorted);
    }

    fn close(&mut self, open: Open, bracket: &str) -> Result<(), Fault> {
        self.items.truncate(open.first_item);
        self.depth -= 1;
        self.raw(bracket)
    }
}

impl Item {
    /// The member's name with its escapes undone, since members sort by the name itself.
    #[inline]
    fn name<'a>(&self, text: &'a str) -> Cow<'a, [u8]> {
        let quoted = &text.as_bytes()[self.start..self.name_end];
        if self.has_escapes {
            return serde_json::from_slice::<String>(quoted)
                .unwrap_or_default()
                .into_bytes()
                .into();
        }
        quoted[1..quoted.len() - 1].into()
    }
}

fn escape(byte: u8) -> Cow<'static, str> {
    match byte {
        b'"' => "\\\"".into(),
        b'\\' => "\\\\".into(),
        0x08 => "\\b".into(),
        b'\t' => "\\t".into(),
        b'\n' => "\\n".into(),
        0x0c => "\\f".into(),
        b'\r' => "\\r".into(),
        _ => format!("\\u{byte:04x}").into(),
    }
}
