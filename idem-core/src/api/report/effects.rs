//! All that happened to one customer, order or conversation: each effect once, in time order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::verdict::{Answer, Verdict};
use super::{trace, words};
use crate::api::Ledger;
use crate::base::{Invalid, Json, KeyId, MAX_NAME_BYTES, Timestamp};
use crate::model::{
    Damage, Entry, Error, Event, Fit, HELD_ARGUMENTS_BYTES, Origin, Record, State, folded,
};
use crate::store::{HistoryQuery, Query};

const MENTIONS: usize = 20;
/// Of the calls that a record turned away in one turn, so many are shown with their arguments.
const REFUSALS: usize = 3;

const NARROW: &str =
    "Another call may repeat one of these. To compare them all, look up the customer or the order.";

/// How much to read.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The verdict covers this many records, and says so if there are more.
    pub records: usize,
    /// The latest so many of them are told with their histories.
    pub told: usize,
    /// The [`Query::effort`] of the search for mentions.
    pub effort: Option<usize>,
}

/// The calls that have one value, or belong to the conversation or the key that it names.
pub struct Effects {
    /// On all that were read.
    pub verdict: Verdict,
    /// Those that took effect or may have, oldest first.
    pub effects: Vec<Effect>,
    /// Those that did not, oldest first.
    pub without_effect: Vec<Effect>,
    /// How many earlier ones are in neither list.
    pub untold: usize,
    /// The newest records that only have the value inside a longer one. The verdict leaves them out.
    /// There are none if [`Bounds::records`] was reached.
    pub mentions: Vec<Arc<Record>>,
    /// Whether the value names a conversation.
    pub is_conversation: bool,
    /// The rows that could not be read.
    pub damaged: Vec<Damage>,
}

/// One intent.
pub struct Effect {
    /// As it stands, and perhaps abridged.
    pub record: Arc<Record>,
    /// When the run that counts began.
    pub at: Timestamp,
    /// What each turn or operator did with it.
    pub lines: Vec<Line>,
    /// Its parts, and the calls that undo it.
    pub beneath: Vec<Effect>,
}

/// What one turn or operator did with a record.
pub struct Line {
    /// When that began.
    pub at: Timestamp,
    /// The conversation and turn, or the operator.
    pub who: String,
    /// `started → done → replayed ×2`
    pub story: String,
    /// The arguments of the calls that were held or in conflict.
    pub refused: Vec<String>,
}

impl Effects {
    /// Reads the calls that have `value`.
    pub async fn of(ledger: &Ledger, value: &str, bounds: Bounds) -> Result<Self, Error> {
        let value = value.trim();
        if value.is_empty() || value.len() > MAX_NAME_BYTES {
            let fix = format!(
                "give a customer, an order or another value of 1 to {MAX_NAME_BYTES} bytes"
            );
            return Err(Invalid::new(fix).into());
        }
        let (records, damaged) = Default::default();
        let mut reader = Reader { ledger, bounds, records, damaged, is_cut_short: false };
        let is_conversation = reader.find(value).await?;
        reader.follow_links().await?;
        let mentions = reader.mentions(value).await?;

        let all = std::mem::take(&mut reader.records).into_values();
        let mut calls = Vec::from_iter(all.filter(|it| is_worth_telling(it)));
        calls.sort_by_key(|it| (it.runs.first_at, it.created_at, it.round()));
        let known = BTreeSet::from_iter(calls.iter().map(|it| it.key));
        let mut beneath = BTreeMap::<_, Vec<_>>::new();
        for call in &calls {
            let above = call.undoes().into_iter().chain(call.parent).find(|it| known.contains(it));
            beneath.entry(above).or_default().push(Arc::clone(call));
        }
        let mut top = beneath.remove(&None).unwrap_or_default();
        let told = top.split_off(top.len().saturating_sub(bounds.told));
        let (mut effects, mut without_effect) = (Vec::new(), Vec::new());
        for record in told {
            let list = if record.may_have_effect() { &mut effects } else { &mut without_effect };
            list.push(reader.tell(record, &mut beneath).await?);
        }
        let calls = Vec::from_iter(calls.iter().map(|it| &**it));
        let mut verdict = Verdict::on(&calls, &reader.passed_holds(&calls).await?, reader.gap());
        if verdict.answer == Answer::Clear && !calls.iter().any(|it| was_asked_with(it, value)) {
            verdict.reasons.push(NARROW.to_owned());
        }
        Ok(Self {
            verdict,
            effects,
            without_effect,
            untold: top.len(),
            mentions,
            is_conversation,
            damaged: reader.damaged,
        })
    }
}

