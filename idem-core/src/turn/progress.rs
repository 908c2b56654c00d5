//! What one attempt has acknowledged so far.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::checkpoint::{Checkpoint, Seen};
use crate::key::{Digest, KeyId};
use crate::numbers::Numbers;

/// Counts acknowledgements. A step sees those up to its own epoch, so making one copies nothing.
pub(super) type Epoch = u64;

/// Something that a call returned, which counts once its step is acknowledged.
#[derive(Clone, Debug)]
pub(crate) enum Shown {
    /// A step key's value or final failure.
    Occurrence {
        arguments: Digest,
        number: u64,
    },
    Position(u64),
    Key(KeyId),
    Released(KeyId),
    Doubt {
        key: KeyId,
        runs: u32,
    },
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) epoch: Epoch,
    /// By tool and arguments, the acknowledged occurrences as of each epoch that changed them.
    occurrences: HashMap<String, HashMap<Digest, Vec<(Epoch, Numbers)>>>,
    pub(super) seen: Arc<BTreeMap<String, Seen>>,
    pub(super) released: BTreeSet<KeyId>,
    /// Results that were returned and not yet acknowledged, with the step that returned them.
    pub(super) unacknowledged: HashMap<KeyId, u64>,
    pub(super) has_hinted: bool,
    pub(super) steps: u64,
}

impl Progress {
    pub(super) fn restore(checkpoint: Checkpoint) -> Self {
        let versioned = |(arguments, numbers)| (arguments, vec![(0, numbers)]);
        let by_tool = checkpoint.occurrences.into_iter();
        Self {
            occurrences: by_tool
                .map(|(tool, all)| (tool, all.into_iter().map(versioned).collect()))
                .collect(),
            seen: Arc::new(checkpoint.seen),
            released: checkpoint.released,
            ..Self::default()
        }
    }

    pub(super) fn save(&self, checkpoint: &mut Checkpoint) {
        for (tool, all) in &self.occurrences {
            let latest = all
                .iter()
                .filter_map(|(arguments, versions)| Some((*arguments, versions.last()?.1.clone())));
            checkpoint.occurrences.insert(tool.clone(), latest.collect());
        }
        checkpoint.seen = (*self.seen).clone();
        checkpoint.released = self.released.clone();
    }

    /// The occurrences that were not acknowledged by `epoch`, lowest first.
    pub(super) fn unseen_occurrences(
        &self,
        tool: &str,
        arguments: Digest,
        epoch: Epoch,
    ) -> impl Iterator<Item = u64> + use<> {
        let versions = self.occurrences.get(tool).and_then(|all| all.get(&arguments));
        let then = versions.and_then(|versions| versions.iter().rfind(|(at, _)| *at <= epoch));
        let none = Numbers::default();
        Vec::from_iter(then.map_or(&none, |(_, numbers)| numbers).gaps(0)).into_iter().flatten()
    }

    pub(super) fn acknowledge(&mut self, tool: &str, shown: &Shown) {
        self.epoch += 1;
        match *shown {
            Shown::Occurrence { arguments, number } => {
                let versions = self
                    .occurrences
                    .entry(tool.to_owned())
                    .or_default()
                    .entry(arguments)
                    .or_default();
                let mut numbers =
                    versions.last().map(|(_, numbers)| numbers.clone()).unwrap_or_default();
                numbers.insert(number);
                versions.push((self.epoch, numbers));
            }
            Shown::Position(position) => self.seen_of(tool).positions.insert(position),
            Shown::Key(key) => drop(self.seen_of(tool).keys.insert(key)),
            Shown::Released(key) => drop(self.released.insert(key)),
            Shown::Doubt { key, runs } => drop(self.seen_of(tool).doubts.insert(key, runs)),
        }
    }

    /// Undoes [`Self::acknowledge`], for the steps that are made from now on.
    pub(super) fn retract(&mut self, tool: &str, shown: &Shown) {
        self.epoch += 1;
        match *shown {
            Shown::Occurrence { arguments, number } => {
                let all = self.occurrences.get_mut(tool);
                if let Some(versions) = all.and_then(|all| all.get_mut(&arguments))
                    && let Some((_, mut numbers)) = versions.last().cloned()
                {
                    numbers.remove(number);
                    versions.push((self.epoch, numbers));
                }
            }
            Shown::Position(position) => self.seen_of(tool).positions.remove(position),
            Shown::Key(key) => drop(self.seen_of(tool).keys.remove(&key)),
            Shown::Released(key) => drop(self.released.remove(&key)),
            Shown::Doubt { key, .. } => drop(self.seen_of(tool).doubts.remove(&key)),
        }
    }

    fn seen_of(&mut self, tool: &str) -> &mut Seen {
        Arc::make_mut(&mut self.seen).entry(tool.to_owned()).or_default()
    }
}
