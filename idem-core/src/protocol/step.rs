//! One model response: its calls' numbers, what may hold them, and what they have returned.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::attempt::{Attempt, Shown};
use super::numbering::Numbering;
use super::pass::Wary;
use super::stamped::Evidence;
use crate::base::{Digest, KeyId, Kind, Numbers, Recipe};
use crate::machine::{Cleared, Placed, Rival, Sight, Stamped};
use crate::model::{Form, Key, Once, Progress, Record, Replan, Stamp, State, Trail};

/// How many of a step's other calls a call names before any is found in its way.
const NEAREST_SIBLINGS: usize = 64;

/// What an attempt is an attempt at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Turn {
        conversation: String,
        turn: String,
        lane: Option<String>,
    },
    /// One run of a tool's body. Its calls make one step, and code sees each result at once.
    Body {
        parent: KeyId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    namespace: Arc<str>,
    subject: Arc<Subject>,
    /// The attempt as it was when the step was made.
    attempt: Attempt,
    /// Present if the host has stamps.
    evidence: Option<Evidence>,
    pub(super) wary: Option<Wary>,
    /// The keys that its calls set out to undo.
    aimed: BTreeSet<KeyId>,
    tools: BTreeMap<String, Calls>,
    /// By tool, the calls of other steps that count as this response's.
    company: Vec<(String, Sibling)>,
    /// By call id, each with its tool.
    returned: BTreeMap<Option<String>, Vec<(String, Shown)>>,
    discarded: BTreeSet<String>,
    is_acknowledged: bool,
}

/// A step's calls of one tool. Their records hold none of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Calls {
    /// Each with its place in the order of arrival.
    all: BTreeMap<KeyId, (usize, Sibling)>,
    arrivals: usize,
    /// Keys that a call has given up for a twin's.
    given_up: BTreeSet<KeyId>,
    /// By arrival, those that have no position yet.
    unplaced: BTreeMap<usize, Sibling>,
    positions: Numbers,
    /// Where one call has found the records of the others' keys.
    of_siblings: Numbers,
    vacant: Numbers,
    identical: BTreeMap<Digest, Numbering>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sibling {
    key: KeyId,
    /// The hash of its arguments, if a record that has the same could answer it.
    arguments: Option<Digest>,
    occurrence: u64,
}

/// One call's place in its step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Seat {
    tool: String,
    call_id: Option<String>,
    arguments: Digest,
    rank: usize,
    pub(crate) recipe: Recipe,
    pub(crate) key: KeyId,
    /// What the attempt knew of its key's rounds when it was made, and of those that it undoes.
    pub(super) progress: [Progress; 2],
}

impl Seat {
    pub(super) fn has_business_key(&self) -> bool {
        self.recipe.kind() == Kind::Business
    }

    pub(super) fn is_twin_of(&self, record: &Record) -> bool {
        record.arguments.fingerprint == self.arguments
    }
}

impl Subject {
    /// The conversation and the turn, which a tool's body does not have.
    pub(crate) fn ids(&self) -> [&str; 2] {
        match self {
            Self::Turn { conversation, turn, .. } => [conversation, turn],
            Self::Body { .. } => ["", ""],
        }
    }

    pub(crate) fn lane(&self) -> Option<&str> {
        match self {
            Self::Turn { lane, .. } => lane.as_deref(),
            Self::Body { .. } => None,
        }
    }
}

impl Step {
    pub(crate) fn new(namespace: Arc<str>, subject: Arc<Subject>, attempt: &Attempt) -> Self {
        let (tools, company, returned, discarded, is_acknowledged) = Default::default();
        let attempt = attempt.clone();
        let (evidence, wary, aimed) = Default::default();
        Self {
            namespace,
            subject,
            attempt,
            evidence,
            wary,
            aimed,
            tools,
            company,
            returned,
            discarded,
            is_acknowledged,
        }
    }

    /// The same step, for a host that has stamps.
    pub(crate) fn after(self, evidence: Evidence) -> Self {
        Self { evidence: Some(evidence), ..self }
    }

    /// The stamps' trail, if the store has yet to carry it over to this turn.
    pub(super) fn trail_to_carry(&self) -> Option<&Trail> {
        let [_, turn] = self.subject.ids();
        self.evidence.as_ref().map(|it| &it.trail).filter(|trail| !trail.is_in(turn))
    }

