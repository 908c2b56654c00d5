//! The subcommands, one to a file.

mod approval;
mod audit;
mod backup;
mod check;
mod completions;
mod confirm;
mod effects;
mod erase;
mod list;
mod mcp;
mod outage;
mod purge;
mod rekey;
mod reopen;
mod resolve;
mod restore;
mod serve;
mod show;
mod stats;
mod token;
mod trace;
mod ui;
mod upstream;
mod verify;

use crate::exit::Result;
use crate::location::Location;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List records, newest first
    List(list::List),
    /// Show one record and its history
    Show(show::Show),
    /// Show what happened to a customer, an order or a conversation, and whether twice
    Effects(effects::Effects),
    /// Show a conversation's turns, attempts and calls as a tree
    Trace(trace::Trace),
    /// Settle an unknown record as done, rejected, failed, not applied or partly done
    Resolve(resolve::Resolve),
    /// Settle many unknown records, by a filter or from the provider's export
    #[command(subcommand)]
    Outage(outage::Outage),
    /// Settle a call on its provider's word, as a webhook would
    Confirm(confirm::Confirm),
    /// Let a call that awaits approval run, when it is next made
    Approve(approval::Approval),
    /// Reject a call that awaits approval
    Deny(approval::Approval),
    /// Let a business key that is done, partly done or failed run again
    Reopen(reopen::Reopen),
    /// Count duplicates and unknown records by tool, and check thresholds
    Stats(stats::Stats),
    /// Export the history as JSON Lines, oldest first
    Audit(audit::Audit),
    /// Remove the expired records of every namespace
    Purge(purge::Purge),
    /// Erase a conversation, a business key's payloads, or a damaged record, for good
    Erase(erase::Erase),
    /// Copy the whole ledger while it is in use
    Backup(backup::Backup),
    /// Put a backup in place, and keep the calls that it lacks from running again
    Restore(restore::Restore),
    /// Encrypt a namespace's payloads anew, under the first key in IDEM_ENCRYPTION_KEY
    Rekey(rekey::Rekey),
    /// Read the whole ledger, and name what is damaged
    Verify(verify::Verify),
    /// Run an MCP server behind a proxy that makes its writes safe to retry
    Mcp(mcp::Mcp),
    /// Print how an MCP server's tools are guarded, and check idem.toml against them
    Check(check::Check),
    /// Open the operator's page on this machine, for you alone
    Ui(ui::Ui),
    /// Host the ledger over HTTP, with a page for operators
    Serve(serve::Serve),
    /// Create, list and revoke the tokens of a hosted ledger
    #[command(subcommand)]
    Token(token::Token),
    /// Print a shell's completion script
    Completions(completions::Completions),
}

impl Command {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        // For an answer that speaks for every row that it covers.
        let survey = |outcome| location.passed_over.qualify(outcome);
        match self {
            Self::List(list) => survey(list.run(location, out).await),
            Self::Show(show) => show.run(location, out).await.or_else(|stop| survey(Err(stop))),
            Self::Effects(effects) => survey(effects.run(location, out).await),
            Self::Outage(outage) => survey(outage.run(location, out).await),
            Self::Ui(ui) => ui.run(location, out).await,
            Self::Trace(trace) => survey(trace.run(location, out).await),
            Self::Resolve(resolve) => resolve.run(location, out).await,
            Self::Confirm(confirm) => confirm.run(location, out).await,
            Self::Approve(approval) => approval.approve(location, out).await,
            Self::Deny(approval) => approval.deny(location, out).await,
            Self::Reopen(reopen) => reopen.run(location, out).await,
            Self::Stats(stats) => survey(stats.run(location, out).await),
            Self::Audit(audit) => survey(audit.run(location, out).await),
            Self::Purge(purge) => survey(purge.run(location, out).await),
            Self::Erase(erase) => erase.run(location, out).await,
            Self::Backup(backup) => backup.run(location, out).await,
            Self::Restore(restore) => restore.run(location, out).await,
            Self::Rekey(rekey) => rekey.run(location, out).await,
            Self::Verify(verify) => verify.run(location, out).await,
            Self::Mcp(mcp) => mcp.run(location).await,
            Self::Check(check) => check.run(out).await,
            Self::Serve(serve) => serve.run(location, out).await,
            Self::Token(token) => token.run(location, out).await,
            Self::Completions(completions) => completions.run(out),
        }
    }
}
