//! What holds through any sequence of changes, while the clock moves both ways.

use std::ops::RangeInclusive;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::base::Recipe;
use crate::machine::{Answer, Begin, Begun, Command, Op, View};
use crate::model::{OnUnknown, Place, Policy, StoreError, Tag};

/// Few callers, so that owners and fenced runs often come back.
const CALLERS: u8 = 3;

/// One change that applied.
#[derive(Debug)]
struct Step {
    before: Record,
    change: Change,
    now: Timestamp,
    after: Record,
    is_logged: bool,
}

impl Step {
    fn is_success(&self) -> bool {
        matches!(
            self.change,
            Change::End {
                end: End { ending: Ending::Done(_) | Ending::DoneWithoutResult, .. },
                ..
            } | Change::Answer {
                finding: Finding::Happened(_) | Finding::HappenedWithoutResult,
                ..
            }
        )
    }
}

fn any_change() -> impl Strategy<Value = Change> {
    let caller = || (0..CALLERS).prop_map(token);
    // Successes are rare, since little happens after one.
    let ending = || {
        prop_oneof![
            1 => (0..CALLERS).prop_map(|number| Ending::Done(result(number))),
            1 => select(vec![Ending::DoneWithoutResult, Ending::Failed(failure())]),
            5 => select(vec![Ending::NotApplied(failure()), Ending::NotStarted]),
            5 => Just(Ending::Unknown(failure())),
        ]
    };
    let finding = prop_oneof![
        1 => select(vec![Finding::Happened(result(CALLERS)), Finding::HappenedWithoutResult]),
        4 => select(vec![Finding::DidNot, Finding::CannotTell(None)]),
    ];
    let policy = select(vec![None, Some(Permit::SafeToRepeat)]);
    prop_oneof![
            6 => (caller(), policy)
                .prop_map(|(token, permit)| Change::Claim { token, lease: LEASE, permit }),
            6 => (caller(), ending(), any::<bool>())
                .prop_map(|(token, ending, is_lost)| ends(token, ending, is_lost)),
            3 => Just(Change::Lapse),
            2 => caller().prop_map(|token| Change::Renew { token, lease: LEASE }),
            2 => caller().prop_map(|token| Change::Inquire { token, lease: LEASE }),
            2 => (caller(), finding, any::<bool>())
                .prop_map(|(token, finding, is_late)| {
     let believable_at = is_late.then_some(Timestamp::from(0));
     Change::Answer { token, finding, believable_at }
    }),
            2 => (ending(), 1..4u32)
                .prop_map(|(ending, runs)| Change::Resolve { ending, runs, reason: String::new() }),

            1 => caller().prop_map(|token| Change::Withdraw { token }),
            1 => select(vec![Change::Offer, Change::Deliver { outcome: State::Done }, Change::Retract]),
            1 => any::<bool>().prop_map(|live| Change::Part { live }),
        ]
}

fn any_life() -> impl Strategy<Value = Vec<Step>> {
    let lease = LEASE.as_millis() as i64;
    let year = 365 * 24 * 3_600_000_i64;
    let millis = prop_oneof![4 => -lease..2 * lease, 1 => select(vec![0, lease, -year, year])];
    let events = prop::collection::vec((millis, any_change()), 0..60);
    (select(vec![Kind::Business, Kind::Step]), events).prop_map(|(kind, events)| {
        let mut record = blank(kind);
        let mut now = record.created_at;
        let steps = events.into_iter().filter_map(|(millis, change)| {
            now = Timestamp::from(now.millis() + millis);
            let Transition { record: after, logged } = transition(&record, change.clone(), now)?;
            let before = std::mem::replace(&mut record, after.clone());
            Some(Step { before, change, now, after, is_logged: logged.is_some() })
        });
        steps.collect()
    })
}

/// Runs `check` on many lives. It returns how many steps it had something to say about, so that a
/// property cannot pass for want of cases.
fn in_every_life(check: impl Fn(&[Step]) -> usize) {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(7), None);
    let config = Config { cases: 400, rng_seed, failure_persistence, ..Config::default() };
    let checked = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&any_life(), |life| {
        checked.update(|so_far| so_far + check(&life));
        Ok(())
    });
    outcome.unwrap();
    assert!(checked.get() >= 50, "only {} steps were checked", checked.get());
}

fn whenever(applies: impl Fn(&Step) -> bool, check: impl Fn(&Step)) {
    in_every_life(|life| life.iter().filter(|step| applies(step)).map(&check).count());
}

#[test]
fn done_never_reverts_and_a_stored_result_never_changes() {
    whenever(
        |step| step.before.state() == State::Done,
        |Step { before, after, .. }| {
            assert_eq!((after.state(), after.runs()), (State::Done, before.runs()));
            assert!(before.result().is_none() || after.result() == before.result());
        },
    );
}

#[test]
fn every_record_keeps_the_rules_and_survives_storage() {
    whenever(
        |_| true,
        |Step { after, .. }| {
            assert_eq!(after.broken_rule(), None);
            assert_eq!(&Record::decode(&after.encode().unwrap()).unwrap(), after);
        },
    );
}

#[test]
fn only_a_claim_starts_a_run_and_only_a_policy_starts_one_in_doubt() {
    whenever(
        |step| step.after.runs() != step.before.runs(),
        |Step { before, change, .. }| match change {
            Change::Claim { permit: None, .. } => assert_eq!(before.state(), State::NotApplied),
            Change::Claim { .. } => {
                assert_eq!((before.state(), before.life.lease()), (State::Unknown, None))
            }
            _ => panic!("{change:?} started a run"),
        },
    );
}