    pub(super) fn carry(&mut self, trail: Trail) {
        if self.trail_to_carry().is_some() {
            self.evidence.iter_mut().for_each(|evidence| evidence.trail = trail.clone());
        }
    }

    /// What the stamps say of `tool`, if they have a result of this turn that could be that tool's.
    pub(crate) fn results_of(&self, tool: &str) -> Option<Stamped> {
        let stamped =
            self.evidence.as_ref().filter(|_| self.trail_to_carry().is_none())?.of_tool(tool);
        (stamped.own.results.last().is_some() || !stamped.marks.is_empty()).then_some(stamped)
    }

    pub(crate) fn is_stamped(&self) -> bool {
        self.evidence.is_some()
    }

    /// Whether the stamps may lack `record`'s result although the model has seen it, so that the call
    /// may be a real repeat. Of business keys, only one that undoes another can be repeated.
    pub(super) fn may_have_seen(&self, seat: &Seat, record: &Record) -> bool {
        let is_repeatable = match record.round.undoes {
            Some(undone) => seat.progress[1].ended <= undone.number,
            None => seat.recipe.occurrence().is_some(),
        };
        let is_partial = |it: &Evidence| it.is_damaged || it.trail.is_partial();
        is_repeatable
            && record.state() == State::Done
            && self.evidence.as_ref().is_some_and(is_partial)
    }

    /// All that a model will have seen once it has read what the call `call_id` returned.
    pub(crate) fn stamp(&self, call_id: Option<&str>) -> Option<Stamp> {
        let is_kept = !self.discarded.contains(call_id.unwrap_or_default());
        let own = self.returned.get(&call_id.map(str::to_owned)).filter(|_| is_kept);
        self.stamp_with(own.cloned().unwrap_or_default())
    }

    /// All that it will have seen once it has read `own`, which is listed by tool.
    pub(crate) fn stamp_with(&self, mut own: Vec<(String, Shown)>) -> Option<Stamp> {
        let (evidence, mut attempt) = (self.evidence.as_ref()?, self.attempt.clone());
        if self.trail_to_carry().is_some() {
            return evidence.trail.stamp().filter(|_| evidence.trail.number > 0);
        }
        // A blocked tool's hold lifts nothing, in this turn or the next.
        own.retain(|(_, shown)| !matches!(shown, Shown::Mention { delivers: false, .. }));
        for (tool, shown) in self.show_to(&mut attempt, own) {
            let mark = match &shown {
                // No position will tell the call's repeat that this one's number is taken.
                Shown::Result { placed: Placed { record, position: None }, .. } => {
                    (record.kind == Kind::Step).then_some(record.key)
                }
                // Its position does not say that the hold had its outcome, which the next turn must know.
                Shown::Mention { .. } => shown.delivered().map(|(record, _)| record.mention()),
                _ => None,
            };
            attempt.edit(&tool, |seen| Arc::make_mut(&mut seen.marks).extend(mark));
        }
        evidence.and(&attempt, &self.aimed).stamp()
    }

    fn progress(&self, root: KeyId) -> Progress {
        // An earlier turn's rounds say nothing of this one's pins.
        let evidence = self.evidence.as_ref().filter(|_| self.trail_to_carry().is_none());
        self.attempt.progress(root).and(evidence.map(|it| it.progress(root)).unwrap_or_default())
    }

    /// Takes in what counts at once, and not only from the next step: releases, and company.
    pub(crate) fn refresh(&mut self, attempt: &Attempt, company: Vec<(String, Sibling)>) {
        (self.attempt.released, self.company) = (Arc::clone(&attempt.released), company);
    }

    pub(crate) fn is_body(&self) -> bool {
        matches!(*self.subject, Subject::Body { .. })
    }

