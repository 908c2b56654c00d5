//! Turns what SQLite and the file system report into a cause and a fix.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use idem_core::store::{StoreError, StoreErrorKind as Kind};
use rusqlite::ErrorCode;

pub(crate) enum Failure {
    Sqlite(rusqlite::Error),
    Io(io::Error),
    Missing,
    NotALedger,
    /// This name no longer leads to the file that was opened.
    Lost(PathBuf),
    Newer {
        found: i32,
        known: i32,
    },
    Setting(&'static str),
    /// It is on this kind of network file system.
    Remote(String),
    ForeignLog,
    OwnBackup,
    Explained(StoreError),
}

const UNWRITABLE: (Kind, &str) = (
    Kind::Misconfigured,
    "cannot be opened for writing; give this user write access to the file and its folder, \
     or choose another path",
);
const FULL: (Kind, &str) = (Kind::Full, "cannot grow, because its disk is full; free some space");
const DAMAGED: (Kind, &str) = (Kind::Corrupt, "is damaged; restore a backup with `idem restore`");
const FOREIGN: (Kind, &str) = (
    Kind::Incompatible,
    "is not an idem ledger, or its first page is damaged; choose another path, or restore a backup with `idem restore`",
);

impl Failure {
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
    }

    /// Whether SQLite met a page that makes no sense.
    pub(crate) fn is_bad_page(&self) -> bool {
        matches!(self, Self::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt))
    }

    pub(crate) fn explain(self, path: &Path) -> StoreError {
        let about = |(kind, problem): (Kind, &str)| {
            StoreError::new(kind, format!("the ledger file `{}` {problem}", path.display()))
        };
        match self {
            Self::Explained(error) => error,
            Self::Sqlite(error) => about(sqlite_problem(&error, path)).with_source(error),
            Self::Io(error) => about(io_problem(&error)).with_source(error),
            Self::Missing => {
                about((Kind::Misconfigured, "does not exist, or is empty; check the path"))
            }
            Self::NotALedger => about(FOREIGN),
            // A final kind, because no write through this store can ever succeed.
            Self::Lost(name) => about((
                Kind::Corrupt,
                &format!(
                    "can no longer be used, because `{}` was deleted, moved or replaced while it \
                     was open; stop every process that uses it, put its files back or restore a \
                     backup, and start them again",
                    name.display()
                ),
            )),
            Self::Newer { found, known } => about((
                Kind::Incompatible,
                &format!(
                    "has schema {found}, and this idem knows only up to {known}; upgrade idem"
                ),
            )),
            Self::Remote(kind) => about((
                Kind::Misconfigured,
                &format!(
                    "is on a network file system ({kind}), where SQLite can lose or corrupt records; move it \
                     to a local disk, or share a ledger through Postgres or `idem serve`"
                ),
            )),
            Self::ForeignLog => about((
                Kind::Corrupt,
                "does not fit the `-wal` file beside it, as when a backup is copied over a ledger after a \
                 crash; nothing was changed, so put the backup in place with `idem restore`",
            )),
            Self::OwnBackup => about((
                Kind::Misconfigured,
                "is the backup itself; name the ledger that it replaces",
            )),
            Self::Setting(setting) => about((
                Kind::Misconfigured,
                &format!(
                    "cannot be given `{setting}`, without which it is not safe; put it on a local disk"
                ),
            )),
        }
    }
}

fn sqlite_problem(error: &rusqlite::Error, path: &Path) -> (Kind, &'static str) {
    match error.sqlite_error_code() {
        Some(
            ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::FileLockingProtocolFailed,
        ) => (
            Kind::Unavailable,
            "is locked by another process; try again, or end that process's transaction",
        ),
        Some(ErrorCode::DiskFull) => FULL,
        Some(ErrorCode::NotADatabase) => FOREIGN,
        _ if path.is_dir() => (Kind::Misconfigured, "is a folder; name a file inside it"),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            UNWRITABLE
        }
        Some(ErrorCode::SystemIoFailure) => (
            Kind::Unavailable,
            "could not be read or written; check whether its disk is full or failing",
        ),
        Some(ErrorCode::OutOfMemory) => {
            (Kind::Unavailable, "could not be used, for lack of memory; free some")
        }
        // What is left is a bad page, a missing table, or a value of the wrong type.
        _ => DAMAGED,
    }
}

fn io_problem(error: &io::Error) -> (Kind, &'static str) {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => (
            Kind::Misconfigured,
            "is in a folder that does not exist; create the folder, or correct the path",
        ),
        ErrorKind::AlreadyExists => (Kind::Misconfigured, "already exists; choose a new name"),
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename => {
            (Kind::Misconfigured, "does not have a usable name; pass a path such as `ledger.db`")
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => FULL,
        _ => UNWRITABLE,
    }
}

pub(crate) fn no_thread(error: impl std::error::Error + Send + Sync + 'static) -> StoreError {
    let message =
        "a thread of the SQLite store did not start or has died; check the limit on threads";
    StoreError::new(Kind::Unavailable, message).with_source(error)
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Explained(error)
    }
}
