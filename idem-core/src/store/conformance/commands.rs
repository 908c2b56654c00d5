//! Commands see the store's clock and its latest state, however often they arrive.

use super::call::{Call, LEASE, RETENTION, TICK, command, done, erase, failure};
use super::handle::Subject;
use crate::base::Clock;
use crate::machine::{Begun, Command, Ending, Finding, Op};
use crate::model::{Event, State, StoreErrorKind};

pub(super) fn leases_follow_the_stores_clock(subject: &mut Subject<'_>) {
    let (owner, other, clock) = (subject.open(), subject.open(), &subject.clock);
    let call = Call::business("slow");
    clock.advance(RETENTION);
    assert_eq!(owner.claim(&call).created_at, clock.now(), "`View::now` is another clock");
    assert_eq!(other.records(|_| ()).now, clock.now(), "records are paged on another clock");
    assert_eq!(other.entries(|_| ()).now, clock.now(), "history is paged on another clock");

    clock.advance(LEASE - TICK);
    assert!(matches!(other.begin(&call.retry()), Begun::Wait(_)), "a lease lapsed early");
    owner.change(call.renew());
    clock.advance(LEASE - TICK);
    assert!(matches!(other.begin(&call.retry()), Begun::Wait(_)), "a renewal was lost");
    clock.advance(TICK);
    assert!(matches!(other.begin(&call.retry()), Begun::Unknown { .. }), "a lease did not lapse");
    clock.rewind(LEASE);
    assert_eq!(owner.state(&call), Some(State::Unknown), "a call's finding of a lapse was lost");
}

pub(super) fn a_replaced_owner_is_fenced_off(subject: &mut Subject<'_>) {
    let (stalled, successor) = (subject.open(), subject.open());
    let first = Call::business("upsert").with(|begin| begin.policy.safe_to_repeat = true);
    let second = first.retry();
    stalled.claim(&first);
    subject.clock.advance(LEASE);
    let taken_over = successor.claim(&second);

    for stale in [first.renew(), first.end(Ending::NotApplied(failure()))] {
        assert_eq!(stalled.change(stale), taken_over, "a fenced owner changed the record");
    }
    let settled = successor.change(second.end(done()));
    assert_eq!(stalled.change(first.end(Ending::DoneWithoutResult)).result(), settled.result());
    assert_eq!(
        successor.events(&first),
        [Event::Claimed, Event::LeaseLost, Event::Resent, Event::Settled, Event::Duplicate],
    );
}

pub(super) fn every_command_can_be_applied_twice(subject: &mut Subject<'_>) {
    let (store, other) = (subject.open(), subject.open());
    let twice = |what: &str, command: Command| {
        let before = other.contents();
        store.apply(command.clone());
        let once = other.contents();
        assert_ne!(once, before, "{what} changed nothing");
        other.apply(command);
        assert_eq!(store.contents(), once, "{what} changed the ledger a second time");
    };

    let charge = Call::step("chat", "1", 40);
    twice("a claim", charge.begin());
    store.claim(&charge);
    subject.clock.advance(TICK);
    let [once, again] = [&store, &other].map(|handle| handle.change(charge.renew()).life.lease());
    assert_eq!(once.map(|lease| lease.until), again.map(|lease| lease.until));
    twice("a success", charge.end(done()));
    twice("a note", charge.note_replay());
    twice("a hold", Call::step("chat", "3", 40).begin());
    twice("a receipt", charge.deliver());
    twice("a failed delivery", charge.retract());
    twice("an attachment", Call::step("chat", "2", 40).begin());
    twice("an erasure", erase("chat"));

    let first = Call::business("upsert").with(|begin| begin.policy.safe_to_repeat = true);
    let second = first.retry();
    store.claim(&first);
    subject.clock.advance(LEASE);
    store.claim(&second);
    store.change(second.end(done()));
    twice("a second success", first.end(done()));

    let dropped = Call::business("dropped");
    store.claim(&dropped);
    let (key, token) = (dropped.key(), dropped.begin.token);
    twice("a withdrawal", command(Op::Withdraw { key, token }));

    let doubted = Call::business("doubted");
    store.claim(&doubted);
    twice("an error", doubted.end(Ending::Unknown(failure())));
    let verifier = doubted.retry().with(|begin| begin.policy.verify = true);
    twice("an inquiry", verifier.begin());
    let (key, token, finding) = (doubted.key(), verifier.begin.token, Finding::CannotTell(None));
    twice("an answer", command(Op::Answer { key, token, finding, believable_at: None }));
    twice("a resolution", doubted.resolve(done()));
    subject.clock.advance(RETENTION);
    twice("a sweep", command(Op::Sweep));
}

pub(super) fn a_refused_command_is_an_error_and_writes_nothing(subject: &mut Subject<'_>) {
    let store = subject.open();
    let parent = Call::business("order");
    let refusal = store.try_apply(parent.part("charge").begin()).map(drop);
    assert_eq!(refusal.map_err(|error| error.kind()), Err(StoreErrorKind::Denied));
    assert_eq!(store.contents(), (vec![], vec![]), "a refused command wrote something");

    store.claim(&parent);
    store.claim(&parent.part("charge"));
}
