//! `verify` in idem.toml: a read tool says whether a run in doubt happened.

use serde_json::{Value, json};

use crate::support::*;

const FORTY: &str = r#"{"order": "O7", "cents": 40}"#;

fn says(text: impl ToString) -> Value {
    json!({"content": [{"type": "text", "text": text.to_string()}]})
}

async fn in_doubt(options: &str, find: &str, listed: Value) -> Host {
    let verify = format!(
        "verify = {{ tool = 'charges', arguments = {{ q = 'order:{{order}}' }}, find = {find} }}"
    );
    let host = Host::new(&format!("{options}\n{verify}"), None);
    host.respond(FORTY, lost()).await;
    *host.reader.result.lock().unwrap() = listed;
    host
}

#[tokio::test]
async fn a_run_that_the_read_tool_lists_replays_and_one_that_it_does_not_runs_again() {
    let (members, phrase) =
        ("{ order = '{order}', cents = '{cents}', state = 'paid' }", "'paid {order}'");
    let charge = |order, cents: Value| json!({"id": "ch_1", "order": order, "cents": cents, "state": "paid"});
    for (find, listed, told, effects) in [
        (
            members,
            says(json!([charge("O8", json!(40)), charge("O7", json!("40.00"))])),
            "replayed",
            1,
        ),
        (members, json!({"structuredContent": {"all": [charge("O7", json!(40))]}}), "replayed", 1),
        (members, says(json!([charge("O7", json!(400))])), "untouched", 2),
        (members, says("O7 was paid"), "unknown", 1),
        (
            members,
            json!({"content": [{"type": "text", "text": "[]"}], "isError": true}),
            "unknown",
            1,
        ),
        (phrase, says("unpaid O8\nch_1: paid O7."), "replayed", 1),
        (phrase, says("unpaid O7\npaid O70"), "untouched", 2),
    ] {
        let host = in_doubt("settle = '0s'", find, listed.clone()).await;
        let response = host.respond(FORTY, ok()).await;
        assert_eq!((&*label(&response), host.effects()), (told, effects), "{listed}");
        assert_eq!(text(&response).contains("ch_1"), told == "replayed");
        assert_eq!(host.reader.asked.lock().unwrap()[0], json!(["charges", {"q": "order:O7"}]));
    }
}

#[tokio::test]
async fn nothing_found_is_not_believed_while_the_request_may_still_land() {
    let host = in_doubt("", "{ order = '{order}' }", says("[]")).await;
    let response = host.respond(FORTY, ok()).await;
    assert!(text(&response).contains("idem/ask_again_seconds"), "{response:?}");
    assert_eq!(host.effects(), 1);
}

#[tokio::test]
async fn a_doubt_that_holds_a_reworded_call_is_looked_up_by_its_own_arguments() {
    let host =
        in_doubt("", "{ order = '{order}' }", says(json!({"order": "O7", "id": "ch_1"}))).await;
    let hold = host.respond(r#"{"order": "order 7"}"#, ok()).await;
    assert!(label(&hold) == "held" && text(&hold).contains("ch_1"), "{hold:?}");
}
