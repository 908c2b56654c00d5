//! Matching a provider's CSV export to the records in doubt, by provider key.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use csv::{ReaderBuilder, StringRecord, Trim};
use idem_core::State;
use idem_core::text::quote;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Advice, Doubt, ENDINGS, Group};

pub const MAX_EXPORT_BYTES: usize = 32 << 20;

/// Spreadsheets separate with whichever their locale does not use in numbers.
const SEPARATORS: [u8; 3] = *b",;\t";
const STATUS_WORDS: [&str; 4] = ["status", "state", "outcome", "result"];
/// A column with more values than this is no status.
const MAX_STATUSES: usize = 30;
/// A provider key starts with this many hex digits of its record's key.
const SHARED_DIGITS: usize = 12;

/// A row may be older than a call's last run, so it cannot show that a call which ran again had no effect.
const AFTER_SEVERAL_RUNS: [State; 2] = [State::Done, State::Failed];

/// The headings of the columns to use. A blank one is looked for, or for the result, not used.
#[derive(Default)]
pub struct Columns {
    pub key: String,
    pub status: String,
    pub result: String,
}

/// What an export says of the records in doubt.
pub struct Matched {
    pub groups: Vec<Group>,
    /// Those that it names and does not settle, and why.
    pub unclear: Vec<(Doubt, String)>,
    /// What was read, and what was left out, in sentences.
    pub remarks: Vec<String>,
}

struct Table {
    separator: char,
    headings: StringRecord,
    /// From the first that has a provider key.
    rows: Vec<StringRecord>,
}

impl Matched {
    pub fn read(export: &[u8], columns: &Columns, doubts: Vec<Doubt>) -> Result<Self, Advice> {
        let table = Table::read(export)?;
        let by_start: HashMap<_, _> = doubts
            .iter()
            .enumerate()
            .map(|(at, it)| (format!("{:.SHARED_DIGITS$}", it.seen.key), at))
            .collect();
        let doubt_in = |cell: &str| {
            let key = provider_key(cell)?;
            Some((*by_start.get(&key.simple().to_string()[..SHARED_DIGITS])?, key))
        };
        let key_at = match table.named(&columns.key)? {
            Some(at) => at,
            None => table.only_column_with(|cell| doubt_in(cell).is_some())?,
        };
        let result_at = table.named(&columns.result)?;
        let status_at = match table.named(&columns.status)? {
            None => table.status_column([Some(key_at), result_at])?,
            named => named,
        };

        let (mut rows_of, mut other_rows) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for row in &table.rows {
            match row.get(key_at).and_then(doubt_in) {
                Some((doubt, key)) => rows_of.entry(doubt).or_default().push((key, row)),
                None => other_rows += 1,
            }
        }
        let remarks = vec![
            format!("Provider keys are read from {}.", table.name(key_at)),
            status_at.map_or(
                "No status column was found, so every row is taken alike. If the export lists calls that \
                 failed too, name its status column."
                    .to_owned(),
                |at| format!("Statuses are read from {}.", table.name(at)),
            ),
            format!("Rows that are of no record in doubt, and change nothing: {other_rows}."),
            format!("Records in doubt that the export does not name, and that stay so: {}.", doubts.len() - rows_of.len()),
        ];
        let (mut by_status, mut unclear) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (at, rows) in rows_of {
            let doubt = doubts[at].clone();
            match table.reading(&doubt, &rows, status_at, result_at) {
                Ok((status, result)) => by_status.entry(status).or_default().push((doubt, result)),
                Err(why) => unclear.push((doubt, why)),
            }
        }
        if by_status.len() > MAX_STATUSES {
            let name = table.name(status_at.unwrap_or_default());
            return Err(format!(
                "There are over {MAX_STATUSES} different values in {name}; name the status column."
            ));
        }
        let mut groups = Vec::new();
        for (status, records) in by_status {
            let (again, once): (Vec<_>, _) =
                records.into_iter().partition(|(it, _)| it.has_run_again);
            groups.push(Group { status: status.clone(), endings: &ENDINGS, records: once });
            groups.push(Group { status, endings: &AFTER_SEVERAL_RUNS, records: again });
        }
        groups.retain(|group| !group.records.is_empty());
        Ok(Self { groups, unclear, remarks })
    }
}

/// Spreadsheets mark a cell as text with `'…` or `="…"`.
fn provider_key(cell: &str) -> Option<Uuid> {
    Uuid::try_parse(cell.trim_matches(|it: char| it.is_whitespace() || "='\"".contains(it))).ok()
}

fn has_key(row: &StringRecord) -> bool {
    row.iter().any(|cell| provider_key(cell).is_some())
}

