//! An operator's questions. The core decides what matches; a store only narrows where to look.

use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{KeyId, Timestamp, is_default};
use crate::machine::{Authority, as_of};
use crate::model::{
    ANY_TERM, Damage, Entry, Fit, INLINE_BYTES, Place, Record, State, Tag, Term, Terms,
    conversation_places, conversation_tag, folded, starting_with, turn_places,
};

/// Where a hosted ledger keeps its tokens. A query of all namespaces leaves it out.
#[doc(hidden)]
pub const TOKENS_NAMESPACE: &str = "idem:tokens";

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

/// A page ends early once it holds this much, so that large records keep memory bounded.
const PAGE_BYTES: usize = 16 << 20;

/// More words of a search would cost its index more than they narrow it.
const MOST_WORDS: usize = 8;

/// Which records to list. Each field that is set narrows the list.
///
/// ```
/// # use idem_core as idem;
/// let mut unknown = idem::Query::default();
/// unknown.states = vec![idem::State::Unknown];
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Query {
    /// Records in any of these states. One whose lease has lapsed counts as unknown.
    pub states: Vec<State>,
    /// Records of this tool.
    pub tool: Option<String>,
    /// Records first run in this conversation.
    pub conversation: Option<String>,
    /// Records first run in this turn.
    pub turn: Option<String>,
    /// The start of a key in hex, or a provider key that the record has or had.
    pub key: Option<String>,
    /// Text in the business key, the arguments, a result or the error, in any case.
    pub text: Option<String>,
    /// Records created at or after this time.
    pub since: Option<Timestamp>,
    /// Records created before this time.
    pub before: Option<Timestamp>,
    /// Records of every namespace, and not only the ledger's.
    pub all_namespaces: bool,
    /// Where to continue: the previous page's [`Page::cursor`].
    pub cursor: Option<u64>,
    /// The most records on a page: 100 unless set, and 1,000 at most.
    pub limit: Option<usize>,
    /// Large records may come [abridged](Record::is_abridged), which spares reading their payloads.
    #[serde(skip_serializing_if = "is_default")]
    pub outlines: bool,
    /// Also the records that only number a turn, or pin it to a round. A query for one turn always
    /// has its pins.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "is_default")]
    pub pins: bool,
    /// A page ends, even an empty one, after looking at about this many small records.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<usize>,
    /// Records that match `text` just so closely.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) fit: Option<Fit>,
    /// The calls that were made in the body of this one.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) parent: Option<KeyId>,
    /// Not the records that only lead to another.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) without_links: bool,
    /// Unresolved records, and outcomes that are known to have missed their callers.
    pub(crate) only_open: bool,
    pub(crate) namespace: String,
}

/// Where a store need look for the records of a [`Query`]. Looking at more is always right, so
/// treat a variant that you do not know as [`RecordScan::All`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RecordScan {
    /// Those whose key is in this range.
    Keys(RangeInclusive<[u8; 32]>),
    /// Those that have a [`watch`](super::Index::watch). On a busy ledger most of these only await a receipt,
    /// so narrow them by [`Query::places`] and [`Query::is_for_unresolved`].
    Watched,
    /// Those whose [`place`](super::Index::place) is in this range.
    Places(RangeInclusive<Place>),
    /// Those that have every term of at least one of these groups: all among [`Record::terms`], or all
    /// among [those of one payload](Record::terms_of).
    Terms(Vec<Vec<Term>>),
    /// All of them.
    All,
}

impl Query {
    /// The namespace of the ledger that asks.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Who may ask it within its namespace. An agent may ask what a recap does: for one turn, or
    /// for the open calls of one conversation. It may also ask what `confirm` does, for a provider key.
    pub fn authority(&self) -> Authority {
        let is_narrow = self.conversation.is_some() && (self.turn.is_some() || self.only_open);
        let is_exact = self.key.as_deref().is_some_and(is_provider_key);
        let is_search =
            self.all_namespaces || (self.key.is_some() && !is_exact) || self.text.is_some();
        if (is_narrow || is_exact) && !is_search { Authority::Agent } else { Authority::Operator }
    }

    /// For a store: where to look.
    pub fn scan(&self) -> RecordScan {
        if let Some(key) = &self.key {
            let digits = key.replace('-', "");
            let shared = if is_provider_key(key) {
                KeyId::SHARED_WITH_PROVIDER_KEY
            } else {
                digits.len() / 2
            };
            // What is not hex matches nothing, so any small range will do for it.
            let prefix = digits.get(..shared * 2).and_then(|even| hex::decode(even).ok());
            return RecordScan::Keys(starting_with(&prefix.unwrap_or_else(|| vec![0; 32])));
        }
        let is_indexed = self.turn.is_none() && !self.all_namespaces && !self.pins;
        // Approvals are found sooner by their term.
        let is_watched = |state: &State| {
            state.is_watched() && (!is_indexed || self.states != [State::AwaitingApproval])
        };
        if self.only_open || (!self.states.is_empty() && self.states.iter().all(is_watched)) {
            return RecordScan::Watched;
        }
        match self.places() {
            Some(places) => RecordScan::Places(places),
            None if is_indexed => RecordScan::Terms([self.terms(), vec![vec![ANY_TERM]]].concat()),
            None => RecordScan::All,
        }
    }

