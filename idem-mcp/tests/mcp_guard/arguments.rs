//! Arguments are compared as the tool's schema reads them.

use idem::Key;
use serde_json::{Value, json};

use crate::support::*;

fn schema() -> Value {
    json!({"type": "object", "required": ["order"], "properties": {
        "order": {"type": "string"},
        "cents": {"type": "integer", "minimum": 1},
        "note": {"type": "string"},
        "tag": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": null},
        "limit": {"type": ["integer", "null"], "default": 5},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "meta": {"type": "object", "properties": {"at": {"type": "string"}, "pin": {"type": "string"}}},
    }, "$defs": {"line": {"type": "object", "properties": {"gift": {"type": "boolean"}}}}})
}

fn with_idempotency_key() -> Value {
    json!({"properties": {"cents": {}, "idempotencyKey": {"type": "string"}}, "required": ["idempotencyKey"]})
}

#[tokio::test]
async fn under_a_key_each_spelling_of_one_call_replays_and_any_other_conflicts() {
    let host = Host::new("key = 'order'\nignore = '/meta/at'", None).with_schema(schema());
    host.call(r#"{"order": "7", "cents": 31, "lines": [{"gift": true}], "meta": {"at": "09:00"}}"#)
        .await;
    for (changes, label) in [
        (json!({"meta": {"at": "09:01"}}), "replayed"),
        (json!({"cents": "31", "order": 7}), "replayed"),
        (json!({"note": null, "tag": null, "meta": {}}), "replayed"),
        (json!({"lines": r#"[{"gift": "true"}]"#}), "replayed"),
        (json!({"limit": null}), "conflict"),
        (json!({"cents": "32"}), "conflict"),
        (json!({"meta": {"at": "09:00", "pin": "1"}}), "conflict"),
    ] {
        let mut call = json!({"order": "7", "cents": 31, "lines": [{"gift": true}]});
        call.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        assert_eq!(host.call(&call.to_string()).await, label, "{changes}");
    }
    assert_eq!(host.effects(), 1);
}

#[tokio::test]
async fn the_server_gets_what_its_schema_takes_with_every_digit() {
    let host = Host::new("", None).with_schema(schema());
    host.call(r#"{"order": "A", "cents": "31", "note": null, "tag": null}"#).await;
    host.call(r#"{"order": "B", "cents": 31}"#).await;
    host.call(r#"{"order": 123456789012345678901234567890}"#).await;
    let sent: Vec<_> = host.sent().into_iter().map(|[arguments, _]| arguments).collect();
    let wide = json!({"order": "123456789012345678901234567890"});
    assert_eq!(sent, [json!({"order": "A", "cents": 31, "tag": null}), Value::Null, wide]);
}

#[tokio::test]
async fn under_a_key_arguments_that_miss_the_schema_are_refused_before_they_can_leave_doubt() {
    let host = Host::new("key = 'order'", None).with_schema(schema());
    for (cents, fault) in [(json!("hunter2"), "integer"), (json!(0), "minimum")] {
        let call = json!({"order": "A", "cents": cents}).to_string();
        let refusal = host.open(&call, async { ok() }).err().unwrap();
        let said = text(&refusal);
        assert!(
            said.contains("/cents") && said.contains(fault) && !said.contains("hunter2"),
            "{said}"
        );
    }
    assert_eq!(
        (&*host.call(r#"{"order": "A", "cents": 1}"#).await, host.effects()),
        ("untouched", 1)
    );
}

#[tokio::test]
async fn a_pointer_keeps_a_secret_out_of_the_ledger_and_a_resend_has_the_first_wording() {
    let options = "ignore = '/meta/at'\nsecret = '/meta/pin'\nprovider_dedupes = '1h'";
    let host = Host::new(options, None).with_schema(schema());
    let call = |at| json!({"order": "A", "meta": {"at": at, "pin": "hunter2"}});
    host.respond(&call("09:00").to_string(), lost()).await;
    assert_eq!(host.call(&call("09:01").to_string()).await, "ran");
    assert_eq!(host.sent()[1][0], call("09:00"));
    let records = host.ledger.records(idem::Query::default()).await.unwrap().items;
    assert!(!json!(records).to_string().contains("hunter2"));
}

#[tokio::test]
async fn an_idempotency_key_that_the_model_makes_up_is_no_part_of_the_call() {
    let host = Host::new("provider_dedupes = '1h'\nerrors = 'unknown'", None)
        .with_schema(with_idempotency_key());
    let call = |key: Value| json!({"cents": 1, "idempotencyKey": key}).to_string();
    host.respond(&call("k1".into()), lost()).await;
    assert_eq!(
        [host.call(&call("k2".into())).await, host.call(&call("k3".into())).await],
        ["ran", "held"]
    );

    host.respond(r#"{"cents": 2}"#, lost()).await;
    host.call(r#"{"cents": 2, "idempotencyKey": "k4"}"#).await;
    let sent = host.sent();
    let filled = &sent[2][1]["idem/provider_key"];
    let keys: Vec<_> = sent.iter().map(|[arguments, _]| &arguments["idempotencyKey"]).collect();
    assert_eq!(json!(keys), json!(["k1", "k1", filled, filled]));
}

/// The records are made as release 0.1 made them: of the arguments as they were written.
#[tokio::test]
async fn a_call_that_was_recorded_as_it_was_written_is_found() {
    let written = json!({"order": "A", "cents": "31", "note": null, "idempotency_key": "k1"});
    let roles = idem_core::adapter::Roles { key: vec!["order".into()], ..Default::default() };
    let step_key = Key::from_args("bank/charge", &written).unwrap();
    for (options, turn, key) in [
        ("key = 'order'", None, Key::from_args("bank/charge", roles.apply(&written)).unwrap()),
        ("once = 'conversation'", None, step_key.clone().once(idem::Once::Conversation).unwrap()),
        ("", Some("7"), step_key.clone()),
        ("", None, step_key),
    ] {
        let host = Host::new(options, turn).with_schema(schema());
        let step = host.ledger.turn("bank", turn.unwrap_or("its own")).unwrap().step();
        step.scope(idem::run(key, async || Err::<(), _>("timed out".to_owned())))
            .await
            .unwrap_err();
        assert_eq!(
            (&*host.call(&written.to_string()).await, host.effects()),
            ("unknown", 0),
            "{options}"
        );
    }
}