/// A link is told with the record that it leads to, and a withdrawn provisional claim is no call.
fn is_worth_telling(record: &Record) -> bool {
    let is_withdrawn = record.state() == State::NotApplied && record.retention_secs == 0;
    record.is_call() && record.attached_to().is_none() && !is_withdrawn
}

fn was_asked_with(record: &Record, value: &str) -> bool {
    let asked = record.business_key().into_iter().chain([record.arguments()]);
    asked.flat_map(Json::values).any(|it| folded(&it) == folded(value))
}

struct Reader<'a> {
    ledger: &'a Ledger,
    bounds: Bounds,
    records: BTreeMap<KeyId, Arc<Record>>,
    damaged: Vec<Damage>,
    is_cut_short: bool,
}

impl Reader<'_> {
    fn pass_over(&mut self, damaged: Vec<Damage>) {
        for damage in damaged {
            self.damaged.extend((!self.damaged.contains(&damage)).then_some(damage));
        }
    }

    fn gap(&self) -> Option<String> {
        let damaged = words::count(self.damaged.len() as u64, "damaged row");
        match (self.is_cut_short, self.damaged.is_empty()) {
            (true, _) => Some(
                "There were too many records to read at once, so older ones are left out."
                    .to_owned(),
            ),
            (_, false) => Some(format!("{damaged} could not be read; run `idem verify`.")),
            _ => None,
        }
    }

    /// Returns whether `value` names a conversation.
    async fn find(&mut self, value: &str) -> Result<bool, Error> {
        let given = Some(value.to_owned());
        self.gather(Query { text: given.clone(), fit: Some(Fit::Whole), ..Query::default() })
            .await?;
        self.gather(Query { conversation: given.clone(), ..Query::default() }).await?;
        if value.len() >= 12 && value.chars().all(|it| it == '-' || it.is_ascii_hexdigit()) {
            self.gather(Query { key: given.clone(), ..Query::default() }).await?;
        }
        // Only its history says which other conversations' business keys it has called.
        let mut visits = HistoryQuery {
            conversation: given,
            limit: Some(usize::MAX),
            ..HistoryQuery::default()
        };
        loop {
            let page = self.ledger.entries(visits.clone()).await?;
            let is_conversation = visits.cursor.is_some() || !page.items.is_empty();
            self.pass_over(page.damaged);
            for entry in page.items {
                self.fetch(entry.key).await?;
            }
            if !page.more || self.is_cut_short {
                return Ok(is_conversation);
            }
            visits.cursor = page.cursor;
        }
    }

    async fn gather(&mut self, mut query: Query) -> Result<(), Error> {
        query.outlines = true;
        loop {
            query.limit = Some(self.bounds.records.saturating_sub(self.records.len()));
            let page = self.ledger.records(query.clone()).await?;
            self.pass_over(page.damaged);
            self.records.extend(page.items.iter().map(|it| (it.key, it.outline())));
            if !page.more || self.records.len() >= self.bounds.records {
                self.is_cut_short |= page.more;
                return Ok(());
            }
            query.cursor = page.cursor;
        }
    }

    /// The record, if it is new to this reader.
    async fn fetch(&mut self, key: KeyId) -> Result<Option<Arc<Record>>, Error> {
        if self.records.contains_key(&key) {
            return Ok(None);
        }
        if self.records.len() >= self.bounds.records {
            self.is_cut_short = true;
            return Ok(None);
        }
        let found = match self.ledger.outline(key).await {
            Err(Error::Store(error)) if error.is_unreadable_row() => {
                let is_named = self.damaged.iter().any(|it| it.key == Some(key));
                self.damaged.extend(
                    (!is_named).then(|| Damage::new(Some(*key.as_bytes()), "a record", &error)),
                );
                None
            }
            found => found?,
        };
        self.records.extend(found.clone().map(|record| (key, record)));
        Ok(found)
    }

    /// Adds the records that those found lead to, undo, are undone by, or have as parts or as a parent.
    async fn follow_links(&mut self) -> Result<(), Error> {
        let mut unread = Vec::from_iter(self.records.values().cloned());
        while let Some(record) = unread.pop() {
            let first_round = (record.round() > 0).then(|| record.round_id().root);
            let others =
                [record.attached_to(), record.undoes(), record.round.undoing, record.parent];
            for key in others.into_iter().flatten().chain(first_round) {
                unread.extend(self.fetch(key).await?);
            }
        }
        let has_parts = |it: &&Arc<Record>| it.live_parts > 0 || it.unwinding.is_some();
        let mut parents = Vec::from_iter(self.records.values().filter(has_parts).cloned());
        parents.sort_by_key(|it| std::cmp::Reverse(it.runs.first_at));
        for parent in parents.iter().take(self.bounds.told) {
            self.gather(Query { parent: Some(parent.key), ..Query::default() }).await?;
        }
        Ok(())
    }

    async fn mentions(&mut self, value: &str) -> Result<Vec<Arc<Record>>, Error> {
        if self.is_cut_short {
            // There are too many that have the value itself.
            return Ok(Vec::new());
        }
        let (text, fit) = (Some(value.to_owned()), Some(Fit::Words));
        let (limit, effort) = (Some(MENTIONS + self.records.len()), self.bounds.effort);
        let query = Query { text, fit, limit, effort, without_links: true, ..Query::default() };
        let page = self.ledger.records(query).await?;
        let others = page.items.into_iter().filter(|it| !self.records.contains_key(&it.key));
        Ok(others.take(MENTIONS).map(|it| it.outline()).collect())
    }

    /// Each of `calls` that held another, with that one's record.
    async fn passed_holds<'a>(&self, calls: &[&'a Record]) -> Result<Vec<[&'a Record; 2]>, Error> {
        let mut passed = Vec::new();
        for (at, &holder) in calls.iter().enumerate().filter(|(_, it)| it.times(Event::Held) > 0) {
            let history = self.ledger.history(holder.key).await?;
            let held = Vec::from_iter(history.iter().filter(|it| it.event == Event::Held));
            let was_held = |later: &&&Record| {
                let asked_for = Some(later.arguments().excerpt(HELD_ARGUMENTS_BYTES));
                let is_its = |it: &&Entry| {
                    it.detail == asked_for && it.origin.conversation == later.origin.conversation
                };
                later.tool == holder.tool
                    && (holder.passed_by == Some(later.key) || held.iter().any(is_its))
            };
            passed.extend(calls[at + 1..].iter().find(was_held).map(|later| [holder, *later]));
        }
        Ok(passed)
    }

    async fn tell(
        &mut self,
        record: Arc<Record>,
        beneath: &mut BTreeMap<Option<KeyId>, Vec<Arc<Record>>>,
    ) -> Result<Effect, Error> {
        let history = self.ledger.history(record.key).await?;
        // A settle over HTTP need not say whose it is.
        let is_same_cause = |a: &Entry, b: &Entry| {
            cause(a) == cause(b)
                || (b.event == Event::Settled
                    && cause(b) == [&None; 3]
                    && a.state == State::Pending)
        };
        let listed = history.chunk_by(is_same_cause).map(Line::of);
        let lines = listed.chain(Line::of_unlisted(&record, &history)).collect();
        let mut effect = Effect { at: record.runs.first_at, lines, beneath: Vec::new(), record };
        for inner in beneath.remove(&Some(effect.record.key)).unwrap_or_default() {
            effect.beneath.push(Box::pin(self.tell(inner, beneath)).await?);
        }
        Ok(effect)
    }
}

