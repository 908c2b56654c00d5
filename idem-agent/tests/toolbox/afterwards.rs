//! Rejections, undoing, remainders, approval, preconditions and reconciling, as a model meets them.

use std::sync::{Arc, Mutex};

use idem::agent::{Request, Status, Tool, ToolCall, ToolResult, Toolbox, Write};
use idem::{Class, Ledger, Partial, Resolution, Run, State, Verdict};
use serde_json::{Value, json};

/// Lists what it has done. It refuses the seat `none`, and goes silent after the seat `slow`.
#[derive(Clone, Default)]
struct Airline {
    effects: Arc<Mutex<Vec<String>>>,
    requests: Arc<Mutex<usize>>,
}

impl Airline {
    fn tool(&self, name: &'static str) -> Tool<Write, Value, usize, String> {
        self.keyless(name).key("trip")
    }

    fn keyless(&self, name: &'static str) -> Tool<Write, Value, usize, String> {
        let airline = self.clone();
        let tool = Tool::write(name, move |arguments: Value| {
            *airline.requests.lock().unwrap() += 1;
            let mut effects = airline.effects.lock().unwrap();
            let result = match arguments["seat"].as_str() {
                Some("none") => Err("refused".to_owned()),
                seat => {
                    effects.push(format!("{name} {arguments}"));
                    if seat == Some("slow") {
                        Err("timed out".to_owned())
                    } else {
                        Ok(effects.len())
                    }
                }
            };
            std::future::ready(result)
        });
        tool.classify(|error| if error == "refused" { Class::Rejected } else { Class::Unknown })
    }

    /// How many effects there were, and how many requests.
    fn counts(&self) -> (usize, usize) {
        (self.effects.lock().unwrap().len(), *self.requests.lock().unwrap())
    }
}

fn ledger() -> Ledger {
    idem::open("memory:").unwrap()
}

async fn call(
    ledger: &Ledger,
    toolbox: &Toolbox,
    turn: &str,
    tool: &str,
    seat: &str,
) -> ToolResult {
    let step = ledger.turn("c", turn).unwrap().step();
    let call = ToolCall::new("call_1", tool, json!({"trip": "T7", "seat": seat}));
    let answer = toolbox.dispatch(&step, &[call]).await.remove(0);
    step.acknowledge();
    answer
}

#[track_caller]
fn assert_told(answer: &ToolResult, status: Status, words: &str) {
    assert_eq!(answer.status, status, "{answer:?}");
    assert!(answer.content().contains(words), "{}", answer.content());
}

#[tokio::test]
async fn a_seat_is_refused_booked_cancelled_and_booked_again() -> anyhow::Result<()> {
    let (ledger, airline) = (ledger(), Airline::default());
    let toolbox = Toolbox::new(&ledger)
        .register(airline.tool("cancel").undoes("book"))?
        .register(airline.tool("book"))?;
    let call = |turn, tool, seat| call(&ledger, &toolbox, turn, tool, seat);
    assert_told(&call("1", "book", "none").await, Status::Rejected, "had no effect");
    for (turn, tool) in [("2", "book"), ("3", "cancel"), ("4", "book")] {
        assert_eq!(call(turn, tool, "4A").await.status, Status::Ran);
    }
    assert_told(&call("1", "book", "none").await, Status::Rejected, "not sent again");
    assert_told(&call("2", "book", "4A").await, Status::Replayed, "since been undone");
    assert_eq!(call("3", "cancel", "4A").await.status, Status::Replayed);
    assert_eq!(airline.counts(), (3, 4));
    Ok(())
}

