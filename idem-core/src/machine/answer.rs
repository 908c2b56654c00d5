//! What a call gets from its own record: a replay, a wait, a recovery or a refusal.

use std::sync::Arc;

use super::begin::{Begin, Begun, Heard, Placed};
use super::ending::Finding;
use super::links::{remind, reminder_key};
use super::rounds::{pin_former_turn, standing};
use super::survey::Cleared;
use super::transition::Change;
use super::txn::{Found, Txn};
use crate::base::{KeyId, Kind};
use crate::model::{Delivery, Life, OnUnknown, Permit, Record, State, StoreError, Undone};

/// A call that is being decided.
pub(super) struct Call<'a> {
    pub(super) begin: &'a Begin,
    /// Stands for the caller: its key, turn, tool and arguments.
    pub(super) caller: Record,
    /// The record in the caller's turn that leads to the one that answers it, if that is another.
    pub(super) link: Option<Arc<Record>>,
}

impl Call<'_> {
    /// Decides the call by the record that stands for its intent.
    pub(super) fn answer(
        &self,
        txn: &mut Txn<'_>,
        record: Arc<Record>,
    ) -> Result<Begun, StoreError> {
        let &Begin { token, lease, .. } = self.begin;
        let is_own = self.is_own(&record);
        let is_identical = record.has_arguments_of(&self.caller);
        let binds_arguments =
            !matches!(record.state(), State::NotApplied | State::AwaitingApproval | State::Partly);
        // If the first arguments came to nothing, these are their correction.
        let may_be_correction = self.begin.verifies_rivals && self.can_verify(&record);
        if is_own && binds_arguments && !is_identical && !may_be_correction {
            return Ok(Begun::Conflict(txn.whole(record)?));
        }
        Ok(match record.state() {
            _ if record.round.undone == Some(Undone::ByCompensation) => {
                Begun::Barred(record.outline())
            }
            State::AwaitingApproval if is_identical => Begun::Barred(txn.whole(record)?),
            State::Done | State::Failed if record.life.delivery() == Some(Delivery::Lost) => {
                Begun::Settled(self.offer(txn, record)?)
            }
            State::Rejected => {
                let record = txn.apply(record, Change::Tell { token })?;
                Begun::Settled(self.placed(txn, record)?)
            }
            State::Done | State::Failed | State::Partly => {
                Begun::Settled(self.placed(txn, record)?)
            }
            // In these three, the reply to this command was lost, and it has been sent again.
            State::Unknown if record.is_leased_to(token) => {
                Begun::Verify { placed: self.placed(txn, record)?, is_own }
            }
            _ if record.open_run(token).is_some() && record.state().is_unresolved() => {
                if self.begin.has_missed_window(&record, txn.now) {
                    let record = txn.apply(record, Change::Withdraw { token })?;
                    return Ok(Begun::Unknown {
                        placed: self.placed(txn, record)?,
                        settles_in: None,
                    });
                }
                let record = match record.is_leased_to(token) {
                    true => record,
                    false => txn.apply(record, Change::Renew { token, lease })?,
                };
                Begun::Run(self.placed(txn, record)?, Cleared::default())
            }
            _ if record.was_run_by(token) => Begun::Spent,
            State::Unknown if record.life.lease().is_none() => self.recover(txn, record)?,
            State::Pending | State::Unknown => Begun::Wait(self.placed(txn, record)?),
            State::NotApplied | State::AwaitingApproval | State::Attached => {
                self.start(txn, record)?
            }
        })
    }

    /// Hands out a lost outcome. It is news to an attempt that has read of the doubt before it, and
    /// may be lost once more, so it takes a new position.
    fn offer(&self, txn: &mut Txn<'_>, mut record: Arc<Record>) -> Result<Placed, StoreError> {
        if !self.begin.policy.reports_delivery {
            record = txn.apply(record, Change::Offer)?;
        }
        let entry = Arc::clone(self.link.as_ref().unwrap_or(&record));
        if !self.begin.has_shelf() || !entry.shares_turn_with(&self.caller) {
            return self.placed(txn, record);
        }
        let moved = txn.reshelve(entry)?;
        let position = moved.position;
        Ok(Placed {
            record: txn.whole(if self.link.is_some() { record } else { moved })?,
            position,
        })
    }

    /// Decides a call for which nothing has happened yet.
    pub(super) fn start(
        &self,
        txn: &mut Txn<'_>,
        record: Arc<Record>,
    ) -> Result<Begun, StoreError> {
        if self.is_own(&record)
            && let Some(original) = self.open_original(txn, record.key)?
        {
            return self.answer(txn, original);
        }
        if record.is_verified_absent() && record.has_arguments_of(&self.caller) {
            return self.claim(txn, record, Some(Permit::Verify));
        }
        if record.is_paused() && record.has_arguments_of(&self.caller) {
            return self.claim(txn, record, Some(Permit::Input));
        }
        let corrected = self.corrected(txn, record)?;
        self.claim(txn, Arc::new(corrected), None)
    }

    /// Whether `record` is in doubt, and the call is the one to ask `verify` about it now.
    fn can_verify(&self, record: &Record) -> bool {
        let is_askable = matches!(&record.life, Life::Unknown { doubt, inquiry, .. }
        if !doubt.is_disproved && inquiry.is_none_or(|it| it.token == self.begin.token));
        is_askable
            && self.begin.policy.verify
            && record.unwinding.is_none()
            && !self.begin.has_asked_about(record)
    }

    fn recover(&self, txn: &mut Txn<'_>, record: Arc<Record>) -> Result<Begun, StoreError> {
        let &Begin { token, lease, ref policy, ref answer, ref sight, .. } = self.begin;
        if record.unwinding.is_some() {
            return self.claim(txn, record, Some(Permit::Resumable));
        }
        let is_partial = record.life.doubt().is_some_and(|it| it.is_partial);
        let is_disproved = record.life.doubt().is_some_and(|it| it.is_disproved);
        let is_key_useless = record.life.doubt().is_some_and(|it| it.is_unkeyed || it.is_declined);
        let has_asked = self.begin.has_asked_about(&record);
        if self.can_verify(&record) {
            let (is_own, record) =
                (self.is_own(&record), txn.apply(record, Change::Inquire { token, lease })?);
            return Ok(Begun::Verify { placed: self.placed(txn, record)?, is_own });
        }
        let is_informed = sight.as_ref().is_some_and(|sight| sight.knows_doubt(&record));
        let permits = [
            (Permit::Verify, is_disproved),
            (
                Permit::ProviderDedupes,
                !is_key_useless && self.begin.provider_remembers(&record, txn.now),
            ),
            (Permit::SafeToRepeat, policy.safe_to_repeat),
            (Permit::Resumable, policy.resumable),
            (Permit::AskModel, policy.on_unknown == OnUnknown::AskModel && is_informed),
        ];
        let permit = permits.into_iter().find_map(|(permit, applies)| applies.then_some(permit));
        if permit.is_some()
            && record.has_arguments_of(&self.caller)
            && (is_disproved || !is_partial)
        {
            return self.claim(txn, record, permit);
        }
        let found_nothing = has_asked
            && !is_disproved
            && matches!(answer, Some(Heard { finding: Finding::DidNot | Finding::Partly(_), .. }));
        let settles_in =
            record.believable_at(self.begin.settle, lease).since(txn.now).unwrap_or_default();
        Ok(Begun::Unknown {
            placed: self.placed(txn, record)?,
            settles_in: found_nothing.then_some(settles_in),
        })
    }

    /// Whether the call's key leads to `record`. Otherwise that is what an `again` would repeat.
    pub(super) fn is_own(&self, record: &Record) -> bool {
        self.link.is_some() || record.key == self.caller.key
    }

    /// For `again`: the first call or its latest repeat, if it is not yet known to have happened.
    /// Another effect on top of that could be one too many.
    fn open_original(&self, txn: &mut Txn<'_>, own: KeyId) -> Found {
        if self.begin.again.is_none() {
            return Ok(None);
        }
        let first = self.begin.recipe.id(txn.namespace, &self.begin.tool);
        let latest = txn.get(first)?.and_then(|first| first.repeated_as);
        for key in [Some(first), latest].into_iter().flatten() {
            let Some((_, record)) = standing(txn, key)?.filter(|(_, it)| it.key != own) else {
                continue;
            };
            let record = self.begin.hear(txn, record)?;
            let can_stand_in = record.is_verified_absent() && record.has_arguments_of(&self.caller);
            if record.state().is_unresolved() || can_stand_in {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Links a `once` call's turn to its own record, if another turn left that open.
    pub(super) fn revisit(&self, txn: &mut Txn<'_>, record: &Arc<Record>) -> Found {
        if !self.begin.has_shelf() || record.shares_turn_with(&self.caller) {
            return Ok(None);
        }
        let link = txn.get(reminder_key(record.key, &self.caller))?;
        if link.is_some() || !record.is_open() {
            return Ok(link);
        }
        let known = self.begin.sight.iter().flat_map(|sight| [&sight.seen, &sight.step]);
        let taken = known.filter_map(|positions| positions.last()).max().unwrap_or(0);
        let position = txn.free_position(&self.caller, taken)?;
        let [link, _] = remind(txn, &self.caller, Arc::clone(record), position)?;
        Ok(Some(link))
    }

    /// A part's failure is final for one provider key of its parent. A parent that was not applied
    /// starts afresh, perhaps corrected, and so do its parts.
    pub(super) fn forget_stale_failure(&self, mut own: Arc<Record>) -> Arc<Record> {
        if matches!(own.kind, Kind::Part | Kind::Nested)
            && own.parent_generation != self.caller.parent_generation
            && !own.is_live_part()
        {
            let own = Arc::make_mut(&mut own);
            (own.life, own.round.undone, own.round.undoing) = (Life::UNTOUCHED, None, None);
        }
        own
    }

    /// A `not_applied` record binds nothing: it keeps its counters, and takes this call's details.
    fn corrected(&self, txn: &mut Txn<'_>, old: Arc<Record>) -> Result<Record, StoreError> {
        let caller = &self.caller;
        let is_changed = !old.has_arguments_of(caller);
        let is_taken_over = self.link.is_none() && old.key == caller.key;
        if is_taken_over && !old.shares_turn_with(caller) {
            pin_former_turn(txn, &old)?;
        }
        let silent = old.runs.latest.filter(|run| !run.reported && is_changed);
        let mut record = Arc::unwrap_or_clone(if silent.is_some() { txn.whole(old)? } else { old });
        // What a person has approved runs as it was shown, `ignore` arguments included.
        if is_changed || !record.is_approved() {
            let earlier = std::mem::replace(&mut record.arguments, caller.arguments.clone());
            if let Some(run) = silent {
                record.runs.given_up = Some(Box::new((run.token, earlier)));
            }
        }
        if is_changed {
            (record.life, record.approval.is_granted) = (Life::UNTOUCHED, false);
            record.runs.corrected_at =
                record.runs.generation.saturating_add(u32::from(record.runs.count > 0));
        }
        record.retention_secs = caller.retention_secs;
        // One that the call only has a link to stays in its turn, for that turn's redelivery to find.
        if is_taken_over {
            record.shape = caller.shape;
            (record.origin, record.parent, record.position) =
                (caller.origin.clone(), caller.parent, None);
        }
        Ok(record)
    }

    /// The whole record, at the position that stands for it in the caller's turn.
    pub(super) fn placed(
        &self,
        txn: &mut Txn<'_>,
        record: Arc<Record>,
    ) -> Result<Placed, StoreError> {
        let entry = self.link.as_ref().unwrap_or(&record);
        let position = entry.position.filter(|_| entry.shares_turn_with(&self.caller));
        Ok(Placed { record: txn.whole(record)?, position })
    }
}
