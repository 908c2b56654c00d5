//! Opens the ledger that `--ledger` names. A URL may hold a password, and is never printed.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use idem::__private::Location as Place;
use idem::store::{PostgresStore, RemoteStore, SqliteStore, Store, StoreError, StoreErrorKind};
use idem::{Ledger, Options};

use crate::damage::PassedOver;
use crate::exit::{Exit, Result, Stop};
use crate::on_demand::WritableOnDemand;

pub const DEFAULT_NAMESPACE: &str = "default";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options", about = None, long_about = None)]
pub struct Location {
    /// The ledger: the path of a SQLite file, a postgres:// URL, or an https:// URL (with IDEM_TOKEN)
    #[arg(long, global = true, env = "IDEM_LEDGER", hide_env_values = true)]
    #[arg(value_name = "LOCATION", value_hint = clap::ValueHint::FilePath)]
    ledger: Option<OsString>,

    /// The tenant or environment to work in [default: default, or the token's]
    #[arg(
        long,
        global = true,
        env = "IDEM_NAMESPACE",
        hide_env_values = true,
        value_name = "NAME"
    )]
    namespace: Option<String>,

    /// Known once a hosted ledger is open.
    #[arg(skip)]
    token_namespace: OnceLock<Option<String>>,

    /// The rows that an operator's reads could not use.
    #[arg(skip)]
    pub passed_over: Arc<PassedOver>,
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
    /// The namespace, if one was named, or else a hosted ledger's token is for one.
    pub fn named_namespace(&self) -> Option<&str> {
        self.namespace.as_deref().or_else(|| self.token_namespace.get()?.as_deref())
    }

    pub fn namespace(&self) -> &str {
        self.named_namespace().unwrap_or(DEFAULT_NAMESPACE)
    }

    /// With no ledger named, the one in the user's data directory.
    pub fn or_users_own(&self) -> Result<Self> {
        if self.ledger.is_some() {
            return Ok(self.clone());
        }
        let unusable = |why| Exit::Broken.because(format!("{why}; pass `--ledger PATH`"));
        let data = dirs::data_local_dir();
        let folder =
            data.ok_or_else(|| unusable("there is no data directory".into()))?.join("idem");
        std::fs::create_dir_all(&folder)
            .map_err(|error| unusable(format!("{} cannot be made: {error}", folder.display())))?;
        Ok(Self { ledger: Some(folder.join("ledger.db").into()), ..self.clone() })
    }

    /// Opens the ledger for an operator, whose look at a record must not sweep it away.
    pub fn open(&self, access: Access) -> Result<Ledger> {
        self.open_with(access, operators_options().observer(Arc::clone(&self.passed_over)))
    }

    pub fn open_with(&self, access: Access, options: Options) -> Result<Ledger> {
        Ok(Ledger::new(self.store(access)?, options)?.namespace(self.namespace())?)
    }

    /// For reading, until the first write.
    pub fn store_on_demand(&self) -> Result<WritableOnDemand> {
        let this = self.clone();
        let refusal = |stop: Stop| StoreError::new(StoreErrorKind::Misconfigured, stop.message());
        let open_for_writing = move || this.store(Access::Write).map_err(refusal);
        Ok(WritableOnDemand::new(self.store(Access::Read)?, Box::new(open_for_writing)))
    }

    fn store(&self, access: Access) -> Result<Arc<dyn Store>> {
        let Place::Hosted(url) = self.place()? else { return self.own_store(access) };
        let store = RemoteStore::open(url)?;
        self.token_namespace.get_or_init(|| store.default_namespace().map(str::to_owned));
        Ok(Arc::new(store))
    }

    /// The SQLite file or the Postgres database.
    pub fn own_store(&self, access: Access) -> Result<Arc<dyn Store>> {
        Ok(match (self.place()?, access) {
            (Place::Postgres(url), Access::Read) => {
                Arc::new(PostgresStore::builder(url).read_only().open()?)
            }
            (Place::Postgres(url), Access::Write) => {
                Arc::new(PostgresStore::builder(url).existing().open()?)
            }
            (Place::Postgres(url), Access::Create) => Arc::new(PostgresStore::open(url)?),
            (Place::File(path), _) => Arc::new(sqlite(path, access)?),
            (other, _) => return Err(not_own(&other)),
        })
    }

    /// With no ledger named, the one that `idem serve` and `idem token` share by default.
    pub fn or_servers(&self) -> Self {
        Self { ledger: self.ledger.clone().or_else(|| Some("idem.db".into())), ..self.clone() }
    }

    /// Refuses a hosted ledger, for a subcommand that reaches every namespace.
    pub fn require_own(&self) -> Result {
        match self.place()? {
            hosted @ Place::Hosted(_) => Err(not_own(&hosted)),
            _ => Ok(()),
        }
    }

    /// What `idem::open` would make of the location.
    pub fn place(&self) -> Result<Place<'_>> {
        let ledger = self.ledger.as_deref().ok_or_else(|| {
            Exit::Usage.because("no ledger is named; pass `--ledger PATH`, or set IDEM_LEDGER")
        })?;
        Place::of(ledger.as_ref()).map_err(|refusal| Exit::Usage.because(refusal.to_string()))
    }
}

/// Nothing runs in the background.
pub fn operators_options() -> Options {
    Options::new().sweep_every(None).gauges_every(None)
}

/// Why a ledger that is neither a file nor a database will not do.
pub fn not_own(place: &Place<'_>) -> Stop {
    Exit::Usage.because(match place {
        Place::Memory => {
            "a ledger in memory cannot be reached from outside its process; pass a file"
        }
        _ => {
            "this subcommand reaches every namespace, which no token does; \
             run it on the server's own ledger, with the `--ledger` that `idem serve` has"
        }
    })
}

pub fn sqlite(path: &Path, access: Access) -> Result<SqliteStore> {
    let builder = SqliteStore::builder(path);
    let builder = match access {
        Access::Read => builder.read_only(),
        Access::Write => builder.existing(),
        Access::Create => builder,
    };
    Ok(builder.open()?)
}
