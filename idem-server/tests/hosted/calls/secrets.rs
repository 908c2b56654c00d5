//! Secrets that a client sends, and keys that the server has or lacks.

use super::*;

const CARD: &str = "4242-4242-4242-9981";
const KEY: &str = "0123456789abcdef0123456789abcdef";

fn pay(try_number: u8, order: &str) -> Value {
    let arguments = json!({"order": order, "card": CARD, "memo": format!("from {CARD}")});
    let roles = json!({"key": ["order"], "secret": ["card"], "ignore": ["memo"]});
    with(refund(try_number), json!({"arguments": arguments, "roles": roles}))
}

impl Client {
    async fn stored(&self) -> String {
        let ledger = &self.ledger;
        let (records, entries) =
            (ledger.records(Default::default()).await, ledger.entries(Default::default()).await);
        json!([records.unwrap().items, entries.unwrap().items]).to_string()
    }

    /// Another process of the same server.
    async fn beside(&self, options: Options) -> Self {
        let mut config = Config::default();
        config.options = options;
        let server = Hosted::on(self.server.store.clone(), config).await;
        Self {
            url: server.url.clone(),
            token: self.token.clone(),
            clock: self.clock.clone(),
            ledger: self.ledger.clone(),
            server,
        }
    }
}

#[tokio::test]
async fn a_misspelt_role_is_refused_and_nothing_is_stored() {
    let client = Client::start().await;
    for role in ["key", "ignore", "secret"] {
        let (status, problem) = client
            .post(
                "/v1/calls",
                with(
                    pay(1, "O1"),
                    json!({"roles": {role: ["crad"]}, "conversation": "c", "turn": "1"}),
                ),
            )
            .await;
        assert!(
            status == 400 && problem["detail"].as_str().unwrap().contains("`crad`"),
            "{problem}"
        );
    }
    assert_eq!(client.stored().await, "[[],[]]");
}

#[tokio::test]
async fn a_result_is_stored_without_the_secret_or_not_at_all_whichever_process_is_told() {
    let client = Client::start().await;
    let other = client.beside(Options::new()).await;
    let echo = json!({"state": "done", "result": {"card": CARD}});
    let cases = [
        (&client, json!({}), json!({"card": CARD})),
        (&other, json!({"secrets": [CARD]}), json!({"card": CARD})),
        (&other, json!({}), Value::Null),
        (&other, json!({"secrets": []}), Value::Null),
    ];
    for (number, (settler, more, replayed)) in (0..).zip(cases) {
        let grant = client.begin(pay(number, &number.to_string())).await;
        assert_eq!(grant["first_arguments"]["memo"], format!("from {CARD}"));
        settler.settle(&grant, number, with(echo.clone(), more.clone())).await;
        let replay = other.begin(pay(9, &number.to_string())).await;
        assert_eq!(replay["result"], replayed);
        assert_eq!(
            replay["answer"],
            if replayed.is_null() { "result_unavailable" } else { "replay" }
        );

        let grant = client.begin(pay(10 + number, &format!("failing {number}"))).await;
        settler
            .settle(
                &grant,
                10 + number,
                with(json!({"state": "failed", "error": format!("no {CARD}")}), more),
            )
            .await;
    }
    let stored = client.stored().await;
    assert!(
        !stored.contains("4242-")
            && stored.contains("no [secret]")
            && stored.contains("error is not stored"),
        "{stored}"
    );
}

#[tokio::test]
async fn the_operator_sees_payloads_only_if_the_server_has_the_key() {
    let keyless = Client::start().await;
    let keyed = keyless.beside(Options::new().encryption_key(KEY)).await;
    let grant = keyed.begin(pay(1, "private-order")).await;
    keyed.settle(&grant, 1, json!({"state": "done", "result": "private result"})).await;
    assert_eq!(keyed.begin(pay(2, "private-order")).await["result"], "private result");
    let (status, problem) = keyless.post("/v1/calls", refund(3)).await;
    assert_eq!((status, &problem["code"]), (403, &json!("encrypted")));

    let token = keyless.server.token("acme", Role::Operator).await;
    for (server, is_shown) in [(keyed, true), (keyless, false)] {
        let (status, page) = Client { token: token.clone(), ..server }.get("/v1/records").await;
        let page = page.to_string();
        assert_eq!(
            (status, page.contains("private"), page.contains("[encrypted]")),
            (200, is_shown, !is_shown),
            "{page}"
        );
    }
}

#[tokio::test]
async fn a_restored_ledger_tells_a_client_why_it_must_try_again() {
    let client = Client::start().await;
    client.ledger.mark_restored(None).await.unwrap();
    let (status, problem) = client.post("/v1/calls", refund(1)).await;
    assert_eq!((status, &problem["code"]), (503, &json!("restored")));
}
