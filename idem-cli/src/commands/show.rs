//! `idem show`

use std::sync::Arc;

use idem::{Entry, Event, Json, Ledger, Parts, Record, State, Timestamp};
use serde::Serialize;

use crate::exit::Result;
use crate::location::{Access, Location};
use crate::output::{Cell, Output, escape_json, json, words};
use crate::{find, parse};

/// The columns given to arguments or a result. `--json` has them whole.
const VALUE_WIDTH: usize = 2000;

#[derive(clap::Args)]
pub struct Show {
    /// The first digits of a key, or a provider key
    #[arg(value_parser = parse::key)]
    key: String,

    /// Look in every namespace
    #[arg(long)]
    all_namespaces: bool,
}

/// All that is known of one record.
struct Dossier {
    record: Arc<Record>,
    history: Vec<Entry>,
    parts: Parts,
}

#[derive(Serialize)]
struct Shown<'a> {
    record: json::Record<'a>,
    history: Vec<json::Entry<'a>>,
    parts: Vec<json::Record<'a>>,
    missing_parts: usize,
    attached_to: Option<Box<Shown<'a>>>,
}

impl Show {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let ledger = location.open(Access::Read)?;
        let (record, now) = find::record(&ledger, location, &self.key, self.all_namespaces).await?;
        let ledger = ledger.namespace(record.namespace())?;
        let mut original = None;
        if let Some(key) = record.attached_to()
            && let Some(record) = ledger.record(key).await?
        {
            original = Some(Dossier::read(&ledger, record).await?);
        }
        let dossier = Dossier::read(&ledger, record).await?;

        if out.wants_json() {
            return out.json(&dossier.shown(original.as_ref()));
        }
        dossier.print(now, out)?;
        if let Some(original) = original {
            out.section("The earlier record, whose outcome this one shares")?;
            original.print(now, out)?;
        }
        Ok(())
    }
}

impl Dossier {
    async fn read(ledger: &Ledger, record: Arc<Record>) -> Result<Self> {
        let history = ledger.history(record.key()).await?;
        Ok(Self { history, parts: ledger.parts(&record).await?, record })
    }

    fn shown<'a>(&'a self, original: Option<&'a Self>) -> Shown<'a> {
        Shown {
            record: json::Record::of(&self.record),
            history: self.history.iter().map(json::Entry::of).collect(),
            parts: json::Record::all(&self.parts.records),
            missing_parts: self.parts.missing,
            attached_to: original.map(|original| Box::new(original.shown(None))),
        }
    }

    fn print(&self, now: Timestamp, out: &mut Output) -> Result {
        out.table(&fields(&self.record, now))?;
        if self.history.iter().any(|entry| entry.event == Event::Duplicate) {
            let warning = "Two runs of this call succeeded: look for a duplicate at the provider.";
            out.line("")?;
            out.line(Cell::from(warning).alarming())?;
        }
        self.print_parts(out)?;
        if !self.history.is_empty() {
            out.section("History")?;
            let rows = self.history.iter().map(|entry| {
                vec![
                    words::time(entry.at).into(),
                    words::event(entry).into(),
                    words::cause(entry, self.record.origin()).into(),
                    entry.detail.as_deref().unwrap_or_default().into(),
                ]
            });
            out.table(&rows.collect::<Vec<_>>())?;
        }
        if self.record.state() == State::Unknown {
            print_next_step(&self.record, out)?;
        }
        Ok(())
    }

    fn print_parts(&self, out: &mut Output) -> Result {
        let Parts { records, missing, .. } = &self.parts;
        if records.is_empty() && *missing == 0 {
            return Ok(());
        }
        out.section("Parts")?;
        let rows = records.iter().map(|part| {
            vec![words::short_key(part).into(), part.state().into(), part.tool().into()]
        });
        out.table(&rows.collect::<Vec<_>>())?;
        if *missing > 0 {
            let since = words::time(self.record.created_at());
            out.line(format!(
                "and {missing} more, done: find them with `idem list --since '{since}'`"
            ))?;
        }
        Ok(())
    }
}

fn fields(record: &Record, now: Timestamp) -> Vec<Vec<Cell>> {
    let origin = record.origin();
    let value = |json: &Json| Cell::from(escape_json(json.as_str())).clipped(VALUE_WIDTH);
    let text = |text: &Option<String>| text.as_deref().map(Cell::from);
    let past = |at| Cell::from(format!("{} ({} ago)", words::time(at), words::age(at, now)));
    let key = |key| Cell::from(format!("{key:.12}"));
    let fields = [
        ("Tool", Some(record.tool().into())),
        ("State", Some(record.state().into())),
        ("Meaning", Some(words::meaning(record).into())),
        ("Key", Some(record.key().to_string().into())),
        ("Provider key", Some(record.provider_key().into())),
        ("Namespace", Some(record.namespace().into())),
        ("Conversation", text(&origin.conversation)),
        ("Turn", text(&origin.turn)),
        ("Part of", record.parent().map(key)),
        ("Attached to", record.attached_to().map(key)),
        ("Business key", record.business_key().map(value)),
        ("Arguments", (!record.is_tombstone()).then(|| value(record.arguments()))),
        ("Result", record.result().map(value)),
        ("Error", record.failure().map(|failure| failure.message.as_str().into())),
        ("Error code", record.failure().and_then(|failure| text(&failure.code))),
        ("Runs", Some(record.runs().to_string().into())),
        ("Replays", Some(record.replays().to_string().into())),
        ("First called", Some(past(record.created_at()))),
        ("Unknown since", record.unknown_since().map(past)),
        ("Expires", record.expires_at().map(|at| words::time(at).into())),
    ];
    fields.into_iter().filter_map(|(name, value)| Some(vec![Cell::heading(name), value?])).collect()
}

fn print_next_step(record: &Record, out: &mut Output) -> Result {
    let mut command =
        format!("idem resolve {} --if-runs {}", words::short_key(record), record.runs());
    if record.namespace() != crate::location::DEFAULT_NAMESPACE {
        command += &format!(" --namespace {}", words::shell_word(record.namespace()));
    }
    out.section("Ask the provider what happened, then run one of")?;
    ["--done [--result JSON]", "--failed", "--not-applied"]
        .into_iter()
        .try_for_each(|ending| out.line(format!("{command} --reason TEXT {ending}")))
}
