//! The proxy behind `idem mcp`. It relays raw JSON-RPC, and passes writes through the
//! [guard](crate::guard). This is not public API.

mod catalog;
mod client;
mod frame;
mod haste;
mod listing;
mod message;
mod orphans;
mod own_tasks;
mod questions;
mod relay;
mod server;
mod survey;
mod task;
mod ticket;
mod transport;
mod write;

use std::io::{Read, Write};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use idem_core::Ledger;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;
use tracing::warn;

use crate::guard::Guard;
use client::Client;
pub use frame::{Frame, Framer, MAX_MESSAGE_BYTES};
use haste::Haste;
use relay::Relay;
use server::Server;
pub use survey::survey;
use transport::Transport;
pub use transport::Upstream;

/// How many messages may wait for a slow reader before their writer is made to wait too.
const QUEUE: usize = 64;

/// How long the ledger, or the client, gets for each step of the proxy's ending.
const PATIENCE: Duration = Duration::from_secs(5);

/// Why the proxy could not start, or could not go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server's program did not start.
    #[error("`{program}` could not be started ({source}); check the command after `--`")]
    Start {
        /// Without its arguments, which may hold a credential.
        program: String,
        /// What the system said.
        source: std::io::Error,
    },
    /// The endpoint is not an HTTP URL.
    #[error("the upstream is not a URL; write one that starts with `https://` or `http://`")]
    Url,
    /// The header at this position, counted from 1, is malformed.
    #[error("header {0} is malformed; write it as `Name: value`")]
    Header(usize),
    /// There is no HTTP client.
    #[error("HTTP could not be set up ({0}); check the system's certificates and proxy settings")]
    Http(#[source] reqwest::Error),
    /// The server went away, or would not list its tools.
    #[error("{0}")]
    Server(String),
}

/// One client's connection to one server.
pub struct Proxy {
    /// The server.
    pub upstream: Upstream,
    /// Judges the writes.
    pub guard: Guard,
    /// The guard's ledger.
    pub ledger: Ledger,
    /// How long running writes get to finish once the proxy is to stop.
    pub grace: Duration,
}

impl Proxy {
    /// Relays until the client leaves, `stop` yields or the server dies. By the time that it
    /// returns, the ledger is flushed and the server has ended.
    pub async fn run(
        self,
        input: impl Read + Send + 'static,
        output: impl Write + Send + 'static,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let haste = Haste::default();
        let (transport, queue, events) = Transport::start(&self.upstream, haste.clone())?;
        let (client, server) = (Client::new(output), Server::new(queue));
        let relay = Arc::new(Relay::new(client, server, self.guard, self.ledger));
        let (died, death) = oneshot::channel();
        let from_server = tokio::spawn(Arc::clone(&relay).hear_server(events, died));
        let (mut calls, mut stop, mut is_told_to_stop) = (JoinSet::new(), pin!(stop), false);
        let ending = tokio::select! {
            () = relay.hear_client(client::read(input), &mut calls) => Ok(()),
            () = relay.client.gone() => Ok(()),
            () = &mut stop => { is_told_to_stop = true; Ok(()) }
            Ok(reason) = death => Err(Error::Server(reason)),
        };

        let mut winding_up = pin!(wind_up(
            &relay,
            calls,
            (transport, from_server),
            (self.grace, ending.is_ok()),
            &haste
        ));
        tokio::select! {
            () = &mut winding_up => {}
            () = stop, if !is_told_to_stop => {
                haste.begin();
                winding_up.await;
            }
        }
        ending
    }
}

async fn wind_up(
    relay: &Relay,
    mut calls: JoinSet<()>,
    (transport, from_server): (Transport, JoinHandle<()>),
    (grace, is_server_alive): (Duration, bool),
    haste: &Haste,
) {
    relay.begin_to_stop();
    while calls.try_join_next().is_some() {}
    if !calls.is_empty() && is_server_alive {
        warn!("stopping: waiting up to {grace:?} for {} running calls", calls.len());
        haste.within(grace, finish(&mut calls)).await;
    }
    relay.give_up("the proxy stopped before the server answered");
    let _ = timeout(PATIENCE, finish(&mut calls)).await;
    let unanswered = relay.tickets.unanswered();
    calls.shutdown().await;
    let recorded = async {
        relay.client.pauses.ended().await;
        relay.ledger.flush().await;
    };
    if timeout(PATIENCE, recorded).await.is_err() {
        warn!("the ledger is not answering; a write that it has not recorded stays in doubt");
    }
    transport.close().await;
    let last_words = async {
        let _ = timeout(PATIENCE / 2, from_server).await;
        relay.fail(unanswered, "the proxy stopped before the server answered").await;
        relay.client.drain().await;
    };
    haste.within(PATIENCE, last_words).await;
}

async fn finish(calls: &mut JoinSet<()>) {
    while calls.join_next().await.is_some() {}
}

fn oversized(what: &str) -> String {
    format!("{what} is larger than the limit of {} MiB, and was dropped", MAX_MESSAGE_BYTES >> 20)
}
