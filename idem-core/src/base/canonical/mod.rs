//! The canonical form of arguments: one JSON text for each value. `docs/formats.md` specifies it.
//!
//! Every key depends on these bytes, so they can never change.

mod number;
mod serializer;
mod text;
mod writer;

use serde::Serialize;

use super::limits::{MAX_DEPTH, MAX_JSON_BYTES};
pub(crate) use writer::Writer;

/// Why a value has no canonical form.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it holds NaN or an infinite number; pass a finite number or a string")]
    NotFinite,
    #[error("it has the member {0} twice; remove or rename one")]
    DuplicateMember(String),
    #[error("it has a member whose name starts with `$serde_json::private::`; rename it")]
    ReservedMember,
    #[error("it holds a map whose keys are not strings or numbers; use a list of pairs")]
    MemberName,
    #[error("it nests deeper than the limit of {MAX_DEPTH}; flatten it")]
    TooDeep,
    #[error(
        "it is past the limit of {} MiB; keep the data elsewhere and pass a reference to it",
        MAX_JSON_BYTES >> 20
    )]
    TooLarge,
    #[error("it does not serialise: {0}")]
    Custom(String),
}

impl serde::ser::Error for Fault {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::Custom(message.to_string())
    }
}

/// The canonical text of a value that sits inside `depth` lists or objects.
pub(crate) fn encode(value: &(impl Serialize + ?Sized), depth: usize) -> Result<String, Fault> {
    let mut writer = Writer::at_depth(depth);
    writer.value(value)?;
    Ok(writer.finish())
}
