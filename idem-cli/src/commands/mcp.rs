//! `idem mcp`

use std::io;
use std::time::Duration;

use idem::Options;
use idem_mcp::guard::{Guard, Scope};
use idem_mcp::proxy::Proxy;

use super::upstream::{ServerOptions, order_to_stop, warn_on_standard_error};
use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::parse;

#[derive(clap::Args)]
pub struct Mcp {
    /// The conversation of every call [default: from the client's _meta, or one for the server]
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,

    /// The turn of every call, so that a rerun of the client replays
    #[arg(long, value_name = "ID")]
    turn: Option<String>,

    /// How long a write may go unanswered before it is in doubt [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    timeout: Option<Duration>,

    /// How long running writes get to finish when the proxy stops
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, default_value = "10s")]
    grace: Duration,

    #[command(flatten)]
    server: ServerOptions,
}

impl Mcp {
    pub async fn run(self, location: &Location) -> Result {
        let Self { conversation, turn, timeout, grace, server } = self;
        warn_on_standard_error();
        let config = server.config()?;
        let options = timeout.into_iter().fold(Options::new().gauges_every(None), Options::timeout);
        let ledger = location.or_users_own()?.open_with(Access::Create, options)?;
        let scope = Scope { server: server.identity(), conversation, turn, has_many_users: false };
        let guard = Guard::new(ledger.clone(), config, scope)
            .map_err(|error| Exit::Usage.because(error.to_string()))?;
        let proxy = Proxy { upstream: server.upstream(), guard, ledger, grace };
        Ok(proxy.run(io::stdin(), unshared_stdout()?, order_to_stop()?).await?)
    }
}

/// A client that stops reading blocks its writer, which must not hold the lock that exiting takes.
fn unshared_stdout() -> io::Result<std::fs::File> {
    #[cfg(unix)]
    let copy = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let copy = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    copy.map(Into::into)
}
