//! Numbers: plain decimal with no exponent, so that `1`, `1.0` and `1e0` meet.

use std::iter::repeat_n;

use super::{Fault, Writer};

impl Writer {
    pub(super) fn integer(&mut self, value: impl itoa::Integer) -> Result<(), Fault> {
        self.raw(itoa::Buffer::new().format(value))
    }

    /// Writes the shortest digits that read back as `value`.
    pub(super) fn float<F: ryu::Float + Into<f64>>(&mut self, value: F) -> Result<(), Fault> {
        if !value.into().is_finite() {
            return Err(Fault::NotFinite);
        }
        // Not `Display`: it breaks ties upwards, where JavaScript and Python pick the even digit.
        self.raw(&without_exponent(ryu::Buffer::new().format_finite(value)))
    }

    /// Writes a JSON number: an integer exactly, anything else as the nearest `f64`.
    pub(super) fn literal(&mut self, literal: &str) -> Result<(), Fault> {
        if literal.contains(['.', 'e', 'E']) {
            return self.float(literal.parse::<f64>().map_err(|_| Fault::NotFinite)?);
        }
        self.raw(if literal == "-0" { "0" } else { literal })
    }
}

fn without_exponent(shortest: &str) -> String {
    let (sign, unsigned) = shortest.split_at(usize::from(shortest.starts_with('-')));
    let (mantissa, exponent) = unsigned.split_once('e').unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_end_matches('0');
    if digits.is_empty() {
        return "0".to_owned();
    }
    let point = whole.len().cast_signed() + exponent.parse::<isize>().unwrap_or(0);
    let places = point.unsigned_abs();
    let mut plain = sign.to_owned();
    if point <= 0 {
        plain.push_str("0.");
        plain.extend(repeat_n('0', places));
        plain.push_str(digits);
    } else if places >= digits.len() {
        plain.push_str(digits);
        plain.extend(repeat_n('0', places - digits.len()));
    } else {
        plain.extend([&digits[..places], ".", &digits[places..]]);
    }
    plain
}
