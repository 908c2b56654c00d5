//! Whether any of some calls took effect twice.

use std::collections::BTreeMap;

use serde::Serialize;

use super::words::{count, short_key};
use crate::base::{Json, excerpt};
use crate::model::{Permit, Record, State, folded};

/// The answer, gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// One intent took effect twice.
    Duplicated,
    /// Only a person can tell whether a repeat was meant.
    Possible,
    /// Some call's outcome is still open.
    Open,
    /// Not every record was read.
    Incomplete,
    /// Nothing took effect twice.
    Clear,
    /// There is no call to speak of.
    NoCalls,
}

/// The answer, with its grounds.
pub struct Verdict {
    /// The gravest finding's.
    pub answer: Answer,
    /// A sentence for each finding, gravest first, and then one for how often each tool took effect.
    pub reasons: Vec<String>,
}

impl Answer {
    /// In one sentence.
    pub fn sentence(self) -> &'static str {
        match self {
            Self::Duplicated => "Duplicated: a call took effect twice.",
            Self::Possible => "Possibly duplicated: check that each repeat was meant.",
            Self::Open => "Not known yet: a call may or may not have taken effect.",
            Self::Incomplete => "Not known: some records were not read.",
            Self::Clear => "No duplicates: none of these calls took effect twice.",
            Self::NoCalls => "No call in the ledger has this value.",
        }
    }
}

/// Each kind of finding names this many records at most.
const NAMED: usize = 5;

