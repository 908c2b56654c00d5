//! A set of counters, kept as runs so that a long turn stays as cheap as a short one.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Sorted, disjoint, non-adjacent runs of numbers, each as its first and last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<(u64, u64)>")]
pub(crate) struct Numbers(Vec<(u64, u64)>);

impl Numbers {
    pub(crate) fn last(&self) -> Option<u64> {
        self.0.last().map(|&(_, last)| last)
    }

    pub(crate) fn first(&self) -> Option<u64> {
        self.0.first().map(|&(first, _)| first)
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        let at = self.0.partition_point(|&(_, last)| last < number);
        self.0.get(at).is_some_and(|&(first, _)| first <= number)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    pub(crate) fn insert(&mut self, number: u64) {
        self.insert_run(number, number);
    }

    pub(crate) fn extend(&mut self, more: &Self) {
        more.0.iter().for_each(|&(first, last)| self.insert_run(first, last));
    }

    pub(crate) fn insert_run(&mut self, first: u64, last: u64) {
        let from = self.0.partition_point(|&(_, end)| end.saturating_add(1) < first);
        let to = self.0.partition_point(|&(start, _)| start <= last.saturating_add(1));
        let touched = self.0[from..to].iter();
        let merged = touched.fold((first, last), |(a, b), &(c, d)| (a.min(c), b.max(d)));
        self.0.splice(from..to, [merged]);
    }

    pub(crate) fn remove(&mut self, number: u64) {
        let at = self.0.partition_point(|&(_, last)| last < number);
        if let Some(&(first, last)) = self.0.get(at).filter(|&&(first, _)| first <= number) {
            let below = (first < number).then(|| (first, number - 1));
            let above = (number < last).then(|| (number + 1, last));
            self.0.splice(at..=at, below.into_iter().chain(above));
        }
    }

    pub(crate) fn without(&self, others: &Self) -> Self {
        let left = self.0.iter().flat_map(|&(first, last)| {
            let gaps = others.gaps(first).take_while(move |gap| *gap.start() <= last);
            gaps.map(move |gap| (*gap.start(), last.min(*gap.end())))
        });
        Self(left.collect())
    }

    /// The runs that are not in the set, from `start` up. The last has no end.
    pub(crate) fn gaps(&self, start: u64) -> impl Iterator<Item = RangeInclusive<u64>> {
        let starts = self.0.iter().map(|&(_, last)| last.checked_add(1));
        let ends = self.0.iter().map(|&(first, _)| first.checked_sub(1));
        let bounds = [Some(start)].into_iter().chain(starts).zip(ends.chain([Some(u64::MAX)]));
        bounds
            .filter_map(move |(from, to)| Some(from?.max(start)..=to?))
            .filter(|gap| !gap.is_empty())
    }
}

impl TryFrom<Vec<(u64, u64)>> for Numbers {
    type Error = &'static str;

    fn try_from(runs: Vec<(u64, u64)>) -> Result<Self, Self::Error> {
        let sound = runs.iter().all(|&(first, last)| first <= last && last < u64::MAX)
            && runs.is_sorted_by(|a, b| a.1 + 1 < b.0);
        if sound { Ok(Self(runs)) } else { Err("its runs of numbers are out of order") }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn gaps_are_exactly_the_numbers_not_in_the_set() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut runs, mut plain) = (Numbers::default(), BTreeSet::new());
            for _ in 0..random.usize(0..30) {
                let number = random.u64(0..20);
                if random.u8(0..4) == 0 {
                    runs.remove(number);
                    plain.remove(&number);
                } else {
                    let last = number + random.u64(0..3);
                    runs.insert_run(number, last);
                    plain.extend(number..=last);
                }
            }
            assert!(runs.iter().eq(plain.iter().copied()), "seed {seed}");
            assert!((0..25).all(|n| runs.contains(n) == plain.contains(&n)), "seed {seed}");
            let start = random.u64(0..3);
            let missing: Vec<_> = (start..).filter(|n| !plain.contains(n)).take(25).collect();
            assert_eq!(
                runs.gaps(start).flatten().take(25).collect::<Vec<_>>(),
                missing,
                "seed {seed}"
            );
            assert_eq!(Numbers::try_from(runs.0.clone()), Ok(runs), "seed {seed}");
        }
    }
}
