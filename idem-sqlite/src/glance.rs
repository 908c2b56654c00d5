//! What is asked about a file around every commit.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

/// Device and inode. No other file can be given them while this one is open.
pub(crate) type FileId = (u64, u64);

pub(crate) struct Glance {
    pub(crate) id: FileId,
    pub(crate) length: u64,
}

impl Glance {
    /// It leaves the file's times unread. Since Linux 6.13, reading them makes the next write change
    /// them, and the next sync then has the inode to write as well.
    #[cfg(target_os = "linux")]
    pub(crate) fn at(name: &Path) -> io::Result<Self> {
        use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
        match statx(CWD, name, AtFlags::empty(), StatxFlags::INO | StatxFlags::SIZE) {
            Ok(file) => {
                let device = makedev(file.stx_dev_major, file.stx_dev_minor);
                Ok(Self { id: (device, file.stx_ino), length: file.stx_size })
            }
            Err(rustix::io::Errno::NOSYS) => Ok(Self::of(&fs::metadata(name)?)),
            Err(error) => Err(error.into()),
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn at(name: &Path) -> io::Result<Self> {
        Ok(Self::of(&fs::metadata(name)?))
    }

    #[cfg(unix)]
    pub(crate) fn of(file: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { id: (file.dev(), file.ino()), length: file.len() }
    }

    /// Windows does not let a file that SQLite has open be deleted or renamed.
    #[cfg(not(unix))]
    pub(crate) fn of(file: &Metadata) -> Self {
        Self { id: (0, 0), length: file.len() }
    }
}
