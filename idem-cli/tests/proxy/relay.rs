//! What passes untouched, what is refused, and how tools are told apart.

use crate::support::*;

#[test]
fn all_but_a_write_passes_byte_for_byte() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    for line in [
        r#"{ "id":1.0, "jsonrpc":"2.0","method":"tools/call","params":{"name":"balance"},"x":1e400}"#,
        r#"{"jsonrpc":"2.0","id":123456789012345678901234567890,"method":"n\u0065w/thing"}"#,
        r#"{"jsonrpc":"2.0","id":"s1","result":{"roots":[ ]}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#,
        "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\r",
    ] {
        session.client.say(line);
        assert_eq!(session.server.hear_line(), line);
        session.server.say(line);
        assert_eq!(session.client.hear_line(), line);
    }
    assert_eq!(folder.states(), [""; 0]);
}

#[test]
fn a_write_reaches_the_server_with_only_its_id_changed() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    let params =
        r#"{"name":"charge","arguments":{"z":1.50,"cents":12345678901234567890123},"y":2}"#;
    session.client.say(format!(
        r#"{{"jsonrpc":"2.0","id":"a","method":"tools\/c\u0061ll","params":{params},"x":1}}"#
    ));
    let heard = session.server.hear_line();
    assert!(heard.ends_with(&format!(r#""params":{params},"x":1}}"#)), "{heard}");
    assert_eq!(folder.states(), ["pending"]);
}

#[test]
fn no_trick_of_syntax_slips_a_write_past_the_guard() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    let call = |members: &str| format!(r#"{{"jsonrpc":"2.0",{members}}}"#);
    let params = r#""params":{"name":"charge"}"#;
    let named = |names| call(&format!(r#""id":1,"method":"tools/call","params":{{{names}}}"#));
    for (line, code) in [
        ("{ not JSON".to_owned(), -32700),
        (format!("{}{}", balance(1), charge(2)), -32700),
        (json!([charge(1)]).to_string(), -32600),
        (call(&format!(r#""method":"tools/call",{params}"#)), -32600),
        (call(&format!(r#""id":null,"method":"tools/call",{params}"#)), -32600),
        (call(&format!(r#""id":1,"method":["tools/call"],{params}"#)), -32600),
        (call(&format!(r#""id":1,"method":"ping","m\u0065thod":"tools/call",{params}"#)), -32600),
        (call(&format!(r#""id":1,"result":1,"Method":"tools/call",{params}"#)), -32600),
        (call(&format!("\"method\":\"ping\",\"x\":\r{}\r", charge(1))), -32600),
        (named(r#""name":"balance","name":"charge""#), -32602),
        (named(r#""name":"balance","NAME":"charge""#), -32602),
        (named(r#""name":"charge","arguments":{},"argumentſ":{"cents":1}"#), -32602),
        (named(r#""name":["charge"]"#), -32602),
    ] {
        session.client.say(&line);
        assert_eq!(session.client.hear()["error"]["code"], code, "{line}");
        session.is_quiet();
    }
}

#[test]
fn an_oversized_message_fails_its_own_request_and_no_other() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    let huge = format!(r#"{{"id":9,"text":"\"}}{}"}}"#, "x".repeat(32 << 20));
    session.client.say(format!(r#"{{"method":"ping","params":{huge},"jsonrpc":"2.0","id":1}}"#));
    let refusal = session.client.hear();
    assert_failure(&refusal, 1);
    assert!(refusal.to_string().contains("32 MiB"));

    let id = session.start_charge(2)["id"].clone();
    session.server.say(format!(r#"{{"result":{huge},"jsonrpc":"2.0","id":{id}}}"#));
    assert_failure(&session.client.hear(), 2);
    session.charge_is_in_doubt(3);
}

#[test]
fn a_servers_stray_output_goes_to_standard_error() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    session.server.say("listening \u{1b}[31m");
    session.server.say(json!({ "level": "info", "method": "GET" }));
    session.is_quiet();
    let log = session.end();
    assert!(log.contains(r"listening \u001b[31m") && log.contains("GET"), "{log}");
}

#[test]
fn a_call_that_comes_first_makes_the_proxy_page_through_the_tools() {
    let folder = Folder::new();
    let mut session = folder.unlisted(&[]);
    let mut read = balance(1);
    read["params"]["_meta"] = stateless_meta();
    read["params"]["_meta"]["progressToken"] = json!(1);
    session.client.say(&read);
    let first = session.server.expect("tools/list");
    session.server.answer(&first, json!({ "tools": [], "nextCursor": "page 2" }));
    let second = session.server.expect("tools/list");
    assert_eq!(second["params"], json!({ "cursor": "page 2", "_meta": stateless_meta() }));
    session.server.answer(&second, tools());
    assert_eq!(session.server.hear(), read);
    session.is_quiet();
}

#[test]
fn a_read_that_becomes_a_write_is_guarded_from_then_on() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    // This list was made before the change, and arrives after it.
    session.client.say(request(1, "tools/list", json!({})));
    let stale = session.server.expect("tools/list");
    session.server.say(notification("tools/list_changed", json!({})));
    session.server.answer(&stale, tools());
    session.client.expect("notifications/tools/list_changed");
    session.client.hear();

    session.client.say(balance(2));
    let listing = session.server.expect("tools/list");
    session.server.answer(&listing, json!({ "tools": [{ "name": "balance" }] }));
    session.server.expect("tools/call");
    assert_eq!(folder.states(), ["pending"]);
}

#[test]
fn a_tool_that_cannot_be_classified_is_a_write() {
    let folder = Folder::new();
    let mut session = folder.unlisted(&[]);
    session.client.say(balance(1));
    let id = session.server.expect("tools/list")["id"].clone();
    session.server.say(json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32603 } }));
    session.server.expect("tools/call");
    assert_eq!(folder.states(), ["pending"]);
}

#[test]
fn a_read_overtakes_a_running_write_even_under_the_same_id() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    session.start_charge(1);
    session.passes(balance(1), text("12"));
    assert_eq!(folder.states(), ["pending"]);
}
