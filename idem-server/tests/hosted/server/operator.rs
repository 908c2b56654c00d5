use idem_server::{Config, Role};
use serde_json::json;

use super::*;

#[tokio::test]
async fn calls_in_doubt_are_listed_a_page_at_a_time() {
    let hosted = Hosted::start().await;
    let token = hosted.token("acme", Role::Operator).await;
    let older = lose(&hosted.ledger("acme"), "refund", "order-1").await;
    lose(&hosted.ledger("acme"), "refund", "order-2").await;
    let path = "/v1/records?state=unknown,pending&since=2020-01-01T00:00:00Z&limit=1";
    let first = accepted(get(&hosted, &token, path)).await;
    assert_eq!(first["records"][0]["business_key"], "order-2");
    let rest = format!("{path}&cursor={}", first["cursor"].as_str().unwrap());
    let last = accepted(get(&hosted, &token, &rest)).await;
    assert_eq!(last["records"][0]["key"], json!(older));
    assert_eq!([&first["more"], &last["more"]], [true, false]);
    assert_eq!(
        accepted(get(&hosted, &token, "/v1/records?state=done")).await["records"],
        json!([])
    );
}

#[tokio::test]
async fn a_repeated_resolution_succeeds_and_a_different_one_does_not() {
    let hosted = Hosted::start().await;
    let token = hosted.token("acme", Role::Operator).await;
    let key = lose(&hosted.ledger("acme"), "refund", "order-1").await;
    let resolve = |state: &str, result: Option<&str>| {
        let mut finding = json!({ "state": state, "runs": 1, "reason": "in the statement" });
        finding.as_object_mut().unwrap().extend(result.map(|id| ("result".into(), id.into())));
        post(&hosted, &token, &format!("/v1/records/{key}/resolve")).json(&finding)
    };
    for _ in 0..2 {
        assert_eq!(accepted(resolve("done", Some("re_1"))).await["record"]["result"], "re_1");
    }
    for (state, result) in [("done", Some("re_2")), ("done", None), ("failed", None)] {
        assert_eq!(refused(resolve(state, result)).await, "409 unresolvable");
    }
    let history = accepted(get(&hosted, &token, &format!("/v1/history?key={key}"))).await;
    let events: Vec<_> =
        history["entries"].as_array().unwrap().iter().map(|e| &e["event"]).collect();
    assert_eq!(events, ["claimed", "settled", "resolved"]);
}

#[tokio::test]
async fn a_late_repeat_of_not_applied_does_not_clear_the_next_runs_doubt() {
    let hosted = Hosted::start().await;
    let (token, ledger) = (hosted.token("acme", Role::Operator).await, hosted.ledger("acme"));
    let key = lose(&ledger, "refund", "order-1").await;
    let finding = json!({ "state": "not_applied", "runs": 1, "reason": "not in the statement" });
    let resolve = || post(&hosted, &token, &format!("/v1/records/{key}/resolve")).json(&finding);
    assert_eq!(accepted(resolve()).await["record"]["state"], "not_applied");
    lose(&ledger, "refund", "order-1").await;
    assert_eq!(accepted(resolve()).await["record"]["state"], "unknown");
}

#[tokio::test]
async fn health_follows_the_store_and_does_not_name_it() {
    let store = Arc::new(Watched::default());
    let hosted = Hosted::on(Arc::clone(&store), Config::default()).await;
    let token = hosted.token("acme", Role::Operator).await;
    store.is_down.store(true, Ordering::SeqCst);
    for path in ["/health", "/v1/records"] {
        assert_eq!(refused(get(&hosted, &token, path)).await, "503 store_unavailable");
        let text = get(&hosted, &token, path).send().await.unwrap().text().await.unwrap();
        assert!(!text.contains("db.internal"), "{text}");
    }
    store.is_down.store(false, Ordering::SeqCst);
    accepted(get(&hosted, "", "/health")).await;
}
