//! Holds: finding the earlier calls that a new one may be repeating.
//!
//! A tool's records in a turn take rising positions, and an attempt knows the positions that it has
//! seen. So the check reads only what is unseen, however long the conversation is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::begin::Placed;
use super::orphans::{self, is_attached_in, spoken_for, watched};
use super::txn::Txn;
use crate::key::{Digest, KeyId};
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
    /// The step's calls that are identical to an orphan, each with its hash of arguments.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) repeats: BTreeMap<KeyId, Digest>,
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
            if orphans::pass(txn, caller, orphan.key, self.next_position)? {
                self.vacant.push(self.next_position);
                self.next_position = self.next_position.saturating_add(1);
            }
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
    let mut spoken_for = spoken_for(txn, sight, caller)?;
    for other in watched(txn, caller)? {
        let identical = other.arguments.fingerprint == caller.arguments.fingerprint;
        let is_attached = own != caller.key;
        // Recovering one of several identical orphans repeats none of the others.
        if is_attached && identical && other.orphan && !other.shares_turn_with(caller) {
            spoken_for.insert(other.key);
        }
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
        let record = txn.behind(key)?;
        let Some(record) =
            record.filter(|record| record.state != State::NotApplied && record.key != own)
        else {
            continue;
        };
        // Nothing can acknowledge a nested hold, so a call that had no effect would hold for ever.
        if caller.parent.is_some() && !record.may_have_effect() {
            continue;
        }
        let is_exempt = sight.exempt.contains(&key)
            || sight.exempt.contains(&record.key)
            || spoken_for.contains(&key);
        if sight.seen.contains(&key) || sight.has_seen(&record) {
            check.seen_orphans.extend(Some(record).filter(|record| record.orphan));
        } else if !is_exempt && (position.is_some() || !is_attached_in(&record, caller)) {
            check.rivals.push(Rival { key, placed: Placed { record, position } });
        }
    }
    Ok(check)
}

/// The position that the next record in `caller`'s lane takes.
pub(super) fn free_position(
    txn: &mut Txn<'_>,
    sight: &Sight,
    caller: &Record,
) -> Result<u64, StoreError> {
    Ok(next_position(sight, &unseen_in_lane(txn, sight, caller)?))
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
