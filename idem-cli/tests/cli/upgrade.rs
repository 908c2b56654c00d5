//! The command on a ledger that release 0.1 wrote, and may still be using.

use std::fs;

use crate::support::*;

const RELEASED: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released/0.1.0/ledger.sqlite");

#[test]
fn reading_leaves_version_1_as_it_is_and_writing_migrates_it() {
    let (desk, released) = (Desk::new(), fs::read(RELEASED).unwrap());
    fs::write(desk.path("old.db"), &released).unwrap();
    let old = |args: &[&str]| desk.idem(&[args, &["--ledger", "old.db"]].concat()).exits(0);
    let key =
        column(&old(&["list", "--text", "lost", "--json"]).json()["records"], "key").remove(0);
    let look = || {
        [
            &["list", "--state", "done,failed,not_applied,attached"][..],
            &["show", &key],
            &["trace", "steps"],
            &["audit"],
            &["verify"],
        ]
        .map(|args| old(&[args, &["--json"]].concat()).out)
    };
    let before = look();
    for args in [&["stats"][..], &["purge", "--dry-run"], &["backup", "copy.db"]] {
        old(args);
    }
    assert!(fs::read(desk.path("old.db")).unwrap() == released, "the file was changed");

    desk.idem(&["erase", "no such conversation", "--ledger", "old.db"]).exits(3);
    let header = rusqlite::Connection::open(desk.path("old.db")).unwrap();
    assert_eq!(header.query_row("PRAGMA user_version", [], |row| row.get(0)), Ok(2));
    assert_eq!(look(), before);
}
