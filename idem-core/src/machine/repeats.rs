//! Which of a turn's identical calls a transcript has the results of. Stamps name those by position,
//! and a key needs the number.

use serde::{Deserialize, Serialize};

use super::sight::Stamped;
use super::txn::Txn;
use crate::base::{Numbers, Recipe};
use crate::model::StoreError;

/// Asked for a step whose calls come in separate requests, so that each numbers them all alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Recall {
    pub(crate) tool: String,
    pub(crate) stamped: Stamped,
    /// Each of the step's wordings, and how many calls repeat the first that has it.
    pub(crate) calls: Vec<(Recipe, u8)>,
}

impl Recall {
    /// For each wording, the numbers that are taken, as far as it takes to number its calls.
    pub(super) fn decide(&self, txn: &mut Txn<'_>) -> Result<Vec<Numbers>, StoreError> {
        let taken_for = |(recipe, count): &(Recipe, u8)| {
            let (mut taken, mut from) = (Numbers::default(), 0);
            for _ in 0..=*count {
                let free = first_unread(txn, &self.stamped, (&self.tool, recipe), from)?;
                if free > from {
                    taken.insert_run(from, free - 1);
                }
                from = free.saturating_add(1);
            }
            Ok(taken)
        };
        self.calls.iter().map(taken_for).collect()
    }
}

/// A number, from `from` on, whose result the stamps lack. It doubles its stride, so it may pass
/// another such: the survey then finds that twin.
pub(super) fn first_unread(
    txn: &mut Txn<'_>,
    stamped: &Stamped,
    (tool, recipe): (&str, &Recipe),
    from: u64,
) -> Result<u64, StoreError> {
    let mut is_read = |number| {
        let entry = txn.get(recipe.numbered(number).id(txn.namespace, tool))?;
        Ok::<_, StoreError>(entry.is_some_and(|entry| stamped.has_result_of(&entry)))
    };
    if !is_read(from)? {
        return Ok(from);
    }
    let (mut read, mut unread) = (from, from.saturating_add(1));
    while unread < u64::MAX && is_read(unread)? {
        (read, unread) = (unread, unread.saturating_add(unread - from));
    }
    while unread - read > 1 {
        let middle = read.midpoint(unread);
        *(if is_read(middle)? { &mut read } else { &mut unread }) = middle;
    }
    Ok(unread)
}
