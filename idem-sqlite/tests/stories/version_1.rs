//! Writes ledgers of any size as release 0.1 did. `tests/released` has one that it really wrote.

use idem_core::store::{Clock, MemoryStore};
use idem_core::{Ledger, Options, Record};
use rusqlite::params;

use crate::support::{RETENTION, Site, key_id, receipt};

/// One record in a hundred has a large result.
pub fn result(order: usize) -> String {
    receipt(order, if order % 100 == 2 { 5000 } else { 10 })
}

/// Orders `1..=orders`, each done, with two entries. Ids have gaps: order `n` is in row `3n`, and
/// its entries in rows `5n` and `5n + 1`. A blank row follows them.
pub fn write(orders: usize) -> Site {
    let site = Site::new();
    let names = Ledger::new(MemoryStore::new(), Options::new()).unwrap();
    let call = names.call(crate::support::key(0));
    call.run_blocking(|| Ok::<_, idem_core::Error>(())).unwrap();
    let sample = idem_core::blocking::block_on(names.record(key_id(&names, 0))).unwrap().unwrap();
    let fingerprint = fingerprint_of(&sample);

    let sql = site.sql();
    sql.execute_batch("PRAGMA cache_size = -200000; PRAGMA journal_mode = off; BEGIN").unwrap();
    sql.execute_batch(include_str!("schema-1.sql")).unwrap();
    let (at, retention) = (site.clock.now().millis(), RETENTION.as_secs());
    let expires_at = at + RETENTION.as_millis() as i64;
    let mut records =
        sql.prepare("INSERT INTO records VALUES (?, ?, NULL, NULL, ?, ?, ?)").unwrap();
    let mut history = sql.prepare("INSERT INTO history VALUES (?, ?, ?, NULL, ?)").unwrap();
    for order in 1..=orders {
        let (key, result, n) = (key_id(&names, order), result(order), order as i64);
        let names = r#""namespace":"default","tool":"charge","origin":{"worker":"worker-1"}"#;
        let token = r#""1870160f-fa9a-49d5-822b-202b5f52feff""#;
        let body = format!(
            r#"{{"key":"{key}","version":2,"state":"done","kind":"business",{names},"arguments":{{"shown":{{}},"fingerprint":"{fingerprint}","business_value":{order}}},"result":"{result}","created_at":{at},"changed_at":{at},"retention_secs":{retention},"expires_at":{expires_at},"runs":1,"first_run_at":{at},"latest_run":{{"token":{token}}},"succeeded_by":{token}}}"#
        );
        let checksum = crc32fast::hash(body.as_bytes());
        records.execute(params![3 * n, key.as_bytes(), expires_at, checksum, body]).unwrap();
        for (id, event, state) in [(5 * n, "claimed", "pending"), (5 * n + 1, "settled", "done")] {
            let body = format!(
                r#"{{"at":{at},"event":"{event}","key":"{key}",{names},"state":"{state}","runs":1}}"#
            );
            history.execute(params![id, 3 * n, at, body]).unwrap();
        }
    }
    history.execute(params![5 * orders as i64 + 4, 0, 0, None::<String>]).unwrap();
    sql.execute_batch(
        "PRAGMA application_id = 0x6964656d; PRAGMA user_version = 1; COMMIT;
         PRAGMA journal_mode = wal",
    )
    .unwrap();
    site
}

fn fingerprint_of(record: &Record) -> String {
    let stored = record.encode().unwrap();
    stored.split_once(r#""fingerprint":""#).unwrap().1[..64].to_owned()
}
