//! What follows a call's first outcome. The client is its own provider: each `run` is an effect.

use std::sync::Arc;

use super::*;

struct Agent {
    client: Client,
    operator: String,
    claims: u8,
    /// The arguments of each run.
    runs: Vec<Value>,
}

/// An attempt at a turn, which concatenates the rounds that it is shown.
struct Attempt {
    turn: &'static str,
    rounds: Vec<Value>,
}

fn attempt(turn: &'static str) -> Attempt {
    Attempt { turn, rounds: Vec::new() }
}

fn keyed(tool: &str, arguments: Value, policy: Value) -> Value {
    let ignored = Vec::from_iter(arguments.get("note").map(|_| "note"));
    json!({"tool": tool, "arguments": arguments, "roles": {"key": ["id"], "ignore": ignored}, "policy": policy})
}

fn key_of(answer: &Value) -> &str {
    answer["key"].as_str().unwrap()
}

fn timed_out() -> Value {
    json!({"state": "unknown", "error": "timed out"})
}

/// `200`, or the status and the code of a problem.
fn code((status, body): (u16, Value)) -> String {
    format!("{status} {}", body["code"].as_str().unwrap_or_default()).trim().to_owned()
}

impl Agent {
    async fn start() -> Self {
        let client = Client::start().await;
        let operator = client.server.token("acme", Role::Operator).await;
        Self { client, operator, claims: 0, runs: Vec::new() }
    }

    /// Only the store is left of the first server.
    async fn restart(&mut self) {
        let next = Hosted::on(Arc::clone(&self.client.server.store), Config::default()).await;
        self.client.url = next.url.clone();
        std::mem::replace(&mut self.client.server, next).stop().await;
    }

    fn claimed(&mut self, call: &Value) -> Value {
        self.claims += 1;
        with(call.clone(), json!({"claim": claim(self.claims)}))
    }

    /// The last answer. If the tool runs, it ends as `report` says, and the answer has its grant.
    async fn ending(&mut self, call: &Value, report: Value) -> Value {
        let call = self.claimed(call);
        let answer = self.client.begin(call.clone()).await;
        if answer["answer"] != "run" {
            return answer;
        }
        let arguments = if answer["approved"] == true {
            &answer["first_arguments"]
        } else {
            &call["arguments"]
        };
        self.runs.push(json!([call["tool"], arguments]));
        let settled = self.client.settle(&answer, self.claims, report).await;
        with(answer, settled)
    }

    async fn call(&mut self, call: &Value) -> Value {
        self.ending(call, json!({"state": "done", "result": self.runs.len() + 1})).await
    }

    /// A call in a step of its own, which is acknowledged.
    async fn shown(&mut self, attempt: &mut Attempt, call: &Value, report: Value) -> Value {
        let turn = json!({"conversation": "chat", "turn": attempt.turn, "seen": {"rounds": attempt.rounds}});
        let answer = self.ending(&with(call.clone(), turn), report).await;
        attempt.rounds.extend(answer["seen"]["rounds"].as_array().into_iter().flatten().cloned());
        answer
    }

