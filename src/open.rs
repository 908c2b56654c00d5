//! Picks a store by its location.

use std::path::Path;

use idem_core::store::{MemoryStore, StoreError, StoreErrorKind};
use idem_core::{Error, Ledger, Options};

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
pub fn open(location: impl AsRef<Path>) -> Result<Ledger, Error> {
    open_with(location, Options::new())
}

/// As [`open`], with settings.
pub fn open_with(location: impl AsRef<Path>, options: Options) -> Result<Ledger, Error> {
    let path = location.as_ref();
    let text = path.to_str().unwrap_or("a path that is not Unicode").trim();
    match (text, text.split_once("://")) {
        ("memory:", _) => Ledger::new(MemoryStore::new(), options),
        ("", _) => Err(refuse("the ledger's location is blank; pass a path such as `ledger.db`")),
        (":memory:", _) => Err(refuse("for a ledger in memory, write `memory:`")),
        #[cfg(feature = "postgres")]
        (_, Some(("postgres" | "postgresql", _))) => {
            Ledger::new(idem_postgres::PostgresStore::open(text)?, options)
        }
        #[cfg(not(feature = "postgres"))]
        (_, Some(("postgres" | "postgresql", _))) => {
            Err(refuse("a Postgres ledger needs the `postgres` feature of idem-rs; turn it on"))
        }
        #[cfg(feature = "remote")]
        (_, Some(("https" | "http", _))) => {
            Ledger::new(idem_remote::RemoteStore::open(text)?, options)
        }
        #[cfg(not(feature = "remote"))]
        (_, Some(("https" | "http", _))) => {
            Err(refuse("a hosted ledger needs the `remote` feature of idem-rs; turn it on"))
        }
        _ if is_connection_string(text) => Err(refuse(
            "the ledger's location looks like a connection string, so it is not shown; write it as \
             `postgres://user:password@host/database`, or start a file's path with `./`",
        )),
        // The rest of a URL may hold a password.
        (_, Some((scheme, _))) => Err(refuse(format!(
            "there is no store for {scheme:?} URLs; \
             pass a path, a `postgres://` or `https://` URL, or `memory:`"
        ))),
        #[cfg(feature = "sqlite")]
        _ => Ledger::new(idem_sqlite::SqliteStore::open(path)?, options),
        #[cfg(not(feature = "sqlite"))]
        _ => Err(refuse("a ledger in a file needs the `sqlite` feature of idem-rs; turn it on")),
    }
}

/// Whether `text` is `host=… password=…` or a mistyped URL. As a path it would put a password in a
/// file's name, and give each machine a ledger of its own.
fn is_connection_string(text: &str) -> bool {
    const KEYWORDS: [&str; 8] =
        ["host", "hostaddr", "port", "dbname", "user", "service", "sslmode", "server"];
    let text = text.to_ascii_lowercase().replace(char::is_whitespace, "");
    let head = text.split(['/', '\\']).next().unwrap_or_default();
    let is_mistyped_url = text.split_once(':').is_some_and(|(first, rest)| {
        let is_drive = first.len() == 1 && rest.starts_with(['/', '\\']);
        let is_url = rest.starts_with("//") && !first.contains(['=', '@']);
        head.contains(':')
            && !is_drive
            && !is_url
            && (first.starts_with("postgres") || rest.contains('@'))
    });
    let has_keywords = head.split_once('=').is_some_and(|(first, _)| {
        KEYWORDS.contains(&first) || (text.contains("password=") && !first.contains(':'))
    });
    is_mistyped_url || has_keywords
}

fn refuse(message: impl Into<String>) -> Error {
    StoreError::new(StoreErrorKind::Misconfigured, message).into()
}
