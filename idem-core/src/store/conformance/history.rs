//! Writing, listing and following history.

use super::call::{Call, HOME, LEASE, TICK, done, erase, failure, keys};
use super::handle::{Subject, pages};
use crate::base::Clock;
use crate::machine::Ending;
use crate::model::{Event, State};
use crate::store::{CountQuery, Grain, HistoryQuery};

pub(super) fn each_change_is_logged_in_order(subject: &mut Subject<'_>) {
    let (writer, reader, clock) = (subject.open(), subject.open(), &subject.clock);
    let first = Call::business("order").with(|begin| begin.policy.safe_to_repeat = true);
    let second = first.retry();
    let mut expected = Vec::new();
    let mut expect = |added: &[(Event, State)]| {
        expected.extend(added.iter().map(|&(event, state)| (event, state, clock.now())));
        let history = reader.history(&first);
        let found: Vec<_> = history.iter().map(|e| (e.event, e.state, e.at)).collect();
        assert_eq!(found, expected, "a change's entries must be there when it is answered");
    };

    writer.claim(&first);
    expect(&[(Event::Claimed, State::Pending)]);
    clock.advance(LEASE);
    writer.claim(&second);
    expect(&[(Event::LeaseLost, State::Unknown), (Event::Resent, State::Pending)]);
    // The order is that of the commits, whatever the clock does.
    clock.rewind(2 * LEASE);
    writer.change(second.end(Ending::Unknown(failure())));
    expect(&[(Event::Settled, State::Unknown)]);
    writer.change(first.end(done()));
    expect(&[(Event::Settled, State::Done)]);
}

pub(super) fn entries_are_paged_oldest_first(subject: &mut Subject<'_>) {
    let store = subject.open();
    let call = Call::business("order").during("chat", "1");
    store.run(&call, done());
    for number in 0..4 {
        store.claim(&Call::business(number).abroad());
        store.apply(call.note_replay());
    }
    let all = store.history(&call);
    assert_eq!(all.len(), 6, "entries are missing");

    let scans: [&dyn Fn(&mut HistoryQuery); 3] =
        [&|_| (), &|query| query.key = Some(call.key()), &|query| {
            query.conversation = Some("chat".to_owned())
        }];
    for scan in scans {
        for limit in [1, 3, 4, 6] {
            let found = pages(|cursor| {
                store.entries(|query| {
                    (query.cursor, query.limit) = (cursor, Some(limit));
                    scan(query);
                })
            });
            assert_eq!(found, all.chunks(limit).collect::<Vec<_>>(), "pages of {limit} are wrong");
        }
    }
}

pub(super) fn every_filter_narrows_the_entries(subject: &mut Subject<'_>) {
    let store = subject.open();
    let (step, order) = (Call::step("chat", "1", 40), Call::business("order").during("shop", "1"));
    store.claim(&step);
    store.claim(&order);
    subject.clock.advance(TICK);
    let since = Some(subject.clock.now());
    store.apply(order.retry().during("chat", "1").note_replay());
    subject.clock.rewind(TICK);
    store.change(step.end(done()));

    let all = store.entries(|_| ()).items;
    let owners: Vec<_> = all.iter().map(|entry| entry.key).collect();
    assert_eq!(owners, keys([&step, &order, &order, &step]), "entries are missing or out of order");
    let expect = |filter: &str, edit: &dyn Fn(&mut HistoryQuery), picks: &[usize]| {
        let expected: Vec<_> = picks.iter().map(|&at| all[at].clone()).collect();
        assert_eq!(store.entries(edit).items, expected, "by {filter}");
    };
    let (key, text) = (Some(order.key()), |text: &str| Some(text.to_owned()));
    expect("key", &|q| q.key = key, &[1, 2]);
    expect("tool", &|q| q.tool = text("charge"), &[0, 3]);
    expect("time", &|q| q.since = since, &[2]);
    expect("a conversation that visited", &|q| q.conversation = text("chat"), &[0, 2, 3]);
    expect("a conversation that was visited", &|q| q.conversation = text("shop"), &[1, 2]);
    expect("an unknown conversation", &|q| q.conversation = text("none"), &[]);
    expect("key and conversation", &|q| (q.key, q.conversation) = (key, text("chat")), &[2]);
}

pub(super) fn counts_are_exact_if_they_are_kept(subject: &mut Subject<'_>) {
    let (writer, reader, clock) = (subject.open(), subject.open(), &subject.clock);
    let (call, day) = (Call::step("chat", "1", 40), Grain::Day.length());
    let since = clock.now().rounded_down(day);
    writer.run(&call, done());
    writer.claim(&call.retry().abroad());
    for replays in [50, 3] {
        for _ in 0..replays {
            let note = call.note_replay();
            writer.apply(note.clone());
            writer.apply(note);
        }
        clock.advance(day);
    }
    writer.remove(erase("chat"));

    for grain in Grain::ALL {
        let (namespace, bucket) = (HOME.to_owned(), day);
        let query = CountQuery { namespace, all_namespaces: false, grain, since, bucket };
        let Some(counts) = reader.counts(&query) else { return };
        let sum = |event, bucket: u32| -> u64 {
            let start = since.plus(day * bucket);
            let alike =
                counts.iter().filter(|it| it.event == event && it.at.rounded_down(day) == start);
            alike.map(|it| it.count).sum()
        };
        let sums = [sum(Event::Claimed, 0), sum(Event::Replayed, 0), sum(Event::Replayed, 1)];
        assert_eq!(sums, [1, 50, 3], "by {grain:?}");
    }
}

pub(super) fn a_cursor_outlives_the_entries_before_it(subject: &mut Subject<'_>) {
    let (writer, follower) = (subject.open(), subject.open());
    let mut cursor = None;
    let mut news = || {
        let page = follower.entries(|query| query.cursor = cursor);
        cursor = page.cursor;
        page.items.iter().map(|entry| entry.event).collect::<Vec<_>>()
    };
    assert_eq!(news(), []);
    writer.run(&Call::step("chat", "1", 40), done());
    assert_eq!(news(), [Event::Claimed, Event::Settled]);
    assert_eq!(news(), [], "a follower was given an entry twice");

    writer.remove(erase("chat"));
    writer.claim(&Call::business("order"));
    assert_eq!(news(), [Event::Claimed], "the row number of a deleted entry was used again");
}
