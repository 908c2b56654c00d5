//! What a call gets: a run, a replay, a wait, a hold or a refusal.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::holds::{self, Check, Rival, Sight};
use super::orphans;
use super::transition::{Change, Finding, PROVIDER_DEDUPES};
use super::txn::Txn;
use crate::audit::Event;
use crate::key::{KeyId, Recipe, Token};
use crate::policy::{OnUnknown, Policy, Replan};
use crate::record::{Kind, Origin, Record, State, Stored};
use crate::store::{StoreError, StoreErrorKind};
use crate::time::Timestamp;

/// A call, with all that its attempt knows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Begin {
    pub(crate) token: Token,
    pub(crate) tool: String,
    pub(crate) recipe: Recipe,
    pub(crate) again: Option<String>,
    pub(crate) arguments: Stored,
    pub(crate) parent: Option<KeyId>,
    pub(crate) policy: Policy,
    pub(crate) lease: Duration,
    pub(crate) settle: Duration,
    pub(crate) retention: Duration,
    /// What the attempt has seen, for a call that can be held.
    pub(crate) sight: Option<Sight>,
    /// The record in doubt, and its count of runs, that the model has been told of.
    pub(crate) informed: Vec<(KeyId, u32)>,
    /// What this call's `verify` has just said, and the token of its inquiry.
    pub(crate) answer: Option<(Token, Finding)>,
}

/// A record, and its position in the caller's lane if it has one there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placed {
    pub(crate) record: Arc<Record>,
    pub(crate) position: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Begun {
    Run {
        placed: Placed,
        /// Positions in the caller's lane that no later check need read.
        vacant: Vec<u64>,
    },
    Verify(Placed),
    /// It is done or failed.
    Settled(Placed),
    Wait(Placed),
    /// `verify` said "did not", and would be believed after `settles_in`.
    Unknown {
        placed: Placed,
        settles_in: Option<Duration>,
    },
    Conflict(Arc<Record>),
    Rivals(Vec<Rival>),
}

impl Begin {
    pub(crate) fn key(&self, namespace: &str) -> KeyId {
        let key = self.recipe.id(namespace, &self.tool);
        self.again.as_ref().map_or(key, |label| key.again(label))
    }

    pub(super) fn decide(&self, txn: &mut Txn<'_>) -> Result<Begun, StoreError> {
        let key = self.key(txn.namespace);
        let own = txn.current(key)?;
        let target = own.as_ref().and_then(|own| own.attached_to);
        let target = target.map(|target| txn.behind(target)).transpose()?.flatten();
        let blank = self.blank(txn, key)?;
        let own = own.map(|own| forget_stale_failure(own, &blank));
        let sight = self.sight.as_ref();

        let (link, record) = match (own, target) {
            (link, Some(target)) if target.state == State::NotApplied => {
                // It stays in its own turn, whose redelivery must find it.
                let (origin, position) = (target.origin.clone(), target.position);
                (link, Arc::new(Record { origin, position, ..self.corrected(&target, &blank) }))
            }
            (link, Some(target)) => (link, target),
            (Some(own), None) if !matches!(own.state, State::NotApplied | State::Attached) => {
                match sight.map(|sight| orphans::revisit(txn, sight, &blank, &own)).transpose()? {
                    Some(Some([link, own])) => (Some(link), own),
                    _ => (None, own),
                }
            }
            (own, None) => {
                let own = own.filter(|own| own.state == State::NotApplied);
                if let Some(own) = own.as_ref().filter(|own| self.has_run(own)) {
                    return Ok(Begun::Wait(Placed { record: Arc::clone(own), position: None }));
                }
                let fresh = own.map_or_else(|| blank.clone(), |own| self.corrected(&own, &blank));
                let attach = |sight| orphans::attach(txn, sight, &self.recipe, &fresh);
                match sight.filter(|_| self.again.is_none()).map(attach).transpose()? {
                    Some(Some([link, orphan])) => (Some(link), orphan),
                    _ => (None, Arc::new(fresh)),
                }
            }
        };
        Call { begin: self, blank, link }.decide(txn, record)
    }

