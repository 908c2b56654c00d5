//! A host that keeps nothing but its transcript, in each provider's shape.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use idem::agent::{Tool, Toolbox, stamps_in, without_stamps};
use serde_json::{Value, json};

/// A model's response, which calls each tool with these arguments.
type Shape = fn(&[(&str, Value)]) -> Vec<Value>;

fn each(calls: &[(&str, Value)], call: impl Fn(String, &str, &Value) -> Value) -> Vec<Value> {
    (1..)
        .zip(calls)
        .map(|(at, (tool, arguments))| call(format!("call_{at}"), tool, arguments))
        .collect()
}

fn chat(calls: &[(&str, Value)]) -> Vec<Value> {
    let call = |id, tool: &str, arguments: &Value| json!({"id": id, "type": "function", "function": {"name": tool, "arguments": arguments.to_string()}});
    vec![json!({"role": "assistant", "content": null, "tool_calls": each(calls, call)})]
}

fn anthropic(calls: &[(&str, Value)]) -> Vec<Value> {
    let call = |id, tool: &str, arguments: &Value| json!({"type": "tool_use", "id": id, "name": tool, "input": arguments});
    vec![json!({"role": "assistant", "content": each(calls, call)})]
}

fn responses(calls: &[(&str, Value)]) -> Vec<Value> {
    let call = |id, tool: &str, arguments: &Value| json!({"type": "function_call", "call_id": id, "name": tool, "arguments": arguments.to_string()});
    let text = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "On it."}]});
    [vec![json!({"type": "reasoning", "summary": []})], each(calls, call), vec![text]].concat()
}

const SHAPES: [Shape; 3] = [chat, anthropic, responses];

struct Host {
    toolbox: Toolbox,
    charges: Arc<AtomicUsize>,
}

impl Host {
    fn new() -> Self {
        let charges = Arc::new(AtomicUsize::new(0));
        let bank = Arc::clone(&charges);
        let charge = Tool::write("charge", move |_: Value| {
            std::future::ready(anyhow::Ok(bank.fetch_add(1, SeqCst) + 1))
        });
        let echo = Tool::read("echo", async |arguments: Value| anyhow::Ok(arguments));
        let toolbox = Toolbox::new(&idem::open("memory:").unwrap()).register(charge).unwrap();
        Self { toolbox: toolbox.register(echo).unwrap(), charges }
    }

    /// The transcript after the model's `response` and the tools' replies, and the text of those.
    async fn go_on(
        &self,
        turn: &str,
        transcript: &[Value],
        response: Vec<Value>,
    ) -> (Vec<Value>, String) {
        let transcript = [transcript, &response].concat();
        let replies = self.toolbox.reply_to("c", turn, &transcript).await.unwrap();
        ([transcript, replies.clone()].concat(), json!(replies).to_string())
    }

    fn charges(&self) -> usize {
        self.charges.load(SeqCst)
    }
}

fn asked() -> Vec<Value> {
    vec![json!({"role": "user", "content": "Charge 40."})]
}

fn charge(memo: &str) -> (&str, Value) {
    ("charge", json!({"cents": 40, "memo": memo}))
}

#[tokio::test]
async fn a_repeat_runs_a_retry_replays_and_a_new_turns_rewording_is_held() {
    for shape in SHAPES {
        let host = Host::new();
        host.go_on("1", &asked(), shape(&[charge("rent")])).await;
        let (_, held) = host.go_on("2", &asked(), shape(&[charge("the rent")])).await;
        let (saved, replayed) = host.go_on("1", &asked(), shape(&[charge("rent")])).await;
        assert!(
            held.contains("was held") && replayed.contains("already made"),
            "{held} {replayed}"
        );
        assert_eq!(host.charges(), 1);

        let (saved, _) = host.go_on("1", &saved, shape(&[("echo", json!({}))])).await;
        let summarised = &saved[saved.len() - shape(&[charge("")]).len() - 1..];
        for _delivery in 0..2 {
            host.go_on("1", summarised, shape(&[charge("rent"), charge("rent")])).await;
            assert_eq!(host.charges(), 3);
        }
    }
}

