//! Holds and orphans: finding the earlier calls that a new one may be repeating.
//!
//! A tool's records in a turn take rising positions, and an attempt knows the positions that it has
//! seen. So the check reads only what is unseen, however long the conversation is.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::begin::Placed;
use super::transition::Change;
use super::txn::Txn;
use crate::audit::Event;
use crate::key::KeyId;
use crate::numbers::Numbers;
use crate::policy::Replan;
use crate::record::{Record, State};
use crate::store::StoreError;

/// The most vacant positions that one reply names. The next names the rest.
const MAX_VACANT: usize = 1000;

/// What cannot hold a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sight {
    /// Positions in the call's lane.
    pub(crate) positions: Numbers,
    /// The [sightings](Record::sighting) of what the model was shown, and the keys of what the host
    /// has released.
    pub(crate) seen: BTreeSet<KeyId>,
    /// Records of the step's other calls, and other turns' whose callers are known to be alive.
    pub(crate) exempt: BTreeSet<KeyId>,
}

impl Sight {
    fn has_seen(&self, record: &Record) -> bool {
        self.seen.contains(&record.key) || self.seen.contains(&record.sighting())
    }
}

/// A record that stands in a call's way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rival {
    /// The key by which it was found, which is an attachment's if one leads to it.
    pub(crate) key: KeyId,
    pub(crate) placed: Placed,
}

#[derive(Default)]
pub(super) struct Check {
    pub(super) rivals: Vec<Rival>,
    pub(super) next_position: u64,
    /// Positions that this attempt need not read again.
    pub(super) vacant: Vec<u64>,
    seen_orphans: Vec<Arc<Record>>,
}

impl Check {
    /// `caller` goes ahead, so the orphans that it knew of hold no later turn.
    pub(super) fn pass(&mut self, txn: &mut Txn<'_>, caller: &Record) -> Result<(), StoreError> {
        for orphan in std::mem::take(&mut self.seen_orphans) {
            let Some(orphan) = txn.get(orphan.key)?.filter(|orphan| !orphan.passed) else {
                continue;
            };
            let orphan = Record { passed: true, ..Arc::unwrap_or_clone(orphan) };
            if orphan.shares_turn_with(caller) || is_attached_in(&orphan, caller) {
                txn.put(orphan)?;
                continue;
            }
            // This turn's other attempts have not seen it, so it must go on holding them.
            let turn = caller.origin.turn.as_deref().unwrap_or_default();
            let reminder = Record {
                key: KeyId::of("passed", &[orphan.key.as_bytes(), turn.as_bytes()]),
                arguments: orphan.arguments.clone(),
                position: Some(self.next_position),
                ..caller.clone()
            };
            link(txn, reminder, orphan, "after a hold, ")?;
            self.vacant.push(self.next_position);
            self.next_position = self.next_position.saturating_add(1);
        }
        Ok(())
    }
}

impl Record {
    /// Names the record under its current provider key. One that the model saw in doubt is news
    /// again if it was not applied and someone then ran it.
    pub(crate) fn sighting(&self) -> KeyId {
        KeyId::of("seen", &[self.key.as_bytes(), &self.generation.to_be_bytes()])
    }

    pub(crate) fn shares_turn_with(&self, other: &Self) -> bool {
        (&self.origin.conversation, &self.origin.turn, self.parent)
            == (&other.origin.conversation, &other.origin.turn, other.parent)
    }
}