#[test]
fn age_alone_never_permits_a_run() {
    // None of these allows a run by itself: they need an answer, or a model that has been told.
    let policies = [
        Policy::default(),
        Policy { verify: true, ..Policy::default() },
        Policy { on_unknown: OnUnknown::AskModel, ..Policy::default() },
    ];
    whenever(
        |step| step.after.kind == Kind::Business,
        |Step { after, now, .. }| {
            for age in [Duration::ZERO, LEASE, Duration::from_hours(100 * 365 * 24)] {
                for policy in &policies {
                    let runs = matches!(call(after, policy, now.plus(age)), Begun::Run(..));
                    let is_disproved = after.state() == State::Unknown
                        && after.life.doubt().is_some_and(|it| it.is_disproved);
                    if is_disproved {
                        continue;
                    }
                    assert_eq!(
                        runs,
                        after.state() == State::NotApplied,
                        "{policy:?} after {age:?}"
                    );
                }
            }
        },
    );
}

#[test]
fn a_later_runs_failure_never_clears_doubt() {
    in_every_life(|life| {
        let (mut an_earlier_run_may_have_landed, mut failures) = (false, 0);
        for step in life {
            match step.change {
                Change::Claim { permit: Some(_), .. } => an_earlier_run_may_have_landed = true,
                Change::Resolve { .. }
                | Change::Answer { finding: Finding::DidNot, believable_at: Some(_), .. } => {
                    an_earlier_run_may_have_landed &= is_open(&step.after)
                }
                _ if step.is_success() => an_earlier_run_may_have_landed = false,
                Change::End { .. } => failures += usize::from(an_earlier_run_may_have_landed),
                _ => {}
            }
            let is_cleared = matches!(step.after.state(), State::NotApplied | State::Failed);
            assert!(!(an_earlier_run_may_have_landed && is_cleared), "{step:?}");
        }
        failures
    });
}

#[test]
fn a_stale_token_changes_no_state_except_by_success() {
    let is_stale = |Step { before, change, .. }: &Step| match *change {
        Change::Renew { token, .. }
        | Change::End { token, .. }
        | Change::Answer { token, .. }
        | Change::Withdraw { token } => {
            !before.is_leased_to(token) && before.runs.latest.is_none_or(|run| run.token != token)
        }
        _ => false,
    };
    whenever(is_stale, |step @ Step { before, after, .. }| {
        let expected = if step.is_success() {
            (State::Done, None)
        } else {
            (before.state(), before.life.lease())
        };
        assert_eq!((after.state(), after.life.lease()), expected);
    });
}

#[test]
fn the_provider_key_changes_after_not_applied_and_at_no_other_time() {
    whenever(
        |step| step.before.runs() > 0,
        |Step { before, after, .. }| {
            let starts_afresh = before.state() == State::NotApplied && after.runs() > before.runs();
            assert_eq!(after.provider_key() != before.provider_key(), starts_afresh);
            assert!(starts_afresh || after.runs.first_at == before.runs.first_at);
        },
    );
}

#[test]
fn each_change_of_state_is_logged_and_dated() {
    whenever(
        |step| step.after.state() != step.before.state(),
        |step| assert_eq!((step.is_logged, step.after.changed_at), (true, step.now)),
    );
}

#[test]
fn an_unresolved_record_never_expires_and_is_always_watched() {
    whenever(
        |step| is_open(&step.after),
        |step| {
            let index = step.after.index();
            assert_eq!((index.expires_at, index.watch.is_some()), (None, true));
        },
    );
}

#[test]
fn a_record_that_settles_is_kept_for_its_whole_retention() {
    whenever(
        |step| is_open(&step.before) && !is_open(&step.after),
        |Step { after, now, .. }| assert_eq!(after.expires_at, Some(now.plus(after.retention()))),
    );
}

fn is_open(record: &Record) -> bool {
    matches!(record.state(), State::Pending | State::Unknown)
}

/// What a new caller with the same arguments gets from a ledger that holds only `record`.
fn call(record: &Record, policy: &Policy, now: Timestamp) -> Begun {
    let begin = Begin {
        token: token(CALLERS),
        tool: record.tool.clone(),
        recipe: Recipe::Business { value: record.arguments.fingerprint },
        again: None,
        arguments: record.arguments.clone(),
        parent: None,
        policy: policy.clone(),
        lease: LEASE,
        settle: Duration::ZERO,
        retention: record.retention(),
        sight: None,
        window: Duration::ZERO,
        verifies_rivals: true,
        keyed_with: None,
        is_provisional: false,
        respellings: Vec::new(),
        compensates: None,
        is_compensable: false,
        awaited: None,
        answer: None,
    };
    let (namespace, op) = (record.namespace.as_str().into(), Op::Begin(Arc::new(begin)));
    let command = Command::new(namespace, Arc::default(), op);
    match command.decide(&mut Alone { record, now }).unwrap().reply.0 {
        Answer::Begun(begun, _) => begun,
        other => panic!("a call got {other:?}"),
    }
}

/// A ledger in which the key that is asked for leads to one record, and the indexes to none.
struct Alone<'a> {
    record: &'a Record,
    now: Timestamp,
}

type Found = Result<Vec<Arc<Record>>, StoreError>;

impl View for Alone<'_> {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn get(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, StoreError> {
        Ok(Some(Arc::new(Record { key, ..self.record.clone() })))
    }

    fn placed(&mut self, _: RangeInclusive<Place>, _: usize) -> Found {
        Ok(Vec::new())
    }

    fn watched(&mut self, _: Tag) -> Found {
        Ok(Vec::new())
    }

    fn due(&mut self, _: usize) -> Found {
        Ok(Vec::new())
    }
}
