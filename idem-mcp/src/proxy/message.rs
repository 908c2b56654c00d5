//! Reads as much of a JSON-RPC message as routing needs, and leaves the rest as text.

use std::fmt;

use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;

pub const CALL: &str = "tools/call";
pub const LIST: &str = "tools/list";
pub const CANCELLED: &str = "notifications/cancelled";

/// In a request's `_meta` from 2026-07-28 on, where there is no handshake.
pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// W3C's names, which `_meta` has without a prefix.
pub const TRACE_CONTEXT: [&str; 3] = ["traceparent", "tracestate", "baggage"];

/// An object's members, in order and with any duplicates.
#[derive(Clone, Default)]
pub struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Members<'a> {
    /// None, if `value` is not an object.
    pub fn of(value: &'a RawValue) -> Self {
        serde_json::from_str(value.get()).unwrap_or_default()
    }

    pub fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|member| member.0 == name).map(|member| member.1)
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    pub fn object(&self, name: &str) -> Self {
        self.raw(name).map(Self::of).unwrap_or_default()
    }

    pub fn with(mut self, name: &str, value: &'a RawValue) -> Self {
        match self.0.iter_mut().find(|member| member.0 == name) {
            Some(member) => member.1 = value,
            None => self.0.push((name.to_owned(), value)),
        }
        self
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        self.0.retain(|member| !names.contains(&member.0.as_str()));
        self
    }

    /// The first of `names` that another parser could read differently: some take the last of two
    /// members, and Go's ignores case.
    pub fn ambiguous<'n>(&self, names: &[&'n str]) -> Option<&'n str> {
        names.iter().copied().find(|name| {
            let folded = || name.chars().flat_map(char::to_uppercase);
            let spellings = self.0.iter().map(|member| &member.0);
            let mut alike =
                spellings.filter(|other| other.chars().flat_map(char::to_uppercase).eq(folded()));
            alike.next().is_some_and(|first| first != name) || alike.next().is_some()
        })
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Collect;
        impl<'de> Visitor<'de> for Collect {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Members)
            }
        }
        from.deserialize_map(Collect)
    }
}

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// A request's id. Two are equal if a peer could echo one as the other, as `1.0` is echoed as `1`.
#[derive(Clone, Debug)]
pub struct Id {
    written: Box<RawValue>,
    normal: String,
}

impl Id {
    pub fn read(written: &RawValue) -> Option<Self> {
        let text = written.get();
        let normal = match (serde_json::from_str::<String>(text), text.parse::<i128>()) {
            (Ok(string), _) => format!("\"{string}"),
            (_, Ok(integer)) => integer.to_string(),
            // Adding zero turns -0 into 0.
            _ => (text.parse::<f64>().ok()? + 0.0).to_string(),
        };
        Some(Self { written: written.to_owned(), normal })
    }

    pub fn named(name: &str) -> Self {
        Self { written: raw(&name), normal: format!("\"{name}") }
    }

    pub fn starts_with(&self, prefix: &str) -> bool {
        self.normal.strip_prefix('"').is_some_and(|name| name.starts_with(prefix))
    }

    pub fn written(&self) -> &RawValue {
        &self.written
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.normal == other.normal
    }
}

impl Eq for Id {}

impl std::hash::Hash for Id {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.normal.hash(state);
    }
}

/// A request, a notification or a response.
pub struct Message<'a> {
    pub members: Members<'a>,
    pub id: Option<Id>,
    pub method: Option<String>,
}

/// Why a client's line goes no further.
#[derive(Debug)]
pub struct Refusal {
    pub id: Option<Id>,
    pub code: i32,
    pub reason: String,
}

impl<'a> Message<'a> {
    pub fn read(line: &'a [u8]) -> serde_json::Result<Self> {
        let members: Members = serde_json::from_slice(line)?;
        Ok(Self {
            id: members.raw("id").and_then(Id::read),
            method: members.get("method"),
            members,
        })
    }

