//! The search index, which only a ledger of some size has.

use idem_core::blocking::block_on;
use idem_core::report::Fit;
use idem_core::{Key, Ledger, Query, Resolution};

use crate::support::*;

/// How many records with exactly `text` a search finds, if it may not read a whole segment.
fn exact(ledger: &Ledger, text: &str) -> usize {
    let mut query = Query::default();
    (query.text, query.effort) = (Some(text.to_owned()), Some(600));
    let page = block_on(ledger.search(query)).unwrap();
    page.items.iter().filter(|record| record.fit(text) == Some(Fit::Whole)).count()
}

#[test]
fn the_index_follows_records_that_settle_late_are_erased_or_expire() {
    let site = Site::new();
    let ledger = site.open();
    // The oldest, so that reading it does not use up the effort of the other searches.
    let too_large = || Ok::<_, String>(["ch_large".to_owned(), "x".repeat(300_000)]);
    ledger.call(Key::business("charge", "large").unwrap()).run_blocking(too_large).unwrap();
    let late = Key::business("charge", "late").unwrap();
    ledger.call(late.clone()).run_blocking(|| Err::<(), _>("timed out".to_owned())).unwrap_err();
    site.charge(&ledger, 0, 5000).unwrap();
    std::thread::scope(|threads| {
        for first in 1..=16 {
            let ledger = &ledger;
            threads.spawn(move || {
                for order in (first..1540).step_by(16) {
                    ledger.call(key(order)).run_blocking(|| Ok::<_, String>(())).unwrap();
                }
            });
        }
    });
    assert_eq!(site.count("terms"), 16);
    let found = |texts: [&str; 4]| texts.map(|text| exact(&ledger, text));
    assert_eq!(found(["7", "1539", &receipt(0, 5000), "ch_late"]), [1, 1, 1, 0]);

    assert_eq!(exact(&ledger, "ch_large"), 1, "a value too large to index hid its record");

    let record = block_on(ledger.latest(&late)).unwrap().unwrap();
    block_on(ledger.resolve(&record, Resolution::done("ch_late").unwrap(), "ada", "asked"))
        .unwrap();
    let size = || site.ask::<i64>("SELECT sum(length(postings)) FROM terms");
    let before = size();
    block_on(ledger.erase_key(&key(7))).unwrap();
    assert!(size() < before, "the index still has the erased value");
    assert_eq!(found(["7", "8", "timed out", "ch_late"]), [0, 1, 0, 1]);

    site.edit("UPDATE terms SET postings = x'00'");
    let mut unbounded = Query::default();
    unbounded.text = Some("ch_late".to_owned());
    assert_eq!(
        block_on(ledger.search(unbounded)).unwrap().items.len(),
        1,
        "a damaged index hid a record"
    );
    assert_eq!(exact(&ledger, "ch_late"), 0, "this search could not tell an index from none");
    block_on(ledger.erase_key(&key(8))).unwrap();
    assert_eq!(exact(&ledger, "ch_late"), 1, "a write did not mend the index");

    site.clock.advance(2 * RETENTION);
    block_on(ledger.purge(|_| ())).unwrap();
    assert!(
        size() <= 1024 * 3 * 4 + 16 * 4,
        "a tombstone has more terms than its namespace, tool and state"
    );
}
