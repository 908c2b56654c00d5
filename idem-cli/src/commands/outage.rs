//! `idem outage`: a plan that says what becomes of each record as it was seen, and applying it.

mod plan;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use idem::KeyId;
use idem_core::report::decision::Signature;
use idem_server::outage::{self, Advice, Item, MAX_EXPORT_BYTES};
use serde::Serialize;

use crate::decision::operator;
use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::output::{Output, words};

#[derive(clap::Subcommand)]
pub enum Outage {
    /// Preview what would be resolved, and write that to a file; nothing is changed
    Plan(Box<plan::Plan>),
    /// Resolve the records of a plan that have neither settled nor run again since
    Apply(Apply),
}

#[derive(clap::Args)]
pub struct Apply {
    /// The file that `idem outage plan` wrote, less any lines that you have deleted
    plan: PathBuf,

    /// What you checked, for each record's history
    #[arg(long, value_name = "TEXT")]
    reason: String,

    /// Your name, for the history [default: your user name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

#[derive(Serialize)]
struct Applied<'a> {
    resolved: u64,
    left: Vec<Left<'a>>,
}

#[derive(Serialize)]
struct Left<'a> {
    key: KeyId,
    why: &'a str,
}

impl Outage {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        match self {
            Self::Plan(plan) => plan.run(location, out).await,
            Self::Apply(apply) => apply.run(location, out).await,
        }
    }
}

impl Apply {
    async fn run(self, location: &Location, out: &mut Output) -> Result {
        let (bytes, by) = (read(&self.plan)?, operator(self.by.as_deref())?);
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let lines = (1..).zip(text.lines().map(str::trim));
        let items = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(
            |(number, line)| {
                item(line).map_err(|advice| {
                    Exit::Usage.because(format!(
                        "nothing was changed: line {number} of the plan: {advice}"
                    ))
                })
            },
        );
        let items = items.collect::<Result<_>>()?;
        let signature = Signature { by: &by, reason: &self.reason, request: &text };
        let report = outage::apply(&location.open(Access::Write)?, items, signature).await?;
        if out.wants_json() {
            let left = report.left.iter().map(|(key, why)| Left { key: *key, why }).collect();
            out.json(&Applied { resolved: report.resolved, left })?;
        } else {
            out.line(format!("Resolved {}, by {by}.", words::count(report.resolved, "record")))?;
        }
        if report.left.is_empty() {
            return Ok(());
        }
        let left = report.left.iter().map(|(key, why)| format!("{key:.12}  {why}"));
        Err(Exit::Refused.because(format!("left as they are: {}", report.left.len())).with(left))
    }
}

/// A line of a plan: the ending, the record as it was seen, and any result.
fn item(line: &str) -> std::result::Result<Item, Advice> {
    if line.contains(char::REPLACEMENT_CHARACTER) {
        return Err("it is not UTF-8; save the plan as that".to_owned());
    }
    let word = |text| str::split_once(text, char::is_whitespace).unwrap_or((text, ""));
    let (ending, rest) = word(line);
    let (seen, result) = word(rest.trim_start());
    let resolution = outage::resolution(outage::ending(ending)?, result)?;
    Ok(Item { seen: seen.parse().map_err(|error| format!("{error}"))?, resolution })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let refuse =
        |why: String| Exit::Usage.because(format!("`{}` cannot be read: {why}", path.display()));
    let mut bytes = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take(MAX_EXPORT_BYTES as u64 + 1).read_to_end(&mut bytes));
    match read.map_err(|error| refuse(error.to_string()))? {
        ..=MAX_EXPORT_BYTES => Ok(bytes),
        _ => Err(refuse(format!("it is over {} MiB; split it", MAX_EXPORT_BYTES >> 20))),
    }
}
