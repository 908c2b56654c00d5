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

/// Leaves a refund in doubt, resolves it as `ending`, and gives the provider key that it had.
fn give_up(desk: &Desk, order: &str, ending: &str) -> String {
    let key = lose_refund(&desk.ledger, order);
    desk.idem(&["resolve", &key, ending, "--reason", "not there"]).exits(0);
    provider_key(desk, &key)
}

fn provider_key(desk: &Desk, key: &str) -> String {
    desk.json(&["show", key])["record"]["provider_key"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_verdict(desk: &Desk, value: &str, verdict: &str, summary: &str) {
    let found = desk.json(&["effects", value]);
    assert_eq!(found["verdict"], verdict, "{}", found["reasons"]);
    assert!(found["reasons"].to_string().contains(summary), "{}", found["reasons"]);
}

#[test]
fn each_provider_key_that_took_effect_counts_once() {
    let desk = Desk::new();
    let earlier = [(); 2].map(|()| give_up(&desk, "thrice", "--not-applied"));
    refund(&desk.ledger, "thrice");
    for (key, times) in earlier.iter().zip(["refund 2 times.", "refund 3 times."]) {
        desk.idem(&["confirm", key, "--done"]).exits(0);
        assert_verdict(&desk, "thrice", "duplicated", times);
    }

    let first_round = give_up(&desk, "rounds", "--rejected");
    desk.step("c1", "t1").scope_blocking(|| refund(&desk.ledger, "rounds"));
    desk.idem(&["confirm", &first_round, "--done"]).exits(0);
    assert_verdict(&desk, "rounds", "duplicated", "refund 2 times.");
}

#[test]
fn a_doubt_that_an_earlier_key_overtakes_stays_open_until_its_provider_speaks() {
    let desk = Desk::new();
    for (ending, verdict, times) in
        [("--done", "duplicated", "refund 2 times."), ("--not-applied", "clear", "refund 1 time.")]
    {
        let earlier = give_up(&desk, verdict, "--not-applied");
        let latest = provider_key(&desk, &lose_refund(&desk.ledger, verdict));
        desk.idem(&["confirm", &earlier, "--done"]).exits(0);
        assert_verdict(&desk, verdict, "open", "refund 1 time.");
        desk.idem(&["confirm", &latest, ending]).exits(0);
        assert_verdict(&desk, verdict, verdict, times);
    }
}

#[test]
fn a_rewording_that_ran_after_its_hold_is_a_possible_duplicate() {
    let desk = Desk::new();
    charge(&desk.step("c1", "t1"), 4000, succeed);
    let retry = desk.ledger.turn("c1", "t1").unwrap();
    let step = retry.step();
    charge(&step, 4001, || panic!("it is held"));
    step.acknowledge();
    assert_verdict(&desk, "c1", "clear", "look up the customer");
    charge(&retry.step(), 4001, succeed);
    assert_verdict(&desk, "c1", "possible", "possible rewording");
}

#[test]
fn a_number_and_its_text_are_one_order() {
    let desk = Desk::new();
    refund(&desk.ledger, "1002");
    let as_number = idem::Key::business("refund", 1002).unwrap();
    desk.ledger.call(as_number).run_blocking(succeed).unwrap();
    assert_verdict(&desk, "1002", "possible", "refund 2 times.");
}
