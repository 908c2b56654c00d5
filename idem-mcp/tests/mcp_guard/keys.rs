//! Stored records are found by these keys and names, so no release may change one. The keys are those
//! that `tests/keys/reference.py` computes.

use idem_mcp::guard::Server;
use serde_json::json;

use crate::support::Host;

#[tokio::test]
async fn a_key_is_made_of_the_server_the_tool_and_the_request() {
    for (options, meta, key) in [
        ("", json!({}), "802fd58797bac351d06319b6139e65851718a389a93b919cff6337ae8b1e7e17"),
        (
            "ignore = 'cents'",
            json!({}),
            "257bad49856a083200642e71ff406ce38f4d54da68dd1c14cbf3a0c5881f3fc6",
        ),
        (
            "",
            json!({"threadId": 7}),
            "262eb6c8ffa0c03c8ac9c8a56b72785293144db81283d2b52db1e6d7b94b51dd",
        ),
        (
            "",
            json!({"threadId": "c", "vscode.conversationId": "b"}),
            "b9ce947bfa38ebfbe88a068145414cea46ae6732c28e7647c6ff66f1872e709b",
        ),
        (
            "",
            json!({"vscode.conversationId": "b", "idem/conversation": "a"}),
            "5bfd4c855f83b99b4030317ee354302ef3fc06d6f186f9b2d63fcf9eac8d982a",
        ),
        (
            "",
            json!({"idem/key": "k1"}),
            "39fd6141fe4b8b76eaf7283d8e72068c8c8de0ae12b04ade8c47f2499f2b0f10",
        ),
        (
            "key = 'order'",
            json!({}),
            "9841b2712e1cf1a0a9ac66780800800780f037f225352a7e1a52f8eaa2841f84",
        ),
        (
            "key = ['order', 'cents']",
            json!({}),
            "2315da7e0859a6aebd62037dd2c44fe80f7d3b8107db9687c1a618b742d9f7f0",
        ),
        (
            "once = 'turn'",
            json!({}),
            "24726f060c6da303225f29a0fe85f7b1dd4d3e72efd5db0bc8668902222746f1",
        ),
        (
            "once = 'conversation'",
            json!({}),
            "5fe1615bf3b7ed246a36afeb5d873cde3e660d45de4300f828b00b4a4678e6c7",
        ),
    ] {
        let host = Host::new(options, Some("task-7")).with_meta(meta);
        host.call(r#"{"order": "A", "cents": 4e3}"#).await;
        let records = host.ledger.records(idem::Query::default()).await.unwrap().items;
        assert_eq!(records[0].key().to_string(), key, "{options}");
    }
}

#[test]
fn a_servers_name_is_made_of_its_command_line_or_its_url() {
    for (server, name) in [
        (Server::from_command(&["/usr/bin/npx", "-y", "bank"]), "npx-5dca8df831a9"),
        (Server::from_command(&["my bank"]), "server-7dde6083468a"),
        (Server::from_url("https://Bank.example:443/mcp"), "bank.example-c88eebe784df"),
    ] {
        assert_eq!(server.as_str(), name);
    }
}
