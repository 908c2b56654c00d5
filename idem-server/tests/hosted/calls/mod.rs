//! The routes for calls, as a client in another language meets them.

mod answers;
mod claims;
mod outcomes;
mod secrets;
mod stamps;
mod stories;

use std::time::Duration;

use idem_core::store::MemoryStore;
use idem_core::testing::TestClock;
use idem_core::{Error, Key, Ledger, Options};
use idem_server::{Config, Role};
use serde_json::{Value, json};

use crate::support::{Hosted, client};

const LEASE: Duration = Duration::from_secs(2);

/// An agent of its own server, whose leases lapse only when `clock` is moved.
struct Client {
    url: String,
    token: String,
    clock: TestClock,
    ledger: Ledger,
    server: Hosted,
}

impl Client {
    async fn start() -> Self {
        Self::with(Config::default()).await
    }

    async fn with(mut config: Config) -> Self {
        let clock = TestClock::new();
        config.options = Options::new().lease(LEASE);
        let server = Hosted::on(MemoryStore::with_clock(clock.clone()), config).await;
        let (token, ledger) = (server.token("acme", Role::Agent).await, server.ledger("acme"));
        Self { url: server.url.clone(), token, clock, ledger, server }
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> (u16, Value) {
        let response = request.bearer_auth(&self.token).send().await.unwrap();
        let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
        assert!(status != 200 || !text.contains(CLAIM_PREFIX), "a claim is shown in {text}");
        (status, serde_json::from_str(&text).unwrap())
    }

    async fn get(&self, path: &str) -> (u16, Value) {
        self.send(client().get(format!("{}{path}", self.url))).await
    }

    async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.send(client().post(format!("{}{path}", self.url)).body(body.to_string())).await
    }

    async fn answer(&self, path: &str, body: Value) -> Value {
        let (status, answer) = self.post(path, body).await;
        assert_eq!(status, 200, "{answer}");
        answer
    }

    async fn begin(&self, call: Value) -> Value {
        self.answer("/v1/calls", call).await
    }

    async fn renew(&self, grant: &Value, try_number: u8) -> u16 {
        self.post(&path(grant, "renew"), json!({"claim": claim(try_number)})).await.0
    }

    async fn settle(&self, grant: &Value, try_number: u8, report: Value) -> Value {
        self.answer(&path(grant, "settle"), with(report, json!({"claim": claim(try_number)}))).await
    }

    /// What a Rust worker gets in a fresh attempt, if its tool would return `value`.
    async fn in_rust(&self, key: Key, value: u64) -> u64 {
        let call = idem_core::run(key, async || Ok::<_, Error>(value));
        self.ledger.turn("chat", "1").unwrap().step().scope(call).await.unwrap()
    }
}

const CLAIM_PREFIX: &str = "c1a1c1a1-0000-4000-8000-";

fn claim(try_number: u8) -> String {
    format!("{CLAIM_PREFIX}{try_number:012}")
}

fn path(grant: &Value, action: &str) -> String {
    format!("/v1/calls/{}/{action}", grant["key"].as_str().unwrap())
}

fn refund(try_number: u8) -> Value {
    json!({"claim": claim(try_number), "tool": "refund", "arguments": {"order": "O7", "cents": 400},
        "roles": {"key": ["order"]}, "policy": {"wait_seconds": 0}})
}

fn charge(try_number: u8, cents: u64) -> Value {
    json!({"claim": claim(try_number), "tool": "charge", "arguments": {"cents": cents},
        "conversation": "chat", "turn": "1"})
}

/// `base`, with the members of `changes` in place of its own.
fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}
