//! The wire formats, against requests and replies that were recorded.

use std::collections::BTreeSet;
use std::sync::Arc;

use idem::store::wire::{Answers, FORMAT};
use idem::store::{Command, MemoryStore, Reply};
use idem::{Ledger, Query};
use idem_server::Role;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::recording::stopped_store;
use crate::support::host::Host;
use crate::support::{Result, assert_mentions, finish, options};

/// Once a format is released, add to its requests and never change one.
const FORMAT_1: &str = include_str!("../wire-format-1.jsonl");
const FORMAT_2: &str = include_str!("../wire-format-2.jsonl");

fn exchanges(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn post(host: &Host, exchange: &Value) -> Result<(u16, Value)> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let url = format!("{}/v1/store/{}", host.url, exchange["route"].as_str().unwrap());
    let request = client.post(url).bearer_auth(host.token("acme", Role::Operator));
    let response = request.json(&exchange["request"]).send().await?;
    Ok((response.status().as_u16(), response.json().await?))
}

async fn assert_empty(store: Arc<MemoryStore>) -> Result<()> {
    let own = Ledger::new(store, options())?.namespace("acme")?;
    assert!(own.records(Query::default()).await?.items.is_empty());
    Ok(())
}

/// A later server may add members.
fn has_all_of(found: &Value, promised: &Value) -> bool {
    match (found, promised) {
        (Value::Object(found), Value::Object(promised)) => promised
            .iter()
            .all(|(name, member)| found.get(name).is_some_and(|found| has_all_of(found, member))),
        (Value::Array(found), Value::Array(promised)) => {
            found.len() == promised.len()
                && found.iter().zip(promised).all(|(a, b)| has_all_of(a, b))
        }
        _ => found == promised,
    }
}

#[test]
fn a_client_of_format_1_is_told_to_upgrade_and_nothing_is_applied() -> Result<()> {
    let store = Arc::new(MemoryStore::new());
    let host = Host::confined(Arc::clone(&store));
    let mut exchanges = exchanges(FORMAT_1);
    // A client's first batch has expired, and may have several commands.
    let mut first = exchanges[0].clone();
    first["request"]["expires_at"] = json!(0);
    first["request"]["commands"] =
        exchanges[..3].iter().map(|it| it["request"]["commands"][0].clone()).collect();
    exchanges.push(first);
    finish(async {
        for exchange in exchanges {
            // That client shows only a message that comes with 200, in exactly this shape.
            let (status, reply) = post(&host, &exchange).await?;
            assert_eq!(status, 200);
            let outcomes = match exchange["request"]["commands"].as_array() {
                Some(commands) => {
                    let outcomes = reply["outcomes"].as_array().unwrap().clone();
                    assert!(reply["now"].is_i64() && outcomes.len() == commands.len());
                    outcomes
                }
                None => vec![reply],
            };
            for outcome in outcomes {
                let message = outcome["error"]["message"].as_str().unwrap();
                assert_mentions(message, &["format 1", "upgrade idem in this client"]);
                let error = json!({ "kind": "incompatible", "message": message, "may_have_committed": false });
                assert_eq!(outcome, json!({ "error": error }));
            }
        }
        assert_empty(store).await
    })
}

#[test]
fn a_client_of_format_2_gets_the_replies_that_it_was_promised() -> Result<()> {
    // Tokens in the same store would move the cursors.
    let host = Host::unconfined(stopped_store());
    finish(async {
        for exchange in exchanges(FORMAT_2) {
            let (_, reply) = post(&host, &exchange).await?;
            assert!(has_all_of(&reply, &exchange["reply"]), "{exchange}\ngot {reply}");
        }
        Ok(())
    })
}

/// The variants that serde lists when it meets the unknown one in `probe`.
fn variants<T: DeserializeOwned + std::fmt::Debug>(probe: Value) -> BTreeSet<String> {
    let error = serde_json::from_value::<T>(probe).unwrap_err().to_string();
    let (_, known) = error.split_once("expected one of").unwrap();
    known.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn the_recording_of_format_2_has_every_command_and_reply() {
    let exchanges = exchanges(FORMAT_2);
    let recorded = |pointer: &str| -> BTreeSet<String> {
        let name = |it: &Value| {
            it.as_str().or_else(|| Some(it.as_object()?.keys().next()?)).map(str::to_owned)
        };
        exchanges.iter().filter_map(|exchange| name(exchange.pointer(pointer)?)).collect()
    };
    assert_eq!(recorded("/route"), ["commands", "history", "records"].map(String::from).into());
    assert_eq!(recorded("/request/commands/0/op"), variants::<Command>(json!({ "op": "?" })));
    assert_eq!(recorded("/reply/outcomes/0/ok"), variants::<Reply>(json!("?")));
    let begun = variants::<Reply>(json!({ "begun": ["?", 0] }));
    assert_eq!(recorded("/reply/outcomes/0/ok/begun/0"), begun);
}

#[test]
fn a_claim_that_is_late_too_new_or_past_a_limit_writes_nothing() -> Result<()> {
    let store = Arc::new(MemoryStore::new());
    let host = Host::confined(Arc::clone(&store));
    let claim_with = async |pointer: &str, value: Value| {
        let mut claim = exchanges(FORMAT_2).swap_remove(0);
        *claim["request"].pointer_mut(pointer).unwrap() = value;
        post(&host, &claim).await
    };
    finish(async {
        let (_, late) = claim_with("/expires_at", json!(1_700_000_000_000_u64)).await?;
        assert!(serde_json::from_str::<Answers>(&late.to_string())?.outcomes.is_none());
        assert_eq!(claim_with("/format", json!(FORMAT + 1)).await?.0, 400);
        for name in ["/commands/0/origin/worker", "/commands/0/op/begin/tool"] {
            let (_, reply) = claim_with(name, json!("x".repeat(3000))).await?;
            assert_eq!(reply["outcomes"][0]["error"]["kind"], "denied");
        }
        assert_empty(store).await
    })
}
