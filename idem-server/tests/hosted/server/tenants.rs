//! Every route, as everyone who should be turned away.

use idem_core::store::wire::FORMAT;
use idem_server::{Config, Role};
use reqwest::Method;
use serde_json::json;

use super::*;

/// In the tool's name and the business key of the record that nobody else may see.
const PRIVATE: &str = "acme_private";

const FOR_OPERATORS: [&str; 7] = [
    "/v1/records",
    "/v1/records/{key}",
    "/v1/records/{key}/resolve",
    "/v1/records/{key}/approve",
    "/v1/records/{key}/deny",
    "/v1/records/{key}/reopen",
    "/v1/history",
];

const RECORD_PAGE: &str = "/ui/records/{key}";
const PAGES: [&str; 4] = ["/", "/ui/search?text=acme", "/ui/conversation?id=chat", RECORD_PAGE];

struct Walk {
    hosted: Hosted,
    key: KeyId,
    /// What acme's own ledger sends to read the record.
    read: Value,
    before: (Option<Arc<Record>>, Vec<Entry>),
}

impl Walk {
    async fn start() -> Self {
        let store = Arc::new(Watched::default());
        let hosted = Hosted::on(Arc::clone(&store), Config::default()).await;
        let acme = hosted.ledger("acme");
        let step = acme.turn("chat", "turn").unwrap().step();
        let key = step.scope(lose(&acme, PRIVATE, PRIVATE)).await;
        let before = (acme.record(key).await.unwrap(), acme.history(key).await.unwrap());
        let read = store.commands.lock().pop().unwrap();
        Self { hosted, key, read, before }
    }

    async fn assert_unchanged(&self) {
        let acme = self.hosted.ledger("acme");
        let after = (acme.record(self.key).await.unwrap(), acme.history(self.key).await.unwrap());
        assert_eq!(after, self.before);
    }

    /// The routes of the OpenAPI document, but for the health check.
    async fn routes(&self) -> Vec<(Method, String)> {
        let token = self.hosted.token("acme", Role::Agent).await;
        let document = accepted(get(&self.hosted, &token, "/v1/openapi.json")).await;
        let mut routes = Vec::new();
        for (path, methods) in document["paths"].as_object().unwrap() {
            for method in methods.as_object().unwrap().keys().filter(|_| path != "/health") {
                routes.push((method.to_uppercase().parse().unwrap(), path.clone()));
            }
        }
        assert!(routes.len() >= 17, "{routes:?}");
        // It would settle the record ahead of `resolve`.
        routes.sort_by_key(|(_, path)| path == "/v1/confirm");
        routes
    }

    /// A well-formed request that aims at acme's record, and claims to be from `namespace`.
    fn request(&self, method: &Method, route: &str, namespace: &str) -> RequestBuilder {
        let claim = "7d444840-9dc0-41d1-b245-5ffdce74fad2";
        let mut read = self.read.clone();
        read["namespace"] = namespace.into();
        let query = |key| {
            let query = json!({ "namespace": namespace, "all_namespaces": true, "key": key });
            json!({ "format": FORMAT, "query": query })
        };
        let body = match route {
            _ if method == Method::GET => None,
            "/v1/calls" => Some(json!({
                "claim": claim, "tool": "other", "arguments": {}, "conversation": "chat", "turn": "turn",
            })),
            "/v1/calls/{key}/renew" => Some(json!({ "claim": claim })),
            "/v1/calls/{key}/settle" => Some(json!({ "claim": claim, "state": "done" })),
            "/v1/receipts" => Some(json!({ "outcomes": [{ "key": self.key, "state": "done" }] })),
            "/v1/records/{key}/resolve" => {
                Some(json!({ "state": "done", "runs": 1, "reason": "seen" }))
            }
            "/v1/records/{key}/approve" | "/v1/records/{key}/deny" => {
                Some(json!({ "request": 1, "reason": "seen" }))
            }
            "/v1/records/{key}/reopen" => Some(json!({ "reason": "seen" })),
            "/v1/confirm" => {
                let sent = self.before.0.as_ref().unwrap().provider_key();
                Some(json!({ "provider_key": sent, "state": "done" }))
            }
            "/v1/store/commands" => {
                Some(json!({ "format": FORMAT, "expires_at": i64::MAX, "commands": [read] }))
            }
            "/v1/store/records" | "/v1/store/history" => Some(query(self.key)),
            "/v1/store/counts" => {
                let query = json!({
                    "namespace": namespace, "all_namespaces": true,
                    "grain": "day", "since": 0, "bucket": { "secs": 86_400, "nanos": 0 },
                });
                Some(json!({ "format": FORMAT, "query": query }))
            }
            _ => panic!("add a body for {route} here"),
        };
        let path = route.replace("/v1/recap", "/v1/recap?conversation=chat&turn=turn");
        let request = self.bare(method, &path);
        body.iter().fold(request, |request, body| request.json(body))
    }

    fn bare(&self, method: &Method, route: &str) -> RequestBuilder {
        let path = route.replace("{key}", &self.key.to_string());
        client().request(method.clone(), format!("{}{path}", self.hosted.url))
    }

    async fn revoked_token(&self) -> String {
        let (token, grant) = self.hosted.tokens.create("acme", Role::Operator, None).await.unwrap();
        self.hosted.tokens.revoke(&grant.id).await.unwrap().unwrap();
        token
    }
}

