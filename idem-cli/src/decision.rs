//! What the subcommands that decide on one record share: which record, who and why, and the report.

use std::sync::Arc;

use idem::{Ledger, Parts, Record};
use serde::Serialize;

use crate::exit::{Exit, Result, Stop};
use crate::location::{Access, Location};
use crate::output::{Output, json, words};
use crate::{find, parse};

/// A shorter prefix is too easily a slip of the hand that happens to match.
const FEWEST_DIGITS: usize = 4;

#[derive(clap::Args)]
pub struct Decision {
    /// The first digits of a key, or a provider key
    #[arg(value_parser = parse::key)]
    pub key: String,

    /// What you checked, for the history
    #[arg(long, value_name = "TEXT")]
    pub reason: String,

    /// Your name, for the history [default: your user name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

#[derive(Serialize)]
struct Decided<'a> {
    record: json::Record<'a>,
}

impl Decision {
    /// The ledger, the record as it stands, and the operator's name.
    pub async fn open(&self, location: &Location) -> Result<(Ledger, Arc<Record>, String)> {
        if self.key.len() < FEWEST_DIGITS {
            let fix = format!("give at least {FEWEST_DIGITS} digits of a key to change its record");
            return Err(Exit::Usage.because(fix));
        }
        let by = operator(self.by.as_deref())?;
        let ledger = location.open(Access::Write)?;
        let (record, _) = find::record(&ledger, location, &self.key, false).await?;
        if let Some(original) = record.attached_to() {
            let fix = format!("it shares the outcome of {original:.12}; decide on that one");
            return Err(refusal(&record, &fix));
        }
        Ok((ledger, record, by))
    }
}

/// The name for the history.
pub fn operator(given: Option<&str>) -> Result<String> {
    given.map(str::to_owned).map_or_else(whoami::username, Ok).map_err(|error| {
        Exit::Usage.because(format!("your user name is not known ({error}); pass `--by NAME`"))
    })
}

pub fn refusal(record: &Record, obstacle: &str) -> Stop {
    let (tool, key) = (record.tool(), words::short_key(record));
    Exit::Refused.because(format!("`{tool}` (key {key}) was left as it is: {obstacle}"))
}

/// Prints `verb`, the record's name and `rest` as a sentence, and then what retries get.
pub fn report(record: &Record, verb: &str, rest: &str, out: &mut Output) -> Result {
    if out.wants_json() {
        return out.json(&Decided { record: json::Record::of(record) });
    }
    out.line(format!("{verb} {} {}{rest}.", record.tool(), words::short_key(record)))?;
    out.line(words::meaning(record))
}

/// Lists under `warning` the effects that a decision on their tool leaves in place.
pub fn report_standing(parts: &Parts, warning: &str, out: &mut Output) -> Result {
    let rows = Vec::from_iter(parts.standing().map(|part| words::part(part)));
    if rows.is_empty() || out.wants_json() {
        return Ok(());
    }
    out.section(warning)?;
    out.table(&rows)
}
