//! `idem ui`

use std::io::{IsTerminal, Write};
use std::net::{Ipv4Addr, TcpListener};

use idem_server::{Config, Server};
use tempfile::NamedTempFile;

use super::serve::serve_on_every_core;
use super::upstream::{order_to_stop, warn_on_standard_error};
use crate::decision::operator;
use crate::exit::{Exit, Result};
use crate::location::{Location, operators_options};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Ui {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,

    /// Only print the address, and start no browser
    #[arg(long)]
    no_open: bool,

    /// Your name, for the history [default: your user name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

impl Ui {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        warn_on_standard_error();
        let (store, user) = (location.store_on_demand()?, operator(self.by.as_deref())?);
        let mut config = Config::default();
        config.options = operators_options();
        let (server, path) = Server::for_owner(store, config, (location.namespace(), &user))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).map_err(|error| {
            Exit::Broken
                .because(format!("cannot listen on port {}: {error}; change `--port`", self.port))
        })?;
        let (url, stop) = (format!("http://{}{path}", listener.local_addr()?), order_to_stop()?);
        if out.wants_json() {
            out.json(&serde_json::json!({ "url": url }))?;
        } else {
            out.line(url.as_str())?;
        }
        out.note("Whoever has this address can use the page, until you stop it with Ctrl-C.")?;
        let wants_browser = !self.no_open && std::io::stdout().is_terminal();
        let launcher = wants_browser.then(|| open_browser(&url));
        if let Some(Err(error)) = &launcher {
            out.note(&format!(
                "No browser could be started ({error}); open the address yourself."
            ))?;
        }
        serve_on_every_core(server, listener, stop).await
    }
}

/// Through a file that only this user can read, since any user can read a process's arguments.
fn open_browser(url: &str) -> std::io::Result<NamedTempFile> {
    let mut launcher = tempfile::Builder::new().prefix("idem-ui-").suffix(".html").tempfile()?;
    write!(launcher, r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}">"#)?;
    open::that_detached(launcher.path()).map(|()| launcher)
}
