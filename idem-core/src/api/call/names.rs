//! Keeps two functions in one process from sharing a tool name, and so each other's results.

use std::collections::BTreeMap;

use parking_lot::RwLock;

use crate::base::{Invalid, excerpt};
use crate::model::Error;

static USERS: RwLock<BTreeMap<String, User>> = RwLock::new(BTreeMap::new());

/// One use of `#[idempotent]`, as a `static` whose address tells it from every other.
#[derive(Debug)]
pub struct Site {
    /// The function's path and place in its file, for messages.
    pub function: &'static str,
}

#[derive(Clone, Copy)]
struct User {
    site: &'static Site,
    receiver: &'static str,
}

impl Site {
    /// Takes `tool` for this function, unless another has it. `receiver` is the type of `self` or
    /// empty, since a trait's provided method is a different tool for each implementor.
    pub fn take_name(&'static self, tool: &str, receiver: &'static str) -> Result<(), Error> {
        let this = User { site: self, receiver: receiver.split('<').next().unwrap_or_default() };
        let known = USERS.read().get(tool).copied();
        let first = known.unwrap_or_else(|| *USERS.write().entry(tool.to_owned()).or_insert(this));
        if std::ptr::eq(first.site, self) && first.receiver == this.receiver {
            return Ok(());
        }
        Err(Error::NameClash(Invalid::new(format!(
            "{first} and {this} both use the tool name `{}`, so the second did not run; \
             give one another with `#[idempotent(name = \"…\")]`",
            excerpt(tool, 80),
        ))))
    }
}

impl std::fmt::Display for User {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.site.function)?;
        if self.receiver.is_empty() { Ok(()) } else { write!(f, " on {}", self.receiver) }
    }
}