/// Looks for records that hold `caller`, whose own record is `own`.
pub(super) fn check(
    txn: &mut Txn<'_>,
    sight: &Sight,
    caller: &Record,
    own: KeyId,
    replan: Replan,
) -> Result<Check, StoreError> {
    let mut check = Check::default();
    let mut candidates = Vec::new();
    if replan != Replan::Run {
        let lane = unseen_in_lane(txn, sight, caller)?;
        check.next_position = next_position(sight, &lane);
        check.vacant = vacant(sight, &lane);
        candidates.extend(lane.iter().map(|record| (record.key, record.position)));
    }
    for other in watched(txn, caller)? {
        let identical = other.arguments.fingerprint == caller.arguments.fingerprint;
        if other.shares_turn_with(caller) {
            if other.orphan && other.key != own && sight.has_seen(&other) {
                check.seen_orphans.push(other);
            }
        } else if (replan != Replan::Run && other.holds_later_turns())
            || (identical && !other.orphan)
        {
            candidates.push((other.key, None));
        }
    }
    for (key, position) in candidates {
        let Some(found) = txn.current(key)? else { continue };
        let record = match found.attached_to {
            Some(target) => txn.current(target)?,
            None => Some(found),
        };
        let Some(record) =
            record.filter(|record| record.state != State::NotApplied && record.key != own)
        else {
            continue;
        };
        // Nothing can acknowledge a nested hold, so a call that had no effect would hold for ever.
        if caller.parent.is_some() && !record.may_have_effect() {
            continue;
        }
        let is_exempt = sight.exempt.contains(&key) || sight.exempt.contains(&record.key);
        if sight.seen.contains(&key) || sight.has_seen(&record) {
            check.seen_orphans.extend(Some(record).filter(|record| record.orphan));
        } else if !is_exempt && (position.is_some() || !is_attached_in(&record, caller)) {
            check.rivals.push(Rival { key, placed: Placed { record, position } });
        }
    }
    Ok(check)
}

/// Attaches a call that is about to run to an identical orphan of another turn, if there is one.
/// Returns the attachment and the orphan.
pub(super) fn attach(
    txn: &mut Txn<'_>,
    sight: &Sight,
    caller: &Record,
) -> Result<Option<[Arc<Record>; 2]>, StoreError> {
    let Some(orphan) = watched(txn, caller)?.into_iter().find(|other| {
        other.orphan
            && other.arguments.fingerprint == caller.arguments.fingerprint
            && !other.shares_turn_with(caller)
            // A second identical call in this turn is the model asking twice.
            && !is_attached_in(other, caller)
    }) else {
        return Ok(None);
    };

    let position = match orphan.position {
        Some(_) => Some(next_position(sight, &unseen_in_lane(txn, sight, caller)?)),
        None => None,
    };
    let mut orphan = Arc::unwrap_or_clone(orphan);
    orphan.attached_turns.extend(caller.origin.turn.clone());
    let [link, orphan] = link(txn, Record { position, ..caller.clone() }, orphan, "")?;
    txn.log(&orphan, (Event::Attached, None), txn.origin, 1);
    Ok(Some([link, orphan]))
}

/// Makes `own` lead to `orphan`, which is then kept for as long as it is. Returns both.
fn link(
    txn: &mut Txn<'_>,
    own: Record,
    mut orphan: Record,
    occasion: &str,
) -> Result<[Arc<Record>; 2], StoreError> {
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

fn is_attached_in(orphan: &Record, caller: &Record) -> bool {
    caller.origin.turn.as_ref().is_some_and(|turn| orphan.attached_turns.contains(turn))
}

fn unseen_in_lane(
    txn: &mut Txn<'_>,
    sight: &Sight,
    caller: &Record,
) -> Result<Vec<Arc<Record>>, StoreError> {
    let lane = caller.lane();
    let mut unseen = Vec::new();
    for gap in sight.positions.gaps(1) {
        unseen.extend(txn.placed(lane.places(gap), usize::MAX)?);
    }
    Ok(unseen)
}

/// The positions behind the attempt's last that hold nothing. They stay so, because a record that
/// was not applied takes a new position when it runs again.
fn vacant(sight: &Sight, unseen: &[Arc<Record>]) -> Vec<u64> {
    let taken = unseen.iter().filter(|record| record.state != State::NotApplied);
    let taken: BTreeSet<_> = taken.filter_map(|record| record.position).collect();
    let last = sight.positions.last().unwrap_or(0);
    let behind = sight.positions.gaps(1).flatten().take_while(|position| *position < last);
    behind.filter(|position| !taken.contains(position)).take(MAX_VACANT).collect()
}

fn next_position(sight: &Sight, unseen: &[Arc<Record>]) -> u64 {
    let taken = unseen.iter().map(|record| record.position).max().flatten();
    taken.max(sight.positions.last()).unwrap_or(0).saturating_add(1)
}

/// The conversation's orphans and running calls that could bear on `caller`, oldest first.
fn watched(txn: &mut Txn<'_>, caller: &Record) -> Result<Vec<Arc<Record>>, StoreError> {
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
