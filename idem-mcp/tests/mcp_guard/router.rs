//! A real rmcp client and server, over a pipe in memory.

use std::sync::Arc;

use idem::{Ledger, State, Verdict, idempotent};
use idem_mcp::RouterGuard;
use rmcp::handler::server::{tool::ToolRouter, wrapper::Parameters};
use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest};
use rmcp::service::{PeerRequestOptions, RequestContext, RequestHandle, RunningService};
use rmcp::{RoleClient, RoleServer, ServerHandler, ServiceExt, schemars};
use rmcp::{tool, tool_handler, tool_router};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

#[derive(serde::Deserialize, schemars::JsonSchema, idem::Args)]
struct Payment {
    order: String,
}

#[derive(Clone)]
struct Bank {
    router: ToolRouter<Self>,
    effects: watch::Sender<usize>,
    /// What a payment for the order "slow" waits for.
    gate: Arc<Semaphore>,
    ledger: Ledger,
}

async fn find_payment(bank: &Bank, _: &idem::Run) -> Result<Verdict<String>, String> {
    Ok(if bank.effects() > 0 { Verdict::Happened("found".to_owned()) } else { Verdict::DidNot })
}

#[tool_router]
impl Bank {
    #[tool]
    async fn charge(
        &self,
        Parameters(payment): Parameters<Payment>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        context.ct.run_until_cancelled(self.pay(payment)).await.ok_or("cancelled")?
    }

    #[tool(annotations(read_only_hint = true))]
    async fn balance(&self) -> String {
        "12".to_owned()
    }

    #[tool(annotations(read_only_hint = true))]
    async fn payments(&self) -> String {
        format!("{} paid for panic", self.effects())
    }

    #[idempotent(verify = find_payment)]
    #[tool]
    async fn above(
        &self,
        #[idem(flatten)] Parameters(payment): Parameters<Payment>,
    ) -> Result<String, String> {
        self.pay(payment).await
    }

    #[tool]
    #[idempotent(provider_dedupes = "1h")]
    async fn unkeyed(
        &self,
        #[idem(flatten)] Parameters(payment): Parameters<Payment>,
    ) -> Result<String, String> {
        self.pay(payment).await
    }

    /// Its first reply is lost, and its provider drops the second request.
    #[tool]
    #[idempotent(provider_dedupes = "1h")]
    async fn keyed(&self) -> Result<String, String> {
        let call = idem::current()?;
        call.is_resend().then_some(call.provider_key()).ok_or_else(|| "timed out".to_owned())
    }

    /// Its request is still in a gateway when it times out.
    #[tool]
    #[idempotent(verify = find_payment)]
    async fn queued(&self) -> Result<String, String> {
        Err("timed out".to_owned())
    }

    #[tool]
    #[idempotent(verify = find_payment)]
    async fn below(
        &self,
        #[idem(flatten)] Parameters(payment): Parameters<Payment>,
    ) -> Result<String, String> {
        self.pay(payment).await
    }
}

#[tool_handler(router = self.router)]
impl ServerHandler for Bank {}

fn guard(ledger: &Ledger, config: &str) -> RouterGuard {
    let guard = RouterGuard::new(ledger, "bank").config(config.parse().unwrap());
    ["above", "below", "keyed", "unkeyed", "queued"]
        .into_iter()
        .fold(guard, RouterGuard::idempotent)
}

impl Bank {
    fn new(config: &str) -> Self {
        let ledger = idem::open("memory:").unwrap();
        let router = guard(&ledger, config).guard(Self::tool_router()).unwrap();
        Self { router, effects: watch::Sender::new(0), gate: Arc::new(Semaphore::new(0)), ledger }
    }

    async fn pay(&self, payment: Payment) -> Result<String, String> {
        self.effects.send_modify(|count| *count += 1);
        match payment.order.as_str() {
            "slow" => drop(self.gate.acquire().await),
            "reset" => return Err("connection reset".to_owned()),
            "panic" => panic!("after the charge"),
            _ => {}
        }
        Ok("paid".to_owned())
    }

