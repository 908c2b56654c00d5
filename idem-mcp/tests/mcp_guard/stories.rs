//! Retries across turns and time, on a clock that the test moves.

use std::sync::Arc;
use std::time::Duration;

use idem::store::MemoryStore;
use idem::{Ledger, Options, Query, Resolution};
use idem_core::testing::{Link, TestClock};
use idem_mcp::guard::Response;
use serde_json::json;
use tokio::runtime::Handle;

use crate::support::*;

const MINUTE: Duration = Duration::from_mins(1);
const WEEK: Duration = Duration::from_hours(7 * 24);

/// One store and one server, in front of which hosts come and go.
struct World {
    clock: TestClock,
    store: Arc<MemoryStore>,
    server: Host,
    options: &'static str,
}

impl World {
    fn new(options: &'static str) -> Self {
        let clock = TestClock::new();
        let store = Arc::new(MemoryStore::with_clock(clock.clone()));
        Self { clock, store, server: Host::new("", None), options }
    }

    fn host(&self, turn: Option<&str>) -> Host {
        let ledger = Ledger::new(Arc::clone(&self.store), Options::new()).unwrap();
        self.server.beside(ledger, self.options, turn)
    }

    /// One whose timers follow the test's paused runtime.
    fn paused_host(&self, turn: Option<&str>) -> Host {
        let options = Options::new().sweep_every(None).gauges_every(None);
        let ledger = Ledger::new(Arc::clone(&self.store), options.runtime(Handle::current()));
        self.server.beside(ledger.unwrap(), self.options, turn)
    }
}

fn host_with_a_slow_verify() -> Host {
    let tool = "provider_dedupes = '1h'\nverify = { tool = 'charges', find = 'paid {cents}' }";
    let host = World::new(tool).paused_host(None);
    *host.reader.takes.lock().unwrap() = MINUTE / 3;
    host
}

fn cents(cents: u64) -> String {
    json!({"cents": cents}).to_string()
}

#[track_caller]
fn assert_says(response: &Response, outcome: &str, words: &str) {
    assert!(label(response) == outcome && text(response).contains(words), "{response:?}");
}

#[tokio::test]
async fn the_calls_that_a_hold_had_no_room_for_go_on_holding() {
    let world = World::new("");
    let first = world.host(Some("1"));
    for amount in 1..=9 {
        assert_eq!(first.call(&cents(amount)).await, "untouched");
    }
    let rerun = world.host(Some("1"));
    let hold = rerun.respond(&cents(80), ok()).await;
    assert_says(&hold, "held", "there are more");
    assert_says(
        &rerun.respond(&passing(&cents(80), &hold), ok()).await,
        "held",
        r#"{\"cents\":8}"#,
    );
    assert_eq!(rerun.effects(), 9);
}

#[tokio::test]
async fn a_top_up_a_week_after_one_that_timed_out_is_held_with_its_age_and_then_runs() {
    for [first, later] in [[None; 2], [Some("1"), Some("2")]] {
        for resolved_after in [Duration::ZERO, WEEK - MINUTE] {
            let world = World::new("");
            let host = world.host(first);
            host.respond(&cents(20), lost()).await;
            world.clock.advance(resolved_after);
            let record = &host.ledger.records(Query::default()).await.unwrap().items[0];
            let done = Resolution::done("topped up").unwrap();
            host.ledger.resolve(record, done, "on-call", "the bank lists it").await.unwrap();
            world.clock.advance(WEEK - resolved_after);

            let host = world.host(later);
            assert_says(&host.respond(&cents(20), ok()).await, "held", "(7d ago)");
            assert_eq!((&*host.insist(&cents(20)).await, host.effects()), ("untouched", 2));
        }
    }
}

#[tokio::test]
async fn a_cancelled_calls_outcome_that_reached_the_model_does_not_answer_a_later_turn() {
    for (retry, outcome) in [(21, "held"), (20, "replayed")] {
        let world = World::new("repeats = 'run'");
        let (first, second) = (world.host(Some("1")), world.host(Some("1")));
        let (slow, retry) = (first.slow(&cents(20)).await, cents(retry));
        slow.delivery.cancelled();
        let (told, _) = tokio::join!(second.call(&retry), slow.finish(ok()));
        assert_eq!(told, outcome);
        second.ledger.flush().await;
        let later = world.host(Some("2"));
        assert_eq!((&*later.call(&cents(20)).await, later.effects()), ("untouched", 2));
    }
}

#[tokio::test]
async fn try_again_under_a_new_turn_id_does_not_repeat_an_undelivered_call() {
    let world = World::new("");
    drop(world.host(Some("1")).undelivered(&cents(40), ok()).await);
    let host = world.host(Some("2"));
    assert_eq!((&*host.call(&cents(40)).await, host.effects()), ("replayed", 1));
}

#[tokio::test]
async fn a_hold_whose_request_was_cancelled_holds_again() {
    let world = World::new("");
    let host = world.host(Some("1"));
    drop(host.undelivered(&cents(40), ok()).await);
    let (delivery, reply) = host.undelivered(&cents(41), ok()).await;
    assert_eq!(label(&reply.response), "held");
    delivery.cancelled();
    assert_eq!((&*host.call(&cents(42)).await, host.effects()), ("held", 1));
}

