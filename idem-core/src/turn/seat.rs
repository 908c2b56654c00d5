//! One call's place in its step: its number, what may hold it, and what it has shown the model.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::Subject;
use super::progress::Shown;
use super::step::{Returned, Step};
use crate::key::{Digest, Form, Key, KeyId, Once, Recipe};
use crate::machine::{Placed, Rival, Sight};
use crate::numbers::Numbers;
use crate::policy::Replan;
use crate::record::{Record, State};

/// The keys that a step has derived for one tool. Their records hold none of its calls.
#[derive(Default)]
pub(super) struct Derived {
    calls: Vec<Sibling>,
    keys: HashSet<KeyId>,
    /// Those of `keys` whose positions are not known yet.
    unplaced: BTreeSet<KeyId>,
    positions: Numbers,
    /// `positions`, and those that the attempt had seen before the step.
    positions_and_seen: Numbers,
    /// By hash of arguments, the call ids in the order in which they came.
    call_ids: HashMap<Digest, Vec<String>>,
    /// The hash of arguments and the occurrence of each nested call that has not returned.
    overlapping: HashSet<(Digest, u64)>,
}

/// A key that a step has derived.
#[derive(Clone, Copy)]
pub(crate) struct Sibling {
    pub(crate) key: KeyId,
    /// The hash of its arguments, if it would attach to an orphan that has the same.
    pub(crate) attaches_to: Option<Digest>,
}

pub(crate) struct Seat {
    step: Step,
    tool: String,
    call_id: Option<String>,
    key: KeyId,
    pub(crate) recipe: Recipe,
    pub(crate) replan: Replan,
}

impl Seat {
    /// Numbers a step key or a `once` key in `step`. The conversation and turn are the step's own,
    /// except inside a tool's body.
    pub(crate) fn take(
        step: &Step,
        key: &Key,
        call_id: Option<&str>,
        again: Option<&str>,
        [conversation, turn]: [&str; 2],
    ) -> Option<Self> {
        if !matches!(key.form, Form::Step | Form::Once(_)) {
            return None;
        }
        let mut calls = step.0.calls.lock();
        let derived = calls.derived.entry(key.tool.clone()).or_insert_with(|| Derived {
            positions_and_seen: step
                .0
                .seen
                .get(&key.tool)
                .map(|seen| seen.positions.clone())
                .unwrap_or_default(),
            ..Derived::default()
        });
        let ids = derived.call_ids.entry(key.identity).or_default();
        let rank = call_id.map_or(0, |call_id| {
            ids.iter().position(|known| known == call_id).unwrap_or_else(|| {
                ids.push(call_id.to_owned());
                ids.len() - 1
            })
        });

        let attempt = &step.0.turn.0;
        let (conversation, turn, arguments) =
            (conversation.to_owned(), turn.to_owned(), key.identity);
        // Code does not retry a call that it still waits for, so it means this one as another.
        let is_free = |number: &u64| !derived.overlapping.contains(&(arguments, *number));
        let progress = attempt.progress.lock();
        let unseen = progress.unseen_occurrences(&key.tool, arguments, step.0.epoch);
        let occurrence = unseen.filter(is_free).nth(rank).unwrap_or(u64::MAX);
        drop(progress);
        let recipe = match (&key.form, &attempt.subject) {
            (Form::Once(Once::Turn), _) => Recipe::OnceInTurn { conversation, turn, arguments },
            (Form::Once(Once::Conversation), _) => {
                Recipe::OnceInConversation { conversation, arguments }
            }
            (_, Subject::Turn { .. }) => Recipe::Step { conversation, turn, occurrence, arguments },
            (_, &Subject::Body { parent }) => Recipe::Nested { parent, occurrence, arguments },
        };

        if matches!(recipe, Recipe::Nested { .. }) {
            derived.overlapping.insert((arguments, occurrence));
        }
        let first = recipe.id(&attempt.ledger.namespace, &key.tool);
        let id = again.map_or(first, |label| first.again(label));
        for id in [first, id].into_iter().filter(|id| derived.keys.insert(*id)) {
            let sibling = Sibling { key: id, attaches_to: again.is_none().then_some(arguments) };
            derived.unplaced.insert(id);
            derived.calls.push(sibling);
            step.0.company.get().inspect(|company| company.derived(&key.tool, sibling));
        }
        Some(Self {
            step: step.clone(),
            tool: key.tool.clone(),
            call_id: call_id.map(str::to_owned),
            key: id,
            recipe,
            replan: Replan::default(),
        })
    }

    pub(crate) fn is_nested(&self) -> bool {
        matches!(self.step.0.turn.0.subject, Subject::Body { .. })
    }

    /// Whether other calls of the step are about to derive their keys.
    pub(crate) fn expects_company(&self) -> bool {
        self.step.expects_calls()
    }

    pub(crate) fn sight(&self) -> Sight {
        let replan = self.replan;
        let mut sight = self.with_derived(|derived| Sight {
            positions: if replan == Replan::Block {
                &derived.positions
            } else {
                &derived.positions_and_seen
            }
            .clone(),
            exempt: derived.unplaced.clone(),
            ..Sight::default()
        });
        sight.seen.extend(&self.step.0.turn.0.progress.lock().released);
        if replan != Replan::Block {
            sight.seen.extend(self.step.0.seen.get(&self.tool).iter().flat_map(|seen| &seen.keys));
        }
        sight
    }