    /// For a store: a range that has the [`place`](super::Index::place) of every record that it selects.
    pub fn places(&self) -> Option<RangeInclusive<Place>> {
        let conversation = self.conversation.as_deref().filter(|_| !self.all_namespaces)?;
        Some(match &self.turn {
            Some(turn) => turn_places(&self.namespace, conversation, turn),
            None => conversation_places(&self.namespace, conversation),
        })
    }

    /// For a store: whether it selects only unresolved records, which have no [`expires_at`](super::Index::expires_at).
    pub fn is_for_unresolved(&self) -> bool {
        !self.states.is_empty() && self.states.iter().all(|state| state.is_unresolved())
    }

    fn terms(&self) -> Vec<Vec<Term>> {
        let (make, text) =
            (Terms::of(&self.namespace), folded(self.text.as_deref().unwrap_or_default()));
        let words = Vec::from_iter(make.words(&text).take(MOST_WORDS));
        match (self.fit, self.parent) {
            (Some(Fit::Whole), _) => vec![vec![make.whole(&text)]],
            (Some(Fit::Words), _) => Vec::from_iter((!words.is_empty()).then_some(words)),
            (_, Some(parent)) => vec![vec![make.parent(parent)]],
            _ => {
                let among = self.tool.as_ref().map_or(make.call(), |tool| make.tool(tool));
                let states = self.states.iter().map(|it| Some(vec![among, make.state(*it)?]));
                let groups = states.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
                groups.unwrap_or_else(|| vec![vec![among]])
            }
        }
    }

    /// For a store that keeps [large payloads apart](Record::split): whether `outline` must be made
    /// whole before it is offered.
    pub fn needs_payloads(&self, outline: &Record) -> bool {
        outline.is_abridged() && (!self.outlines || self.text.is_some()) && self.may_select(outline)
    }

    /// For a store: offers the next record of the scan, in falling order of `row`, a number that
    /// the store gave it when it was first put. Start below [`Query::cursor`], and stop once the
    /// page says that there is [`more`](Page::more).
    ///
    /// Put records on a page in no other way: this applies filters that a store cannot see.
    pub fn offer(&self, page: &mut Page<Arc<Record>>, row: u64, record: Arc<Record>) {
        let record = as_of(record, page.now);
        let bytes = payload_bytes(&record);
        let selected = self.selects(&record).then_some(record);
        page.more |= page.effort > 0 && self.is_spent(page.effort);
        page.effort += 1 + bytes / INLINE_BYTES;
        page.take(row, selected, bytes, self.limit);
    }

    fn selects(&self, record: &Record) -> bool {
        self.may_select(record)
            && (self.states.is_empty() || self.states.contains(&record.state()))
            && (!self.only_open || record.is_open())
            && self.finds_text_in(record)
    }

    pub(super) fn finds_text_in(&self, record: &Record) -> bool {
        let is_wanted = |found| self.fit.is_none_or(|wanted| wanted == found);
        self.text.as_ref().is_none_or(|text| record.fit(text).is_some_and(is_wanted))
    }

    pub(super) fn is_spent(&self, effort: usize) -> bool {
        self.effort.is_some_and(|most| effort >= most)
    }

    pub(crate) fn page_size(&self) -> usize {
        page_size(self.limit)
    }

    pub(super) fn is_full(&self, page: &Page<Arc<Record>>) -> bool {
        let bytes: usize = page.items.iter().map(|record| payload_bytes(record)).sum();
        page.items.len() >= self.page_size()
            || bytes >= PAGE_BYTES
            || page.damaged.len() >= MAX_PAGE
    }

    /// The filters that depend on neither the time nor the payloads.
    fn may_select(&self, record: &Record) -> bool {
        let same =
            |wanted: &Option<String>, found: &Option<String>| wanted.is_none() || wanted == found;
        covers(&self.namespace, self.all_namespaces, &record.namespace)
            && !record.is_settings()
            && (self.pins || record.is_call() || (self.turn.is_some() && record.is_pin()))
            && !(self.without_links && record.attached_to().is_some())
            && self.parent.is_none_or(|parent| record.parent == Some(parent))
            && self.tool.as_ref().is_none_or(|tool| *tool == record.tool)
            && same(&self.conversation, &record.origin.conversation)
            && same(&self.turn, &record.origin.turn)
            && self.since.is_none_or(|since| record.created_at >= since)
            && self.before.is_none_or(|before| record.created_at < before)
            && self.key.as_ref().is_none_or(|key| has_key(record, &key.to_lowercase()))
    }
}

