//! A retry across a deploy that gave its tool another kind of key, or other key arguments.
//!
//! It has a new key, so its own record cannot answer it. The turn's business keys stand at the far
//! end of their tool's shelf, grouped by the names of their key arguments, where such a retry finds
//! them without reading its own kind.

use std::sync::Arc;

use super::begin::Placed;
use super::meet::Seen;
use super::sight::Sight;
use super::survey::Rival;
use super::txn::{Scan, Txn};
use crate::model::{Event, Record, StoreError};

/// The records of `caller`'s turn and tool that are keyed in another way than its business key, and
/// that its attempt has not seen: `most` at most.
pub(super) fn rivals(
    txn: &mut Txn<'_>,
    sight: &Sight,
    caller: &Record,
    most: usize,
) -> Result<Vec<Rival>, StoreError> {
    let (mut known, mut rivals) = (sight.seen.clone(), Vec::new());
    known.extend(&sight.step);
    caller.positions_of_shape().inspect(|own| known.insert_run(*own.start(), *own.end()));
    for gap in known.gaps(1) {
        let mut scan = Scan::of(caller.shelf().places(gap));
        while rivals.len() < most
            && let Some(entry) = scan.next(txn)?
        {
            rivals.extend(rival(txn, (sight, caller), &entry)?);
        }
    }
    if sight.seen.last().is_some()
        || sight.stamped.as_ref().is_some_and(|it| it.own.mentions.last().is_some())
    {
        let mut doubts = Scan::watched(caller.tool_tag(), None);
        while rivals.len() < most
            && let Some(record) = doubts.next(txn)?
        {
            let is_read = record.shares_turn_with(caller)
                && record.position.is_some_and(|it| sight.has_read_at(it));
            rivals.extend(is_read.then(|| retried_doubt(sight, caller, record)).flatten());
        }
    }
    Ok(rivals)
}

/// A model that has read of a doubt is not held by it again, and is told that repeating the call is
/// safe. After a deploy that repeat has another key, so `record` holds it once more. So does an outcome
/// that its stalled run has reported since, until that is delivered.
pub(super) fn retried_doubt(sight: &Sight, caller: &Record, record: Arc<Record>) -> Option<Rival> {
    let is_late = record.is_open() && record.times(Event::LeaseLost) > 0;
    let holds = (record.state().is_unresolved() || is_late)
        && !sight.delivered.contains(&record.key)
        && !sight.has_read_of(record.key, &record)
        && record.arguments.differs_only_in_form(&caller.arguments);
    holds.then(|| Rival { via: record.key, placed: Placed { record, position: None } })
}

/// The same, for an attempt that knows the doubt by a mark.
pub(super) fn is_retried_twin(sight: &Sight, caller: &Record, record: &Record) -> bool {
    record.state().is_unresolved()
        && sight.of(record.key, record) == Seen::AsTwin
        && !sight.has(record.mention_as_other())
        && record.arguments.differs_only_in_form(&caller.arguments)
}

/// The record at a shelf's `entry`, if it should hold a call that is keyed in another way.
pub(super) fn rival(
    txn: &mut Txn<'_>,
    (sight, caller): (&Sight, &Record),
    entry: &Arc<Record>,
) -> Result<Option<Rival>, StoreError> {
    let via = entry.round_id().root;
    let holds = |record: &Arc<Record>| {
        record.may_have_effect()
            && !entry.position.is_some_and(|it| sight.is_mentioned_at(it))
            && ![via, record.key].iter().any(|key| sight.siblings.contains_key(key))
            && (!sight.has_read_of(via, record) || is_retried_twin(sight, caller, record))
    };
    let record = txn.behind(entry.key)?.filter(holds);
    Ok(record.map(|record| Rival { via, placed: Placed { record, position: entry.position } }))
}
