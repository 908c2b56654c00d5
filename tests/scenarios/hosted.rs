//! What only a hosted ledger has: tokens, refusals, late requests and a wire format.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use idem::limits::MAX_JSON_BYTES;
use idem::store::wire::Answers;
use idem::store::{Clock, MemoryStore, RemoteStore, StoreErrorKind};
use idem::{Error, HistoryQuery, Key, Ledger, Options, Query, Resolution, State};
use idem_core::testing::{TestClock, conformance};
use idem_server::Role;
use serde_json::{Value, json};

use crate::support::host::Host;
use crate::support::{DAY, Result, assert_mentions, finish, options, stores, until};

fn ledger(host: &Host, namespace: &str, role: Role, options: Options) -> Ledger {
    let store = RemoteStore::builder(&host.url).token(host.token(namespace, role));
    Ledger::new(store.open().unwrap(), options).unwrap()
}

async fn pay(ledger: &Ledger, order: &str, tool: impl FnOnce() -> u64) -> Result<u64, Error> {
    let paid = ledger.call(Key::business("pay", order)?).run(async || Ok::<_, Error>(tool()));
    Ok(paid.await?.value)
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(result: Result<T, Error>, fix: &str) {
    assert_matches!(result, Err(Error::Store(error)) if error.kind() == StoreErrorKind::Denied);
    assert_mentions(result.unwrap_err(), &[fix]);
}

#[test]
fn the_remote_store_conforms() {
    conformance(|clock| stores::remote(Path::new(""), clock).connect);
}

#[test]
fn the_remote_store_conforms_although_requests_and_replies_are_lost() {
    conformance(|clock| stores::lossy(Path::new(""), clock).connect);
}

#[test]
fn a_token_reaches_its_own_namespace_and_role_only() -> Result<()> {
    let host = Host::confined(MemoryStore::new());
    let agent = ledger(&host, "acme", Role::Agent, options());
    let operator = ledger(&host, "acme", Role::Operator, options());
    let stranger = ledger(&host, "other", Role::Operator, options());
    finish(async {
        agent.turn("c", "t")?.step().scope(pay(&agent, "O1", || 1)).await?;
        let [record] = agent.recap("c", "t").await?.ran.try_into().unwrap();
        assert_eq!(record.namespace(), "acme");

        let role = "--role operator";
        assert_denied(agent.records(Query::default()).await, role);
        assert_denied(agent.history(record.key()).await, role);
        assert_denied(agent.resolve(&record, Resolution::Failed, "me", "why").await, role);
        assert_denied(agent.erase("c").await, role);
        assert_denied(operator.purge(|_| ()).await, "sweeps itself");

        let (trespasser, own) = (stranger.namespace("acme")?, "\"other\" only");
        assert_denied(pay(&trespasser, "O1", || panic!("it ran")).await, own);
        assert_denied(trespasser.recap("c", "t").await, own);
        assert_denied(trespasser.history(record.key()).await, own);
        assert_denied(trespasser.erase("c").await, own);
        assert!(stranger.record(record.key()).await?.is_none());

        let (mut records, mut entries) = (Query::default(), HistoryQuery::default());
        (records.all_namespaces, entries.all_namespaces) = (true, true);
        assert!(stranger.records(records.clone()).await?.items.is_empty());
        assert!(stranger.entries(entries.clone()).await?.items.is_empty());
        assert_eq!(operator.records(records).await?.items.len(), 1);
        assert_eq!(operator.entries(entries).await?.items.len(), 2);
        Ok(())
    })
}

#[test]
fn a_result_waits_out_every_refusal() -> Result<()> {
    let host = Host::confined(MemoryStore::new());
    let agent = ledger(&host, "acme", Role::Agent, options());
    finish(async {
        for status in [401, 404, 429, 503] {
            let order = status.to_string();
            let tool = || (host.refuse_with(StatusCode::from_u16(status).ok()), 7).1;
            assert_eq!(pay(&agent, &order, tool).await?, 7);
            // By then the write has also been refused in the background.
            agent.flush().await;
            host.refuse_with(None);
            assert_eq!(pay(&agent, &order, || panic!("it ran again")).await?, 7);
        }
        Ok(())
    })
}

#[test]
fn a_claim_whose_replies_are_all_lost_is_given_back() -> Result<()> {
    let host = Host::confined(MemoryStore::new());
    let store = RemoteStore::builder(&host.url).token(host.token("acme", Role::Agent));
    let agent = Ledger::new(store.timeout(Duration::from_secs(2)).open()?, options())?;
    finish(async {
        pay(&agent, "O1", || 1).await?;
        host.lose_replies(true);
        assert!(pay(&agent, "O2", || panic!("it ran")).await.is_err_and(|e| e.is_retryable()));
        host.lose_replies(false);
        let key = agent.key_id(&Key::business("pay", "O2")?)?;
        let state = async || agent.record(key).await.unwrap().unwrap().state();
        until(async || state().await == State::NotApplied).await;
        assert_eq!(pay(&agent, "O2", || 2).await?, 2);
        Ok(())
    })
}

#[test]
fn the_largest_and_deepest_values_fit_and_an_absurd_lease_does_not() -> Result<()> {
    let host = Host::confined(MemoryStore::new());
    let agent = ledger(&host, "acme", Role::Agent, options());
    let greedy = ledger(&host, "acme", Role::Agent, options().lease(2 * DAY));
    let deep = (1..idem::limits::MAX_DEPTH).fold(json!(1), |inner, _| json!([inner]));
    finish(async {
        for (name, value) in [("large", json!("x".repeat(MAX_JSON_BYTES - 64))), ("deep", deep)] {
            let key = || Key::business("keep", name)?.with_args(json!({ "value": value }));
            agent.call(key()?).run(async || anyhow::Ok(value.clone())).await?;
            let again = async || -> Result<Value> { panic!("it ran again") };
            assert!(agent.call(key()?).run(again).await?.value == value);
        }
        assert_denied(pay(&greedy, "O1", || panic!("it ran")).await, "at most a day");
        Ok(())
    })
}

/// Requests as format 1 has them, each with its reply. Add to them; never change one.
fn exchanges() -> Vec<Value> {
    let lines = include_str!("wire-format-1.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn post(host: &Host, exchange: &Value) -> Result<Value> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let url = format!("{}/v1/store/{}", host.url, exchange["route"].as_str().unwrap());
    let request = client.post(url).bearer_auth(host.token("acme", Role::Operator));
    Ok(request.json(&exchange["request"]).send().await?.json().await?)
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
fn a_client_of_format_1_gets_the_replies_that_it_was_promised() -> Result<()> {
    let clock = TestClock::new();
    clock.rewind(clock.now().since(1_700_000_000_000.into()).unwrap());
    // Tokens in the same store would move the cursors.
    let host = Host::unconfined(MemoryStore::with_clock(clock));
    finish(async {
        for exchange in exchanges() {
            let reply = post(&host, &exchange).await?;
            assert!(has_all_of(&reply, &exchange["reply"]), "{exchange}\ngot {reply}");
        }
        Ok(())
    })
}

#[test]
fn a_claim_that_is_late_or_past_a_limit_writes_nothing() -> Result<()> {
    let store = Arc::new(MemoryStore::new());
    let host = Host::confined(Arc::clone(&store));
    let claim_with = |pointer: &str, value: Value| {
        let mut claim = exchanges().swap_remove(0);
        *claim["request"].pointer_mut(pointer).unwrap() = value;
        claim
    };
    finish(async {
        let late = post(&host, &claim_with("/expires_at", json!(1_700_000_000_000_u64))).await?;
        assert!(serde_json::from_str::<Answers>(&late.to_string())?.outcomes.is_none());
        assert_eq!(post(&host, &claim_with("/format", json!(2))).await?["status"], 400);
        for name in ["/commands/0/origin/worker", "/commands/0/op/begin/tool"] {
            let reply = post(&host, &claim_with(name, json!("x".repeat(3000)))).await?;
            assert_eq!(reply["outcomes"][0]["error"]["kind"], "denied");
        }
        let own = Ledger::new(store, options())?.namespace("acme")?;
        assert!(own.records(Query::default()).await?.items.is_empty());
        Ok(())
    })
}