    fn provider_remembers(&self, record: &Record, now: Timestamp) -> bool {
        let (Some(window), Some(age)) =
            (self.policy.provider_dedupes, now.since(record.first_run_at))
        else {
            return false;
        };
        // The request has to arrive inside the window, and not only leave in it.
        age < window - self.lease.min(window / 100)
    }

    /// Whether the run that `record` has granted is a re-send that would now come too late.
    pub(crate) fn has_missed_window(&self, record: &Record, now: Timestamp) -> bool {
        record.latest_run.is_some_and(|run| run.needs_window)
            && !self.provider_remembers(record, now)
    }

    /// Whether this very command was applied before.
    fn has_run(&self, record: &Record) -> bool {
        record.was_run_by(self.token)
    }

    /// The record of this call before anything has happened to it.
    fn blank(&self, txn: &mut Txn<'_>, key: KeyId) -> Result<Record, StoreError> {
        let (mut origin, mut parent_generation) = (txn.origin.clone(), 0);
        let kind = self.recipe.kind();
        if let Some(parent) =
            self.recipe.parent().or(self.parent).filter(|_| kind != Kind::Business)
        {
            // A parent may be resumed from another turn, and its parts must stay in one lane.
            let message = "the call that this one is a part of is no longer in the ledger";
            let parent =
                txn.get(parent)?.ok_or_else(|| StoreError::new(StoreErrorKind::Denied, message))?;
            let Origin { conversation, turn, .. } = parent.origin.clone();
            origin = Origin { conversation, turn, ..origin };
            parent_generation = parent.generation;
        }
        Ok(Record {
            key,
            version: 0,
            state: State::NotApplied,
            kind,
            namespace: txn.namespace.to_owned(),
            tool: self.tool.clone(),
            origin,
            arguments: self.arguments.clone(),
            result: None,
            failure: None,
            created_at: txn.now,
            changed_at: txn.now,
            retention_secs: self
                .retention
                .as_secs()
                .saturating_add(u64::from(self.retention.subsec_nanos() > 0)),
            expires_at: None,
            tombstone: false,
            runs: 0,
            generation: 0,
            first_run_at: txn.now,
            latest_run: None,
            earlier_runs: Vec::new(),
            lease: None,
            inquirers: Vec::new(),
            quiet_since: None,
            unknown_since: None,
            lapsed_at: None,
            succeeded_by: None,
            given_up: None,
            duplicated_by: None,
            adopted_by: None,
            resolved_by: None,
            noted_by: Vec::new(),
            position: None,
            orphan: false,
            passed: false,
            attached_to: None,
            attached_turns: Vec::new(),
            parent: self.parent.filter(|parent| *parent != key),
            parent_generation,
            live_parts: 0,
            replays: Default::default(),
            holds: Default::default(),
            conflicts: Default::default(),
        })
    }

    /// A `not_applied` record binds nothing: it keeps its counters, and takes this call's details.
    fn corrected(&self, old: &Record, blank: &Record) -> Record {
        let Record { origin, arguments, parent, parent_generation, retention_secs, .. } =
            blank.clone();
        let silent = old
            .latest_run
            .filter(|run| !run.reported && old.arguments.fingerprint != arguments.fingerprint);
        let given_up = silent
            .map(|run| Box::new((run.token, old.arguments.clone())))
            .or_else(|| old.given_up.clone());
        Record {
            origin,
            arguments,
            parent,
            parent_generation,
            retention_secs,
            given_up,
            position: None,
            ..old.clone()
        }
    }
}