fn cause(entry: &Entry) -> [&Option<String>; 3] {
    [&entry.origin.conversation, &entry.origin.turn, &entry.by]
}

impl Line {
    /// The end of a storm, which the record has counted and its history does not list yet.
    fn of_unlisted(record: &Record, history: &[Entry]) -> Option<Self> {
        let rest = Vec::from_iter(record.tallies.iter().filter_map(|(event, tally)| {
            let last = history.iter().rfind(|entry| entry.event == *event)?.clone();
            let count = tally.total.checked_sub(tally.listed).filter(|count| *count > 0)?;
            Some(Entry { count, detail: None, arguments: None, ..last })
        }));
        let (at, story) =
            (rest.iter().map(|it| it.at).max()?, trace::steps(&Vec::from_iter(&rest)));
        Some(Self {
            at,
            who: "and since then".to_owned(),
            story: story.join(", "),
            refused: Vec::new(),
        })
    }

    fn of(entries: &[Entry]) -> Self {
        let Entry { at, origin: Origin { conversation, turn, .. }, by, .. } = &entries[0];
        let who = match by {
            Some(_) => words::labelled(&[("operator", by)]),
            None => words::labelled(&[("conversation", conversation), ("turn", turn)]),
        };
        let mut refused = Vec::from_iter(entries.iter().filter_map(words::refused));
        refused.dedup();
        refused.truncate(REFUSALS);
        Self { at: *at, who, story: trace::steps(&Vec::from_iter(entries)).join(" → "), refused }
    }
}
