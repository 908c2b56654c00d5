//! `idem check`

use crate::support::*;

/// The exit code, and all that was printed.
fn check(folder: &Folder, options: &[&str]) -> (Option<i32>, String) {
    let Session { mut program, client, mut server } =
        folder.bridge(folder.idem(&["check"]).args(options), BRIDGE);
    let hello = server.expect("initialize");
    server.answer(&hello, json!({ "protocolVersion": "2025-06-18" }));
    server.expect("notifications/initialized");
    let listing = server.expect("tools/list");
    server.answer(&listing, tools());
    server.hang_up();
    (program.exit_code(), client.rest().join("\n") + &program.log())
}

#[test]
fn a_write_without_an_entry_fails_until_init_writes_one() {
    let folder = Folder::new();
    let (code, said) = check(&folder, &[]);
    assert_eq!(code, Some(1));
    assert!(said.contains("balance") && said.contains("`charge`"), "{said}");
    assert_eq!(check(&folder, &["--init"]).0, Some(0));
    assert_eq!(check(&folder, &["--config", "idem.toml"]).0, Some(0));
    assert!(!folder.path("ledger.db").exists());
}

#[test]
fn an_entry_without_a_tool_or_with_a_mistyped_field_fails() {
    for (toml, named) in [
        ("[tools.charge]\n[tools.refund]", "refund"),
        ("[tools.charge]\nkey = [\"cnets\"]", "cnets"),
    ] {
        let (code, said) = check(&Folder::configured(toml), &["--config", "idem.toml"]);
        assert_eq!(code, Some(1), "{said}");
        assert!(said.contains(named), "{said}");
    }
}

#[test]
fn init_never_overwrites() {
    let folder = Folder::configured("# mine");
    assert_eq!(check(&folder, &["--init"]).0, Some(4));
    assert_eq!(std::fs::read_to_string(folder.path("idem.toml")).unwrap(), "# mine");
}

#[test]
fn a_server_without_a_handshake_is_asked_statelessly() {
    let folder = Folder::configured("[tools.charge]");
    let mut session =
        folder.bridge(&mut folder.idem(&["check", "--json", "--config", "idem.toml"]), BRIDGE);
    let id = session.server.expect("initialize")["id"].clone();
    session.server.say(json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601 } }));
    let listing = session.server.expect("tools/list");
    assert_eq!(listing["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"], "2026-07-28");
    session.server.answer(&listing, tools());
    assert_eq!(session.client.hear()["tools"][1]["name"], "charge");
    assert_eq!(session.program.exit_code(), Some(0));
}