    /// As an operator, on the record of `answer`. With no body, it reads.
    async fn operate(&self, answer: &Value, action: &str, body: Option<Value>) -> (u16, Value) {
        let url = format!("{}/v1/records/{}{action}", self.client.url, key_of(answer));
        let request = match body {
            Some(body) => client().post(url).json(&with(json!({"reason": "checked"}), body)),
            None => client().get(url),
        };
        let response = request.bearer_auth(&self.operator).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    async fn decide(&self, answer: &Value, action: &str, body: Value) -> String {
        code(self.operate(answer, &format!("/{action}"), Some(body)).await)
    }

    async fn read(&self, answer: &Value) -> Value {
        self.operate(answer, "", None).await.1
    }
}

fn done() -> Value {
    json!({"state": "done", "result": "ok"})
}

#[tokio::test]
async fn a_refused_address_is_corrected_by_the_next_turn_and_both_are_redelivered() {
    let mut agent = Agent::start().await;
    let ship = |to| keyed("ship", json!({"id": "O7", "to": to}), json!({}));
    let refused = json!({"state": "rejected", "error": "no such street", "error_code": "address"});
    let first = agent.shown(&mut attempt("1"), &ship("Mian St"), refused).await;
    assert_eq!(first["state"], "rejected");
    let second = agent.shown(&mut attempt("2"), &ship("Main St"), done()).await;
    assert_ne!(first["provider_key"], second["provider_key"]);

    let again = agent.shown(&mut attempt("1"), &ship("Mian St"), done()).await;
    assert_eq!([&again["answer"], &again["records"][0]["error_code"]], ["rejected", "address"]);
    assert_eq!(agent.shown(&mut attempt("2"), &ship("Main St"), done()).await["answer"], "replay");
    assert_eq!(agent.runs.len(), 2);
    assert_eq!(agent.read(&first).await["latest_round"], second["key"]);
    assert_eq!(agent.read(&second).await["record"]["round"], 1);
}

#[tokio::test]
async fn a_rejection_that_the_model_has_seen_lets_the_same_call_run() {
    let (mut agent, mut turn) = (Agent::start().await, attempt("1"));
    let pay = keyed("pay", json!({"id": "O7"}), json!({}));
    agent.shown(&mut turn, &pay, json!({"state": "rejected", "error": "declined"})).await;
    assert_eq!(agent.shown(&mut attempt("1"), &pay, done()).await["answer"], "rejected");
    assert_eq!(agent.shown(&mut turn, &pay, done()).await["state"], "done");
    assert_eq!(agent.runs.len(), 2);
}

fn book_and_cancel() -> [Value; 2] {
    [("book", json!({})), ("cancel", json!({"undoes": "book"}))]
        .map(|(tool, policy)| keyed(tool, json!({"id": "4A"}), policy))
}

#[tokio::test]
async fn a_seat_is_booked_cancelled_and_booked_whatever_is_redelivered() {
    let [book, cancel] = book_and_cancel();
    let mut agent = Agent::start().await;
    for _delivery in 0..2 {
        for (turn, call) in [("1", &book), ("2", &cancel), ("1", &book), ("3", &book)] {
            agent.shown(&mut attempt(turn), call, done()).await;
        }
    }
    assert_eq!(Vec::from_iter(agent.runs.iter().map(|run| &run[0])), ["book", "cancel", "book"]);
}

#[tokio::test]
async fn one_turn_books_and_cancels_twice_with_its_rounds_in_any_order() {
    let [book, cancel] = book_and_cancel();
    let mut agent = Agent::start().await;
    for _delivery in 0..2 {
        let mut turn = attempt("1");
        for call in [&book, &cancel, &book, &cancel] {
            agent.shown(&mut turn, call, done()).await;
            turn.rounds.sort_by_key(|round| std::cmp::Reverse(round["ended"].as_u64()));
        }
        assert_eq!(agent.runs.len(), 4);
    }
}

#[tokio::test]
async fn with_no_turn_an_undone_key_is_refused_until_an_operator_reopens_it() {
    let [book, cancel] = book_and_cancel();
    let mut agent = Agent::start().await;
    let (booked, cancelled) = (agent.call(&book).await, agent.call(&cancel).await);
    let late = agent.call(&book).await;
    assert_eq!((&late["answer"], &late["records"][0]["undone"]), (&json!("undone"), &json!(true)));
    assert_eq!(agent.read(&cancelled).await["record"]["undoes"], booked["key"]);

    for _lost_reply in 0..2 {
        assert_eq!(agent.decide(&booked, "reopen", json!({})).await, "200");
        agent.call(&book).await;
    }
    assert_eq!(agent.decide(&booked, "reopen", json!({"by": "bo"})).await, "409 not_reopenable");
    assert_eq!(agent.read(&booked).await["record"]["reopened"], true);
    assert_eq!(agent.call(&book).await["answer"], "replay");
    assert_eq!(agent.runs.len(), 3);

    let own = agent.claimed(&keyed("book", json!({"id": "4B"}), json!({"undoes": "book"})));
    assert_eq!(code(agent.client.post("/v1/calls", own).await), "400 invalid");
}

fn import(rows: &[u8]) -> Value {
    keyed("import", json!({"id": "f", "rows": rows}), json!({"verify": true, "settle_seconds": 0}))
}

async fn finish_the_import(agent: &mut Agent) {
    for _retry in 0..2 {
        let whole = agent.call(&import(&[1, 2, 3])).await;
        let told = json!([whole["answer"], whole["done"], whole["remainder"]]);
        assert_eq!(told, json!(["partly", [1, 2], {"rows": [3]}]));
        assert_eq!(whole["records"][0]["partial"]["remainder"], whole["remainder"]);
        agent.call(&import(&[3])).await;
    }
    let rows = Vec::from_iter(agent.runs.iter().map(|run| &run[1]["rows"]));
    assert_eq!(json!(rows), json!([[1, 2, 3], [3]]));
}

/// Loses the reply to an import, and answers the question that its retry is asked.
async fn verify_the_import(agent: &mut Agent, found: Value) -> (u16, Value) {
    let whole = import(&[1, 2, 3]);
    agent.ending(&whole, timed_out()).await;
    let asked = agent.call(&whole).await;
    assert_eq!(asked["answer"], "verify");
    let verdict = with(json!({"claim": claim(agent.claims), "key": asked["key"]}), found);
    let call = agent.claimed(&with(whole, json!({"verdict": verdict})));
    agent.client.post("/v1/calls", call).await
}

#[tokio::test]
async fn verify_finds_half_an_import_and_only_its_remainder_runs() {
    let mut agent = Agent::start().await;
    let half = json!({"finding": "partly", "done": [1, 2], "remainder": {"rows": [3]}});
    assert_eq!(verify_the_import(&mut agent, half).await.1["answer"], "partly");
    finish_the_import(&mut agent).await;
}

#[tokio::test]
async fn a_verdict_may_be_a_rejection_and_a_malformed_one_is_refused() {
    for (found, answer, status) in [
        (json!({"finding": "rejected"}), json!("rejected"), 200),
        (json!({"finding": "partly", "done": [1]}), Value::Null, 400),
        (json!({"finding": "partly", "done": [1], "remainder": {"row": [2]}}), Value::Null, 400),
        (json!({"finding": "did_not", "done": [1], "remainder": {"rows": [2]}}), Value::Null, 400),
    ] {
        let mut agent = Agent::start().await;
        let (got, body) = verify_the_import(&mut agent, found).await;
        assert_eq!((got, &body["answer"], agent.runs.len()), (status, &answer, 1), "{body}");
    }
}

#[tokio::test]
async fn an_operator_resolves_a_call_as_partly_done_or_rejected() {
    let mut agent = Agent::start().await;
    let lost = agent.ending(&import(&[1, 2, 3]), timed_out()).await;
    let half =
        |rows| json!({"state": "partly", "runs": 1, "done": [1, 2], "remainder": {"rows": rows}});
    for (finding, expected) in [
        (half(json!([1, 2, 3])), "400 invalid"),
        (with(half(json!([3])), json!({"result": 1})), "400 invalid"),
        (half(json!([3])), "200"),
        (half(json!([3])), "200"),
        (half(json!([2, 3])), "409 unresolvable"),
    ] {
        assert_eq!(agent.decide(&lost, "resolve", finding).await, expected);
    }
    finish_the_import(&mut agent).await;

    let pay = keyed("pay", json!({"id": "O7"}), json!({}));
    let lost = agent.shown(&mut attempt("1"), &pay, timed_out()).await;
    assert_eq!(
        agent.decide(&lost, "resolve", json!({"state": "rejected", "runs": 1})).await,
        "200"
    );
    assert_eq!(agent.shown(&mut attempt("1"), &pay, done()).await["answer"], "rejected");
}

#[tokio::test]
async fn a_webhook_that_arrives_twice_settles_its_call_once() {
    let mut agent = Agent::start().await;
    let payout = keyed("payout", json!({"id": "P7"}), json!({}));
    let lost = agent.ending(&payout, timed_out()).await;
    let paid = json!({"provider_key": lost["provider_key"], "state": "done", "result": "po_1"});
    let late = json!({"provider_key": lost["provider_key"], "state": "rejected"});
    for word in [paid.clone(), paid, late] {
        assert_eq!(agent.client.answer("/v1/confirm", word).await["record"]["state"], "done");
    }
    assert_eq!(agent.call(&payout).await["result"], "po_1");
    let history = agent
        .client
        .ledger
        .history(serde_json::from_value(lost["key"].clone()).unwrap())
        .await
        .unwrap();
    let words = history.iter().filter(|entry| entry.event == idem_core::Event::Confirmed);
    assert_eq!((words.count(), agent.runs.len()), (1, 1));
}

#[tokio::test]
async fn a_webhook_for_no_call_is_told_from_a_malformed_one() {
    let mut agent = Agent::start().await;
    let lost = agent.ending(&import(&[1, 2]), timed_out()).await;
    for (provider_key, expected) in [
        ("7d444840-9dc0-41d1-b245-5ffdce74fad2", "404 unknown_provider_key"),
        (&key_of(&lost)[..8], "404 unknown_provider_key"),
        ("", "404 unknown_provider_key"),
        (lost["provider_key"].as_str().unwrap(), "400 invalid"),
    ] {
        let word = json!({"provider_key": provider_key, "state": "partly", "done": 1, "remainder": {"row": 2}});
        assert_eq!(code(agent.client.post("/v1/confirm", word).await), expected);
    }
    assert_eq!(agent.read(&lost).await["record"]["state"], "unknown");
}

fn repay(cents: u64, note: &str) -> Value {
    keyed(
        "repay",
        json!({"id": "O7", "cents": cents, "note": note}),
        json!({"needs_approval": true}),
    )
}

fn request_in(answer: &Value) -> Value {
    assert_eq!(answer["answer"], "awaiting_approval", "{answer}");
    json!({"request": answer["records"][0]["approval_request"]})
}

#[tokio::test]
async fn an_approved_call_runs_once_after_a_restart_and_as_it_was_approved() {
    let mut agent = Agent::start().await;
    let waiting = agent.shown(&mut attempt("1"), &repay(400, "broken"), done()).await;
    let (_, recap) = agent.client.get("/v1/recap?conversation=chat&turn=1").await;
    assert_eq!(recap["awaiting_approval"][0]["key"], waiting["key"]);
    agent.restart().await;
    for _lost_reply in 0..2 {
        assert_eq!(agent.decide(&waiting, "approve", request_in(&waiting)).await, "200");
    }
    let denial = agent.decide(&waiting, "deny", request_in(&waiting)).await;
    assert_eq!(denial, "409 not_awaiting_approval");
    agent.restart().await;
    for _retry in 0..2 {
        agent.call(&repay(400, "to another account")).await;
    }
    assert_eq!(agent.runs, [json!(["repay", {"id": "O7", "cents": 400, "note": "broken"}])]);
}

#[tokio::test]
async fn another_amount_needs_its_own_approval_and_refuses_a_decision_on_the_first() {
    let mut agent = Agent::start().await;
    let first = agent.call(&repay(400, "")).await;
    agent.decide(&first, "approve", request_in(&first)).await;
    agent.restart().await;
    let larger = agent.call(&repay(4000, "")).await;
    let before = agent.read(&larger).await;
    for action in ["approve", "deny"] {
        assert_eq!(agent.decide(&first, action, request_in(&first)).await, "409 other_arguments");
    }
    assert_eq!((agent.read(&larger).await, agent.runs.len()), (before, 0));

    assert_eq!(agent.decide(&larger, "approve", request_in(&larger)).await, "200");
    let stale = agent.decide(&first, "approve", request_in(&first)).await;
    assert_eq!(stale, "409 not_awaiting_approval");
    agent.call(&repay(4000, "")).await;
    assert_eq!(Vec::from_iter(agent.runs.iter().map(|run| &run[1]["cents"])), [4000]);
}

#[tokio::test]
async fn a_denial_reaches_its_turn_as_a_rejection() {
    let mut agent = Agent::start().await;
    let waiting = agent.shown(&mut attempt("1"), &repay(400, ""), done()).await;
    for _lost_reply in 0..2 {
        assert_eq!(agent.decide(&waiting, "deny", request_in(&waiting)).await, "200");
    }
    let denied = agent.shown(&mut attempt("1"), &repay(400, ""), done()).await;
    assert_eq!([&denied["answer"], &denied["records"][0]["error_code"]], ["rejected", "denied"]);
    assert!(agent.runs.is_empty());
}
