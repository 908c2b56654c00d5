//! What the host is told of a call. Records and history have the shapes of the HTTP API.

use idem::agent::Notice;
use idem::{KeyId, Outcome};
use serde::Serialize;

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

#[derive(Serialize)]
pub(crate) struct Receipt {
    tool: String,
    key: KeyId,
    outcome: Outcome,
    replayed: bool,
    call_id: Option<String>,
    parent: Option<KeyId>,
    age_seconds: Option<f64>,
    notice: Option<Notice>,
}

impl From<&idem::Receipt> for Receipt {
    fn from(receipt: &idem::Receipt) -> Self {
        Self {
            tool: receipt.tool.clone(),
            key: receipt.key,
            outcome: receipt.outcome,
            replayed: receipt.outcome == Outcome::Replayed,
            call_id: receipt.origin.call_id.clone(),
            parent: receipt.parent,
            age_seconds: receipt.age.map(|age| age.as_secs_f64()),
            notice: Notice::of(receipt),
        }
    }
}
