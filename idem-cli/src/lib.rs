//! The `idem` command: look into a ledger, and clear calls in doubt.
//!
//! It is a library only so that the Python and Node packages can carry the command. It has no public API.

#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod commands;
mod damage;
mod decision;
mod ending;
mod exit;
mod find;
mod location;
mod on_demand;
mod output;
mod parse;

use std::ffi::OsString;

use clap::Parser;
use clap::error::{ContextKind, ContextValue};

use commands::Command;
use exit::{Exit, Stop};
use location::Location;
use output::Output;

const AFTER_HELP: &str = "\
Start with:
  idem list --state unknown     the records that may or may not have taken effect
  idem effects order-1002       all that happened to an order, and whether twice
  idem show KEY                 one record, and what to do about it
  idem ui                       the same in a browser

Exit codes: 0 success, 1 a threshold of `stats` is exceeded or `check` fails, 2 bad usage,
3 not found or ambiguous, 4 refused, 5 the ledger, the output or an MCP server failed,
6 part of the ledger is damaged";

/// Look into an idem ledger, resolve its unknown records, or host it
#[derive(Parser)]
#[command(name = "idem", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(flatten)]
    location: Location,

    /// Print JSON, for scripts
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

/// Runs the command with the arguments that follow its name, and returns its exit code.
#[doc(hidden)]
#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: Vec<OsString>) -> u8 {
    let cli = match Cli::try_parse_from(["idem".into()].into_iter().chain(arguments)) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => return misused(error),
        Err(help) => help.exit(),
    };
    let mut out = Output::new(cli.json);
    let outcome = cli.command.run(&cli.location, &mut out).await;
    let flushed = out.flush();
    outcome.and(flushed).map_or_else(Stop::report, |()| 0)
}

/// clap quotes the argument that it refuses, which may be a misplaced secret or pasted model output.
fn misused(mut error: clap::Error) -> u8 {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand]
    {
        if let Some(ContextValue::String(quoted)) = error.get(kind) {
            let shown = if may_be_secret(quoted) { "…" } else { quoted };
            error.insert(kind, ContextValue::String(output::escape(shown)));
        }
    }
    output::tell(&error.render().to_string());
    Exit::Usage as u8
}

/// Whether `text` could be a token, a URL or a connection string, even a mistyped one.
fn may_be_secret(text: &str) -> bool {
    let has_user = text.contains(':') && text.contains('@');
    has_user || ["idem_", "://", "="].iter().any(|mark| text.contains(mark))
}
