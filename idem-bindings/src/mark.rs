//! What an adapter keeps in the metadata of each tool result.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// All the stamps that a transcript has up to one result: the agent's own, and its sub-agents'.
#[derive(Clone, Default, Hash, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// Counts the model's responses, so that only the last one's marks need be carried on.
    pub(crate) step: u64,
    /// It outlasts a summary that drops the user's message.
    pub(crate) turn: String,
    /// By the path of their lane.
    pub(crate) stamps: BTreeMap<String, BTreeSet<String>>,
    /// Some mark could not be read.
    #[serde(skip)]
    pub(crate) is_damaged: bool,
}

impl Mark {
    pub(crate) fn read(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_else(|_| Self { is_damaged: true, ..Self::default() })
    }

    /// The union of the last step's marks, given in the transcript's order.
    pub(crate) fn latest(marks: impl IntoIterator<Item = Self>) -> Self {
        marks.into_iter().fold(Self::default(), |earlier, mark| match mark.is_damaged {
            true => Self { is_damaged: true, ..earlier },
            false if mark.step > earlier.step => mark,
            false => earlier.and(mark),
        })
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        for (lane, stamps) in other.stamps {
            self.stamps.entry(lane).or_default().extend(stamps);
        }
        Self { is_damaged: self.is_damaged || other.is_damaged, ..self }
    }

    /// What `step_after` takes. A stamp that does not parse is how the core hears of damage.
    pub(crate) fn stamps_of(&self, lane: &str) -> Vec<String> {
        let damage = self.is_damaged.then(|| "damaged".to_owned());
        self.stamps.get(lane).into_iter().flatten().cloned().chain(damage).collect()
    }
}
