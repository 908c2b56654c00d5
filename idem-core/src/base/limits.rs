//! The bounds on what a call may carry.

use super::Invalid;

/// The most bytes that a call's arguments, or its stored result, may take as JSON.
pub const MAX_JSON_BYTES: usize = 16 << 20;

/// The deepest that lists and objects may nest in arguments and stored results.
pub const MAX_DEPTH: usize = 100;

/// The most bytes in a name or an id: namespace, tool, conversation, turn, call id or label.
pub const MAX_NAME_BYTES: usize = 1 << 10;

/// The most different strings and numbers in the secret arguments of a call and of those around it.
pub const MAX_SECRET_VALUES: usize = 1 << 16;

/// Error messages and reasons are cut to this length before they are stored.
pub(crate) const MAX_MESSAGE_BYTES: usize = 8 << 10;

/// Refuses a name that is too long, or blank: unrelated calls would share a blank one.
pub(crate) fn check_name<'a>(what: &str, name: &'a str) -> Result<&'a str, Invalid> {
    if name.len() > MAX_NAME_BYTES {
        return Err(Invalid::new(format!(
            "the {what} is {} bytes long and the limit is {MAX_NAME_BYTES}; use a shorter one",
            name.len()
        )));
    }
    if name.trim().is_empty() {
        return Err(Invalid::new(format!(
            "the {what} is blank; pass one that stays the same across retries"
        )));
    }
    Ok(name)
}

/// Cuts `text` to at most `max_bytes`, and marks the cut.
pub(crate) fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()))])
}
