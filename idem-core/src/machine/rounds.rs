//! Which round of its key a call belongs to.
//!
//! A turn is *pinned* to each round that has answered it, so its redelivery meets the same rounds
//! whatever has happened to the key since. Any other call meets the round that stands, or opens the
//! next if that one is over.

use std::sync::Arc;

use super::begin::{Begin, Begun, Placed};
use super::links::pin;
use super::txn::{Found, Txn};
use crate::base::{KeyId, Kind, Recipe};
use crate::model::{Life, Record, Round, RoundId, State, StoreError};

/// A round, and the record that answers for it.
pub(super) type Standing = (RoundId, Arc<Record>);

/// Where a call goes among its key's rounds.
pub(super) struct Choice {
    pub(super) id: RoundId,
    pub(super) completes: Option<u32>,
    /// The key of the link that will lead this call's retries to the round, if they lack one.
    pin: Option<KeyId>,
    /// What the call gets in place of the round's own answer.
    pub(super) refusal: Option<Begun>,
}

impl Choice {
    fn of(id: RoundId) -> Self {
        Self { id, completes: None, pin: None, refusal: None }
    }

    /// Makes `caller` stand for the round's record.
    pub(super) fn enter(&self, caller: &mut Record) {
        let id = (self.id.number > 0).then_some(self.id);
        (caller.key, caller.round) =
            (self.id.key(), Round { id, completes: self.completes, ..Round::default() });
    }

    /// Pins the call, if it has come as far as the round's record.
    pub(super) fn keep(
        &self,
        txn: &mut Txn<'_>,
        begin: &Begin,
        caller: &Record,
    ) -> Result<(), StoreError> {
        let Some((key, record)) = self.pin.zip(txn.get(self.id.key())?) else { return Ok(()) };
        // Nothing undoes a `once` call, so its first round stands for good unless it is rejected.
        let is_lasting =
            caller.kind == Kind::Once && self.id.number == 0 && record.state() != State::Rejected;
        // An undo that is open from before the round that this call would undo only stands in its way.
        let target = begin.to_undo(txn)?.map(|(id, _)| id);
        let is_another_undo =
            record.state().is_unresolved() && target.is_some() && target != record.round.undoes;
        if is_lasting || is_another_undo || is_implicitly_pinned(&record, caller) {
            return Ok(());
        }
        pin(txn, key, caller, self.id)
    }
}

/// The round of the key `root` that answers a new call.
pub(super) fn standing(txn: &mut Txn<'_>, root: KeyId) -> Result<Option<Standing>, StoreError> {
    let Some(first) = txn.get(root)? else { return Ok(None) };
    round(txn, RoundId { root, number: first.round.standing })
}

/// As [`standing`], but a remainder that came to nothing gives way to its partly done round.
pub(super) fn last_effect(txn: &mut Txn<'_>, root: KeyId) -> Result<Option<Standing>, StoreError> {
    let Some((id, record)) = standing(txn, root)? else { return Ok(None) };
    match record.round.completes.filter(|_| !record.may_have_effect()) {
        Some(number) => round(txn, id.numbered(number)),
        None => Ok(Some((id, record))),
    }
}

fn round(txn: &mut Txn<'_>, id: RoundId) -> Result<Option<Standing>, StoreError> {
    Ok(txn.behind(id.key())?.map(|record| (id, record)))
}

