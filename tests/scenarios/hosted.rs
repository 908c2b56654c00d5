//! What only a hosted ledger has: tokens, refusals, late requests and a wire format.

mod recording;
mod wire;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use idem::limits::MAX_JSON_BYTES;
use idem::store::{
    Command, MemoryStore, RemoteStore, Reply, Store, StoreError, StoreErrorKind, StoreFuture,
};
use idem::{
    Damage, Entry, Error, HistoryQuery, Key, Ledger, Options, Page, Query, Record, Resolution,
    State,
};
use idem_core::testing::conformance;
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

/// Has a damaged row on every page of records.
struct Damaged(MemoryStore);

impl Store for Damaged {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        self.0.apply(command)
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        let page = self.0.records(query);
        Box::pin(async {
            let (mut page, error) = (page.await?, StoreError::damaged("globex's refund is torn"));
            page.pass_over(1, Damage::new(Some([7; 32]), "row 1 of records", &error));
            Ok(page)
        })
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.0.history(query)
    }
}

#[test]
fn a_tenant_learns_where_a_row_is_damaged_and_not_whose_it_is() -> Result<()> {
    let host = Host::confined(Damaged(MemoryStore::new()));
    let operator = ledger(&host, "acme", Role::Operator, options());
    finish(async {
        let [damage] = operator.verify().await?.try_into().unwrap();
        assert_eq!((damage.key, damage.place.as_str()), (None, "row 1 of records"));
        assert!(!damage.problem.contains("globex"), "{damage}");
        assert_mentions(damage, &["the server's own ledger"]);
        Ok(())
    })
}
