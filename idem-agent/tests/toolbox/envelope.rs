use idem::agent::Status::{Conflict, Failed, Invalid, Ran, Replayed, Unknown};
use idem::agent::{Request, Response, Retry, Tool};
use idem::{HistoryQuery, State, idempotent};
use serde_json::{Value, json};

use crate::guarded;
use crate::support::*;

fn request(id: &str, key: impl Into<Value>, payload: Value) -> Request {
    let key = key.into();
    let request = json!({"request_id": id, "operation": "charge", "idempotency_key": key, "payload": payload});
    serde_json::from_value(request).unwrap()
}

async fn send(agent: &Agent, key: impl Into<Value>, payload: Value) -> Response {
    agent.toolbox.handle(&request("request", key, payload)).await
}

fn plain(bank: &Bank) -> Agent {
    Agent::with(bank.tool())
}

/// The amount is its business key.
fn with_own_key(bank: &Bank) -> Agent {
    let bank = bank.clone();
    let run = move |_: Value| bank.clone().charge(1, String::new());
    Agent::with(Tool::write("charge", run).key("cents").classify(sort))
}

fn self_guarded(bank: &Bank) -> Agent {
    Agent::with(guarded::tool(bank).retry(Retry::never()))
}

const SERVERS: [fn(&Bank) -> Agent; 3] = [plain, with_own_key, self_guarded];

