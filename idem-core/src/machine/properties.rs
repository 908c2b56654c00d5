//! Tests of [`transition`], and the records and values that they share.

mod lives;
mod table;

use std::time::Duration;

use serde_json::json;

use super::transition::{Change, Ending, Finding, Transition, transition};
use crate::json::Json;
use crate::key::Token;
use crate::record::{Failure, Kind, Record, State};
use crate::time::Timestamp;

const LEASE: Duration = Duration::from_secs(10);

/// A record to which nothing has happened yet.
fn blank(kind: Kind) -> Record {
    let (hash, start) = ("ab".repeat(32), 1_800_000_000_000_i64);
    let stored = json!({
        "key": hash, "version": 0, "state": "not_applied", "kind": kind,
        "namespace": "default", "tool": "charge", "origin": {"conversation": "chat", "turn": "1"},
        "arguments": {"shown": {"cents": 40}, "fingerprint": hash},
        "created_at": start, "changed_at": start, "first_run_at": start,
        "retention_secs": 86_400, "runs": 0,
    });
    Record::decode(&stored.to_string()).unwrap()
}

fn token(caller: u8) -> Token {
    serde_json::from_value(json!(uuid::Uuid::from_bytes([caller; 16]))).unwrap()
}

fn result(caller: u8) -> Json {
    Json::encode(&caller).unwrap()
}

fn failure() -> Failure {
    Failure { message: "declined".to_owned(), code: None }
}
