//! From a stream to a tool's effect.

use std::sync::{Arc, Mutex};

use idem::Ledger;
use idem_agent::stream::{Format, Reason};
use idem_agent::{Status, Tool, ToolCall, Toolbox};

use crate::responses;
use crate::wire::{FORMATS, charge, read, read_in, whole};

#[derive(serde::Deserialize, idem::Args)]
struct Charge {
    cents: u64,
}

pub struct Shop {
    pub ledger: Ledger,
    pub toolbox: Toolbox,
    charges: Arc<Mutex<Vec<u64>>>,
}

impl Shop {
    pub fn new() -> Self {
        let ledger = idem::open("memory:").unwrap();
        let charges = Arc::<Mutex<Vec<u64>>>::default();
        let bank = Arc::clone(&charges);
        let tool = Tool::write("charge", move |charge: Charge| {
            let bank = Arc::clone(&bank);
            async move {
                bank.lock().unwrap().push(charge.cents);
                Ok::<_, String>("a private receipt".to_owned())
            }
        });
        Self { toolbox: Toolbox::new(&ledger).register(tool).unwrap(), ledger, charges }
    }

    pub fn charges(&self) -> Vec<u64> {
        self.charges.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn a_stream_cut_at_any_byte_is_dropped_and_its_retry_charges_once() {
    for format in FORMATS {
        let body = whole(format, "Grüße", &[charge("a", 4000)]).into_bytes();
        for length in 0..body.len() {
            assert_eq!(
                read_in(64, format, &body[..length]).unwrap_err().reason,
                Reason::Dropped,
                "{length}"
            );
        }
        let shop = Shop::new();
        let step = shop.ledger.turn("c", "t").unwrap().step();
        shop.toolbox.dispatch(&step, &read(format, body).unwrap().all_calls()).await;
        assert_eq!(shop.charges(), [4000]);
    }
}

#[tokio::test]
async fn a_malformed_call_gets_an_error_while_its_neighbour_runs() {
    let deep = format!(r#"{{"cents":1,"memo":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    for format in FORMATS {
        for bad in
            [r#"{"cents":40"#, r#"{"cents":1,"memo":1,"memo":2}"#, r#"{"cents":1}{}"#, "[1]", &deep]
        {
            let sent = [
                ToolCall::new("a", "charge", bad),
                charge("b", 7),
                ToolCall::new("c", "charge", bad),
                // Chat Completions takes unfinished arguments in the last call for a truncation.
                charge("d", 8),
            ];
            let reply = read(format, whole(format, "", &sent)).unwrap();
            assert_eq!(reply.calls, [charge("b", 7), charge("d", 8)]);
            assert_eq!(reply.all_calls(), sent);

            let shop = Shop::new();
            let step = shop.ledger.turn("c", "t").unwrap().step();
            let results = shop.toolbox.dispatch(&step, &reply.all_calls()).await;
            let statuses: Vec<_> = results.iter().map(|result| result.status).collect();
            assert_eq!(statuses, [Status::Invalid, Status::Ran, Status::Invalid, Status::Ran]);
            let mut charges = shop.charges();
            charges.sort();
            assert_eq!(charges, [7, 8]);

            let answer = &reply.malformed[1].answer;
            assert_eq!((answer.call_id.as_str(), answer.content()), ("c", results[2].content()));
        }
    }
}

#[tokio::test]
async fn tools_of_one_name_in_two_namespaces_share_no_code_and_no_key() {
    let shop = Shop::new();
    let tool = |name: &'static str| {
        Tool::write(name, move |_: Charge| async move { Ok::<_, String>(name) })
    };
    let toolbox = shop.toolbox.clone().register(tool("eu.charge")).unwrap();
    let toolbox = toolbox.register(tool("us.charge")).unwrap();
    let mut answers = Vec::new();
    // Each is a new attempt at one turn, so calls that shared a key would be replayed.
    for namespace in [None, Some("eu"), Some("us"), Some("eu"), Some("asia"), Some("charge")] {
        let mut call = charge("a", 1);
        call.namespace = namespace.map(str::to_owned);
        let body = responses::call(0, &call, "completed") + &responses::completed(&[]);
        let calls = read(Format::OpenAiResponses, body).unwrap().all_calls();
        assert_eq!(calls, [call]);
        let step = shop.ledger.turn("c", "t").unwrap().step();
        answers.extend(toolbox.dispatch(&step, &calls).await);
    }
    use Status::{Invalid, Ran, Replayed};
    let statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    assert_eq!(statuses, [Ran, Ran, Ran, Replayed, Invalid, Replayed]);
    assert_eq!(answers[2].content(), r#"{"result":"us.charge"}"#);
    assert!(answers[4].content().contains("no tool `asia.charge`"));
    assert_eq!(shop.charges(), [1]);
}

#[test]
fn a_stored_call_keeps_its_old_form_and_a_new_one_keeps_what_goes_back() {
    let old = r#"{"id":"a","tool":"f","arguments":"{}"}"#;
    let mut call: ToolCall = serde_json::from_str(old).unwrap();
    assert_eq!(serde_json::to_string(&call).unwrap(), old);
    (call.namespace, call.signature, call.is_custom) = (Some("n".into()), Some("s".into()), true);
    assert_eq!(serde_json::from_value::<ToolCall>(serde_json::json!(call)).unwrap(), call);
}
