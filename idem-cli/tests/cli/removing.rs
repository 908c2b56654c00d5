//! `purge`, `erase` and `backup`.

use std::sync::atomic::{AtomicBool, Ordering};

use idem::blocking::part;
use serde_json::json;

use crate::support::*;

#[test]
fn a_dry_run_counts_exactly_what_the_purge_then_removes() {
    let desk = Desk::new();
    let acme = desk.ledger.namespace("acme").unwrap();
    desk.ago(40 * DAY, || {
        (0..120).for_each(|order| drop(refund(&acme, &order.to_string())));
        charge(&desk.step("finished", "t1"), 1, || part("reserve", succeed));
        // The parts have expired, but their ancestor is in doubt and a retry would need them.
        let nested = || part("reserve", || part("lock", succeed));
        charge(&desk.step("in doubt", "t1"), 1, || nested().and_then(|()| time_out()));
    });
    refund(&desk.ledger, "unexpired");
    let everything = || desk.json(&["list", "--all-namespaces", "--limit", "1000"]);
    let before = everything();

    let counts =
        |dry_run| json!({ "dry_run": dry_run, "deleted": 2, "tombstoned": 120, "kept": 2 });
    assert_eq!(desk.json(&["purge", "--dry-run"]), counts(true));
    assert_eq!(everything(), before);
    assert_eq!(desk.idem(&["purge", "--json"]).exits(0).remarks("so far").json(), counts(false));
    assert_eq!(desk.json(&["purge", "--dry-run"])["tombstoned"], 0);
    desk.idem(&["list", "--namespace", "acme"]).prints("(expired or erased)");
}

#[test]
fn an_erasure_is_incomplete_until_its_doubt_is_resolved() {
    let desk = Desk::new();
    charge(&desk.step("c1", "t1"), 100, succeed);
    charge(&desk.step("c2", "t1"), 100, succeed);
    let key = desk.step("c1", "t2").scope_blocking(|| lose_refund(&desk.ledger, "a"));

    let partial = desk.idem(&["erase", "c1", "--json"]).exits(4).remarks("erase again");
    assert_eq!(partial.json(), json!({ "deleted": 1, "tombstoned": 0, "kept": 1 }));
    desk.idem(&["resolve", &key, "--done", "--reason", "seen"]).exits(0);
    desk.idem(&["erase", "c1"]).exits(0).prints("1  cut down to a tombstone");
    desk.idem(&["trace", "c1"]).exits(3);
    desk.idem(&["erase", "c1"]).exits(3);
    desk.idem(&["trace", "c2"]).exits(0);
}

#[test]
fn a_backup_taken_under_load_is_a_ledger_and_overwrites_nothing() {
    let desk = Desk::new();
    let key = refund(&desk.ledger, "a");
    let is_copied = AtomicBool::new(false);
    let copied = std::thread::scope(|threads| {
        threads.spawn(|| {
            let orders = (0..).take_while(|_| !is_copied.load(Ordering::Relaxed));
            orders.for_each(|order: u64| drop(refund(&desk.ledger, &order.to_string())));
        });
        let copied = desk.idem(&["backup", "copy.db"]);
        is_copied.store(true, Ordering::Relaxed);
        copied
    });
    copied.exits(0);
    assert_eq!(desk.json(&["show", &key, "--ledger", "copy.db"]), desk.json(&["show", &key]));
    desk.idem(&["backup", "copy.db"]).exits(5).remarks("already exists");
}