/// A part's failure is final for one provider key of its parent. A parent that was not applied starts
/// afresh, perhaps corrected, and so do its parts.
fn forget_stale_failure(own: Arc<Record>, caller: &Record) -> Arc<Record> {
    let is_stale = matches!(own.kind, Kind::Part | Kind::Nested)
        && own.parent_generation != caller.parent_generation
        && !own.may_have_effect();
    if is_stale { Arc::new(Record { state: State::NotApplied, ..(*own).clone() }) } else { own }
}

/// A call that has found its record.
struct Call<'a> {
    begin: &'a Begin,
    /// Stands for the caller: its turn, tool and arguments.
    blank: Record,
    /// The caller's own record, if it leads to an earlier turn's.
    link: Option<Arc<Record>>,
}

impl Call<'_> {
    fn decide(&self, txn: &mut Txn<'_>, record: Arc<Record>) -> Result<Begun, StoreError> {
        let Begin { token, policy, .. } = self.begin;
        if record.state != State::NotApplied
            && record.arguments.fingerprint != self.blank.arguments.fingerprint
        {
            return Ok(Begun::Conflict(record));
        }
        Ok(match record.state {
            State::Done | State::Failed if policy.reports_delivery => {
                Begun::Settled(self.placed(record))
            }
            State::Done | State::Failed => {
                Begun::Settled(self.placed(txn.apply(record, Change::Adopt { token: *token })?))
            }
            // The reply to this command was lost, and the store has sent it again.
            State::Pending if record.is_leased_to(*token) => {
                if self.begin.has_missed_window(&record, txn.now) {
                    let record = txn.apply(record, Change::Withdraw { token: *token })?;
                    return Ok(Begun::Unknown { placed: self.placed(record), settles_in: None });
                }
                Begun::Run { placed: self.placed(record), vacant: Vec::new() }
            }
            State::Unknown if record.is_leased_to(*token) => Begun::Verify(self.placed(record)),
            _ if self.begin.has_run(&record) => Begun::Wait(self.placed(record)),
            State::NotApplied => self.claim(txn, record, None)?,
            State::Unknown => self.recover(txn, record)?,
            State::Pending => Begun::Wait(self.placed(record)),
            State::Attached => {
                return Err(StoreError::damaged("records are attached to each other in a circle"));
            }
        })
    }

    fn recover(&self, txn: &mut Txn<'_>, mut record: Arc<Record>) -> Result<Begun, StoreError> {
        let &Begin { token, lease, ref policy, ref answer, .. } = self.begin;
        let mut settles_in = None;
        match (record.lease, answer) {
            (Some(inquiry), Some((asker, finding))) if inquiry.token == *asker => {
                let change =
                    Change::Answer { token: *asker, finding: finding.clone(), delivered: false };
                record = txn.apply(record, change)?;
                if record.state != State::Unknown {
                    return self.decide(txn, record);
                }
                if matches!(finding, Finding::DidNot) {
                    let believable_at = self.believable_at(&record);
                    if inquiry.since >= believable_at {
                        return self.claim(txn, record, Some("verify"));
                    }
                    settles_in = Some(believable_at.since(txn.now).unwrap_or_default());
                }
            }
            (Some(_), _) => return Ok(Begun::Wait(self.placed(record))),
            // The inquiry has lapsed, or this command was applied before: ask again when it pays.
            (None, Some((_, Finding::DidNot))) => {
                let span = self.believable_at(&record).since(txn.now).unwrap_or_default();
                if let Some(check) = self.check(txn, &record)?
                    && span.is_zero()
                    && !check.rivals.is_empty()
                {
                    return Ok(Begun::Rivals(check.rivals));
                }
                settles_in = Some(span);
            }
            // "Happened" counts only from the inquiry's holder, so a late one is asked for again.
            (None, None | Some((_, Finding::Happened(_) | Finding::HappenedWithoutResult)))
                if policy.verify =>
            {
                return Ok(Begun::Verify(
                    self.placed(txn.apply(record, Change::Inquire { token, lease })?),
                ));
            }
            (None, _) => {}
        }
        let informed = self.begin.informed.contains(&(record.key, record.runs));
        let permits = [
            (PROVIDER_DEDUPES, self.begin.provider_remembers(&record, txn.now)),
            ("safe_to_repeat", policy.safe_to_repeat),
            ("resumable", policy.resumable),
            ("ask_model", policy.on_unknown == OnUnknown::AskModel && informed),
        ];
        match permits.into_iter().find(|&(_, permitted)| permitted) {
            Some((name, _)) => self.claim(txn, record, Some(name)),
            None => Ok(Begun::Unknown { placed: self.placed(record), settles_in }),
        }
    }

    /// From when "did not happen" can be believed.
    fn believable_at(&self, record: &Record) -> Timestamp {
        let Begin { settle, lease, .. } = *self.begin;
        let landed = record.quiet_since.unwrap_or(record.changed_at).plus(settle);
        // If the clock jumped, the owner is alive and renews within half a lease.
        record.lapsed_at.map_or(landed, |noticed| landed.max(noticed.plus(settle.min(lease / 2))))
    }

    /// The hold check, for a call that can be held.
    fn check(&self, txn: &mut Txn<'_>, own: &Record) -> Result<Option<Check>, StoreError> {
        let Begin { sight, policy, .. } = self.begin;
        let check = |sight| holds::check(txn, sight, &self.blank, own.key, policy.replan);
        sight.as_ref().map(check).transpose()
    }

    /// Claims the record for a run, unless something holds the call.
    fn claim(
        &self,
        txn: &mut Txn<'_>,
        mut record: Arc<Record>,
        resent_under: Option<&'static str>,
    ) -> Result<Begun, StoreError> {
        let &Begin { token, lease, ref policy, .. } = self.begin;
        let (mut vacant, mut moved_to) = (Vec::new(), None);
        if let Some(mut check) = self.check(txn, &record)? {
            if !check.rivals.is_empty() {
                return Ok(Begun::Rivals(check.rivals));
            }
            check.pass(txn, &self.blank)?;
            if resent_under.is_none() && policy.replan != Replan::Run {
                moved_to = Some(check.next_position);
                // A fresh run is news to every attempt, also where an attachment stands for it.
                match &self.link {
                    None => Arc::make_mut(&mut record).position = moved_to,
                    Some(link) => drop(txn.put(Record { position: moved_to, ..(**link).clone() })?),
                }
            }
            vacant = check.vacant;
        }
        if policy.reports_delivery && record.can_be_orphan() {
            Arc::make_mut(&mut record).orphan = true;
        }
        let was = txn.get(record.key)?.filter(|was| was.position.is_some());
        let mut record = txn.apply(record, Change::Claim { token, lease, resent_under })?;
        if let Some(was) = was.filter(|was| was.lane() != record.lane()) {
            record = orphans::leave_behind(txn, &self.blank, &was, record)?;
        }
        if let Some(label) = self.begin.again.as_ref().filter(|_| record.runs == 1) {
            let first = self.begin.recipe.id(txn.namespace, &self.begin.tool);
            txn.log(
                &record,
                (Event::RunAgain, Some(format!("{label} (repeats {first:.12})"))),
                txn.origin,
                1,
            );
            if let Some(first) = txn.get(first)?.filter(|first| !first.tombstone) {
                txn.log(
                    &first,
                    (Event::RunAgain, Some(format!("{label} (as {:.12})", record.key))),
                    txn.origin,
                    1,
                );
            }
        }
        let placed = self.placed(record);
        Ok(Begun::Run {
            placed: Placed { position: moved_to.or(placed.position), ..placed },
            vacant,
        })
    }

    fn placed(&self, record: Arc<Record>) -> Placed {
        let own = self.link.as_ref().unwrap_or(&record);
        Placed { position: own.position.filter(|_| own.shares_turn_with(&self.blank)), record }
    }
}