    /// Seats any key but a part's or a numbered one. The conversation and turn are the step's own,
    /// except inside a tool's body.
    pub(crate) fn seat(
        &mut self,
        key: &Key,
        call_id: Option<&str>,
        again: Option<&str>,
        within: [&str; 2],
    ) -> Option<(Seat, Sibling)> {
        let ([conversation, turn], arguments) = (within.map(str::to_owned), key.identity);
        let (mut rank, mut occurrence) = (0, 0);
        if key.form == Form::Step {
            (rank, occurrence) = self.number(key, call_id);
        }
        let recipe = match (&key.form, &*self.subject) {
            (Form::Business, _) => Recipe::Business { value: arguments },
            (Form::Once(Once::Turn), _) => Recipe::OnceInTurn { conversation, turn, arguments },
            (Form::Once(Once::Conversation), _) => {
                Recipe::OnceInConversation { conversation, arguments }
            }
            (Form::Step, Subject::Turn { lane, .. }) => {
                Recipe::Step { conversation, turn, lane: lane.clone(), occurrence, arguments }
            }
            (Form::Step, &Subject::Body { parent }) => {
                Recipe::Nested { parent, occurrence, arguments }
            }
            _ => return None,
        };
        let first = recipe.id(&self.namespace, &key.tool);
        let id = again.map_or(first, |label| first.again(label));
        let sibling =
            Sibling { key: id, arguments: again.is_none().then_some(arguments), occurrence };
        let calls = self.calls(&key.tool);
        [first, id].into_iter().for_each(|key| calls.admit(Sibling { key, ..sibling }));
        let (tool, call_id) = (key.tool.clone(), call_id.map(str::to_owned));
        let progress = [self.progress(id), Progress::default()];
        Some((Seat { tool, call_id, arguments, rank, recipe, key: id, progress }, sibling))
    }

    /// Tells `seat` that its call undoes those of the key `root`.
    pub(crate) fn aim(&mut self, seat: &mut Seat, root: KeyId) {
        seat.progress[1] = self.progress(root);
        self.aimed.extend(self.evidence.as_ref().map(|_| root));
    }

    /// The call's rank among the step's identical calls, and the lowest number that is free for it.
    fn number(&mut self, key: &Key, call_id: Option<&str>) -> (usize, u64) {
        let seen =
            self.attempt.tools.get(&key.tool).and_then(|it| it.occurrences.get(&key.identity));
        let (mut taken, is_body) = (seen.cloned().unwrap_or_default(), self.is_body());
        if let Some(wary) = &self.wary {
            taken = wary.taken(&taken);
        }
        let is_stamped = self.is_stamped();
        let numbering = self.calls(&key.tool).identical.entry(key.identity);
        let numbering = numbering.or_insert_with(|| Numbering::after(taken, is_stamped));
        match call_id {
            // Code does not retry a call that it still waits for, so it means this one as another.
            _ if is_body => numbering.of_another_call(),
            call_id => numbering.of_call(call_id),
        }
    }

    /// Gives the call the number of an unseen twin, unless the attempt or another call has that.
    pub(super) fn renumber(&mut self, seat: &Seat, occurrence: u64) -> bool {
        let numbering = self.calls(&seat.tool).identical.get_mut(&seat.arguments);
        numbering.is_some_and(|it| it.change(seat.rank, occurrence))
    }

    /// The stamps have the result of the call's number, so it takes the first free one from `next` on.
    pub(super) fn move_on(&mut self, seat: &Seat, next: u64) {
        let numbering = self.calls(&seat.tool).identical.entry(seat.arguments).or_default();
        // Its retry within this step may have moved on already.
        if numbering.of_rank(seat.rank) == seat.recipe.occurrence() {
            numbering.move_on(seat.rank, next);
        }
    }

    /// Brings `seat` up to date with its number, and counts it as unplaced while it asks.
    pub(super) fn reseat(&mut self, seat: &mut Seat) {
        let namespace = Arc::clone(&self.namespace);
        let calls = self.calls(&seat.tool);
        let number = calls.identical.get(&seat.arguments).and_then(|it| it.of_rank(seat.rank));
        if let Some((old, occurrence)) = seat.recipe.occurrence().zip(number)
            && old != occurrence
        {
            calls.all.remove(&seat.key).and_then(|(arrival, _)| calls.unplaced.remove(&arrival));
            calls.given_up.insert(seat.key);
            seat.recipe = seat.recipe.numbered(occurrence);
            seat.key = seat.recipe.id(&namespace, &seat.tool);
            calls.admit(Sibling { key: seat.key, arguments: Some(seat.arguments), occurrence });
        }
        calls.unplaced.extend(calls.all.get(&seat.key).copied());
    }

