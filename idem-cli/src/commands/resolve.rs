//! `idem resolve`

use std::fs::File;
use std::io::{self, Read};

use idem::limits::MAX_JSON_BYTES;
use idem::{Record, Resolution, State};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::output::{Output, json, words};
use crate::{find, parse};

/// A shorter prefix is too easily a slip of the hand that happens to match.
const FEWEST_DIGITS: usize = 4;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("ending").required(true))]
pub struct Resolve {
    /// The first digits of a key, or a provider key
    #[arg(value_parser = parse::key)]
    key: String,

    /// It happened: retries do not run
    #[arg(long, group = "ending")]
    done: bool,

    /// It failed for good: retries get an error, with the reason as its message
    #[arg(long, group = "ending")]
    failed: bool,

    /// Nothing happened, and nothing can still land: the next retry runs
    #[arg(long, group = "ending")]
    not_applied: bool,

    /// With --done, what the tool would have returned: JSON, @FILE, or - for standard input
    #[arg(long, value_name = "JSON", conflicts_with_all = ["failed", "not_applied"])]
    #[arg(allow_negative_numbers = true)]
    result: Option<String>,

    /// What you checked, for the history
    #[arg(long, value_name = "TEXT")]
    reason: String,

    /// Your name, for the history [default: your user name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,

    /// Refuse unless the record still has this many runs, as `show` said
    #[arg(long, value_name = "N")]
    if_runs: Option<u32>,
}

#[derive(Serialize)]
struct Resolved<'a> {
    record: json::Record<'a>,
}

impl Resolve {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        if self.key.len() < FEWEST_DIGITS {
            let fix = format!("give at least {FEWEST_DIGITS} digits of a key to resolve it");
            return Err(Exit::Usage.because(fix));
        }
        let resolution = self.resolution()?;
        let by = self.by.clone().map_or_else(whoami::username, Ok).map_err(|error| {
            Exit::Usage.because(format!("your user name is not known ({error}); pass `--by NAME`"))
        })?;
        let ledger = location.open(Access::Write)?;
        let (record, _) = find::record(&ledger, location, &self.key, false).await?;
        if let Some(obstacle) = self.obstacle(&record) {
            let (tool, key) = (record.tool(), words::short_key(&record));
            let message = format!("`{tool}` (key {key}) cannot be resolved: {obstacle}");
            return Err(Exit::Refused.because(message));
        }
        let record = ledger.resolve(&record, resolution, &by, &self.reason).await?;

        if out.wants_json() {
            return out.json(&Resolved { record: json::Record::of(&record) });
        }
        let (tool, key, state) = (record.tool(), words::short_key(&record), record.state());
        out.line(format!("Resolved {tool} {key} as {state}, by {by}."))?;
        out.line(words::meaning(&record))
    }

    fn resolution(&self) -> Result<Resolution> {
        Ok(match &self.result {
            Some(source) => Resolution::done(read_result(source)?)?,
            None if self.done => Resolution::Done(None),
            None if self.failed => Resolution::Failed,
            None => Resolution::NotApplied,
        })
    }

    /// How the record differs from the one that the operator looked into. The ledger refuses any
    /// change from here on, and a record that is live or settled.
    fn obstacle(&self, record: &Record) -> Option<String> {
        if let Some(original) = record.attached_to() {
            return Some(format!("it shares the outcome of {original:.12}; resolve that one"));
        }
        if record.state() != State::Unknown {
            return None;
        }
        let (runs, provider_key) = (record.runs(), record.provider_key());
        if let Some(seen) = self.if_runs.filter(|seen| *seen != runs) {
            let runs = words::count(runs.into(), "time");
            return Some(format!("it has run {runs}, not {seen}; check the provider again"));
        }
        (self.key.contains('-') && self.key != provider_key)
            .then(|| format!("it has run again as {provider_key}; check the provider for that key"))
    }
}

/// The JSON stays text, so that no number is rounded.
fn read_result(source: &str) -> Result<Box<RawValue>> {
    let read = match source.strip_prefix('@') {
        Some(path) => File::open(path).and_then(read_bounded),
        None if source == "-" => read_bounded(io::stdin()),
        None => Ok(source.to_owned()),
    };
    let text = read.map_err(|error| {
        Exit::Usage.because(format!("the result could not be read from `{source}`: {error}"))
    })?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let fix = if text == source {
            r#"a string needs its quotes, as in `--result '"sent"'`"#
        } else {
            "correct it there"
        };
        Exit::Usage.because(format!("the result is not JSON ({error}); {fix}"))
    })
}

fn read_bounded(from: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    from.take(MAX_JSON_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_JSON_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {MAX_JSON_BYTES} bytes")));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as that"))
}
