//! `idem effects`

use idem_core::report::effects::{self, Bounds, Effect};
use idem_core::report::verdict::Answer;
use serde::Serialize;

use crate::exit::Result;
use crate::location::{Access, Location};
use crate::output::{Cell, Output, escape_json, json, words};

const BOUNDS: Bounds = Bounds { records: 100_000, told: usize::MAX, effort: None };
const VALUE_BYTES: usize = 240;

#[derive(clap::Args)]
pub struct Effects {
    /// A whole value in a call's key, arguments or result, a conversation's id, or a key
    #[arg(allow_hyphen_values = true)]
    value: String,
}

impl Effects {
    pub async fn run(self, location: &Location, out: &mut Output) -> Result {
        let found =
            effects::Effects::of(&location.open(Access::Read)?, &self.value, BOUNDS).await?;
        found.damaged.iter().for_each(|damage| location.passed_over.name(damage));
        if out.wants_json() {
            return out.json(&Report {
                verdict: found.verdict.answer,
                reasons: &found.verdict.reasons,
                effects: Told::all(&found.effects),
                without_effect: Told::all(&found.without_effect),
                mentions: Vec::from_iter(found.mentions.iter().map(|it| it.key())),
            });
        }
        let verdict = Cell::heading(found.verdict.answer.sentence());
        out.line(if found.verdict.answer == Answer::Duplicated {
            verdict.alarming()
        } else {
            verdict
        })?;
        found.verdict.reasons.iter().try_for_each(|reason| out.line(reason.as_str()))?;
        for (title, effects) in
            [("Took effect, or may have", &found.effects), ("Had no effect", &found.without_effect)]
        {
            if !effects.is_empty() {
                out.section(title)?;
                effects.iter().try_for_each(|effect| print(effect, "", out))?;
            }
        }
        if !found.mentions.is_empty() {
            out.section("Mentioned in a longer value, and left out of the verdict")?;
            let rows = found.mentions.iter().map(|it| {
                vec![
                    words::short_key(it).into(),
                    Cell::standing(it),
                    it.tool().into(),
                    words::arguments(it),
                ]
            });
            out.table(&Vec::from_iter(rows))?;
        }
        if found.verdict.answer == Answer::NoCalls {
            out.note("hint: `idem list --all-namespaces --text TEXT` finds parts of values too, in any namespace")?;
        }
        Ok(())
    }
}

fn print(Effect { record, at, lines, beneath }: &Effect, indent: &str, out: &mut Output) -> Result {
    let relation =
        if indent.is_empty() { String::new() } else { format!("{}: ", words::relation(record)) };
    out.table(&[vec![
        Cell::heading(&format!("{indent}{relation}{}", record.tool())),
        Cell::standing(record),
        words::time(*at).into(),
        words::short_key(record).into(),
        words::totals(record).into(),
    ]])?;
    out.line(format!("{indent}  {}", words::call(record, VALUE_BYTES)))?;
    if let Some(result) = words::result(record, VALUE_BYTES) {
        out.line(format!("{indent}  returned {result}"))?;
    }
    for result in record.other_results() {
        out.line(
            Cell::from(format!("{indent}  another run returned {}", escape_json(result.as_str())))
                .alarming(),
        )?;
    }
    let rows = lines.iter().flat_map(|line| {
        let refused: String = line.refused.iter().map(|it| format!("\nrefused {it}")).collect();
        let start =
            vec![format!("{indent}  {}", words::time(line.at)).into(), line.who.as_str().into()];
        words::with_lines(start, &(line.story.clone() + &refused))
    });
    out.table(&Vec::from_iter(rows))?;
    beneath.iter().try_for_each(|effect| print(effect, &format!("{indent}  "), out))
}

#[derive(Serialize)]
struct Report<'a> {
    verdict: Answer,
    reasons: &'a [String],
    effects: Vec<Told<'a>>,
    without_effect: Vec<Told<'a>>,
    mentions: Vec<idem::KeyId>,
}

#[derive(Serialize)]
struct Told<'a> {
    record: json::Record<'a>,
    /// Large arguments or results are strings that hold their starts.
    abridged: bool,
    at: String,
    story: Vec<Line<'a>>,
    beneath: Vec<Told<'a>>,
}

#[derive(Serialize)]
struct Line<'a> {
    at: String,
    who: &'a str,
    what: &'a str,
    refused: &'a [String],
}

impl<'a> Told<'a> {
    fn all(effects: &'a [Effect]) -> Vec<Self> {
        let line = |it: &'a effects::Line| Line {
            at: it.at.to_string(),
            who: &it.who,
            what: &it.story,
            refused: &it.refused,
        };
        let told = |it: &'a Effect| Self {
            record: json::Record::of(&it.record),
            abridged: it.record.is_abridged(),
            at: it.at.to_string(),
            story: it.lines.iter().map(line).collect(),
            beneath: Self::all(&it.beneath),
        };
        effects.iter().map(told).collect()
    }
}
