//! What a call leaves in the ledger. Later releases, on later versions of rig, must find and replay it.

use idem::{Query, Resolution};
use idem_rig::Write;
use rig_agent::tool::ToolExecutionError;
use serde_json::json;

use crate::support::*;

/// The keys are those that `tests/keys/reference.py` computes.
#[tokio::test]
async fn a_key_is_made_of_the_tools_name_and_its_json() {
    type Contract = fn(Write) -> Write;
    let cases: [(Contract, &str); 3] = [
        (|tool| tool, "844c0867a089d7c31aa441a163310b474da358db9113b9c401bc6e5ac5980319"),
        (
            |tool| tool.ignore("memo"),
            "c1ba75cb1f88d793e21cb7a352ff7e64227165e6ad8983193b367cdd96079227",
        ),
        (
            |tool| tool.key("customer"),
            "e537f2a7357b97de3f061023727e7edc8e4954b97cf171e28b087a0632736fa7",
        ),
    ];
    for (contract, key) in cases {
        let script = [asks("charge", json!({"memo": "rent", "customer": "ada"})), done()];
        let shop = Shop::with_contract(script, contract);
        shop.run().await.unwrap();
        let records = shop.ledger.records(Query::default()).await.unwrap().items;
        assert_eq!(records[0].key().to_string(), key);
    }
}

#[tokio::test]
async fn stored_content_blocks_replay_and_so_does_an_operators_json() {
    for (stored, shown) in [
        (json!([{"type": "text", "text": "ch_9"}]), "ch_9"),
        (json!([{"type": "json", "value": {"id": 9}}]), r#"{"id":9}"#),
        (json!({"id": 9}), r#"{"id":9}"#),
    ] {
        let shop = Shop::new([charge("ada"), outage(), charge("ada"), done()]);
        *shop.bank.next_error.lock() = Some(ToolExecutionError::timeout("timed out"));
        shop.run().await.unwrap_err();
        let record = shop.ledger.records(Query::default()).await.unwrap().items.remove(0);
        let resolution = Resolution::done(stored).unwrap();
        shop.ledger.resolve(&record, resolution, "on call", "found at the bank").await.unwrap();
        shop.run().await.unwrap();
        assert_replay(&shop.told(), shown);
        assert_eq!(shop.bank.customers(), ["ada"]);
    }
}
