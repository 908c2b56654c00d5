//! The last step before a run: meeting the earlier calls, and claiming the record if none objects.

use std::sync::Arc;

use super::answer::Call;
use super::begin::{Begin, Begun, Parent, Placed};
use super::links::{attach, remind};
use super::meet::Meeting;
use super::rounds::{blocked_by, open_undo};
use super::survey::{Cleared, Rival, Survey};
use super::transition::Change;
use super::txn::Txn;
use crate::base::{KeyId, Kind};
use crate::model::{Event, Life, Permit, Record, State, StoreError};

/// How far past a call's own number its twin's is looked for: as many calls as one response makes.
const TWINS_APART: u64 = 256;

impl Call<'_> {
    pub(super) fn claim(
        &self,
        txn: &mut Txn<'_>,
        mut record: Arc<Record>,
        permit: Option<Permit>,
    ) -> Result<Begun, StoreError> {
        let &Begin { token, lease, ref policy, ref sight, .. } = self.begin;
        if let Some(refusal) = self.refusal(txn, &record)? {
            return Ok(refusal);
        }
        let undoes = self.begin.to_undo(txn)?.map(|(id, _)| id);
        let undoes = undoes.or(record.round.undoes.filter(|_| record.state().is_unresolved()));
        if undoes != record.round.undoes {
            // A person approved the undoing of another round.
            let aimed = Arc::make_mut(&mut record);
            (aimed.round.undoes, aimed.approval.is_granted) = (undoes, false);
        }
        let lacks_approval =
            policy.needs_approval && !record.is_approved() && record.state() == State::NotApplied;
        let (mut cleared, mut last_position) = (Cleared::default(), None);
        if let Some(sight) = sight {
            let own = (&*record, permit.is_some());
            let mut survey = Survey::take(txn, self.begin, sight, &self.caller, own)?;
            last_position = self.begin.has_shelf().then_some(survey.last_position);
            if let Some(answer) = survey.answer.take() {
                let [link, record] = self.attach(txn, answer, last_position)?;
                return Call { caller: self.caller.clone(), link: Some(link), ..*self }
                    .answer(txn, record);
            }
            if let Some(twin) = survey.twin.take() {
                match self.number_of(txn, twin.via) {
                    Some(occurrence) => return Ok(Begun::Twin { via: twin.via, occurrence }),
                    None => survey.rivals.push((twin, Meeting::Holds)),
                }
            }
            if !survey.rivals.is_empty() {
                return self.hold(txn, survey, &record, last_position);
            }
            if !lacks_approval {
                survey.pass(txn)?;
            }
            cleared = survey.cleared;
        }
        let forgotten = self.begin.forgotten(txn, &record)?;
        if lacks_approval && forgotten.is_none() {
            // A shelf must never use a position twice, so one that it had stays taken.
            let stored = txn.get(record.key)?.filter(|it| it.shares_turn_with(&record));
            Arc::make_mut(&mut record).position = stored.and_then(|it| it.position);
            let record = txn.apply(record, Change::RequestApproval)?;
            return Ok(Begun::Barred(txn.whole(record)?));
        }

        // A run is news to every attempt, so it takes a new position.
        let is_ours = self.link.is_none() && record.key == self.caller.key;
        let position = last_position.map(|it| txn.position_after(&self.caller, it));
        let is_on_our_shelf = is_ours && record.shares_turn_with(&self.caller);
        let unclaimed = Arc::make_mut(&mut record);
        if self.begin.is_compensable {
            unclaimed.round.inner.get_or_insert_default();
        }
        unclaimed.runs.settle = policy.settle;
        (unclaimed.parent_generation, unclaimed.window_secs) =
            (self.caller.parent_generation, self.caller.window_secs);
        if is_on_our_shelf && (position.is_some() || unclaimed.state() == State::NotApplied) {
            unclaimed.position = position;
        }
        let was = txn.get(record.key)?.filter(|was| !was.shares_turn_with(&record));
        let change = forgotten.map_or(Change::Claim { token, lease, permit }, Change::Presume);
        let mut record = txn.apply(record, change)?;
        if let Some((was, position)) = was.as_ref().and_then(|was| Some((was, was.position?))) {
            // A `once` record has moved to this turn, and a shelf must never use a position twice.
            let mut left = self.caller.clone();
            (left.origin, left.parent) = (was.origin.clone(), was.parent);
            // Attempts there may know the old one as vacant, and this run is news to them.
            let position = txn.free_position(&left, position)?;
            [_, record] = remind(txn, &left, record, position)?;
        }
        // The claim may have given the record that position, which leaves the next for its link.
        let position = position.map(|it| txn.position_after(&self.caller, it.saturating_sub(1)));
        let (link, record) = match (&self.link, position) {
            (Some(link), Some(_)) if link.shares_turn_with(&self.caller) => {
                let mut link = Record::clone(link);
                (link.position, link.has_run_target) = (position, true);
                (Some(txn.put(link)?), record)
            }
            (None, _) if !is_ours => {
                self.attach(txn, record, last_position).map(|[a, b]| (Some(a), b))?
            }
            (_, Some(position)) if !is_on_our_shelf => {
                let runner = Record { has_run_target: true, ..self.caller.clone() };
                remind(txn, &runner, record, position).map(|[a, b]| (Some(a), b))?
            }
            (link, _) => (link.clone(), record),
        };
        let record = self.note_repeat(txn, record)?;
        if forgotten.is_some() {
            return Call { caller: self.caller.clone(), link, ..*self }.answer(txn, record);
        }
        let position =
            link.as_ref().unwrap_or(&record).position.filter(|_| last_position.is_some());
        Ok(Begun::Run(Placed { record: txn.whole(record)?, position }, cleared))
    }

    /// What the call's parent, or the call that it would undo, has against its running `record`.
    fn refusal(&self, txn: &mut Txn<'_>, record: &Record) -> Result<Option<Begun>, StoreError> {
        if let Some(Parent { key, token }) = self.begin.parent {
            let Some(parent) = txn.get(key)?.filter(|it| it.admits_parts_of(token)) else {
                return Ok(Some(Begun::Fenced));
            };
            if parent.unwinding.is_some() && self.begin.compensates.is_none() {
                return Ok(Some(Begun::Barred(parent.outline())));
            }
        }
        let own = txn.get(record.key)?;
        if !record.state().is_unresolved()
            && let Some(undone) = self.begin.undone_by_another(txn, own.as_deref(), &self.caller)?
        {
            return Ok(Some(Begun::Barred(undone.outline())));
        }
        let Some((_, target)) = self.begin.to_undo(txn)? else { return Ok(None) };
        let rival = open_undo(txn, &target)?.filter(|undo| undo.key != record.key);
        let open = target.state().is_unresolved().then_some(target).or(rival);
        Ok(open.as_ref().map(blocked_by))
    }

    /// The number of the identical call whose key is `twin`.
    fn number_of(&self, txn: &Txn<'_>, twin: KeyId) -> Option<u64> {
        let Begin { recipe, tool, .. } = self.begin;
        let is_it = |number: &u64| recipe.numbered(*number).id(txn.namespace, tool) == twin;
        let own = recipe.occurrence()?;
        (own.saturating_sub(TWINS_APART)..own.saturating_add(TWINS_APART)).find(is_it)
    }

    fn attach(
        &self,
        txn: &mut Txn<'_>,
        target: Arc<Record>,
        last_position: Option<u64>,
    ) -> Result<[Arc<Record>; 2], StoreError> {
        let mut own = self.caller.clone();
        if let Some(old) = txn.get(own.key)? {
            // A run that was given up on may yet report, and other turns may have links to this key.
            (own.runs, own.created_at) = (old.runs.clone(), old.created_at);
            own.answered_turns.clone_from(&old.answered_turns);
            own.round.clone_from(&old.round);
        }
        let position = last_position.map(|last| txn.position_after(&own, last));
        attach(txn, own, target, position)
    }

    /// Asks `verify` about a rival in doubt if that may help, and otherwise names the rivals.
    fn hold(
        &self,
        txn: &mut Txn<'_>,
        mut survey: Survey<'_>,
        own: &Record,
        last_position: Option<u64>,
    ) -> Result<Begun, StoreError> {
        let &Begin { token, lease, ref policy, verifies_rivals, .. } = self.begin;
        let has_more = survey.shorten();
        let records = || survey.rivals.iter().map(|(rival, _)| &rival.placed.record);
        // One "cannot tell" holds the call, whatever the others would say.
        let is_in_vain =
            records().map(|it| &**it).chain([own]).any(|it| self.begin.has_asked_about(it));
        let can_ask = |record: &&Arc<Record>| match &record.life {
            Life::Unknown { inquiry, doubt, .. } => {
                !doubt.is_disproved && inquiry.is_none_or(|inquiry| inquiry.token == token)
            }
            _ => false,
        };
        if let Some(record) =
            records().find(can_ask).filter(|_| policy.verify && verifies_rivals && !is_in_vain)
        {
            let record = txn.apply(Arc::clone(record), Change::Inquire { token, lease })?;
            let placed = Placed { record: txn.whole(record)?, position: None };
            return Ok(Begun::Verify { placed, is_own: false });
        }

        let mut rivals = Vec::new();
        for (Rival { via, placed: Placed { mut record, mut position } }, meeting) in survey.rivals {
            let is_unlinked = position.is_none()
                && record.kind != Kind::Business
                && !record.shares_turn_with(&self.caller);
            if let Some(last) = last_position.filter(|_| is_unlinked && meeting == Meeting::Holds) {
                let free = *position.insert(txn.position_after(&self.caller, last));
                [_, record] = remind(txn, &self.caller, record, free)?;
            }
            rivals.push(Rival { via, placed: Placed { record: record.outline(), position } });
        }
        Ok(Begun::Rivals { rivals, has_more })
    }

    /// Writes an `again` into the history of both records.
    fn note_repeat(
        &self,
        txn: &mut Txn<'_>,
        record: Arc<Record>,
    ) -> Result<Arc<Record>, StoreError> {
        let Some(label) = self.begin.again.as_ref().filter(|_| record.key == self.caller.key)
        else {
            return Ok(record);
        };
        let key = self.begin.recipe.id(txn.namespace, &self.begin.tool);
        let is_first_run = record.runs.count == 1;
        if is_first_run {
            let detail = format!("{label} (repeats {key:.12})");
            txn.log(&record, (Event::RunAgain, Some(detail)));
        }
        if let Some(first) = txn.get(key)? {
            let mut first = Arc::unwrap_or_clone(first);
            first.repeated_as = Some(record.key);
            let detail = Some(format!("{label} (as {:.12})", record.key));
            match is_first_run && !first.tombstone {
                true => txn.put_logged(first, (Event::RunAgain, detail))?,
                false => txn.put(first)?,
            };
        }
        Ok(record)
    }
}