    fn effects(&self) -> usize {
        *self.effects.borrow()
    }

    /// Those that outlast a sweep, as a withdrawn provisional claim does not.
    async fn records(&self) -> Vec<Arc<idem::Record>> {
        self.ledger.purge(|_| ()).await.unwrap();
        self.ledger.records(idem::Query::default()).await.unwrap().items
    }

    async fn tools_on_record(&self) -> Vec<String> {
        let records = self.records().await;
        let own = records.iter().filter(|record| record.attached_to().is_none());
        own.map(|record| record.tool().to_owned()).collect()
    }

    async fn connect(&self) -> (Client, RunningService<RoleServer, Self>) {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, server) = tokio::join!(().serve(near), self.clone().serve(far));
        (Client(client.unwrap()), server.unwrap())
    }

    /// Starts a payment that waits at the gate.
    async fn start(&self, client: &Client, tool: &'static str) -> RequestHandle<RoleClient> {
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params(tool, "slow")));
        let options = PeerRequestOptions::no_options();
        let handle = client.0.send_cancellable_request(request, options).await.unwrap();
        self.effects.subscribe().wait_for(|count| *count == 1).await.unwrap();
        handle
    }
}

fn params(tool: &'static str, order: impl Into<Value>) -> CallToolRequestParams {
    let arguments = serde_json::from_value(json!({"order": order.into()})).unwrap();
    CallToolRequestParams::new(tool).with_arguments(arguments)
}

struct Client(RunningService<RoleClient, ()>);

impl Client {
    /// The result's first text, and its label.
    async fn call(&self, tool: &'static str, order: impl Into<Value>) -> [String; 2] {
        let result = json!(self.0.call_tool(params(tool, order)).await.unwrap());
        [&result["content"][0]["text"], &result["_meta"]["idem/outcome"]]
            .map(|text| text.as_str().unwrap_or_default().to_owned())
    }

    /// Returns once the server has read the cancellation.
    async fn cancel(&self, request: RequestHandle<RoleClient>) {
        request.cancel(None).await.unwrap();
        self.call("balance", "").await;
    }
}

#[tokio::test]
async fn a_cancelled_write_finishes_and_its_retry_replays() {
    for (tool, recorded_as) in [("charge", "bank/charge"), ("above", "above"), ("below", "below")] {
        let bank = Bank::new("");
        let (client, _server) = bank.connect().await;
        client.cancel(bank.start(&client, tool).await).await;
        let (retry, ()) = tokio::join!(biased; client.call(tool, "slow"), async {
            client.call("balance", "").await;
            bank.gate.add_permits(1);
        });
        assert_eq!(retry, ["paid", "replayed"], "{tool}");
        assert_eq!((bank.effects(), bank.tools_on_record().await), (1, vec![recorded_as.into()]));

        let hold = json!(client.0.call_tool(params(tool, "slow")).await.unwrap());
        assert_eq!(hold["_meta"]["idem/outcome"], "held", "{tool}");
        let mut second = params(tool, "slow");
        second
            .arguments
            .as_mut()
            .unwrap()
            .insert("idem_pass".into(), hold["_meta"]["idem/pass"].clone());
        for _resend in 0..2 {
            client.0.call_tool(second.clone()).await.unwrap();
            assert_eq!(bank.effects(), 2, "{tool}");
        }
    }
}

#[tokio::test]
async fn a_write_whose_client_hung_up_replays_on_the_next_connection() {
    let bank = Bank::new("");
    let (client, server) = bank.connect().await;
    let _request = bank.start(&client, "charge").await;
    client.0.cancel().await.unwrap();
    // rmcp shows the transport as closed only once it has given up on its running handlers.
    server.waiting().await.unwrap();
    bank.gate.add_permits(1);
    let (client, _server) = bank.connect().await;
    assert_eq!(client.call("charge", "slow").await, ["paid", "replayed"]);
    assert_eq!(bank.effects(), 1);
}

