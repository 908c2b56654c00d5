//! Links: how a turn keeps track of other turns' records.
//!
//! A turn that is answered or held by such a record puts a link to it on its own shelf. The turn's
//! other attempts then meet it too, although it may have been delivered or passed by then.

use std::sync::Arc;

use super::txn::Txn;
use crate::base::KeyId;
use crate::model::{Event, Life, Record, RoundId, StoreError, Stored};

/// How many of the turns that a record has answered it names. An older one still has its link.
const TURNS_REMEMBERED: usize = 32;

/// A link, and the record that it leads to.
pub(super) type Linked = [Arc<Record>; 2];

/// The key of the link from `caller`'s turn to `target`, where no call's own key can serve.
pub(super) fn reminder_key(target: KeyId, caller: &Record) -> KeyId {
    let turn = caller.origin.turn.as_deref().unwrap_or_default();
    KeyId::of("reminder", &[target.as_bytes(), turn.as_bytes()])
        .in_lane(caller.origin.lane.as_deref())
}

/// Puts `target` on the shelf of `caller`'s turn.
pub(super) fn remind(
    txn: &mut Txn<'_>,
    caller: &Record,
    target: Arc<Record>,
    position: u64,
) -> Result<Linked, StoreError> {
    let outline = target.outline();
    let arguments = Stored { is_cut: false, ..outline.arguments.clone() };
    let mut own = caller.clone();
    (own.key, own.arguments) = (reminder_key(target.key, caller), arguments);
    (own.round, own.shape) = Default::default();
    link(txn, own, Some(position), Arc::unwrap_or_clone(target), None)
}

/// Makes `key` lead `caller`'s turn to `round`. Unlike other links, it does not keep the round's
/// payloads any longer, since a tombstone serves it as well.
pub(super) fn pin(
    txn: &mut Txn<'_>,
    key: KeyId,
    caller: &Record,
    round: RoundId,
) -> Result<(), StoreError> {
    let arguments =
        Stored { is_cut: false, ..Arc::new(caller.clone()).outline().arguments.clone() };
    let mut pin =
        Record::blank(key, caller.kind, [&caller.namespace, &caller.tool], arguments, txn.now);
    (pin.origin, pin.parent) = (caller.origin.clone(), caller.parent);
    (pin.life, pin.round.id) = (Life::Attached { to: round.key() }, Some(round));
    (pin.retention_secs, pin.expires_at) =
        (caller.retention_secs, Some(txn.now.plus(caller.retention())));
    txn.put(pin).map(drop)
}

/// Makes the call's `own` key lead to `target`, which answers it from now on.
pub(super) fn attach(
    txn: &mut Txn<'_>,
    own: Record,
    target: Arc<Record>,
    mut position: Option<u64>,
) -> Result<Linked, StoreError> {
    let reminder = txn.get(reminder_key(target.key, &own))?;
    if let Some(reminder) = reminder.filter(|reminder| reminder.position.is_some()) {
        let mut reminder = Arc::unwrap_or_clone(reminder);
        position = reminder.position.take();
        txn.put(reminder)?;
    }
    let mut target = Arc::unwrap_or_clone(target);
    if target.meets_other_turns() {
        let turns = &mut target.answered_turns;
        turns.extend(own.answered_turns.iter().chain(&own.origin.turn).cloned());
        turns.drain(..turns.len().saturating_sub(TURNS_REMEMBERED));
    }
    link(txn, own, position, target, Some(Event::Attached))
}

/// Makes `own` lead to `target`, which is then kept for as long as it is.
fn link(
    txn: &mut Txn<'_>,
    mut own: Record,
    position: Option<u64>,
    mut target: Record,
    event: Option<Event>,
) -> Result<Linked, StoreError> {
    let expires_at = txn.now.plus(own.retention());
    target.expires_at = target.expires_at.map(|its_own| its_own.max(expires_at));
    let target = match event {
        Some(event) => txn.put_logged(target, (event, None))?,
        None => txn.put(target)?,
    };
    own.life = Life::Attached { to: target.key };
    (own.position, own.changed_at, own.expires_at) = (position, txn.now, Some(expires_at));
    let link = txn.put_logged(own, (Event::Attached, Some(format!("to {:.12}", target.key))))?;
    Ok([link, target])
}
