//! The MCP proxy's framing, and its reading of messages.

#[path = "../../../idem-mcp/src/proxy/frame.rs"]
#[allow(dead_code, reason = "the rest of the proxy uses it")]
mod frame;
#[path = "../../../idem-mcp/src/proxy/message.rs"]
#[allow(dead_code, reason = "the rest of the proxy uses it")]
mod message;

use serde_json::Value;

use crate::chunks::{cuts, rng_for};
use frame::{Frame, Framer};
use message::{CALL, Id, Members, Message};

/// The input is what a peer sends. `~` stands for a long run of spaces, which reaches the limits.
pub fn framing(input: &[u8]) {
    let mut bytes = Vec::new();
    for (number, piece) in input.splitn(3, |byte| *byte == b'~').enumerate() {
        bytes.extend(std::iter::repeat_n(b' ', if number > 0 { 5000 } else { 0 }));
        bytes.extend(piece);
    }
    let mut lines: Vec<_> = bytes.split(|byte| *byte == b'\n').collect();
    let mut rng = rng_for(input);
    let limit = rng.choice(&lines).unwrap().len().saturating_sub(rng.usize(..2));

    let frames = cut(limit, &[&bytes]);
    for chunks in cuts(&bytes) {
        assert_eq!(cut(limit, &chunks), frames, "the chunks count");
    }
    lines.retain(|line| line.len() > limit || !line.trim_ascii().is_empty());
    assert_eq!(frames.len(), lines.len(), "lines are lost or made up");
    for (frame, line) in frames.iter().zip(lines) {
        match frame {
            Frame::Line(kept) => {
                assert!(kept == line && line.len() <= limit, "a line changes, or is past the limit")
            }
            Frame::Oversized(outline) => {
                assert!(line.len() > limit && outline.len() <= 4 << 10, "a limit is wrong");
                // With more in it than this, an outline may be cut short.
                if input.len() <= 1 << 10 {
                    check_outline(outline, line);
                }
            }
        }
    }
}

fn cut(limit: usize, chunks: &[&[u8]]) -> Vec<Frame> {
    let mut framer = Framer::new(limit);
    let frames: Vec<_> = chunks.iter().flat_map(|chunk| framer.push(chunk)).collect();
    frames.into_iter().chain(framer.finish()).collect()
}

/// Whoever waits for an oversized message must be told, so its id has to survive.
fn check_outline(outline: &[u8], line: &[u8]) {
    let Ok(whole) = Message::read(line) else { return };
    let is_long = |name| whole.members.raw(name).is_some_and(|value| value.get().len() > 1 << 10);
    if !is_long("id") && !is_long("method") {
        let outline = Message::read(outline).expect("the outline of a message does not parse");
        assert_eq!((outline.asks(), outline.answers()), (whole.asks(), whole.answers()));
    }
}

/// The input is one line from a client.
pub fn message(input: &[u8]) {
    let line = input.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let message = match Message::read_strictly(line) {
        Ok(message) => message,
        Err(refusal) => {
            let answer = message::error(refusal.id.as_ref(), refusal.code, &refusal.reason);
            assert!(
                !answer.contains(&b'\n') && !answer.contains(&b'\r'),
                "a refusal takes two lines"
            );
            return assert_eq!(Message::read(&answer).unwrap().answers(), refusal.id.as_ref());
        }
    };
    assert!(!line.trim_ascii().contains(&b'\r'), "some servers would see two lines");
    check_rewriting(&message);
    if let Some(id) = &message.id {
        check_echo(id);
    }

    let Ok(json) = serde_json::from_slice::<Value>(line) else { return };
    assert_eq!(leniently(&json, "method").and_then(Value::as_str), message.method.as_deref());
    if message.method.as_deref() == Some(CALL) {
        assert!(message.id.is_some(), "a call passes that nothing can answer");
        for name in ["name", "arguments", "_meta"] {
            let theirs = leniently(leniently(&json, "params").unwrap(), name);
            assert_eq!(
                theirs,
                message.params().get(name).as_ref(),
                "a server reads another {name}"
            );
        }
    }
}

/// A member as other parsers find it: the last of two, and in Go in any case.
fn leniently<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let members = object.as_object()?;
    let folds = |other: &str| other.replace('ſ', "s").eq_ignore_ascii_case(name);
    let misspelt = members.iter().find(|(other, _)| *other != name && folds(other));
    misspelt.map(|(_, value)| value).or(members.get(name))
}

/// The proxy sends a write under an id of its own, and must change nothing else.
fn check_rewriting(message: &Message) {
    let id = Id::named("idem-1");
    let sent = message::line(&message.members.clone().with("id", id.written()));
    let received = Message::read(&sent).unwrap();
    assert_eq!(received.id, Some(id));
    let values = |members: &Members| {
        ["jsonrpc", "method", "params", "result", "error"]
            .map(|name| members.raw(name).map(ToString::to_string))
    };
    assert_eq!(values(&received.members), values(&message.members), "a value changes on the way");
}

/// A peer that decodes an id and encodes it again must still be understood.
fn check_echo(id: &Id) {
    let text = id.written().get();
    let echo = match (serde_json::from_str::<String>(text), text.parse::<f64>()) {
        (Ok(string), _) => message::raw(&string),
        (_, Ok(number)) if number.fract() == 0.0 && number.abs() < 1e15 => {
            message::raw(&(number as i64))
        }
        _ => return,
    };
    assert_eq!(Id::read(&echo).as_ref(), Some(id), "an echo is another id");
    assert_ne!(Id::read(&message::raw(&echo.get())).as_ref(), Some(id), "two ids are one");
}
