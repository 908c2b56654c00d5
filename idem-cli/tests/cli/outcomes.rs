//! What follows a call's first outcome: approval, reopening, webhooks, rejections and remainders.

use std::cell::RefCell;

use idem::{Error, Key};
use serde_json::{Value, json};

use crate::support::*;

/// A ledger, and the provider that notes each run.
struct Shop {
    desk: Desk,
    runs: RefCell<Vec<String>>,
}

impl Shop {
    fn new() -> Self {
        Self { desk: Desk::new(), runs: RefCell::default() }
    }

    /// The key of the record that answered, or idem's refusal.
    fn call(&self, tool: &str, arguments: Value) -> Result<String, Error> {
        let call = self.desk.ledger.call(Self::key(tool, &arguments)).approval(tool == "repay");
        let call = if tool == "cancel" { call.undoes("book") } else { call };
        let returned = call.run_blocking(|| {
            self.runs.borrow_mut().push(format!("{tool} {arguments}"));
            Ok::<_, Error>(7)
        })?;
        Ok(returned.receipt.record.unwrap().key().to_string())
    }

    fn key(tool: &str, arguments: &Value) -> Key {
        Key::business(tool, "O7").unwrap().with_args(arguments).unwrap()
    }

    /// A run in turn 1 whose reply is lost. Returns its provider key.
    fn lose(&self, tool: &str, arguments: Value) -> String {
        let mut sent = String::new();
        let lost = self.in_turn("1", || {
            self.desk.ledger.call(Self::key(tool, &arguments)).run_blocking(|| {
                self.runs.borrow_mut().push(format!("{tool} {arguments}"));
                sent = idem::current()?.provider_key();
                time_out()
            })
        });
        assert_eq!(lost.unwrap_err(), "timed out");
        sent
    }

    fn in_turn<T>(&self, turn: &str, calls: impl FnOnce() -> T) -> T {
        self.desk.step("chat", turn).scope_blocking(calls)
    }

    fn ask(&self, cents: u64) -> String {
        match self.in_turn("1", || self.call("repay", json!({"cents": cents}))) {
            Err(Error::AwaitingApproval(record)) => record.key().to_string(),
            other => panic!("expected a wait for approval, got {other:?}"),
        }
    }

    fn decide(&self, args: &[&str]) -> Ran {
        self.desk.idem(&[args, &["--reason", "checked", "--by", "ada"]].concat())
    }
}

