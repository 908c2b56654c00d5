//! Cuts a stream of bytes into lines of bounded length. It does no I/O.

use std::mem;

/// The most bytes in one message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

const MAX_OUTLINE_BYTES: usize = 4 << 10;
const MAX_OUTLINE_STRING_BYTES: usize = 1 << 10;

/// One line, without its line feed.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    /// The line as it came.
    Line(Vec<u8>),
    /// What is left of a line past the limit: its JSON with the nested values and long strings
    /// emptied, from which the id can be read wherever it stood.
    Oversized(Vec<u8>),
}

/// Takes bytes in chunks of any size, and gives the same frames however they were cut.
#[derive(Debug)]
pub struct Framer {
    limit: usize,
    line: Vec<u8>,
    outline: Option<Outline>,
}

impl Framer {
    /// A framer that keeps no more than `limit` bytes of a line.
    pub fn new(limit: usize) -> Self {
        Self { limit, line: Vec::new(), outline: None }
    }

    /// The frames that `chunk` completes. Blank lines make none.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Frame> {
        let mut frames = Vec::new();
        for (index, piece) in chunk.split(|byte| *byte == b'\n').enumerate() {
            if index > 0 {
                frames.extend(self.finish());
            }
            if self.outline.is_none() && self.line.len() + piece.len() > self.limit {
                self.outline.insert(Outline::default()).skim(&mem::take(&mut self.line));
            }
            match &mut self.outline {
                Some(outline) => outline.skim(piece),
                None => self.line.extend_from_slice(piece),
            }
        }
        frames
    }

    /// Ends the current line, as the end of the stream does.
    pub fn finish(&mut self) -> Option<Frame> {
        if let Some(outline) = self.outline.take() {
            return Some(Frame::Oversized(outline.kept));
        }
        let line = mem::take(&mut self.line);
        (!line.trim_ascii().is_empty()).then_some(Frame::Line(line))
    }
}

#[derive(Debug, Default)]
struct Outline {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
    /// Where in `kept` the latest string starts, and how long it is so far.
    string: (usize, usize),
}

impl Outline {
    fn skim(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let (depth_before, was_in_string) = (self.depth, self.in_string);
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_string = !self.in_string,
                b'\\' if self.in_string => self.after_backslash = true,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth = self.depth.saturating_add(1),
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                b' ' | b'\t' | b'\r' => continue,
                _ => {}
            }
            match (depth_before.min(self.depth), was_in_string) {
                (2.., _) => {}
                (_, true) => self.extend_string(byte),
                (_, false) => {
                    self.string = (self.kept.len(), 0);
                    self.keep(&[byte]);
                }
            }
        }
    }

    /// A long string would crowd out the id, so it becomes `null`, or `""` if it is a name.
    fn extend_string(&mut self, byte: u8) {
        let (start, length) = self.string;
        self.string.1 = length.saturating_add(1);
        if length < MAX_OUTLINE_STRING_BYTES {
            self.keep(&[byte]);
        } else if length == MAX_OUTLINE_STRING_BYTES {
            self.kept.truncate(start);
            self.keep(if self.kept.ends_with(b":") { b"null" } else { b"\"\"" });
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.kept.extend(bytes.iter().take(MAX_OUTLINE_BYTES - self.kept.len()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_long_stretch_of_a_line_crowds_its_id_out() {
        for (line, outline) in [
            (r#"{"result":"~","id":7}"#, r#"{"result":null,"id":7}"#),
            (r#"{"~":1,"result":["~"],"id":7}"#, r#"{"":1,"result":[],"id":7}"#),
            (r#"{"result":1,~"id":"a b"}"#, r#"{"result":1,"id":"a b"}"#),
        ] {
            let line = line.replace('~', &" ".repeat(2 * MAX_OUTLINE_BYTES)) + "\n";
            assert_eq!(Framer::new(100).push(line.as_bytes()), [Frame::Oversized(outline.into())]);
        }
    }
}
