//! A step whose attempt is known from stamps: what they tell the store, and the stamps that it makes.

use std::collections::BTreeSet;

use super::attempt::Attempt;
use crate::base::{KeyId, Numbers};
use crate::machine::Stamped;
use crate::model::{Progress, Read, Record, Trail, short};

/// What a transcript's stamps say to one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Evidence {
    pub(crate) trail: Trail,
    /// One of them could not be read, so the model may have seen more.
    pub(crate) is_damaged: bool,
}

impl Evidence {
    pub(super) fn of_tool(&self, tool: &str) -> Stamped {
        let Trail { number, cleared, shelves, marks, .. } = &self.trail;
        let tool = Trail::tool_of(tool);
        let reads = shelves.iter().filter_map(|(turn, tools)| Some((*turn, tools.get(&tool)?)));
        let (own, others): (Vec<_>, Vec<_>) = reads.partition(|(turn, _)| turn == number);
        Stamped {
            own: own.first().map(|(_, read)| Read::clone(read)).unwrap_or_default(),
            others: others.into_iter().map(|(turn, read)| (turn, read.all())).collect(),
            cleared: cleared.clone(),
            marks: marks.clone(),
        }
    }

    pub(super) fn progress(&self, root: KeyId) -> Progress {
        let (ended, done) = self.trail.rounds.get(&short(root.0)).copied().unwrap_or_default();
        Progress { ended, done }
    }

    /// The trail, with all that `attempt` has seen. Of the many keys that were simply done, it keeps
    /// track only of those that something has `aimed` to undo.
    pub(super) fn and(&self, attempt: &Attempt, aimed: &BTreeSet<KeyId>) -> Trail {
        let mut trail = self.trail.clone();
        if self.is_damaged {
            trail.mark_partial();
        }
        for (tool, seen) in &attempt.tools {
            let mut mentions = Numbers::default();
            seen.mentioned.values().for_each(|positions| mentions.extend(positions));
            if seen.positions.last().is_some() {
                let shelves = trail.shelves.entry(trail.number).or_default();
                let read = Read { results: seen.positions.without(&mentions), mentions };
                shelves.entry(Trail::tool_of(tool)).or_default().add(&read);
            }
            let choices = seen.doubts.iter().map(|(key, runs)| Record::choice(*key, *runs));
            trail.marks.extend(seen.marks.iter().copied().chain(choices).map(|mark| short(mark.0)));
        }
        aimed.iter().for_each(|root| trail.advance(short(root.0), (0, None)));
        for (root, &Progress { ended, done }) in &attempt.rounds {
            if ended > 0 || done > Some(0) || trail.rounds.contains_key(&short(root.0)) {
                trail.advance(short(root.0), (ended, done));
            }
        }
        trail
    }
}
