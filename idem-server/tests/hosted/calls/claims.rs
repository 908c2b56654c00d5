//! Lost replies, lapsed leases, and claims that have no right to a call.

use std::sync::Arc;
use std::task::{Context, Waker};

use idem_core::detached;
use idem_core::store::{Command, Reply, Store, StoreFuture};
use idem_core::{Entry, HistoryQuery, Ledger, Options, Page, Query, Record, Resolution};
use serde_json::json;

use super::{Client, LEASE, charge, claim, path, refund, with};

#[tokio::test]
async fn repeats_of_a_request_get_the_same_grant_even_after_it_lapsed() {
    let client = Client::start().await;
    let (run, racing) = tokio::join!(client.begin(refund(1)), client.begin(refund(1)));
    assert_eq!((&run["answer"], &run), (&json!("run"), &racing));

    client.clock.advance(LEASE);
    assert_eq!(client.begin(refund(2)).await["answer"], "unknown");
    assert_eq!(client.begin(refund(1)).await, run);
    assert_eq!(client.begin(refund(3)).await["answer"], "in_flight");

    let report = json!({"state": "done", "result": 7});
    let settled = client.settle(&run, 1, report.clone()).await;
    assert_eq!(client.settle(&run, 1, report).await, settled);
    assert_eq!(settled["duplicate"], false);
}

/// A store whose every reply is still on its way at the first poll.
struct Distant(Arc<dyn Store>);

impl Store for Distant {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        let reply = self.0.apply(command);
        Box::pin(async {
            let reply = reply.await;
            tokio::task::yield_now().await;
            reply
        })
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.0.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.0.history(query)
    }
}

