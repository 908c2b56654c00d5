//! Copying a ledger, and putting a copy back.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use idem_core::store::{Clock, Command, StoreError};
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior};

use crate::failure::Failure;
use crate::file::{connect_reader, create_private, has_log, while_busy};
use crate::identity::{INDEX, LOG, beside};
use crate::known::Known;
use crate::rows::Rows;
use crate::{Database, Snapshot, SqliteStore, mounts};

pub(crate) fn copy(database: &Database, to: &Path) -> Result<(), StoreError> {
    let about_copy = |error: io::Error| Failure::Io(error).explain(to);
    let to = std::path::absolute(to).map_err(about_copy)?;
    let name = to.to_str().ok_or_else(|| about_copy(ErrorKind::InvalidFilename.into()))?;
    create_private(&to).map_err(about_copy)?;
    let copy = || {
        let connection = connect_reader(&database.identity)?;
        while_busy(database.busy_timeout, || Ok(connection.execute("VACUUM INTO ?1", [name])?))?;
        database.identity.check()?;
        Ok(OpenOptions::new().write(true).open(&to)?.sync_all()?)
    };
    copy().map_err(|failure: Failure| {
        // Half a copy would pass for a backup.
        let _ = fs::remove_file(&to);
        let error = failure.explain(&database.path);
        StoreError::new(error.kind(), format!("the backup to `{}` failed: {error}", to.display()))
            .with_source(error)
    })
}

/// Marks a backup that is being opened for writing, however it came to be where it is.
pub(crate) fn mark(connection: &Connection, path: &Path, clock: &dyn Clock) -> Result<(), Failure> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    // Another process may have been first.
    if !has_log(&transaction)? {
        let latest = "SELECT at FROM history ORDER BY id DESC LIMIT 1";
        let taken_at = transaction.query_row(latest, [], |row| row.get::<_, i64>(0)).optional()?;
        let mut known = Known::default();
        let mut rows = Rows::new(Snapshot::of(&transaction)?, path, clock.now(), &mut known);
        let decision = Command::mark_restored(taken_at.map(Into::into)).decide(&mut rows)?;
        rows.carry_out(decision)?;
        rows.finish()?;
    }
    Ok(transaction.commit()?)
}

/// Returns the name under which the file that was at `path` is kept.
pub(crate) fn restore(backup: &Database, path: &Path) -> Result<Option<PathBuf>, StoreError> {
    let explain = |error: io::Error| Failure::Io(error).explain(path);
    let path = &fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(explain)?;
    mounts::check_is_local(path).map_err(|failure| failure.explain(path))?;
    if *path == backup.identity.location.real {
        return Err(Failure::OwnBackup.explain(path));
    }
    let fresh = beside(path, "-restoring");
    absent_is_fine(fs::remove_file(&fresh)).map_err(explain)?;
    copy(backup, &fresh)?;
    let kept = beside(path, &format!(".replaced-{}", backup.clock.now().millis()));
    let was_there = swap(path, &fresh, &kept).map_err(explain)?;
    drop(SqliteStore::builder(path).existing().open()?);
    Ok(was_there.then_some(kept))
}

/// At no moment is there no file, which a worker would take for a new ledger, nor the old file without its
/// log. The new one beside the old log is refused by whoever opens it.
fn swap(path: &Path, fresh: &Path, kept: &Path) -> io::Result<bool> {
    let old = fs::metadata(path).ok();
    #[cfg(unix)]
    if let Some(old) = &old {
        use std::os::unix::fs::MetadataExt;
        // An operator may be root, and the workers not.
        std::os::unix::fs::chown(fresh, Some(old.uid()), Some(old.gid()))?;
        fs::set_permissions(fresh, old.permissions())?;
    }
    for suffix in ["", LOG] {
        absent_is_fine(fs::hard_link(beside(path, suffix), beside(kept, suffix)))?;
    }
    fs::rename(fresh, path)?;
    for suffix in [INDEX, LOG, "-journal"] {
        absent_is_fine(fs::remove_file(beside(path, suffix)))?;
    }
    if let Some(folder) = path.parent().filter(|_| cfg!(unix)) {
        File::open(folder)?.sync_all()?;
    }
    Ok(old.is_some())
}

fn absent_is_fine(done: io::Result<()>) -> io::Result<()> {
    done.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
