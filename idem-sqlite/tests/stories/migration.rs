//! From version 1 to version 2, with real processes and real kills.

use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use idem_core::blocking::block_on;
use idem_core::store::StoreErrorKind;
use idem_core::{Error, HistoryQuery, Ledger, Query};
use idem_sqlite::SqliteStore;
use rusqlite::Connection;

use crate::support::*;
use crate::version_1::{self, result};

const CHILD_LEDGER: &str = "IDEM_TEST_CHILD_LEDGER";

/// Large enough that the migration spills out of SQLite's cache and into the log.
const MANY: usize = 12_000;

/// A process that opens a ledger, with almost no patience for locks.
struct Opener(Child);

#[test]
#[ignore = "the child process of other tests"]
fn opener() {
    let Some(path) = std::env::var_os(CHILD_LEDGER) else { return };
    let store = SqliteStore::builder(path).busy_timeout(Duration::from_millis(100)).open();
    drop(store.unwrap());
    println!("{}", fs::read_to_string("/proc/self/status").unwrap_or_default());
}

impl Opener {
    fn start(site: &Site) -> Self {
        Self::launch(site, Command::new(std::env::current_exe().unwrap()))
    }

    fn launch(site: &Site, mut command: Command) -> Self {
        command.args(["--exact", "migration::opener", "--ignored", "--nocapture"]);
        Self(command.env(CHILD_LEDGER, &site.path).stdout(Stdio::piped()).spawn().unwrap())
    }

