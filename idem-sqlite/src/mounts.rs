//! Whether a ledger's folder is on a network file system. SQLite's log needs memory that every process
//! shares, so two machines would each have a ledger of their own, until they corrupted the file.

use std::fs;
use std::path::{Component, Path, Prefix};

use crate::failure::Failure;

/// As Linux names them, less any `fuse.`.
const REMOTE: &str = "nfs nfs4 cifs smb3 smbfs afs ceph ceph-fuse glusterfs lustre gpfs beegfs ocfs2 gfs2 \
                      sshfs davfs rclone s3fs goofys mountpoint-s3 gcsfuse blobfuse blobfuse2 juicefs";

pub(crate) fn check_is_local(ledger: &Path) -> Result<(), Failure> {
    let real = fs::canonicalize(ledger)
        .or_else(|_| fs::canonicalize(ledger.parent().unwrap_or(ledger)))?;
    let is_share = matches!(real.components().next(), Some(Component::Prefix(it)) if matches!(it.kind(), Prefix::VerbatimUNC(..)));
    let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
    match remote_kind(&String::from_utf8_lossy(&mounts), &real).or(is_share.then_some("smb")) {
        Some(kind) => Err(Failure::Remote(kind.to_owned())),
        None => Ok(()),
    }
}

/// The innermost mount counts, and of two on one folder the later.
fn remote_kind<'a>(mounts: &'a str, path: &Path) -> Option<&'a str> {
    let mounts = mounts.lines().filter_map(|line| line.split_once(' ')?.1.split_once(' '));
    let around = mounts.filter(|(folder, _)| path.starts_with(folder.replace(r"\040", " ")));
    let (_, rest) = around.max_by_key(|(folder, _)| folder.len())?;
    let kind = rest.split(' ').next()?;
    REMOTE.split(' ').any(|remote| remote == kind.trim_start_matches("fuse.")).then_some(kind)
}

#[test]
fn only_the_mount_that_holds_the_path_counts() {
    let mounts = "/dev/vda / ext4 rw 0 0\nfs:/export /mnt/team\\040share nfs4 rw 0 0\n\
                  tmpfs /mnt/team\\040share/local tmpfs rw 0 0\nme@host: /home/me/far fuse.sshfs rw 0 0\n";
    let kind = |path: &str| remote_kind(mounts, path.as_ref());
    assert_eq!(kind("/mnt/team share/ledger.db"), Some("nfs4"));
    assert_eq!(kind("/home/me/far/a/ledger.db"), Some("fuse.sshfs"));
    assert_eq!(
        [kind("/mnt/team share/local/ledger.db"), kind("/home/me/farm/ledger.db")],
        [None; 2]
    );
}
