//! The three indexes, seen through the commands that read them: holds read places and watches,
//! erasures read places, and sweeps read expiries.

use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, LEASE, RETENTION, TICK, command, done, erase, failure, keys};
use super::handle::Subject;
use crate::machine::{Begun, Ending, Op};
use crate::model::State;

/// How many records a sweep or an erasure asks its index for.
const BATCH: usize = 100;

pub(super) fn place_ranges_include_both_ends_and_no_more(subject: &mut Subject<'_>) {
    let store = subject.open();
    // Each side of the boundaries at which signed or little-endian bytes would sort wrongly.
    let positions = [1, 2, 127, 128, 255, 256];
    let calls = positions.map(|position| {
        let call = Call::step("chat", "1", position).having_seen(1..position);
        assert_eq!(store.run(&call, done()).position, Some(position));
        call
    });
    store.run(&Call::step("chat", "2", 1000), done());
    store.run(&Call::step("chat", "1", 1).with(|begin| begin.tool = "email".to_owned()), done());

    let reworded = || Call::step("chat", "1", 999);
    assert_eq!(store.rivals(&reworded()), keys(&calls[..5]), "places are missing or out of order");
    assert_eq!(store.rivals(&reworded().having_seen([1])), keys(&calls[1..]));
    assert_eq!(store.rivals(&reworded().having_seen([1, 256])), keys(&calls[1..5]));
    assert_eq!(store.rivals(&reworded().having_seen([1, 2, 127, 255, 256])), keys([&calls[3]]));
    store.claim(&reworded().having_seen(positions));
}

pub(super) fn places_are_read_in_order_up_to_the_limit(subject: &mut Subject<'_>) {
    let store = subject.open();
    // Turns are placed by their hashes, so the order of places is not that of insertion.
    let mut records: Vec<_> = (0..BATCH + 5)
        .map(|turn| store.run(&Call::step("chat", &turn.to_string(), turn as u64), done()))
        .collect();
    records.sort_by_key(|record| record.place());

    let (_, after) = store.remove(erase("chat"));
    let mut left = store.records(|_| ()).items;
    left.sort_by_key(|record| record.place());
    assert_eq!(left, records[BATCH..], "`placed` must give the lowest places, up to its limit");
    let (rest, after) = store.remove(command(Op::Erase { conversation: "chat".to_owned(), after }));
    assert_eq!((rest.deleted, after), (5, None));
}

pub(super) fn places_follow_their_records(subject: &mut Subject<'_>) {
    let store = subject.open();
    let first = Call::step("chat", "1", 1);
    store.run(&first, Ending::NotApplied(failure()));
    assert_eq!(store.run(&first.retry(), done()).position, Some(2));
    let reworded = || Call::step("chat", "1", 2);
    assert_eq!(store.rivals(&reworded()), keys([&first]), "a moved record is not in one place");
    assert_eq!(store.rivals(&reworded().having_seen([1])), keys([&first]), "it has no new place");
    store.run(&reworded().having_seen([2]), done());

    store.run(&Call::business("order").during("chat", "1"), done());
    store.remove(erase("chat"));
    let (removed, _) = store.remove(erase("chat"));
    assert_eq!(removed, Default::default(), "a tombstone or a deleted record kept its place");
    assert_eq!(store.claim(&reworded()).position, Some(1), "a deleted record kept its place");
}