fn payload_bytes(record: &Record) -> usize {
    record.arguments().as_str().len() + record.result().map_or(0, |it| it.as_str().len())
}

fn page_size(limit: Option<usize>) -> usize {
    limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE)
}

pub(super) fn covers(asking: &str, all_namespaces: bool, found: &str) -> bool {
    found == asking || (all_namespaces && found != TOKENS_NAMESPACE)
}

fn is_provider_key(text: &str) -> bool {
    text.contains('-')
}

fn has_key(record: &Record, key: &str) -> bool {
    if is_provider_key(key) {
        return record.generation_of(key).is_some();
    }
    record.key.to_string().starts_with(key)
}

/// Which history entries to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HistoryQuery {
    /// Entries of this record.
    pub key: Option<KeyId>,
    /// Entries that a call in this conversation caused, and all those of its records.
    pub conversation: Option<String>,
    /// Entries of this tool.
    pub tool: Option<String>,
    /// Entries written at or after this time.
    pub since: Option<Timestamp>,
    /// Entries of every namespace, and not only the ledger's. It does not widen `conversation`.
    pub all_namespaces: bool,
    /// Where to continue: the previous page's [`Page::cursor`].
    pub cursor: Option<u64>,
    /// The most entries on a page: 100 unless set, and 1,000 at most.
    pub limit: Option<usize>,
    pub(crate) namespace: String,
}

/// Which entries a store offers to a [`HistoryQuery`]: exactly these. So the list is closed for
/// good, and later filters will be applied by [`HistoryQuery::offer`].
#[derive(Clone, Debug)]
pub enum EntryScan {
    /// Those of one record.
    Key(KeyId),
    /// Those of the records in `places`, and those that were appended with `visit`.
    Conversation {
        /// A range of [`place`](super::Index::place)s.
        places: RangeInclusive<Place>,
        /// See [`Write::Append`](super::Write::Append).
        visit: Tag,
    },
    /// All of them.
    All,
}

impl HistoryQuery {
    /// The namespace of the ledger that asks.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// For a store: which entries to offer. It may leave out those before [`HistoryQuery::since`].
    pub fn scan(&self) -> EntryScan {
        match (self.key, &self.conversation) {
            (Some(key), _) => EntryScan::Key(key),
            (None, Some(conversation)) => EntryScan::Conversation {
                places: conversation_places(&self.namespace, conversation),
                visit: conversation_tag(&self.namespace, conversation),
            },
            (None, None) => EntryScan::All,
        }
    }

    /// For a store: offers the next entry of the scan, in rising order of `row`, a number that
    /// rises in the order of commits. Start above [`HistoryQuery::cursor`], and stop once the page
    /// says that there is [`more`](Page::more).
    pub fn offer(&self, page: &mut Page<Entry>, row: u64, entry: Entry) {
        let selected = covers(&self.namespace, self.all_namespaces, &entry.namespace)
            && self.tool.as_ref().is_none_or(|tool| *tool == entry.tool)
            && self.since.is_none_or(|since| entry.at >= since)
            && (self.key.is_none()
                || self.conversation.is_none()
                || self.conversation == entry.origin.conversation);
        page.take(row, selected.then_some(entry), 0, self.limit);
    }
}

/// One page of an answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Page<T> {
    /// What was found.
    pub items: Vec<T>,
    /// Whether another page follows.
    pub more: bool,
    /// How far the search got. Pass it in the next query, also to follow a history as it grows.
    pub cursor: Option<u64>,
    /// The store's clock.
    pub now: Timestamp,
    /// The rows that could not be read. They may or may not be among those that were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damaged: Vec<Damage>,
    #[serde(skip)]
    bytes: usize,
    /// See [`Query::effort`].
    #[serde(skip)]
    effort: usize,
}

impl<T> Page<T> {
    /// For a store: an empty page that continues from the query's `cursor`.
    pub fn new(cursor: Option<u64>, now: Timestamp) -> Self {
        Self {
            items: Vec::new(),
            more: false,
            cursor,
            now,
            damaged: Vec::new(),
            bytes: 0,
            effort: 0,
        }
    }

    /// For a store: in place of offering the next `row`, says that it cannot be read.
    pub fn pass_over(&mut self, row: u64, damage: Damage) {
        self.more |= self.damaged.len() >= MAX_PAGE;
        if !self.more {
            self.damaged.push(damage);
            self.cursor = Some(row);
        }
    }

    fn take(&mut self, row: u64, item: Option<T>, bytes: usize, limit: Option<usize>) {
        // The cursor must not pass the item that did not fit, however long a store goes on offering.
        if self.more {
            return;
        }
        if let Some(item) = item {
            self.more = self.items.len() >= page_size(limit) || self.bytes >= PAGE_BYTES;
            if self.more {
                return;
            }
            self.bytes += bytes;
            self.items.push(item);
        }
        self.cursor = Some(row);
    }
}
