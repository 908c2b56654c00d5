//! What all formats share: framing, errors, and the helper over a byte stream.

use std::error::Error;
use std::io;

use futures_util::{FutureExt, StreamExt, stream};
use idem_agent::ToolCall;
use idem_agent::stream::{Format, Reason, assemble};
use serde_json::json;

use crate::wire::{FORMATS, charge, event, read, read_in, reason, whole};

#[test]
fn every_legal_framing_gives_the_same_reply() {
    let calls = [charge("a", 1), charge("b", 2)];
    let noise = "\n\n: keep-alive\n\nretry: 9\nid: 7\n\ndata:\n\nevent: ping\ndata: pong\n\ndata: {\"type\":\"new\"}\n\n";
    for format in FORMATS {
        let body = whole(format, "Grüße 🦀", &calls);
        let multi_line = body.replace("data: {", "data: {\n: aside\ndata:");
        for body in [
            format!("\u{feff}{body}"),
            body.replace("\n\n", noise),
            body.replace("event: ", ": "),
            multi_line.replace('\n', "\r\n"),
            multi_line.replace('\n', "\r"),
            multi_line,
        ] {
            let reply = read(format, &body).unwrap();
            assert_eq!((reply.text.as_str(), &reply.calls[..]), ("Grüße 🦀", &calls[..]), "{body}");
        }
    }
}

#[test]
fn a_call_without_arguments_has_an_empty_object() {
    for format in FORMATS {
        let reply = read(format, whole(format, "", &[ToolCall::new("a", "ping", "")])).unwrap();
        assert_eq!(reply.calls, [ToolCall::new("a", "ping", "{}")]);
    }
}

#[test]
fn an_error_in_the_stream_or_in_its_place_gives_the_providers_words() {
    let error = json!({"error": {"message": "Busy\u{1b}"}});
    for format in FORMATS {
        let body = whole(format, "", &[charge("a", 1)]);
        let (before, last) = body.split_at(body.trim_end().rfind("\n\n").unwrap() + 2);
        let events = [
            event(error.clone()),
            event(json!({"type": "error", "message": "Busy\u{1b}"})),
            "event: error\ndata: Busy\u{1b}\n\n".into(),
        ];
        let bodies = [format!("{error}"), format!("\u{feff}\n{error:#}\n\n"), format!("[{error}]")];
        for body in events.map(|error| [before, &error, last].concat()).into_iter().chain(bodies) {
            let incomplete = read(format, &body).unwrap_err();
            assert_eq!(
                (incomplete.reason, incomplete.detail.as_str()),
                (Reason::ProviderError, r"Busy\u001b"),
                "{body}"
            );
        }
    }
}

#[test]
fn a_body_that_is_no_stream_is_malformed() {
    for format in FORMATS {
        for body in
            [r#"{"choices":[],"error":null}"#, "<html>Bad gateway</html>", "data: {oops\n\n"]
        {
            assert_eq!(reason(format, body), Reason::Malformed, "{body}");
        }
    }
}

#[test]
fn bad_utf8_is_never_repaired_into_an_argument() {
    for format in FORMATS {
        let body = whole(format, "", &[charge("a", 1)]);
        let at = body.find('é').unwrap() + 1;
        let mut body = body.into_bytes();
        body[at] = b'e';
        assert_eq!(reason(format, body), Reason::Malformed);
    }
}

#[test]
fn damaged_streams_never_panic_or_release_anything_but_json() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut released = 0;
    for format in FORMATS.repeat(1500) {
        let body = whole(format, "é", &[charge("a", 1), charge("b", 2)]);
        let mut events: Vec<_> = body.split_inclusive("\n\n").collect();
        let other = whole(FORMATS[random.usize(..3)], "", &[charge("c", 3)]);
        let at = random.usize(..events.len());
        events
            .insert(at, random.choice(other.split_inclusive("\n\n").collect::<Vec<_>>()).unwrap());
        events.remove(random.usize(..events.len()));
        let mut bytes = events.concat().into_bytes();
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
        for call in
            read_in(random.usize(1..200), format, bytes).into_iter().flat_map(|reply| reply.calls)
        {
            serde_json::from_str::<serde_json::Value>(&call.arguments).unwrap();
            released += 1;
        }
    }
    assert!(released > 0);
}

#[test]
fn a_transport_error_is_the_source_unless_the_ending_came_first() {
    for format in FORMATS {
        let body = whole(format, "Hello", &[charge("a", 1)]);
        let reset_after = |bytes: &str| {
            let chunks =
                stream::iter([Ok(bytes), Err(io::Error::from(io::ErrorKind::ConnectionReset))]);
            let mut shown = Vec::new();
            let outcome = assemble(format, chunks, |text| shown.push(text.to_owned()))
                .now_or_never()
                .unwrap();
            assert_eq!(shown, ["Hello"]);
            outcome
        };
        let incomplete = reset_after(&body[..body.len() - 1]).unwrap_err();
        assert_eq!((incomplete.reason, incomplete.text.as_str()), (Reason::Dropped, "Hello"));
        let source: &io::Error = incomplete.source().unwrap().downcast_ref().unwrap();
        assert_eq!(source.kind(), io::ErrorKind::ConnectionReset);
        assert_eq!(reset_after(&body).unwrap().calls, [charge("a", 1)]);
    }
}

#[tokio::test]
async fn a_connection_left_open_after_the_ending_is_not_waited_for() {
    let body = whole(Format::OpenAiChat, "", &[charge("a", 1)]) + "data: [DONE]\n\ndata: {oops\n\n";
    let chunks = stream::iter([Ok::<_, io::Error>(body)]).chain(stream::pending());
    let spawned =
        tokio::spawn(async { assemble(Format::OpenAiChat, chunks, |_| {}).boxed().now_or_never() });
    assert_eq!(spawned.await.unwrap().unwrap().unwrap().calls, [charge("a", 1)]);
}

#[test]
fn unfinished_arguments_in_the_last_call_are_the_models_own_where_a_call_has_an_end() {
    let calls = [charge("a", 1), ToolCall::new("b", "charge", r#"{"cents":40"#)];
    for format in [Format::OpenAiResponses, Format::Anthropic] {
        let reply = read(format, whole(format, "", &calls)).unwrap();
        assert_eq!((&reply.calls[..], &reply.malformed[0].call), (&calls[..1], &calls[1]));
    }
}
