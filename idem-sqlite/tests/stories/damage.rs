//! A damaged row fails its own calls, and everything else goes on and names it.

use std::fs;
use std::os::unix::fs::FileExt;

use idem_core::blocking::block_on;
use idem_core::{Error, HistoryQuery, Key, Ledger, Query, State};

use crate::support::*;

/// Order `n` is in row `n`.
fn with_orders(orders: usize, bytes: usize) -> (Site, Ledger) {
    let site = Site::new();
    let ledger = site.open();
    (1..=orders).for_each(|order| drop(site.charge(&ledger, order, bytes).unwrap()));
    ledger.flush_blocking();
    site.charges.set(0);
    assert_eq!(places(&ledger), [""; 0]);
    (site, ledger)
}

#[test]
fn one_row_of_a_thousand_is_damaged_and_the_rest_is_swept() {
    let (site, ledger) = with_orders(1000, 10);
    site.edit("UPDATE records SET body = replace(body, 'receipt-7-', 'receipt-9-') WHERE id = 7");
    let damaged = key_id(&ledger, 7);
    let named = || Vec::from_iter(site.named.take().iter().map(|damage| damage.key));

    let mut query = Query::default();
    query.limit = Some(1000);
    assert_eq!(block_on(ledger.records(query)).unwrap().items.len(), 999);
    assert_eq!(named(), [Some(damaged)]);

    site.clock.advance(RETENTION);
    assert_eq!(block_on(ledger.purge(|_| ())).unwrap().tombstoned, 999);
    assert_eq!(named(), [Some(damaged)]);
    assert_corrupt(site.charge(&ledger, 7, 10));
    assert_eq!(site.charges.get(), 0);

    assert!(matches!(block_on(ledger.erase_damaged(key_id(&ledger, 8))), Err(Error::Invalid(_))));
    block_on(ledger.erase_damaged(damaged)).unwrap();
    assert_eq!(places(&ledger), [""; 0]);
    site.charge(&ledger, 7, 10).unwrap();
    assert_eq!(site.charges.get(), 1);
}

#[test]
fn more_damaged_rows_than_a_batch_holds_do_not_hide_the_rest_from_a_sweep() {
    let (site, ledger) = with_orders(130, 10);
    site.edit("UPDATE records SET checksum = 0 WHERE id <= 120");
    site.clock.advance(RETENTION);
    assert_eq!(block_on(ledger.purge(|_| ())).unwrap().tombstoned, 10);
    assert_eq!(site.named.take().len(), 120);
}

#[test]
fn damage_to_any_column_or_payload_fails_one_call_and_can_be_erased() {
    for edit in [
        "UPDATE records SET place = zeroblob(40) WHERE id = 2",
        "UPDATE records SET watch = zeroblob(16) WHERE id = 2",
        "UPDATE records SET expires_at = 1 WHERE id = 2",
        "UPDATE records SET expires_at = NULL WHERE id = 2",
        "UPDATE records SET body = CAST(x'ff' AS TEXT) WHERE id = 2",
        "UPDATE payloads SET body = replace(body, 'receipt-2', 'receipt-9') WHERE id = 5",
        "DELETE FROM payloads WHERE id = 5",
        "REPLACE INTO payloads SELECT 5, checksum, terms, body FROM payloads WHERE id = 3",
        "REPLACE INTO payloads SELECT 5, checksum, terms, body FROM payloads WHERE id = 4",
    ] {
        let (site, ledger) = with_orders(3, 5000);
        site.edit(edit);
        assert_corrupt(site.charge(&ledger, 2, 5000));
        assert_eq!(site.charge(&ledger, 3, 5000).unwrap(), receipt(3, 5000));
        assert_eq!(places(&ledger), ["row 2 of records"], "{edit}");
        assert_eq!(block_on(ledger.purge(|_| ())).unwrap().tombstoned, 0, "{edit}");
        block_on(ledger.erase_damaged(key_id(&ledger, 2))).unwrap();
        assert_eq!((places(&ledger).len(), site.count("payloads"), site.charges.get()), (0, 4, 0));
    }
}

