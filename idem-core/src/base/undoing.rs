//! What keeps an undoing from finding its call, which would then go on replaying as done.

use std::collections::BTreeMap;
use std::fmt;

use super::scalars::{Scalar, scalars};
use super::{Roles, excerpt};

/// How many whole numbers of a key are tried both ways. Each doubles the look-ups.
const RESPELT_NUMBERS: usize = 4;
pub(crate) const MAX_RESPELLINGS: usize = (1 << RESPELT_NUMBERS) - 1;

/// The canonical `values` of a key, with some of their whole numbers as text, or the reverse.
pub(crate) fn respellings(values: &[&str]) -> impl Iterator<Item = Vec<String>> {
    let numbers = values.iter().enumerate().flat_map(|(at, value)| {
        let is_whole = |it: &Scalar| {
            let digits = value[it.range.clone()].trim_start_matches('-');
            it.names_at_depth.is_none() && digits.parse::<u128>().is_ok()
        };
        scalars(value).filter(is_whole).map(move |number| (at, number))
    });
    let numbers = Vec::from_iter(numbers.take(RESPELT_NUMBERS));
    (1..1 << numbers.len()).map(move |chosen: usize| {
        let mut respelt = Vec::from_iter(values.iter().copied().map(str::to_owned));
        let last_first = numbers.iter().enumerate().rev();
        for (_, (at, number)) in last_first.filter(|(bit, _)| chosen >> bit & 1 == 1) {
            let (range, digits) = (number.range.clone(), &values[*at][number.range.clone()]);
            match number.is_string {
                true => respelt[*at].replace_range(range.start - 1..=range.end, digits),
                false => respelt[*at].replace_range(range, &format!("\"{digits}\"")),
            }
        }
        respelt
    })
}

/// A tool's key arguments by their stored names, with all else that shapes its key.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyShape(BTreeMap<String, KeyArgument>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct KeyArgument {
    is_secret: bool,
    default: Option<String>,
}

impl KeyShape {
    /// Adds an argument. Its `default` is JSON text.
    pub fn add(&mut self, name: &str, is_secret: bool, default: Option<&str>) {
        self.0.insert(name.to_owned(), KeyArgument { is_secret, default: default.map(Into::into) });
    }

    /// Refuses the tool `undo`, which has this key, if it cannot find the calls of `undone`, which has `theirs`.
    pub fn check_undoes(&self, [undo, undone]: [&str; 2], theirs: &Self) -> Result<(), String> {
        let [name, other] = [undo, undone].map(|name| excerpt(name, 80));
        let pairs = || self.0.iter().zip(theirs.0.values());
        let find = |differs: fn(&KeyArgument, &KeyArgument) -> bool| {
            pairs().find(|((_, ours), theirs)| differs(ours, theirs)).map(|it| excerpt(it.0.0, 80))
        };
        Err(if undo == undone {
            format!("`{name}` undoes itself; name the tool whose effect it takes back")
        } else if self.0.is_empty() || !self.0.keys().eq(theirs.0.keys()) {
            format!(
                "`{name}` has {self} and undoes `{other}`, which has {theirs}; \
                 give both the same key arguments"
            )
        } else if let Some(field) = find(|ours, theirs| theirs.is_secret && !ours.is_secret) {
            format!(
                "`{name}` undoes `{other}`, whose key `{field}` is secret; name it in `secret` here too"
            )
        } else if let Some(field) = find(|ours, theirs| ours.default != theirs.default) {
            format!(
                "`{name}` undoes `{other}`, whose key `{field}` has another default; \
                 give both the same `default`"
            )
        } else {
            return Ok(());
        })
    }
}

impl From<&Roles> for KeyShape {
    fn from(roles: &Roles) -> Self {
        let mut shape = Self::default();
        roles.key.iter().for_each(|name| shape.add(name, roles.secret.contains(name), None));
        shape
    }
}

impl fmt::Display for KeyShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Vec::from_iter(self.0.keys().map(|name| excerpt(name, 80))).as_slice() {
            [] => f.write_str("no key"),
            names => write!(f, "the key `{}`", names.join("`, `")),
        }
    }
}
