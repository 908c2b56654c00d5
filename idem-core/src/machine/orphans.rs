//! Orphans: how a turn meets the calls that an earlier one left open.
//!
//! A turn that meets such a record leaves a link to it in its own lane. So the turn's other attempts
//! are held by it, or replay it, although it has stopped being an orphan by then.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::holds::{Sight, free_position};
use super::transition::Change;
use super::txn::Txn;
use crate::audit::Event;
use crate::key::{KeyId, Recipe};
use crate::record::{Record, State};
use crate::store::StoreError;

/// A link, and the record that it leads to.
pub(super) type Linked = [Arc<Record>; 2];

/// The conversation's orphans and running calls that could bear on `caller`, oldest first.
pub(super) fn watched(txn: &mut Txn<'_>, caller: &Record) -> Result<Vec<Arc<Record>>, StoreError> {
    let mut records = Vec::new();
    if caller.can_be_orphan() {
        for holding in [true, false] {
            for record in txn.watched(caller.orphan_tag(holding))? {
                records.push(txn.apply(record, Change::Lapse)?);
            }
        }
    }
    Ok(records)
}

/// Attaches a call that is about to run to an identical orphan of another turn, if there is one.
pub(super) fn attach(
    txn: &mut Txn<'_>,
    sight: &Sight,
    recipe: &Recipe,
    caller: &Record,
) -> Result<Option<Linked>, StoreError> {
    let mut orphans = attachable(txn, caller)?.into_iter();
    // The lowest occurrences are served first, whichever call comes first: they are the ones that a
    // lone repeat of the call will have.
    for earlier in recipe.earlier_occurrences() {
        if orphans.len() == 0 {
            break;
        }
        if is_unclaimed(txn, earlier.id(txn.namespace, &caller.tool))? {
            orphans.next();
        }
    }
    orphans.next().map(|orphan| join(txn, sight, caller.clone(), orphan)).transpose()
}

/// Links a `once` call to its own record, if another turn left that open.
pub(super) fn revisit(
    txn: &mut Txn<'_>,
    sight: &Sight,
    caller: &Record,
    record: &Arc<Record>,
) -> Result<Option<Linked>, StoreError> {
    if record.position.is_none() || record.shares_turn_with(caller) {
        return Ok(None);
    }
    let link = reminder(caller, record);
    match txn.get(link.key)? {
        Some(link) => Ok(Some([link, Arc::clone(record)])),
        None if record.orphan || record.state.is_unresolved() => {
            join(txn, sight, link, Arc::clone(record)).map(Some)
        }
        None => Ok(None),
    }
}

/// Fills the position of a `once` record that was not applied and has now moved to `caller`'s turn,
/// since a lane must never use a position twice. Returns the record.
pub(super) fn leave_behind(
    txn: &mut Txn<'_>,
    caller: &Record,
    was: &Record,
    record: Arc<Record>,
) -> Result<Arc<Record>, StoreError> {
    let left = Record { origin: was.origin.clone(), position: was.position, ..caller.clone() };
    let own = reminder(&left, was);
    let [_, record] = link(txn, own, Arc::unwrap_or_clone(record), "run in another turn, ")?;
    Ok(record)
}

/// Marks an orphan that `caller` knew of and went past, so that it holds no later turn. Says whether
/// that took `position` for a link.
pub(super) fn pass(
    txn: &mut Txn<'_>,
    caller: &Record,
    orphan: KeyId,
    position: u64,
) -> Result<bool, StoreError> {
    let Some(orphan) = txn.get(orphan)?.filter(|orphan| !orphan.passed) else { return Ok(false) };
    let orphan = Record { passed: true, ..Arc::unwrap_or_clone(orphan) };
    if orphan.shares_turn_with(caller) || is_attached_in(&orphan, caller) {
        return txn.put(orphan).map(|_| false);
    }
    // This turn's other attempts have not seen it, so it must go on holding them.
    let own = Record { position: Some(position), ..reminder(caller, &orphan) };
    link(txn, own, orphan, "after a hold, ").map(|_| true)
}

/// The orphans that the step's other calls are about to attach to. Each call stands for one only.
pub(super) fn spoken_for(
    txn: &mut Txn<'_>,
    sight: &Sight,
    caller: &Record,
) -> Result<BTreeSet<KeyId>, StoreError> {
    let mut taken = BTreeSet::new();
    for (&key, &fingerprint) in &sight.repeats {
        if key != caller.key && is_unclaimed(txn, key)? {
            let mut sibling = caller.clone();
            sibling.arguments.fingerprint = fingerprint;
            let orphans = attachable(txn, &sibling)?;
            taken.extend(orphans.iter().map(|orphan| orphan.key).find(|key| !taken.contains(key)));
        }
    }
    Ok(taken)
}

pub(super) fn is_attached_in(orphan: &Record, caller: &Record) -> bool {
    caller.origin.turn.as_ref().is_some_and(|turn| orphan.attached_turns.contains(turn))
}

fn is_unclaimed(txn: &mut Txn<'_>, key: KeyId) -> Result<bool, StoreError> {
    Ok(txn.get(key)?.is_none_or(|record| record.state == State::NotApplied))
}

/// Other turns' orphans that are identical to `caller`, in the order in which its turn takes them.
fn attachable(txn: &mut Txn<'_>, caller: &Record) -> Result<Vec<Arc<Record>>, StoreError> {
    let mut orphans = watched(txn, caller)?;
    orphans.retain(|other| {
        other.orphan
            && other.arguments.fingerprint == caller.arguments.fingerprint
            && !other.shares_turn_with(caller)
            // A second identical call in this turn is the model asking twice.
            && !is_attached_in(other, caller)
    });
    Ok(orphans)
}

/// The makings of a link from `caller`'s turn to `target`, where no call's own key can serve.
fn reminder(caller: &Record, target: &Record) -> Record {
    let turn = caller.origin.turn.as_deref().unwrap_or_default();
    Record {
        key: KeyId::of("reminder", &[target.key.as_bytes(), turn.as_bytes()]),
        arguments: target.arguments.clone(),
        ..caller.clone()
    }
}

/// Makes `own` its turn's one link to `orphan`.
fn join(
    txn: &mut Txn<'_>,
    sight: &Sight,
    own: Record,
    orphan: Arc<Record>,
) -> Result<Linked, StoreError> {
    let position = orphan.position.map(|_| free_position(txn, sight, &own)).transpose()?;
    let mut orphan = Arc::unwrap_or_clone(orphan);
    orphan.attached_turns.extend(own.attached_turns.iter().chain(&own.origin.turn).cloned());
    let [link, orphan] = link(txn, Record { position, ..own }, orphan, "")?;
    txn.log(&orphan, (Event::Attached, None), txn.origin, 1);
    Ok([link, orphan])
}

/// Makes `own` lead to `orphan`, which is then kept for as long as it is.
fn link(
    txn: &mut Txn<'_>,
    own: Record,
    mut orphan: Record,
    occasion: &str,
) -> Result<Linked, StoreError> {
    let expires_at = txn.now.plus(own.retention());
    orphan.expires_at = orphan.expires_at.map(|own| own.max(expires_at));
    let orphan = txn.put(orphan)?;
    let link = txn.put(Record {
        state: State::Attached,
        attached_to: Some(orphan.key),
        changed_at: txn.now,
        expires_at: Some(expires_at),
        ..own
    })?;
    let detail = format!("{occasion}to {:.12}", orphan.key);
    txn.log(&link, (Event::Attached, Some(detail)), txn.origin, 1);
    Ok([link, orphan])
}
