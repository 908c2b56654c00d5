//! `idem serve`

use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use idem::Options;
use idem_server::{Config, Limits, Server, Tls};

use super::upstream::{order_to_stop, warn_on_standard_error};
use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::output::Output;
use crate::parse;

#[derive(clap::Args)]
#[command(after_help = "With no --ledger, it serves the SQLite file idem.db, which it creates.")]
pub struct Serve {
    /// The IP address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7878")]
    listen: SocketAddr,

    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// How long a claim made through /v1/calls lasts unless it is renewed [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    lease: Option<Duration>,

    /// How long the record of such a call is kept after it settles [default: 30d]
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    retention: Option<Duration>,

    /// The most requests a second for each token
    #[arg(long, value_name = "N", default_value_t = Limits::default().rate)]
    rate: NonZeroU32,

    /// The most requests of each namespace that wait for another caller
    #[arg(long, value_name = "N", default_value_t = Limits::default().waiting)]
    max_waiting: usize,

    /// The most bytes in a request's body
    #[arg(long, value_name = "BYTES", default_value_t = Limits::default().body_bytes)]
    max_body: usize,
}

impl Serve {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        warn_on_standard_error();
        let location = location.or_servers();
        location.require_own()?;
        let config = self.config()?;
        let has_tls = config.tls.is_some();
        let listener = TcpListener::bind(self.listen).map_err(|error| {
            let address = self.listen;
            Exit::Broken.because(format!("cannot listen on {address}: {error}; change `--listen`"))
        })?;
        let server = Server::new(location.own_store(Access::Create)?, config)?;
        // Before the address is printed, since a supervisor may send a signal as soon as it is.
        let stop = order_to_stop()?;

        let address = listener.local_addr()?;
        if !has_tls && !address.ip().is_loopback() {
            out.note(&format!(
                "warning: tokens reach {address} unencrypted; pass `--tls-cert` and `--tls-key`, \
                 unless a proxy in front of it ends TLS"
            ))?;
        }
        let url = format!("{}://{address}", if has_tls { "https" } else { "http" });
        if out.wants_json() {
            out.json(&serde_json::json!({ "url": url }))?;
        } else {
            out.line(format!("Listening on {url}"))?;
        }
        out.flush()?;
        serve_on_every_core(server, listener, stop).await
    }

    fn config(&self) -> Result<Config> {
        let mut config = Config::default();
        let options = self.lease.into_iter().fold(Options::new(), Options::lease);
        config.options = self.retention.into_iter().fold(options, Options::retention);
        // Each namespace has its own gauges, which are read when it asks for them.
        config.options = config.options.gauges_every(None);
        config.limits.rate = self.rate;
        config.limits.waiting = self.max_waiting;
        config.limits.body_bytes = self.max_body;
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        config.tls = files.map(|(chain, key)| Tls::from_pem_files(chain, key)).transpose()?;
        Ok(config)
    }
}

/// The other subcommands need one thread.
pub(super) async fn serve_on_every_core(
    server: Server,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result {
    let failed = |error| Exit::Broken.because(format!("the server failed: {error}"));
    let workers = tokio::runtime::Runtime::new().map_err(failed)?;
    let served = workers.spawn(server.serve(listener, stop)).await;
    workers.shutdown_background();
    served.map_err(std::io::Error::from).flatten().map_err(failed)
}
