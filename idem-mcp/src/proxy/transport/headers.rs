//! The user's HTTP headers, and those in which 2026-07-28 repeats parts of a request.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::proxy::Error;
use crate::proxy::message::{Members, Message, PROTOCOL_VERSION, TRACE_CONTEXT};

pub const SESSION: &str = "mcp-session-id";
pub const VERSION: &str = "mcp-protocol-version";

/// Parses `Name: value` lines. An error gives the position, since the text may be a credential.
pub fn given(lines: &[String]) -> Result<HeaderMap, Error> {
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let mut value = HeaderValue::from_str(value.trim()).ok()?;
        value.set_sensitive(true);
        Some((name.parse::<HeaderName>().ok()?, value))
    };
    lines.iter().zip(1..).map(|(line, number)| parse(line).ok_or(Error::Header(number))).collect()
}

/// The message's trace context, for the gateways and servers that read it only from headers.
pub fn trace_context(message: &Message) -> HeaderMap {
    let meta = message.params().object("_meta");
    let header =
        |name| Some((HeaderName::from_static(name), meta.get::<String>(name)?.parse().ok()?));
    TRACE_CONTEXT.into_iter().filter_map(header).collect()
}

/// None, unless the message names its protocol version.
pub fn mirrored(message: &Message, schema: Option<&Value>) -> HeaderMap {
    let (mut headers, params) = (HeaderMap::new(), message.params());
    let version = params.object("_meta").get::<String>(PROTOCOL_VERSION);
    let Some((version, method)) = version.zip(message.method.as_deref()) else { return headers };
    insert(&mut headers, VERSION, &version);
    insert(&mut headers, "mcp-method", method);
    let subject = match method.split_once('/') {
        Some(("tools", "call") | ("prompts", "get")) => params.get::<String>("name"),
        Some(("resources", _)) => params.get("uri"),
        Some(("tasks", _)) => params.get("taskId"),
        _ => None,
    };
    if let Some(subject) = subject {
        insert(&mut headers, "mcp-name", &subject);
    }
    if let Some(schema) = schema {
        mirror_arguments(&mut headers, schema, &params.object("arguments"));
    }
    headers
}

fn mirror_arguments(headers: &mut HeaderMap, schema: &Value, arguments: &Members) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let Some(value) = arguments.raw(name).filter(|value| value.get() != "null") else {
            continue;
        };
        if let Some(header) = property["x-mcp-header"].as_str() {
            let text = arguments.get(name).unwrap_or_else(|| value.get().to_owned());
            insert(headers, &format!("mcp-param-{header}"), &text);
        } else if property.get("properties").is_some() {
            mirror_arguments(headers, property, &Members::of(value));
        }
    }
}

/// Text that a header would not carry unchanged goes in the protocol's Base64 wrapping.
pub fn insert(headers: &mut HeaderMap, name: &str, text: &str) {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    let value = match is_plain {
        true => text.parse(),
        false => format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).parse(),
    };
    if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value) {
        headers.insert(name, value);
    }
}