#[test]
fn an_approval_counts_only_for_the_arguments_that_were_shown() {
    let shop = Shop::new();
    let key = shop.ask(400);
    assert_eq!(shop.desk.listed(&["--state", "awaiting-approval"]), ["O7"]);
    shop.desk.idem(&["show", &key]).prints(&format!("idem approve {key:.12} --request 1"));
    shop.decide(&["approve", &key]).exits(2).remarks("--request");
    shop.decide(&["resolve", &key, "--done"]).exits(4).remarks("idem approve");

    shop.ask(4000);
    for verb in ["approve", "deny"] {
        shop.decide(&[verb, &key, "--request", "1"]).exits(4).remarks("other arguments");
    }
    shop.ask(4000);
    let approved = shop.decide(&["approve", &key, "--request", "2", "--json"]).exits(0).json();
    assert_eq!(approved["record"]["approved"], true);
    shop.decide(&["deny", &key, "--request", "2"]).exits(4).remarks("not waiting");
    shop.desk.idem(&["list"]).prints("not_applied (approved)");
    for _retry in 0..2 {
        shop.in_turn("2", || shop.call("repay", json!({"cents": 4000}))).unwrap();
    }
    assert_eq!(shop.runs.take(), [r#"repay {"cents":4000}"#]);
    shop.desk.idem(&["trace", "chat"]).prints("approval requested").prints("operator ada");
}

#[test]
fn a_denied_call_is_rejected_with_the_reason() {
    let shop = Shop::new();
    shop.decide(&["deny", &shop.ask(400), "--request", "1"]).exits(0).prints("Denied repay");
    let retry = shop.in_turn("1", || shop.call("repay", json!({"cents": 400})));
    assert!(
        matches!(&retry, Err(error @ Error::Rejected(_)) if error.to_string().contains("checked"))
    );
    assert!(shop.runs.take().is_empty());
}

#[test]
fn a_refused_address_is_corrected_and_its_key_then_shows_the_round_that_stands() {
    let shop = Shop::new();
    let (wrong, right) = (json!({"to": "Mian St"}), json!({"to": "Main St"}));
    let sent = shop.lose("ship", wrong.clone());
    shop.decide(&["resolve", &sent, "--rejected"]).exits(0).prints("any other call runs");
    let corrected = shop.in_turn("2", || shop.call("ship", right)).unwrap();
    assert!(matches!(shop.in_turn("1", || shop.call("ship", wrong)), Err(Error::Rejected(_))));
    assert_eq!(shop.runs.take().len(), 2);

    assert_eq!(shop.desk.listed(&["--state", "rejected"]), ["O7"]);
    assert_eq!(shop.desk.json(&["show", &sent])["latest_round"], corrected);
    for value in ["O7", r#""O7""#] {
        let shown = shop.desk.json(&["show", "--tool", "ship", "--business-key", value]);
        assert_eq!(
            (&shown["record"]["key"], &shown["latest_round"]),
            (&json!(corrected), &Value::Null)
        );
    }
    shop.desk.idem(&["show", "--tool", "ship", "--business-key", "O8"]).exits(3).remarks("O8");
    shop.desk.idem(&["show", "--tool", "ship"]).exits(2);
    shop.desk.idem(&["show"]).exits(2);
}

#[test]
fn an_undone_key_is_reopened_once_and_its_story_is_told() {
    let shop = Shop::new();
    let booked = shop.in_turn("1", || shop.call("book", json!({}))).unwrap();
    let cancelled = shop.in_turn("2", || shop.call("cancel", json!({}))).unwrap();
    assert!(matches!(shop.call("book", json!({})), Err(Error::Undone(_))));
    shop.desk.idem(&["show", &cancelled]).prints("Undoes").prints(&booked[..12]);
    shop.desk.idem(&["trace", "chat"]).prints("[undone]").prints(&format!("[undoes {booked:.12}]"));

    shop.decide(&["reopen", &booked]).exits(0).prints("new round");
    let rebooked = shop.call("book", json!({})).unwrap();
    shop.decide(&["reopen", &booked]).exits(4).remarks("later round");
    shop.call("book", json!({})).unwrap();
    assert_eq!(shop.runs.take(), ["book {}", "cancel {}", "book {}"]);
    shop.desk.idem(&["show", &booked]).prints("done (undone, reopened)").prints(&rebooked[..12]);
    shop.desk.idem(&["list"]).prints("done (round 1)");

    let step_keyed = charge(&shop.desk.step("chat", "3"), 5, succeed);
    shop.decide(&["reopen", &step_keyed]).exits(4).remarks("only a business key");
}

#[test]
fn half_an_import_is_resolved_and_only_its_remainder_runs() {
    let shop = Shop::new();
    let sent = shop.lose("import", json!({"rows": [1, 2, 3]}));
    let resolve = |args: &[&str]| shop.decide(&[&["resolve", &sent], args].concat());
    let partly = |left| resolve(&["--partly", "--result", "[1,2]", "--remainder", left]);
    resolve(&["--partly", "--result", "[1,2]"]).exits(2);
    resolve(&["--done", "--result", "1", "--remainder", "{}"]).exits(2);
    partly("rows 3").exits(2).remarks("write an object");
    partly(r#"{"row":[3]}"#).exits(2).remarks("`row`");
    partly(r#"{"rows":[3]}"#).exits(0).prints("remainder runs");

    shop.desk.idem(&["show", &sent]).prints("Done so far").prints(r#"{"rows":[3]}"#);
    shop.desk.idem(&["trace", "chat"]).prints(r#"[remainder {"rows":[3]}]"#);
    assert_eq!(shop.desk.listed(&["--state", "partly"]), ["O7"]);
    for _retry in 0..2 {
        assert!(matches!(shop.call("import", json!({"rows": [1, 2, 3]})), Err(Error::Partly(_))));
        shop.call("import", json!({"rows": [3]})).unwrap();
    }
    assert_eq!(shop.runs.take(), [r#"import {"rows":[1,2,3]}"#, r#"import {"rows":[3]}"#]);
}

#[test]
fn a_providers_word_may_be_given_twice_and_is_not_overturned() {
    let shop = Shop::new();
    let sent = shop.lose("payout", json!({}));
    let confirm = |key: &str, args: &[&str]| shop.desk.idem(&[&["confirm", key], args].concat());
    confirm("7d444840-9dc0-41d1-b245-5ffdce74fad2", &["--done"]).exits(3);
    confirm(&sent[..8], &["--done"]).exits(2).remarks("36 characters");
    for _delivery in 0..2 {
        assert_eq!(confirm(&sent, &["--done", "--result", "7"]).exits(0).prints("as done").err, "");
    }
    confirm(&sent, &["--rejected"]).exits(4).remarks("already done");
    shop.call("payout", json!({})).unwrap();
    assert_eq!(shop.runs.take().len(), 1);
}

#[test]
fn a_providers_word_on_a_run_that_was_given_up_raises_the_alarm() {
    let shop = Shop::new();
    let sent = shop.lose("payout", json!({}));
    shop.decide(&["resolve", &sent, "--not-applied"]).exits(0);
    shop.call("payout", json!({})).unwrap();
    shop.desk.idem(&["confirm", &sent, "--failed"]).exits(4).remarks("has run again");
    shop.desk.idem(&["confirm", &sent, "--done"]).exits(0).remarks("succeeded twice");
}

#[test]
fn a_refusal_of_a_running_call_waits_for_its_end() {
    let shop = Shop::new();
    let lost = shop.desk.ledger.call(refund_key("a")).run_blocking(|| {
        let sent = idem::current()?.provider_key();
        shop.desk.idem(&["confirm", &sent, "--rejected"]).exits(0).prints("ends in doubt");
        time_out()
    });
    lost.unwrap_err();
    assert_eq!(shop.desk.listed(&["--state", "rejected"]), ["a"]);
}
