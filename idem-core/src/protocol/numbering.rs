//! The numbers that tell a step's identical calls apart, from each other and from the turn's earlier ones.
//!
//! A call's *rank* is its place among them in the step, and never changes. Its number is in its key.

use std::collections::BTreeMap;

use crate::base::Numbers;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Numbering {
    /// By call id.
    ranks: BTreeMap<String, usize>,
    by_rank: Vec<u64>,
    /// Those, and the ones whose results the attempt has.
    taken: Numbers,
    /// Those of them that a search of the stamps may only have stridden over.
    presumed: Numbers,
}

impl Numbering {
    pub(super) fn after(taken: Numbers, is_presumed: bool) -> Self {
        let presumed = if is_presumed { taken.clone() } else { Numbers::default() };
        Self { taken, presumed, ..Self::default() }
    }

    /// A call's rank and number. One that has no id is the first call again.
    pub(super) fn of_call(&mut self, call_id: Option<&str>) -> (usize, u64) {
        let next = self.ranks.len();
        let rank = call_id.map_or(0, |id| *self.ranks.entry(id.to_owned()).or_insert(next));
        self.of_rank(rank).map_or_else(|| self.of_another_call(), |number| (rank, number))
    }

    /// The next rank, and the lowest number that is free.
    pub(super) fn of_another_call(&mut self) -> (usize, u64) {
        let (rank, number) = (self.by_rank.len(), self.take_first_free(0));
        self.by_rank.push(number);
        (rank, number)
    }

    pub(super) fn of_rank(&self, rank: usize) -> Option<u64> {
        self.by_rank.get(rank).copied()
    }

    /// Gives a call `number` in exchange for its own, if that is free. Returns whether it has it now.
    pub(super) fn change(&mut self, rank: usize, number: u64) -> bool {
        let Some(own) = self.by_rank.get_mut(rank) else { return false };
        if !self.taken.contains(number) || self.presumed.contains(number) {
            self.presumed.remove(number);
            self.taken.remove(std::mem::replace(own, number));
            self.taken.insert(number);
        }
        *own == number
    }

    /// Gives a call the first free number from `next` on. Its old one stays taken.
    pub(super) fn move_on(&mut self, rank: usize, next: u64) {
        if rank < self.by_rank.len() {
            self.by_rank[rank] = self.take_first_free(next);
        }
    }

    pub(super) fn free(&mut self, number: u64) {
        self.taken.remove(number);
    }

    fn take_first_free(&mut self, from: u64) -> u64 {
        let free = self.taken.gaps(from).next().map_or(u64::MAX, |gap| *gap.start());
        self.taken.insert(free);
        free
    }
}
