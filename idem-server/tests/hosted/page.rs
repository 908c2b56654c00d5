//! The operator's page, as a browser would ask for it.

mod decisions;
mod effects;
mod outage;

use std::time::Duration;

use idem_core::store::{Clock, MemoryStore};
use idem_core::testing::TestClock;
use idem_core::{Error, Key, KeyId, Ledger, State, Timestamp};
use idem_server::{Config, Role};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::json;

use crate::support::{Hosted, client};

/// A browser with one cookie.
struct Visitor {
    client: Client,
    url: String,
    cookie: String,
}

struct Seen {
    status: StatusCode,
    headers: reqwest::header::HeaderMap,
    html: String,
}

impl Seen {
    async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status(), response.headers().clone());
        Self { status, headers, html: response.text().await.unwrap() }
    }

    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn cookie(&self) -> String {
        self.header("set-cookie").split(';').next().unwrap().to_owned()
    }

    /// The rest of the first quoted value that starts after `opening`.
    fn after(&self, opening: &str) -> &str {
        self.html.split_once(opening).expect(&self.html).1.split('"').next().unwrap()
    }

    fn field(&self, name: &str) -> &str {
        self.after(&format!(r#"name="{name}" value=""#))
    }

    /// The form on this record's page, filled in.
    fn decision<'a>(&'a self, outcome: &'a str) -> Vec<(&'a str, &'a str)> {
        let (proof, seen) = (self.field("proof"), self.field("seen"));
        vec![("proof", proof), ("seen", seen), ("state", outcome), ("reason", "asked the bank")]
    }
}

impl Visitor {
    /// One who has been given the sign-in form.
    async fn arriving(url: &str) -> (Self, Seen) {
        let client = client();
        let form = Seen::of(client.get(format!("{url}/ui/sign-in"))).await;
        (Self { client, url: url.to_owned(), cookie: form.cookie() }, form)
    }

    async fn signed_in(url: &str, token: &str) -> Self {
        let (visitor, form) = Self::arriving(url).await;
        let fields = [("proof", form.field("proof")), ("token", token)];
        let answer = Seen::of(visitor.post("/ui/sign-in", &fields)).await;
        assert_eq!(answer.status, StatusCode::SEE_OTHER, "{}", answer.html);
        Self { cookie: answer.cookie(), ..visitor }
    }

    async fn get(&self, path: &str) -> Seen {
        let request = self.client.get(format!("{}/{}", self.url, path.trim_start_matches('/')));
        Seen::of(request.header("cookie", &self.cookie)).await
    }

    fn post(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request =
            self.client.post(format!("{}/{}", self.url, path.trim_start_matches('/'))).body(body);
        request
            .header("cookie", &self.cookie)
            .header("content-type", "application/x-www-form-urlencoded")
    }
}

/// A server with an operator of `acme` signed in.
async fn on_call() -> (Hosted, Ledger, Visitor) {
    let hosted = Hosted::start().await;
    let visitor =
        Visitor::signed_in(&hosted.url, &hosted.token("acme", Role::Operator).await).await;
    let ledger = hosted.ledger("acme");
    (hosted, ledger, visitor)
}

/// Charges an order, again if it is in doubt, and loses the reply.
async fn lose_reply(ledger: &Ledger, order: &str) -> (KeyId, String) {
    let key = Key::business("charge", order).unwrap();
    let id = ledger.key_id(&key).unwrap();
    let call = ledger.call(key).safe_to_repeat();
    call.run(async || Err::<(), _>("timed out".to_owned())).await.unwrap_err();
    (id, format!("ui/records/{id}"))
}

async fn state(ledger: &Ledger, key: KeyId) -> State {
    ledger.record(key).await.unwrap().unwrap().state()
}

