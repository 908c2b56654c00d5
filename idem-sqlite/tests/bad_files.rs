//! Files that are missing, foreign, damaged, unwritable or out of room.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Barrier;

use idem_core::store::{StoreError, StoreErrorKind as Kind};
use idem_core::{Error, Key, Ledger, Options};
use idem_sqlite::SqliteStore;
use rusqlite::Connection;
use tempfile::TempDir;

fn folder() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ledger.db");
    (folder, path)
}

fn ledger(store: SqliteStore) -> Ledger {
    Ledger::new(store, Options::new()).unwrap()
}

/// Charges `order`, counting a run in `charges`.
fn charge(ledger: &Ledger, order: usize, charges: &Cell<usize>) -> Result<String, Error> {
    let key = Key::business("charge", order)?.with_args("x".repeat(2000))?;
    let charged = ledger.call(key).run_blocking(|| {
        charges.set(charges.get() + 1);
        Ok::<_, Error>(format!("receipt-{order}-4000"))
    });
    Ok(charged?.value)
}

fn with_orders(path: &Path, orders: usize) {
    let ledger = ledger(SqliteStore::open(path).unwrap());
    (0..orders).for_each(|order| drop(charge(&ledger, order, &Cell::default()).unwrap()));
}

#[track_caller]
fn assert_says(error: &StoreError, kind: Kind, words: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[track_caller]
fn assert_refused_untouched(path: &Path, kind: Kind, words: &str) {
    let before = fs::read(path).unwrap();
    assert_says(&SqliteStore::open(path).unwrap_err(), kind, words);
    assert!(fs::read(path).unwrap() == before, "the file was changed");
}

#[test]
fn only_the_owner_can_read_the_ledger_its_log_and_its_backup() {
    for exists_empty in [false, true] {
        let (folder, path) = folder();
        if exists_empty {
            fs::write(&path, "").unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        }
        let store = SqliteStore::open(&path).unwrap();
        store.backup(folder.path().join("copy.db")).unwrap();
        let ledger = ledger(store);
        charge(&ledger, 1, &Cell::default()).unwrap();
        let modes: Vec<_> = fs::read_dir(folder.path())
            .unwrap()
            .map(|f| f.unwrap().metadata().unwrap().mode() & 0o777)
            .collect();
        assert_eq!(modes, [0o600; 4]);
    }
}

#[test]
fn a_closed_ledger_is_one_file() {
    let (folder, path) = folder();
    with_orders(&path, 3);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_path_that_cannot_hold_a_ledger_is_named() {
    let (folder, _) = folder();
    let open = |path: PathBuf| SqliteStore::open(path).unwrap_err();
    assert_says(
        &open(folder.path().join("no/such/ledger.db")),
        Kind::Misconfigured,
        "create the folder",
    );
    assert_says(&open(folder.path().to_owned()), Kind::Misconfigured, "is a folder");
    assert_says(&open(folder.path().join("nul\0.db")), Kind::Misconfigured, "usable name");
    assert_says(&open(folder.path().join("x".repeat(5000))), Kind::Misconfigured, "usable name");
}

#[test]
fn a_reader_never_creates_a_ledger_or_writes_to_one() {
    let (folder, path) = folder();
    assert_says(
        &SqliteStore::builder(&path).read_only().open().unwrap_err(),
        Kind::Misconfigured,
        "does not exist",
    );
    assert_says(
        &SqliteStore::builder(&path).existing().open().unwrap_err(),
        Kind::Misconfigured,
        "does not exist",
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    with_orders(&path, 1);
    let (reader, charges) =
        (ledger(SqliteStore::builder(&path).read_only().open().unwrap()), Cell::default());
    assert!(matches!(charge(&reader, 2, &charges), Err(Error::Store(_))));
    assert_eq!(charges.get(), 0);
}

#[test]
fn a_file_that_is_not_a_ledger_is_left_alone() {
    let (_folder, path) = folder();
    for text in ["order,cents\nO7,400\n".repeat(100), "x".to_owned(), "ab".to_owned()] {
        fs::write(&path, text).unwrap();
        assert_refused_untouched(&path, Kind::Incompatible, "not an idem ledger");
    }
    fs::remove_file(&path).unwrap();
    Connection::open(&path).unwrap().execute_batch("CREATE TABLE customers (name)").unwrap();
    assert_refused_untouched(&path, Kind::Incompatible, "not an idem ledger");
}

#[test]
fn a_newer_schema_asks_for_an_upgrade() {
    let (_folder, path) = folder();
    with_orders(&path, 1);
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert_refused_untouched(&path, Kind::Incompatible, "upgrade idem");
}

#[test]
fn a_worker_stops_once_a_newer_release_migrates_its_open_ledger() {
    let (_folder, path) = folder();
    let (ledger, charges) = (ledger(SqliteStore::open(&path).unwrap()), Cell::default());
    charge(&ledger, 1, &charges).unwrap();

    let newer = Connection::open(&path).unwrap();
    let additions = "CREATE TABLE extra (id); ALTER TABLE records ADD COLUMN extra TEXT";
    newer.execute_batch(additions).unwrap();
    charge(&ledger, 2, &charges).unwrap();

    newer.pragma_update(None, "user_version", 3).unwrap();
    for order in [1, 3] {
        let Err(Error::Store(error)) = charge(&ledger, order, &charges) else { panic!("{order}") };
        assert_says(&error, Kind::Incompatible, "upgrade idem");
    }
    assert_eq!(charges.get(), 2);
}

#[test]
fn a_record_from_a_newer_release_is_never_written_back_without_its_new_member() {
    let (_folder, path) = folder();
    with_orders(&path, 1);
    let newer = Connection::open(&path).unwrap();
    let body = || -> String {
        newer.query_row("SELECT body FROM records WHERE id = 1", [], |row| row.get(0)).unwrap()
    };
    let grown = format!(r#"{},"novelty":1}}"#, body().strip_suffix('}').unwrap());
    let row = (&grown, crc32fast::hash(grown.as_bytes()));
    newer.execute("UPDATE records SET body = ?1, checksum = ?2", row).unwrap();

    let (ledger, charges) = (ledger(SqliteStore::open(&path).unwrap()), Cell::default());
    let Err(Error::Store(error)) = charge(&ledger, 0, &charges) else { panic!("it was used") };
    assert_says(&error, Kind::Incompatible, "upgrade idem");
    charge(&ledger, 1, &charges).unwrap();
    ledger.flush_blocking();
    assert_eq!((body(), charges.get()), (grown, 1));
}

#[test]
fn a_truncated_ledger_or_one_without_its_tables_is_damaged() {
    let (_folder, path) = folder();
    with_orders(&path, 20);
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    assert_refused_untouched(&path, Kind::Corrupt, "restore a backup");

    fs::write(&path, &whole).unwrap();
    Connection::open(&path).unwrap().execute_batch("DROP TABLE history").unwrap();
    assert_refused_untouched(&path, Kind::Corrupt, "restore a backup");
}

#[test]
fn a_changed_digit_in_a_result_is_never_replayed() {
    let (_folder, path) = folder();
    with_orders(&path, 2);
    let edit = "UPDATE records SET body = replace(body, 'receipt-0-4000', 'receipt-0-9000')";
    Connection::open(&path).unwrap().execute_batch(edit).unwrap();

    let (ledger, charges) = (ledger(SqliteStore::open(&path).unwrap()), Cell::default());
    let Err(Error::Store(error)) = charge(&ledger, 0, &charges) else {
        panic!("the damage went unnoticed")
    };
    assert_says(&error, Kind::Corrupt, "checksum");
    assert_eq!(charge(&ledger, 1, &charges).unwrap(), "receipt-1-4000");
    assert_eq!(charges.get(), 0);
}

#[test]
fn no_overwritten_page_makes_a_tool_run_again() {
    let (folder, original) = folder();
    with_orders(&original, 12);
    let page_size: u64 = Connection::open(&original)
        .unwrap()
        .pragma_query_value(None, "page_size", |row| row.get::<_, u32>(0))
        .unwrap()
        .into();
    let mut refusals = 0;
    for (page, fill) in (0..fs::metadata(&original).unwrap().len() / page_size)
        .flat_map(|page| [(page, 0), (page, 0xa5)])
    {
        let path = folder.path().join(format!("{page}-{fill}.db"));
        fs::copy(&original, &path).unwrap();
        let file = fs::OpenOptions::new().write(true).open(&path).unwrap();
        file.write_all_at(&vec![fill; page_size as usize], page * page_size).unwrap();
        drop(file);

        let Ok(ledger) = SqliteStore::open(&path).map(ledger) else { continue };
        let charges = Cell::default();
        for order in 0..12 {
            match charge(&ledger, order, &charges) {
                Ok(receipt) => assert_eq!(receipt, format!("receipt-{order}-4000")),
                Err(Error::Store(error)) if error.kind() == Kind::Corrupt => refusals += 1,
                Err(other) => panic!("page {page}: {other}"),
            }
        }
        assert_eq!(charges.get(), 0, "page {page}");
    }
    assert!(refusals > 0);
}

#[test]
fn many_openers_can_create_one_ledger_at_once() {
    for _ in 0..10 {
        let ((_folder, path), barrier) = (folder(), Barrier::new(8));
        let charges: usize = std::thread::scope(|scope| {
            let open_and_charge = || {
                barrier.wait();
                let charges = Cell::default();
                charge(&ledger(SqliteStore::open(&path).unwrap()), 1, &charges).unwrap();
                charges.get()
            };
            [(); 8]
                .map(|()| scope.spawn(open_and_charge))
                .map(|thread| thread.join().unwrap())
                .iter()
                .sum()
        });
        assert_eq!(charges, 1);
    }
}

#[test]
fn a_backup_replays_and_overwrites_nothing() {
    let (folder, path) = folder();
    with_orders(&path, 3);
    let (store, copy) =
        (SqliteStore::builder(&path).read_only().open().unwrap(), folder.path().join("copy.db"));
    store.backup(&copy).unwrap();
    assert_says(&store.backup(&copy).unwrap_err(), Kind::Misconfigured, "already exists");
    let charges = Cell::default();
    assert_eq!(
        charge(&ledger(SqliteStore::open(&copy).unwrap()), 2, &charges).unwrap(),
        "receipt-2-4000"
    );
    assert_eq!(charges.get(), 0);
}

const CHILD_PATH: &str = "IDEM_TEST_CHILD_LEDGER";

/// Runs `test` again in a child that is given `path`, and returns what the child printed.
fn in_child(mut launcher: Command, test: &str, path: &Path) -> String {
    let output = launcher
        .args(["--exact", test, "--nocapture", "--include-ignored"])
        .env(CHILD_PATH, path)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn an_unwritable_ledger_or_folder_asks_for_access() {
    if let Some(path) = std::env::var_os(CHILD_PATH).map(PathBuf::from) {
        for path in [path.clone(), path.with_file_name("new.db")] {
            assert_says(&SqliteStore::open(path).unwrap_err(), Kind::Misconfigured, "write access");
        }
        return println!("both were refused");
    }
    let (folder, path) = folder();
    with_orders(&path, 1);
    // Root may write anywhere, so the child is nobody, and needs a program that it can reach.
    let program = folder.path().join("test");
    assert!(
        Command::new("cp")
            .arg(std::env::current_exe().unwrap())
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    let mut child = Command::new(program);
    if fs::metadata(&path).unwrap().uid() == 0 {
        child.uid(65534);
    }
    fs::set_permissions(&path, fs::Permissions::from_mode(0o444)).unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o555)).unwrap();
    let printed = in_child(child, "an_unwritable_ledger_or_folder_asks_for_access", &path);
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o700)).unwrap();
    assert!(printed.contains("both were refused"));
}

/// Charges until the ledger refuses. Returns how many were charged, and the refusal.
fn charge_until_full(ledger: &Ledger) -> (usize, StoreError) {
    let charges = Cell::default();
    for order in 0..10_000 {
        if let Err(error) = charge(ledger, order, &charges) {
            assert_eq!(charges.get(), order, "a refused call ran");
            let Error::Store(error) = error else { panic!("{error}") };
            assert!(error.is_retryable() && error.to_string().contains("disk is full"), "{error}");
            return (order, error);
        }
    }
    panic!("the disk never filled")
}

#[test]
fn a_file_that_cannot_grow_refuses_calls_and_loses_no_record() {
    if let Some(path) = std::env::var_os(CHILD_PATH) {
        let (charged, _) = charge_until_full(&ledger(SqliteStore::open(path).unwrap()));
        return println!("\ncharged {charged}");
    }
    let (_folder, path) = folder();
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"trap "" XFSZ; ulimit -f 1000; exec "$@""#, "sh"])
        .arg(std::env::current_exe().unwrap());
    let printed =
        in_child(limited, "a_file_that_cannot_grow_refuses_calls_and_loses_no_record", &path);
    let charged: usize =
        printed.lines().find_map(|line| line.strip_prefix("charged ")).unwrap().parse().unwrap();
    assert!(charged > 2);

    let options = Options::new().wait(std::time::Duration::ZERO);
    let (ledger, charges) =
        (Ledger::new(SqliteStore::open(&path).unwrap(), options).unwrap(), Cell::default());
    for order in 0..charged {
        match charge(&ledger, order, &charges) {
            Ok(receipt) => assert_eq!(receipt, format!("receipt-{order}-4000")),
            // The last result may have found no room, but its claim did.
            Err(Error::InFlight(_) | Error::Unknown(_)) if order == charged - 1 => {}
            Err(error) => panic!("order {order}: {error}"),
        }
    }
    assert_eq!(charges.get(), 0);
}

#[test]
#[ignore = "needs IDEM_SMALL_DISK, a folder on a file system of about 2 MiB"]
fn a_full_disk_refuses_calls_until_there_is_room_again() {
    let folder = tempfile::tempdir_in(std::env::var_os("IDEM_SMALL_DISK").unwrap()).unwrap();
    let ballast = folder.path().join("ballast");
    fs::write(&ballast, vec![1; 1 << 20]).unwrap();
    let ledger = ledger(SqliteStore::open(folder.path().join("ledger.db")).unwrap());
    let (charged, error) = charge_until_full(&ledger);
    assert_says(&error, Kind::Full, "free some space");

    fs::remove_file(ballast).unwrap();
    let charges = Cell::default();
    for order in 0..=charged {
        assert_eq!(charge(&ledger, order, &charges).unwrap(), format!("receipt-{order}-4000"));
    }
    assert_eq!(charges.get(), 1);
}