#[test]
fn a_record_under_another_key_is_named_and_erased_by_that_key() {
    let (site, ledger) = with_orders(2, 10);
    let wrong = key_id(&ledger, 9);
    site.edit(&format!("UPDATE records SET key = x'{wrong}' WHERE id = 2"));
    assert_corrupt(site.charge(&ledger, 9, 10));
    let [damage] = &block_on(ledger.verify()).unwrap()[..] else { panic!("one is damaged") };
    assert_eq!(damage.key, Some(wrong));
    assert!(damage.problem.contains(&key_id(&ledger, 2).to_string()), "{damage}");
    block_on(ledger.erase_damaged(wrong)).unwrap();
    assert_eq!(places(&ledger), [""; 0]);
}

#[test]
fn a_damaged_entry_is_named_and_stops_no_call_and_no_export() {
    for change in [
        "body = replace(body, 'charge', 'change')",
        "body = NULL",
        "at = -at",
        "visit = zeroblob(16)",
        "record = 2",
    ] {
        let (site, ledger) = with_orders(2, 10);
        site.edit(&format!("UPDATE history SET {change} WHERE id = 2"));
        let page = block_on(ledger.entries(HistoryQuery::default())).unwrap();
        assert_eq!((page.items.len(), page.damaged.len()), (3, 1), "{change}");
        assert!(places(&ledger)[0].starts_with("row 2 of history, about record "), "{change}");
        assert_eq!(site.charge(&ledger, 1, 10).unwrap(), receipt(1, 10));
    }
}

#[test]
fn verify_finds_a_record_that_has_vanished() {
    let (site, ledger) = with_orders(3, 5000);
    site.edit("DELETE FROM records WHERE id = 2");
    assert_eq!(places(&ledger), ["row 2 of records"; 2]);
}

/// Closes the ledger, and changes the page on which `name` starts.
fn edit_root_page(site: &Site, ledger: Ledger, name: &str, edit: impl FnOnce(&mut [u8])) -> Ledger {
    drop(ledger);
    site.edit("PRAGMA wal_checkpoint(TRUNCATE)");
    let root: u32 = site.ask(&format!("SELECT rootpage FROM sqlite_schema WHERE name = '{name}'"));
    let size: u32 = site.ask("PRAGMA page_size");
    let (mut page, at) = (vec![0; size as usize], u64::from((root - 1) * size));
    let file = fs::File::options().read(true).write(true).open(&site.path).unwrap();
    file.read_exact_at(&mut page, at).unwrap();
    edit(&mut page);
    file.write_all_at(&page, at).unwrap();
    drop(file);
    site.open()
}

#[test]
fn verify_finds_a_flipped_bit_in_the_index_of_keys() {
    let (site, ledger) = with_orders(3, 10);
    let key = key_id(&ledger, 2);
    let ledger = edit_root_page(&site, ledger, "sqlite_autoindex_records_1", |page| {
        let at = page.windows(32).position(|bytes| bytes == key.as_bytes()).unwrap();
        page[at + 31] ^= 1;
    });
    assert_eq!(places(&ledger), ["the file"]);
}

#[test]
fn a_failure_of_the_file_stops_a_sweep() {
    let (site, ledger) = with_orders(3, 10);
    site.clock.advance(RETENTION);
    let ledger = edit_root_page(&site, ledger, "records_by_expiry", |page| page.fill(0xa5));
    assert_corrupt(block_on(ledger.purge(|_| ())));
    assert_eq!(site.named.take(), []);
    assert!(places(&ledger).contains(&"the file".to_owned()));

    let (site, ledger) = with_orders(3, 10);
    site.clock.advance(RETENTION);
    fs::remove_file(&site.path).unwrap();
    assert_corrupt(block_on(ledger.purge(|_| ())));
}

/// The damage shows whether the row was read.
#[test]
fn outcomes_that_await_a_receipt_are_not_read_for_doubts_or_for_another_conversation() {
    let site = Site::new();
    let ledger = site.open();
    let step = ledger.turn("chat", "1").unwrap().step();
    let call = || idem_core::call(Key::step("charge", 40)?).run_blocking(|| Ok::<_, Error>(1));
    step.scope_blocking(call).unwrap();
    site.edit("UPDATE records SET checksum = 0");

    let mut doubts = Query::default();
    doubts.states = vec![State::Unknown];
    assert!(block_on(ledger.records(doubts)).unwrap().damaged.is_empty());
    assert!(!block_on(ledger.recap("another", "1")).unwrap().is_incomplete);
    assert!(block_on(ledger.recap("chat", "2")).unwrap().is_incomplete);
}
