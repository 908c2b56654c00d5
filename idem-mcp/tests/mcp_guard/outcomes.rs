//! What follows a call's first outcome, behind a real rmcp server and in the guard's own rules.

use std::sync::{Arc, Mutex};

use idem::{Class, Ledger, Query, Record, Resolution, idempotent};
use idem_mcp::RouterGuard;
use rmcp::handler::server::{tool::ToolRouter, wrapper::Parameters};
use rmcp::model::CallToolRequestParams;
use rmcp::{ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};
use serde_json::{Value, json};

use crate::support::*;

const CONFIG: &str = "tools.book.key = 'id'
tools.cancel = { key = 'id', undoes = 'book' }
tools.repay = { key = 'id', approval = true }";

#[derive(serde::Deserialize, schemars::JsonSchema, idem::Args)]
struct Order {
    #[idem(key)]
    id: String,
    detail: String,
}

#[derive(Clone)]
struct Shop {
    router: ToolRouter<Self>,
    runs: Arc<Mutex<Vec<String>>>,
}

fn is_refused<E>(_: &E) -> Class {
    Class::Rejected
}

#[tool_router]
impl Shop {
    #[tool]
    async fn book(&self, Parameters(order): Parameters<Order>) -> String {
        self.run("book", &order)
    }

    #[tool]
    async fn cancel(&self, Parameters(order): Parameters<Order>) -> String {
        self.run("cancel", &order)
    }

    #[tool]
    async fn repay(&self, Parameters(order): Parameters<Order>) -> String {
        self.run("repay", &order)
    }

    #[tool]
    #[idempotent(classify = is_refused)]
    async fn ship(
        &self,
        #[idem(flatten)] Parameters(order): Parameters<Order>,
    ) -> Result<String, String> {
        let receipt = self.run("ship", &order);
        if order.detail == "Mian St" { Err("no such street".to_owned()) } else { Ok(receipt) }
    }
}

#[tool_handler(router = self.router)]
impl ServerHandler for Shop {}

impl Shop {
    fn run(&self, tool: &str, order: &Order) -> String {
        self.runs.lock().unwrap().push(format!("{tool} {} {}", order.id, order.detail));
        "ok".to_owned()
    }
}

/// What outlasts each server.
struct World {
    ledger: Ledger,
    runs: Arc<Mutex<Vec<String>>>,
}

impl World {
    fn new() -> Self {
        Self { ledger: idem::open("memory:").unwrap(), runs: Arc::default() }
    }

    /// The result of one call to a new server.
    async fn result(&self, turn: &str, tool: &'static str, detail: &str) -> Value {
        let guard = RouterGuard::new(&self.ledger, "shop").config(CONFIG.parse().unwrap());
        let router = guard.idempotent("ship").turn(turn).guard(Shop::tool_router()).unwrap();
        let (near, far) = tokio::io::duplex(1 << 16);
        let shop = Shop { router, runs: Arc::clone(&self.runs) };
        let (client, _server) = tokio::join!(().serve(near), shop.serve(far));
        let arguments = serde_json::from_value(json!({"id": "7", "detail": detail})).unwrap();
        let call = CallToolRequestParams::new(tool).with_arguments(arguments);
        json!(client.unwrap().call_tool(call).await.unwrap())
    }

    async fn outcome(&self, turn: &str, tool: &'static str, detail: &str) -> String {
        let result = self.result(turn, tool, detail).await;
        result["_meta"]["idem/outcome"].as_str().unwrap_or("ran").to_owned()
    }

    fn runs(&self) -> Vec<String> {
        self.runs.lock().unwrap().clone()
    }
}

async fn newest(ledger: &Ledger) -> Arc<Record> {
    ledger.records(Query::default()).await.unwrap().items.remove(0)
}

#[tokio::test]
async fn a_refused_address_is_corrected_by_the_next_turn_and_both_are_redelivered() {
    let world = World::new();
    for corrected in ["ran", "replayed"] {
        let refused = world.result("1", "ship", "Mian St").await;
        assert_eq!(
            json!([refused["isError"], refused["_meta"]["idem/outcome"]]),
            json!([true, "rejected"])
        );
        assert_eq!(refused["content"][0]["text"], "no such street");
        assert!(refused["content"][1]["text"].as_str().unwrap().contains("had no effect"));
        assert_eq!(world.outcome("2", "ship", "Main St").await, corrected);
    }
    assert_eq!(world.runs(), ["ship 7 Mian St", "ship 7 Main St"]);
}

