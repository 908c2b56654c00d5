//! With no options, a reply that was sent proves nothing, and only a pass repeats a write.

use idem_mcp::guard::Answer;
use serde_json::{Value, json};

use crate::support::*;

const FORTY: &str = r#"{"order": "A", "cents": 4000}"#;
const FIFTY: &str = r#"{"order": "A", "cents": 5000}"#;
const TURNS: [Option<&str>; 2] = [None, Some("task-7")];

#[tokio::test]
async fn a_client_that_timed_out_without_cancelling_is_held_and_shown_the_result() {
    for (turn, options) in TURNS
        .into_iter()
        .flat_map(|turn| ["", "replan = 'run'", "replan = 'block'"].map(|it| (turn, it)))
    {
        let host = Host::new(options, turn);
        host.call(FORTY).await;
        for _retry in 0..3 {
            let hold = host.respond(FORTY, ok()).await;
            assert_eq!(label(&hold), "held", "{turn:?} {options}");
            for words in [
                r#"succeeded and returned \"charged\""#,
                "second, separate action",
                "Never do that to retry",
            ] {
                assert!(text(&hold).contains(words), "{hold:?}");
            }
            host.ledger.flush().await;
        }
        assert_eq!((&*host.call(FIFTY).await, host.effects()), ("untouched", 2));
        assert_eq!(
            (&*host.insist(FORTY).await, host.effects()),
            ("untouched", 3),
            "{turn:?} {options}"
        );
    }
}

#[tokio::test]
async fn a_pass_runs_once_however_often_it_is_resent_and_outlasts_a_restart() {
    for turn in TURNS {
        let mut host = Host::new("", turn);
        host.call(FORTY).await;
        for effects in 2..5 {
            let second = passing(FORTY, &host.respond(FORTY, ok()).await);
            assert_eq!(host.call(&second).await, "untouched");
            assert_eq!(host.call(&second).await, "replayed");
            if turn.is_none() {
                host = host.restart("bank", "", turn).await;
                assert_eq!(host.call(&second).await, "replayed");
            }
            assert_eq!(host.effects(), effects);
        }
        let last = passing(FORTY, &host.respond(FORTY, ok()).await);
        assert_eq!(host.restart("bank", "", turn).await.call(&last).await, "untouched");
        assert_eq!(host.sent().pop().unwrap()[0], json!({"order": "A", "cents": 4000}));
    }
}

#[tokio::test]
async fn a_pass_that_is_empty_made_up_or_for_another_call_counts_as_none() {
    for turn in TURNS {
        let host = Host::new("", turn);
        host.call(FORTY).await;
        host.call(FIFTY).await;
        let other = pass_in(&host.respond(FIFTY, ok()).await);
        for pass in [
            json!(other),
            json!(""),
            json!(null),
            json!("none"),
            json!(true),
            json!("p1-0000000000000000"),
        ] {
            let call = json!({"order": "A", "cents": 4000, "idem_pass": pass});
            assert_eq!(host.call(&call.to_string()).await, "held", "{pass}");
        }
        assert_eq!(host.effects(), 2);
    }
}

#[tokio::test]
async fn a_second_pass_for_one_hold_does_not_make_a_third_effect() {
    for turn in TURNS {
        let host = Host::new("", turn);
        host.call(FORTY).await;
        let holds = [host.respond(FORTY, ok()).await, host.respond(FORTY, ok()).await];
        for hold in &holds {
            host.with_meta(json!({"idem/pass": pass_in(hold)})).call(FORTY).await;
        }
        assert_eq!(host.effects(), 2);
    }
}

#[tokio::test]
async fn a_client_that_was_told_to_wait_is_held_once_the_first_call_has_finished() {
    for turn in TURNS {
        let host = Host::new("wait = '0s'", turn);
        let first = host.slow(FORTY).await;
        let told = host.respond(FORTY, ok()).await;
        assert_eq!((&*label(&told), pass_in(&told)), ("in_flight", None));
        let delivery = first.delivery.clone();
        first.finish(ok()).await;
        delivery.delivered();
        assert_eq!((&*host.call(FORTY).await, host.effects()), ("held", 1));
    }
}

#[tokio::test]
async fn two_clients_in_one_conversation_each_get_their_own_effect_by_the_replays_pass() {
    for (turn, is_cancelled) in TURNS.into_iter().flat_map(|turn| [(turn, true), (turn, false)]) {
        let host = Host::new("", turn);
        let first = host.slow(FORTY).await;
        let (first_delivery, (delivery, second)) =
            (first.delivery.clone(), host.open(FORTY, async { ok() }).unwrap());
        if is_cancelled {
            first_delivery.cancelled();
        }
        first.finish(ok()).await;
        let replay = second.await.unwrap().response;
        [first_delivery, delivery].iter().for_each(|it| it.delivered());
        assert_eq!((&*label(&replay), host.effects()), ("replayed", 1));
        assert_eq!((&*host.call(&passing(FORTY, &replay)).await, host.effects()), ("untouched", 2));
    }
}