#[tokio::test]
async fn a_redelivered_update_does_not_overwrite_a_newer_one() {
    let world = World::new("safe_to_repeat = true");
    world.host(Some("1")).respond(&cents(100), lost()).await;
    let later = world.host(Some("2"));
    assert_eq!(later.insist(&cents(250)).await, "untouched");
    assert_says(&world.host(Some("1")).respond(&cents(100), ok()).await, "held", "250");
    assert_eq!(later.effects(), 2);
}

#[tokio::test]
async fn a_replay_says_how_old_it_is() {
    let world = World::new("key = 'cents'");
    let host = world.host(None);
    host.call(&cents(40)).await;
    world.clock.advance(200 * MINUTE);
    let replay = host.respond(&cents(40), ok()).await;
    assert_says(&replay, "replayed", "already made 3h 20m ago");
    assert_says(&replay, "replayed", r#""idem/age_seconds":12000"#);
    assert_eq!(host.effects(), 1);
}

#[tokio::test]
async fn a_hold_has_no_hidden_characters() {
    const HIDDEN: &str = "\u{202e}\u{200d}\u{e0041}";
    let host = World::new("").host(Some("1"));
    let answer = result(json!({"content": [{"type": "text", "text": HIDDEN}]}));
    drop(host.undelivered(&json!({HIDDEN: HIDDEN}).to_string(), answer).await);
    let hold = host.respond("{}", ok()).await;
    assert_says(&hold, "held", "u202e");
    assert!(text(&hold).is_ascii());
}

#[tokio::test(start_paused = true)]
async fn a_request_that_stalls_is_not_sent_unless_its_client_makes_it_again() {
    for stall in [Link::stall_command, Link::stall_reply] {
        let world = World::new("");
        let link = Link::to(world.store.clone());
        let options = Options::new().sweep_every(None).gauges_every(None);
        let ledger = Ledger::new(Arc::clone(&link), options.runtime(Handle::current())).unwrap();
        let host = world.server.beside(ledger, "", Some("1"));
        assert_eq!(host.call(&cents(1)).await, "untouched");
        host.ledger.flush().await;

        let mut gate = stall(&link);
        let (_, reply) = host.open(&cents(40), async { ok() }).unwrap();
        gate.reached().await;
        tokio::time::advance(MINUTE).await;
        gate.open();
        assert_says(&reply.await.unwrap().response, "refused", "did not run");
        assert_eq!(host.effects(), 1);
        assert_eq!((host.call(&cents(40)).await.as_str(), host.effects()), ("untouched", 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_result_holds_its_repeat_in_a_later_turn_and_a_prompt_one_does_not() {
    let world = World::new("");
    let [first, later] = ["1", "2"].map(|turn| world.paused_host(Some(turn)));
    for (amount, seconds) in [(40, 4), (50, 5)] {
        let server = async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            ok()
        };
        let (delivery, reply) = first.open(&cents(amount), server).unwrap();
        drop(reply.await.unwrap());
        delivery.delivered();
    }
    first.ledger.flush().await;

    assert_eq!((later.call(&cents(40)).await.as_str(), later.effects()), ("untouched", 3));
    assert_eq!((later.call(&cents(50)).await.as_str(), later.effects()), ("held", 3));
    assert_eq!((later.insist(&cents(50)).await.as_str(), later.effects()), ("untouched", 4));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_frozen_while_it_verifies_is_not_sent() {
    let host = host_with_a_slow_verify();
    host.respond(&cents(40), lost()).await;

    let (_, reply) = host.open(&cents(40), async { ok() }).unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(host.reader.asked.lock().unwrap().len(), 1);
    tokio::time::advance(MINUTE).await;
    assert_says(&reply.await.unwrap().response, "refused", "did not run");
    assert_eq!(host.effects(), 1);
    assert_eq!((host.call(&cents(40)).await.as_str(), host.effects()), ("ran", 2));
}

#[tokio::test(start_paused = true)]
async fn a_slow_verify_that_cannot_tell_stops_neither_a_resend_nor_a_pass() {
    let host = host_with_a_slow_verify();

    host.respond(&cents(40), lost()).await;
    assert_eq!((host.call(&cents(40)).await.as_str(), host.effects()), ("ran", 2));
    host.respond(&cents(50), lost()).await;
    assert_eq!((host.insist(&cents(51)).await.as_str(), host.effects()), ("untouched", 4));
    assert_eq!(host.reader.asked.lock().unwrap().len(), 3);
}

#[tokio::test]
async fn a_late_error_does_not_answer_for_the_run_that_took_its_place() {
    for is_error_first in [true, false] {
        let world = World::new("");
        let [stalled, retrying, last] = [(); 3].map(|()| world.host(Some("1")));
        let declined = stalled.slow(&cents(40)).await;
        world.clock.advance(MINUTE);
        let record = &last.ledger.records(Query::default()).await.unwrap().items[0];
        last.ledger.resolve(record, Resolution::NotApplied, "ops", "declined").await.unwrap();
        let charged = retrying.slow(&cents(40)).await;
        let mut ends = [(declined, failure("declined")), (charged, ok())];
        ends.rotate_left(usize::from(!is_error_first));
        for (run, answer) in ends {
            run.finish(answer).await;
        }

        assert_says(&last.respond(&cents(40), ok()).await, "replayed", "charged");
        let record = last.ledger.record(record.key()).await.unwrap().unwrap();
        assert_eq!((record.has_succeeded_twice(), last.effects()), (false, 2));
    }
}
