//! `idem effects`, and what `list` and `show` have in common with it.

use serde_json::json;

use crate::support::*;

#[test]
fn a_conversation_has_each_effect_once_with_the_turns_that_met_it() {
    let desk = Desk::new();
    let key = desk.ago(HOUR / 60, || charge(&desk.step("c1", "t1"), 4000, time_out));
    charge(&desk.step("c1", "t2"), 4000, || panic!("it is in doubt"));
    desk.ago(HOUR, || desk.step("c0", "t0").scope_blocking(|| refund(&desk.ledger, "O7")));
    desk.step("c1", "t2").scope_blocking(|| refund(&desk.ledger, "O7"));
    assert_eq!(desk.json(&["effects", "c1"])["verdict"], "open");
    desk.idem(&["resolve", &key, "--done", "--reason", "asked\nthe bank", "--by", "ada"]).exits(0);

    let found = desk.json(&["effects", " c1 "]);
    assert_eq!(found["verdict"], "clear");
    let tools =
        Vec::from_iter(found["effects"].as_array().unwrap().iter().map(|it| &it["record"]["tool"]));
    assert_eq!(tools, ["refund", "charge"]);
    let who = ["conversation c1, turn t1", "conversation c1, turn t2", "operator ada"];
    assert_eq!(column(&found["effects"][1]["story"], "who"), who);
    let printed =
        desk.idem(&["effects", "4000"]).exits(0).prints("No duplicates").prints("charge 1 time.");
    assert!(printed.out.lines().any(|line| line.trim() == "the bank)"), "{}", printed.out);
    desk.idem(&["effects", "nobody"]).exits(0).prints("No call").remarks("idem list");
    desk.idem(&["effects", " "]).exits(2);
}

#[test]
fn a_listing_by_text_has_exact_matches_first_on_pages_of_any_size() {
    let desk = Desk::new();
    let expected = ["C1", "c1", "and c1", "for c1", "c11", "c10"];
    for order in ["c1", "C1", "c10", "for c1", "other", "c11", "and c1"] {
        refund(&desk.ledger, order);
    }
    for limit in 1..=7 {
        let (mut listed, mut cursor) = (Vec::new(), json!("0"));
        loop {
            let page = desk.json(&[
                "list",
                "--text",
                "c1 ",
                "--limit",
                &limit.to_string(),
                "--cursor",
                cursor.as_str().unwrap(),
            ]);
            listed.push(column(&page["records"], "business_key"));
            if page["more"] == false {
                break;
            }
            cursor = page["cursor"].clone();
        }
        assert_eq!(listed, Vec::from_iter(expected.chunks(limit)));
    }
    assert_eq!(desk.listed(&["--text", "re_1"]).len(), 7);
}

#[test]
fn show_has_an_errors_lines_and_the_arguments_of_a_conflict() {
    let desk = Desk::new();
    let call =
        |cents| desk.ledger.call(refund_key("O7").with_args(json!({ "cents": cents })).unwrap());
    call(400).run_blocking(|| Err::<(), _>("502\nbad gateway".to_owned())).unwrap_err();
    call(999).run_blocking(succeed).unwrap_err();
    let key = desk.ledger.key_id(&refund_key("O7")).unwrap().to_string();
    let shown = desk
        .idem(&["show", &key])
        .exits(0)
        .prints(r#"refused   {"cents":999}"#)
        .prints(r#"on record {"cents":400}"#);
    assert_eq!(
        shown
            .out
            .lines()
            .filter(|line| line.starts_with(' ') && line.trim() == "bad gateway")
            .count(),
        2
    );
    assert_eq!(desk.json(&["show", &key])["history"][2]["arguments"], json!({ "cents": 999 }));
}
