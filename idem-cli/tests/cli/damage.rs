//! `verify`, `erase --damaged`, and what the other subcommands do about a damaged row.

use serde_json::json;

use crate::support::*;

fn edit(desk: &Desk, statement: &str) {
    desk.ledger.flush_blocking();
    let changed =
        rusqlite::Connection::open(desk.path("ledger.db")).unwrap().execute(statement, []);
    assert!(changed.unwrap() > 0);
}

fn damage(desk: &Desk, key: &str) {
    edit(desk, &format!("UPDATE records SET checksum = checksum + 1 WHERE key = x'{key}'"));
}

#[test]
fn a_damaged_record_is_named_by_all_that_pass_it_until_it_is_erased() {
    let desk = Desk::new();
    let [sound, key, _] = desk.ago(40 * DAY, || ["a", "b", "c"].map(|it| refund(&desk.ledger, it)));
    desk.idem(&["verify"]).exits(0).prints("No damage");
    damage(&desk, &key);

    let listed = desk.idem(&["list", "--json"]).exits(6).remarks(&key).json();
    assert_eq!(column(&listed["records"], "business_key"), ["c", "a"]);
    desk.idem(&["show", &key]).exits(6).remarks("checksum");
    desk.idem(&["show", &sound]).exits(0);
    desk.idem(&["backup", "copy.db"]).exits(6).remarks(&key);
    desk.idem(&["show", &sound, "--ledger", "copy.db"]).exits(0);
    for purge in [&["purge", "--json", "--dry-run"][..], &["purge", "--json"]] {
        assert_eq!(desk.idem(purge).exits(6).remarks(&key).json()["tombstoned"], 2);
    }
    let found = desk.idem(&["verify"]).exits(6).prints(&key).remarks("idem erase --damaged KEY");
    assert_eq!(found.out.lines().count(), 1, "{}", found.out);
    assert_eq!(column(&desk.idem(&["verify", "--json"]).json()["damaged"], "key"), [&*key]);

    desk.idem(&["erase", "--damaged", &key[..12]]).exits(2).remarks("64 hex digits");
    desk.idem(&["erase", "--damaged", &sound]).exits(3).remarks("no damaged record");
    desk.idem(&["erase", "--damaged", &key]).exits(0).prints("will run");
    assert_eq!(desk.json(&["verify"]), json!({ "damaged": [] }));
    assert_eq!(column(&desk.json(&["list"])["records"], "state"), ["done"; 2]);
}

#[test]
fn an_export_goes_past_a_damaged_entry_and_does_not_pass_for_whole() {
    let desk = Desk::new();
    refund(&desk.ledger, "a");
    refund(&desk.ledger, "b");
    edit(&desk, "UPDATE history SET body = replace(body, 'refund', 'refind') WHERE id = 2");
    let exported = desk.idem(&["audit"]).exits(6).remarks("row 2 of history");
    assert_eq!(exported.out.lines().count(), 3);
    assert_eq!(desk.json(&["stats"])["tools"][0]["total"]["ran"], 2);
    desk.idem(&["verify"]).exits(6).prints("row 2 of history");
}

#[test]
fn a_trace_shows_the_sound_calls_of_a_conversation() {
    let desk = Desk::new();
    let [key, sound] =
        [1, 2].map(|turn| charge(&desk.step("c1", &turn.to_string()), turn, succeed));
    damage(&desk, &key);
    let traced = desk.idem(&["trace", "c1"]).exits(6).prints(&sound[..12]).remarks(&key);
    assert_eq!(traced.err.matches(&key).count(), 1);
}

#[test]
fn tables_read_no_payload_and_json_has_them_whole() {
    let (desk, text) = (Desk::new(), "x".repeat(100_000));
    let key = idem::Key::step("post", [&text]).unwrap();
    let post = || idem::blocking::run(key, || Ok::<_, idem::Error>(text.clone()));
    desk.step("c1", "t1").scope_blocking(post).unwrap();
    assert_eq!(desk.json(&["list"])["records"][0]["result"], text);
    assert_eq!(
        desk.json(&["trace", "c1"])["turns"][0]["attempts"][0]["calls"][0]["record"]["result"],
        text
    );

    edit(&desk, "DELETE FROM payloads");
    desk.idem(&["trace", "c1"]).exits(0).prints(r#"["xxxx"#);
    desk.idem(&["list"]).exits(0).prints(r#"["xxxx"#);
    desk.idem(&["purge", "--dry-run"]).exits(0);
    desk.idem(&["list", "--json"]).exits(6).remarks("payload");
}
