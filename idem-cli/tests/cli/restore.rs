//! `idem restore`, `idem rekey` and `idem erase --business-key`.

use crate::support::*;

const KEY: &str = "0123456789abcdef0123456789abcdef";

fn try_refund(desk: &Desk, order: &str) -> Result<bool, String> {
    let ledger = idem::open(desk.path("ledger.db"))?;
    Ok(ledger.call(refund_key(order)).run_blocking(|| Ok::<_, String>("re_1".to_owned()))?.replayed)
}

#[test]
fn a_backup_is_restored_and_holds_back_forgotten_calls_until_the_mark_is_lifted() {
    let desk = Desk::new();
    refund(&desk.ledger, "a");
    desk.idem(&["backup", "copy.db"]).exits(0);
    refund(&desk.ledger, "b");
    desk.idem(&["restore"]).exits(0).prints("not marked");
    desk.idem(&["restore", "--lift"]).exits(3);
    desk.idem(&["restore", "none.db"]).exits(5).remarks("does not exist");
    desk.idem(&["restore", "copy.db", "--lift"]).exits(2);
    assert_eq!(try_refund(&desk, "b"), Ok(true));

    desk.idem(&["restore", "copy.db"])
        .exits(0)
        .prints("ledger.db.replaced-")
        .prints("idem restore --lift");
    desk.idem(&["restore"]).exits(1);
    assert_eq!(try_refund(&desk, "a"), Ok(true));
    assert!(try_refund(&desk, "b").unwrap_err().contains("restored from a backup"));
    desk.idem(&["restore", "--lift"]).exits(0);
    assert_eq!(try_refund(&desk, "c"), Ok(false));

    let marked = desk.json(&["restore", "--mark", "--taken-at", "2026-01-02T03:04:05Z"]);
    assert!(
        marked["restored"]["taken_at"].as_str().unwrap().starts_with("2026-01-02T03:04:05"),
        "{marked}"
    );
    assert!(try_refund(&desk, "d").is_err());
}

#[test]
fn a_namespace_is_encrypted_and_is_read_only_with_its_key() {
    let desk = Desk::new();
    let key = refund(&desk.ledger, "private-order");
    let with_key =
        |key: &str, words: &[&str]| run(desk.command(words).env("IDEM_ENCRYPTION_KEY", key), b"");
    desk.idem(&["rekey"]).exits(2).remarks("IDEM_ENCRYPTION_KEY");
    with_key("", &["list"]).exits(2).remarks("at least 32");
    with_key(KEY, &["list"]).exits(0).prints("private-order");
    assert_eq!(try_refund(&desk, "private-order"), Ok(true));

    with_key(KEY, &["rekey"]).exits(0).prints("1 record");
    with_key(KEY, &["list", "--text", "private"]).exits(0).prints("private-order");
    with_key(&KEY.repeat(2), &["show", &key]).exits(5).remarks("another key");
    desk.idem(&["show", &key]).exits(0).prints("[encrypted]");
    desk.idem(&["list", "--text", "private"]).exits(5).remarks("no key was given");
    desk.idem(&["verify"]).exits(0);
    assert!(try_refund(&desk, "other").unwrap_err().contains("IDEM_ENCRYPTION_KEY"));
}

#[test]
fn a_business_key_is_erased_as_text_and_as_a_number() {
    let desk = Desk::new();
    refund(&desk.ledger, "1002");
    desk.ledger.call(idem::Key::business("invoice", 1002).unwrap()).run_blocking(succeed).unwrap();
    lose_refund(&desk.ledger, "1003");
    desk.idem(&["erase", "--business-key", "1002", "--tool", "rfund"]).exits(3);
    assert_eq!(desk.json(&["erase", "--business-key", "1002"])["tombstoned"], 2);
    desk.idem(&["erase", "--business-key", "1003"]).exits(4).remarks("incomplete");
    assert!(try_refund(&desk, "1002").unwrap_err().contains("result"));
}
