//! `--upstream`, against a server on loopback whose every reply the test writes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::*;

struct Remote {
    listener: TcpListener,
    url: String,
}

struct Exchange {
    stream: TcpStream,
    verb: String,
    headers: HashMap<String, String>,
    body: Value,
}

impl Remote {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}/mcp?token=hunter2", listener.local_addr().unwrap());
        Self { listener, url }
    }

    fn proxy(&self, folder: &Folder) -> (Program, Peer) {
        let header = "Authorization: Bearer hunter2";
        folder.spawn(&mut folder.idem(&["mcp", "--upstream", &self.url, "--header", header]))
    }

    fn listed(&self, folder: &Folder) -> (Program, Peer) {
        let (program, mut client) = self.proxy(folder);
        client.say(request(0, "tools/list", json!({})));
        self.accept().answer("", tools());
        client.hear();
        (program, client)
    }

    fn accept(&self) -> Exchange {
        let (stream, _) = eventually(|| self.listener.accept().ok());
        stream.set_nonblocking(false).unwrap();
        let mut reader = BufReader::new(&stream);
        let mut head =
            (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let verb = head.next().unwrap().split(' ').next().unwrap().to_owned();
        let headers: HashMap<_, _> = head
            .map(|line| line.split_once(": ").map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap())
            .collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
        reader.read_exact(&mut body).unwrap();
        Exchange { stream, verb, headers, body: serde_json::from_slice(&body).unwrap_or_default() }
    }
}

impl Exchange {
    fn respond(mut self, head: &str, body: &str) {
        write!(self.stream, "HTTP/1.1 {head}\r\nconnection: close\r\n\r\n{body}").unwrap();
    }

    fn answer(self, headers: &str, result: Value) {
        let body = format!("{:#}", reply(&self.body, result));
        self.respond(&format!("200 OK\r\ncontent-type: application/json{headers}"), &body);
    }

    fn stream(self, events: &str) {
        self.respond("200 OK\r\ncontent-type: text/event-stream", events);
    }
}

#[test]
fn a_session_is_opened_listened_to_resumed_and_deleted() {
    let (folder, remote) = (Folder::new(), Remote::new());
    let (mut program, mut client) = remote.proxy(&folder);
    client.say(request(1, "initialize", json!({})));
    remote.accept().answer("\r\nmcp-session-id: s1", json!({ "protocolVersion": "2025-06-18" }));
    assert_eq!(client.hear()["id"], 1);
    client.say(notification("initialized", json!({})));
    remote.accept().respond("202 Accepted", "");
    let (listening, news) = (remote.accept(), notification("message", json!({})));
    assert_eq!(listening.verb, "GET");
    listening.stream(&format!("retry: 3600000\n\ndata: {news}\n\n"));
    assert_eq!(client.hear(), news);

    client.say(charge(2));
    remote.accept().answer("", tools());
    let call = remote.accept();
    assert_eq!(call.headers["authorization"], "Bearer hunter2");
    assert_eq!(call.headers["mcp-session-id"], "s1");
    assert_eq!(call.headers["mcp-protocol-version"], "2025-06-18");
    let result = reply(&call.body, text("ch_1"));
    call.stream(&format!("retry: 1\nid: e1\ndata:\n\nid: e2\ndata: {news}\n\n"));
    assert_eq!(client.hear(), news);
    let resumed = remote.accept();
    assert_eq!((&*resumed.verb, &*resumed.headers["last-event-id"]), ("GET", "e2"));
    resumed.stream(&format!("data: {result}\n\n"));
    assert_eq!(client.hear(), reply(&charge(2), text("ch_1")));

    client.hang_up();
    let last = remote.accept();
    assert_eq!((&*last.verb, &*last.headers["mcp-session-id"]), ("DELETE", "s1"));
    last.respond("200 OK", "");
    assert_eq!(program.exit_code(), Some(0));
}

#[test]
fn a_stateless_request_is_mirrored_in_its_headers() {
    let (folder, remote) = (Folder::new(), Remote::new());
    let (_program, mut client) = remote.listed(&folder);
    let mut call = charge(1);
    call["params"]["_meta"] = stateless_meta();
    client.say(call);
    let heard = remote.accept();
    let names = ["mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-cents"];
    assert_eq!(
        names.map(|name| &*heard.headers[name]),
        ["2026-07-28", "tools/call", "charge", "4000"]
    );
    client.say(request(2, "prompts/get", json!({ "name": "a\nb", "_meta": stateless_meta() })));
    assert_eq!(remote.accept().headers["mcp-name"], "=?base64?YQpi?=");
}

#[test]
fn only_a_write_that_was_turned_away_is_not_applied() {
    for (head, state) in [
        ("401 Unauthorized", "not_applied"),
        ("408 Request Timeout", "unknown"),
        ("502 Bad Gateway", "unknown"),
        ("307 Temporary Redirect\r\nlocation: /elsewhere", "unknown"),
        ("200 OK\r\ncontent-type: text/event-stream", "unknown"),
    ] {
        let (folder, remote) = (Folder::new(), Remote::new());
        let (_program, mut client) = remote.listed(&folder);
        client.say(charge(1));
        remote.accept().respond(head, "bad token hunter2");
        let failure = client.hear();
        assert_failure(&failure, 1);
        assert!(!failure.to_string().contains("hunter2"));
        assert_eq!(folder.states(), [state], "{head}");
        assert!(remote.listener.accept().is_err(), "{head} was sent again");
    }
}

#[test]
fn a_refused_connection_is_not_applied_and_no_credential_is_shown() {
    let (folder, remote) = (Folder::new(), Remote::new());
    let (program, mut client) = remote.listed(&folder);
    drop(remote);
    client.say(charge(1));
    let failure = client.hear();
    assert_failure(&failure, 1);
    assert_eq!(folder.states(), ["not_applied"]);

    let mut shown = failure.to_string() + &program.log();
    for args in [
        &["audit"][..],
        &["mcp", "--upstream", "hunter2"],
        &["mcp", "--upstream", "http://127.0.0.1/", "--header", "Bearer hunter2"],
    ] {
        let ran = folder.idem(args).output().unwrap();
        shown += &String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
    }
    assert!(shown.contains("Name: value") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_calls_trace_context_reaches_the_server_in_its_meta_and_its_headers() {
    let (folder, remote) = (Folder::new(), Remote::new());
    let (_program, mut client) = remote.proxy(&folder);
    let parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let mut call = charge(1);
    call["params"]["_meta"] = json!({ "traceparent": parent, "tracestate": "shop=7" });
    client.say(&call);
    // The proxy's own request for the tools is a part of that trace too.
    for result in [tools(), text("ch_1")] {
        let heard = remote.accept();
        assert_eq!(heard.body["params"]["_meta"], call["params"]["_meta"]);
        assert_eq!(
            (&*heard.headers["traceparent"], &*heard.headers["tracestate"]),
            (parent, "shop=7")
        );
        heard.answer("", result);
    }
}