    /// Reads a client's line, unless the server could take it for a call that the proxy did not see.
    pub fn read_strictly(line: &'a [u8]) -> Result<Self, Refusal> {
        let message = Self::read(line).map_err(|error| {
            let (code, reason) = if error.is_data() {
                (INVALID_REQUEST, "send one JSON object to a line; MCP has no batches".to_owned())
            } else {
                (PARSE_ERROR, format!("the message is not JSON: {error}"))
            };
            Refusal { id: None, code, reason }
        })?;
        let Some((code, reason)) = message.fault(line) else { return Ok(message) };
        // An error under the id of a response would answer one of the client's own requests.
        Err(Refusal { id: message.id.filter(|_| !message.members.is_response()), code, reason })
    }

    fn fault(&self, line: &[u8]) -> Option<(i32, String)> {
        let invalid = |reason: &str| Some((INVALID_REQUEST, reason.to_owned()));
        let unclear = |name| format!("`{name}` is repeated or in another case; write it once");
        // Python's and Node's line readers end a line there.
        if line.trim_ascii().contains(&b'\r') {
            return invalid("the message has a carriage return inside it; send it on one line");
        }
        if let Some(name) = self.members.ambiguous(&["id", "method", "params"]) {
            return invalid(&unclear(name));
        }
        match self.method.as_deref() {
            None if self.members.is_response() => None,
            None => invalid("the message needs a `method` that is a string, or else a `result`"),
            Some(CALL) if self.id.is_none() => {
                invalid("`tools/call` needs an id that is a string or a number")
            }
            Some(CALL) => {
                let params = self.params();
                let reason = match params.ambiguous(&["name", "arguments", "_meta"]) {
                    Some(name) => unclear(name),
                    None if params.get::<String>("name").is_some() => return None,
                    None => "`tools/call` needs the tool's `name`, as a string".to_owned(),
                };
                Some((INVALID_PARAMS, reason))
            }
            Some(_) => None,
        }
    }

    pub fn params(&self) -> Members<'a> {
        self.members.object("params")
    }

    /// The id, if this is a request.
    pub fn asks(&self) -> Option<&Id> {
        self.id.as_ref().filter(|_| self.method.is_some())
    }

    /// The id, if this is a response.
    pub fn answers(&self) -> Option<&Id> {
        self.id.as_ref().filter(|_| self.members.is_response())
    }

    /// Whether this is JSON-RPC, and not a log line that happens to be JSON.
    pub fn is_protocol(&self) -> bool {
        self.members.raw("jsonrpc").is_some()
            && (self.method.is_some() || self.members.is_response())
    }
}

impl Members<'_> {
    fn is_response(&self) -> bool {
        self.raw("method").is_none() && self.raw("result").or(self.raw("error")).is_some()
    }
}

/// Only for values that always serialise: JSON, and maps with string keys.
pub fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}

pub fn line(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).unwrap_or_default()
}

/// A response whose `member`, `result` or `error`, is `value`.
pub fn response(id: Option<&Id>, member: &str, value: &RawValue) -> Vec<u8> {
    let id = id.map_or("null", |id| id.written.get());
    format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{value}}}"#).into_bytes()
}

pub fn error(id: Option<&Id>, code: i32, reason: &str) -> Vec<u8> {
    response(id, "error", &raw(&json!({ "code": code, "message": format!("idem: {reason}") })))
}

/// The part of a request's `_meta` that the proxy's own requests must repeat, if there is any.
pub fn protocol_meta(params: &Members) -> Option<Value> {
    let meta = params.object("_meta");
    let names =
        [PROTOCOL_VERSION, CLIENT_INFO, CLIENT_CAPABILITIES].into_iter().chain(TRACE_CONTEXT);
    let members: Vec<_> = names.filter_map(|name| Some((name, meta.get::<Value>(name)?))).collect();
    (!members.is_empty()).then(|| members.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_itself_in_any_spelling_that_a_peer_could_echo() {
        let id = |text| Id::read(serde_json::from_str(text).unwrap()).unwrap();
        for (sent, echoed) in [("1.0", "1"), ("-0.0", "0"), (r#""\u0031""#, r#""1""#)] {
            assert_eq!(id(sent), id(echoed));
        }
        assert_ne!(id("1"), id(r#""1""#));
    }
}
