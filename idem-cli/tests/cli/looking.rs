//! `list`, `show` and `trace`.

use idem::blocking::part;
use serde_json::json;

use crate::support::*;

#[test]
fn list_narrows_by_each_filter() {
    let desk = Desk::new();
    desk.ago(3 * DAY, || refund(&desk.ledger, "old"));
    desk.step("c1", "t1").scope_blocking(|| lose_refund(&desk.ledger, "Lost"));
    refund(&desk.ledger, "new");

    assert_eq!(desk.listed(&[]), ["new", "Lost", "old"]);
    assert_eq!(desk.listed(&["--state", "unknown,not-applied"]), ["Lost"]);
    assert_eq!(desk.listed(&["--conversation", "c1"]), ["Lost"]);
    assert_eq!(desk.listed(&["--text", "lOS"]), ["Lost"]);
    assert_eq!(desk.listed(&["--older-than", "2 days"]), ["old"]);
    assert_eq!(desk.listed(&["--since", "2 days", "--state", "done"]), ["new"]);
    assert!(desk.listed(&["--tool", "charge"]).is_empty());
}

#[test]
fn list_says_how_to_get_the_next_page() {
    let desk = Desk::new();
    for order in ["a", "b", "c"] {
        refund(&desk.ledger, order);
    }
    let first = desk.json(&["list", "--limit", "2"]);
    let cursor = first["cursor"].as_str().unwrap();
    desk.idem(&["list", "--limit", "2"]).exits(0).remarks(&format!("--cursor {cursor}"));
    assert_eq!(desk.listed(&["--cursor", cursor]), ["a"]);
    assert_eq!(first["more"], true);
    assert_eq!(desk.json(&["list", "--cursor", cursor])["more"], false);
}

#[test]
fn a_search_in_the_wrong_namespace_names_the_right_one() {
    let desk = Desk::new();
    let acme = desk.ledger.namespace("acme").unwrap();
    let key = acme.turn("c1", "t1").unwrap().step().scope_blocking(|| lose_refund(&acme, "a"));

    desk.idem(&["list", "--state", "unknown"]).exits(0).remarks("--namespace acme");
    desk.idem(&["audit"]).exits(0).remarks("--namespace acme");
    desk.idem(&["stats", "--namespace", "acne"]).exits(0).remarks("--namespace acme");
    for args in [["show", &key], ["trace", "c1"], ["erase", "c1"]] {
        desk.idem(&args).exits(3).remarks("--namespace acme");
    }
    assert!(!desk.idem(&["trace", "c2"]).exits(3).err.contains("hint"));
    desk.idem(&["list", "--all-namespaces"]).exits(0).prints("acme");
    desk.idem(&["show", &key, "--all-namespaces"]).exits(0).prints("--if-runs 1 --namespace acme");
}

#[test]
fn show_takes_a_prefix_or_a_provider_key_and_lists_ambiguous_candidates() {
    let desk = Desk::new();
    let mut keys: Vec<_> = (0..17).map(|order| refund(&desk.ledger, &order.to_string())).collect();
    keys.sort();
    let twins = keys.windows(2).find(|pair| pair[0][..1] == pair[1][..1]).unwrap();
    desk.idem(&["show", &twins[0][..1]]).exits(3).remarks(&twins[0][..12]).remarks(&twins[1][..12]);

    let shown = desk.json(&["show", &keys[0][..8].to_uppercase()]);
    assert_eq!(shown["record"]["key"], keys[0]);
    assert_eq!(column(&shown["history"], "event"), ["claimed", "settled"]);
    assert_eq!(desk.json(&["show", shown["record"]["provider_key"].as_str().unwrap()]), shown);
    desk.idem(&["show", "order-7"]).exits(2).remarks("idem list --text");
    desk.idem(&["show", ""]).exits(2);
}

#[test]
fn show_follows_an_attachment_and_resolve_points_along_it() {
    let desk = Desk::new();
    let first = charge(&desk.step("c1", "t1"), 100, time_out);
    charge(&desk.step("c1", "t2"), 100, succeed);
    let link = &column(&desk.json(&["list", "--state", "attached"])["records"], "key")[0];

    assert_eq!(desk.json(&["show", link])["attached_to"]["record"]["key"], first);
    desk.idem(&["show", link]).exits(0).prints(&format!("idem resolve {}", &first[..12]));
    desk.idem(&["resolve", link, "--done", "--reason", "seen"]).exits(4).remarks(&first[..12]);
}

