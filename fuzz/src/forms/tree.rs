//! A JSON value, the form that `docs/formats.md` gives it, and other ways to spell it.

use std::collections::BTreeMap;

use arbitrary::{Result, Unstructured};
use fastrand::Rng;

#[derive(Clone, Debug)]
pub enum Tree {
    Null,
    Bool(bool),
    /// Its sign and digits.
    Integer(String),
    Double(f64),
    Text(String),
    List(Vec<Tree>),
    Object(BTreeMap<String, Tree>),
}

/// Names that a struct's fields or an enum's variants can have too.
pub const NAMES: [&str; 6] = ["", "a", "a\n", "a!", "\u{ff61}", "\u{10000}"];

impl Tree {
    pub fn arbitrary(from: &mut Unstructured, depth: usize) -> Result<Self> {
        let kinds = if depth < 6 { 10 } else { 8 };
        let double = |x: f64| Self::Double(if x.is_finite() { x } else { 0.5 });
        Ok(match from.choose_index(kinds)? {
            0 => Self::Null,
            1 => Self::Bool(from.arbitrary()?),
            2 => Self::Integer((from.arbitrary::<i128>()? >> from.choose_index(128)?).to_string()),
            3 => Self::Integer(from.arbitrary::<u128>()?.to_string()),
            4 => double(from.arbitrary()?),
            5 => double(f64::from(from.arbitrary::<i32>()?) / 100.0),
            6 => Self::Text(from.arbitrary::<char>()?.to_string()),
            7 => Self::Text(from.arbitrary()?),
            8 => {
                let elements = (0..from.choose_index(6)?).map(|_| Self::arbitrary(from, depth + 1));
                Self::List(elements.collect::<Result<_>>()?)
            }
            _ => {
                let members = (0..from.choose_index(6)?).map(|_| {
                    let name = match from.choose_index(3)? {
                        0 => (*from.choose(&NAMES)?).to_owned(),
                        1 => from.arbitrary::<i8>()?.to_string(),
                        _ => from.arbitrary::<&str>()?.trim_start_matches('$').to_owned(),
                    };
                    Ok((name, Self::arbitrary(from, depth + 1)?))
                });
                Self::Object(members.collect::<Result<_>>()?)
            }
        })
    }

    /// The canonical form, by the plainest reading of its specification.
    pub fn form(&self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Bool(value) => value.to_string(),
            Self::Integer(digits) => digits.clone(),
            Self::Double(x) => plain_decimal(*x),
            // serde_json happens to escape exactly what the form does.
            Self::Text(text) => serde_json::Value::from(text.as_str()).to_string(),
            Self::List(elements) => enclose("[", elements.iter().map(Self::form).collect(), "]"),
            Self::Object(members) => {
                let member = |(name, value): (&String, &Self)| {
                    format!("{}:{}", Self::Text(name.clone()).form(), value.form())
                };
                enclose("{", members.iter().map(member).collect(), "}")
            }
        }
    }

    /// The same value, with random member order, white space, escapes and spelling of numbers.
    pub fn respell(&self, rng: &mut Rng) -> String {
        let token = match self {
            // Past 15 digits, a point or an exponent could round it.
            Self::Integer(digits) if digits.len() <= 15 => {
                format!("{digits}{}", ["", ".0", "e0", ".000E+00"][rng.usize(..4)])
            }
            Self::Double(x) => match rng.u8(..3) {
                0 => format!("{x:e}"),
                1 => format!("{x:.25E}"),
                _ => format!("{x:?}"),
            },
            Self::Text(text) => escape_at_random(text, rng),
            Self::List(elements) => {
                enclose("[", elements.iter().map(|element| element.respell(rng)).collect(), "]")
            }
            Self::Object(members) => {
                let member = |(name, value): (&String, &Self)| {
                    format!("{}:{}", Self::Text(name.clone()).respell(rng), value.respell(rng))
                };
                let mut members: Vec<_> = members.iter().map(member).collect();
                rng.shuffle(&mut members);
                enclose("{", members, "}")
            }
            _ => self.form(),
        };
        let [before, after] = [(); 2].map(|()| ["", "", " ", "\r\n\t"][rng.usize(..4)]);
        format!("{before}{token}{after}")
    }

    /// Changes one place in the value by as little as possible.
    pub fn nudge(&mut self, rng: &mut Rng) {
        match self {
            Self::Integer(digits) => {
                let last = digits.pop();
                digits.push(if last == Some('1') { '2' } else { '1' });
            }
            Self::Double(x) => *x = if *x > 0.0 { x.next_down() } else { x.next_up() },
            Self::Text(text) => text.push(['\0', ' ', '\\', '\u{301}'][rng.usize(..4)]),
            Self::List(elements) if !elements.is_empty() => {
                let at = rng.usize(..elements.len());
                elements[at].nudge(rng);
            }
            Self::Object(members) if !members.is_empty() => {
                rng.choice(members.values_mut()).unwrap().nudge(rng);
            }
            _ => *self = Self::Text(self.form()),
        }
    }
}

fn enclose(open: &str, items: Vec<String>, close: &str) -> String {
    format!("{open}{}{close}", items.join(","))
}

/// Uses std's digits where idem uses ryu's.
fn plain_decimal(x: f64) -> String {
    let shortest = format!("{:e}", x.abs());
    let count = shortest.split('e').next().unwrap().replace('.', "").len();
    // With a precision std breaks ties to even, as the form does. Without one it breaks them upwards.
    let rounded = format!("{:.*e}", count - 1, x.abs());
    let chosen = if rounded.parse() == Ok(x.abs()) { rounded } else { shortest };
    let (digits, exponent) = chosen.split_once('e').unwrap();

    let zeros = "0".repeat(330);
    let padded = format!("{zeros}{}{zeros}", digits.replace('.', ""));
    let point = (zeros.len() + 1).strict_add_signed(exponent.parse().unwrap());
    let (whole, fraction) = padded.split_at(point);
    let sign = if x < 0.0 { "-" } else { "" };
    let plain =
        format!("{sign}{:0>1}.{}", whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    plain.trim_end_matches('.').to_owned()
}

fn escape_at_random(text: &str, rng: &mut Rng) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        if matches!(c, '"' | '\\' | '/') && rng.bool() {
            quoted.extend(['\\', c]);
        } else if matches!(c, '\0'..' ' | '"' | '\\') || rng.u8(..4) == 0 {
            quoted.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")));
        } else {
            quoted.push(c);
        }
    }
    quoted + "\""
}