#[tokio::test]
async fn a_rerun_of_a_turn_that_charged_twice_replays_both() {
    let first = Host::new("", Some("task-7"));
    first.call(FORTY).await;
    first.insist(FORTY).await;
    let rerun = first.restart("bank", "", Some("task-7")).await;
    assert_eq!(rerun.call(FORTY).await, "replayed");
    assert_eq!((&*rerun.insist(FORTY).await, rerun.effects()), ("replayed", 2));
}

#[tokio::test]
async fn a_hold_that_was_sent_lets_no_rewording_through_and_its_pass_does_so_for_good() {
    for turn in TURNS {
        let host = Host::new("", turn);
        host.respond(FORTY, lost()).await;
        assert_eq!(
            [host.call(FIFTY).await, host.call(FIFTY).await, host.call("{}").await],
            ["held"; 3]
        );
        assert_eq!([host.insist(FIFTY).await, host.call("{}").await], ["untouched"; 2]);
        assert_eq!((&*host.call(FORTY).await, host.effects()), ("unknown", 3));
    }
}

#[tokio::test]
async fn a_hold_on_one_doubt_does_not_release_the_blind_retry_of_another() {
    for turn in TURNS {
        let host = Host::new("", turn);
        let (x, y) = (host.slow(FORTY).await, host.slow(FIFTY).await);
        for call in [x, y] {
            let delivery = call.delivery.clone();
            call.finish(lost()).await;
            delivery.delivered();
        }
        let hold = host.respond("{}", ok()).await;
        assert!(text(&hold).contains("may or may not have taken effect"), "{hold:?}");
        for retry in [FIFTY.to_owned(), passing(FIFTY, &hold)] {
            let doubt = host.respond(&retry, ok()).await;
            assert_eq!((&*label(&doubt), pass_in(&doubt), host.effects()), ("unknown", None, 2));
        }
    }
}

#[tokio::test]
async fn passes_lead_past_more_calls_than_one_hold_shows() {
    for turn in TURNS {
        let (host, mut calls) = (Host::new("", turn), Vec::new());
        for cents in 0..12 {
            calls.push(host.slow(&json!({"cents": cents}).to_string()).await);
        }
        for call in calls {
            let delivery = call.delivery.clone();
            call.finish(lost()).await;
            delivery.delivered();
        }
        let mut call = FORTY.to_owned();
        for _hold in 0..3 {
            call = passing(FORTY, &host.respond(&call, ok()).await);
        }
        assert_eq!((&*host.call(&call).await, host.effects()), ("untouched", 13));
    }
}

#[tokio::test]
async fn a_business_key_has_no_pass() {
    for options in ["key = 'order'", "once = 'conversation'"] {
        let host = Host::new(options, None);
        host.call(FORTY).await;
        let replay = host.respond(FORTY, ok()).await;
        assert_eq!((&*label(&replay), pass_in(&replay)), ("replayed", None));
    }
}

#[tokio::test]
async fn a_result_that_was_sent_in_one_turn_is_a_receipt_for_the_next() {
    let host = Host::new("", None);
    for (turn, label) in [("1", "untouched"), ("1", "held"), ("2", "untouched"), ("1", "held")] {
        assert_eq!(host.with_meta(json!({"idem/turn": turn})).call(FORTY).await, label);
    }
    assert_eq!(host.effects(), 2);
}

#[tokio::test]
async fn with_stamps_nothing_else_counts_and_no_pass_is_needed() {
    let host = Host::new("", None);
    let call = async |turn: &str, stamps: &[&Value], arguments| {
        let response = host
            .with_meta(json!({"idem/turn": turn, "idem/stamps": stamps}))
            .respond(arguments, ok())
            .await;
        assert_eq!(pass_in(&response), None);
        let result: Value = serde_json::from_str(text(&response)).unwrap();
        (label(&response), result["_meta"]["idem/stamp"].clone())
    };
    call("1", &[], FORTY).await;
    let (retry, stamp) = call("1", &[], FORTY).await;
    assert_eq!((&*retry, host.effects()), ("replayed", 1));
    assert_eq!(call("1", &[&stamp], FORTY).await.0, "untouched");

    let (reworded, hold) = call("2", &[&stamp], FIFTY).await;
    assert_eq!([reworded, call("2", &[&stamp], FIFTY).await.0], ["held"; 2]);
    assert_eq!((&*call("2", &[&hold], FIFTY).await.0, host.effects()), ("untouched", 3));

    for meta in [json!({"idem/stamps": []}), json!({"idem/turn": 3, "idem/stamps": stamp})] {
        assert_eq!(
            label(&host.with_meta(meta).open(FORTY, async { ok() }).err().unwrap()),
            "refused"
        );
    }
}

