//! What is stored where, and what a call has to touch.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use idem_core::blocking::block_on;
use idem_core::{Error, Key, Ledger, Query};

use crate::support::*;

const LARGE: usize = 50_000;

fn in_turn(ledger: &Ledger, text: &str) -> Result<String, Error> {
    let key = Key::step("post", [text.repeat(LARGE)])?;
    let post = || idem_core::blocking::run(key, || Ok(text.repeat(LARGE)));
    ledger.turn("chat", "1")?.step().scope_blocking(post)
}

#[test]
fn a_large_payload_is_written_once_however_often_its_record_changes() {
    let site = Site::new();
    let ledger = site.open();
    site.edit(
        "CREATE TABLE writes (id);
         CREATE TRIGGER note AFTER INSERT ON payloads BEGIN INSERT INTO writes VALUES (new.id); END",
    );
    for _ in 0..3 {
        assert_eq!(site.charge(&ledger, 1, LARGE).unwrap(), receipt(1, LARGE));
        site.charge(&ledger, 2, 10).unwrap();
        ledger.flush_blocking();
    }
    assert_eq!(block_on(ledger.record(key_id(&ledger, 1))).unwrap().unwrap().replays(), 2);
    assert_eq!((site.charges.get(), site.count("writes"), site.count("payloads")), (2, 2, 2));
    assert_eq!(site.count("records WHERE length(body) > 3000"), 0);
}

#[test]
fn a_tombstone_and_a_deleted_record_leave_no_payload() {
    let site = Site::new();
    let ledger = site.open();
    site.charge(&ledger, 1, LARGE).unwrap();
    in_turn(&ledger, "x").unwrap();
    assert_eq!(site.count("payloads"), 4);
    site.clock.advance(RETENTION);
    let removed = block_on(ledger.purge(|_| ())).unwrap();
    assert_eq!((removed.tombstoned, removed.deleted, site.count("payloads")), (1, 1, 0));
}

#[test]
fn holds_and_outlines_never_read_a_payload() {
    let site = Site::new();
    let ledger = site.open();
    in_turn(&ledger, "x").unwrap();
    let mut query = Query::default();
    let whole = block_on(ledger.records(query.clone())).unwrap().items.remove(0);
    assert_eq!(whole.result().unwrap().decode::<String>().unwrap(), "x".repeat(LARGE));

    // Any read of a payload now fails.
    site.edit("ALTER TABLE payloads RENAME COLUMN body TO hidden");
    assert_corrupt(block_on(ledger.record(whole.key())));
    assert!(matches!(in_turn(&ledger, "y"), Err(Error::Held(_))));
    assert!(block_on(ledger.outline(whole.key())).unwrap().unwrap().is_abridged());
    query.outlines = true;
    assert!(block_on(ledger.records(query.clone())).unwrap().items[0].is_abridged());
    (query.outlines, query.tool) = (false, Some("another".to_owned()));
    assert_eq!(block_on(ledger.records(query)).unwrap().items, []);

    site.clock.advance(RETENTION);
    assert_eq!(block_on(ledger.purge(|_| ())).unwrap().deleted, 1);
}

#[test]
fn a_search_of_outlines_finds_text_at_the_end_of_large_arguments() {
    let site = Site::new();
    let ledger = site.open();
    let call = ledger.call(key(1).with_args("a".repeat(LARGE) + "needle").unwrap());
    call.run_blocking(|| Ok::<_, Error>(())).unwrap();
    let mut query = Query::default();
    (query.outlines, query.text) = (true, Some("needle".to_owned()));
    assert_eq!(block_on(ledger.records(query)).unwrap().items.len(), 1);
}

#[test]
fn a_replay_does_not_wait_for_the_write_lock() {
    let site = Site::new();
    let ledger = site.ledger(site.builder().busy_timeout(Duration::ZERO));
    site.charge(&ledger, 1, LARGE).unwrap();
    in_turn(&ledger, "x").unwrap();
    ledger.flush_blocking();
    let neighbour = site.sql();
    neighbour.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(site.charge(&ledger, 1, LARGE).unwrap(), receipt(1, LARGE));
    assert_eq!(in_turn(&ledger, "x").unwrap(), "x".repeat(LARGE));
    assert!(matches!(site.charge(&ledger, 2, 10), Err(Error::Store(_))));
    assert_eq!(site.charges.get(), 1);
}

#[test]
fn claims_and_outcomes_are_synced_and_notes_are_not() {
    let site = Site::new();
    let ledger = site.open();
    site.edit(
        "CREATE TABLE commits (what);
         CREATE TRIGGER note AFTER INSERT ON history BEGIN
             INSERT INTO commits SELECT synchronous
             FROM pragma_synchronous;
         END",
    );
    for order in [1, 1, 2] {
        site.charge(&ledger, order, 10).unwrap();
        ledger.flush_blocking();
    }
    // A claim, an outcome, a replay, a claim and an outcome. 2 is FULL, and 1 is NORMAL.
    assert_eq!(site.ask::<String>("SELECT group_concat(what, ', ') FROM commits"), "2, 2, 1, 2, 2");
}

#[test]
fn few_commits_grow_the_log_and_the_room_at_its_end_survives_a_crash() {
    let (site, after_crash) = (Site::new(), Site::new());
    let [log, its_copy] = [&site, &after_crash].map(|it| it.path.with_extension("db-wal"));
    let (ledger, mut lengths) = (site.open(), BTreeSet::new());
    for order in 0..100 {
        site.charge(&ledger, order, 10).unwrap();
        lengths.insert(fs::metadata(&log).unwrap().len());
    }
    assert!(lengths.len() < 20, "{lengths:?}");
    assert!(fs::read(&log).unwrap().ends_with(&[0; 8192]));

    fs::copy(&site.path, &after_crash.path).unwrap();
    fs::copy(log, its_copy).unwrap();
    let ledger = after_crash.open();
    for order in 0..=100 {
        assert_eq!(after_crash.charge(&ledger, order, 10).unwrap(), receipt(order, 10));
    }
    assert_eq!((after_crash.charges.get(), places(&ledger)), (1, vec![]));
}
