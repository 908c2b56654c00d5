//! Every answer that a call can get.

use idem_core::{Key, Once};
use serde_json::json;

use super::{Client, LEASE, charge, claim, refund, with};

#[tokio::test]
async fn a_call_runs_once_and_then_replays_or_conflicts() {
    let client = Client::start().await;
    let run = client.begin(refund(1)).await;
    assert_eq!((&run["answer"], &run["resend"]), (&json!("run"), &json!(false)));
    assert_eq!(run["provider_key"].as_str().unwrap().len(), 36);
    let busy = client.begin(refund(2)).await;
    assert_eq!((&busy["answer"], &busy["retryable"]), (&json!("in_flight"), &json!(true)));

    client.settle(&run, 1, json!({"state": "done", "result": null})).await;
    let replay = client.begin(refund(3)).await;
    assert_eq!((&replay["answer"], replay.get("result")), (&json!("replay"), Some(&json!(null))));
    assert!(replay["notice"].as_str().unwrap().contains("did not run again"));

    let other = json!({"arguments": {"order": "O7", "cents": 500}});
    let conflict = client.begin(with(refund(4), other)).await;
    assert_eq!((&conflict["answer"], &conflict["fields"]), (&json!("conflict"), &json!(["cents"])));
    assert_eq!(client.begin(with(refund(5), json!({"again": "asked"}))).await["answer"], "run");
}

#[tokio::test]
async fn each_outcome_decides_what_the_retry_gets() {
    for (report, expected) in [
        (json!({"state": "done"}), "result_unavailable"),
        (json!({"state": "failed", "error": "no", "error_code": "declined"}), "failed"),
        (json!({"state": "not_applied"}), "run"),
        (json!({"state": "unknown"}), "unknown"),
    ] {
        let client = Client::start().await;
        let run = client.begin(refund(1)).await;
        client.settle(&run, 1, report.clone()).await;
        let retry = client.begin(refund(2)).await;
        assert_eq!(retry["answer"], expected);
        assert_eq!(retry["records"][0]["error_code"], report["error_code"]);
        assert_ne!(retry["provider_key"], run["provider_key"]);
    }
}

#[tokio::test]
async fn keys_are_those_that_rust_derives() {
    let client = Client::start().await;
    let invoice = json!({"claim": claim(1), "tool": "invoice", "business_key": "c1:June",
        "arguments": {"cents": 400.0}});
    let run = client.begin(invoice).await;
    client.settle(&run, 1, json!({"state": "done", "result": 7})).await;
    let key = Key::business("invoice", "c1:June").unwrap().with_args(json!({"cents": 400}));
    assert_eq!(client.in_rust(key.unwrap(), 8).await, 7);

    let key = Key::step("charge", json!({"cents": 10})).unwrap().once(Once::Turn).unwrap();
    client.in_rust(key, 9).await;
    assert_eq!(client.begin(with(charge(2, 10), json!({"once": "turn"}))).await["result"], 9);
}

#[tokio::test]
async fn a_blocked_call_passes_only_once_it_is_released() {
    let client = Client::start().await;
    let run = client.begin(charge(1, 10)).await;
    client.settle(&run, 1, json!({"state": "done", "result": 1})).await;
    let blocked =
        |n, seen| with(charge(n, 11), json!({"policy": {"replan": "block"}, "seen": seen}));
    let held = client.begin(blocked(2, json!({}))).await;
    assert_eq!(held["records"][0]["arguments"], json!({"cents": 10}));
    assert_eq!(client.begin(blocked(3, held["seen"].clone())).await["answer"], "held");
    let released = json!({"released": [held["records"][0]["key"]]});
    assert_eq!(client.begin(blocked(4, released)).await["answer"], "run");
}

#[tokio::test]
async fn a_later_turn_recovers_a_call_in_doubt_once_the_model_has_been_told() {
    let client = Client::start().await;
    let first = client.begin(charge(1, 10)).await;
    client.clock.advance(LEASE);
    let (_, recap) = client.get("/v1/recap?conversation=chat&turn=2").await;
    assert_eq!(recap["unknown"][0]["key"], first["key"]);

    let later = |n, seen| {
        with(
            charge(n, 10),
            json!({"turn": "2", "policy": {"on_unknown": "ask_model"}, "seen": seen}),
        )
    };
    let unknown = client.begin(later(2, json!({}))).await;
    assert_eq!(unknown["answer"], "unknown");
    let resent = client.begin(later(3, unknown["seen"].clone())).await;
    assert_eq!(
        (&resent["resend"], &resent["provider_key"]),
        (&json!(true), &first["provider_key"])
    );
    assert_eq!(client.renew(&resent, 3).await, 200);
    assert_eq!(client.settle(&resent, 3, json!({"state": "done"})).await["state"], "done");
}

#[tokio::test]
async fn a_verdict_counts_only_from_the_claim_that_was_asked() {
    let client = Client::start().await;
    client.begin(refund(1)).await;
    client.clock.advance(LEASE);
    let verifying = |n| with(refund(n), json!({"policy": {"verify": true, "wait_seconds": 0}}));
    let found = |n, asker| {
        let verdict = json!({"claim": claim(asker), "finding": "happened", "result": 7});
        with(verifying(n), json!({"verdict": verdict}))
    };
    assert_eq!(client.begin(found(2, 99)).await["answer"], "verify");
    assert_eq!(client.begin(found(3, 99)).await["answer"], "in_flight");
    for _lost_reply in 0..2 {
        assert_eq!(client.begin(found(4, 2)).await["result"], 7);
    }
}

#[tokio::test]
async fn a_faulty_call_is_refused_and_claims_nothing() {
    let client = Client::start().await;
    for fault in [
        json!({"claim": "mine"}),
        json!({"arguments": [1]}),
        json!({"roles": {"keys": ["order"]}}),
        json!({"roles": {}}),
        json!({"business_key": "O7"}),
        json!({"roles": {}, "business_key": null, "conversation": "chat", "turn": "1"}),
        json!({"conversation": "chat"}),
        json!({"worker": "w".repeat(2000)}),
        json!({"policy": {"wait_seconds": -1}}),
        json!({"policy": {"provider_dedupes_seconds": 1e300}}),
        json!({"verdict": {"claim": claim(9), "finding": "did_not"}}),
        json!({
            "policy": {"verify": true, "verify_others": true},
            "verdict": {"claim": claim(9), "finding": "did_not"},
        }),
    ] {
        let (status, problem) = client.post("/v1/calls", with(refund(1), fault.clone())).await;
        assert!(matches!(status, 400 | 422), "{fault} got {status}: {problem}");
    }
    assert_eq!(client.begin(refund(2)).await["answer"], "run");
}
