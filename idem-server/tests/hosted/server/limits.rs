use std::num::NonZeroU32;
use std::time::Duration;

use idem_server::{Config, Limits, Role};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

async fn limited(set: impl FnOnce(&mut Limits)) -> (Hosted, String) {
    let mut config = Config::default();
    set(&mut config.limits);
    let hosted = Hosted::on(MemoryStore::new(), config).await;
    let token = hosted.token("acme", Role::Operator).await;
    (hosted, token)
}

/// Sends the start of a request, and reads until the server hangs up.
async fn stall(hosted: &Hosted, start: &str) -> String {
    let (mut stream, mut reply) =
        (TcpStream::connect(hosted.address).await.unwrap(), String::new());
    stream.write_all(start.as_bytes()).await.unwrap();
    let read = tokio::time::timeout(Duration::from_secs(25), stream.read_to_string(&mut reply));
    read.await.expect("the server kept waiting").unwrap();
    reply
}

async fn send(hosted: &Hosted, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(hosted.address).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

/// Reads to the end of a JSON body.
async fn first_reply(stream: &mut TcpStream) -> String {
    let mut reply = Vec::new();
    while !reply.ends_with(b"}") {
        let read = tokio::time::timeout(Duration::from_secs(25), stream.read_buf(&mut reply));
        assert_ne!(read.await.expect("the server kept waiting").unwrap(), 0);
    }
    String::from_utf8(reply).unwrap()
}

fn head(token: &str, framing: &str) -> String {
    format!(
        "POST /v1/calls HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\n{framing}\r\n\r\n"
    )
}

fn begin(claim: u8) -> Value {
    let claim = format!("7d444840-9dc0-41d1-b245-5ffdce74fa{claim:02x}");
    json!({ "claim": claim, "tool": "refund", "arguments": {}, "business_key": "order-1" })
}

#[tokio::test]
async fn a_large_body_is_refused_before_it_has_all_been_sent() {
    let (hosted, token) = limited(|limits| limits.body_bytes = 16).await;
    let announced = head(&token, "content-length: 17");
    let chunked = head(&token, "transfer-encoding: chunked") + "11\r\n01234567890123456\r\n";
    for start in [announced, chunked] {
        let reply = first_reply(&mut send(&hosted, &start).await).await;
        assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("too_large"), "{reply}");
    }
}

#[tokio::test]
async fn deep_nesting_is_refused_but_brackets_in_a_string_are_not() {
    let (hosted, token) = limited(|_| ()).await;
    let deep = post(&hosted, &token, "/v1/calls").body("[".repeat(121));
    assert_eq!(refused(deep).await, "413 too_deep");
    let mut call = begin(1);
    call["arguments"]["memo"] = format!("\"{}", "[".repeat(500)).into();
    accepted(post(&hosted, &token, "/v1/calls").json(&call)).await;
}

#[tokio::test]
async fn slow_headers_and_slow_bodies_lose_their_connection() {
    let (hosted, _) = limited(|limits| limits.header_time = Duration::from_millis(50)).await;
    assert_eq!(stall(&hosted, "").await, "");
    assert_eq!(stall(&hosted, "GET /health HTTP/1.1\r\nhost").await, "");
    let (hosted, token) = limited(|limits| limits.body_time = Duration::from_millis(50)).await;
    let reply = stall(&hosted, &(head(&token, "content-length: 2") + "{")).await;
    assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
}

#[tokio::test]
async fn a_token_over_its_rate_does_not_slow_another() {
    let (hosted, token) = limited(|limits| limits.rate = NonZeroU32::MIN).await;
    for sent in 0.. {
        let response = get(&hosted, &token, "/v1/records").send().await.unwrap();
        if response.status() != 200 {
            assert!(sent > 0);
            assert_eq!(problem(response).await, "429 rate_limited");
            break;
        }
        assert!(sent < 100, "the rate is not limited");
    }
    accepted(get(&hosted, &hosted.token("acme", Role::Operator).await, "/v1/records")).await;
}

#[tokio::test]
async fn a_request_that_would_wait_is_refused_when_the_slots_are_taken() {
    let (hosted, token) = limited(|limits| limits.waiting = 1).await;
    let send = |claim| post(&hosted, &token, "/v1/calls").json(&begin(claim));
    accepted(send(1)).await;
    let first_answer = tokio::select! {
        answer = refused(send(2)) => answer,
        answer = refused(send(3)) => answer,
    };
    assert_eq!(first_answer, "429 too_many_waiting");
}

#[tokio::test]
async fn every_refusal_is_a_problem() {
    let (hosted, token) = limited(|_| ()).await;
    assert_eq!(refused(get(&hosted, &token, "/v2/calls")).await, "404 not_found");
    let wrong_method = post(&hosted, &token, "/v1/records").send().await.unwrap();
    assert!(wrong_method.headers().contains_key("allow"));
    assert_eq!(problem(wrong_method).await, "405 method_not_allowed");
    for tail in ["/xyz", "?limit=many", "?state=lost", "?since=today", "?namespace=globex"] {
        let request = get(&hosted, &token, &format!("/v1/records{tail}"));
        assert_eq!(refused(request).await, "400 invalid", "{tail}");
    }
    assert_eq!(refused(post(&hosted, &token, "/v1/calls").body("{")).await, "400 invalid");
}

#[tokio::test]
async fn a_tenant_with_many_large_requests_is_refused_and_no_other_request_notices() {
    let (hosted, token) = limited(|_| ()).await;
    let (other, padding) = (hosted.token("quiet", Role::Agent).await, " ".repeat(8 << 20));
    let whole =
        |token, body: String| head(token, &format!("content-length: {}", body.len())) + &body;
    // One is being read, and eight wait behind it. The rest are refused, in whatever order they arrive.
    let (mut stalled, start) =
        (tokio::task::JoinSet::new(), head(&token, "content-length: 16000000"));
    for _ in 0..12 {
        let mut stream = send(&hosted, &start).await;
        stalled.spawn(async move { first_reply(&mut stream).await });
    }
    for _ in 0..3 {
        let reply = stalled.join_next().await.unwrap().unwrap();
        assert!(
            reply.starts_with("HTTP/1.1 429")
                && reply.contains("over_share")
                && reply.contains("retry-after"),
            "{reply}"
        );
    }

    let cases = [
        (whole(&token, begin(1).to_string() + &padding), "429"),
        (whole(&token, begin(2).to_string()), "200"),
        (whole(&other, begin(3).to_string() + &padding), "200"),
    ];
    for (request, status) in cases {
        let reply = first_reply(&mut send(&hosted, &request).await).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
    }
    assert!(stalled.try_join_next().is_none());
}

#[tokio::test]
async fn a_tenant_that_does_not_read_its_large_replies_gets_no_more_of_them() {
    let (hosted, token) = limited(|_| ()).await;
    let key = idem_core::Key::business("refund", "order-1").unwrap();
    hosted
        .ledger("acme")
        .call(key)
        .run(async || Ok::<_, idem_core::Error>("x".repeat(15 << 20)))
        .await
        .unwrap();
    let body = begin(1).to_string();
    let request = head(&token, &format!("content-length: {}", body.len())) + &body;
    let (mut unread, mut statuses) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        let (mut stream, mut start) = (send(&hosted, &request).await, [0; 12]);
        stream.read_exact(&mut start).await.unwrap();
        statuses.push(String::from_utf8_lossy(&start[9..]).into_owned());
        unread.push(stream);
    }
    assert_eq!(statuses, ["200", "200", "200", "200", "503"]);
}
