//! Cuts a stream of bytes into lines of bounded length. It does no I/O.

use std::mem;

/// The most bytes in one message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

const MAX_OUTLINE_BYTES: usize = 4 << 10;

/// One line, without its line feed.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    /// The line as it came.
    Line(Vec<u8>),
    /// What is left of a line past the limit: its JSON with the nested values emptied, from which
    /// the id can be read wherever it stood.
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
}

impl Outline {
    fn skim(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let depth_before = self.depth;
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_string = !self.in_string,
                b'\\' if self.in_string => self.after_backslash = true,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth = self.depth.saturating_add(1),
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if depth_before.min(self.depth) <= 1 && self.kept.len() < MAX_OUTLINE_BYTES {
                self.kept.push(byte);
            }
        }
    }
}
