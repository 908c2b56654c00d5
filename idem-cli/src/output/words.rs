//! Times, calls and events in words.

use std::time::SystemTime;

use idem::{Record, Timestamp};
pub use idem_core::report::words::{
    age, call, cause, compared_with, count, duration, event, labelled, meaning, refused, relation,
    result, short_key, totals, unlisted,
};
use jiff::ZonedDateTime;

use super::Cell;

/// The columns that a table gives to a call's arguments.
const ARGUMENTS_WIDTH: usize = 100;

/// Local time with its offset, in a form that `--since` takes.
pub fn time(at: impl Into<Timestamp>) -> String {
    let at = at.into();
    ZonedDateTime::try_from(SystemTime::from(at))
        .map_or_else(|_| at.to_string(), |at| at.strftime("%Y-%m-%d %H:%M:%S%:z").to_string())
}

/// A record's business key and arguments, cut to fit a table.
pub fn arguments(record: &Record) -> Cell {
    // A column holds a few bytes at most.
    Cell::from(call(record, ARGUMENTS_WIDTH * 8)).clipped(ARGUMENTS_WIDTH)
}

/// `row` with a last cell that keeps its line breaks. Each further line is indented beneath the first, so
/// stored text cannot pass for a row of its own.
pub fn with_lines(mut row: Vec<Cell>, text: &str) -> Vec<Vec<Cell>> {
    let blanks = vec![Cell::default(); row.len()];
    let mut lines = idem_core::text::escape_lines(text).into_iter().map(Cell::from);
    row.extend(lines.next());
    [row].into_iter().chain(lines.map(|line| [&blanks[..], &[line]].concat())).collect()
}

/// Stored text as one word of a command that the operator may paste into a shell.
pub fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A row for one of a tool's parts.
pub fn part(part: &Record) -> Vec<Cell> {
    vec![short_key(part).into(), Cell::standing(part), part.tool().into()]
}
