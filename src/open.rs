//! Picks a store by its location.

use std::path::Path;

use idem_core::store::{MemoryStore, StoreError, StoreErrorKind};
use idem_core::{Error, Ledger, Options};

use open_with::Location;

/// Opens a ledger.
///
/// | `location` | Store |
/// |---|---|
/// | a path | a SQLite file, created if there is none |
/// | `postgres://…` | a schema in a Postgres database, with the `postgres` feature |
/// | `https://…` | a hosted ledger, with the `remote` feature and a token in `IDEM_TOKEN` |
/// | `memory:` | a new one in memory, for tests |
///
/// ```
/// let ledger = idem::open("memory:")?;
/// let tenant = ledger.namespace("acme")?;
/// # Ok::<(), idem::Error>(())
/// ```
///
/// Fails with [`Error::Store`] if the location is unusable, or holds something other than a ledger.
/// A mistyped URL must not become a file, so a path with `:` or `=` in its first name needs `./`.
pub fn open(location: impl AsRef<Path>) -> Result<Ledger, Error> {
    open_with(location, Options::new())
}

/// As [`open`], with settings.
pub fn open_with(location: impl AsRef<Path>, options: Options) -> Result<Ledger, Error> {
    match Location::of(location.as_ref())? {
        Location::Memory => Ledger::new(MemoryStore::new(), options),
        #[cfg(feature = "sqlite")]
        Location::File(path) => Ledger::new(idem_sqlite::SqliteStore::open(path)?, options),
        #[cfg(not(feature = "sqlite"))]
        Location::File(_) => Err(needs_feature("a ledger in a file", "sqlite")),
        #[cfg(feature = "postgres")]
        Location::Postgres(url) => Ledger::new(idem_postgres::PostgresStore::open(url)?, options),
        #[cfg(not(feature = "postgres"))]
        Location::Postgres(_) => Err(needs_feature("a Postgres ledger", "postgres")),
        #[cfg(feature = "remote")]
        Location::Hosted(url) => Ledger::new(idem_remote::RemoteStore::open(url)?, options),
        #[cfg(not(feature = "remote"))]
        Location::Hosted(_) => Err(needs_feature("a hosted ledger", "remote")),
    }
}

#[cfg(not(all(feature = "sqlite", feature = "postgres", feature = "remote")))]
fn needs_feature(what: &str, feature: &str) -> Error {
    refuse(format!("{what} needs the `{feature}` feature of idem-rs; turn it on")).into()
}

fn refuse(message: impl Into<String>) -> StoreError {
    StoreError::new(StoreErrorKind::Misconfigured, message)
}

/// How `open_with` reads a location, for the `idem` command to share. It is not public API.
#[doc(hidden)]
pub mod open_with {
    use super::{Path, StoreError, refuse};

    /// It has no `Debug`, since a URL may hold a password.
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
                (_, Some("https" | "http")) => return Ok(Self::Hosted(text)),
                ("", _) => {
                    refuse("the ledger's location is blank; pass a path such as `ledger.db`")
                }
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

    /// Whether `text` is `host:7878`, `host=… password=…` or a mistyped URL. As a path it would
    /// give each machine a ledger of its own, and could put a password in a file's name.
    fn is_address(text: &str) -> bool {
        let first = text.split(['/', '\\']).find(|name| !name.is_empty()).unwrap_or_default();
        let is_drive = matches!(first.as_bytes(), [letter, b':'] if letter.is_ascii_alphabetic());
        (first.contains([':', '=']) && !is_drive)
            || text.contains("://")
            || text.to_ascii_lowercase().contains("password=")
    }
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
            "host = db password = hush",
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
