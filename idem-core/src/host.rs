//! The call protocol that the macro and idem's own adapters drive. It is not public API: those
//! crates pin this one's exact version.

pub use serde;

pub use crate::call::{Answering, ByFrom, Claim, Inquiry, MapErr, Next, Site, begin};
use crate::error::Error;
pub use crate::json::{excerpt, quote};
use crate::key::{Arguments, Key, Once};
pub use crate::policy::Policy;

/// The key of a call of an `#[idempotent]` function.
pub fn key(
    site: &'static Site,
    receiver: &'static str,
    tool: &str,
    arguments: Arguments,
    once: Option<Once>,
) -> Result<Key, Error> {
    site.take_name(tool, receiver)?;
    let key = Key::from_arguments(tool, arguments)?;
    match once {
        Some(scope) => key.once(scope),
        None => Ok(key),
    }
}
