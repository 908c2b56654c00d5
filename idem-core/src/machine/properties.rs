//! Tests of [`transition`], and the records and values that they share.

mod lives;
mod table;

use std::time::Duration;

use serde_json::json;

use super::ending::{End, Ending, Finding};
use super::transition::{Change, Transition, transition};
use crate::base::{Digest, Json, KeyId, Kind, Timestamp, Token};
use crate::model::{Failure, Permit, Record, State, Stored};

const LEASE: Duration = Duration::from_secs(10);

/// A record to which nothing has happened yet.
fn blank(kind: Kind) -> Record {
    let (hash, start) = (Digest([0xab; _]), Timestamp::from(1_800_000_000_000));
    let arguments = Stored::plain(result(40), hash);
    let mut record = Record::blank(KeyId(hash), kind, ["default", "charge"], arguments, start);
    record.origin.conversation = Some("chat".to_owned());
    record.origin.turn = Some("1".to_owned());
    record.retention_secs = 86_400;
    record
}

fn ends(token: Token, ending: Ending, is_lost: bool) -> Change {
    Change::End { token, end: End { is_lost, ..End::of(ending) } }
}

fn token(caller: u8) -> Token {
    serde_json::from_value(json!(uuid::Uuid::from_bytes([caller; 16]))).unwrap()
}

fn result(caller: u8) -> Json {
    Json::encode(&caller).unwrap()
}

fn failure() -> Failure {
    Failure::new("declined")
}