    /// Whether the call can be repeated, and the model has read its `record`'s outcome without a result.
    pub(super) fn was_told_outcome(&self, seat: &Seat, record: &Record) -> bool {
        let seen = self.attempt.tools.get(&seat.tool);
        let (mark, stamps) = (record.mention_without_result(), self.evidence.as_ref());
        seat.recipe.occurrence().is_some()
            && (seen.is_some_and(|it| it.marks.contains(&mark))
                || stamps.is_some_and(|it| it.trail.has(mark)))
    }

    pub(super) fn has_given_up(&self, seat: &Seat, key: &KeyId) -> bool {
        self.tools.get(&seat.tool).is_some_and(|calls| calls.given_up.contains(key))
    }

    pub(super) fn sight(&self, seat: &Seat, replan: Replan) -> Sight {
        let mut sight = Sight { released: Arc::clone(&self.attempt.released), ..Sight::default() };
        if let Some(wary) = self.wary.as_ref().filter(|it| !it.lifted.is_empty()) {
            Arc::make_mut(&mut sight.released).extend(&wary.lifted);
        }
        [sight.own, sight.undone_tool] = seat.progress;
        if let Some(seen) = self.attempt.tools.get(&seat.tool) {
            sight.doubts = Arc::clone(&seen.doubts);
            if replan != Replan::Block {
                sight.seen = seen.positions.clone();
                let twins = seen.mentioned.get(&seat.arguments);
                twins.into_iter().flat_map(Numbers::iter).for_each(|it| sight.seen.remove(it));
                sight.marks = Arc::clone(&seen.marks);
            }
        }
        if let Some((key, runs)) = self.wary.as_ref().and_then(|it| it.decided) {
            Arc::make_mut(&mut sight.doubts).insert(key, runs);
        }
        sight.stamped = self.evidence.as_ref().map(|evidence| evidence.of_tool(&seat.tool));
        sight.is_blocked = replan == Replan::Block && sight.stamped.is_some();
        sight
            .stamped
            .iter()
            .filter(|_| !sight.is_blocked)
            .for_each(|it| sight.seen.extend(&it.own.results));
        if let Some(calls) = self.tools.get(&seat.tool) {
            sight.seen.extend(&calls.vacant);
            sight.step = calls.positions.clone();
            // The record of a key that was given up answers none of them, and must still be met.
            if calls.given_up.is_empty() {
                sight.step.extend(&calls.of_siblings);
            }
        }
        sight.siblings = self.unplaced(seat).take(NEAREST_SIBLINGS).collect();
        sight
    }

    /// The step's other calls that have no position, as [`Sight::siblings`] lists them.
    pub(super) fn unplaced(&self, seat: &Seat) -> impl Iterator<Item = (KeyId, Option<Digest>)> {
        let own = self.tools.get(&seat.tool).into_iter().flat_map(|it| it.unplaced.values());
        // An identical request that overlaps this one is its retry, and not its neighbour.
        let company = self
            .company
            .iter()
            .filter(|(tool, it)| *tool == seat.tool && it.arguments != Some(seat.arguments));
        let company = company.map(|(_, it)| it);
        let occurrence = seat.recipe.occurrence().unwrap_or(0);
        own.chain(company).filter(|other| other.key != seat.key).map(move |other| {
            // The lowest number is served first, since a lone repeat of the call will have that one.
            let comes_first =
                |arguments: &Digest| *arguments != seat.arguments || other.occurrence < occurrence;
            (other.key, other.arguments.filter(comes_first))
        })
    }

    /// The step's other calls that `rival` is, or may be about to answer, and its key if that is a
    /// business key whose outcome the attempt has seen.
    pub(super) fn excuses(&self, seat: &Seat, rival: &Rival) -> Vec<KeyId> {
        let (record, calls) = (&rival.placed.record, self.tools.get(&seat.tool));
        let is_ours = |key: &KeyId| {
            let is_read = record.kind == Kind::Business && self.attempt.rounds.contains_key(key);
            *key != seat.key && (is_read || calls.is_some_and(|it| it.all.contains_key(key)))
        };
        let keys = [rival.via, record.key];
        let alike = self.unplaced(seat).filter(|(key, arguments)| {
            keys.contains(key) || *arguments == Some(record.arguments.fingerprint)
        });
        keys.into_iter().filter(is_ours).chain(alike.map(|(key, _)| key)).collect()
    }

