//! Ways to cut an input. They are seeded by the input, so that a finding repeats.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

pub fn rng_for(input: &[u8]) -> Rng {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

/// `bytes` one at a time, and in pieces of random length, some of them empty.
pub fn cuts(bytes: &[u8]) -> [Vec<&[u8]>; 2] {
    let (mut rng, mut rest, mut pieces) = (rng_for(bytes), bytes, Vec::new());
    let longest = rng.usize(2..200);
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rng.usize(..=longest.min(rest.len())));
        pieces.push(piece);
    }
    [bytes.chunks(1).collect(), pieces]
}

/// A few proper prefixes of an event stream: most after a blank line, where an event takes effect.
pub fn prefixes(bytes: &[u8]) -> Vec<&[u8]> {
    let mut rng = rng_for(bytes);
    let is_blank_line = |end: &usize| matches!(bytes[..*end], [.., b'\n' | b'\r', b'\n' | b'\r']);
    let mut ends = rng.choose_multiple((0..bytes.len()).filter(is_blank_line), 6);
    ends.extend(rng.choice(0..bytes.len()));
    ends.into_iter().map(|end| &bytes[..end]).collect()
}
