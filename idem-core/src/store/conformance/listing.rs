//! Listing records.

use super::call::{Call, LEASE, TICK, done, erase, failure, json, keys};
use super::handle::{Subject, pages};
use crate::base::Clock;
use crate::machine::Ending;
use crate::model::{Fit, State};
use crate::store::Query;

pub(super) fn records_are_paged_newest_first(subject: &mut Subject<'_>) {
    let store = subject.open();
    let mut calls = Vec::new();
    for number in 0..6 {
        let call = Call::business(number).during("chat", &number.to_string());
        store.claim(&call);
        store.claim(&call.retry().abroad());
        calls.insert(0, call);
        // The order is that of insertion: neither the clock nor a later write changes it.
        subject.clock.rewind(TICK);
    }
    store.change(calls[4].renew());

    let scans: [fn(&mut Query); 3] = [
        |_| (),
        |query| query.conversation = Some("chat".to_owned()),
        |query| query.states = vec![State::Pending],
    ];
    for (scan, limit) in scans.into_iter().flat_map(|scan| [1, 3, 4, 6].map(|size| (scan, size))) {
        let pages = pages(|cursor| {
            store.records(|query| {
                scan(query);
                (query.cursor, query.limit) = (cursor, Some(limit));
            })
        });
        let found = pages.iter().map(|page| page.iter().map(|record| record.key).collect());
        let expected: Vec<_> = calls.chunks(limit).map(keys).collect();
        assert_eq!(found.collect::<Vec<Vec<_>>>(), expected, "pages of {limit} are wrong");
    }

    let cursor = store.records(|query| query.limit = Some(2)).cursor;
    store.claim(&Call::business("newer"));
    assert_eq!(store.keys(|query| query.cursor = cursor), keys(&calls[2..]), "a cursor moved");
}

pub(super) fn every_filter_narrows_the_records(subject: &mut Subject<'_>) {
    let (store, clock) = (subject.open(), &subject.clock);
    let lapsed = Call::business("Order-7");
    store.claim(&lapsed);
    clock.advance(LEASE);
    let (paid, paid_at) = (Call::step("chat", "1", 40), clock.now());
    store.run(&paid, done());
    clock.advance(TICK);
    let rerun = Call::step("chat", "2", 50);
    let old_provider_key = store.run(&rerun, Ending::NotApplied(failure())).provider_key();
    let provider_key = store.claim(&rerun.retry()).provider_key();
    let failed = Call::business("Order-8")
        .during("other", "1")
        .with(|begin| begin.arguments.shown = json(r#"{"memo":"50% ÉTÉ"}"#));
    store.run(&failed, Ending::Failed(failure()));

    let expect = |filter: &str, edit: &dyn Fn(&mut Query), calls: &[&Call]| {
        assert_eq!(store.keys(edit), keys(calls.iter().copied()), "by {filter}");
    };
    let text = |text: &str| Some(text.to_owned());
    expect("nothing", &|_| (), &[&failed, &rerun, &paid, &lapsed]);
    expect("a lapsed lease", &|q| q.states = vec![State::Unknown], &[&lapsed]);
    expect("a live lease", &|q| q.states = vec![State::Pending], &[&rerun]);
    expect("two states", &|q| q.states = vec![State::Done, State::Pending], &[&rerun, &paid]);
    expect("a former state", &|q| q.states = vec![State::NotApplied], &[]);
    expect("tool", &|q| q.tool = text("refund"), &[&failed, &lapsed]);
    expect("conversation", &|q| q.conversation = text("chat"), &[&rerun, &paid]);
    expect("turn", &|q| q.turn = text("1"), &[&failed, &paid]);
    expect("both", &|q| (q.conversation, q.turn) = (text("chat"), text("1")), &[&paid]);
    expect("key", &|q| q.key = Some(paid.key().to_string()), &[&paid]);
    expect("key prefix", &|q| q.key = Some(format!("{:.9}", paid.key()).to_uppercase()), &[&paid]);
    expect("a key that is not hex", &|q| q.key = text("nonsense"), &[]);
    expect("provider key", &|q| q.key = text(&provider_key), &[&rerun]);
    expect("former provider key", &|q| q.key = text(&old_provider_key), &[&rerun]);
    expect("business key", &|q| q.text = text("order-7"), &[&lapsed]);
    expect("argument", &|q| q.text = text("% été"), &[&failed]);
    expect("since", &|q| q.since = Some(paid_at), &[&failed, &rerun, &paid]);
    expect("before", &|q| q.before = Some(paid_at), &[&lapsed]);
    expect("tool and time", &|q| (q.tool, q.since) = (text("refund"), Some(paid_at)), &[&failed]);
}

pub(super) fn text_is_found_by_its_fit_as_records_change(subject: &mut Subject<'_>) {
    let store = subject.open();
    let with = |order: &str, memo: String| {
        let memo = json(&format!(r#"{{"memo":["{memo}","c1"]}}"#));
        Call::business(order).with(|begin| begin.arguments.shown = memo)
    };
    let (large, huge) = (with("large", "x ".repeat(4000)), with("huge", "x".repeat(300_000)));
    let (late, longer, mention) =
        (Call::step("chat", "1", 40), Call::business("c10"), Call::business("for C1, today"));
    for call in [&large, &huge, &late, &longer, &mention] {
        store.claim(call);
    }
    let found = |text: &str, fit| {
        store.keys(|query| (query.text, query.fit) = (Some(text.to_owned()), Some(fit)))
    };
    assert_eq!(found("C1 ", Fit::Whole), keys([&huge, &large]));
    assert_eq!(found("c1", Fit::Words), keys([&mention]));
    assert_eq!(found("c1", Fit::Part), keys([&longer]));

    store.change(large.end(Ending::Done(json(r#"{"receipt":"re_7"}"#))));
    store.change(late.end(Ending::Done(json(r#""re_7""#))));
    assert_eq!(found("re_7", Fit::Whole), keys([&late, &large]), "a result is not found");
    assert_eq!(found("c1", Fit::Whole), keys([&huge, &large]), "a result has hidden the arguments");
    store.remove(erase("chat"));
    assert_eq!(found("re_7", Fit::Whole), keys([&large]));
}

/// A store that filters for itself would miss what later releases add. This filter is private, so it
/// stands for those.
pub(super) fn records_are_filtered_by_offer(subject: &mut Subject<'_>) {
    let store = subject.open();
    let (settled, open) = (Call::step("chat", "1", 40), Call::step("chat", "2", 50));
    store.run(&settled, done());
    store.run(&open, Ending::Unknown(failure()));
    store.claim(&Call::business("elsewhere").abroad());
    let found = store.keys(|query| query.only_open = true);
    assert_eq!(found, keys([&open]), "a page was filled without `Query::offer`");
}
