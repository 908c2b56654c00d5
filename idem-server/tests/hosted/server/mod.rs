//! Tenants, tokens, limits, the operator's routes and connections.

mod connections;
mod limits;
mod monitoring;
mod operator;
mod tenants;
mod tokens;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use idem_core::store::{
    Command, Count, CountQuery, MemoryStore, Reply, Store, StoreError, StoreErrorKind, StoreFuture,
};
use idem_core::{Entry, HistoryQuery, Key, KeyId, Ledger, Page, Query, Record};
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;

use crate::support::{Hosted, client};

fn get(hosted: &Hosted, token: &str, path: &str) -> RequestBuilder {
    client().get(format!("{}{path}", hosted.url)).bearer_auth(token)
}

fn post(hosted: &Hosted, token: &str, path: &str) -> RequestBuilder {
    client().post(format!("{}{path}", hosted.url)).bearer_auth(token)
}

async fn accepted(request: RequestBuilder) -> Value {
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), 200, "{:?}", response.text().await);
    response.json().await.unwrap()
}

/// The status and the code of a response, which must be a problem.
async fn problem(response: Response) -> String {
    let status = response.status().as_u16();
    assert_eq!(response.headers()["content-type"], "application/problem+json", "{response:?}");
    assert_eq!(response.headers().contains_key("retry-after"), matches!(status, 429 | 503));
    let document: Value = response.json().await.unwrap();
    assert_eq!(document["status"], status);
    format!("{status} {}", document["code"].as_str().unwrap())
}

async fn refused(request: RequestBuilder) -> String {
    problem(request.send().await.unwrap()).await
}

/// Leaves a call in doubt.
async fn lose(ledger: &Ledger, tool: &str, order: &str) -> KeyId {
    let key = Key::business(tool, order).unwrap();
    let id = ledger.key_id(&key).unwrap();
    ledger.call(key).run(async || Err::<(), _>("timed out".to_owned())).await.unwrap_err();
    id
}

/// A store that keeps the commands that it is given, and can be cut off.
#[derive(Default)]
struct Watched {
    store: MemoryStore,
    commands: Mutex<Vec<Value>>,
    is_down: AtomicBool,
}

impl Store for Watched {
    fn apply(&self, command: Command) -> StoreFuture<Reply> {
        if self.is_down.load(Ordering::SeqCst) {
            let error = StoreError::new(StoreErrorKind::Unavailable, "db.internal is down");
            return Box::pin(async { Err(error) });
        }
        self.commands.lock().push(serde_json::to_value(&command).unwrap());
        self.store.apply(command)
    }

    fn records(&self, query: Query) -> StoreFuture<Page<Arc<Record>>> {
        self.store.records(query)
    }

    fn history(&self, query: HistoryQuery) -> StoreFuture<Page<Entry>> {
        self.store.history(query)
    }

    fn counts(&self, query: CountQuery) -> StoreFuture<Option<Vec<Count>>> {
        self.store.counts(query)
    }
}
