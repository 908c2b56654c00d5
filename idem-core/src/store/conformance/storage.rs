//! What is put comes back, what is deleted does not, and namespaces do not mix.

use super::call::{ABROAD, Call, RETENTION, command, done, erase, failure, json, keys};
use super::handle::Subject;
use crate::machine::{Answer, Begun, Ending, Op};
use crate::model::{Event, Failure, State};

pub(super) fn every_state_outlives_its_handle(subject: &mut Subject<'_>) {
    let writer = subject.open();
    let expired = Call::business("expired");
    writer.run(&expired, done());
    subject.clock.advance(RETENTION);
    writer.remove(command(Op::Sweep));

    let endings = [
        (done(), State::Done),
        (Ending::DoneWithoutResult, State::Done),
        (Ending::Failed(failure()), State::Failed),
        (Ending::NotApplied(failure()), State::NotApplied),
        (Ending::Unknown(failure()), State::Unknown),
    ];
    let pending = Call::business("pending");
    let mut written = vec![(writer.claim(&pending), pending, State::Pending)];
    for (number, (ending, state)) in endings.into_iter().enumerate() {
        let call = Call::business(number);
        written.push((writer.run(&call, ending), call, state));
    }
    let (open, attached) = (Call::step("chat", "1", 40), Call::step("chat", "2", 40));
    writer.run(&open, Ending::Unknown(failure()));
    writer.begin(&attached);
    drop(writer);

    let reader = subject.open();
    let listed = reader.records(|_| ()).items;
    for (record, call, state) in written {
        assert_eq!(record.state(), state, "a run ended in the wrong state");
        assert_eq!(reader.read(&call).as_ref(), Some(&record), "a {state} record changed");
        assert!(listed.contains(&record), "a {state} record is not listed as it was put");
    }
    let link = reader.read(&attached).expect("an attached record is missing");
    assert_eq!((link.state(), link.attached_to()), (State::Attached, Some(open.key())));
    assert!(reader.read(&expired).is_some_and(|record| record.tombstone), "a tombstone is missing");
    assert_eq!(reader.read(&Call::business("never called")), None);
}

pub(super) fn text_and_numbers_come_back_unchanged(subject: &mut Subject<'_>) {
    const TEXT: &str = "nul \0, 'quotes' \"too\"; 100%_ \\ e\u{301} \u{e9} 請求 💳";
    let store = subject.open();
    let values = [
        "null",
        r#""nul \u0000, 請求 💳""#,
        "[9007199254740993,-170141183460469231731687303715884105728,0.1]",
        r#"{"z":1.0,"a":1.10}"#,
    ];
    for value in values {
        let call = Call::business(value).with(|begin| begin.arguments.shown = json(value));
        store.run(&call, Ending::Done(json(value)));
        let record = store.read(&call).expect("a record is missing");
        assert_eq!(record.arguments().as_str(), value, "the arguments changed");
        assert_eq!(record.result(), Some(&json(value)), "the result changed");
    }

    let call = Call::business(TEXT).during(TEXT, TEXT).with(|begin| begin.tool = TEXT.to_owned());
    let failure = Failure { code: Some(TEXT.to_owned()), ..Failure::new(TEXT) };
    let written = store.run(&call, Ending::Failed(failure));
    let text = || Some(TEXT.to_owned());
    let found = store.records(|query| (query.conversation, query.tool) = (text(), text()));
    assert_eq!(found.items, [written], "a record with unusual names changed");
    let entries = store.entries(|query| (query.conversation, query.tool) = (text(), text())).items;
    let last = entries.last().expect("the history of a record with unusual names is missing");
    assert_eq!((&last.detail, &last.origin), (&text(), &call.origin), "an entry changed");
}

pub(super) fn large_values_come_back_unchanged(subject: &mut Subject<'_>) {
    let store = subject.open();
    let large = json(&format!("\"{}\"", "0123456789abcdef".repeat(128 << 10)));
    let call = Call::business("export");
    store.run(&call, Ending::Done(large.clone()));
    let record = store.read(&call).expect("a large record is missing");
    assert_eq!(record.result(), Some(&large), "a result of 2 MiB changed");
}

pub(super) fn namespaces_are_kept_apart(subject: &mut Subject<'_>) {
    let store = subject.open();
    let (ours, theirs) = (Call::step("chat", "1", 40), Call::step("chat", "1", 40).abroad());
    store.run(&ours, done());
    let written = store.run(&theirs, done());

    let key = theirs.key();
    for op in [Op::Read { key, is_outline: false }, Op::Retract { key }] {
        let answer = store.apply(command(op));
        assert!(matches!(answer, Answer::Record(None)), "a command reached another namespace");
    }
    assert_eq!(store.keys(|_| ()), keys([&ours]));
    assert_eq!(store.keys(|query| query.namespace = ABROAD.to_owned()), keys([&theirs]));
    assert_eq!(store.keys(|query| query.key = Some(key.to_string())), []);
    assert_eq!(store.keys(|query| query.all_namespaces = true), keys([&theirs, &ours]));
    let chat = Some("chat".to_owned());
    assert_eq!(
        store.keys(|query| (query.all_namespaces, query.conversation) = (true, chat)),
        keys([&theirs, &ours]),
    );
    assert_eq!(store.entries(|_| ()).items, store.history(&ours));
    assert_eq!(store.entries(|query| query.key = Some(key)).items, []);
    assert_eq!(store.entries(|query| query.all_namespaces = true).items.len(), 4);

    store.remove(erase("chat"));
    assert_eq!(store.read(&theirs), Some(written), "an erasure reached another namespace");
    subject.clock.advance(RETENTION);
    store.remove(command(Op::Sweep));
    assert_eq!(store.read(&theirs), None, "a sweep must reach every namespace");
}

/// One erasure makes `Put`, `ClearHistory`, `Delete` and `ClearVisits` all at once.
pub(super) fn erasing_leaves_only_tombstones_and_other_conversations(subject: &mut Subject<'_>) {
    let store = subject.open();
    let step = Call::step("erased", "1", 40);
    let business = Call::business("ours").during("erased", "1");
    let visited = Call::business("theirs").during("kept", "1");
    for call in [&step, &business, &visited] {
        store.run(call, done());
    }
    store.apply(business.retry().during("kept", "2").note_replay());
    store.apply(visited.retry().during("erased", "2").note_replay());
    assert_eq!(store.events(&visited), [Event::Claimed, Event::Settled, Event::Replayed]);

    let (removed, _) = store.remove(erase("erased"));
    assert_eq!((removed.deleted, removed.tombstoned, removed.kept), (1, 1, 0));
    assert_eq!(store.keys(|_| ()), keys([&visited, &business]), "`Delete` left a record");
    assert_eq!(store.events(&visited), [Event::Claimed, Event::Settled], "`ClearVisits` is wrong");
    assert_eq!(store.entries(|_| ()).items, store.history(&visited), "`ClearHistory` left entries");
    let Begun::Settled(placed) = store.begin(&business.retry()) else {
        panic!("a tombstone does not answer for its key");
    };
    assert_eq!((placed.record.tombstone, placed.record.result()), (true, None));

    assert_eq!(store.claim(&step.retry()).runs(), 1, "a deleted record came back");
    assert_eq!(store.events(&step), [Event::Claimed], "a deleted history came back");
}
