//! Room in the log, made ahead of the commits that will fill it.
//!
//! A sync of a file that has grown takes over twice as long, and SQLite starts each log empty. Zeros at its
//! end are no valid frame, so SQLite passes over them as it does over the frames of the log's last use.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use crate::glance::Glance;

/// Room for about forty commits. A shorter log is only doubled, so a short run writes little.
const STEP: u64 = 1 << 20;

/// Call it with the write lock held. SQLite has no lock on this file that closing it could drop.
pub(crate) fn make(log: &Path) -> io::Result<()> {
    let length = Glance::at(log)?.length;
    let missing = length.next_multiple_of(length.next_power_of_two().min(STEP)) - length;
    if missing == 0 {
        return Ok(());
    }
    let mut log = File::options().append(true).open(log)?;
    // A page at a time, or the system caches it in large pieces that each sync must look through.
    vec![0; missing as usize].chunks(4096).try_for_each(|page| log.write_all(page))
}