async fn text(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn without_a_valid_token_there_is_only_the_health_check() {
    let walk = Walk::start().await;
    let made_up = format!("idem_61636d65_{}", "0".repeat(64));
    let tokens = [None, Some(walk.revoked_token().await), Some(made_up)];
    for (method, route) in walk.routes().await {
        for token in &tokens {
            let request = walk.request(&method, &route, "acme");
            let request = token.iter().fold(request, RequestBuilder::bearer_auth);
            assert_eq!(refused(request).await, "401 unauthorized", "{route}");
        }
    }
    assert_eq!(accepted(walk.bare(&Method::GET, "/health")).await["status"], "ok");
    walk.assert_unchanged().await;
}

#[tokio::test]
async fn an_agent_neither_searches_nor_resolves() {
    let walk = Walk::start().await;
    let agent = walk.hosted.token("acme", Role::Agent).await;
    for (method, route) in walk.routes().await {
        let request = walk.request(&method, &route, "acme").bearer_auth(&agent);
        if FOR_OPERATORS.contains(&route.as_str()) {
            assert_eq!(refused(request).await, "403 forbidden", "{route}");
        } else if route.starts_with("/v1/store/") && route != "/v1/store/commands" {
            assert!(accepted(request).await.to_string().contains("denied"), "{route}");
        }
    }
    walk.assert_unchanged().await;
}

#[tokio::test]
async fn another_tenants_operator_sees_nothing_and_changes_nothing() {
    let walk = Walk::start().await;
    let owner = walk.hosted.token("acme", Role::Operator).await;
    let stranger = walk.hosted.token("globex", Role::Operator).await;
    let routes = walk.routes().await;
    for (method, route) in &routes {
        for claimed in ["acme", "globex"] {
            let request = walk.request(method, route, claimed).bearer_auth(&stranger);
            let (status, body) = text(request).await;
            assert!(!matches!(status, 400 | 401 | 500), "{route} was not reached: {body}");
            assert!(!body.contains(PRIVATE), "{route} shows {body}");
        }
    }
    walk.assert_unchanged().await;

    // The same requests do reach the record for its owner.
    for (method, route) in &routes {
        let shows_no_record = matches!(route.as_str(), "/v1/openapi.json" | "/v1/receipts");
        if !route.starts_with("/v1/calls") && !shows_no_record {
            let (_, body) = text(walk.request(method, route, "acme").bearer_auth(&owner)).await;
            assert!(body.contains(PRIVATE), "{route} shows {body}");
        }
    }
}

/// The value of a page's hidden field, if it has one.
fn field<'a>(page: &'a str, name: &str) -> &'a str {
    let rest = page.split(&format!(r#"name="{name}" value=""#)).nth(1);
    rest.and_then(|rest| rest.split('"').next()).unwrap_or_default()
}

fn cookie(response: &Response) -> String {
    let set = response.headers().get("set-cookie").map(|value| value.to_str().unwrap());
    set.and_then(|set| set.split(';').next()).unwrap_or_default().to_owned()
}

impl Walk {
    fn form(&self, route: &str, cookie: &str, fields: String) -> RequestBuilder {
        let request = self.bare(&Method::POST, route).header("origin", &self.hosted.url);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        request.header("cookie", cookie).body(fields)
    }

    /// The session's cookie, which is empty if the token is refused.
    async fn sign_in(&self, token: &str) -> String {
        let page = self.bare(&Method::GET, "/ui/sign-in").send().await.unwrap();
        let (nonce, page) = (cookie(&page), page.text().await.unwrap());
        let fields = format!("proof={}&token={token}", field(&page, "proof"));
        cookie(&self.form("/ui/sign-in", &nonce, fields).send().await.unwrap())
    }

    async fn page(&self, route: &str, cookie: &str) -> String {
        text(self.bare(&Method::GET, route).header("cookie", cookie)).await.1
    }

    async fn resolve_on_page(&self, cookie: &str, seen: &str) {
        let home = self.page("/", cookie).await;
        let fields = format!("proof={}&seen={seen}&state=done&reason=seen", field(&home, "proof"));
        self.form(RECORD_PAGE, cookie, fields).send().await.unwrap();
    }
}

#[tokio::test]
async fn only_its_own_operator_sees_or_resolves_a_record_on_the_page() {
    let walk = Walk::start().await;
    let owner = walk.sign_in(&walk.hosted.token("acme", Role::Operator).await).await;
    let record = walk.page(RECORD_PAGE, &owner).await;
    let others = [
        String::new(),
        walk.revoked_token().await,
        walk.hosted.token("acme", Role::Agent).await,
        walk.hosted.token("globex", Role::Operator).await,
    ];
    for token in others {
        let other = walk.sign_in(&token).await;
        for route in PAGES {
            assert!(walk.page(route, &owner).await.contains(PRIVATE), "{route}");
            assert!(!walk.page(route, &other).await.contains(PRIVATE), "{route}");
        }
        walk.resolve_on_page(&other, field(&record, "seen")).await;
    }
    walk.assert_unchanged().await;

    walk.resolve_on_page(&owner, field(&record, "seen")).await;
    let resolved = walk.hosted.ledger("acme").record(walk.key).await.unwrap().unwrap();
    assert_eq!(resolved.state(), idem_core::State::Done);
}

#[tokio::test]
async fn a_verdict_from_a_caller_that_was_never_asked_settles_nothing() {
    let walk = Walk::start().await;
    let agent = walk.hosted.token("acme", Role::Agent).await;
    let mut verdict = walk.read.clone();
    verdict["op"] = json!({ "answer": {
        "key": walk.key, "token": "7d444840-9dc0-41d1-b245-5ffdce74fad2",
        "finding": { "happened": 7 },
    } });
    let batch = json!({ "format": FORMAT, "expires_at": i64::MAX, "commands": [verdict] });
    accepted(post(&walk.hosted, &agent, "/v1/store/commands").json(&batch)).await;
    walk.assert_unchanged().await;
}