#[tokio::test]
async fn a_repeat_of_a_success_or_a_final_failure_gets_the_same_bytes() {
    for server in SERVERS {
        for (trouble, statuses, code, body) in [
            (None, [Ran, Replayed], 200, r#"{"result":{"number":1,"cents":1}}"#),
            (
                Some(Trouble::Declined),
                [Failed; 2],
                422,
                r#"{"error":{"code":"failed","message":"the card was declined"}}"#,
            ),
        ] {
            let bank = Bank::with(trouble);
            let agent = server(&bank);
            for status in statuses {
                let response = send(&agent, "key", cents(1)).await;
                assert_eq!(
                    (response.status, response.http_status(), &*response.body),
                    (status, code, body)
                );
            }
            assert_eq!(bank.requests(), 1);
        }
    }
}

#[tokio::test]
async fn a_repeat_of_a_call_in_doubt_gets_the_same_bytes() {
    for server in [plain, with_own_key] {
        let bank = Bank::with([Trouble::LostReply]);
        let agent = server(&bank);
        let (first, repeat) =
            (send(&agent, "key", cents(1)).await, send(&agent, "key", cents(1)).await);
        assert_eq!((first.status, repeat.status, bank.requests()), (Unknown, Unknown, 1));
        assert_eq!(first.body, repeat.body);
    }
}

#[tokio::test]
async fn a_guarded_tool_recovers_on_the_repeat() {
    let bank = Bank::with([Trouble::LostReply]);
    let agent = self_guarded(&bank);
    for status in [Unknown, Replayed, Replayed] {
        assert_eq!((send(&agent, "key", cents(1)).await.status, bank.requests()), (status, 1));
    }
}

#[tokio::test]
async fn a_used_key_with_another_payload_is_a_conflict_even_in_doubt() {
    for server in SERVERS {
        for trouble in [None, Some(Trouble::LostReply)] {
            let bank = Bank::with(trouble);
            let agent = server(&bank);
            send(&agent, "key", cents(1)).await;
            let other = send(&agent, "key", cents(2)).await;
            assert_eq!((other.status, other.http_status(), bank.requests()), (Conflict, 422, 1));
        }
    }
}

#[tokio::test]
async fn a_new_key_is_a_new_intent_unless_the_tools_own_key_says_otherwise() {
    for (server, (status, charges)) in SERVERS.into_iter().zip([(Ran, 2), (Replayed, 1), (Ran, 2)])
    {
        let bank = Bank::default();
        let agent = server(&bank);
        send(&agent, "first", cents(1)).await;
        assert_eq!(
            (send(&agent, "second", cents(1)).await.status, bank.charges()),
            (status, charges)
        );
    }
}

#[tokio::test]
async fn a_write_without_a_fit_key_is_refused_and_a_read_needs_none() {
    for server in SERVERS {
        let bank = Bank::default();
        let agent = server(&bank);
        for key in [json!(null), json!(""), json!(" "), json!("k".repeat(1025))] {
            let response = send(&agent, key, cents(1)).await;
            assert_eq!((response.status, response.http_status()), (Invalid, 400));
            assert!(response.body.contains("idempotency_key"), "{}", response.body);
        }
        assert_eq!((bank.requests(), agent.records().await.len()), (0, 0));
    }
    let reader = Agent::with(Tool::read("charge", async |()| anyhow::Ok(7)));
    assert_eq!(send(&reader, Value::Null, Value::Null).await.body, r#"{"result":7}"#);
}

#[tokio::test]
async fn a_payload_that_does_not_fit_leaves_its_key_free() {
    for (server, unfit) in SERVERS.into_iter().zip([json!("many"), json!(" "), json!("many")]) {
        let bank = Bank::default();
        let agent = server(&bank);
        assert_eq!(send(&agent, "key", json!({"cents": unfit})).await.status, Invalid);
        assert!(agent.records().await.is_empty());
        assert_eq!(send(&agent, "key", cents(1)).await.status, Ran);
        assert_eq!(bank.charges(), 1);
    }
}

#[tokio::test]
async fn a_payload_that_stops_short_of_the_tools_guard_leaves_its_key_free() {
    #[idempotent]
    async fn pay_order(#[idem(skip)] bank: Bank, #[idem(key)] order: &str) -> anyhow::Result<Paid> {
        Ok(bank.charge(1, String::new()).await?)
    }

    // The tool's own check refuses the first, and its guard the second.
    for unfit in [json!(7), json!(" ")] {
        let bank = Bank::default();
        let payer = bank.clone();
        let tool = Tool::idempotent("charge", move |payload: Value| {
            let bank = payer.clone();
            async move {
                let order = payload["order"].as_str().ok_or(anyhow::anyhow!("no order"))?;
                pay_order(bank, order).await
            }
        });
        let agent = Agent::with(tool.not_applied_if(|error| error.to_string() == "no order"));
        let refused = send(&agent, "key", json!({"order": unfit})).await;
        assert!(refused.body.contains("order"), "{}", refused.body);
        let states: Vec<_> = agent.records().await.iter().map(|record| record.state()).collect();
        // The request's record, and the provisional claim that was a part of it.
        assert_eq!(states, [State::NotApplied; 2], "{unfit}");
        assert_eq!(send(&agent, "key", json!({"order": "O7"})).await.status, Ran, "{unfit}");
        assert_eq!(bank.charges(), 1);
    }
}

#[tokio::test]
async fn each_request_id_is_in_the_history() {
    for server in SERVERS {
        let agent = server(&Bank::default());
        for id in ["first", "second"] {
            assert_eq!(agent.toolbox.handle(&request(id, "key", cents(1))).await.request_id, id);
            agent.ledger.flush().await;
            let history = agent.ledger.entries(HistoryQuery::default()).await.unwrap().items;
            assert!(
                history.iter().any(|entry| entry.origin.call_id.as_deref() == Some(id)),
                "{id}"
            );
        }
    }
}

#[tokio::test]
async fn callers_in_separate_namespaces_do_not_share_keys() {
    let bank = Bank::default();
    let agent = plain(&bank);
    for tenant in ["acme", "globex", "acme"] {
        let ledger = agent.ledger.namespace(tenant).unwrap();
        agent.toolbox.handle_on(&ledger, &request("request", "key", cents(1))).await;
    }
    assert_eq!(bank.charges(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_repeats_run_once_and_agree() {
    for server in SERVERS {
        let bank = Bank::default();
        let agent = server(&bank);
        let repeats = [(); 16].map(|()| {
            let toolbox = agent.toolbox.clone();
            tokio::spawn(async move { toolbox.handle(&request("request", "key", cents(1))).await })
        });
        for repeat in repeats {
            assert_eq!(repeat.await.unwrap().body, r#"{"result":{"number":1,"cents":1}}"#);
        }
        assert_eq!(bank.requests(), 1);
    }
}