/// Whether `caller` is the remainder of the round `from`, or of a later one that was partly done too.
fn is_left_over(txn: &mut Txn<'_>, from: RoundId, caller: &Record) -> Result<bool, StoreError> {
    let opened = txn.get(from.root)?.map_or(0, |first| first.round.opened);
    for number in from.number..=opened.max(from.number) {
        if let Some((_, record)) = round(txn, from.numbered(number))?
            && record.state() == State::Partly
            && txn.whole(record)?.has_remainder(caller)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The call that is taking `record` back, if its outcome is open.
pub(super) fn open_undo(txn: &mut Txn<'_>, record: &Record) -> Found {
    let undo = record.round.undoing.map(|key| txn.behind(key)).transpose()?.flatten();
    Ok(undo.filter(|undo| undo.state().is_unresolved()))
}

/// What a call gets while the outcome of another, `open`, decides its own.
pub(super) fn blocked_by(open: &Arc<Record>) -> Begun {
    let placed = Placed { record: open.outline(), position: None };
    match open.life.lease() {
        Some(_) => Begun::Wait(placed),
        None => Begun::Unknown { placed, settles_in: None },
    }
}

/// The turn, or the tool's body, that claimed a first round needs no pin to find it.
fn is_implicitly_pinned(first: &Record, caller: &Record) -> bool {
    first.round() == 0
        && first.attached_to().is_none()
        && match caller.parent {
            Some(_) => first.parent == caller.parent,
            None => first.shares_turn_with(caller),
        }
}

/// The keys of the pins of `caller`'s turn, or of the body that it is in, in the order of their use.
fn pins(root: KeyId, caller: &Record) -> impl Iterator<Item = KeyId> + use<> {
    let origin = &caller.origin;
    let [conversation, turn] =
        [&origin.conversation, &origin.turn].map(|id| id.as_deref().unwrap_or_default().as_bytes());
    let scope = caller.parent.unwrap_or_else(|| {
        KeyId::of("turn", &[conversation, turn]).in_lane(origin.lane.as_deref())
    });
    (0_u32..)
        .map(move |at| KeyId::of("pin", &[root.as_bytes(), scope.as_bytes(), &at.to_be_bytes()]))
}

/// The rounds to which `caller` is pinned, and the key for its next pin.
fn pinned(
    txn: &mut Txn<'_>,
    root: KeyId,
    caller: &Record,
) -> Result<(Vec<u32>, KeyId), StoreError> {
    let (mut numbers, mut free) = (Vec::new(), root);
    for key in pins(root, caller) {
        free = key;
        let Some(pin) = txn.get(key)? else { break };
        numbers.push(pin.round());
    }
    Ok((numbers, free))
}

/// `first` is about to stop naming the turn that made it, which must still find it.
pub(super) fn pin_former_turn(txn: &mut Txn<'_>, first: &Record) -> Result<(), StoreError> {
    if first.kind != Kind::Business || first.round() > 0 || first.shape.is_none() {
        return Ok(());
    }
    let (numbers, free) = pinned(txn, first.key, first)?;
    if numbers.is_empty() { pin(txn, free, first, first.round_id()) } else { Ok(()) }
}

impl Begin {
    /// `caller` has the key of the first round.
    pub(super) fn choose_round(
        &self,
        txn: &mut Txn<'_>,
        caller: &Record,
    ) -> Result<Choice, StoreError> {
        let first_id = caller.round_id();
        if !matches!(caller.kind, Kind::Business | Kind::Once | Kind::Part) {
            return Ok(Choice::of(first_id));
        }
        let Some(first) = txn.get(caller.key)? else { return self.first_call(txn, caller) };
        // A label stands for its request, whichever turn brings it.
        let is_labelled = self.again.is_some() || self.policy.keyed_by_request;
        if self.sight.is_none() && !is_labelled && caller.kind != Kind::Part {
            return self.standing_or_next(txn, caller, caller.key, false);
        }
        let (mut numbers, mut pin) = (Vec::new(), None);
        if is_labelled {
            numbers.extend(0..=first.round.opened);
        } else if is_implicitly_pinned(&first, caller) {
            numbers.push(0);
        }
        let mut found = self.first_that_answers(txn, caller, &numbers)?;
        if found.is_none() && !is_labelled {
            let (explicit, free) = pinned(txn, caller.key, caller)?;
            found = self.first_that_answers(txn, caller, &explicit)?;
            (numbers, pin) = (explicit, Some(free));
        }
        if let Some(id) = found {
            return Ok(Choice::of(id));
        }
        if first.is_pin() {
            // The label had opened a round of the key that it repeats, and that came to nothing.
            return self.first_call(txn, caller);
        }
        let choice = self.standing_or_next(txn, caller, caller.key, true)?;
        let is_new = choice.refusal.is_none() && !numbers.contains(&choice.id.number);
        Ok(Choice { pin: pin.filter(|_| is_new), ..choice })
    }

    /// `again` on a key whose round is over opens the next one, which can be undone in its turn.
    fn first_call(&self, txn: &mut Txn<'_>, caller: &Record) -> Result<Choice, StoreError> {
        let own = Choice::of(caller.round_id());
        if self.again.is_none() {
            return Ok(own);
        }
        let repeated =
            self.standing_or_next(txn, caller, self.recipe.id(txn.namespace, &self.tool), true)?;
        let is_next = repeated.id.number > 0 && txn.get(repeated.id.key())?.is_none();
        Ok(match repeated.refusal {
            Some(_) => Choice { refusal: repeated.refusal, ..own },
            None if is_next => Choice { pin: Some(caller.key), ..repeated },
            None => own,
        })
    }

    /// The first of the rounds with these `numbers` that the call has not gone past.
    fn first_that_answers(
        &self,
        txn: &mut Txn<'_>,
        caller: &Record,
        numbers: &[u32],
    ) -> Result<Option<RoundId>, StoreError> {
        let known = self.sight.as_ref().map(|sight| (sight.own.ended, sight.undone_tool.done));
        let (ended, done) = known.unwrap_or_default();
        for &number in numbers.iter().filter(|number| **number >= ended) {
            let Some((id, record)) = round(txn, caller.round_id().numbered(number))? else {
                continue;
            };
            let is_past = match record.state() {
                State::NotApplied | State::AwaitingApproval => true,
                // Nothing but a compensation can finish its parent, so each of the parent's runs tries it.
                State::Rejected if self.compensates.is_some() => !record.was_run_by(self.token),
                State::Rejected => !record.has_arguments_of(caller),
                State::Partly => !record.has_arguments_of(caller) && is_left_over(txn, id, caller)?,
                State::Failed if record.is_reopened() => true,
                State::Done | State::Failed => {
                    done > record.round.undoes.map(|it| it.number)
                        || self.follows_another_lane(txn, caller, &record)?
                }
                State::Pending | State::Unknown | State::Attached => false,
            };
            if !is_past {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Whether the attempt has seen `undo`, and another lane of its turn has used the key again since. No
    /// stamp of its own lane can say so.
    fn follows_another_lane(
        &self,
        txn: &mut Txn<'_>,
        caller: &Record,
        undo: &Record,
    ) -> Result<bool, StoreError> {
        let seen = self.sight.as_ref().map_or(0, |sight| sight.undone_tool.ended);
        if undo.round.undoes.is_none_or(|undone| seen <= undone.number) {
            return Ok(false);
        }
        let Some((_, standing)) = self.to_undo(txn)? else { return Ok(false) };
        let (ours, theirs) = (&caller.origin, &standing.origin);
        Ok((&ours.conversation, &ours.turn) == (&theirs.conversation, &theirs.turn)
            && ours.lane != theirs.lane)
    }

    /// `is_known_new` if the call cannot be a late retry of one that an earlier round answered.
    fn standing_or_next(
        &self,
        txn: &mut Txn<'_>,
        caller: &Record,
        root: KeyId,
        is_known_new: bool,
    ) -> Result<Choice, StoreError> {
        let opened = txn.get(root)?.map(|first| first.round.opened.saturating_add(1));
        let next = Choice::of(RoundId { root, number: opened.unwrap_or(0) });
        let Some((id, record)) = standing(txn, root)? else { return Ok(next) };
        let is_identical = record.has_arguments_of(caller);
        // Outside a turn, this is the one chance to say that a person or a webhook has refused it.
        let is_untold = !is_known_new
            && !record.tombstone
            && matches!(record.life, Life::Rejected { told, .. } if told.is_none_or(|it| it == self.token));
        let shares_rejection =
            is_untold || (record.state() == State::Rejected && self.follows(&record));
        let is_concerned = shares_rejection || record.was_run_by(self.token);
        let is_untried = matches!(record.state(), State::NotApplied | State::AwaitingApproval);
        if is_identical && (is_concerned || (is_untried && record.round.completes.is_none())) {
            return Ok(Choice::of(id));
        }
        let Some((id, record)) = last_effect(txn, root)? else { return Ok(next) };
        if record.state() == State::Rejected || record.is_reopened() {
            return Ok(next);
        }
        if record.is_undone() {
            let refusal = Some(Begun::Barred(record.outline()));
            return Ok(if is_known_new { next } else { Choice { refusal, ..Choice::of(id) } });
        }
        if let Some(undo) = open_undo(txn, &record)? {
            return Ok(Choice { refusal: Some(blocked_by(&undo)), ..Choice::of(id) });
        }
        if record.state() == State::Partly && txn.whole(Arc::clone(&record))?.has_remainder(caller)
        {
            let untried = standing(txn, root)?.map(|(id, _)| id).filter(|_| is_untried);
            return Ok(Choice { completes: Some(id.number), ..untried.map_or(next, Choice::of) });
        }
        let target = self.to_undo(txn)?.map(|(id, _)| id);
        if record.life.delivery().is_some() && target.is_some() && target != record.round.undoes {
            return Ok(next);
        }
        // A retry of the whole call is shown what was left of it, and not how the rest went.
        let mut whole = Some((id, record));
        while let Some((at, record)) = whole.take_if(|(_, it)| !it.has_arguments_of(caller)) {
            let earlier = record.round.completes.filter(|number| *number < at.number);
            whole = earlier.map(|number| round(txn, at.numbered(number))).transpose()?.flatten();
        }
        Ok(Choice::of(whole.map_or(id, |(id, _)| id)))
    }

    /// Whether the call has waited for `record` or asked about it, so that its rejection is the call's own.
    fn follows(&self, record: &Record) -> bool {
        let has_asked =
            self.answer.as_ref().is_some_and(|it| it.about.is_none_or(|key| key == record.key));
        has_asked || self.awaited == Some(record.key)
    }

    /// The round that the call would take back, if there is one.
    pub(super) fn to_undo(&self, txn: &mut Txn<'_>) -> Result<Option<Standing>, StoreError> {
        let found = match (self.compensates, self.undone_key(txn.namespace)) {
            (Some(part), _) => txn.behind(part)?.map(|part| (part.round_id(), part)),
            (None, Some(root)) => last_effect(txn, root)?,
            (None, None) => None,
        };
        let parent = self.parent.map(|parent| parent.key);
        Ok(found.filter(|(_, it)| {
            it.may_have_effect()
                && !it.is_undone()
                && (self.compensates.is_none() || it.parent == parent)
        }))
    }

    /// The round that the call is aimed at, if another tool has taken it back. `own` is its stored record.
    pub(super) fn undone_by_another(
        &self,
        txn: &mut Txn<'_>,
        own: Option<&Record>,
        caller: &Record,
    ) -> Found {
        let Some(root) = self.undone_key(txn.namespace).filter(|_| self.again.is_none()) else {
            return Ok(None);
        };
        // A turn's call stays aimed at the round that it first met, until its model has seen a later one.
        let done = self.sight.as_ref().map(|sight| sight.undone_tool.done);
        let first_met = own.filter(|it| it.shares_turn_with(caller)).and_then(|it| it.round.undoes);
        let aimed = match first_met.filter(|it| done.is_some_and(|done| done <= Some(it.number))) {
            Some(id) => round(txn, id)?,
            None => last_effect(txn, root)?,
        };
        let Some((_, aimed)) = aimed.filter(|(_, it)| it.is_undone()) else { return Ok(None) };
        let by = aimed.round.undoing.map(|key| txn.get(key)).transpose()?.flatten();
        Ok(by.is_none_or(|by| by.tool != self.tool).then_some(aimed))
    }

    /// Whether it would find nothing to undo, only because of how its key's numbers are spelt.
    pub(super) fn is_respelt(&self, txn: &mut Txn<'_>) -> Result<bool, StoreError> {
        let undone = self.policy.undoes.as_deref().filter(|_| !self.respellings.is_empty());
        let Some(undone) = undone else { return Ok(false) };
        let mut stands = |recipe: &Recipe| {
            let found = last_effect(txn, recipe.id(txn.namespace, undone))?;
            Ok::<_, StoreError>(
                found.is_some_and(|(_, it)| it.may_have_effect() && !it.is_undone()),
            )
        };
        if stands(&self.recipe)? {
            return Ok(false);
        }
        for &value in &self.respellings {
            if stands(&Recipe::Business { value })? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The name of the same business key under the tool that the call undoes.
    pub(crate) fn undone_key(&self, namespace: &str) -> Option<KeyId> {
        Some(self.recipe.id(namespace, self.policy.undoes.as_deref()?))
    }
}
