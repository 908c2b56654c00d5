//! The canonical form, hashes, secrets, limits, time and escaping: what every other layer is made of.

mod args;
pub(crate) mod canonical;
mod cipher;
mod id;
mod invalid;
mod json;
pub mod limits;
mod numbers;
mod recipe;
mod roles;
mod scalars;
mod sealed;
mod secrets;
pub mod text;
mod time;
mod undoing;

pub use args::{Args, Arguments, Role};
pub(crate) use args::{Identity, Payload, check_business_value};
pub(crate) use cipher::Cipher;
pub use id::KeyId;
pub(crate) use id::{Digest, Token};
pub use invalid::Invalid;
pub(crate) use invalid::Source;
pub use json::Json;
pub(crate) use limits::{MAX_JSON_BYTES, MAX_MESSAGE_BYTES, MAX_NAME_BYTES, check_name, clip};
pub(crate) use numbers::Numbers;
pub(crate) use recipe::{Kind, Recipe};
pub use roles::{Roles, check_json};
pub(crate) use sealed::{SEALED_JSON, SEALED_TEXT, Sealed};
pub use secrets::has_placeholder;
pub(crate) use secrets::{REDACTED, Secrets};
pub(crate) use text::{excerpt, quote};
pub use time::{Clock, SystemClock, Timestamp};
pub use undoing::KeyShape;
pub(crate) use undoing::{MAX_RESPELLINGS, respellings};

/// Keeps a member out of the stored form while it has its default.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
