//! What `idem mcp` and `idem check` share: the server, its idem.toml, and the order to stop.

use std::ffi::OsString;
use std::path::PathBuf;

use idem_mcp::guard::Server;
use idem_mcp::proxy::{self, Upstream};
use idem_mcp::{Config, ConfigError};
use tracing_subscriber::filter::LevelFilter;

use crate::exit::{Exit, Result, Stop};

#[derive(clap::Args)]
pub struct ServerOptions {
    /// An idem.toml, which says how each tool is guarded [default: follow the server's hints]
    #[arg(long, value_name = "PATH")]
    pub config: Option<PathBuf>,

    /// A streamable HTTP server, in place of a command
    #[arg(long, value_name = "URL", conflicts_with = "command")]
    upstream: Option<String>,

    /// An HTTP header for the upstream; may be repeated. The variable holds one to a line
    #[arg(long, value_name = "NAME: VALUE", env = "IDEM_HEADERS", hide_env_values = true)]
    #[arg(value_delimiter = '\n')]
    header: Vec<String>,

    /// The server's command
    #[arg(last = true, value_name = "SERVER", required_unless_present = "upstream")]
    command: Vec<OsString>,
}

impl ServerOptions {
    pub fn config(&self) -> Result<Config> {
        Ok(self.config.as_ref().map(Config::load).transpose()?.unwrap_or_default())
    }

    pub fn identity(&self) -> Server {
        self.upstream
            .as_deref()
            .map_or_else(|| Server::from_command(&self.command), Server::from_url)
    }

    pub fn upstream(&self) -> Upstream {
        match self.command.split_first() {
            Some((program, arguments)) => {
                Upstream::Command { program: program.clone(), arguments: arguments.to_vec() }
            }
            None => Upstream::Http {
                url: self.upstream.clone().unwrap_or_default(),
                headers: self
                    .header
                    .iter()
                    .filter(|line| !line.trim().is_empty())
                    .cloned()
                    .collect(),
            },
        }
    }
}

pub fn warn_on_standard_error() {
    let log = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_target(false);
    let _ = log.with_writer(anstream::stderr).log_internal_errors(false).try_init();
}

/// Yields at SIGINT, SIGTERM or SIGHUP, none of which ends the process from now on.
#[cfg(unix)]
pub fn order_to_stop() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let catch = |kind| {
        signal(kind)
            .map_err(|error| Exit::Broken.because(format!("signals cannot be caught: {error}")))
    };
    let mut interrupt = catch(SignalKind::interrupt())?;
    let mut terminate = catch(SignalKind::terminate())?;
    let mut hangup = catch(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn order_to_stop() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

impl From<ConfigError> for Stop {
    fn from(error: ConfigError) -> Self {
        Exit::Usage.because(error.to_string())
    }
}

impl From<proxy::Error> for Stop {
    fn from(error: proxy::Error) -> Self {
        let exit = match error {
            proxy::Error::Url | proxy::Error::Header(_) => Exit::Usage,
            _ => Exit::Broken,
        };
        exit.because(error.to_string())
    }
}