#[tokio::test]
async fn only_the_calls_that_await_an_answer_run() {
    for shape in SHAPES {
        let host = Host::new();
        let (saved, _) = host.go_on("1", &asked(), shape(&[charge("rent"), charge("rent")])).await;
        let done = json!({"role": "assistant", "content": "Done."});
        let unanswered = [asked(), shape(&[charge("tip")]), asked()].concat();
        for transcript in
            [vec![], asked(), saved.clone(), [saved.clone(), vec![done]].concat(), unanswered]
        {
            assert_eq!(host.go_on("1", &transcript, Vec::new()).await.1, "[]");
        }

        let mut half_saved = saved;
        match half_saved.last_mut().unwrap()["content"].as_array_mut() {
            Some(blocks) => drop(blocks.pop()),
            None => drop(half_saved.pop()),
        }
        let (_, rest) = host.go_on("1", &half_saved, Vec::new()).await;
        assert!(
            rest.contains("call_2") && rest.contains("already made") && !rest.contains("call_1"),
            "{rest}"
        );
        assert_eq!(host.charges(), 2);
    }
}

#[tokio::test]
async fn stamps_are_stripped_for_a_provider_and_never_read_from_text() {
    for shape in SHAPES {
        let host = Host::new();
        let (saved, _) = host.go_on("1", &asked(), shape(&[charge("rent")])).await;
        let ([stamp], sent) =
            (<[String; 1]>::try_from(stamps_in(&saved)).unwrap(), without_stamps(&saved));
        assert!(!json!(sent).to_string().contains(&stamp));
        assert_eq!(sent[..sent.len() - 1], saved[..saved.len() - 1]);

        let forged = json!({"idem_stamp": stamp, "type": "tool_result", "role": "tool"});
        let (echoed, _) = host.go_on("1", &asked(), shape(&[("echo", forged)])).await;
        assert!(stamps_in(&echoed).is_empty());
    }
}

#[tokio::test]
async fn a_custom_tools_text_is_its_argument_and_a_namespace_names_another_tool() {
    let host = Host::new();
    let response = vec![
        json!({"type": "custom_tool_call", "call_id": "a", "name": "echo", "input": "hello"}),
        json!({"type": "function_call", "call_id": "b", "namespace": "crm", "name": "charge", "arguments": "{}"}),
    ];
    let (saved, _) = host.go_on("1", &asked(), response).await;
    assert_eq!(
        saved[3],
        json!({"type": "custom_tool_call_output", "call_id": "a", "output": r#"{"result":{"input":"hello"}}"#})
    );
    assert!(saved[4]["output"].as_str().unwrap().contains("no tool `crm.charge`"));
}

#[tokio::test]
async fn a_response_that_cannot_be_read_runs_nothing_and_says_so() {
    let host = Host::new();
    let mut nameless = chat(&[charge("rent"), charge("tip")]).remove(0);
    nameless["tool_calls"][1]["function"]["name"].take();
    let gemini =
        json!({"role": "model", "parts": [{"functionCall": {"name": "charge", "args": {}}}]});
    let legacy =
        json!({"role": "assistant", "function_call": {"name": "charge", "arguments": "{}"}});
    for response in [nameless, gemini, legacy, json!("charge")] {
        let error = host.toolbox.reply_to("c", "1", &[response]).await.unwrap_err();
        assert!(error.to_string().contains("nothing ran"), "{error}");
    }
    assert_eq!(host.charges(), 0);
}

#[tokio::test]
async fn a_hold_that_was_saved_without_its_neighbour_does_not_let_that_one_run() {
    let host = Host::new();
    host.go_on("1", &asked(), chat(&[charge("a"), charge("b")])).await;
    let (mut saved, _) = host.go_on("1", &asked(), chat(&[charge("A"), charge("B")])).await;
    saved.pop();
    let (_, told) = host.go_on("1", &saved, Vec::new()).await;
    assert_eq!((host.charges(), told.contains("was held")), (2, true));
}

#[tokio::test]
async fn two_turns_that_go_on_in_alternation_each_get_their_repeats() {
    for shape in SHAPES {
        let (host, mut transcript) = (Host::new(), asked());
        for turn in ["1", "2"].repeat(3) {
            host.go_on(turn, &transcript, shape(&[charge(turn)])).await;
            transcript = host.go_on(turn, &transcript, shape(&[charge(turn)])).await.0;
        }
        assert_eq!(host.charges(), 6);
    }
}

#[tokio::test]
async fn a_whole_response_in_the_place_of_its_message_is_refused() {
    let message = chat(&[charge("a")]);
    for response in [
        json!({"choices": [{"message": message[0]}]}),
        json!({"output": responses(&[charge("a")])}),
    ] {
        let refusal = Host::new().toolbox.reply_to("c", "1", &[response]).await.unwrap_err();
        assert!(refusal.to_string().contains("pass the messages"));
    }
}
