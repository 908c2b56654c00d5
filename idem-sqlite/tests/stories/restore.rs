//! A backup is put back: with `restore_to`, or by copying it over a ledger that has crashed.

use std::fs;
use std::path::{Path, PathBuf};

use idem_core::blocking::block_on;
use idem_core::{Error, Ledger};
use idem_sqlite::SqliteStore;

use crate::support::*;

fn log_of(path: &Path) -> PathBuf {
    format!("{}-wal", path.display()).into()
}

/// A ledger as a kill leaves it, and two copies from when it had only the first 50 of its 200 orders: a
/// backup, and the file itself.
fn crashed() -> (Site, [PathBuf; 2]) {
    let (live, site) = (Site::new(), Site::new());
    let copies = ["backup.db", "file.db"].map(|name| site.path.with_file_name(name));
    let charge = |orders: std::ops::Range<usize>| {
        let ledger = live.open();
        orders.for_each(|order| drop(live.charge(&ledger, order, 300).unwrap()));
        ledger
    };
    drop(charge(0..50));
    live.builder().read_only().open().unwrap().backup(&copies[0]).unwrap();
    fs::copy(&live.path, &copies[1]).unwrap();
    drop(charge(50..150));
    let _open = charge(150..200);
    fs::copy(&live.path, &site.path).unwrap();
    fs::copy(log_of(&live.path), log_of(&site.path)).unwrap();
    (site, copies)
}

fn assert_is_marked_backup(site: &Site, ledger: &Ledger) {
    assert_eq!(block_on(ledger.verify()).unwrap().len(), 0);
    for order in [0, 49] {
        assert_eq!(site.charge(ledger, order, 300).unwrap(), receipt(order, 300));
    }
    for order in [50, 199, 200] {
        assert!(
            matches!(site.charge(ledger, order, 0), Err(Error::Store(it)) if it.refusal().is_some())
        );
    }
    assert!(block_on(ledger.restored()).unwrap().is_some_and(|mark| mark.taken_at.is_some()));
}

#[test]
fn a_ledger_that_has_crashed_opens_whole_and_unmarked() {
    let (site, _) = crashed();
    // As a change of owner or a checkpoint leaves it.
    fs::write(&site.path, fs::read(&site.path).unwrap()).unwrap();
    let ledger = site.open();
    assert_eq!(site.charge(&ledger, 199, 300).unwrap(), receipt(199, 300));
    assert_eq!(block_on(ledger.restored()).unwrap(), None);
}

#[test]
fn a_copy_beside_the_old_log_is_refused_and_left_as_it_is_until_it_is_restored() {
    for which in 0..2 {
        let (site, copies) = crashed();
        let log = fs::File::options().write(true).open(log_of(&site.path)).unwrap();
        let changed = |file: &fs::File| file.metadata().unwrap().modified().unwrap();
        // A file's times move in ticks.
        while fs::copy(&copies[which], &site.path).is_ok()
            && changed(&fs::File::open(&site.path).unwrap()) <= changed(&log)
        {}
        for builder in [site.builder(), site.builder().read_only()] {
            let refusal = builder.open().unwrap_err().to_string();
            assert!(refusal.contains("`-wal`") && refusal.contains("idem restore"), "{refusal}");
        }
        assert!(fs::read(&site.path).unwrap() == fs::read(&copies[which]).unwrap());

        SqliteStore::builder(&copies[which])
            .read_only()
            .open()
            .unwrap()
            .restore_to(&site.path)
            .unwrap();
        assert_is_marked_backup(&site, &site.open());
    }
}

#[test]
fn a_restore_keeps_what_it_replaces_and_stops_whoever_still_uses_that() {
    let (site, [backup, _]) = crashed();
    let (forgotten, backup) =
        (site.open(), SqliteStore::builder(backup).read_only().open().unwrap());
    let kept = backup.restore_to(&site.path).unwrap().unwrap();
    assert_corrupt(site.charge(&forgotten, 200, 0));
    assert_is_marked_backup(&site, &site.open());

    drop(forgotten);
    let kept = site.ledger(SqliteStore::builder(kept));
    assert_eq!(site.charge(&kept, 199, 300).unwrap(), receipt(199, 300));
    let own = site.builder().read_only().open().unwrap().restore_to(&site.path).unwrap_err();
    assert!(own.to_string().contains("is the backup itself"), "{own}");
}

#[test]
fn a_backup_that_is_simply_moved_into_place_marks_itself_once() {
    let (crashed, [backup, _]) = crashed();
    let site = Site::new();
    fs::copy(backup, &site.path).unwrap();
    drop(crashed);
    assert_is_marked_backup(&site, &site.open());
    block_on(site.open().lift_restored()).unwrap();
    assert_eq!(site.charge(&site.open(), 200, 0).unwrap(), receipt(200, 0));
}
