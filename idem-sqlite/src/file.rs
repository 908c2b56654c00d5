//! The ledger's file: creating it and opening it.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::store::Clock;
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::failure::Failure;
use crate::identity::{Identity, Location, Log};
use crate::migration::{self, Queue};
use crate::schema::{self, Version};
use crate::{Access, backup, mounts};

/// rusqlite panics on a timeout that does not fit SQLite's integer.
pub(crate) const LONGEST_BUSY_TIMEOUT: Duration = Duration::from_hours(24);

/// Opens the writer's connection, with the schema in place.
pub(crate) fn open(
    path: &Path,
    access: Access,
    patience: Duration,
    clock: &dyn Clock,
) -> Result<(Connection, Arc<Identity>), Failure> {
    if access != Access::ReadOnly {
        mounts::check_is_local(path)?;
    }
    if access == Access::Create {
        create_private(path).or_else(|error| {
            if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
        })?;
    } else if !path.try_exists()? {
        return Err(Failure::Missing);
    }
    // SQLite takes a file of one byte for an empty one, and would write over it.
    if fs::metadata(path)?.len() == 1 {
        return Err(Failure::NotALedger);
    }
    let (location, log) = Location::find(path)?;
    if log == Log::Foreign {
        return Err(Failure::ForeignLog);
    }
    if log != Log::Empty {
        mounts::check_is_local(path)?;
    }
    location.check_other_stores()?;
    let discarded = location.discard_stale_index(patience);
    // A reader may have no right to, and can do no harm.
    if access != Access::ReadOnly {
        discarded?;
    }
    let mut queue = Queue::beside(&location);
    if access != Access::ReadOnly {
        // Ahead of the first read, which after a killed migration has a long log to recover.
        queue.join_if_formed()?;
    }
    let connection = connect(&location.real, access)?;
    if log == Log::OlderThanFile && !is_intact(&connection, patience)? {
        // Or closing would fold that log into the file.
        disown(&connection);
        return Err(Failure::ForeignLog);
    }
    // Nothing is changed before the file is known to be ours.
    let version = while_busy(patience, || schema::recognise(&connection))?;
    if version.is_none() && access != Access::Create {
        return Err(Failure::Missing);
    }
    if access != Access::ReadOnly {
        if connection.is_readonly(rusqlite::MAIN_DB)? {
            return Err(io::Error::from(ErrorKind::PermissionDenied).into());
        }
        if version.is_none() {
            keep_private(path)?;
        }
        while_busy(patience, || configure(&connection))?;
        // A backup is told by its having no log, so it gets one only when it has its mark.
        let is_backup = version.is_some() && !while_busy(patience, || has_log(&connection))?;
        if !is_backup {
            while_busy(patience, || set(&connection, "journal_mode", "wal"))?;
        }
        if version == Some(Version::One) {
            queue.join()?;
        }
        if version != Some(Version::Two) {
            while_busy(patience, || migration::to_latest(&connection))?;
        }
        if is_backup {
            while_busy(patience, || backup::mark(&connection, path, clock))?;
            while_busy(patience, || set(&connection, "journal_mode", "wal"))?;
        }
        queue.disband();
    }
    while_busy(patience, || schema::check_tables(&connection))?;
    let identity = location.opened(has_log(&connection)?).inspect_err(|_| disown(&connection))?;
    Ok((connection, identity))
}

pub(crate) fn has_log(connection: &Connection) -> Result<bool, Failure> {
    Ok(connection.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))? == "wal")
}

fn is_intact(connection: &Connection, patience: Duration) -> Result<bool, Failure> {
    let check = || {
        Ok(connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))?)
    };
    match while_busy(patience, check) {
        Err(failure) if failure.is_bad_page() => Ok(false),
        verdict => Ok(verdict? == "ok"),
    }
}

/// Opens another connection to an open ledger. Check `identity` again before trusting what it reads.
pub(crate) fn connect_reader(identity: &Identity) -> Result<Connection, Failure> {
    identity.check()?;
    let connection = connect(&identity.location.real, Access::ReadOnly)?;
    disown(&connection);
    Ok(connection)
}

/// Makes `connection` leave the files alone when it closes. If it is the last, SQLite would fold its
/// log into the file, and delete the log and the index by name, whoever's they are by then.
pub(crate) fn disown(connection: &Connection) {
    // It fails only for an option that SQLite does not know.
    let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
}

fn connect(path: &Path, access: Access) -> Result<Connection, Failure> {
    let mode = match access {
        Access::ReadOnly => OpenFlags::SQLITE_OPEN_READ_ONLY,
        Access::Create | Access::Existing => OpenFlags::SQLITE_OPEN_READ_WRITE,
    };
    let connection = Connection::open_with_flags(path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::ZERO)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Otherwise a statement with a range is prepared anew for each pair of bounds.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    Ok(connection)
}

/// Retries while another process holds the lock. SQLite's own handler backs off to 100 ms, in which
/// busy neighbours starve a waiter, and it is not consulted when the journal mode changes.
pub(crate) fn while_busy<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(failure) if failure.is_busy() && started.elapsed() < patience => {
                std::thread::sleep(Duration::from_micros(250));
            }
            outcome => return outcome,
        }
    }
}

fn configure(connection: &Connection) -> Result<(), Failure> {
    // `fullfsync` makes macOS flush the drive's cache. `secure_delete` blanks erased text.
    ["fullfsync", "secure_delete"].into_iter().try_for_each(|name| set(connection, name, "1"))?;
    set(connection, "synchronous", "2")?;
    // A commit dirties about six pages, so the default log of 1,000 would be folded in every 80 calls.
    Ok(connection.execute_batch(
        "PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -8192",
    )?)
}

fn set(connection: &Connection, name: &'static str, value: &str) -> Result<(), Failure> {
    connection.pragma_update(None, name, value)?;
    // SQLite ignores a setting that it cannot apply.
    let applied = connection.pragma_query_value(None, name, |row| {
        row.get::<_, String>(0).or_else(|_| row.get::<_, i64>(0).map(|number| number.to_string()))
    })?;
    if applied == value { Ok(()) } else { Err(Failure::Setting(name)) }
}

/// SQLite gives the log and the index beside a file that file's permissions.
pub(crate) fn create_private(path: &Path) -> io::Result<()> {
    // Closing any descriptor drops the process's locks on a file, so no other thread may connect
    // before this one is closed.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = CREATING.lock();
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path).map(drop)
}

/// For an empty file that someone else made, with `touch` for instance.
fn keep_private(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(ErrorKind::InvalidFilename.into());
        }
        if metadata.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        }
    }
    Ok(())
}
