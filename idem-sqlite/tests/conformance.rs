//! The SQLite store passes the conformance suite, with each handle on connections of its own.

use idem_sqlite::SqliteStore;

#[test]
fn the_sqlite_store_conforms() {
    idem_core::testing::conformance(|clock| {
        let folder = tempfile::tempdir().unwrap();
        move || {
            let path = folder.path().join("ledger.db");
            SqliteStore::builder(path).clock(clock.clone()).open().unwrap()
        }
    });
}