    /// Notes where the call's record stands, so that the step's other calls need not read it.
    pub(super) fn place(&mut self, seat: &Seat, position: Option<u64>, cleared: &Cleared) {
        let calls = self.calls(&seat.tool);
        calls.all.get(&seat.key).and_then(|(arrival, _)| calls.unplaced.remove(arrival));
        position.inspect(|position| calls.positions.insert(*position));
        calls.of_siblings.extend(&cleared.siblings);
        calls.vacant.extend(&cleared.vacant);
    }

    /// Notes what a call has returned to its caller.
    pub(super) fn show(&mut self, seat: &Seat, shown: Vec<Shown>, is_success: bool) {
        for shown in shown {
            let counts_at_once = match shown {
                // There is no model inside a tool's body to read anything else.
                Shown::Result { .. } => self.is_body(),
                // Code that books, cancels and books again within one step means all three.
                Shown::Rounds { .. } => self.is_body() || is_success,
                _ => false,
            };
            if counts_at_once {
                self.attempt.set("", &seat.tool, &shown, true);
            }
            let needs_pass = self.is_wary_of(seat)
                && matches!(shown, Shown::Mention { .. } | Shown::Choice { .. });
            if !self.is_body() && !needs_pass {
                self.note_shown(seat, shown);
            }
        }
    }

    pub(super) fn note_shown(&mut self, seat: &Seat, shown: Shown) {
        self.returned.entry(seat.call_id.clone()).or_default().push((seat.tool.clone(), shown));
    }

    /// Whether the attempt has the result of the call with `seat`'s number.
    pub(super) fn has_result_of(&self, seat: &Seat) -> bool {
        let seen =
            self.attempt.tools.get(&seat.tool).and_then(|it| it.occurrences.get(&seat.arguments));
        seen.zip(seat.recipe.occurrence()).is_some_and(|(seen, own)| seen.contains(own))
    }

    /// A nested call that is over, and gave no result, leaves its number to its retry.
    pub(super) fn leave(&mut self, seat: &Seat) {
        let Recipe::Nested { occurrence, .. } = seat.recipe else { return };
        if !self.has_result_of(seat) {
            let numbering = self.calls(&seat.tool).identical.entry(seat.arguments);
            numbering.or_default().free(occurrence);
        }
    }

    pub(crate) fn discard(&mut self, call_id: &str) {
        self.discarded.insert(call_id.to_owned());
    }

    /// Adds what the calls have returned to `attempt`, once, and lists it by tool.
    pub(crate) fn acknowledge(&mut self, attempt: &mut Attempt) -> Vec<(String, Shown)> {
        if std::mem::replace(&mut self.is_acknowledged, true) {
            return Vec::new();
        }
        let is_kept =
            |id: &Option<String>| !self.discarded.contains(id.as_deref().unwrap_or_default());
        let kept = self.returned.iter().filter(|(id, _)| is_kept(id)).flat_map(|(_, shown)| shown);
        self.show_to(attempt, kept.cloned().collect())
    }

    fn show_to(
        &self,
        attempt: &mut Attempt,
        mut kept: Vec<(String, Shown)>,
    ) -> Vec<(String, Shown)> {
        for (tool, calls) in self.tools.iter().filter(|(_, calls)| calls.vacant.last().is_some()) {
            attempt.edit(tool, |seen| seen.positions.extend(&calls.vacant));
        }
        // A result outranks a mention of the same record.
        kept.sort_by_key(|(_, shown)| matches!(shown, Shown::Result { .. }));
        let [_, turn] = self.subject.ids();
        kept.iter().for_each(|(tool, shown)| attempt.set(turn, tool, shown, true));
        kept
    }

    fn calls(&mut self, tool: &str) -> &mut Calls {
        self.tools.entry(tool.to_owned()).or_default()
    }
}

impl Calls {
    fn admit(&mut self, call: Sibling) {
        if !self.all.contains_key(&call.key) {
            self.given_up.remove(&call.key);
            self.arrivals += 1;
            self.all.insert(call.key, (self.arrivals, call));
            self.unplaced.insert(self.arrivals, call);
        }
    }
}