#[tokio::test]
async fn stored_text_stays_text_on_every_page() {
    let (_hosted, ledger, visitor) = on_call().await;
    let text = "\"'><img src=x>&\u{202e}\u{1b}";
    let arguments = json!({ "a": text, "long": "x".repeat(1 << 20) });
    let key = Key::business(text, text).unwrap().with_args(&arguments).unwrap();
    let record = format!("/ui/records/{}", ledger.key_id(&key).unwrap());
    let step = ledger.turn(text, text).unwrap().step();
    let lost = idem_core::run(key, async || Err::<(), _>(text.to_owned()));
    step.call(text, lost).await.unwrap_err();
    for _ in 0..2 {
        let replayed = ledger.call(Key::business(text, "other").unwrap());
        replayed.run(async || Ok::<_, Error>(text.to_owned())).await.unwrap();
    }
    ledger.flush().await;

    let id = visitor.get(&record).await.after("ui/effects?of=").to_owned();
    let paths = ["conversation?id", "effects?of", "search?tool", "search?text", "outage?tool"];
    let paths = [&paths.map(|path| format!("/ui/{path}={id}"))[..], &[record]].concat();
    assert!(visitor.get("/").await.html.contains("<rect"));
    for path in paths.iter().map(String::as_str).chain(["/"]) {
        let page = visitor.get(path).await;
        assert_eq!(page.status, StatusCode::OK, "{path}");
        assert!(page.html.contains(r"img src=x&#62;&#38;\u202e\u001b"), "{}", page.html);
        for raw in ["<img", "\"'>", "\u{202e}", "\u{1b}"] {
            assert!(!page.html.contains(raw), "{path} has {raw:?}");
        }
        assert!(page.html.len() < 32 << 10, "{path} is not bounded");
        assert!(page.header("content-security-policy").starts_with("default-src 'none'"));
        assert!(page.header("content-security-policy").contains("frame-ancestors 'none'"));
        assert_eq!(page.header("cache-control"), "no-store");
        assert_eq!(page.header("referrer-policy"), "no-referrer");
    }
}

#[tokio::test]
async fn a_form_from_another_site_or_session_changes_nothing() {
    let (hosted, ledger, visitor) = on_call().await;
    let (key, path) = lose_reply(&ledger, "order-1").await;
    let token = hosted.token("acme", Role::Operator).await;
    let other_session = Visitor::signed_in(&hosted.url, &token).await;
    let (newcomer, sign_in) = Visitor::arriving(&hosted.url).await;
    let page = visitor.get(&path).await;
    let forms = [
        (&newcomer, "/ui/sign-in", vec![("proof", sign_in.field("proof")), ("token", &token)]),
        (&visitor, &path, page.decision("done")),
        (&visitor, "/ui/sign-out", vec![("proof", page.field("proof"))]),
    ];
    for (sender, path, fields) in &forms {
        for forged in [
            sender.post(path, fields).header("sec-fetch-site", "cross-site"),
            sender.post(path, fields).header("sec-fetch-site", "same-site"),
            sender.post(path, fields).header("origin", "https://other.example"),
            sender.post(path, &fields[1..]).header("origin", "null"),
            other_session.post(path, fields),
        ] {
            let answer = Seen::of(forged).await;
            assert_eq!((answer.status, answer.cookie()), (StatusCode::FORBIDDEN, String::new()));
        }
    }
    assert_eq!(state(&ledger, key).await, State::Unknown);

    for (sender, path, fields) in &forms {
        let own = sender.post(path, fields).header("origin", "null");
        assert_eq!(Seen::of(own).await.status, StatusCode::SEE_OTHER, "{path}");
    }
    assert_eq!(state(&ledger, key).await, State::Done);
}

#[tokio::test]
async fn an_agents_token_opens_nothing() {
    let hosted = Hosted::start().await;
    let token = hosted.token("acme", Role::Agent).await;
    let (mut visitor, form) = Visitor::arriving(&hosted.url).await;
    let fields = [("proof", form.field("proof")), ("token", &token)];
    let answer = Seen::of(visitor.post("/ui/sign-in", &fields)).await;
    assert_eq!((answer.status, answer.cookie()), (StatusCode::FORBIDDEN, String::new()));
    assert!(answer.html.contains("token was refused") && !answer.html.contains(&token));

    visitor.cookie = format!("idem_session=0.{token}");
    assert_eq!(visitor.get("/").await.header("location"), "./ui/sign-in?");
}

#[tokio::test]
async fn revoking_a_token_ends_its_session() {
    let (hosted, ledger, _) = on_call().await;
    let (key, path) = lose_reply(&ledger, "order-1").await;
    let (token, grant) = hosted.tokens.create("acme", Role::Operator, None).await.unwrap();
    let visitor = Visitor::signed_in(&hosted.url, &token).await;
    let page = visitor.get(&path).await;
    hosted.tokens.revoke(&grant.id).await.unwrap();
    // A server trusts a token for a second after it has checked it.
    tokio::time::sleep(Duration::from_secs(1)).await;

    for path in [
        "/",
        "/ui/search",
        "/ui/conversation?id=c",
        "/ui/effects?of=c",
        "/ui/outage",
        "/ui/approvals",
        &path,
    ] {
        assert!(visitor.get(path).await.header("location").contains("/ui/sign-in?"), "{path}");
    }
    let answer = Seen::of(visitor.post(&path, &page.decision("done"))).await;
    assert!(answer.header("location").starts_with("./../../ui/sign-in"));
    assert_eq!(state(&ledger, key).await, State::Unknown);
}

