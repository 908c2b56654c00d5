//! Carries lines to a server and back, as a child process or over HTTP.

mod headers;
mod http;
mod stdio;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::frame::Frame;
use super::haste::Haste;
use super::message::Id;
use super::{Error, QUEUE};

/// How long a server gets for each step of its ending.
const PATIENCE: Duration = Duration::from_secs(2);

/// Where the server is. It has no `Debug`, since any part of it may be a credential.
pub enum Upstream {
    /// A program that speaks MCP on its standard streams.
    Command {
        /// The program.
        program: OsString,
        /// Its arguments.
        arguments: Vec<OsString>,
    },
    /// A streamable HTTP endpoint.
    Http {
        /// The endpoint.
        url: String,
        /// Sent with every request, each written `Name: value`.
        headers: Vec<String>,
    },
}

pub struct Outgoing {
    pub line: Vec<u8>,
    /// The input schema of the tool that is called, which says what HTTP repeats in headers.
    pub schema: Option<Arc<Value>>,
}

impl From<Vec<u8>> for Outgoing {
    fn from(line: Vec<u8>) -> Self {
        Self { line, schema: None }
    }
}

pub enum Event {
    Frame(Frame),
    /// One request will get no reply.
    Lost(Id, Loss),
    /// No request will.
    Closed(String),
}

/// Why a request has no reply.
#[derive(Clone, Debug)]
pub struct Loss {
    pub reason: String,
    pub may_have_run: bool,
}

impl Loss {
    pub fn unsent(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), may_have_run: false }
    }

    pub fn unanswered(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), may_have_run: true }
    }
}

/// A transport's side of the channels.
struct Ends {
    outgoing: mpsc::Receiver<Outgoing>,
    events: mpsc::Sender<Event>,
    stop: oneshot::Receiver<()>,
    haste: Haste,
}

pub struct Transport {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Transport {
    pub fn start(
        upstream: &Upstream,
        haste: Haste,
    ) -> Result<(Self, mpsc::Sender<Outgoing>, mpsc::Receiver<Event>), Error> {
        let (to_server, outgoing) = mpsc::channel(QUEUE);
        let (events, from_server) = mpsc::channel(QUEUE);
        let (stop, stopped) = oneshot::channel();
        let ends = Ends { outgoing, events, stop: stopped, haste };
        let task = match upstream {
            Upstream::Command { program, arguments } => stdio::start(program, arguments, ends)?,
            Upstream::Http { url, headers } => http::start(url, headers, ends)?,
        };
        Ok((Self { stop, task }, to_server, from_server))
    }

    /// Ends the server or the session, in a bounded time. Events keep coming meanwhile.
    pub async fn close(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

/// The next line for the server. After a stop, only those that were already queued.
async fn next(
    outgoing: &mut mpsc::Receiver<Outgoing>,
    stop: &mut oneshot::Receiver<()>,
) -> Option<Outgoing> {
    if !outgoing.is_closed() {
        tokio::select! {
            next = outgoing.recv() => return next,
            _ = stop => outgoing.close(),
        }
    }
    outgoing.recv().await
}
