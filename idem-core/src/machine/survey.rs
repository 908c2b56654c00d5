//! Finding the earlier records that a call must meet before it runs.
//!
//! A tool's records in a turn stand on a shelf, at rising positions, and an attempt knows the
//! positions that it has seen. Other turns' records are watched only while they could matter. So a
//! survey reads no more in a long conversation than in a short one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::begin::{Begin, Placed};
use super::links::reminder_key;
use super::meet::{Earlier, Meeting, Seen, Standing, Terms, Tie};
use super::sight::{Sight, Stamped};
use super::transition::Change;
use super::turns::{stands_for_a_call, uncleared};
use super::txn::{Scan, Txn};
use super::{deploy, notes};
use crate::base::{Digest, KeyId, Kind, Numbers, Timestamp};
use crate::model::{
    Delivery, Lease, Life, OnUnknown, Record, State, StoreError, conversation_places,
};

/// How many records a hold has room for. The others go on holding.
const SHOWN: usize = 5;
/// With this many in the way, a call is held without looking further for one that answers it.
const MOST_RIVALS: usize = 64;

/// A record that stands in a call's way.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Rival {
    /// The key by which it was found, which is a link's if one leads to it.
    pub(crate) via: KeyId,
    pub(crate) placed: Placed,
}

/// Positions that a survey read and that no later one need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Cleared {
    /// They stay empty, because a record that was not applied takes a new one when it runs again.
    pub(crate) vacant: Numbers,
    pub(crate) siblings: Numbers,
}

/// What a call has met.
pub(super) struct Survey<'a> {
    begin: &'a Begin,
    sight: &'a Sight,
    /// Stands for the caller: its key, turn, tool and arguments.
    caller: &'a Record,
    /// The record that the call would run.
    own: KeyId,
    terms: Terms,
    met: BTreeSet<KeyId>,
    /// The other turns' records that the stamps lack.
    unstamped: BTreeSet<KeyId>,
    /// By hash of arguments, how many of the step's other calls still want a record to answer them.
    wanted: BTreeMap<Digest, usize>,
    passing: Vec<Arc<Record>>,
    /// The partly done record whose remainder the call is.
    completing: Option<KeyId>,
    /// The call has no request for approval of its own, so an identical one can serve it.
    can_join_queue: bool,
    /// The call finishes what may have begun, and what has stood in other calls' way ever since. So no
    /// call that is keyed in another way has taken its place, and none holds it up.
    is_under_way: bool,
    /// The last position on the shelf, as far as it was read.
    pub(super) last_position: u64,
    /// Another turn's record that answers the call, or else the first of this turn's that does.
    pub(super) answer: Option<Arc<Record>>,
    pub(super) twin: Option<Rival>,
    pub(super) rivals: Vec<(Rival, Meeting)>,
    pub(super) cleared: Cleared,
}

impl<'a> Survey<'a> {
    pub(super) fn take(
        txn: &mut Txn<'_>,
        begin: &'a Begin,
        sight: &'a Sight,
        caller: &'a Record,
        (own, is_resend): (&Record, bool),
    ) -> Result<Self, StoreError> {
        let terms = Terms {
            replan: begin.policy.replan,
            is_repeat: begin.again.is_some(),
            is_resend,
            is_absent: own.is_verified_absent(),
            is_relayed: begin.policy.reports_delivery,
            may_risk_doubt: false,
        };
        let (met, wanted, passing, answer, twin, rivals, cleared) = Default::default();
        let mut survey = Self {
            begin,
            sight,
            caller,
            own: own.key,
            terms,
            met,
            unstamped: BTreeSet::new(),
            wanted,
            passing,
            completing: None,
            can_join_queue: own.key == caller.key && !is_resend && !own.is_approved(),
            is_under_way: is_resend && own.may_have_effect() && !own.runs.is_revived,
            last_position: 0,
            answer,
            twin,
            rivals,
            cleared,
        };
        if begin.has_shelf() {
            survey.read_shelf(txn)?;
        } else if caller.kind == Kind::Business && !survey.is_under_way {
            let rivals = deploy::rivals(txn, sight, caller, MOST_RIVALS)?;
            survey.rivals.extend(rivals.into_iter().map(|rival| (rival, Meeting::Holds)));
        }
        if let Some(stamped) =
            sight.stamped.as_ref().filter(|_| begin.has_shelf() && caller.meets_other_turns())
        {
            survey.read_other_turns(txn, stamped)?;
        }
        if caller.meets_other_turns() {
            notes::send(txn, &sight.sent)?;
            // A record that has its receipt is not watched, so the scans would miss these.
            for key in &sight.retracted {
                let record = txn.get(*key)?.map(|it| txn.apply(it, Change::Retract)).transpose()?;
                record.map(|record| survey.meet_watched(txn, record)).transpose()?;
            }
            let step = sight.step.first().map(|first| caller.shelf().places(first..=u64::MAX));
            survey.read_watched(txn, Scan::watched(caller.tool_tag(), step))?;
            survey
                .read_watched(txn, Scan::watched(caller.twin_tag(), Some(caller.turn_places())))?;
            if !survey.is_decided() {
                survey.find_successor(txn, own)?;
            }
        }
        Ok(survey)
    }