/// What one record shows by itself: the answer, the test, and what is said of it.
type Rule = (Answer, fn(&Record) -> bool, &'static str);

const SUCCEEDED_TWICE: Rule = (Answer::Duplicated, Record::has_succeeded_twice, "succeeded twice");

const QUESTIONS: [Rule; 6] = [
    (
        Answer::Possible,
        |it| it.has_a_double() && !it.has_succeeded_twice() && it.overtaken_run().is_none(),
        "took effect after another call had started in its place",
    ),
    (
        Answer::Possible,
        |it| it.permit() == Some(Permit::AskModel) && stands(it),
        "was in doubt, and a model chose to send it again",
    ),
    (
        Answer::Open,
        |it| it.overtaken_run() == Some(State::Unknown),
        "took effect under an earlier provider key, and may have under its latest too: ask its \
         provider, and run `idem confirm`",
    ),
    (
        Answer::Open,
        |it| it.runs.is_disputed && stands(it) && !it.is_reopened() && !it.is_confirmed(),
        "is recorded as done, but its run then reported that nothing happened: ask its provider, \
         and confirm or reopen it",
    ),
    (Answer::Open, |it| it.state() == State::Unknown, "is in doubt: ask its provider"),
    (Answer::Open, |it| it.state() == State::Pending, "is still running"),
];

impl Verdict {
    /// On `calls`, oldest first. `gap` says what is missing from them, and `passed` has each that held a
    /// call with the record of that call, if it ran all the same.
    pub(super) fn on(calls: &[&Record], passed: &[[&Record; 2]], gap: Option<String>) -> Self {
        let standing = Vec::from_iter(calls.iter().copied().filter(|it| stands(it)));
        let mut findings = Vec::from_iter(gap.map(|gap| (Answer::Incomplete, gap)));
        let mut find = |answer, sentences: Vec<String>| {
            let more = sentences.len().checked_sub(NAMED).filter(|more| *more > 0);
            let more = more.map(|more| format!("And {more} more like these."));
            findings.extend(sentences.into_iter().take(NAMED).chain(more).map(|it| (answer, it)));
        };
        let each = |(_, is_found, words): &Rule| {
            let found = calls.iter().filter(|it| is_found(it));
            Vec::from_iter(found.map(|it| format!("{} {words}.", name(&[it]))))
        };
        find(SUCCEEDED_TWICE.0, each(&SUCCEEDED_TWICE));
        let unended =
            standing.iter().copied().filter(|it| it.state() == State::Done && !it.is_reopened());
        let rounds = several(unended, |it| it.round_id().root);
        find(
            Answer::Duplicated,
            rounds.map(|it| format!("{} took effect in each round.", name(&it))).collect(),
        );
        let twins = several(standing.iter().copied().filter(|it| is_intent(it)), likeness);
        let repeated = |all: Vec<&Record>| {
            format!("{} took effect {} times with the same arguments.", name(&all), all.len())
        };
        find(Answer::Possible, twins.map(repeated).collect());
        let is_reworded = |[first, second]: &&[&Record; 2]| {
            stands(first) && stands(second) && likeness(first) != likeness(second)
        };
        let reworded = |it: &[&Record; 2]| {
            format!(
                "{} both took effect, although the second was first held as a possible rewording.",
                name(it)
            )
        };
        find(Answer::Possible, passed.iter().filter(is_reworded).map(reworded).collect());
        QUESTIONS.iter().for_each(|rule| find(rule.0, each(rule)));

        findings.sort_by_key(|(answer, _)| *answer);
        let otherwise = if calls.is_empty() { Answer::NoCalls } else { Answer::Clear };
        let answer = findings.first().map_or(otherwise, |(answer, _)| *answer);
        let reasons = findings.into_iter().map(|(_, sentence)| sentence);
        Self { answer, reasons: reasons.chain(summary(calls)).collect() }
    }
}

/// Whether it had an effect that has not been taken back.
fn stands(record: &Record) -> bool {
    matches!(record.state(), State::Done | State::Partly) && !record.is_undone()
}

/// Parts go by their parents, and undoings by what they undo.
fn is_intent(record: &Record) -> bool {
    record.parent.is_none() && record.undoes().is_none() && !record.tombstone
}

/// All that the tool was asked, less what it ignores. The fingerprint leaves out the key arguments.
fn likeness(record: &Record) -> impl Ord + use<> {
    let mut members: BTreeMap<String, Json> = record.arguments().decode().unwrap_or_default();
    members.retain(|name, _| record.arguments.keys.contains(name));
    // As a look-up compares them, since a model may write `1002` or `"1002"`.
    let values = members.values().chain(record.business_key()).flat_map(Json::values);
    let key = Vec::from_iter(values.map(|it| folded(&it)));
    (record.tool.clone(), record.arguments.fingerprint, key)
}

/// The groups of two or more that `by` makes.
fn several<'a, K: Ord>(
    records: impl Iterator<Item = &'a Record>,
    by: impl Fn(&Record) -> K,
) -> impl Iterator<Item = Vec<&'a Record>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    records.for_each(|record| groups.entry(by(record)).or_default().push(record));
    groups.into_values().filter(|group| group.len() > 1)
}

fn name(records: &[&Record]) -> String {
    let keys = Vec::from_iter(records.iter().take(NAMED).map(|it| short_key(it)));
    let tool = records.first().map_or(String::new(), |it| excerpt(&it.tool, 80));
    format!("{tool} ({}{})", keys.join(", "), if records.len() > NAMED { ", …" } else { "" })
}

/// `Took effect: charge 2 times (1 undone), refund 1 time.`
fn summary(calls: &[&Record]) -> Option<String> {
    let mut tools = BTreeMap::<_, (u64, u64)>::new();
    for call in calls.iter().filter(|it| stands(it) || it.is_undone()) {
        let (times, undone) = tools.entry(call.counted_as()).or_default();
        *times += call.successes() as u64;
        *undone += u64::from(call.is_undone());
    }
    let phrases = Vec::from_iter(tools.into_iter().map(|(tool, (times, undone))| {
        let undone = if undone > 0 { format!(" ({undone} undone)") } else { String::new() };
        format!("{} {}{undone}", excerpt(&tool, 80), count(times, "time"))
    }));
    (!phrases.is_empty()).then(|| format!("Took effect: {}.", phrases.join(", ")))
}
