//! What a client's model has been shown. The server keeps none of it, so it travels both ways.

use std::collections::BTreeMap;

use idem_core::detached::{Progress, Recalled};
use idem_core::{KeyId, State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What the model has been shown. An answer has its own share, to add once it is acknowledged.
#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Seen {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    results: Vec<KeyId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    holds: Vec<KeyId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unknowns: Vec<SeenUnknown>,
    /// How far business keys have been followed. Send those of every tool, since one tool's call can
    /// end another's round.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rounds: Vec<SeenRound>,
    /// Records that the host lets a blocked call pass. No answer has these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    released: Vec<KeyId>,
    /// What to send to `/v1/receipts` once it is acknowledged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    outcomes: Vec<SeenOutcome>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SeenOutcome {
    #[schema(value_type = String)]
    pub(super) key: KeyId,
    #[schema(value_type = String)]
    pub(super) state: State,
}

/// Outcomes that a model has seen.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Receipts {
    /// From the `seen` of the answers that are now in the transcript.
    pub(super) outcomes: Vec<SeenOutcome>,
}

impl From<&Recalled> for Seen {
    fn from(seen: &Recalled) -> Self {
        Self {
            results: seen.results.iter().copied().collect(),
            holds: seen.holds.iter().copied().collect(),
            unknowns: seen.doubts.iter().map(|(&key, &runs)| SeenUnknown { key, runs }).collect(),
            rounds: (seen.rounds.iter())
                .map(|(&key, &Progress { ended, done })| SeenRound { key, ended, done })
                .collect(),
            released: Vec::new(),
            outcomes: seen
                .outcomes
                .iter()
                .map(|&(key, state)| SeenOutcome { key, state })
                .collect(),
        }
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SeenUnknown {
    #[schema(value_type = String)]
    key: KeyId,
    runs: u32,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SeenRound {
    #[schema(value_type = String)]
    key: KeyId,
    ended: u32,
    done: Option<u32>,
}

impl From<&Seen> for Recalled {
    fn from(seen: &Seen) -> Self {
        // A client only concatenates, so one key can have several entries, in any order.
        let mut rounds = BTreeMap::<_, Progress>::new();
        for &SeenRound { key, ended, done } in &seen.rounds {
            let known = rounds.entry(key).or_default();
            *known = known.and(Progress { ended, done });
        }
        Self {
            results: seen.results.iter().copied().collect(),
            holds: seen.holds.iter().copied().collect(),
            doubts: seen.unknowns.iter().map(|told| (told.key, told.runs)).collect(),
            released: seen.released.iter().copied().collect(),
            rounds,
            ..Self::default()
        }
    }
}
