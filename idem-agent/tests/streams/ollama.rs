use idem_agent::ToolCall;
use idem_agent::stream::{Format::Ollama, Reason};
use serde_json::{Value, json};

use crate::wire::{assert_dropped_at_any_cut, read, read_in, reason};

fn message(message: Value) -> String {
    format!("{}\n", json!({"message": message, "done": false}))
}

fn call(id: Option<&str>) -> String {
    let function = json!({"index": 0, "name": "f", "arguments": {"memo": "é"}});
    message(json!({"tool_calls": [{"id": id, "function": function}]}))
}

fn done(why: Option<&str>) -> String {
    format!("{}\n", json!({"message": {"content": ""}, "done": true, "done_reason": why}))
}

#[test]
fn each_call_is_released_after_the_last_line() {
    let text = message(json!({"content": "Grüße", "thinking": "hm"}));
    let body = text + "\n" + &call(Some("a")) + &call(None) + &done(Some("stop"));
    for body in [format!("\u{feff}{}", body.replace('\n', "\r\n")), body] {
        assert_dropped_at_any_cut(Ollama, &body);
        let reply = read(Ollama, body).unwrap();
        assert_eq!(reply.text, "Grüße");
        assert_eq!(reply.calls, ["a", ""].map(|id| ToolCall::new(id, "f", r#"{"memo":"é"}"#)));
    }
}

#[test]
fn whole_arguments_are_withheld_after_an_unsafe_ending() {
    let stop = done(Some("stop"));
    for (ending, expected) in [
        (done(Some("length")), Reason::Truncated),
        (done(None), Reason::UnknownEnding),
        (format!("{}\n{stop}", json!({"error": "busy"})), Reason::ProviderError),
        (json!({"error": "busy"}).to_string(), Reason::ProviderError),
        (format!("{{oops\n{stop}"), Reason::Malformed),
        (format!("{}\n{stop}", json!({"response": "Hi", "done": false})), Reason::Malformed),
    ] {
        assert_eq!(reason(Ollama, call(None) + &ending), expected, "{ending}");
    }
}

#[test]
fn bad_utf8_a_web_page_and_an_endless_line_are_refused() {
    let mut body = (call(None) + &done(Some("stop"))).into_bytes();
    body.retain(|&byte| byte != "é".as_bytes()[1]);
    assert_eq!(reason(Ollama, body), Reason::Malformed);
    assert_eq!(reason(Ollama, "<html>Bad gateway</html>"), Reason::Malformed);
    let endless = read_in(1 << 20, Ollama, vec![b' '; 33 << 20]);
    assert_eq!(endless.unwrap_err().reason, Reason::TooLarge);
}