pub(super) fn watches_follow_their_records(subject: &mut Subject<'_>) {
    let store = subject.open();
    let (first, second) = (Call::step("chat", "1", 1), Call::step("chat", "1", 2).having_seen([1]));
    let later = |turn: u64| Call::step("chat", &turn.to_string(), turn * 100);
    store.run(&first, done());
    subject.clock.advance(TICK);
    store.claim(&second);
    subject.clock.advance(LEASE - TICK);
    assert_eq!(store.rivals(&later(2)), keys([&second]), "only the running call is watched");
    store.run(&Call::step("another chat", "1", 3), done());
    store.change(second.end(done()));
    store.run(&later(2), done());

    let repeat = |turn| Call::step("chat", turn, 1);
    assert_eq!(store.rivals(&repeat("a")), keys([&first]), "a result with no receipt is watched");
    store.apply(first.deliver());
    store.run(&repeat("b"), Ending::NotApplied(failure()));

    for call in [&first, &second] {
        store.apply(call.retract());
    }
    assert_eq!(store.rivals(&later(3)), keys([&first, &second]), "both lost results are watched");

    // Once passed, a record moves to a tag that only an identical call reads.
    let informed = later(3).with(|begin| {
        let marks = keys([&first, &second]).into_iter().collect();
        begin.sight.get_or_insert_default().marks = Arc::new(marks);
    });
    store.run(&informed, done());
    store.run(&later(4), done());
    assert!(
        matches!(store.begin(&repeat("5")), Begun::Settled(_)),
        "a record is not found by its new watch"
    );

    store.remove(erase("chat"));
    store.claim(&Call::step("chat", "6", 2));
}

pub(super) fn due_records_are_read_earliest_first_up_to_the_limit(subject: &mut Subject<'_>) {
    let store = subject.open();
    // The first to be put are the last to expire.
    let calls: Vec<_> = (0..BATCH as u64 + 5)
        .map(|number| {
            let retention = RETENTION - Duration::from_secs(number);
            Call::step(&number.to_string(), "1", 40).with(|begin| begin.retention = retention)
        })
        .collect();
    for call in &calls {
        store.run(call, done());
        store.apply(call.deliver());
    }
    subject.clock.advance(RETENTION);

    store.remove(command(Op::Sweep));
    let expected = keys(calls[..5].iter().rev());
    assert_eq!(store.keys(|_| ()), expected, "`due` must give the earliest, up to its limit");
    store.remove(command(Op::Sweep));
    assert_eq!(store.contents(), (vec![], vec![]), "a sweep left something behind");
}

pub(super) fn expiries_follow_their_records(subject: &mut Subject<'_>) {
    let store = subject.open();
    let sweep = || {
        let (removed, _) = store.remove(command(Op::Sweep));
        (removed.deleted, removed.tombstoned, removed.kept)
    };
    store.run(&Call::step("chat", "1", 40), done());
    store.run(&Call::business("paid"), done());
    let reopened = Call::business("reopened");
    store.run(&reopened, Ending::NotApplied(failure()));
    let rerun = reopened.retry();
    store.claim(&rerun);
    store.run(&rerun.part("charge"), done());
    store.change(rerun.end(Ending::Unknown(failure())));

    subject.clock.advance(RETENTION - TICK);
    assert_eq!(sweep(), (0, 0, 0), "a record was due early");
    subject.clock.advance(TICK);
    assert_eq!(sweep(), (1, 1, 1), "a record is due at the very moment that it expires");
    assert_eq!(sweep(), (0, 0, 0), "a swept record is still due");
    subject.clock.advance(RETENTION);
    assert_eq!(sweep(), (0, 0, 1), "a part that was kept is not due at its new time");
    assert_eq!(store.state(&reopened), Some(State::Unknown), "an unresolved record expired");
}

/// A survey reads a page at a time, and goes on from the last place that it was given.
pub(super) fn long_shelves_and_watches_are_read_to_their_ends(subject: &mut Subject<'_>) {
    const CALLS: u64 = 50;
    let store = subject.open();
    let calls: Vec<_> = (1..=CALLS).map(|cents| Call::step("chat", "1", cents)).collect();
    for (call, position) in calls.iter().zip(1..) {
        let in_one_step = call.clone().with(|begin| {
            let step = &mut begin.sight.get_or_insert_default().step;
            (1..position).for_each(|earlier| step.insert(earlier));
        });
        store.run(&in_one_step, Ending::Unknown(failure()));
    }
    let last = calls.last().map(Call::key);
    for turn in ["1", "2"] {
        let unaware_of_the_last = Call::step("chat", turn, 999).with(|begin| {
            let marks = keys(&calls[..calls.len() - 1]).into_iter().collect();
            begin.sight.get_or_insert_default().marks = Arc::new(marks);
        });
        assert_eq!(store.rivals(&unaware_of_the_last), Vec::from_iter(last), "a page was missed");
    }
}
