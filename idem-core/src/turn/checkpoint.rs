//! What an attempt has seen, as a value that the host can store.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::key::{Digest, KeyId};
use crate::numbers::Numbers;

/// All that an attempt has acknowledged. Store it in the same write as the transcript, and pass it
/// to [`Ledger::resume`](crate::Ledger::resume) to continue mid-turn.
///
/// It holds ids, hashes and counters, and no arguments or results.
///
/// ```
/// # use idem_core::{self as idem, Key, Ledger, Options, store::MemoryStore};
/// # let ledger = Ledger::new(MemoryStore::new(), Options::new())?;
/// let turn = ledger.turn("conversation-42", "message-7")?;
/// let stored = serde_json::to_string(&turn.checkpoint())?;
///
/// // After a restart:
/// let turn = ledger.resume(serde_json::from_str(&stored)?)?;
/// assert_eq!(turn.id(), "message-7");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    version: Version,
    pub(super) namespace: String,
    pub(super) conversation: String,
    pub(super) turn: String,
    /// By tool and hash of arguments, the occurrences whose results were acknowledged.
    pub(super) occurrences: BTreeMap<String, BTreeMap<Digest, Numbers>>,
    pub(super) seen: BTreeMap<String, Seen>,
    pub(super) released: BTreeSet<KeyId>,
}

/// What the model has been shown of one tool's records.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub(super) positions: Numbers,
    /// Records that no position stands for, or that are or may become orphans.
    pub(super) keys: BTreeSet<KeyId>,
    /// Records in doubt that the model may decide on, each with its count of runs.
    pub(super) doubts: BTreeMap<KeyId, u32>,
}

impl Checkpoint {
    pub(crate) fn blank(namespace: &str, conversation: &str, turn: &str) -> Self {
        Self {
            version: Version,
            namespace: namespace.to_owned(),
            conversation: conversation.to_owned(),
            turn: turn.to_owned(),
            occurrences: BTreeMap::new(),
            seen: BTreeMap::new(),
            released: BTreeSet::new(),
        }
    }
}

/// Reads only as this release's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        1
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(found: u32) -> Result<Self, String> {
        if found == u32::from(Self) {
            return Ok(Self);
        }
        Err(format!("this checkpoint has format {found}, which a newer idem wrote; upgrade idem"))
    }
}
