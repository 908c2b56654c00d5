use idem::Error;

use crate::support::*;

/// What a retry gets. `None` means that it ran.
fn retry(desk: &Desk, order: &str) -> Result<Option<u128>, Error> {
    desk.ledger.call(refund_key(order)).run_blocking(|| Ok(None)).map(|returned| returned.value)
}

fn resolve(desk: &Desk, key: &str, args: &[&str]) -> Ran {
    desk.idem(&[&["resolve", key, "--reason", "asked the bank"], args].concat())
}

#[test]
fn retries_get_what_the_operator_was_told_they_would() {
    let desk = Desk::new();
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|order| lose_refund(&desk.ledger, order));

    resolve(&desk, &a, &["--done", "--result", "7"]).exits(0).prints("get the stored result");
    assert_eq!(retry(&desk, "a").unwrap(), Some(7));
    resolve(&desk, &b, &["--done"]).exits(0).prints("`ResultUnavailable`");
    assert!(matches!(retry(&desk, "b"), Err(Error::ResultUnavailable(_))));
    resolve(&desk, &c, &["--failed"]).exits(0).prints("`Failed`");
    assert!(matches!(retry(&desk, "c"), Err(Error::Failed(_))));
    resolve(&desk, &d, &["--not-applied"]).exits(0).prints("next retry runs");
    assert_eq!(retry(&desk, "d").unwrap(), None);
}

#[test]
fn the_history_says_who_resolved_it_and_why() {
    let desk = Desk::new();
    let user = whoami::username().unwrap();
    for (by, args) in [("on-call", &["--done", "--by", "on-call"][..]), (&user, &["--done"])] {
        let key = lose_refund(&desk.ledger, by);
        resolve(&desk, &key, args).exits(0);
        let entry = &desk.json(&["show", &key])["history"][2];
        assert_eq!([&entry["by"], &entry["detail"]], [by, "asked the bank"]);
    }
}

#[test]
fn a_wide_integer_arrives_exactly_from_an_argument_a_file_or_a_pipe() {
    let desk = Desk::new();
    let wide = u128::MAX.to_string();
    let from_windows = format!("\u{feff}{wide}\r\n");
    std::fs::write(desk.path("result.json"), &from_windows).unwrap();
    for (source, input) in [(&*wide, ""), ("@result.json", ""), ("-", &from_windows)] {
        let key = lose_refund(&desk.ledger, source);
        let args = ["resolve", &key, "--done", "--reason", "seen", "--result", source, "--json"];
        let ran = run(&mut desk.command(&args), input.as_bytes());
        ran.exits(0).prints(&format!(r#""result":{wide},"#));
        assert_eq!(retry(&desk, source).unwrap(), Some(u128::MAX));
    }
}

#[test]
fn a_result_on_several_lines_is_printed_on_one() {
    let desk = Desk::new();
    let key = lose_refund(&desk.ledger, "a");
    resolve(&desk, &key, &["--done", "--result", "{\r\n\t\"id\":\"a\\nb\"\r\n}"]).exits(0);
    desk.idem(&["show", &key, "--json"]).prints(r#""result":{"id":"a\nb"}"#);
    desk.idem(&["show", &key]).prints(r#"{"id":"a\nb"}"#);
}

#[test]
fn a_bad_request_changes_nothing() {
    let desk = Desk::new();
    let key = lose_refund(&desk.ledger, "a");
    std::fs::write(desk.path("huge.json"), vec![b'1'; (16 << 20) + 1]).unwrap();
    resolve(&desk, &key, &[]).exits(2);
    resolve(&desk, &key, &["--done", "--failed"]).exits(2);
    resolve(&desk, &key, &["--failed", "--result", "1"]).exits(2);
    resolve(&desk, &key, &["--done", "--result", "sent"]).exits(2).remarks("needs its quotes");
    resolve(&desk, &key, &["--done", "--result", r#"{"a":1,"a":2}"#]).exits(2);
    resolve(&desk, &key, &["--done", "--result", "@absent.json"]).exits(2).remarks("absent.json");
    resolve(&desk, &key, &["--done", "--result", "@huge.json"]).exits(2).remarks("limit");
    resolve(&desk, &key[..3], &["--done"]).exits(2).remarks("4 digits");
    desk.idem(&["resolve", &key, "--done", "--reason", " "]).exits(2).remarks("blank");
    assert_eq!(desk.listed(&["--state", "unknown"]), ["a"]);
}

#[test]
fn a_live_call_and_a_settled_one_are_refused() {
    let desk = Desk::new();
    let key = desk.ledger.key_id(&refund_key("a")).unwrap().to_string();
    let running = desk.ledger.call(refund_key("a")).run_blocking(|| {
        resolve(&desk, &key, &["--not-applied"]).exits(4).remarks("a live worker");
        succeed()
    });
    running.unwrap();
    resolve(&desk, &key, &["--not-applied"]).exits(4).remarks("already settled");
}

#[test]
fn a_call_that_ran_again_since_it_was_shown_is_refused() {
    let desk = Desk::new();
    let key = lose_refund(&desk.ledger, "a");
    desk.idem(&["show", &key]).prints("--if-runs 1");
    let shown = desk.json(&["show", &key]);
    resolve(&desk, &key, &["--not-applied"]).exits(0);
    lose_refund(&desk.ledger, "a");

    resolve(&desk, &key, &["--not-applied", "--if-runs", "1"]).exits(4).remarks("run 2 times");
    let outdated = shown["record"]["provider_key"].as_str().unwrap();
    resolve(&desk, outdated, &["--not-applied"]).exits(4).remarks("has run again");
    resolve(&desk, &key, &["--not-applied", "--if-runs", "2"]).exits(0);
}
