//! Commands from several threads, each with its own handle, act as if they ran one at a time.

use std::panic::resume_unwind;
use std::sync::Barrier;
use std::thread;

use super::call::{Call, LEASE, done, failure};
use super::handle::{Handle, Subject};
use crate::machine::{Answer, Begun, Ending};
use crate::model::{Event, State};

const RACERS: usize = 4;
const ROUNDS: usize = 20;

fn racers(subject: &mut Subject<'_>) -> [Handle; RACERS] {
    std::array::from_fn(|_| subject.open())
}

/// Starts `racer` on every handle at once, with the handle's number.
fn race<T: Send>(handles: &[Handle], racer: impl Fn(&Handle, usize) -> T + Sync) -> Vec<T> {
    let (start, racer) = (&Barrier::new(handles.len()), &racer);
    thread::scope(|scope| {
        let spawn = |(number, handle)| {
            scope.spawn(move || {
                start.wait();
                racer(handle, number)
            })
        };
        let threads: Vec<_> = handles.iter().enumerate().map(spawn).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

/// How many of the answers there are of each kind: runs, inquiries, waits and holds.
fn tally(answers: &[Begun]) -> [usize; 4] {
    let kinds: [fn(&&Begun) -> bool; 4] = [
        |begun| matches!(begun, Begun::Run { .. }),
        |begun| matches!(begun, Begun::Verify { .. }),
        |begun| matches!(begun, Begun::Wait(_)),
        |begun| matches!(begun, Begun::Rivals { .. }),
    ];
    kinds.map(|kind| answers.iter().filter(kind).count())
}

pub(super) fn one_claim_of_a_key_wins(subject: &mut Subject<'_>) {
    let stores = racers(subject);
    for round in 0..ROUNDS {
        let call = Call::business(round);
        let answers = race(&stores, |store, _| store.begin(&call.retry()));
        assert_eq!(tally(&answers), [1, 0, RACERS - 1, 0], "one must run and the rest wait");
        assert_eq!(stores[0].events(&call), [Event::Claimed]);
    }
}

/// The racers write different keys, so locking the rows that exist is not enough.
pub(super) fn reworded_calls_in_one_turn_give_one_run(subject: &mut Subject<'_>) {
    let stores = racers(subject);
    for round in 0..ROUNDS {
        let call = |cents| Call::step(&round.to_string(), "1", cents as u64);
        let answers = race(&stores, |store, number| store.begin(&call(number)));
        assert_eq!(tally(&answers), [1, 0, 0, RACERS - 1], "one must run and the rest be held");
    }
    assert_eq!(stores[0].keys(|_| ()).len(), ROUNDS, "a held call left a record");
}

pub(super) fn one_caller_verifies_at_a_time(subject: &mut Subject<'_>) {
    let stores = racers(subject);
    for round in 0..ROUNDS {
        let call = Call::business(round).with(|begin| begin.policy.verify = true);
        stores[0].claim(&call);
        subject.clock.advance(LEASE);
        let answers = race(&stores, |store, _| store.begin(&call.retry()));
        assert_eq!(tally(&answers), [0, 1, RACERS - 1, 0], "one must verify and the rest wait");
        assert_eq!(stores[0].events(&call), [Event::Claimed, Event::LeaseLost]);
    }
}

pub(super) fn a_late_success_and_a_resolution_take_turns(subject: &mut Subject<'_>) {
    let stores = [subject.open(), subject.open()];
    for round in 0..ROUNDS {
        let call = Call::business(round);
        stores[0].claim(&call);
        subject.clock.advance(LEASE);
        let mut commands = [call.resolve(Ending::NotApplied(failure())), call.end(done())];
        // One thread tends to start first, so the two swap places every round.
        let resolver = round % 2;
        commands.rotate_left(resolver);
        let answers = race(&stores, |store, number| store.apply(commands[number].clone()));

        let expected: &[Event] = match answers[resolver] {
            Answer::Unresolvable(..) => &[Event::Claimed, Event::Settled],
            _ => &[Event::Claimed, Event::LeaseLost, Event::Resolved, Event::Settled],
        };
        assert_eq!(stores[0].state(&call), Some(State::Done), "a resolution overwrote a success");
        assert_eq!(stores[0].events(&call), expected, "a success was resolved afterwards");
    }
}

pub(super) fn concurrent_parts_keep_their_parents_count(subject: &mut Subject<'_>) {
    let stores = racers(subject);
    let parent = Call::business("order");
    stores[0].claim(&parent);
    for round in 1..=ROUNDS {
        race(&stores, |store, number| {
            let ending = if number == 0 { Ending::NotApplied(failure()) } else { done() };
            store.run(&parent.part(round * RACERS + number), ending);
        });
        let counted = stores[0].read(&parent).map(|record| record.live_parts as usize);
        assert_eq!(counted, Some(round * (RACERS - 1)), "a change to the parent was lost");
    }
}

pub(super) fn concurrent_notes_lose_no_count(subject: &mut Subject<'_>) {
    let stores = racers(subject);
    let call = Call::business("order");
    stores[0].run(&call, done());
    race(&stores, |store, _| (0..ROUNDS).for_each(|_| drop(store.apply(call.note_replay()))));
    let replays = stores[0].read(&call).expect("a record is missing").tallies[&Event::Replayed];
    assert_eq!(replays.total, (RACERS * ROUNDS) as u64, "a note was lost");
    let notes = stores[0].history(&call).into_iter().filter(|entry| entry.event == Event::Replayed);
    assert_eq!(notes.map(|entry| entry.count).sum::<u64>(), replays.listed, "an entry was lost");
}

/// A store fails this if it numbers entries in one order and commits them in another.
pub(super) fn a_follower_misses_no_entry(subject: &mut Subject<'_>) {
    const ENTRIES: usize = 2 * RACERS * ROUNDS;
    let (stores, follower) = (racers(subject), subject.open());
    let (mut followed, mut cursor) = (Vec::new(), None);
    thread::scope(|scope| {
        let writers = scope.spawn(|| {
            race(&stores, |store, number| {
                for round in 0..ROUNDS {
                    store.run(&Call::business(round * RACERS + number), done());
                }
            })
        });
        let mut is_last_read = false;
        while !is_last_read && followed.len() <= ENTRIES {
            is_last_read = writers.is_finished();
            let page = follower.entries(|query| query.cursor = cursor);
            cursor = page.cursor;
            followed.extend(page.items);
            thread::yield_now();
        }
        writers.join().unwrap_or_else(|panic| resume_unwind(panic));
    });
    assert_eq!(followed.len(), ENTRIES, "a follower missed entries, or got some twice");
    assert_eq!(followed, follower.entries(|_| ()).items, "a follower saw another order");
}
