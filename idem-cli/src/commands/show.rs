//! `idem show`

use std::sync::Arc;

use idem::{Entry, Event, Json, KeyId, Ledger, Parts, Record, State, Timestamp};
use idem_core::report::standing::later_round;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::exit::Result;
use crate::location::{Access, Location};
use crate::output::{Cell, Output, escape_json, json, words};
use crate::{find, parse};

/// The columns given to arguments or a result. `--json` has them whole.
const VALUE_WIDTH: usize = 2000;

const ENDINGS: [&str; 5] = [
    "--done [--result JSON]",
    "--rejected",
    "--failed",
    "--not-applied",
    "--partly --result JSON --remainder JSON",
];
/// The ledger refuses these while a part stands.
const ENDINGS_WITHOUT_EFFECT: [&str; 2] = ["--rejected", "--not-applied"];

#[derive(clap::Args)]
pub struct Show {
    /// The first digits of a key, or a provider key
    #[arg(value_parser = parse::key, required_unless_present = "tool")]
    key: Option<String>,

    /// With --business-key, in place of KEY: the tool
    #[arg(long, requires = "business_key", conflicts_with_all = ["key", "all_namespaces"])]
    tool: Option<String>,

    /// Show the round that stands for this business key: JSON, or else a string
    #[arg(long, value_name = "VALUE", value_parser = parse::business_key)]
    #[arg(requires = "tool", conflicts_with = "key")]
    business_key: Option<Box<RawValue>>,

    /// Look in every namespace
    #[arg(long)]
    all_namespaces: bool,
}

/// All that is known of one record.
struct Dossier {
    record: Arc<Record>,
    history: Vec<Entry>,
    parts: Parts,
    later_round: Option<KeyId>,
}

#[derive(Serialize)]
struct Shown<'a> {
    record: json::Record<'a>,
    history: Vec<json::Entry<'a>>,
    parts: Vec<json::Record<'a>>,
    missing_parts: usize,
    latest_round: Option<KeyId>,
    attached_to: Option<Box<Shown<'a>>>,
}

impl Show {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let ledger = location.open(Access::Read)?;
        let key = match self.tool.zip(self.business_key) {
            Some((tool, value)) => find::standing_round(&ledger, location, &tool, &value).await?,
            None => self.key.unwrap_or_default(),
        };
        let (record, now) = find::record(&ledger, location, &key, self.all_namespaces).await?;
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
        let later_round = later_round(ledger, &record).await?;
        Ok(Self { history, parts: ledger.parts(&record).await?, later_round, record })
    }

    fn shown<'a>(&'a self, original: Option<&'a Self>) -> Shown<'a> {
        Shown {
            record: json::Record::of(&self.record),
            history: self.history.iter().map(json::Entry::of).collect(),
            parts: json::Record::all(&self.parts.records),
            missing_parts: self.parts.missing,
            latest_round: self.later_round,
            attached_to: original.map(|original| Box::new(original.shown(None))),
        }
    }

    fn print(&self, now: Timestamp, out: &mut Output) -> Result {
        out.table(&fields(&self.record, self.later_round, now))?;
        if self.history.iter().any(|entry| entry.event == Event::Duplicate) {
            let warning = "Two runs of this call succeeded: look for a duplicate at the provider.";
            out.line("")?;
            out.line(Cell::from(warning).alarming())?;
        }
        self.print_parts(out)?;
        if !self.history.is_empty() {
            out.section("History")?;
            let rows = self.history.iter().flat_map(|entry| {
                let (time, cause) =
                    (words::time(entry.at), words::cause(entry, self.record.origin()));
                let beside = words::refused(entry).map(|refused| {
                    format!(
                        "refused   {refused}\non record {}",
                        words::compared_with(&self.record, entry)
                    )
                });
                let detail = entry.detail.clone().filter(|_| entry.event != Event::Held);
                let detail = Vec::from_iter(detail.into_iter().chain(beside)).join("\n");
                words::with_lines(
                    vec![time.into(), words::event(entry).into(), cause.into()],
                    &detail,
                )
            });
            out.table(&rows.collect::<Vec<_>>())?;
        }
        print_next_step(&self.record, &self.parts, out)
    }

    fn print_parts(&self, out: &mut Output) -> Result {
        let Parts { records, missing, .. } = &self.parts;
        if records.is_empty() && *missing == 0 {
            return Ok(());
        }
        out.section("Parts")?;
        out.table(&Vec::from_iter(records.iter().map(|part| words::part(part))))?;
        if *missing > 0 {
            out.line(format!(
                "and {missing} more, done, which have been erased or cannot be read"
            ))?;
        }
        Ok(())
    }
}