impl Table {
    fn read(export: &[u8]) -> Result<Self, Advice> {
        if export.len() > MAX_EXPORT_BYTES {
            return Err(format!(
                "The export is over {} MiB; export a shorter period.",
                MAX_EXPORT_BYTES >> 20
            ));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(export);
        let rows = |separator| {
            let mut reader = ReaderBuilder::new();
            reader.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator);
            reader.from_reader(text.as_bytes()).into_records().flatten()
        };
        // Under a wrong separator, a key is a cell of its own only if it is alone on its line.
        let separator =
            SEPARATORS.into_iter().rev().max_by_key(|it| rows(*it).filter(has_key).count());
        let separator = separator.unwrap_or(b',');
        let mut above = Vec::from_iter(rows(separator).filter(|row| filled(row) > 0));
        let first = above.iter().position(has_key).ok_or(
            "No cell of this file is a provider key. Save the export as CSV, with a column for the \
             idempotency key that the provider was sent.",
        )?;
        let rows = above.split_off(first);
        // Titles may stand above the headings, and rows without a key below them.
        let headings = above.into_iter().rev().max_by_key(filled).unwrap_or_default();
        Ok(Self { separator: separator.into(), headings, rows })
    }

    fn name(&self, at: usize) -> String {
        let heading = self.headings.get(at).filter(|it| !it.is_empty());
        heading.map_or(format!("column {}", at + 1), |it| format!("the column {}", quote(it, 80)))
    }

    fn names(&self, columns: impl IntoIterator<Item = usize>) -> String {
        Vec::from_iter(columns.into_iter().take(MAX_STATUSES).map(|at| self.name(at))).join(", ")
    }

    fn named(&self, heading: &str) -> Result<Option<usize>, Advice> {
        let wanted = heading.trim().to_lowercase();
        let found = self.headings.iter().enumerate().filter(|(_, it)| it.to_lowercase() == wanted);
        match Vec::from_iter(found)[..] {
            _ if wanted.is_empty() => Ok(None),
            [(at, _)] => Ok(Some(at)),
            [] => Err(format!(
                "No column has the heading {}. The export has: {}.",
                quote(heading, 80),
                if self.headings.is_empty() {
                    "no headings".to_owned()
                } else {
                    self.names(0..self.headings.len())
                }
            )),
            _ => {
                Err(format!("Several columns have the heading {}; rename one.", quote(heading, 80)))
            }
        }
    }

    fn only_column_with(&self, is_key: impl Fn(&str) -> bool) -> Result<usize, Advice> {
        let cells = self.rows.iter().flat_map(|row| row.iter().enumerate());
        let columns = BTreeSet::from_iter(cells.filter(|(_, cell)| is_key(cell)).map(|(at, _)| at));
        match (columns.first(), columns.len()) {
            (Some(at), 1) => Ok(*at),
            (None, _) => {
                Err("No row of the export has the provider key of a record in doubt.".to_owned())
            }
            _ => Err(format!("Provider keys are in {}; name the key column.", self.names(columns))),
        }
    }

    fn status_column(&self, taken: [Option<usize>; 2]) -> Result<Option<usize>, Advice> {
        let with_heading = |is_status: fn(&str) -> bool| {
            let free =
                self.headings.iter().enumerate().filter(|(at, _)| !taken.contains(&Some(*at)));
            Vec::from_iter(free.filter(|(_, it)| is_status(&it.to_lowercase())).map(|(at, _)| at))
        };
        let mut found = with_heading(|heading| heading == "status");
        if found.is_empty() {
            found = with_heading(|heading| {
                heading
                    .split(|it: char| !it.is_alphabetic())
                    .any(|word| STATUS_WORDS.iter().any(|it| word.ends_with(it)))
            });
        }
        match found[..] {
            [] => Ok(None),
            [at] => Ok(Some(at)),
            _ => Err(format!(
                "The status could be in {}; name the status column.",
                self.names(found)
            )),
        }
    }

    /// The status and the result that `rows` give a record, if they leave no question.
    fn reading(
        &self,
        doubt: &Doubt,
        rows: &[(Uuid, &StringRecord)],
        status_at: Option<usize>,
        result_at: Option<usize>,
    ) -> Result<(Option<String>, Option<String>), String> {
        let [(key, row)] = rows else {
            return Err(format!("{} rows name it, which may be a duplicate", rows.len()));
        };
        if key.to_string() != doubt.provider_key {
            return Err(format!("its row has {key}, which is not the key of its latest run"));
        }
        // A stray quote makes one cell of all up to the next, and a stray separator shifts the rest.
        let width = self.headings.len().max(row.len());
        let has_rows =
            |cell: &str| cell.contains(['\r', '\n']) && cell.split(self.separator).count() >= width;
        let overflows = !self.headings.is_empty()
            && row.iter().skip(self.headings.len()).any(|it| !it.is_empty());
        if overflows || row.iter().any(has_rows) {
            return Err(
                "its row does not fit the columns: look for a stray quote or separator".to_owned()
            );
        }
        let cell =
            |at: usize| row.get(at).ok_or_else(|| format!("its row ends before {}", self.name(at)));
        let status = status_at.map(cell).transpose()?.map(str::to_lowercase);
        let result = result_at.map(cell).transpose()?.filter(|it| !it.is_empty());
        if result.is_some_and(|it| it.contains(char::REPLACEMENT_CHARACTER)) {
            return Err("its result is not UTF-8: save the export as \"CSV UTF-8\"".to_owned());
        }
        let json = |text: &str| match serde_json::from_str::<&RawValue>(text) {
            Ok(json) => idem_core::text::escape_json(json.get()),
            Err(_) => serde_json::Value::from(text).to_string(),
        };
        Ok((status, result.map(json)))
    }
}

fn filled(row: &StringRecord) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}
