//! Opens the ledger that `--ledger` names. Nothing else sees the location, which may hold a password.

use std::ffi::OsString;
use std::path::Path;

use idem::store::{PostgresBuilder, PostgresStore, SqliteStore};
use idem::{Ledger, Options};

use crate::exit::{Exit, Result};

pub const DEFAULT_NAMESPACE: &str = "default";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options", about = None, long_about = None)]
pub struct Location {
    /// The ledger: the path of a SQLite file, or a postgres:// URL
    #[arg(long, global = true, env = "IDEM_LEDGER", hide_env_values = true)]
    #[arg(value_name = "LOCATION", value_hint = clap::ValueHint::FilePath)]
    ledger: Option<OsString>,

    /// The tenant or environment to work in [default: default]
    #[arg(
        long,
        global = true,
        env = "IDEM_NAMESPACE",
        hide_env_values = true,
        value_name = "NAME"
    )]
    namespace: Option<String>,
}

/// What a subcommand may do to the ledger.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Never creates, migrates or writes.
    Read,
    /// Writes to a ledger that exists.
    Write,
    /// Creates the ledger if there is none.
    Create,
}

impl Location {
    /// The namespace, if one was named.
    pub fn named_namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn namespace(&self) -> &str {
        self.named_namespace().unwrap_or(DEFAULT_NAMESPACE)
    }

    /// Opens the ledger for an operator, whose look at a record must not sweep it away.
    pub fn open(&self, access: Access) -> Result<Ledger> {
        self.open_with(access, Options::new().sweep_every(None).gauges_every(None))
    }

    pub fn open_with(&self, access: Access, options: Options) -> Result<Ledger> {
        let ledger = match (self.postgres(), access) {
            (Some(store), Access::Read) => Ledger::new(store.read_only().open()?, options),
            (Some(store), Access::Write) => Ledger::new(store.existing().open()?, options),
            (Some(store), Access::Create) => Ledger::new(store.open()?, options),
            (None, _) => Ledger::new(self.sqlite(access)?, options),
        };
        Ok(ledger?.namespace(self.namespace())?)
    }

    /// The store, not yet opened, if the location is a Postgres URL.
    pub fn postgres(&self) -> Option<PostgresBuilder> {
        let url = self.ledger.as_deref()?.to_str()?.trim();
        matches!(url.split_once("://")?.0, "postgres" | "postgresql")
            .then(|| PostgresStore::builder(url))
    }

    pub fn sqlite(&self, access: Access) -> Result<SqliteStore> {
        let path = Path::new(self.ledger.as_deref().unwrap_or_default());
        let text = path.to_string_lossy();
        let refusal = match text.trim() {
            "" => Some("no ledger is named; pass `--ledger PATH`, or set IDEM_LEDGER"),
            "memory:" | ":memory:" => {
                Some("a ledger in memory cannot be reached from outside its process; pass a file")
            }
            url if url.contains("://") => {
                Some("there is no store for this kind of URL; pass a path or a `postgres://` URL")
            }
            _ => None,
        };
        if let Some(refusal) = refusal {
            return Err(Exit::Usage.because(refusal));
        }
        // The store's errors quote the path.
        if may_hold_password(&text) && !path.exists() {
            let fix = if access == Access::Create { "create it empty" } else { "check its path" };
            return Err(Exit::Broken.because(format!(
                "the ledger file does not exist, and its path is not shown because it may hold \
                 a password; {fix}, or pass a `postgres://` URL"
            )));
        }
        let builder = SqliteStore::builder(path);
        let builder = match access {
            Access::Read => builder.read_only(),
            Access::Write => builder.existing(),
            Access::Create => builder,
        };
        Ok(builder.open()?)
    }
}

/// Whether `text` could be a URL or a connection string, even a mistyped one.
pub fn may_hold_password(text: &str) -> bool {
    text.contains("://") || (text.contains(':') && text.contains('@')) || text.contains('=')
}