fn fields(record: &Record, later_round: Option<KeyId>, now: Timestamp) -> Vec<Vec<Cell>> {
    let (origin, partial) = (record.origin(), record.partial());
    let value = |json: &Json| Cell::from(escape_json(json.as_str())).clipped(VALUE_WIDTH);
    let text = |text: &Option<String>| text.as_deref().map(Cell::from);
    let past = |at| Cell::from(format!("{} ({} ago)", words::time(at), words::age(at, now)));
    let key = |key| Cell::from(format!("{key:.12}"));
    let call = [
        ("Tool", Some(record.tool().into())),
        ("State", Some(Cell::standing(record))),
        ("Meaning", Some(words::meaning(record).into())),
        ("Key", Some(record.key().to_string().into())),
        ("Provider key", Some(record.provider_key().into())),
        ("Namespace", Some(record.namespace().into())),
        ("Conversation", text(&origin.conversation)),
        ("Turn", text(&origin.turn)),
        ("Part of", record.parent().map(key)),
        ("Attached to", record.attached_to().map(key)),
        ("Undoes", record.undoes().map(key)),
        ("Latest round", later_round.map(key)),
        ("Business key", record.business_key().map(value)),
        ("Arguments", (!record.is_tombstone()).then(|| value(record.arguments()))),
        ("Result", record.result().map(value)),
        ("Done so far", partial.as_ref().map(|partial| value(&partial.done))),
        ("Remainder", partial.as_ref().map(|partial| value(&partial.remainder))),
    ];
    let other_results = record.other_results().iter().map(|it| ("Another result", Some(value(it))));
    let error =
        record.failure().map(|it| words::with_lines(vec![Cell::heading("Error")], &it.message));
    let rest = [
        ("Error code", record.failure().and_then(|failure| text(&failure.code))),
        ("Calls", Some(words::totals(record).into())),
        ("First called", Some(past(record.created_at()))),
        ("Unknown since", record.unknown_since().map(past)),
        ("Expires", record.expires_at().map(|at| words::time(at).into())),
    ];
    let row = |(name, value): (&str, Option<Cell>)| Some(vec![Cell::heading(name), value?]);
    let call = call.into_iter().chain(other_results).filter_map(row);
    call.chain(error.unwrap_or_default()).chain(rest.into_iter().filter_map(row)).collect()
}

/// The commands that would settle a record which waits for a person.
fn print_next_step(record: &Record, parts: &Parts, out: &mut Output) -> Result {
    let key = words::short_key(record);
    let namespace = match record.namespace() {
        crate::location::DEFAULT_NAMESPACE => String::new(),
        other => format!(" --namespace {}", words::shell_word(other)),
    };
    let mut open_parts = parts.standing().filter(|it| it.state() == State::Unknown).peekable();
    if let Some(request) = record.approval_request() {
        out.section("Read the arguments, then run one of")?;
        for verb in ["approve", "deny"] {
            out.line(format!("idem {verb} {key} --request {request}{namespace} --reason TEXT"))?;
        }
    } else if record.state() == State::Unknown && open_parts.peek().is_some() {
        out.section("Settle its parts first")?;
        for part in open_parts {
            out.line(format!("idem show {}{namespace}", words::short_key(part)))?;
        }
    } else if record.state() == State::Unknown {
        out.section("Ask the provider what happened, then run one of")?;
        let command = format!("idem resolve {key} --if-runs {}{namespace}", record.runs());
        let had_effects = parts.standing().count() + parts.missing > 0;
        let applies = |ending: &&str| !(had_effects && ENDINGS_WITHOUT_EFFECT.contains(ending));
        for ending in ENDINGS.into_iter().filter(applies) {
            out.line(format!("{command} --reason TEXT {ending}"))?;
        }
    }
    Ok(())
}
