//! No write runs unguarded by mistake.

use std::sync::Arc;

use idem_rig::Tools;
use rig_agent::test_utils::{MockAddTool, MockCompletionModel};
use serde_json::json;

use crate::support::*;

#[test]
fn a_wrong_declaration_is_named() {
    type Declare = fn(Tools) -> Tools;
    let cases: [(Declare, &str); 4] = [
        (|tools| tools, "`charge` is not declared"),
        (|tools| tools.read("charge").read("refund"), "`refund` is declared, but"),
        (|tools| tools.read("charge").idempotent("charge"), "`charge` is declared twice"),
        (|tools| tools.write("charge", |tool| tool.secret("meno")), "`meno`"),
    ];
    let agent = agent(MockCompletionModel::text("Hello"), Charge::new(Arc::default()));
    for (declare, expected) in cases {
        let error = declare(Tools::new(&idem::open("memory:").unwrap())).guard(&agent).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn an_agent_is_guarded_once() {
    let shop = Shop::new([]);
    let again = Tools::new(&shop.ledger).write("charge", |tool| tool).guard(&shop.agent);
    assert!(again.unwrap_err().to_string().contains("guarded already"));
}

#[tokio::test]
async fn a_read_bypasses_the_ledger() {
    let script = [asks("add", json!({"x": 1, "y": 2})), done()];
    let model = MockCompletionModel::from_turns(script);
    let shop = Shop::build(model, |_| MockAddTool, |tools| tools.read("add"));
    shop.run().await.unwrap();
    assert_eq!(shop.told(), ["3"]);
    assert!(shop.records().await.is_empty());
}

#[tokio::test]
async fn a_run_without_a_turn_cannot_write() {
    let shop = Shop::new([charge("ada"), done()]);
    let error = shop.agent.prompt("Take the payment").await.unwrap_err().to_string();
    assert!(error.contains("guard.turn"), "{error}");
    assert!(shop.bank.customers().is_empty());
}

#[tokio::test]
async fn a_tool_added_later_does_not_run() {
    let model = MockCompletionModel::from_turns([charge("ada"), done()]);
    let shop = Shop::build(model, |_| MockAddTool, |tools| tools.read("add"));
    shop.agent.tool_server_handle().add_tool(Charge::new(Arc::clone(&shop.bank)));
    let error = shop.run().await.unwrap_err().to_string();
    assert!(error.contains("`charge` is not declared"), "{error}");
    assert!(shop.bank.customers().is_empty());
}

#[tokio::test]
async fn a_write_replaced_later_does_not_run() {
    let shop = Shop::new([charge("ada"), done()]);
    shop.agent.tool_server_handle().add_tool(Charge::new(Arc::clone(&shop.bank)));
    let error = shop.run().await.unwrap_err().to_string();
    assert!(error.contains("was replaced"), "{error}");
    assert!(shop.bank.customers().is_empty());
}

#[tokio::test]
async fn the_hook_of_another_agent_guards_nothing_and_says_so() {
    let shop = Shop::new([charge("ada"), done()]);
    let unguarded = agent(shop.model.clone(), Charge::new(Arc::clone(&shop.bank)));
    let error = unguarded.prompt("Pay").add_hook(shop.hook()).await.unwrap_err().to_string();
    assert!(error.contains("another agent's"), "{error}");
    assert!(shop.bank.customers().is_empty());
}