#[tokio::test]
async fn the_cookie_is_guarded_and_the_api_ignores_it() {
    let (hosted, _, visitor) = on_call().await;
    assert_eq!(visitor.get("/v1/recap?conversation=chat").await.status, StatusCode::UNAUTHORIZED);

    let token = hosted.token("acme", Role::Operator).await;
    let (mut visitor, form) = Visitor::arriving(&hosted.url).await;
    visitor.cookie.insert_str(0, "__Host-");
    for (next, sent_to) in
        [("ui/search?tool=a", "./../ui/search?tool=a"), ("//other.example", "./../")]
    {
        for https in [("x-forwarded-proto", "https"), ("host", "ledger.example")] {
            let fields = [("proof", form.field("proof")), ("token", &token), ("next", next)];
            let post = visitor.post("/ui/sign-in", &fields).header(https.0, https.1);
            let answer = Seen::of(post).await;
            assert!(answer.header("set-cookie").ends_with("; HttpOnly; SameSite=Strict; Secure"));
            assert_eq!(answer.header("location"), sent_to);
        }
    }
}

#[tokio::test]
async fn beneath_a_proxys_prefix_the_cookie_goes_to_no_other_path() {
    let hosted = Hosted::start().await;
    for (prefix, expected) in
        [("/tools/idem/", "; Path=/tools/idem/;"), ("/a; Domain=example", "; Path=/;")]
    {
        let form =
            client().get(format!("{}/ui/sign-in", hosted.url)).header("x-forwarded-prefix", prefix);
        let form = Seen::of(form.header("x-forwarded-proto", "https")).await;
        assert!(form.header("set-cookie").contains(expected), "{}", form.header("set-cookie"));
    }
}

#[tokio::test]
async fn a_double_click_resolves_once_and_succeeds_twice() {
    let (_hosted, ledger, visitor) = on_call().await;
    let (key, path) = lose_reply(&ledger, "order-1").await;
    let page = visitor.get(&path).await;
    let click = async || Seen::of(visitor.post(&path, &page.decision("not_applied"))).await.status;
    assert_eq!(tokio::join!(click(), click()), (StatusCode::SEE_OTHER, StatusCode::SEE_OTHER));

    // Even if a retry has fallen into doubt between the two.
    lose_reply(&ledger, "order-1").await;
    assert_eq!(click().await, StatusCode::SEE_OTHER);
    assert_eq!(state(&ledger, key).await, State::Unknown);
    assert_eq!(visitor.get(&path).await.html.matches("resolved as not applied").count(), 1);
}

#[tokio::test]
async fn another_tenants_call_cannot_be_found_or_resolved() {
    let (hosted, ledger, visitor) = on_call().await;
    let step = ledger.turn("chat", "message").unwrap().step();
    let (key, path) = step.scope(lose_reply(&ledger, "order-1")).await;
    let stranger =
        Visitor::signed_in(&hosted.url, &hosted.token("globex", Role::Operator).await).await;

    let by_key = format!("/ui/search?key={key}");
    for path in [
        "/",
        "/ui/search",
        &by_key,
        "/ui/conversation?id=chat",
        "/ui/effects?of=chat",
        "/ui/outage",
    ] {
        assert!(visitor.get(path).await.html.contains("order-1"), "{path}");
        assert!(!stranger.get(path).await.html.contains("order-1"), "{path}");
    }
    assert_eq!(stranger.get(&path).await.status, StatusCode::NOT_FOUND);
    let (page, home) = (visitor.get(&path).await, stranger.get("/").await);
    let mut fields = page.decision("done");
    fields[0].1 = home.field("proof");
    assert_eq!(Seen::of(stranger.post(&path, &fields)).await.status, StatusCode::NOT_FOUND);
    assert_eq!(state(&ledger, key).await, State::Unknown);
}

#[tokio::test]
async fn a_form_is_refused_once_the_call_has_run_again() {
    let (_hosted, ledger, visitor) = on_call().await;
    let (key, path) = lose_reply(&ledger, "order-1").await;
    let stale = visitor.get(&path).await;
    lose_reply(&ledger, "order-1").await;

    let fresh = Seen::of(visitor.post(&path, &stale.decision("not_applied"))).await;
    assert_eq!(fresh.status, StatusCode::CONFLICT);
    assert!(fresh.html.contains("asked the bank") && !fresh.html.contains(" checked>"));
    assert_eq!(state(&ledger, key).await, State::Unknown);

    for (outcome, status) in [("not_applied", 303), ("done", 409)] {
        assert_eq!(Seen::of(visitor.post(&path, &fresh.decision(outcome))).await.status, status);
        assert_eq!(state(&ledger, key).await, State::NotApplied);
    }
}

