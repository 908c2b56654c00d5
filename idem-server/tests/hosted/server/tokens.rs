use std::time::{Duration, Instant};

use idem_core::store::TOKENS_NAMESPACE;
use idem_core::testing::TestClock;
use idem_postgres::PostgresStore;
use idem_server::{Config, Role};
use serde_json::json;

use super::*;

/// The promise is an upper bound, so a slow machine cannot fail a test that sleeps past it.
const REVOKED_WITHIN: Duration = Duration::from_secs(1);

async fn two_servers_share_tokens_and_records(one: Hosted, other: Hosted) {
    let (token, grant) = one.tokens.create("acme", Role::Operator, None).await.unwrap();
    let key = lose(&one.ledger("acme"), "refund", &grant.id).await;
    let path = format!("/v1/records/{key}");
    let finding = json!({ "state": "failed", "runs": 1, "reason": "declined" });
    accepted(post(&one, &token, &format!("{path}/resolve")).json(&finding)).await;
    assert_eq!(accepted(get(&other, &token, &path)).await["record"]["state"], "failed");

    one.tokens.revoke(&grant.id).await.unwrap().unwrap();
    tokio::time::sleep(REVOKED_WITHIN).await;
    for server in [&one, &other] {
        assert_eq!(refused(get(server, &token, &path)).await, "401 unauthorized");
    }
}

#[tokio::test]
async fn a_revocation_reaches_every_server_within_a_second() {
    let one = Hosted::start().await;
    let other = Hosted::on(Arc::clone(&one.store), Config::default()).await;
    two_servers_share_tokens_and_records(one, other).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-postgres"]
async fn two_servers_share_one_postgres() {
    let url = std::env::var("IDEM_TEST_POSTGRES").expect("run under scripts/with-postgres");
    let url = format!("{url}?schema=two_servers");
    let start = || Hosted::on(PostgresStore::builder(&url).open().unwrap(), Config::default());
    two_servers_share_tokens_and_records(start().await, start().await).await;
}

#[tokio::test]
async fn a_token_is_read_once_a_second_and_not_on_every_request() {
    let store = Arc::new(Watched::default());
    let hosted = Hosted::on(Arc::clone(&store), Config::default()).await;
    let token = hosted.token("acme", Role::Operator).await;
    store.commands.lock().clear();
    let started = Instant::now();
    for _ in 0..20 {
        accepted(get(&hosted, &token, "/v1/records")).await;
    }
    assert!(store.commands.lock().len() as u64 <= 2 + started.elapsed().as_secs());
}

#[tokio::test]
async fn tokens_and_revocations_outlast_every_sweep() {
    let clock = TestClock::new();
    let hosted = Hosted::on(MemoryStore::with_clock(clock.clone()), Config::default()).await;
    let kept = hosted.token("acme", Role::Operator).await;
    let (revoked, grant) = hosted.tokens.create("acme", Role::Operator, None).await.unwrap();
    hosted.tokens.revoke(&grant.id).await.unwrap();
    clock.advance(Duration::from_hours(100 * 365 * 24));
    hosted.ledger("acme").purge(|_| ()).await.unwrap();
    accepted(get(&hosted, &kept, "/v1/records")).await;
    assert_eq!(refused(get(&hosted, &revoked, "/v1/records")).await, "401 unauthorized");
}

#[tokio::test]
async fn no_token_is_for_the_namespace_that_holds_the_tokens() {
    let hosted = Hosted::start().await;
    let refusal = hosted.tokens.create(TOKENS_NAMESPACE, Role::Operator, None).await.unwrap_err();
    assert!(refusal.to_string().contains("reserved"), "{refusal}");
}