#[tokio::test]
async fn a_dropped_request_takes_nothing_from_its_repeat() {
    let client = Client::start().await;
    let other_server = Ledger::new(Distant(Arc::clone(&client.server.store)), Options::new());
    let other_server = other_server.unwrap().namespace("acme").unwrap();
    let arguments = serde_json::value::to_raw_value(&refund(1)["arguments"]).unwrap();
    let request = detached::Request {
        claim: serde_json::from_value(json!(claim(1))).unwrap(),
        tool: "refund",
        arguments: &arguments,
        roles: serde_json::from_value(refund(1)["roles"].clone()).unwrap(),
        business_key: None,
        once: None,
        again: None,
        origin: Default::default(),
        policy: Default::default(),
        verifies_others: false,
        seen: Default::default(),
        step: Vec::new(),
        verdict: None,
        stamps: None,
        verdict_on: None,
    };
    let mut dropped = Box::pin(detached::begin(&other_server, request, || true));
    assert!(dropped.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert_eq!(client.begin(refund(2)).await["answer"], "in_flight");

    let run = client.begin(refund(1)).await;
    drop(dropped);
    other_server.flush().await;
    assert_eq!(client.renew(&run, 1).await, 200);
}

#[tokio::test]
async fn a_waiting_call_gets_the_owners_result() {
    let client = Client::start().await;
    let run = client.begin(refund(1)).await;
    let (waited, _) = tokio::join!(
        client.begin(with(refund(2), json!({"policy": {"wait_seconds": 60}}))),
        client.settle(&run, 1, json!({"state": "done", "result": 7})),
    );
    assert_eq!(waited["result"], 7);
}

#[tokio::test]
async fn a_late_copy_of_a_request_starts_no_second_run() {
    let client = Client::start().await;
    for try_number in 1..3 {
        let run = client.begin(refund(try_number)).await;
        client.settle(&run, try_number, json!({"state": "not_applied"})).await;
    }
    for try_number in 1..3 {
        assert_eq!(client.post("/v1/calls", refund(try_number)).await.0, 409);
    }
}

#[tokio::test]
async fn nor_does_one_whose_record_has_come_to_stand_for_another() {
    let client = Client::start().await;
    let call = |try_number, again: Option<&str>| {
        let policy = json!({"wait_seconds": 0, "provider_dedupes_seconds": 3600});
        with(refund(try_number), json!({"again": again, "policy": policy}))
    };
    let rule_out = async |grant: &serde_json::Value| {
        let key = grant["key"].as_str().unwrap().parse().unwrap();
        client.clock.advance(LEASE);
        let record = client.ledger.record(key).await.unwrap().unwrap();
        client.ledger.resolve(&record, Resolution::NotApplied, "ops", "asked").await.unwrap();
    };
    rule_out(&client.begin(call(1, Some("once more"))).await).await;
    let first = client.begin(call(2, None)).await;
    client.clock.advance(LEASE);
    let resent = client.begin(call(3, Some("once more"))).await;
    assert_eq!(resent["provider_key"], first["provider_key"].as_str().unwrap());
    rule_out(&first).await;

    assert_eq!(client.post("/v1/calls", call(1, Some("once more"))).await.0, 409);
    assert_eq!(client.begin(call(4, Some("once more"))).await["answer"], "run");
}

#[tokio::test]
async fn a_claim_on_another_turns_call_has_a_notice_for_its_success() {
    let client = Client::start().await;
    for (try_number, turn, has_notice) in [(1, "1", false), (2, "1", false), (3, "2", true)] {
        let terms = json!({"turn": turn, "policy": {"provider_dedupes_seconds": 3600}});
        let run = client.begin(with(charge(try_number, 40), terms)).await;
        assert_eq!(
            (&run["answer"], run["notice_if_done"].is_string()),
            (&json!("run"), has_notice)
        );
        client.clock.advance(LEASE);
    }
}

#[tokio::test]
async fn only_a_claim_that_ran_the_call_settles_it() {
    let client = Client::start().await;
    let first = client.begin(refund(1)).await;
    client.clock.advance(LEASE);
    for outcome in ["done", "failed", "not_applied", "unknown"] {
        let forged = json!({"claim": claim(2), "state": outcome});
        assert_eq!(client.post(&path(&first, "settle"), forged).await.0, 409);
    }
    assert_eq!(client.renew(&first, 2).await, 409);
    assert_eq!(client.begin(refund(2)).await["answer"], "unknown");

    let second = client.begin(with(refund(3), json!({"policy": {"safe_to_repeat": true}}))).await;
    assert_eq!(client.renew(&first, 1).await, 409);
    assert_eq!(client.settle(&first, 1, json!({"state": "done"})).await["state"], "done");
    assert_eq!(client.settle(&second, 3, json!({"state": "done"})).await["duplicate"], true);
}

#[tokio::test]
async fn only_a_call_that_has_to_wait_needs_a_waiting_slot() {
    let mut config = idem_server::Config::default();
    config.limits.waiting = 0;
    let client = Client::with(config).await;
    let patient = |try_number| with(refund(try_number), json!({"policy": {}}));
    let run = client.begin(patient(1)).await;
    assert_eq!(client.post("/v1/calls", patient(2)).await.0, 429);
    client.settle(&run, 1, json!({"state": "done", "result": 7})).await;
    assert_eq!(client.begin(patient(2)).await["result"], 7);
}

#[tokio::test]
async fn a_claim_that_a_retry_would_make_again_is_refused() {
    let client = Client::start().await;
    let under = |claim| with(refund(1), json!({ "claim": claim }));
    let (nil, hashed) =
        ("00000000-0000-0000-0000-000000000000", "2ed6657d-e927-568b-95e1-2665a8aea6a2");
    for claim in [nil, hashed] {
        let (status, problem) = client.post("/v1/calls", under(claim)).await;
        assert_eq!(status, 400);
        assert!(problem["detail"].as_str().unwrap().contains("random UUID"), "{problem}");
    }
    assert_eq!(client.begin(under("017f22e2-79b0-7cc3-98c4-dc0c0c07398f")).await["answer"], "run");
}