#[tokio::test]
async fn a_mistake_in_the_form_is_named_and_resolves_nothing() {
    let (_hosted, ledger, visitor) = on_call().await;
    let (key, path) = lose_reply(&ledger, "order-1").await;
    let page = visitor.get(&path).await;
    for (outcome, result, reason, advice) in [
        ("done", "sent", "asked", "not JSON"),
        ("failed", "1", "asked", "Only a record that is done"),
        ("failed", "", " ", "reason is blank"),
        ("", "", "asked", "Choose done"),
    ] {
        let fields = [&page.decision(outcome)[..3], &[("result", result), ("reason", reason)]];
        let answer = Seen::of(visitor.post(&path, &fields.concat())).await;
        assert_eq!(answer.status, StatusCode::BAD_REQUEST);
        assert!(answer.html.contains(advice), "{}", answer.html);
    }
    assert_eq!(state(&ledger, key).await, State::Unknown);
    Seen::of(visitor.post(&path, &page.decision("failed"))).await;
    assert_eq!(state(&ledger, key).await, State::Failed);
}

#[tokio::test]
async fn search_pages_through_every_match() {
    let (_hosted, ledger, visitor) = on_call().await;
    lose_reply(&ledger, "other").await;
    for number in 0..60 {
        lose_reply(&ledger, &format!("order-{number}")).await;
    }
    let first = visitor.get("/ui/search?text=ORDER&state=unknown").await;
    let older = first.after("ui/search?").replace("&#38;", "&");
    let second = visitor.get(&format!("/ui/search?{older}")).await;
    assert_eq!([first, second].map(|page| page.html.matches("ui/records/").count()), [50, 10]);
    assert!(visitor.get("/").await.html.contains("List all 61"));
}

#[tokio::test]
async fn the_overview_puts_the_oldest_doubt_first_and_charts_the_chosen_period() {
    let clock = TestClock::new();
    let hosted = Hosted::on(MemoryStore::with_clock(clock.clone()), Config::default()).await;
    let ledger = hosted.ledger("acme");
    lose_reply(&ledger, "order-old").await;
    for tool in ["a", "a", "a", "b", "c", "d", "e", "f", "g"].repeat(2) {
        let call = ledger.call(Key::business(tool, "order").unwrap());
        call.run(async || Ok::<_, Error>(())).await.unwrap();
    }
    ledger.flush().await;
    clock.advance(Duration::from_mins(150));
    lose_reply(&ledger, "order-new").await;
    let visitor =
        Visitor::signed_in(&hosted.url, &hosted.token("acme", Role::Operator).await).await;

    let day = visitor.get("/").await.html;
    let places = ["2h 30m", "order-old", "order-new"].map(|text| day.find(text).unwrap());
    assert!(places.is_sorted());
    assert_eq!(day.matches("<rect").count(), 6);
    assert!(day.contains("a: 5 duplicates") && day.contains("2 other tools: 2 duplicates"));
    let surge = Timestamp::from(clock.now().millis() - 150 * 60_000).to_string();
    assert!(
        day.contains(&format!(
            "The most: 11, in the 1h from {} {}:00:00 UTC",
            &surge[..10],
            &surge[11..13]
        )),
        "{day}"
    );
    assert_eq!(day.matches(":00</text>").count(), 5);
    let hour = visitor.get("/?period=1h").await.html;
    assert!(hour.contains("order-old") && hour.contains("No call was stopped"));
}

#[tokio::test]
async fn a_page_that_passes_over_a_damaged_record_says_so_and_shows_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ledger.db");
    let hosted =
        Hosted::on(idem_sqlite::SqliteStore::open(&path).unwrap(), Config::default()).await;
    let visitor =
        Visitor::signed_in(&hosted.url, &hosted.token("acme", Role::Operator).await).await;
    let ledger = hosted.ledger("acme");
    let step = ledger.turn("c1", "t1").unwrap().step();
    let (damaged, _) = step.call("1", lose_reply(&ledger, "order-1")).await;
    step.call("2", lose_reply(&ledger, "order-2")).await;

    let edit = format!("UPDATE records SET checksum = checksum + 1 WHERE key = x'{damaged}'");
    for is_damaged in [false, true] {
        if is_damaged {
            rusqlite::Connection::open(&path).unwrap().execute_batch(&edit).unwrap();
        }
        for page in ["/", "/ui/search", "/ui/conversation?id=c1", "/ui/effects?of=c1"] {
            let html = visitor.get(page).await.html;
            assert!(html.contains("order-2"), "{html}");
            assert_eq!(html.contains("idem verify"), is_damaged, "{html}");
        }
    }
}