#[test]
fn show_lists_parts_inside_a_conversation_and_outside_one() {
    let desk = Desk::new();
    let body = || part("reserve", succeed).and_then(|()| part("pay", time_out));
    let inside = charge(&desk.step("c1", "t1"), 100, body);
    desk.ledger.call(refund_key("a")).run_blocking(body).unwrap_err();
    let outside = desk.ledger.key_id(&refund_key("a")).unwrap().to_string();

    for (key, tool) in [(inside, "charge"), (outside, "refund")] {
        let mut parts = column(&desk.json(&["show", &key])["parts"], "tool");
        parts.sort();
        assert_eq!(parts, [format!("{tool}/pay"), format!("{tool}/reserve")]);
        desk.idem(&["show", &key]).exits(0).prints(&format!("unknown  {tool}/pay"));
    }
}

#[test]
fn an_operator_is_led_through_a_tools_parts_and_told_which_stand() {
    let desk = Desk::new();
    let body = || part("reserve", succeed).and_then(|()| part("pay", time_out));
    desk.ledger.call(refund_key("a")).run_blocking(body).unwrap_err();
    let key = desk.ledger.key_id(&refund_key("a")).unwrap().to_string();
    let pay = column(&desk.json(&["show", &key])["parts"], "key").remove(1);

    let shown = desk.idem(&["show", &key]).exits(0).prints(&format!("idem show {}", &pay[..12]));
    assert!(!shown.out.contains("idem resolve"), "{}", shown.out);
    desk.idem(&["resolve", &pay, "--rejected", "--reason", "declined"]).exits(0);
    let shown = desk.idem(&["show", &key]).exits(0).prints("--failed");
    assert!(!shown.out.contains("--not-applied"), "{}", shown.out);

    for decision in [&["resolve", &key, "--failed"][..], &["reopen", &key]] {
        let told = desk.idem(&[decision, &["--reason", "given up"]].concat());
        let told = told.exits(0).prints("These parts").prints("refund/reserve");
        assert!(!told.out.contains("refund/pay"), "{}", told.out);
    }
}

#[test]
fn show_finds_parts_however_long_after_their_parent_they_ran() {
    let desk = Desk::new();
    let body = || {
        // On another thread, so that these calls are not nested in this one.
        let traffic = || (0..500).for_each(|order| drop(refund(&desk.ledger, &order.to_string())));
        std::thread::scope(|threads| threads.spawn(traffic).join().unwrap());
        part("reserve", succeed).and_then(|()| part("pay", time_out))
    };
    desk.ledger.call(refund_key("slow")).run_blocking(body).unwrap_err();
    let shown = desk.json(&["show", &desk.ledger.key_id(&refund_key("slow")).unwrap().to_string()]);
    assert_eq!(column(&shown["parts"], "tool"), ["refund/reserve", "refund/pay"]);
    assert_eq!(shown["missing_parts"], 0);
}

#[test]
fn trace_has_replays_holds_and_keys_first_run_elsewhere() {
    let desk = Desk::new();
    desk.step("c0", "t0").scope_blocking(|| refund(&desk.ledger, "a"));
    charge(&desk.step("c1", "t1"), 100, succeed);
    charge(&desk.step("c1", "t1"), 100, succeed);
    desk.ledger.flush_blocking();
    charge(&desk.step("c1", "t1"), 101, succeed);
    desk.ledger.flush_blocking();
    desk.step("c1", "t2").scope_blocking(|| refund(&desk.ledger, "a"));

    let traced = desk.json(&["trace", "c1"]);
    assert_eq!(column(&traced["turns"], "turn"), ["t1", "t2"]);
    let attempts = traced["turns"][0]["attempts"].as_array().unwrap().iter();
    let events: Vec<_> = attempts.map(|one| column(&one["calls"][0]["history"], "event")).collect();
    assert_eq!(json!(events), json!([["claimed", "settled"], ["replayed"], ["held"]]));
    desk.idem(&["trace", "c1"]).prints(r#"{"cents":101}"#).prints("replayed (first run in c0)");
    desk.idem(&["trace", "c0"]).prints("From outside").prints("conversation c1, turn t2");
}