#[tokio::test]
async fn a_server_that_has_passes_of_its_own_gets_them() {
    let host = Host::new("", None).with_schema(json!({"properties": {"idem_pass": {}}}));
    for arguments in ["{}", r#"{"idem_pass": "p1-abc"}"#] {
        assert_eq!(host.call(arguments).await, "untouched");
    }
    assert_eq!(host.sent()[1][0], Value::Null);
}

#[tokio::test]
async fn a_reworded_retry_waits_for_a_cancelled_call_that_still_runs_and_is_then_held() {
    let host = Host::new("", None);
    let first = host.slow(FORTY).await;
    first.delivery.cancelled();
    let (retry, _) = tokio::join!(biased; host.call(FIFTY), first.finish(ok()));
    assert_eq!((&*retry, host.effects()), ("held", 1));
}

#[tokio::test]
async fn a_pass_does_not_send_the_key_of_the_effect_that_it_repeats() {
    let fields = json!({"cents": {"type": "integer"}, "idempotency_key": {"type": "string"}});
    let host = Host::new("", None).with_schema(json!({"type": "object", "properties": fields}));
    let call = |key| json!({"cents": 5, "idempotency_key": key}).to_string();
    host.call(&call("k1")).await;
    host.insist(&call("k1")).await;
    host.insist(&call("k2")).await;
    host.respond(r#"{"cents": 6, "idempotency_key": "k3"}"#, failure("busy")).await;
    host.insist(r#"{"cents": 6, "idempotency_key": "k3"}"#).await;
    let keys: Vec<_> = host.sent().iter().map(|it| it[0]["idempotency_key"].to_string()).collect();
    assert_eq!(keys[1].len(), 38, "a provider key: {keys:?}");
    assert_eq!(
        [&keys[0], &keys[2], &keys[3], &keys[4]],
        [r#""k1""#, r#""k2""#, r#""k3""#, r#""k3""#]
    );
}

#[tokio::test]
async fn an_error_that_is_replayed_says_to_check_whether_the_effect_came_first() {
    let host = Host::new("", None);
    host.undelivered(FORTY, failure("bank timeout")).await.0.cancelled();
    let replay = host.respond(FORTY, ok()).await;
    assert_eq!((&*label(&replay), host.effects()), ("replayed", 1));
    assert!(text(&replay).contains("check whether it happened") && !text(&replay).contains("rely"));
}

#[tokio::test]
async fn with_stamps_the_retry_of_an_error_is_told_to_check_before_it_runs() {
    let (host, mut stamps, mut labels) = (Host::new("", None), json!([]), Vec::new());
    for _ in 0..3 {
        let stamped = host.with_meta(json!({"idem/turn": "t1", "idem/stamps": stamps}));
        let response = stamped.respond(FORTY, failure("bank timeout")).await;
        let result: serde_json::Value = serde_json::from_str(text(&response)).unwrap();
        stamps = json!([result["_meta"]["idem/stamp"]]);
        labels.push((label(&response), host.effects()));
    }
    assert_eq!(labels, [("untouched".into(), 1), ("replayed".into(), 1), ("untouched".into(), 2)]);
}

#[tokio::test]
async fn a_reworded_retry_does_not_run_beside_a_call_from_before_its_proxy_started() {
    let (clock, hour) = (idem::testing::TestClock::new(), std::time::Duration::from_hours(1));
    let store = std::sync::Arc::new(idem::store::MemoryStore::with_clock(clock.clone()));
    let host = Host::new("", None);
    let start = || {
        let ledger = idem::Ledger::new(store.clone(), idem::Options::new().lease(hour)).unwrap();
        host.beside(ledger, r#"wait = "0s""#, None)
    };
    let _left_behind = start().slow(FORTY).await;
    clock.advance(hour / 6);
    assert_eq!((&*start().call(FIFTY).await, host.effects()), ("held", 1));
}

#[tokio::test]
async fn under_ask_model_only_the_doubts_own_pass_sends_the_call_again() {
    let lost = || Answer::Lost("the server went away".to_owned());
    for turn in [None, Some("turn-1")] {
        let host = Host::new("on_unknown = 'ask_model'", turn);
        let told = host.respond(FORTY, lost()).await;
        assert!(text(&told).contains("Only if it certainly did not"), "{}", text(&told));
        assert!(!text(&told).contains("it will run again"), "{}", text(&told));
        assert_eq!((&*host.call(FORTY).await, host.effects()), ("unknown", 1));

        let second = passing(FORTY, &told);
        assert_eq!((&*label(&host.respond(&second, lost()).await), host.effects()), ("unknown", 2));
        let told = host.respond(&second, ok()).await;
        assert!(!text(&told).contains("it will run again"), "{}", text(&told));
        assert_eq!((&*label(&told), host.effects()), ("unknown", 2));
        assert_eq!((&*host.call(&passing(FORTY, &told)).await, host.effects()), ("untouched", 3));
    }
}