    pub(crate) fn doubts_shown(&self) -> Vec<(KeyId, u32)> {
        let seen = self.step.0.seen.get(&self.tool);
        seen.iter().flat_map(|seen| &seen.doubts).map(|(key, runs)| (*key, *runs)).collect()
    }

    /// The calls of this tool that count as one response's, this one included.
    pub(crate) fn siblings(&self) -> Vec<Sibling> {
        let mut siblings = self.with_derived(|derived| derived.calls.clone());
        siblings.extend(self.step.0.company.get().iter().flat_map(|it| it.calls_of(&self.tool)));
        siblings
    }

    /// Notes where this call's record stands, so that the step's other calls need not read it.
    pub(crate) fn found_at(&self, position: Option<u64>) {
        self.with_derived(|derived| {
            derived.unplaced.remove(&self.key);
            if let Some(position) = position {
                derived.positions.insert(position);
                derived.positions_and_seen.insert(position);
            }
        });
    }

    /// The call returned a value or a final failure.
    pub(crate) fn returned(&self, Placed { record, position }: &Placed) {
        self.carries(record);
        let occurrence = match self.recipe {
            Recipe::Step { arguments, occurrence, .. }
            | Recipe::Nested { arguments, occurrence, .. } => {
                Some(Shown::Occurrence { arguments, number: occurrence })
            }
            _ => None,
        };
        let still_an_orphan =
            (record.orphan && position.is_none()).then_some(Shown::Key(record.sighting()));
        // A host that only relays requests has no other moment at which to release a record.
        let is_released = self.replan == Replan::Block && self.step.reports_delivery();
        self.show(
            occurrence
                .into_iter()
                .chain(position.map(Shown::Position))
                .chain(still_an_orphan)
                .chain(is_released.then_some(Shown::Released(record.key)))
                .collect(),
        );
        if !self.is_nested() {
            self.step.0.turn.0.progress.lock().unacknowledged.insert(self.key, self.step.0.number);
        }
    }

    /// The call's reply tells how `record` ended, so its delivery will be reported.
    pub(crate) fn carries(&self, record: &Arc<Record>) {
        if self.step.reports_delivery() && record.can_be_orphan() {
            self.step.0.calls.lock().carried.push(Arc::clone(record));
        }
    }

    /// Whether an earlier step returned this result and was not acknowledged. True once at most.
    pub(crate) fn needs_hint(&self) -> bool {
        let mut progress = self.step.0.turn.0.progress.lock();
        let is_stale =
            progress.unacknowledged.get(&self.key).is_some_and(|&step| step != self.step.0.number);
        is_stale && !std::mem::replace(&mut progress.has_hinted, true)
    }

    pub(crate) fn held(&self, rivals: &[Rival]) {
        let shown =
            rivals.iter().flat_map(|Rival { placed: Placed { record, position }, .. }| {
                let by_key = position.is_none() || record.orphan || record.state == State::Pending;
                position
                    .map(Shown::Position)
                    .into_iter()
                    .chain(by_key.then_some(Shown::Key(record.sighting())))
            });
        self.tell_model(shown.collect());
    }

    pub(crate) fn told_of_doubt(&self, record: &Record) {
        self.tell_model(vec![Shown::Doubt { key: record.key, runs: record.runs }]);
    }

    /// The call's own record was not applied. It takes a new position if it runs again, so the old
    /// one stays empty for good and no check need read it.
    pub(crate) fn vacated(&self, Placed { record, position }: &Placed) {
        if let (Some(position), Recipe::Step { .. }, true) =
            (*position, &self.recipe, record.key == self.key)
        {
            self.skip(&[position]);
        }
    }

    /// Keeps positions that are empty for good out of the attempt's later checks.
    pub(crate) fn skip(&self, vacant: &[u64]) {
        for &position in vacant {
            self.with_derived(|derived| derived.positions_and_seen.insert(position));
            self.step.0.turn.0.progress.lock().acknowledge(&self.tool, &Shown::Position(position));
        }
    }

    /// Inside a tool's body there is no model to read a notice.
    fn tell_model(&self, shown: Vec<Shown>) {
        if !self.is_nested() {
            self.show(shown);
        }
    }

    fn show(&self, shown: Vec<Shown>) {
        if self.is_nested() {
            let mut progress = self.step.0.turn.0.progress.lock();
            shown.iter().for_each(|shown| progress.acknowledge(&self.tool, shown));
        } else {
            let returned = Returned {
                tool: self.tool.clone(),
                key: self.key,
                call_id: self.call_id.clone(),
                shown,
            };
            self.step.0.calls.lock().returned.push(returned);
        }
    }

    fn with_derived<R>(&self, edit: impl FnOnce(&mut Derived) -> R) -> R {
        let mut calls = self.step.0.calls.lock();
        match calls.derived.get_mut(&self.tool) {
            Some(derived) => edit(derived),
            None => edit(&mut Derived::default()),
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Recipe::Nested { arguments, occurrence, .. } = self.recipe {
            self.with_derived(|derived| derived.overlapping.remove(&(arguments, occurrence)));
        }
    }
}
