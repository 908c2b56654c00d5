//! What the pieces of one call's arguments add up to. OpenAI's pieces follow each other, but some
//! servers that imitate it say again what they have said.

use serde::de::IgnoredAny;

use crate::stream::events::encoded_twice;
use crate::stream::incomplete::Incomplete;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Empty,
    Whole,
    /// Right so far, and short of its end.
    Unfinished,
    Broken,
}

impl Syntax {
    pub fn of(json: &str) -> Self {
        let stops_early =
            |json: &str| serde_json::from_str::<IgnoredAny>(json).map_err(|error| error.is_eof());
        match stops_early(json) {
            Ok(_) => Self::Whole,
            Err(_) if json.trim().is_empty() => Self::Empty,
            Err(true) => Self::Unfinished,
            // serde_json calls a number that stops after its sign, point or `e` invalid.
            Err(false) if stops_early(&format!("{json}0")) == Err(true) => Self::Unfinished,
            Err(false) => Self::Broken,
        }
    }
}

/// How a call's arguments arrived. The draft holds their text, joined.
#[derive(Default)]
pub struct Pieces {
    count: usize,
    /// Where the latest one starts.
    latest: usize,
    /// Whether one did not start with the one before.
    follow_each_other: bool,
}

impl Pieces {
    pub fn note(&mut self, joined: &str, piece: &str) {
        if !piece.is_empty() {
            self.follow_each_other |= !piece.starts_with(self.split(joined).1);
            self.latest = joined.len();
            self.count += 1;
        }
    }

    /// Whether the latest piece came after arguments that were already whole.
    pub fn goes_past_the_end(&self, joined: &str) -> bool {
        let (earlier, latest) = self.split(joined);
        Syntax::of(earlier) == Syntax::Whole && Syntax::of(latest) != Syntax::Empty
    }

    /// The arguments, if they are not simply the pieces `joined`.
    pub fn resolve(&self, joined: &str) -> Result<Option<String>, Incomplete> {
        let restated = self.restated(joined)?;
        Ok(encoded_twice(restated.unwrap_or(joined)).or(restated.map(str::to_owned)))
    }

    /// The latest piece, if it holds all the others.
    fn restated<'a>(&self, joined: &'a str) -> Result<Option<&'a str>, Incomplete> {
        // `{"a":` and then `{"a":1}` may be a nested object that was cut short, so the format's own
        // reading stands wherever it is possible.
        if self.count < 2 || Syntax::of(joined) != Syntax::Broken {
            return Ok(None);
        }
        let (earlier, latest) = self.split(joined);
        let mut again = unspaced(latest);
        let holds_the_rest = unspaced(earlier).all(|byte| again.next() == Some(byte));
        if !self.follow_each_other || holds_the_rest {
            return Ok(Some(latest));
        }
        if latest.trim_start().starts_with('{') && Syntax::of(latest) == Syntax::Whole {
            return Err(Incomplete::ambiguous("a call's arguments came twice, and differ"));
        }
        Ok(None)
    }

    fn split<'a>(&self, joined: &'a str) -> (&'a str, &'a str) {
        joined.split_at_checked(self.latest).unwrap_or((joined, ""))
    }
}

/// The bytes of JSON, without the white space between its tokens.
pub fn unspaced(json: &str) -> impl Iterator<Item = u8> {
    let (mut in_string, mut escaped) = (false, false);
    json.bytes().filter(move |&byte| {
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        in_string || !byte.is_ascii_whitespace()
    })
}