#[tokio::test]
async fn only_a_tool_that_can_get_a_pass_lists_one() {
    for (config, has_pass) in
        [("", true), ("repeats = 'run'", false), ("tools.charge.key = 'order'", false)]
    {
        let bank = Bank::new(config);
        let lists_pass = |tool| {
            json!(bank.router.get(tool).unwrap().input_schema)["properties"]["idem_pass"]
                .is_object()
        };
        assert_eq!([lists_pass("charge"), lists_pass("balance")], [has_pass, false], "{config}");
    }
}

#[tokio::test]
async fn a_read_tool_of_the_same_router_verifies_a_write() {
    let bank =
        Bank::new("tools.charge.verify = { tool = 'payments', find = '1 paid for {order}' }");
    let (client, _server) = bank.connect().await;
    assert_eq!(client.call("charge", "panic").await[1], "unknown");
    assert_eq!(client.call("charge", "panic").await, ["1 paid for panic", "replayed"]);
    assert_eq!(bank.effects(), 1);
}

#[tokio::test]
async fn a_stranger_is_not_shown_a_call_that_differs_from_its_own() {
    let bank = Bank::new("");
    let (client, _server) = bank.connect().await;
    client.call("charge", "panic").await;
    assert_eq!(client.call("charge", "A").await, ["paid", ""]);
}

#[tokio::test]
async fn a_cancellation_can_be_forwarded() {
    let bank = Bank::new("tools.charge.cancel = 'forward'");
    let (client, _server) = bank.connect().await;
    client.cancel(bank.start(&client, "charge").await).await;
    assert_eq!(client.call("charge", "slow").await, ["cancelled", "replayed"]);
}

#[tokio::test]
async fn an_idempotent_tool_keeps_its_own_recovery() {
    for tool in ["above", "below"] {
        let bank = Bank::new("");
        let (client, _server) = bank.connect().await;
        assert_eq!(client.call(tool, "reset").await, ["connection reset", "unknown"]);
        assert_eq!(client.call(tool, "reset").await, ["found", "replayed"]);
        assert_eq!((bank.effects(), bank.tools_on_record().await), (1, vec![tool.into()]));
    }
}

#[tokio::test]
async fn a_tool_that_never_read_its_provider_key_is_not_sent_again() {
    let bank = Bank::new("");
    let (client, _server) = bank.connect().await;
    client.call("unkeyed", "reset").await;
    let [text, label] = client.call("unkeyed", "reset").await;
    assert!(label == "unknown" && text.contains("never read its provider key"), "{text}");
    assert_eq!(bank.effects(), 1);
}

#[tokio::test]
async fn a_resend_of_an_earlier_request_is_labelled() {
    let bank = Bank::new("");
    let (client, _server) = bank.connect().await;
    assert_eq!(client.call("keyed", "").await[1], "unknown");
    let [provider_key, label] = client.call("keyed", "").await;
    assert_eq!((provider_key.len(), label.as_str()), (36, "ran"));
}

#[tokio::test]
async fn a_request_that_waits_in_a_gateway_is_not_sent_again() {
    let bank = Bank::new("");
    let (client, _server) = bank.connect().await;
    client.call("queued", "").await;
    let refusal = json!(client.0.call_tool(params("queued", "")).await.unwrap());
    let seconds = refusal["_meta"]["idem/ask_again_seconds"].as_u64().unwrap();
    assert!((120..=300).contains(&seconds), "{refusal}");
    assert!(refusal["content"].to_string().contains("repeat it unchanged in"), "{refusal}");
    bank.effects.send_replace(1);
    assert_eq!(client.call("queued", "").await, ["found", "replayed"]);
}

#[tokio::test]
async fn an_idempotent_tool_that_is_not_declared_keeps_its_doubt() {
    let mut bank = Bank::new("");
    bank.router = RouterGuard::new(&bank.ledger, "bank").guard(Bank::tool_router()).unwrap();
    let (client, _server) = bank.connect().await;
    for _ in 0..2 {
        assert_eq!(client.call("below", "reset").await[1], "unknown");
    }
    assert_eq!(bank.effects(), 1);
}

