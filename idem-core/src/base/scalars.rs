//! The strings and numbers of a JSON text, and where they stand.

use std::ops::Range;

pub(crate) struct Scalar {
    /// Without a string's quotes.
    pub(crate) range: Range<usize>,
    pub(crate) is_string: bool,
    /// Present for a member's name: how deep its object is, from 1.
    pub(crate) names_at_depth: Option<usize>,
}

pub(crate) fn scalars(json: &str) -> impl Iterator<Item = Scalar> {
    let (bytes, mut at, mut depth) = (json.as_bytes(), 0, 0_usize);
    std::iter::from_fn(move || {
        loop {
            let (start, byte) = (at, *bytes.get(at)?);
            at += 1;
            match byte {
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                b'"' => {
                    while *bytes.get(at)? != b'"' {
                        at += 1 + usize::from(bytes[at] == b'\\');
                    }
                    at += 1;
                    let names_at_depth = json[at..].trim_start().starts_with(':').then_some(depth);
                    return Some(Scalar {
                        range: start + 1..at - 1,
                        is_string: true,
                        names_at_depth,
                    });
                }
                b'-' | b'0'..=b'9' => {
                    at +=
                        bytes[at..].iter().take_while(|it| b"0123456789+-.eE".contains(it)).count();
                    return Some(Scalar {
                        range: start..at,
                        is_string: false,
                        names_at_depth: None,
                    });
                }
                _ => {}
            }
        }
    })
}