    /// Returns once the log has `bytes`, or the process has ended.
    fn writes(&mut self, site: &Site, bytes: u64) {
        let log = site.path.with_extension("db-wal");
        while !self.has_ended() && fs::metadata(&log).map_or(0, |log| log.len()) < bytes {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Returns what it printed.
    fn succeeds(mut self) -> String {
        let mut printed = String::new();
        self.0.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
        assert!(self.0.wait().unwrap().success(), "{printed}");
        printed
    }
}

/// With SIGKILL.
impl Drop for Opener {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn retry(ledger: &Ledger, order: usize) -> Result<String, Error> {
    Ok(ledger.call(key(order)).run_blocking(|| Ok::<_, Error>("it ran".to_owned()))?.value)
}

fn version(site: &Site) -> i64 {
    site.ask("PRAGMA user_version")
}

/// Every row is there under its old id, in the new form, and a sample of calls replays.
fn assert_migrated(site: &Site, orders: usize) {
    assert_eq!(version(site), 2);
    // 4 is the shorthand for the opening of format 2.
    let kept = r#"records WHERE unicode(body) = 4
                  AND id = 3 * CAST(substr(body, instr(body, '"business_value":') + 17) AS INTEGER)"#;
    assert_eq!(site.count(kept), orders as i64);
    assert_eq!(site.count("history WHERE id / 5 * 3 = record AND id % 5 < 2"), 2 * orders as i64);
    assert_eq!(site.count("payloads"), (orders as i64 + 98) / 100);
    let ledger = site.open();
    assert_eq!(places(&ledger), [""; 0]);
    for order in [1, 2, orders / 2, orders] {
        assert_eq!(retry(&ledger, order).unwrap(), result(order));
    }
    assert!(!site.path.with_extension("db-migration").exists());
}

#[test]
fn a_migrated_ledger_has_the_schema_of_a_new_one_and_uses_no_id_again() {
    let (site, fresh) = (version_1::write(250), Site::new());
    drop((site.open(), fresh.open()));
    let schema = "SELECT group_concat(line, '\n' ORDER BY line) FROM (
        SELECT concat_ws(' ', s.name, c.cid, c.name, c.type, c.\"notnull\", c.pk) AS line
        FROM sqlite_schema s, pragma_table_info(s.name) c
        UNION ALL SELECT sql FROM sqlite_schema WHERE type = 'index')";
    assert_eq!(site.ask::<String>(schema), fresh.ask::<String>(schema));
    assert_migrated(&site, 250);
    assert_eq!(site.ask::<i64>("SELECT min(id) FROM history WHERE body LIKE '%replayed%'"), 1255);
}

#[test]
fn damaged_rows_stay_damaged_and_a_wrong_index_column_is_mended() {
    let site = version_1::write(9);
    site.edit(
        "UPDATE records SET body = replace(body, 'receipt-1', 'receipt-9') WHERE id = 3;
         UPDATE records SET key = zeroblob(32) WHERE id = 9;
         UPDATE records SET place = zeroblob(40), watch = x'01', expires_at = 1 WHERE id = 12;
         UPDATE history SET body = CAST(x'ff7b' AS TEXT) WHERE id = 25",
    );
    let ledger = site.open();
    let entry = format!("row 25 of history, about record {:.12}", key_id(&ledger, 5));
    assert_eq!(places(&ledger), ["row 9 of records", "row 3 of records", &entry]);
    assert_corrupt(retry(&ledger, 1));
    for order in [2, 4, 5] {
        assert_eq!(retry(&ledger, order).unwrap(), result(order));
    }
    block_on(ledger.erase_damaged(key_id(&ledger, 1))).unwrap();
    assert_eq!(retry(&ledger, 1).unwrap(), "it ran");
}

#[test]
fn a_reader_reads_version_1_as_it_is_and_goes_on_after_the_migration() {
    let site = version_1::write(5);
    let before = fs::read(&site.path).unwrap();
    let reader = site.ledger(site.builder().read_only());
    let read = || {
        assert_eq!(places(&reader), [""; 0]);
        assert_eq!(block_on(reader.record(key_id(&reader, 6))).unwrap(), None);
        let records = block_on(reader.records(Query::default())).unwrap();
        let entries = block_on(reader.entries(HistoryQuery::default())).unwrap();
        (records.items, records.cursor, entries.items, entries.cursor)
    };
    let found = read();
    assert_eq!((found.0.len(), found.2.len()), (5, 10));
    assert!(matches!(retry(&reader, 6), Err(Error::Store(_))));
    assert_eq!(fs::metadata(site.path.with_extension("db-wal")).unwrap().len(), 0);
    assert_eq!(fs::metadata(&site.path).unwrap().len(), before.len() as u64);
    assert_eq!(version(&site), 1);

    Opener::start(&site).succeeds();
    assert_eq!(version(&site), 2);
    assert_eq!(read(), found);
}

#[test]
fn a_worker_of_version_1_that_is_still_running_can_write_nothing_more() {
    let site = version_1::write(5);
    let worker = site.sql();
    // Release 0.1 starts every transaction so, and stops at anything above 1.
    let version = |worker: &Connection| -> i64 {
        worker
            .prepare_cached("PRAGMA user_version")
            .unwrap()
            .query_row([], |row| row.get(0))
            .unwrap()
    };
    let append = "INSERT INTO history (record, at, visit, body) VALUES (3, 0, NULL, '{}')";
    worker.prepare(append).unwrap();
    assert_eq!(version(&worker), 1);
    Opener::start(&site).succeeds();
    assert_eq!(version(&worker), 2);
    assert!(worker.execute(append, []).is_err());
}

#[test]
fn a_stuck_transaction_of_another_program_is_not_waited_for_without_end() {
    let site = version_1::write(5);
    let stuck = site.sql();
    stuck.execute_batch("BEGIN IMMEDIATE").unwrap();
    let error = site.builder().busy_timeout(Duration::from_millis(20)).open().unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Unavailable, "{error}");
    drop(stuck);
    drop(site.open());
    assert_migrated(&site, 5);
}

#[test]
fn a_kill_at_any_point_leaves_one_whole_version_or_the_other() {
    let site = version_1::write(MANY);
    let size = fs::metadata(&site.path).unwrap().len();
    let rows = "SELECT (SELECT total(checksum) + total(length(body)) FROM records)
                     + (SELECT total(id) + total(length(body)) FROM history)";
    let (before, mut cut_short) = (site.ask::<f64>(rows), 0);
    // From before it starts to past its commit, each time on what the last kill left.
    for quarters in 0.. {
        let mut opener = Opener::start(&site);
        opener.writes(&site, size * quarters / 4);
        drop(opener);
        let reader = site.builder().read_only().open().unwrap();
        if version(&site) == 2 {
            break;
        }
        assert_eq!(site.ask::<f64>(rows), before);
        assert_eq!(site.ask::<String>("PRAGMA integrity_check"), "ok");
        cut_short += 1;
        drop(reader);
    }
    assert!(cut_short >= 3, "only {cut_short} kills came before the commit");
    assert_migrated(&site, MANY);
}

#[test]
fn a_migration_that_runs_out_of_room_leaves_version_1() {
    let site = version_1::write(1000);
    let before = fs::read(&site.path).unwrap();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap "" XFSZ; ulimit -f 500; exec "$@""#, "sh"]);
    limited.arg(std::env::current_exe().unwrap()).stderr(Stdio::piped());
    let (mut opener, mut complaint) = (Opener::launch(&site, limited), String::new());
    opener.0.stderr.take().unwrap().read_to_string(&mut complaint).unwrap();
    assert!(complaint.contains("disk is full"), "{complaint}");
    assert!(fs::read(&site.path).unwrap() == before, "the file was changed");
    Opener::start(&site).succeeds();
    assert_migrated(&site, 1000);
}

#[test]
fn a_second_process_waits_for_the_first_and_takes_over_if_that_is_killed() {
    for fate in ["CONT", "KILL"] {
        let site = version_1::write(MANY);
        let mut first = Opener::start(&site);
        first.writes(&site, 1);
        first.signal("STOP");
        let mut second = Opener::start(&site);
        // Ten times its patience for a lock.
        std::thread::sleep(Duration::from_secs(1));
        assert!(!second.has_ended());
        first.signal(fate);
        second.succeeds();
        if fate == "CONT" {
            first.succeeds();
        }
        assert_migrated(&site, MANY);
    }
}

/// In KiB.
#[cfg(target_os = "linux")]
fn peak_memory_of_migrating(orders: usize) -> (Site, u64) {
    let site = version_1::write(orders);
    let (size, started) = (|| fs::metadata(&site.path).unwrap().len() >> 20, Instant::now());
    let before = size();
    let status = Opener::start(&site).succeeds();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak = peak.trim_end_matches("kB").trim().parse().unwrap();
    let (took, after) = (started.elapsed(), size());
    println!("{orders} records, {before} to {after} MiB: {took:.1?}, peak RSS {peak} KiB");
    assert_eq!(version(&site), 2);
    (site, peak)
}

#[test]
#[cfg(target_os = "linux")]
fn memory_does_not_grow_with_the_ledger() {
    let [small, large] = [MANY, 4 * MANY].map(|orders| peak_memory_of_migrating(orders).1);
    // The larger holds 40 MiB more. Only the sort behind an index may grow, up to the cache's size.
    assert!(large < small + 6 * 1024, "{small} KiB, then {large} KiB");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "takes minutes, and 3 GiB of disk"]
fn a_million_records_migrate_in_little_memory() {
    let (site, peak) = peak_memory_of_migrating(1_000_000);
    assert!(peak < 64 * 1024, "{peak} KiB");
    assert_migrated(&site, 1_000_000);
}