    /// Keeps the rivals that a hold has room for, and says whether there were more.
    pub(super) fn shorten(&mut self) -> bool {
        let is_other = |rival: &Rival| !rival.placed.record.has_arguments_of(self.caller);
        self.rivals.sort_by_key(|(rival, _)| is_other(rival));
        let has_more = self.rivals.len() > SHOWN;
        self.rivals.truncate(SHOWN);
        self.rivals.sort_by_key(|(rival, _)| rival.placed.record.created_at);
        has_more
    }

    /// The call goes ahead, so what it knew of holds no later turn.
    pub(super) fn pass(&mut self, txn: &mut Txn<'_>) -> Result<(), StoreError> {
        for record in std::mem::take(&mut self.passing) {
            let Some(record) = txn.get(record.key)? else { continue };
            if self.sight.delivered.contains(&record.key) {
                txn.apply(Arc::clone(&record), Change::Deliver { outcome: record.state() })?;
            } else if record.passed_by.is_none() {
                let mut record = Arc::unwrap_or_clone(record);
                record.passed_by = Some(self.own);
                txn.put(record)?;
            }
        }
        if let Some(whole) = self.completing.map(|key| txn.get(key)).transpose()?.flatten() {
            let mut whole = Arc::unwrap_or_clone(whole);
            (whole.round.completed_by, whole.passed_by) = (Some(self.own), Some(self.own));
            txn.put(whole)?;
        }
        Ok(())
    }

    fn is_decided(&self) -> bool {
        self.answer.is_some() || self.rivals.len() >= MOST_RIVALS
    }

    fn read_shelf(&mut self, txn: &mut Txn<'_>) -> Result<(), StoreError> {
        let (mut known, mut occupied) = (self.sight.seen.clone(), Vec::new());
        known.extend(&self.sight.step);
        self.last_position = known.last().unwrap_or(0);
        for gap in known.gaps(1) {
            let mut scan = Scan::of(self.caller.shelf().places(gap));
            while let Some(entry) = scan.next(txn)? {
                let Some(position) = entry.position else {
                    let rival = deploy::rival(txn, (self.sight, self.caller), &entry)?
                        .filter(|_| !self.is_under_way && !self.is_decided());
                    self.rivals.extend(rival.map(|rival| (rival, Meeting::Holds)));
                    continue;
                };
                self.last_position = self.last_position.max(position);
                // A link's target can run again without the link moving.
                occupied.extend((entry.state() != State::NotApplied).then_some(position));
                let Some(record) = txn.behind(entry.key)? else { continue };
                let tie = match entry.attached_to() {
                    None => Tie::ThisTurn,
                    Some(target) if entry.key == reminder_key(target, self.caller) => Tie::Held,
                    Some(_) => Tie::Answered,
                };
                // It can have both links, and the one that is a call's own speaks for it.
                let has_other_link = record.kind == Kind::Step && self.has_answered(&record);
                // The rest of the shelf is still read, for a free position.
                let is_read =
                    self.sight.is_mentioned_at(position) && !record.has_arguments_of(self.caller);
                if self.answer.is_none() && !(tie == Tie::Held && has_other_link) && !is_read {
                    self.meet(txn, entry.key, Placed { record, position: Some(position) }, tie)?;
                }
                if self.rivals.len() >= MOST_RIVALS {
                    return Ok(());
                }
            }
        }
        let behind = known.gaps(1).filter(|gap| *gap.start() <= self.last_position);
        for gap in behind {
            self.cleared.vacant.insert_run(*gap.start(), self.last_position.min(*gap.end()));
        }
        occupied.into_iter().for_each(|position| self.cleared.vacant.remove(position));
        Ok(())
    }