#[tokio::test]
async fn a_tool_that_is_declared_idempotent_and_is_not_is_guarded_all_the_same() {
    let mut bank = Bank::new("");
    bank.router = guard(&bank.ledger, "").idempotent("charge").guard(Bank::tool_router()).unwrap();
    let (client, _server) = bank.connect().await;
    client.cancel(bank.start(&client, "charge").await).await;
    bank.gate.add_permits(1);
    assert_eq!(client.call("charge", "slow").await, ["paid", "replayed"]);
    assert_eq!(bank.effects(), 1);

    // Stopping short of its guard says nothing against a tool that has one.
    client.call("above", 7).await;
    assert_eq!(client.call("above", "A").await, ["paid", ""]);
}

#[tokio::test]
async fn a_panic_leaves_doubt_and_bad_arguments_block_nothing() {
    let bank = Bank::new("");
    let (client, _server) = bank.connect().await;
    assert_eq!(client.call("charge", "panic").await, ["the tool panicked", "unknown"]);
    assert_eq!(client.call("charge", "panic").await[1], "unknown");
    for _ in 0..2 {
        let [text, label] = client.call("charge", true).await;
        assert!(text.starts_with("failed to deserialize") && label.is_empty(), "{text}");
    }
    assert_eq!(bank.effects(), 1);
}

/// rmcp decodes `Parameters` after the claim, and turns its refusal into an `isError` result, which
/// would be an outcome, only once that has left the route.
#[tokio::test]
async fn arguments_that_do_not_decode_are_not_applied() {
    for (tool, config, left) in [
        ("charge", "", &[State::NotApplied][..]),
        ("charge", "tools.charge = { key = 'order', errors = 'outcome' }", &[State::NotApplied]),
        ("charge", "tools.charge.ignore = ['order']", &[State::NotApplied]),
        ("above", "", &[]),
        ("below", "", &[]),
    ] {
        let mut bank = Bank::new("");
        let guard = guard(&bank.ledger, config).turn("task-7");
        bank.router = guard.guard(Bank::tool_router()).unwrap();
        let (client, _server) = bank.connect().await;
        assert!(client.call(tool, true).await[0].starts_with("failed to deserialize"));
        let records = bank.records().await;
        let states: Vec<_> = records.iter().map(|record| record.state()).collect();
        assert_eq!(states, left, "{tool} {config}");
        assert_eq!(client.call(tool, "A").await, ["paid", ""], "{tool} {config}");
        assert_eq!(bank.effects(), 1);
    }
}

/// The key is the one that `tests/keys/reference.py` computes.
#[tokio::test]
async fn a_routes_key_never_changes() {
    let mut bank = Bank::new("");
    bank.router = guard(&bank.ledger, "").turn("task-7").guard(Bank::tool_router()).unwrap();
    let (client, _server) = bank.connect().await;
    client.call("charge", "A").await;
    let records = bank.records().await;
    let key = "257bad49856a083200642e71ff406ce38f4d54da68dd1c14cbf3a0c5881f3fc6";
    assert_eq!(records[0].key().to_string(), key);
}

#[test]
fn a_name_that_the_router_lacks_is_an_error() {
    let refusal = |config: &str, idempotent: &str| {
        let guard = guard(&idem::open("memory:").unwrap(), config).idempotent(idempotent);
        guard.guard(Bank::tool_router()).unwrap_err().to_string()
    };
    assert!(refusal("[tools.chrage]", "above").contains("no tool \"chrage\""));
    assert!(refusal("tools.charge.key = 'id'", "above").contains("no field \"id\""));
    assert!(refusal("tools.above.key = 'order'", "above").contains("set these options there"));
    assert!(refusal("", "abov").contains("no tool \"abov\""));
}
