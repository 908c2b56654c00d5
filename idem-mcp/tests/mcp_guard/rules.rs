use idem_mcp::guard::{Answer, Server};
use serde_json::{Value, json};

use crate::support::{Host, error, label, lost, ok, result, text};

const FORTY: &str = r#"{"order": "A", "cents": 4000}"#;
const FIFTY: &str = r#"{"order": "A", "cents": 5000}"#;
const RUN: &str = "repeats = 'run'";
const TURNS: [Option<&str>; 2] = [None, Some("task-7")];

#[tokio::test]
async fn where_repeats_run_a_delivered_result_makes_the_next_identical_call_a_new_one() {
    for turn in TURNS {
        let host = Host::new(RUN, turn);
        for _ in 0..5 {
            assert_eq!(host.call(FORTY).await, "untouched");
        }
        assert_eq!(host.effects(), 5);
    }
}

#[tokio::test]
async fn where_repeats_run_a_retry_joins_a_cancelled_call_and_a_later_repeat_runs() {
    for turn in TURNS {
        let host = Host::new(RUN, turn);
        let first = host.slow(FORTY).await;
        first.delivery.cancelled();
        let (delivery, retry) = host.open(r#"{"cents":4e3,"order":"A"}"#, async { ok() }).unwrap();
        first.finish(ok()).await;
        assert_eq!(label(&retry.await.unwrap().response), "replayed");
        delivery.delivered();
        assert_eq!(host.effects(), 1);
        assert_eq!(host.call(FORTY).await, "untouched");
    }
}

#[tokio::test]
async fn where_repeats_run_a_cancellation_that_crossed_the_reply_takes_delivery_back() {
    for turn in TURNS {
        let host = Host::new(RUN, turn);
        let (delivery, _) = host.undelivered(FORTY, ok()).await;
        delivery.delivered();
        assert_eq!(host.call(FIFTY).await, "untouched");
        delivery.cancelled();
        assert_eq!(host.call(FORTY).await, "replayed");
        assert_eq!(host.call(FORTY).await, "untouched");
        assert_eq!(host.effects(), 3);
    }
}

#[tokio::test]
async fn where_repeats_run_only_an_undelivered_result_replays_after_a_restart() {
    let host = Host::new(RUN, None);
    host.call(FIFTY).await;
    drop(host.undelivered(FORTY, ok()).await);
    let host = host.restart("bank", RUN, None).await;
    assert_eq!(host.call(FORTY).await, "replayed");
    assert_eq!(host.call(FIFTY).await, "untouched");
    assert_eq!(host.effects(), 3);
}

#[tokio::test]
async fn where_repeats_run_a_rerun_under_one_turn_replays_and_holds_what_is_reworded() {
    let host = Host::new(RUN, Some("task-7"));
    host.call(FORTY).await;
    host.call(FORTY).await;
    let rerun = host.restart("bank", RUN, Some("task-7")).await;
    assert_eq!(rerun.call(FORTY).await, "replayed");
    assert_eq!(rerun.call(FORTY).await, "replayed");
    let reworded = host.restart("bank", RUN, Some("task-7")).await;
    assert_eq!(reworded.call(FIFTY).await, "held");
    assert_eq!(host.effects(), 2);
    assert_eq!(reworded.call(FIFTY).await, "untouched");
}

#[tokio::test]
async fn where_repeats_run_a_hold_lets_the_request_through_only_once_it_was_delivered() {
    for turn in TURNS {
        let host = Host::new("repeats = 'run'\nreplan = 'hold'", turn);
        let first = host.slow(FORTY).await;
        first.delivery.cancelled();
        first.finish(ok()).await;
        let (delivery, reply) = host.undelivered(FIFTY, ok()).await;
        assert_eq!(label(&reply.response), "held");
        delivery.delivered();
        delivery.cancelled();
        assert_eq!(host.call(FIFTY).await, "held");
        assert_eq!(host.call(FIFTY).await, "untouched");
        assert_eq!(host.effects(), 2);
    }
}

#[tokio::test]
async fn a_block_lasts_until_the_lost_result_is_delivered() {
    let host = Host::new("replan = 'block'", None);
    drop(host.undelivered(FORTY, ok()).await);
    assert_eq!(host.call(FIFTY).await, "held");
    assert_eq!(host.call(FIFTY).await, "held");
    assert_eq!(host.call(FORTY).await, "replayed");
    assert_eq!(host.call(FIFTY).await, "untouched");
}

#[tokio::test]
async fn calls_that_are_outstanding_together_do_not_hold_each_other() {
    for turn in TURNS {
        let host = Host::new("replan = 'hold'\nwait = '0s'", turn);
        let (first, second) = (host.slow(FORTY).await, host.slow(FIFTY).await);
        first.delivery.cancelled();
        // With no turn id it is another turn's, and holds only once its outcome is lost.
        if turn.is_some() {
            assert_eq!(label(&host.undelivered("{}", ok()).await.1.response), "held");
        }
        first.finish(ok()).await;
        assert_eq!(host.call("{}").await, "held");
        assert_eq!(label(&second.finish(ok()).await), "untouched");
        assert_eq!(host.effects(), 2);
    }
}

#[tokio::test]
async fn a_business_key_outlasts_delivery_and_stays_with_its_server() {
    for (options, meta) in [("key = 'order'", json!({})), ("", json!({"idem/key": "k1"}))] {
        let host = Host::new(options, None).with_meta(meta.clone());
        host.call(FORTY).await;
        assert_eq!(host.call(FORTY).await, "replayed");
        let conflict = host.respond(FIFTY, ok()).await;
        assert_eq!(label(&conflict), "conflict");
        assert!(text(&conflict).contains("`cents`"));
        let other = host.restart("shop", options, None).await.with_meta(meta);
        assert_eq!(other.call(FORTY).await, "untouched");
        assert_eq!(host.effects(), 2);
    }
}

#[tokio::test]
async fn a_clients_key_does_not_get_round_the_configured_one() {
    let host = Host::new("key = 'order'", None);
    host.with_meta(json!({"idem/key": "k1"})).call(FORTY).await;
    assert_eq!(host.with_meta(json!({"idem/key": "k2"})).call(FORTY).await, "replayed");
}

#[tokio::test]
async fn each_conversation_in_meta_has_its_own_records() {
    let host = Host::new("once = 'conversation'", None);
    for name in ["idem/conversation", "vscode.conversationId", "threadId"] {
        let host = host.with_meta(json!({name: name}));
        assert_eq!(host.call(FORTY).await, "untouched");
        assert_eq!(host.call(FORTY).await, "replayed");
    }
}

#[tokio::test]
async fn a_call_that_cannot_be_keyed_is_refused() {
    let host = Host::new("key = 'order'", None);
    for arguments in ["[1]", "{}", r#"{"order": ""}"#, r#"{"order": 1, "order": 2}"#] {
        let refusal = host.open(arguments, async { ok() }).err().unwrap();
        assert_eq!(label(&refusal), "refused", "{arguments}");
    }
}

#[tokio::test]
async fn once_in_a_turn_needs_a_turn_from_the_host_or_the_client() {
    let host = Host::new("once = 'turn'", None);
    assert!(text(&host.open(FORTY, async { ok() }).err().unwrap()).contains("idem/turn"));
    let host = host.with_meta(json!({"idem/turn": 7}));
    assert_eq!([host.call(FORTY).await, host.call(FORTY).await], ["untouched", "replayed"]);
}

#[tokio::test]
async fn a_replay_keeps_what_the_server_wrote() {
    let host = Host::new("", None);
    let kept = [
        r#""structuredContent":{"z": 1.50, "id":123456789012345678901234567890}"#,
        r#""novel":[ "\u00e9" ]"#,
        r#""isError":true"#,
    ];
    let written = format!(r#"{{{},"content":[],"_meta":{{"trace":1e0}}}}"#, kept.join(","));
    let (delivery, first) = host.undelivered(FORTY, result(&written)).await;
    assert_eq!(text(&first.response), written);
    delivery.cancelled();

    let replay = host.respond(FORTY, ok()).await;
    for member in kept.into_iter().chain([r#""trace":1e0"#, r#""resultType":"complete""#]) {
        assert!(text(&replay).contains(member), "{member} is not in {}", text(&replay));
    }
    let replay: Value = serde_json::from_str(text(&replay)).unwrap();
    assert!(replay["content"][0]["text"].as_str().unwrap().contains("did not run again"));
}

#[tokio::test]
async fn each_answer_says_whether_the_next_call_may_run() {
    let failed = || result(r#"{"content": [], "isError": true}"#);
    let asks = result(r#"{"resultType": "input_required", "requestState": "s"}"#);
    let mut cases = vec![
        ("", failed(), "untouched", "held"),
        (RUN, failed(), "untouched", "untouched"),
        ("errors = 'unknown'", failed(), "unknown", "unknown"),
        ("errors = 'unknown'", error(-32602), "unknown", "unknown"),
        ("key = 'order'", failed(), "unknown", "unknown"),
        ("key = 'order'\nerrors = 'outcome'", failed(), "untouched", "untouched"),
        ("key = 'order'\nerrors = 'outcome'", error(-32602), "error", "untouched"),
        ("key = 'order'", asks, "untouched", "untouched"),
        ("key = 'order'", Answer::NotSent("refused".to_owned()), "not_applied", "untouched"),
        ("", error(-32603), "unknown", "unknown"),
        ("", lost(), "unknown", "unknown"),
        ("", result("7"), "unknown", "unknown"),
        ("safe_to_repeat = true", lost(), "unknown", "untouched"),
        ("on_unknown = 'ask_model'", lost(), "unknown", "unknown"),
        ("on_unknown = 'ask_model'\nrepeats = 'run'", lost(), "unknown", "untouched"),
    ];
    let never_ran = [-32700, -32020, -32021, -32022, -32042];
    cases.extend(never_ran.map(|code| ("key = 'order'", error(code), "error", "untouched")));
    for (options, answer, first, second) in cases {
        let (host, case) = (Host::new(options, None), format!("{options} {answer:?}"));
        assert_eq!(label(&host.respond(FORTY, answer).await), first, "{case}");
        assert_eq!(host.call(FORTY).await, second, "{case}");
        assert_eq!(host.effects(), if second == "untouched" { 2 } else { 1 }, "{case}");
    }
}

#[tokio::test]
async fn the_model_cannot_decide_on_a_notice_that_it_never_got() {
    let host = Host::new("on_unknown = 'ask_model'\nrepeats = 'run'", None);
    drop(host.undelivered(FORTY, lost()).await);
    assert_eq!(host.call(FORTY).await, "unknown");
    assert_eq!(host.call(FORTY).await, "untouched");
}

#[tokio::test]
async fn a_silent_server_leaves_doubt_that_outlasts_a_restart() {
    let host = Host::new("timeout = '1ms'", None);
    let (delivery, reply) = host.open(FORTY, std::future::pending()).unwrap();
    assert!(text(&reply.await.unwrap().response).contains("did not answer within 1ms"));
    delivery.delivered();
    assert_eq!(host.restart("bank", "", None).await.call(FORTY).await, "unknown");
    assert_eq!(host.effects(), 1);
}

#[tokio::test]
async fn a_resend_has_the_first_provider_key_and_wording() {
    let host = Host::new("provider_dedupes = '24h'\nignore = 'memo'", None);
    let host = host.with_meta(json!({"progressToken": 3}));
    host.respond(r#"{"cents": 1, "memo": "March"}"#, lost()).await;
    let resent = host.respond(r#"{"cents": 1, "memo": "for March"}"#, ok()).await;
    assert!(label(&resent) == "ran" && text(&resent).contains("once for the two"), "{resent:?}");
    let [[_, first], [arguments, second]] = &host.sent()[..] else { panic!("two calls") };
    assert_eq!(first["idem/provider_key"].as_str().unwrap().len(), 36);
    assert_eq!((first, &first["progressToken"]), (second, &json!(3)));
    assert_eq!(*arguments, json!({"cents": 1, "memo": "March"}));
}

#[tokio::test]
async fn a_resends_error_does_not_clear_the_doubt() {
    for key in ["", "key = 'order'"] {
        let host = Host::new(&format!("provider_dedupes = '24h'\n{key}"), None);
        host.respond(FORTY, lost()).await;
        let busy = result(r#"{"content": [], "isError": true}"#);
        assert_eq!(label(&host.respond(FORTY, busy).await), "unknown", "{key}");
        host.call(FORTY).await;
        let [[_, first], _, [_, third]] = &host.sent()[..] else { panic!("three calls") };
        assert_eq!(first["idem/provider_key"], third["idem/provider_key"], "{key}");
    }
}

#[tokio::test]
async fn a_task_keeps_the_claim_open_until_its_result() {
    for handle in [r#"{"resultType":"task","taskId":"t"}"#, r#"{"task":{"taskId":"t"}}"#] {
        let host = Host::new("wait = '0s'", None);
        let (_, reply) = host.undelivered(FORTY, result(handle)).await;
        assert_eq!(text(&reply.response), handle);
        assert_eq!(host.call(FORTY).await, "in_flight");
        assert_eq!(label(&reply.task.unwrap().finish(ok()).await), "untouched");
        assert_eq!(host.call(FORTY).await, "replayed");

        let (_, reply) = host.undelivered(FIFTY, result(handle)).await;
        assert_eq!(label(&reply.task.unwrap().finish(error(-32602)).await), "unknown");
        assert_eq!(host.effects(), 2);
    }
}

#[tokio::test]
async fn a_secret_field_is_not_stored() {
    let host = Host::new("secret = 'card'", None);
    let echo = Answer::Lost("it choked on tok_hunter2".to_owned());
    host.respond(r#"{"card": "tok_hunter2", "cents": 4321}"#, echo).await;
    let records = host.ledger.records(idem::Query::default()).await.unwrap().items;
    let stored = serde_json::to_string(&records).unwrap();
    assert!(stored.contains("4321") && !stored.contains("hunter2"), "{stored}");
    assert_eq!(records[0].tool(), "bank/charge");
}

#[tokio::test]
async fn an_error_result_that_quotes_a_secret_is_stored_without_it() {
    let arguments = r#"{"order": "A", "card": "tok\"hunter2"}"#;
    let text_block = json!({"type": "text", "text": r#"no such card: "tok\"hunter2""#});
    let written = json!({"content": [text_block], "isError": true}).to_string();
    for options in ["", "key = 'order'", "errors = 'unknown'"] {
        let host = Host::new(&format!("secret = 'card'\n{options}"), None);
        let (_, first) = host.undelivered(arguments, result(&written)).await;
        assert!(text(&first.response).contains("hunter2"), "{options}");
        let records = host.ledger.records(idem::Query::default()).await.unwrap().items;
        let stored = serde_json::to_string(&records).unwrap();
        assert!(stored.contains("no such card") && !stored.contains("hunter2"), "{stored}");
    }

    let host = Host::new("secret = 'card'", None);
    drop(host.undelivered(arguments, result(&written)).await);
    let replay: Value = serde_json::from_str(text(&host.respond(arguments, ok()).await)).unwrap();
    assert_eq!(replay["content"][0]["text"], r#"no such card: "[secret]""#);
    assert_eq!((&replay["isError"], host.effects()), (&json!(true), 1));
}

#[test]
fn a_servers_name_is_readable_and_holds_no_secret() {
    let servers = [
        Server::from_command(&["/usr/bin/npx", "bank", "--token=hunter2"]),
        Server::from_command(&["/usr/bin/npx", "bank --token=hunter2"]),
        Server::from_url("https://me:hunter2@bank.example/hunter2?token=hunter2"),
    ];
    assert_ne!(servers[0], servers[1]);
    for (server, start) in servers.iter().zip(["npx-", "npx-", "bank.example-"]) {
        assert_eq!(server.as_str().strip_prefix(start).map(str::len), Some(12), "{server}");
        assert_eq!(&Server::named(server.as_str()).unwrap(), server);
    }
}
