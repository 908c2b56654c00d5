//! Connects to a server only to list its tools.

use std::time::Duration;

use serde_json::{Value, json};

use super::Error;
use super::message::{self, CLIENT_CAPABILITIES, CLIENT_INFO, Message, PROTOCOL_VERSION};
use super::server::{News, Server, list_tools};
use super::transport::{Transport, Upstream};

const METHOD_NOT_FOUND: i32 = -32601;

/// The server's `tools/list` entries. Each request gets `patience`; `stop` cuts the whole short.
pub async fn survey(
    upstream: &Upstream,
    patience: Duration,
    stop: impl Future<Output = ()>,
) -> Result<Vec<Value>, Error> {
    let (transport, queue, mut events) = Transport::start(upstream, Default::default())?;
    let server = Server::new(queue);
    let listening = async {
        while let Some(event) = events.recv().await {
            if let Some(News::Message(message)) = server.sort(&event)
                && let Some(reply) = answer(&message)
            {
                let _ = server.send(reply).await;
            }
        }
        std::future::pending().await
    };
    let tools = tokio::select! {
        tools = greet_and_list(&server, patience) => tools,
        never = listening => never,
        () = stop => Err("interrupted before the server listed its tools".to_owned()),
    };
    drop(events);
    transport.close().await;
    tools.map_err(Error::Server)
}

fn answer(message: &Message) -> Option<Vec<u8>> {
    let id = Some(message.asks()?);
    Some(match message.method.as_deref() {
        Some("ping") => message::response(id, "result", &message::raw(&json!({}))),
        _ => message::error(id, METHOD_NOT_FOUND, "this client only lists tools"),
    })
}

/// The handshake goes first: an older server may ignore a request without one, or exit.
async fn greet_and_list(server: &Server, patience: Duration) -> Result<Vec<Value>, String> {
    let us = json!({ "name": "idem", "version": env!("CARGO_PKG_VERSION") });
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": us });
    if let Err(refusal) = server.result("initialize", hello, None, patience).await {
        let meta =
            json!({ PROTOCOL_VERSION: "2026-07-28", CLIENT_INFO: us, CLIENT_CAPABILITIES: {} });
        let tools = list_tools(server, Some(&meta), patience).await;
        return tools.map_err(|error| format!("{refusal}; and without a handshake, {error}"));
    }
    let initialized = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    server.send(message::line(&initialized)).await.map_err(|loss| loss.reason)?;
    list_tools(server, None, patience).await
}
