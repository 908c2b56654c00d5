//! Whether the ledger's path still leads to the files that were opened.
//!
//! SQLite goes on using a file that has lost its name, while the next process gets another, and two
//! ledgers would each let one call run. A file that the process uses is only ever looked at with
//! `stat`: closing a descriptor of it would drop the process's locks on it.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::failure::Failure;
use crate::glance::{FileId, Glance};

pub(crate) const LOG: &str = "-wal";
pub(crate) const INDEX: &str = "-shm";

/// The ledgers that this process has open.
static OPEN: Mutex<Vec<Arc<Identity>>> = Mutex::new(Vec::new());

/// The file of each [`Location`].
static LOCATED: Mutex<Vec<FileId>> = Mutex::new(Vec::new());

/// A ledger's file, before it is opened.
pub(crate) struct Location {
    given: PathBuf,
    /// With no symbolic link in it. SQLite keeps the log and its index beside this one.
    pub(crate) real: PathBuf,
    file: FileId,
}

/// The log beside a ledger. SQLite applies it to whatever file has that name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Log {
    Empty,
    Own,
    /// The file has changed since, by a checkpoint or by being copied over.
    OlderThanFile,
    /// The file is a backup, which never had one.
    Foreign,
}

/// The files of an open ledger.
pub(crate) struct Identity {
    pub(crate) location: Location,
    /// The log and its index. A backup that is only read has neither.
    companions: Vec<(PathBuf, FileId)>,
    /// Never cleared: while a file was away, another ledger may have taken calls.
    lost: OnceLock<PathBuf>,
}

/// Lists a ledger in [`OPEN`] until it is dropped.
pub(crate) struct Listing(Arc<Identity>);

impl Location {
    pub(crate) fn find(path: &Path) -> io::Result<(Self, Log)> {
        /// Where the header says 1 for a rollback journal, and 2 for a log.
        const WRITE_VERSION_AT: usize = 18;
        let real = fs::canonicalize(path)?;
        let (log, ledger) = (fs::metadata(beside(&real, LOG)).ok(), fs::metadata(&real)?);
        let (file, mut located, mut header) = (Glance::of(&ledger).id, LOCATED.lock(), Vec::new());
        let log = match log.filter(|log| log.len() > 0) {
            None => Log::Empty,
            Some(_) if cfg!(unix) && located.contains(&file) => Log::Own,
            Some(log) => {
                File::open(&real)?.take(100).read_to_end(&mut header)?;
                match header.get(WRITE_VERSION_AT) {
                    Some(1) if header.starts_with(b"SQLite format 3") => Log::Foreign,
                    _ if has_changed_since(&ledger, &log) => Log::OlderThanFile,
                    _ => Log::Own,
                }
            }
        };
        located.push(file);
        Ok((Self { given: path.to_owned(), file, real }, log))
    }

    /// SQLite gives all of a process's connections to one file the same index, so a new one would
    /// share that of a store whose log is lost.
    pub(crate) fn check_other_stores(&self) -> Result<(), Failure> {
        for other in
            OPEN.lock().iter().filter(|other| cfg!(unix) && other.location.file == self.file)
        {
            for (suffix, (_, file)) in [LOG, INDEX].into_iter().zip(&other.companions) {
                let name = self.beside(suffix);
                if id_at(&name)? != Some(*file) {
                    return Err(Failure::Lost(name));
                }
            }
        }
        Ok(())
    }

    /// Removes an index that has outlived its log or its file. While another process has it mapped,
    /// SQLite would believe it, and look for pages in a log that never held them.
    pub(crate) fn discard_stale_index(&self, patience: Duration) -> io::Result<()> {
        if !self.has_stale_index()? {
            return Ok(());
        }
        // Of two that start together, the second must not remove the first's new index.
        let folder = File::open(self.real.parent().unwrap_or(&self.real))?;
        let started = Instant::now();
        while let Err(error) = folder.try_lock() {
            if started.elapsed() >= patience {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.has_stale_index()? { fs::remove_file(self.beside(INDEX)) } else { Ok(()) }
    }

    fn has_stale_index(&self) -> io::Result<bool> {
        let has_no_log = || -> io::Result<bool> {
            // SQLite deletes a log that it finds beside an empty file.
            Ok(id_at(&self.beside(LOG))?.is_none() || fs::metadata(&self.real)?.len() == 0)
        };
        // SQLite makes the index last and removes it first. Looking for the log on both sides keeps
        // a neighbour that opens or closes just now from passing for damage.
        Ok(cfg!(unix) && has_no_log()? && id_at(&self.beside(INDEX))?.is_some() && has_no_log()?)
    }

    /// For when a connection has read the ledger. SQLite keeps the log and the index from then until
    /// that connection closes, whatever others do.
    pub(crate) fn opened(self, has_log: bool) -> Result<Arc<Identity>, Failure> {
        let mut companions = Vec::new();
        if has_log {
            for name in [self.beside(LOG), self.beside(INDEX)] {
                let file = id_at(&name)?.ok_or_else(|| Failure::Lost(name.clone()))?;
                companions.push((name, file));
            }
        }
        let identity = Identity { location: self, companions, lost: OnceLock::new() };
        identity.check()?;
        Ok(Arc::new(identity))
    }

    pub(crate) fn beside(&self, suffix: &str) -> PathBuf {
        beside(&self.real, suffix)
    }
}

impl Drop for Location {
    fn drop(&mut self) {
        let mut located = LOCATED.lock();
        located.iter().position(|file| *file == self.file).map(|at| located.swap_remove(at));
    }
}

pub(crate) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

impl Identity {
    /// Fails, now and from now on, if a name leads to another file or to none.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        if let Some(name) = self.lost.get() {
            return Err(Failure::Lost(name.clone()));
        }
        let Location { given, real, file } = &self.location;
        let link = (given != real).then_some((given, file));
        let companions = self.companions.iter().map(|(name, file)| (name, file));
        for (name, file) in [(real, file)].into_iter().chain(link).chain(companions) {
            if id_at(name)? != Some(*file) {
                return Err(Failure::Lost(self.lost.get_or_init(|| name.clone()).clone()));
            }
        }
        Ok(())
    }

    pub(crate) fn list(self: &Arc<Self>) -> Listing {
        OPEN.lock().push(Arc::clone(self));
        Listing(Arc::clone(self))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        OPEN.lock().retain(|other| !Arc::ptr_eq(other, &self.0));
    }
}

fn id_at(name: &Path) -> io::Result<Option<FileId>> {
    match Glance::at(name) {
        Ok(file) => Ok(Some(file.id)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// A copy can keep a file's time of modification, and not its time of change.
#[cfg(unix)]
fn has_changed_since(file: &Metadata, log: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (file.ctime(), file.ctime_nsec()) > (log.mtime(), log.mtime_nsec())
}

#[cfg(not(unix))]
fn has_changed_since(file: &Metadata, log: &Metadata) -> bool {
    file.modified().ok() > log.modified().ok()
}
