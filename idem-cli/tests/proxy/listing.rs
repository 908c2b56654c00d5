//! What the proxy adds to the server's list of tools.

use crate::support::*;

#[test]
fn a_write_gains_an_optional_pass_and_all_else_keeps_its_text() {
    let folder = Folder::new();
    let mut session = folder.unlisted(&[]);
    session.client.say(request(0, "tools/list", json!({})));
    session.server.expect("tools/list");
    let read = r#"{"name":"z", "annotations":{"readOnlyHint":true},"inputSchema":{}}"#;
    let write =
        r#"{"name":"y","inputSchema":{"required":["b"],"properties":{"b":{"const":1.50},"a":{}"#;
    session.server.say(format!(
        r#"{{"jsonrpc":"2.0","id":0,"result":{{"tools":[{read},{write}}}}}}}],"nextCursor":"2"}}}}"#
    ));
    let line = session.client.hear_line();
    assert!(
        line.contains(&format!(r#"[{read},{write},"idem_pass":{{"#))
            && line.ends_with(r#""nextCursor":"2"}}"#),
        "{line}"
    );
}

#[test]
fn a_strict_schema_stays_strict() {
    let schema = json!({ "properties": { "cents": {} }, "required": ["cents"], "additionalProperties": false });
    let folder = Folder::new();
    let listed = folder
        .unlisted(&[])
        .list(json!({ "tools": [{ "name": "charge", "inputSchema": schema }] }));
    let schema = &listed["tools"][0]["inputSchema"];
    assert_eq!(schema["required"], json!(["cents", "idem_pass"]));
    assert_eq!(schema["properties"]["idem_pass"]["type"], json!(["string", "null"]));
}

#[test]
fn a_tool_that_can_get_no_pass_lists_none() {
    for config in
        ["repeats = 'run'", "tools.charge.key = 'cents'", "tools.charge.once = 'conversation'"]
    {
        let folder = Folder::configured(config);
        assert_eq!(folder.unlisted(&["--config", "idem.toml"]).list(tools()), tools(), "{config}");
    }
}
