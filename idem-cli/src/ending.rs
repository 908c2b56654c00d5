//! How a call ended, in the options that `resolve` and `confirm` share.

use std::fs::File;
use std::io::{self, Read};

use idem::limits::MAX_JSON_BYTES;
use idem::{Partial, Resolution, State};
use serde_json::value::RawValue;

use crate::exit::{Exit, Result};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("ending").required(true))]
pub struct Ending {
    /// It happened: retries do not run
    #[arg(long, group = "ending")]
    done: bool,

    /// The provider said no, and nothing happened: its own turn gets an error, and other calls run
    #[arg(long, group = "ending")]
    rejected: bool,

    /// It failed for good: retries get an error
    #[arg(long, group = "ending")]
    failed: bool,

    /// Nothing happened, and nothing can still land: the next retry runs
    #[arg(long, group = "ending")]
    not_applied: bool,

    /// Some of it happened, and no more can land: only the call for the remainder runs
    #[arg(long, group = "ending", requires_all = ["result", "remainder"])]
    partly: bool,

    /// With --done, what the tool would have returned; with --partly, what happened: JSON, @FILE, or -
    /// for standard input
    #[arg(long, value_name = "JSON", conflicts_with_all = ["rejected", "failed", "not_applied"])]
    #[arg(allow_negative_numbers = true)]
    result: Option<String>,

    /// With --partly, an object of the arguments that change in the call for the rest
    #[arg(long, value_name = "JSON")]
    #[arg(conflicts_with_all = ["done", "rejected", "failed", "not_applied"])]
    remainder: Option<String>,
}

impl Ending {
    /// The resolution, with the state in which it leaves a record.
    pub fn resolution(&self) -> Result<(State, Resolution)> {
        let read = |option, source: &Option<String>| {
            source.as_deref().map(|source| read_json(option, source)).transpose()
        };
        Ok(match (read("result", &self.result)?, read("remainder", &self.remainder)?) {
            (Some(done), Some(left)) => {
                (State::Partly, Resolution::Partly(Partial::new(done, left)?))
            }
            (Some(result), None) => (State::Done, Resolution::done(result)?),
            _ if self.done => (State::Done, Resolution::Done(None)),
            _ if self.rejected => (State::Rejected, Resolution::Rejected),
            _ if self.not_applied => (State::NotApplied, Resolution::NotApplied),
            _ => (State::Failed, Resolution::Failed),
        })
    }
}

/// The JSON stays text, so that no number is rounded.
fn read_json(option: &str, source: &str) -> Result<Box<RawValue>> {
    let read = match source.strip_prefix('@') {
        Some(path) => File::open(path).and_then(read_bounded),
        None if source == "-" => read_bounded(io::stdin()),
        None => Ok(source.to_owned()),
    };
    let text = read.map_err(|error| {
        Exit::Usage.because(format!("the {option} could not be read from `{source}`: {error}"))
    })?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        let fix = match option {
            _ if text != source => "correct it there",
            "result" => r#"a string needs its quotes, as in `--result '"sent"'`"#,
            _ => r#"write an object, as in `--remainder '{"rows":[7,8]}'`"#,
        };
        Exit::Usage.because(format!("the {option} is not JSON ({error}); {fix}"))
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