#[tokio::test]
async fn undoes_must_name_a_tool_with_the_same_key() -> anyhow::Result<()> {
    #[derive(serde::Deserialize, idem::Args)]
    struct Ticket {
        #[idem(key)]
        ticket: String,
    }

    let (ledger, airline) = (ledger(), Airline::default());
    let (empty, cancel) = (|| Toolbox::new(&ledger), || airline.tool("cancel").undoes("book"));
    let by_ticket = || Tool::write("book", async |_: Ticket| anyhow::Ok(()));
    let refusals = [
        (empty().register(by_ticket())?.register(cancel()), "which has the key `ticket`"),
        (empty().register(cancel())?.register(by_ticket()), "which has the key `ticket`"),
        (
            empty().register(cancel())?.register(Tool::read("book", async |()| anyhow::Ok(()))),
            "which has no key",
        ),
        (empty().register(airline.tool("book").secret("trip"))?.register(cancel()), "is secret"),
        (empty().register(airline.tool("book").undoes("book")), "undoes itself"),
    ];
    for (toolbox, cause) in refusals {
        let error = toolbox.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let alone = empty().register(cancel())?;
    assert_told(
        &call(&ledger, &alone, "1", "cancel", "4A").await,
        Status::Invalid,
        "there is no such tool",
    );
    assert_eq!(
        (airline.counts(), ledger.records(idem::Query::default()).await?.items.len()),
        ((0, 0), 0)
    );
    Ok(())
}

#[tokio::test]
async fn a_model_is_shown_the_remainder_and_finishes_it() -> anyhow::Result<()> {
    let (ledger, airline) = (ledger(), Airline::default());
    let toolbox = Toolbox::new(&ledger).register(airline.tool("book"))?;
    let call = |seat| call(&ledger, &toolbox, "1", "book", seat);
    let doubt = call("slow").await.receipt.unwrap().record.unwrap();
    let partly = Resolution::Partly(Partial::new("outbound", json!({"seat": "return"}))?);
    ledger.resolve(&doubt, partly, "on-call", "one leg is booked").await?;
    assert_told(&call("slow").await, Status::Partly, r#"{\"seat\":\"return\"}"#);
    assert_eq!(
        [call("return").await.status, call("return").await.status],
        [Status::Ran, Status::Replayed]
    );
    assert_eq!(airline.counts(), (2, 2));
    Ok(())
}

#[tokio::test]
async fn approval_comes_first_and_then_the_precondition() -> anyhow::Result<()> {
    let (ledger, airline, free_seats) =
        (ledger(), Airline::default(), Arc::new(Mutex::new(vec![true, false])));
    let has_room = move |_| {
        std::future::ready(
            free_seats.lock().unwrap().pop().unwrap().then_some(()).ok_or("it is full".to_owned()),
        )
    };
    let book =
        airline.tool("book").approval(|arguments| arguments["seat"] == "1A").before(has_room);
    let toolbox = Toolbox::new(&ledger).register(book)?;
    let call = || call(&ledger, &toolbox, "1", "book", "1A");
    let waiting = call().await;
    assert_told(&waiting, Status::AwaitingApproval, "approval");
    ledger.approve(&waiting.receipt.unwrap().record.unwrap(), "manager", "fine").await?;
    assert_told(&call().await, Status::NotApplied, "it is full");
    assert_eq!([call().await.status, call().await.status], [Status::Ran, Status::Replayed]);
    assert_eq!(airline.counts(), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_toolbox_lends_its_verifiers_to_the_ledger() -> anyhow::Result<()> {
    let (ledger, airline, is_up) = (ledger(), Airline::default(), Arc::new(Mutex::new(false)));
    let search_is_up = Arc::clone(&is_up);
    let find = move |run: Run| {
        let is_found = *search_is_up.lock().unwrap() && run.arg::<String>("trip").unwrap() == "T7";
        std::future::ready(Ok(if is_found { Verdict::Happened(1) } else { Verdict::CannotTell }))
    };
    let toolbox =
        Toolbox::new(&ledger).register(airline.tool("book").verify(find))?.reconciling()?;
    let doubt = call(&ledger, &toolbox, "1", "book", "slow").await;
    assert_eq!(doubt.status, Status::Unknown);
    *is_up.lock().unwrap() = true;
    assert_eq!(ledger.reconcile().await?.settled, 1);
    assert_eq!(ledger.record(doubt.receipt.unwrap().key).await?.unwrap().state(), State::Done);
    assert_eq!(airline.counts(), (1, 1));
    Ok(())
}

#[tokio::test]
async fn a_rejected_request_is_not_sent_again_and_can_be_corrected() -> anyhow::Result<()> {
    for has_own_key in [true, false] {
        let (ledger, airline) = (ledger(), Airline::default());
        let toolbox = Toolbox::new(&ledger).register(if has_own_key {
            airline.tool("book")
        } else {
            airline.keyless("book")
        })?;
        let send = async |seat: &str| {
            let request = json!({"request_id": "r", "operation": "book", "idempotency_key": "k", "payload": {"trip": "T7", "seat": seat}});
            let response =
                toolbox.handle(&serde_json::from_value::<Request>(request).unwrap()).await;
            (response.http_status(), response.body)
        };
        let refused = send("none").await;
        assert_eq!((refused.0, &send("none").await), (422, &refused));
        assert_eq!([send("4A").await.0, send("4A").await.0], [200, 200]);
        assert_eq!((send("none").await, airline.counts()), (refused, (1, 2)));
    }
    Ok(())
}
