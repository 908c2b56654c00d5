//! What a change to one record does to others: its parent, its key's first round, and the call that
//! it undoes.

use std::sync::Arc;

use super::transition::Change;
use super::txn::Txn;
use crate::model::{Event, Record, RoundId, State, StoreError, Undone};

/// `new` has just been written over `old`.
pub(super) fn spread(
    txn: &mut Txn<'_>,
    old: Option<&Record>,
    new: &Record,
) -> Result<(), StoreError> {
    let is_live = new.is_live_part();
    if is_live != old.is_some_and(Record::is_live_part)
        && let Some(parent) = new.parent
        && let Some(mut parent) = txn.get(parent)?
    {
        if parent.unwinding.is_some() && new.is_undone() {
            let unwinding = Arc::make_mut(&mut parent).unwinding.iter_mut();
            unwinding.for_each(|it| it.parts.retain(|part| *part != new.key));
        }
        txn.apply(parent, Change::Part { live: is_live })?;
    }
    if new.is_pin() || old.is_some_and(|old| old.state() == new.state()) {
        return Ok(());
    }
    if old.is_none_or(|old| !old.may_have_effect() && new.may_have_effect()) {
        take_stand(txn, new)?;
    }
    new.round.undoes.map_or(Ok(()), |target| undo(txn, target, new))
}

/// A new round stands. So does an old one that turns out to have had an effect, unless a later has too.
fn take_stand(txn: &mut Txn<'_>, record: &Record) -> Result<(), StoreError> {
    let id = record.round_id();
    let Some(first) = txn.get(id.root)?.filter(|first| first.round.standing != id.number) else {
        return Ok(());
    };
    let later = txn.get(id.numbered(first.round.standing).key())?;
    if id.number < first.round.standing && later.is_some_and(|it| it.may_have_effect()) {
        let detail = Some(format!("round {} ran as well", first.round.standing));
        txn.log(record, (Event::Duplicate, detail), txn.origin, 1);
        txn.has_found_duplicate = true;
        return Ok(());
    }
    let mut first = Arc::unwrap_or_clone(first);
    (first.round.opened, first.round.standing) = (first.round.opened.max(id.number), id.number);
    txn.put(first).map(drop)
}

fn undo(txn: &mut Txn<'_>, target: RoundId, by: &Record) -> Result<(), StoreError> {
    let Some(target) = txn.follow(target.key(), |_| false)?.filter(|it| !it.is_undone()) else {
        return Ok(());
    };
    let mut target = Arc::unwrap_or_clone(target);
    match by.state() {
        State::Done => {
            let how = if by.is_compensation() { Undone::ByCompensation } else { Undone::ByTool };
            target.round.undone = Some(how);
            // A tombstone has no history, and nothing would sweep a new one.
            if !target.tombstone {
                txn.log(
                    &target,
                    (Event::Undone, Some(format!("by {}", by.label()))),
                    txn.origin,
                    1,
                );
            }
        }
        state if state.is_unresolved() && target.round.undoing != Some(by.key) => {
            target.round.undoing = Some(by.key);
        }
        _ => return Ok(()),
    }
    txn.put(target).map(drop)
}