    /// Meets what the turns that the transcript lacks, in whole or in part, have on this tool's shelf.
    fn read_other_turns(&mut self, txn: &mut Txn<'_>, stamped: &Stamped) -> Result<(), StoreError> {
        for (number, turn) in uncleared(txn, &self.caller.origin, &stamped.cleared)? {
            let theirs = Record {
                kind: Kind::Step,
                tool: self.caller.tool.clone(),
                ..Arc::unwrap_or_clone(turn)
            };
            for gap in stamped.others.get(&number).cloned().unwrap_or_default().gaps(1) {
                let mut scan = Scan::of(theirs.shelf().places(gap));
                while !self.is_decided()
                    && let Some(entry) = scan.next(txn)?
                {
                    let Some(record) = txn.behind(entry.key)?.filter(|_| stands_for_a_call(&entry))
                    else {
                        continue;
                    };
                    self.unstamped.insert(record.key);
                    self.meet_watched(txn, record)?;
                }
            }
        }
        Ok(())
    }

    fn has_answered(&self, record: &Record) -> bool {
        self.caller.origin.turn.as_ref().is_some_and(|turn| record.answered_turns.contains(turn))
    }

    fn read_watched(&mut self, txn: &mut Txn<'_>, mut scan: Scan) -> Result<(), StoreError> {
        while !self.is_decided()
            && let Some(record) = scan.next(txn)?
        {
            self.meet_watched(txn, record)?;
        }
        Ok(())
    }

    fn meet_watched(&mut self, txn: &mut Txn<'_>, record: Arc<Record>) -> Result<(), StoreError> {
        let record = txn.apply(record, Change::Lapse)?;
        let is_ours = record.shares_turn_with(self.caller);
        // The shelf has had its say on this turn's records and links, unless they were seen.
        if let Some(position) = record.position.filter(|_| is_ours && self.begin.has_shelf()) {
            if self.sight.has_read_at(position) && record.key != self.own {
                match deploy::retried_doubt(self.sight, self.caller, Arc::clone(&record)) {
                    Some(rival) if !self.is_under_way => self.rivals.push((rival, Meeting::Holds)),
                    _ => self.passing.push(record),
                }
            }
        } else if !self.has_answered(&record) || self.sight.of(record.key, &record) != Seen::No {
            let tie = if is_ours { Tie::ThisTurn } else { Tie::None };
            self.meet(txn, record.key, Placed { record, position: None }, tie)?;
        }
        Ok(())
    }

