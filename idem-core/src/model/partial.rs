//! A bulk call of which only some happened.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Error, Life, Record, Stored};
use crate::base::{Invalid, Json, Secrets, canonical, excerpt};

/// What happened of a bulk call, and what is left.
///
/// ```
/// # use idem_core as idem;
/// use serde_json::json;
///
/// // Of `import(table: "users", rows: [1, 2, 3])`, the first two rows are in.
/// let found = idem::Partial::new([1, 2], json!({"rows": [3]}))?;
/// # Ok::<(), idem::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Partial {
    /// What happened, in any form that a caller or an operator can read.
    pub done: Json,
    /// The arguments in which the call for the rest differs from the first.
    pub remainder: Json,
}

type Members = BTreeMap<String, Json>;

impl Partial {
    /// `remainder` is an object with each argument that changes. For a call whose arguments have no
    /// names, it is all of them.
    pub fn new(done: impl Serialize, remainder: impl Serialize) -> Result<Self, Error> {
        let remainder = canonical::encode(&remainder, 1)
            .map_err(|fault| Invalid::caused_by("the remainder is refused", fault))?;
        Ok(Self { done: Json::encode(&done)?, remainder: Json::from_text(remainder)? })
    }

    /// The same without `secrets`, as the arguments of its call are stored.
    pub(crate) fn blanked(&self, secrets: &Secrets) -> Result<Self, Invalid> {
        let remainder = Json::from_text(secrets.blank_arguments(self.remainder.as_str(), &[])?)?;
        Ok(Self { done: secrets.blank(self.done.clone())?, remainder })
    }

    /// The stored form, unless no call could be the remainder of `whole`, or the same call would.
    pub(crate) fn report_on(&self, whole: &Record) -> Result<Json, Invalid> {
        let arguments = &whole.arguments;
        if let Some(bound) = arguments.bound().members {
            let fix = "the remainder is an object with each argument that changes";
            let changed: Members =
                self.remainder.decode().map_err(|error| Invalid::caused_by(fix, error))?;
            let is_open =
                |name: &&String| bound.contains_key(*name) && !arguments.secret.contains(name);
            if let Some(name) = changed.keys().find(|name| !is_open(name)) {
                return Err(Invalid::new(format!(
                    "the remainder changes `{}`, which is not a plain argument of {}; \
                     name one that is neither a key, ignored nor secret",
                    excerpt(name, 80),
                    whole.label()
                )));
            }
        }
        if self.leaves(arguments, arguments) {
            let fix = "the remainder is the whole call; if nothing happened, say that instead";
            return Err(Invalid::new(fix));
        }
        Json::encode(self)
    }

    /// Whether `call` is what this leaves of `whole`.
    fn leaves(&self, whole: &Stored, call: &Stored) -> bool {
        let (Some(mut expected), Ok(changed)) =
            (whole.bound().members, self.remainder.decode::<Members>())
        else {
            return call.shown.comparable() == self.remainder.as_str();
        };
        expected.extend(changed.iter().map(|(name, value)| (name.clone(), value.as_str())));
        call.bound().members == Some(expected)
    }
}

impl Record {
    /// What is done and what is left, if it is [partly](super::State::Partly) done and not
    /// [abridged](Record::is_abridged).
    pub fn partial(&self) -> Option<Partial> {
        match &self.life {
            Life::Partly { report, is_cut: false } => report.decode().ok(),
            _ => None,
        }
    }

    /// Whether `call` asks for what is left of this whole record.
    pub(crate) fn has_remainder(&self, call: &Self) -> bool {
        let Life::Partly { report, is_cut: false } = &self.life else { return false };
        let partial = serde_json::from_str::<Partial>(report.comparable());
        partial.is_ok_and(|partial| partial.leaves(&self.arguments, &call.arguments))
    }
}
