use idem::agent::Tool;
use serde_json::{Value, json};

use crate::support::*;

/// OpenAI Chat Completions, OpenAI Responses, Anthropic and MCP.
const SHAPES: [fn(&str, Value) -> Value; 4] = [
    |name, schema| json!({"type": "function", "function": {"name": name, "parameters": schema}}),
    |name, schema| json!({"type": "function", "name": name, "parameters": schema}),
    |name, schema| json!({"name": name, "input_schema": schema}),
    |name, schema| json!({"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": true}}),
];

#[test]
fn each_undeclared_tool_is_named_in_every_shape() {
    let toolbox = Agent::with(Bank::default().tool()).toolbox;
    for shape in SHAPES {
        let list = ["wire", "charge", "delete"].map(|name| shape(name, json!({})));
        toolbox.check(&list[1..2]).unwrap();
        for definitions in [json!(list), json!({"tools": list}), json!({"result": {"tools": list}})]
        {
            let error = toolbox.check(definitions).unwrap_err();
            assert_eq!(error.undeclared, ["wire", "delete"]);
            assert!(error.to_string().contains("`wire` has no contract"), "{error}");
        }
    }
}

#[test]
fn a_misspelt_role_is_caught_in_every_shape() {
    let tool = Tool::write("pay", async |_: Value| anyhow::Ok(())).secret("crad");
    let toolbox = Agent::with(tool).toolbox;
    for shape in SHAPES {
        let error = toolbox.check([shape("pay", json!({"properties": {"card": {}}}))]).unwrap_err();
        assert!(error.to_string().contains("`crad`"), "{error}");
    }
}

#[test]
fn only_a_providers_own_search_needs_no_contract() {
    let error = Agent::with(Bank::default().tool()).toolbox.check(json!([
        {"type": "web_search_20250305", "name": "web_search"},
        {"type": "bash_20250124", "name": "bash"},
        {"type": "mcp", "server_label": "shop"},
        {"type": "function", "name": "web_search_and_buy"},
        {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "merge"}]},
    ]));
    assert_eq!(error.unwrap_err().undeclared, ["bash", "mcp", "web_search_and_buy", "crm.merge"]);
}

#[test]
fn what_cannot_be_read_does_not_pass() {
    let toolbox = Agent::with(Bank::default().tool()).toolbox;
    for unreadable in [json!(null), json!("charge"), json!([7]), json!([{"type": "function"}])] {
        assert_eq!(toolbox.check(&unreadable).unwrap_err().problems.len(), 1, "{unreadable}");
    }
}

#[test]
fn a_secret_role_that_no_schema_has_confirmed_must_name_an_argument_of_the_call() {
    let tool = Tool::write("pay", async |_: Value| anyhow::Ok(())).secret("card");
    let Agent { toolbox, ledger, .. } = Agent::with(tool);
    let pay = || {
        let step = ledger.turn("chat", "1").unwrap().step();
        let call = idem::agent::ToolCall::new("1", "pay", json!({"crad": "4242"}));
        toolbox.dispatch_blocking(&step, &[call]).remove(0)
    };
    assert!(pay().error.is_some_and(|error| error.contains("`card` has a role")));
    toolbox.check([SHAPES[0]("pay", json!({"properties": {"card": {}}}))]).unwrap();
    assert!(!pay().is_error());
}