    fn meet(
        &mut self,
        txn: &mut Txn<'_>,
        via: KeyId,
        placed: Placed,
        tie: Tie,
    ) -> Result<(), StoreError> {
        let Placed { record, position } = placed;
        if record.key == self.own || !self.met.insert(record.key) {
            return Ok(());
        }
        if [via, record.key].iter().any(|key| self.sight.siblings.contains_key(key)) {
            position.inspect(|position| self.cleared.siblings.insert(*position));
            return Ok(());
        }
        // Nothing can acknowledge a nested hold, so a call that had no effect would hold for ever.
        if self.caller.parent.is_some() && !record.may_have_effect() {
            return Ok(());
        }
        if record.is_queued() {
            let is_abandoned = !record.is_approved()
                && record.is_paused()
                && record.age(txn.now) >= self.begin.window;
            let can_serve = tie == Tie::None
                && self.can_join_queue
                && !is_abandoned
                && record.has_arguments_of(self.caller);
            if can_serve && !self.is_wanted(txn, &record)? {
                self.answer = Some(record);
            }
            return Ok(());
        }
        if record.state() == State::Partly
            && txn.whole(Arc::clone(&record))?.has_remainder(self.caller)
        {
            return self.complete(txn, &record);
        }
        let rest = record.round.completed_by.map(|key| txn.behind(key)).transpose()?.flatten();
        let is_unfinished =
            record.state() == State::Partly && rest.is_none_or(|it| !it.may_have_effect());
        let earlier = self.describe(txn, via, &record, (tie, is_unfinished));
        let policy = &self.begin.policy;
        let may_risk_doubt = (policy.safe_to_repeat && earlier.seen != Seen::No)
            || (policy.on_unknown == OnUnknown::AskModel && self.sight.knows_doubt(&record));
        let terms = Terms { may_risk_doubt, ..self.terms };
        let as_sibling = Terms { is_repeat: false, is_resend: false, ..terms };
        if as_sibling.meet(earlier, true) == Some(Meeting::Answers)
            && self.is_wanted(txn, &record)?
        {
            return Ok(());
        }
        let is_identical = record.has_arguments_of(self.caller);
        let is_redeployed = !is_identical
            && !self.is_under_way
            && deploy::is_retried_twin(self.sight, self.caller, &record);
        let meeting =
            if is_redeployed { Some(Meeting::Holds) } else { terms.meet(earlier, is_identical) };
        let rival = |record| Rival { via, placed: Placed { record, position } };
        match meeting {
            Some(Meeting::Answers) if matches!(tie, Tie::ThisTurn | Tie::Answered) => {
                self.twin.get_or_insert(rival(record));
            }
            Some(Meeting::Answers) if tie == Tie::None && self.is_held_from_before(&record) => {}
            Some(Meeting::Answers) => self.answer = Some(record),
            Some(meeting @ (Meeting::Waits | Meeting::Holds)) => {
                self.rivals.push((rival(record), meeting))
            }
            Some(Meeting::Runs) if self.goes_past(&record, earlier) => self.passing.push(record),
            _ => {}
        }
        Ok(())
    }

    /// The call is the remainder of `whole`, which takes one such call from all turns together.
    fn complete(&mut self, txn: &mut Txn<'_>, whole: &Record) -> Result<(), StoreError> {
        let earlier = whole.round.completed_by.map(|key| txn.behind(key)).transpose()?.flatten();
        let Some(earlier) = earlier.filter(|it| it.may_have_effect() && it.key != self.own) else {
            self.completing = Some(whole.key);
            return Ok(());
        };
        let is_known = earlier.shares_turn_with(self.caller)
            || self.has_answered(&earlier)
            || self.sight.of(earlier.key, &earlier) == Seen::AsResult;
        if !is_known && !self.terms.is_resend {
            self.answer = Some(earlier);
        }
        Ok(())
    }

    /// Whether the turn has an unseen record that is older than `other`. Then this is a late
    /// redelivery, and no retry of what a later turn has lost.
    fn is_held_from_before(&self, other: &Record) -> bool {
        let mut rivals = self.rivals.iter().map(|(rival, _)| &rival.placed.record);
        rivals.any(|it| it.shares_turn_with(self.caller) && it.created_at <= other.created_at)
    }

    /// Whether a run of this call should take `record` out of later calls' way.
    fn goes_past(&self, record: &Record, earlier: Earlier) -> bool {
        record.meets_other_turns()
            && match record.life.delivery() {
                // The run's own record will stand for it.
                Some(Delivery::Awaited) => {
                    earlier.tie != Tie::ThisTurn && record.has_arguments_of(self.caller)
                }
                _ if record.state() != State::Pending => record.is_open(),
                _ => earlier.seen != Seen::No || self.begin.policy.safe_to_repeat,
            }
    }

    fn describe(
        &self,
        txn: &Txn<'_>,
        via: KeyId,
        record: &Record,
        (tie, is_unfinished): (Tie, bool),
    ) -> Earlier {
        // Until its remainder has run, a partly done call answers its twins at any age.
        let is_recent = is_unfinished || record.age(txn.now) < self.begin.window;
        let standing = match (&record.life, record.life.delivery()) {
            (
                Life::NotApplied { .. }
                | Life::Rejected { .. }
                | Life::AwaitingApproval
                | Life::Attached { .. },
                _,
            ) => Standing::NotApplied,
            (Life::Partly { .. }, _) if !is_recent => Standing::Delivered,
            _ if self.sight.delivered.contains(&record.key) => Standing::Delivered,
            (Life::Pending { lease, .. }, _) => {
                Standing::Running { may_be_lost: self.may_be_lost(record, lease, txn.now) }
            }
            (_, None) => Standing::InDoubt,
            (_, Some(Delivery::Lost)) => Standing::Lost { is_offered: false },
            (_, Some(Delivery::Offered)) => Standing::Lost { is_offered: true },
            (_, Some(Delivery::Awaited)) => Standing::NoEvidence,
            (_, Some(Delivery::Delivered)) => Standing::Delivered,
        };
        let seen = self.sight.of(via, record);
        let is_unstamped = self.unstamped.contains(&record.key);
        Earlier {
            standing,
            tie,
            seen,
            is_recent,
            is_unstamped,
            is_passed: record.passed_by.is_some(),
        }
    }

