//! What a change to one record does to others: its parent, its key's first round, and the call that
//! it undoes.

use std::sync::Arc;

use super::MAX_LINKS;
use super::transition::Change;
use super::txn::Txn;
use crate::base::KeyId;
use crate::model::{Event, Record, State, StoreError, Undone};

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
    if new.kind.is_business() && new.state() == State::Done {
        enlist(txn, new)?;
    }
    new.round.undoes.map_or(Ok(()), |target| undo(txn, target.key(), new))
}

/// Compensating a part takes back all that it did, so it must know the business keys among that.
fn enlist(txn: &mut Txn<'_>, done: &Record) -> Result<(), StoreError> {
    let mut next = done.parent;
    for _ in 0..MAX_LINKS {
        let Some(outer) = next.map(|key| txn.get(key)).transpose()?.flatten() else { break };
        next = outer.parent;
        if outer.round.inner.is_some() {
            let mut outer = Arc::unwrap_or_clone(outer);
            outer.round.inner.get_or_insert_default().push(done.key);
            txn.put(outer)?;
        }
    }
    Ok(())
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
        txn.log(record, (Event::Duplicate, detail));
        txn.has_found_duplicate = true;
        return Ok(());
    }
    let mut first = Arc::unwrap_or_clone(first);
    (first.round.opened, first.round.standing) = (first.round.opened.max(id.number), id.number);
    txn.put(first).map(drop)
}

fn undo(txn: &mut Txn<'_>, target: KeyId, by: &Record) -> Result<(), StoreError> {
    let Some(target) = txn.follow(target, |_| false)?.filter(|it| !it.is_undone()) else {
        return Ok(());
    };
    let (mut target, mut inner) = (Arc::unwrap_or_clone(target), Vec::new());
    match by.state() {
        State::Done => {
            let how = if by.is_compensation() { Undone::ByCompensation } else { Undone::ByTool };
            (target.round.undone, target.round.undoing) = (Some(how), Some(by.key));
            inner.extend(target.round.inner.take_if(|_| by.is_compensation()).unwrap_or_default());
            // A tombstone has no history, and nothing would sweep a new one.
            if !target.tombstone {
                txn.log(&target, (Event::Undone, Some(format!("by {}", by.label()))));
            }
        }
        state if state.is_unresolved() && target.round.undoing != Some(by.key) => {
            target.round.undoing = Some(by.key);
        }
        _ => return Ok(()),
    }
    txn.put(target)?;
    inner.into_iter().try_for_each(|key| undo(txn, key, by))
}
