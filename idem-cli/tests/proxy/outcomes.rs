//! Approval and undoing, through the proxy and the operator's subcommands.

use crate::support::*;

const CONFIG: &str = "server = 'shop'
[tools.book]\nkey = 'seat'
[tools.cancel]\nkey = 'seat'\nundoes = 'book'
[tools.repay]\nkey = 'order'\nignore = 'note'\napproval = true
[tools.import]\nkey = 'file'\nerrors = 'unknown'";

/// A proxy in front of a server that has each tool of `CONFIG`.
fn start(folder: &Folder, options: &[&str]) -> Session {
    let mut session = folder.unlisted(&[&["--config", "idem.toml"], options].concat());
    let tools = ["book", "cancel", "repay", "import"].map(|name| json!({ "name": name }));
    session.list(json!({ "tools": tools }));
    session
}

fn call(tool: &str, arguments: &Value) -> Value {
    request(1, "tools/call", json!({ "name": tool, "arguments": arguments }))
}

/// Returns the arguments that the server heard, and the result that the client did.
#[track_caller]
fn runs(session: &mut Session, tool: &str, arguments: &Value, result: Value) -> [Value; 2] {
    session.client.say(call(tool, arguments));
    let heard = session.server.expect("tools/call");
    session.server.answer(&heard, result);
    [heard["params"]["arguments"].clone(), session.client.hear()["result"].clone()]
}

/// Returns the result of a call that the server does not hear.
#[track_caller]
fn gets(session: &mut Session, tool: &str, arguments: &Value, outcome: &str) -> Value {
    session.client.say(call(tool, arguments));
    let result = session.client.hear()["result"].clone();
    assert_eq!(result["_meta"]["idem/outcome"], outcome, "{result}");
    assert_eq!(result["isError"] == true, outcome != "replayed", "{result}");
    session.is_quiet();
    result
}

/// Runs a subcommand on the record that `result` names.
#[track_caller]
fn decide(folder: &Folder, verb: &str, result: &Value, options: &[&str]) {
    let key = result["_meta"]["idem/record"].as_str().unwrap();
    let mut idem = folder.idem(&[verb, key, "--reason", "asked Ada", "--by", "bo"]);
    let output = idem.args(options).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn repayment(cents: u64, note: &str) -> Value {
    json!({ "order": "O7", "cents": cents, "note": note })
}

#[test]
fn an_approval_outlasts_the_proxy_and_is_for_one_amount() {
    let folder = Folder::configured(CONFIG);
    let mut session = start(&folder, &[]);
    let waiting = gets(&mut session, "repay", &repayment(400, "broken"), "awaiting_approval");
    assert!(waiting["content"].to_string().contains("a person's approval"), "{waiting}");
    session.end();
    decide(&folder, "approve", &waiting, &["--request", "1"]);

    let mut session = start(&folder, &[]);
    let larger = gets(&mut session, "repay", &repayment(4000, "broken"), "awaiting_approval");
    session.end();
    decide(&folder, "approve", &larger, &["--request", "2"]);

    let mut session = start(&folder, &[]);
    let reworded = repayment(4000, "to another account");
    assert_eq!(runs(&mut session, "repay", &reworded, text("re_1"))[0], repayment(4000, "broken"));
    gets(&mut session, "repay", &reworded, "replayed");
}

#[test]
fn a_denial_reaches_its_turn_with_the_reason() {
    let folder = Folder::configured(CONFIG);
    let mut session = start(&folder, &["--turn", "1"]);
    let waiting = gets(&mut session, "repay", &repayment(400, ""), "awaiting_approval");
    decide(&folder, "deny", &waiting, &["--request", "1"]);
    let denied = gets(&mut session, "repay", &repayment(400, ""), "rejected").to_string();
    assert!(denied.contains("asked Ada") && denied.contains("had no effect"), "{denied}");
}

#[test]
fn a_turn_books_cancels_and_books_and_its_rerun_sends_nothing() {
    let (folder, seat) = (Folder::configured(CONFIG), json!({ "seat": "4A" }));
    let story = [("book", "first"), ("cancel", "second"), ("book", "third")];
    let mut session = start(&folder, &["--turn", "1"]);
    for (tool, receipt) in story {
        runs(&mut session, tool, &seat, text(receipt));
    }
    session.end();
    let mut rerun = start(&folder, &["--turn", "1"]);
    for (tool, receipt) in story {
        assert_eq!(gets(&mut rerun, tool, &seat, "replayed")["content"][0]["text"], receipt);
    }
}

#[test]
fn with_no_turn_an_undone_key_takes_an_operator_or_a_pass() {
    let (folder, seat) = (Folder::configured(CONFIG), json!({ "seat": "4A" }));
    let mut session = start(&folder, &[]);
    runs(&mut session, "book", &seat, text("booked"));
    runs(&mut session, "cancel", &seat, text("cancelled"));
    let refused = gets(&mut session, "book", &seat, "undone");
    decide(&folder, "reopen", &refused, &[]);
    runs(&mut session, "book", &seat, text("booked again"));

    runs(&mut session, "cancel", &seat, text("cancelled again"));
    let pass = gets(&mut session, "book", &seat, "undone")["_meta"]["idem/pass"].take();
    let anew = json!({ "seat": "4A", "idem_pass": pass });
    assert_eq!(runs(&mut session, "book", &anew, text("booked once more"))[0], seat);
    runs(&mut session, "cancel", &seat, text("cancelled once more"));
    gets(&mut session, "book", &anew, "replayed");
}

#[test]
fn half_an_import_tells_the_model_its_remainder() {
    let folder = Folder::configured(CONFIG);
    let [whole, rest] =
        [json!([1, 2, 3]), json!([3])].map(|rows| json!({ "file": "f", "rows": rows }));
    let mut session = start(&folder, &[]);
    let [_, lost] = runs(&mut session, "import", &whole, json!({ "isError": true }));
    decide(
        &folder,
        "resolve",
        &lost,
        &["--partly", "--result", "2", "--remainder", r#"{"rows":[3]}"#],
    );
    let notice = gets(&mut session, "import", &whole, "partly")["content"][0]["text"].clone();
    assert!(notice.as_str().unwrap().ends_with(r#"{"rows":[3]}"#), "{notice}");
    runs(&mut session, "import", &rest, text("imported"));
    gets(&mut session, "import", &rest, "replayed");
}

#[test]
fn a_bad_undoes_is_named_before_the_server_starts() {
    let folder = Folder::configured("[tools.cancel]\nkey = 'seat'\nundoes = 'bok'");
    for subcommand in ["check", "mcp"] {
        let mut idem =
            folder.idem(&[subcommand, "--config", "idem.toml", "--", "touch", "started"]);
        let output = idem.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains("line 3") && said.contains(r#""bok", which has no entry"#), "{said}");
        assert_eq!((output.status.code(), folder.path("started").exists()), (Some(2), false));
    }
}
