//! From a stream to a tool's effect.

use std::sync::{Arc, Mutex};

use idem::Ledger;
use idem_agent::stream::Reason;
use idem_agent::{Status, Tool, ToolCall, Toolbox};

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
            ];
            let reply = read(format, whole(format, "", &sent)).unwrap();
            assert_eq!(reply.calls, [charge("b", 7)]);
            assert_eq!(reply.all_calls(), sent);

            let shop = Shop::new();
            let step = shop.ledger.turn("c", "t").unwrap().step();
            let results = shop.toolbox.dispatch(&step, &reply.all_calls()).await;
            let statuses: Vec<_> = results.iter().map(|result| result.status).collect();
            assert_eq!(statuses, [Status::Invalid, Status::Ran, Status::Invalid]);
            assert_eq!(shop.charges(), [7]);

            let answer = &reply.malformed[1].answer;
            assert_eq!((answer.call_id.as_str(), answer.content()), ("c", results[2].content()));
        }
    }
}
