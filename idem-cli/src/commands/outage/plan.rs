//! `idem outage plan`

use std::io::Write;
use std::path::PathBuf;

use idem::{KeyId, Query, State, Timestamp};
use idem_server::outage::{self, Columns, Doubt, Doubts, Group, Matched};
use serde::Serialize;

use crate::exit::{Exit, Result};
use crate::location::{Access, Location};
use crate::output::{Cell, Output, escape, words};
use crate::parse;

/// The plan has them all.
const LISTED: usize = 20;
const ENDINGS: &str =
    "write done, rejected, failed or not-applied, or STATUS=ENDING, or STATUS=leave";

#[derive(clap::Args)]
pub struct Plan {
    /// Where to write the plan; the file must not exist
    #[arg(value_name = "PLAN")]
    to: PathBuf,

    /// done, rejected, failed or not-applied. For an export with a status column, STATUS=ENDING or
    /// STATUS=leave, once for each status
    #[arg(long = "as", value_name = "ENDING", value_parser = rule)]
    rules: Vec<Rule>,

    /// Only this tool
    #[arg(long)]
    tool: Option<String>,

    /// Only records with this text in their key, arguments or error
    #[arg(long)]
    text: Option<String>,

    /// Only records first called since: 90m, "3h ago", yesterday, "2026-12-01 14:30"
    #[arg(long, value_name = "TIME", value_parser = parse::moment)]
    since: Option<Timestamp>,

    /// Only records first called before this time
    #[arg(long, value_name = "TIME", value_parser = parse::moment)]
    before: Option<Timestamp>,

    /// Only records whose provider keys are in this CSV file
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,

    /// The heading of the export's provider keys [default: the column that has them]
    #[arg(long, value_name = "HEADING", requires = "export")]
    key_column: Option<String>,

    /// The heading of the export's statuses [default: status, state, outcome or result]
    #[arg(long, value_name = "HEADING", requires = "export")]
    status_column: Option<String>,

    /// The heading of what each call that is done returned: JSON, or else a string
    #[arg(long, value_name = "HEADING", requires = "export")]
    result_column: Option<String>,
}

#[derive(Clone)]
struct Rule {
    status: Option<String>,
    /// With none, the records are left.
    ending: Option<State>,
}

fn rule(text: &str) -> std::result::Result<Rule, &'static str> {
    let (status, ending) =
        text.rsplit_once('=').map_or((None, text), |(it, ending)| (Some(it), ending));
    let is_left = ending.trim().eq_ignore_ascii_case("leave");
    let ending = (!is_left).then(|| outage::ending(ending)).transpose().map_err(|_| ENDINGS)?;
    Ok(Rule { status: status.map(|it| it.trim().to_lowercase()), ending })
}

#[derive(Serialize)]
struct Planned<'a> {
    records: Vec<Line<'a>>,
    unclear: Vec<super::Left<'a>>,
    remarks: &'a [String],
}

#[derive(Serialize)]
struct Line<'a> {
    key: KeyId,
    status: Option<&'a str>,
    ending: Option<State>,
}

