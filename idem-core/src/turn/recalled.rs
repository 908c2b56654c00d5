//! A step rebuilt from what a client says that it has seen, for a host that keeps no state.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::progress::{Progress, Shown};
use super::{Attempt, Step, Subject, Turn};
use crate::error::Invalid;
use crate::key::{Form, Key, KeyId, Recipe, Token};
use crate::ledger::Ledger;
use crate::limits::check_name;

/// What an attempt has acknowledged, by key.
#[derive(Clone, Debug, Default)]
pub struct Recalled {
    /// Calls that returned a value or a final failure.
    pub results: BTreeSet<KeyId>,
    /// The sightings of the records that holds named.
    pub holds: BTreeSet<KeyId>,
    /// Records in doubt that the model may decide on, each with its count of runs.
    pub doubts: Vec<(KeyId, u32)>,
    /// Records that the host has released.
    pub released: BTreeSet<KeyId>,
}

impl Recalled {
    /// The next step of the attempt, able to number `keys`, which are all of one `tool`.
    pub(crate) fn step(
        self,
        ledger: &Ledger,
        [conversation, turn]: [&str; 2],
        tool: &str,
        keys: &[&Key],
    ) -> Result<Step, Invalid> {
        let conversation = check_name("conversation id", conversation)?.to_owned();
        let turn = check_name("turn id", turn)?.to_owned();
        let mut progress = Progress::default();
        progress.released = self.released;
        let numbered = keys.iter().filter(|key| key.form == Form::Step);
        for arguments in numbered.map(|key| key.identity).collect::<HashSet<_>>() {
            let is_acknowledged = |occurrence| {
                let (conversation, turn) = (conversation.clone(), turn.clone());
                let recipe = Recipe::Step { conversation, turn, occurrence, arguments };
                self.results.contains(&recipe.id(&ledger.namespace, tool))
            };
            // Each call takes one free number at most, so later ones cannot matter.
            let mut wanted = keys.iter().filter(|key| key.identity == arguments).count();
            let mut number = 0;
            while wanted > 0 {
                if is_acknowledged(number) {
                    progress.acknowledge(tool, &Shown::Occurrence { arguments, number });
                } else {
                    wanted -= 1;
                }
                number += 1;
            }
        }
        let seen = self.results.into_iter().chain(self.holds).map(Shown::Key);
        let doubts = self.doubts.into_iter().map(|(key, runs)| Shown::Doubt { key, runs });
        seen.chain(doubts).for_each(|shown| progress.acknowledge(tool, &shown));

        let subject = Subject::Turn { conversation, turn, attempt: Token::random().short() };
        let attempt = Attempt { ledger: ledger.clone(), subject, progress: Mutex::new(progress) };
        Ok(Turn(Arc::new(attempt)).step())
    }
}
