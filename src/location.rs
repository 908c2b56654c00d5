//! What kind of store a location names. The `idem` command shares it.

use std::path::Path;

use idem_core::store::{StoreError, StoreErrorKind};

/// It has no `Debug`, since a URL may hold a password.
#[doc(hidden)]
pub enum Location<'a> {
    Memory,
    File(&'a Path),
    Postgres(&'a str),
    Hosted(&'a str),
}

impl<'a> Location<'a> {
    /// No refusal quotes more than a URL's scheme.
    pub fn of(path: &'a Path) -> Result<Self, StoreError> {
        let Some(typed) = path.to_str() else { return Ok(Self::File(path)) };
        let text = typed.trim();
        Err(match (text, text.split_once("://").map(|(scheme, _)| scheme)) {
            ("memory:", _) => return Ok(Self::Memory),
            (_, Some("postgres" | "postgresql")) => return Ok(Self::Postgres(text)),
            _ if is_libpq_pairs(text) => return Ok(Self::Postgres(text)),
            (_, Some("https" | "http")) => return Ok(Self::Hosted(text)),
            ("", _) => refuse("the ledger's location is blank; pass a path such as `ledger.db`"),
            (":memory:", _) => refuse("for a ledger in memory, write `memory:`"),
            (_, Some(scheme)) if scheme.chars().all(char::is_alphanumeric) => refuse(format!(
                "there is no store for {scheme:?} URLs; \
                     pass a path, or a `postgres://` or `https://` URL"
            )),
            _ if is_address(text) => refuse(
                "the ledger's location looks like an address or a connection string, so it is \
                     not shown; write a `postgres://` or `https://` URL, or start a path with `./`",
            ),
            // As a file of variables with Windows line ends leaves it.
            _ if text != typed => refuse(
                "the ledger's path starts or ends with white space, which would make it \
                     another file; remove that",
            ),
            _ => return Ok(Self::File(path)),
        })
    }
}

/// Whether `text` starts as `host=… dbname=…` does.
fn is_libpq_pairs(text: &str) -> bool {
    let first = text.split_once('=').map(|(name, _)| name.trim_end());
    matches!(first, Some("host" | "hostaddr" | "port" | "dbname" | "user" | "password" | "sslmode"))
}

/// Whether `text` is `host:7878`, `Server=…;Password=…` or a mistyped URL. As a path it would
/// give each machine a ledger of its own, and could put a password in a file's name.
fn is_address(text: &str) -> bool {
    let first = text.split(['/', '\\']).find(|name| !name.is_empty()).unwrap_or_default();
    let is_drive = matches!(first.as_bytes(), [letter, b':'] if letter.is_ascii_alphabetic());
    (first.contains([':', '=']) && !is_drive)
        || text.contains("://")
        || text.to_ascii_lowercase().contains("password=")
}

pub(crate) fn refuse(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::Misconfigured, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_meant_as_a_server_never_becomes_a_file() {
        for text in [
            "localhost:7878",
            "https:/ledger.test",
            "sqlite:ledger.db",
            "file:ledger.db?mode=memory",
            "Memory:",
            "ledger.db\r",
            "mysql://app:hush@db/ledger",
            "jdbc:postgresql://app:hush@db/ledger",
            "\"postgres://app:hush@db/ledger\"",
            "app:hush@db/ledger",
            "//app:hush@db/ledger",
            "db/ledger?password=hush",
            "Server=db;Password=hush",
        ] {
            let refusal = Location::of(text.as_ref()).err().expect(text);
            assert!(!format!("{refusal} {refusal:?}").contains("hush"), "{refusal}");
        }
    }

    #[test]
    fn an_unusual_path_is_still_a_path() {
        for text in ["my ledger.db", "./10:30.db", r"C:\data\ledger.db", "/data/day=1/ledger.db"] {
            assert!(matches!(Location::of(text.as_ref()), Ok(Location::File(_))), "{text}");
        }
    }
}