impl Plan {
    pub(super) async fn run(self, location: &Location, out: &mut Output) -> Result {
        let mut query = Query::default();
        (query.tool, query.text) = (self.tool.clone(), self.text.clone());
        (query.since, query.before) = (self.since, self.before);
        let Doubts { all, now, .. } = Doubts::read(&location.open(Access::Read)?, query).await?;
        if all.is_empty() {
            return Err(Exit::NotFound
                .because(format!("no unknown record in `{}` matches", location.namespace())));
        }
        let Matched { groups, unclear, remarks } = self.matched(all)?;
        let endings = self.endings(&groups)?;
        let planned = Vec::from_iter(groups.iter().zip(endings));
        self.write(&planned)?;

        if out.wants_json() {
            let records = planned.iter().flat_map(|&(Group { status, records, .. }, ending)| {
                records.iter().map(move |(it, _)| Line {
                    key: it.seen.key,
                    status: status.as_deref(),
                    ending,
                })
            });
            let unclear =
                unclear.iter().map(|(it, why)| super::Left { key: it.seen.key, why }).collect();
            return out.json(&Planned { records: records.collect(), unclear, remarks: &remarks });
        }
        remarks.iter().try_for_each(|remark| out.line(remark.as_str()))?;
        let row = |it: &Doubt, last: &str| {
            let (key, age) = (format!("{:.12}", it.seen.key), words::age(it.since, now));
            [&key, &age, &it.tool, &it.call, last].map(Cell::from).to_vec()
        };
        for (group, ending) in planned {
            let status = group
                .status
                .as_ref()
                .map_or(String::new(), |it| format!(" with the status \"{it}\""));
            let fate =
                ending.map_or("to stay unknown".to_owned(), |it| format!("to be resolved as {it}"));
            out.section(&format!(
                "{}{status}, {fate}",
                words::count(group.records.len() as u64, "record")
            ))?;
            let rows = group
                .records
                .iter()
                .map(|(it, result)| row(it, result.as_deref().unwrap_or_default()));
            let more = group.records.len().checked_sub(LISTED).filter(|more| *more > 0);
            let more = more.map(|more| vec![format!("and {more} more").into()]);
            out.table(&Vec::from_iter(rows.take(LISTED).chain(more)))?;
            if let Some(caution) =
                group.caution().filter(|_| !matches!(ending, Some(State::Done | State::Failed)))
            {
                out.line(Cell::from(caution).alarming())?;
            }
        }
        if !unclear.is_empty() {
            out.section("Left for you to look at")?;
            out.table(&Vec::from_iter(unclear.iter().map(|(it, why)| row(it, why))))?;
        }
        out.section(
            "Nothing has changed yet. Delete from the plan any line that you do not want, then run",
        )?;
        out.line(format!(
            "idem outage apply {} --reason TEXT",
            words::shell_word(&self.to.to_string_lossy())
        ))
    }

    fn matched(&self, doubts: Vec<Doubt>) -> Result<Matched> {
        let Some(export) = &self.export else {
            return Ok(Matched {
                groups: vec![Group::of(doubts)],
                unclear: Vec::new(),
                remarks: Vec::new(),
            });
        };
        let [key, status, result] = [&self.key_column, &self.status_column, &self.result_column]
            .map(|it| it.clone().unwrap_or_default());
        Matched::read(&super::read(export)?, &Columns { key, status, result }, doubts).map_err(
            |advice| {
                let hint =
                    "hint: `--key-column`, `--status-column` and `--result-column` name columns";
                Exit::Usage.because(advice).with([hint.to_owned()])
            },
        )
    }

    /// What each group becomes. No status is ever taken to mean anything by itself.
    fn endings(&self, groups: &[Group]) -> Result<Vec<Option<State>>> {
        let rules_for = |group: &Group| {
            Vec::from_iter(self.rules.iter().filter(|it| it.status == group.status))
        };
        let missing = groups.iter().filter(|group| rules_for(group).len() != 1).map(|group| {
            let status = group.status.as_ref().map_or(String::new(), |it| format!("{it}="));
            let records = words::count(group.records.len() as u64, "record");
            format!("--as {}  ({records})", words::shell_word(&(status + "ENDING")))
        });
        let missing = Vec::from_iter(missing);
        if !missing.is_empty() {
            let fix =
                "say once what each of these is: done, rejected, failed, not-applied or leave";
            return Err(Exit::Usage.because(fix).with(missing));
        }
        let ending =
            |group: &Group| rules_for(group)[0].ending.filter(|it| group.endings.contains(it));
        Ok(groups.iter().map(ending).collect())
    }

    fn write(&self, planned: &[(&Group, Option<State>)]) -> Result {
        let mut text = "# Each line that is no comment resolves one record, when `idem outage apply` is run.\n".to_owned();
        for (group, ending) in
            planned.iter().filter_map(|(group, ending)| Some((group, (*ending)?)))
        {
            for (Doubt { seen, tool, call, .. }, result) in &group.records {
                let result =
                    result.as_deref().filter(|_| ending == State::Done).unwrap_or_default();
                text += &format!(
                    "\n# {} {call}\n{}\n",
                    escape(tool),
                    format!("{ending} {seen} {result}").trim_end()
                );
            }
        }
        let mut options = std::fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let written = options
            .write(true)
            .create_new(true)
            .open(&self.to)
            .and_then(|mut it| it.write_all(text.as_bytes()));
        written.map_err(|error| {
            Exit::Usage.because(format!(
                "the plan cannot be written to `{}`: {error}; name a new file",
                self.to.display()
            ))
        })
    }
}