#[tokio::test]
async fn a_seat_is_booked_cancelled_and_booked_whatever_is_redelivered() {
    let world = World::new();
    for _delivery in 0..2 {
        for (turn, tool) in [("1", "book"), ("2", "cancel"), ("1", "book"), ("3", "book")] {
            world.result(turn, tool, "aisle").await;
        }
    }
    assert_eq!(world.runs(), ["book 7 aisle", "cancel 7 aisle", "book 7 aisle"]);
    assert!(world.result("1", "book", "aisle").await.to_string().contains("no longer holds"));
}

#[tokio::test]
async fn only_the_amount_that_was_approved_runs() {
    let world = World::new();
    for cents in ["400", "4000"] {
        assert_eq!(world.outcome("1", "repay", cents).await, "awaiting_approval");
        world.ledger.approve(&*newest(&world.ledger).await, "ada", "it came back").await.unwrap();
    }
    for expected in ["ran", "replayed"] {
        assert_eq!(world.outcome("2", "repay", "4000").await, expected);
    }
    assert_eq!(world.runs(), ["repay 7 4000"]);
}

struct Approver;

impl rmcp::ClientHandler for Approver {
    fn get_info(&self) -> rmcp::model::ClientConfig {
        let mut info = rmcp::model::ClientConfig::default();
        info.capabilities = serde_json::from_value(json!({"elicitation": {}})).unwrap();
        info
    }

    async fn create_elicitation(
        &self,
        question: rmcp::model::ElicitRequestParams,
        _: rmcp::service::RequestContext<rmcp::RoleClient>,
    ) -> Result<rmcp::model::ElicitResult, rmcp::ErrorData> {
        let is_small = json!(question)["message"].as_str().unwrap().contains(r#""400""#);
        Ok(serde_json::from_value(json!({"action": "accept", "content": {"approve": is_small}}))
            .unwrap())
    }
}

#[tokio::test]
async fn a_client_that_takes_questions_is_asked_for_approval() {
    let world = World::new();
    let guard = RouterGuard::new(&world.ledger, "shop").config(CONFIG.parse().unwrap());
    let shop = Shop {
        router: guard.idempotent("ship").guard(Shop::tool_router()).unwrap(),
        runs: Arc::clone(&world.runs),
    };
    let (near, far) = tokio::io::duplex(1 << 16);
    let (client, _server) = tokio::join!(Approver.serve(near), shop.serve(far));
    let client = client.unwrap();
    for (cents, outcome) in
        [("4000", json!("rejected")), ("400", Value::Null), ("400", json!("replayed"))]
    {
        let arguments = serde_json::from_value(json!({"id": "7", "detail": cents})).unwrap();
        let result =
            client.call_tool(CallToolRequestParams::new("repay").with_arguments(arguments)).await;
        assert_eq!(json!(result.unwrap())["_meta"]["idem/outcome"], outcome);
    }
    assert_eq!(world.runs(), ["repay 7 400"]);
}

#[tokio::test]
async fn a_run_that_fails_after_its_webhook_is_never_said_to_have_had_no_effect() {
    let paid = || Resolution::done(json!({"content": [{"type": "text", "text": "po_1"}]})).unwrap();
    for (word, answer, told, retry) in [
        (paid(), lost(), "replayed", "replayed"),
        (paid(), error(-32602), "replayed", "replayed"),
        (paid(), result(json!({"isError": true})), "replayed", "replayed"),
        (Resolution::Done(None), lost(), "unknown", "result_unavailable"),
        (Resolution::Failed, lost(), "failed", "failed"),
    ] {
        let host = Host::new("key = 'order'", None);
        let running = host.slow(r#"{"order": "O7"}"#).await;
        let sent = newest(&host.ledger).await.provider_key();
        for _delivery in 0..2 {
            host.ledger.confirm(&sent, word.clone()).await.unwrap();
        }
        let response = running.finish(answer).await;
        assert_eq!(label(&response), told, "{word:?}");
        assert_eq!(text(&response).contains("po_1"), told == "replayed");
        assert_eq!((host.call(r#"{"order": "O7"}"#).await.as_str(), host.effects()), (retry, 1));
    }
}
