//! Picks a store by its location.

use std::path::Path;

use idem_core::store::MemoryStore;
use idem_core::{Error, Ledger, Options};

use crate::location::Location;

/// Opens a ledger.
///
/// | `location` | Store |
/// |---|---|
/// | a path | a SQLite file, created if there is none |
/// | `postgres://…`, or `host=… dbname=…` | a schema in a Postgres database, with the `postgres` feature |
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
    crate::location::refuse(format!("{what} needs the `{feature}` feature of idem-rs; turn it on"))
        .into()
}