    /// Whether the result of a running `record`, which has the lease `held`, may reach nobody.
    fn may_be_lost(&self, record: &Record, held: &Lease, now: Timestamp) -> bool {
        let &Lease { since, until, .. } = held;
        let (lease, worker) = (self.begin.lease, &self.caller.origin.worker);
        // A relay's live requests are this call's siblings, so the client has cancelled any other.
        let is_cancelled =
            self.terms.is_relayed && worker.is_some() && record.origin.worker == *worker;
        // Its owner may be the process whose place this one has taken.
        let is_inherited =
            self.sight.uptime.is_some_and(|uptime| until.plus(uptime) < now.plus(lease));
        // A lease from the future says nothing of its owner: the clock has been set back.
        let is_renewed = (since..=until).contains(&now.plus(lease / 2));
        // An earlier run's result is lost already, and the caller of this one may have been refused.
        let is_resent = record.life.doubt().is_some();
        !is_renewed || is_cancelled || is_inherited || is_resent
    }

    /// Whether another call of the step is about to be answered by `record`. Each takes one only.
    fn is_wanted(&mut self, txn: &mut Txn<'_>, record: &Record) -> Result<bool, StoreError> {
        let arguments = record.arguments.fingerprint;
        if !self.wanted.contains_key(&arguments) {
            let mut count = 0;
            for (key, _) in self.sight.siblings.iter().filter(|(_, it)| **it == Some(arguments)) {
                count +=
                    usize::from(txn.get(*key)?.is_none_or(|it| it.state() == State::NotApplied));
            }
            self.wanted.insert(arguments, count);
        }
        let left = self.wanted.entry(arguments).or_default();
        Ok(std::mem::replace(left, left.saturating_sub(1)) > 0)
    }

    /// A call that went past `own` may have been made in its place. Running `own` now would then
    /// repeat that effect, or put an older value over it.
    fn find_successor(&mut self, txn: &mut Txn<'_>, own: &Record) -> Result<(), StoreError> {
        let Some(passer) = own.passed_by else { return Ok(()) };
        let is_ours = |it: Arc<Record>| it.shares_turn_with(self.caller) || self.has_answered(&it);
        let is_redelivery = self.begin.has_shelf() && txn.get(own.key)?.is_some_and(is_ours);
        if !is_redelivery && !self.begin.policy.safe_to_repeat {
            return Ok(());
        }
        let counts = |other: &Record| {
            other.key != own.key
                && other.may_have_effect()
                && !self.sight.siblings.contains_key(&other.key)
        };
        let mut newer = txn.behind(passer)?.filter(|passer| counts(passer));
        if newer.is_none() {
            // Only the first call to go past it is on record, and that one came to nothing.
            let conversation = own.origin.conversation.as_deref().unwrap_or_default();
            let mut scan = Scan::of(conversation_places(txn.namespace, conversation));
            while let Some(other) = scan.next(txn)? {
                let since = newer.as_deref().unwrap_or(own).runs.first_at;
                let is_alike = other.tool == own.tool && other.origin.lane == own.origin.lane;
                if is_alike && other.runs.first_at >= since && counts(&other) {
                    newer = Some(other);
                }
            }
        }
        let Some(record) = newer else { return Ok(()) };
        let position = record.position.filter(|_| record.shares_turn_with(self.caller));
        let is_known = position
            .is_some_and(|at| self.sight.has_read_at(at) || self.sight.step.contains(at))
            || self.sight.of(record.key, &record) != Seen::No
            || self.rivals.iter().any(|(rival, _)| rival.placed.record.key == record.key);
        if !is_known {
            let rival = Rival { via: record.key, placed: Placed { record, position } };
            self.rivals.insert(0, (rival, Meeting::Holds));
        }
        Ok(())
    }
}
