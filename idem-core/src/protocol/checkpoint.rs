//! What an attempt has seen, as a value that the host can store.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, Seen};
use crate::base::{Digest, KeyId, Numbers, is_default};
use crate::model::Progress;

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
    pub(crate) namespace: String,
    pub(crate) conversation: String,
    pub(crate) turn: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lane: Option<String>,
    /// The attempts of its lanes, by their own names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) lanes: BTreeMap<String, Checkpoint>,
    /// By tool and hash of arguments, the occurrences whose results were acknowledged.
    occurrences: BTreeMap<String, BTreeMap<Digest, Numbers>>,
    seen: BTreeMap<String, SeenOfTool>,
    released: Arc<BTreeSet<KeyId>>,
    #[serde(default, skip_serializing_if = "is_default")]
    rounds: BTreeMap<KeyId, Progress>,
}

/// The rest of a [`Seen`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct SeenOfTool {
    positions: Numbers,
    keys: Arc<BTreeSet<KeyId>>,
    doubts: Arc<BTreeMap<KeyId, u32>>,
    #[serde(default, skip_serializing_if = "is_default")]
    mentioned: BTreeMap<Digest, Numbers>,
}

impl Checkpoint {
    pub(crate) fn of(attempt: &Attempt, [namespace, conversation, turn]: [&str; 3]) -> Self {
        let plain = |numbers: &super::attempt::ByArguments| -> BTreeMap<_, _> {
            numbers.iter().map(|(arguments, numbers)| (*arguments, numbers.clone())).collect()
        };
        let (mut occurrences, mut seen) = (BTreeMap::new(), BTreeMap::new());
        for (tool, of_tool) in &attempt.tools {
            let Seen { positions, marks: keys, doubts, .. } = of_tool.clone();
            let mentioned = plain(&of_tool.mentioned);
            seen.insert(tool.clone(), SeenOfTool { positions, keys, doubts, mentioned });
            if !of_tool.occurrences.is_empty() {
                occurrences.insert(tool.clone(), plain(&of_tool.occurrences));
            }
        }
        Self {
            version: Version,
            namespace: namespace.to_owned(),
            conversation: conversation.to_owned(),
            turn: turn.to_owned(),
            lane: None,
            lanes: BTreeMap::new(),
            occurrences,
            seen,
            released: Arc::clone(&attempt.released),
            rounds: attempt.rounds.iter().map(|(root, progress)| (*root, *progress)).collect(),
        }
    }

    pub(crate) fn into_attempt(self) -> Attempt {
        let mut attempt = Attempt {
            released: self.released,
            rounds: self.rounds.into_iter().collect(),
            ..Attempt::default()
        };
        for (tool, SeenOfTool { positions, keys, doubts, mentioned }) in self.seen {
            let mentioned = mentioned.into_iter().collect();
            let seen = Seen { positions, mentioned, marks: keys, doubts, ..Seen::default() };
            attempt.tools.insert_mut(tool, seen);
        }
        for (tool, occurrences) in self.occurrences {
            attempt.edit(&tool, |seen| seen.occurrences = occurrences.into_iter().collect());
        }
        attempt
    }
}

/// Reads as this release's format or the first, which lacks only `mentioned`, `rounds` and the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct Version;

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        2
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(found: u32) -> Result<Self, String> {
        if (1..=u32::from(Self)).contains(&found) {
            return Ok(Self);
        }
        Err(format!("this checkpoint has format {found}, which a newer idem wrote; upgrade idem"))
    }
}
