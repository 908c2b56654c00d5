//! Takes one encoding off a text, and remembers where each byte came from.

use std::ops::Range;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

/// Reads any piece of a longer text.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Default)]
pub(super) struct Layer {
    pub(super) bytes: Vec<u8>,
    /// Each piece that was decoded: where it is in `bytes`, and where it was. The rest is copied.
    pieces: Vec<[Range<usize>; 2]>,
}

impl Layer {
    /// Without the escapes of JSON, Rust and Python, if it has any.
    pub(super) fn unescaped(text: &[u8]) -> Option<Self> {
        Self::decoding(text, b'\\', unescape)
    }

    pub(super) fn percent_decoded(text: &[u8]) -> Option<Self> {
        Self::decoding(text, b'%', |rest, bytes| {
            bytes.push(u8::try_from(number(rest.get(..2)?)?).ok()?);
            Some(2)
        })
    }

    /// Each run of either base64 alphabet, decoded from each of its first four characters.
    pub(super) fn base64_decoded(text: &[u8]) -> Self {
        let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
        let is_in_run = |byte: &u8| is_digit(byte) || b"\r\n".contains(byte);
        let (mut layer, mut at, mut digits) = (Self::default(), 0, Vec::new());
        for run in text.split(|byte| !is_in_run(byte)) {
            digits.clear();
            digits.extend(run.iter().filter(|byte| is_digit(byte)).map(|byte| match byte {
                b'-' => b'+',
                b'_' => b'/',
                byte => *byte,
            }));
            let start = layer.bytes.len();
            for digits in (0..4).filter_map(|skip| digits.get(skip..)).filter(|it| it.len() >= 4) {
                let whole = digits.len() - usize::from(digits.len() % 4 == 1);
                let _ = BASE64.decode_vec(&digits[..whole], &mut layer.bytes);
                layer.bytes.push(0);
            }
            if layer.bytes.len() > start {
                layer.pieces.push([start..layer.bytes.len(), at..at + run.len()]);
            }
            at += run.len() + 1;
        }
        layer
    }

    /// `decode` is given what follows a `sign`, and says how much of that it has decoded.
    fn decoding(
        text: &[u8],
        sign: u8,
        decode: fn(&[u8], &mut Vec<u8>) -> Option<usize>,
    ) -> Option<Self> {
        text.contains(&sign).then_some(())?;
        let (mut layer, mut at) = (Self::default(), 0);
        while let Some(&byte) = text.get(at) {
            let (start, rest) = (layer.bytes.len(), &text[at + 1..]);
            match (byte == sign).then(|| decode(rest, &mut layer.bytes)).flatten() {
                Some(length) => {
                    layer.pieces.push([start..layer.bytes.len(), at..at + 1 + length]);
                    at += length;
                }
                None => layer.bytes.push(byte),
            }
            at += 1;
        }
        (!layer.pieces.is_empty()).then_some(layer)
    }

    /// The part of the source that `range` was decoded from, with no piece cut in two.
    pub(super) fn source_of(&self, range: Range<usize>) -> Range<usize> {
        let around = |at: usize| {
            let before = self.pieces.partition_point(|[piece, _]| piece.start <= at);
            match before.checked_sub(1).map(|last| &self.pieces[last]) {
                Some([piece, source]) if at < piece.end => source.clone(),
                Some([piece, source]) => {
                    let at = source.end + (at - piece.end);
                    at..at + 1
                }
                None => at..at + 1,
            }
        };
        around(range.start).start..around(range.end.saturating_sub(1)).end
    }
}

fn unescape(rest: &[u8], bytes: &mut Vec<u8>) -> Option<usize> {
    let (character, length) = match rest {
        [b'u', b'{', digits @ ..] => {
            let length = digits.iter().take(7).position(|byte| *byte == b'}')?;
            (char::from_u32(number(&digits[..length])?)?, length + 3)
        }
        [b'u', digits @ ..] => {
            let unit = |at: usize| u16::try_from(number(digits.get(at..at + 4)?)?).ok();
            let second = unit(6).filter(|_| digits.get(4..6) == Some(b"\\u"));
            let decoded = char::decode_utf16([unit(0)?].into_iter().chain(second)).next()?;
            let character = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
            (character, character.len_utf16() * 6 - 1)
        }
        [b'x', digits @ ..] => {
            bytes.push(u8::try_from(number(digits.get(..2)?)?).ok()?);
            return Some(3);
        }
        [letter, ..] => {
            let at = br#"nrtbf0"'\/"#.iter().position(|known| known == letter)?;
            (char::from(b"\n\r\t\x08\x0c\0\"'\\/"[at]), 1)
        }
        [] => return None,
    };
    bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    Some(length)
}

fn number(hex: &[u8]) -> Option<u32> {
    hex.iter().try_fold(0, |number, digit| Some(number * 16 + char::from(*digit).to_digit(16)?))
}
