//! One command's reads and writes, with the rules that span records.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::transition::{Change, Logged, Transition, transition};
use super::{Decision, MAX_LINKS, Reply, View, Write};
use crate::base::{KeyId, Kind, Timestamp};
use crate::model::{
    Count, Entry, Event, Origin, Place, Record, Settings, State, StoreError, StoreErrorKind, Tag,
    conversation_tag, place_after,
};

/// A record lists this many of one event singly. Past that, an entry sums up a quarter as many as
/// are listed already, so a million of them take under a hundred entries.
const LISTED_SINGLY: u64 = 32;
/// A scan starts small, since most find nothing, and quadruples its pages up to a bound.
const PAGE_SIZES: RangeInclusive<usize> = 8..=2048;

pub(super) type Found = Result<Option<Arc<Record>>, StoreError>;

pub(super) struct Txn<'a> {
    pub(super) view: &'a mut dyn View,
    pub(super) now: Timestamp,
    pub(super) namespace: &'a str,
    /// Who the entries that follow are put down to.
    pub(super) origin: &'a Origin,
    pub(super) operator: Option<&'a str>,
    /// A round has turned out to be done although a later one has run.
    pub(super) has_found_duplicate: bool,
    /// Every record that was read or written, as it now stands. They may be outlines.
    known: BTreeMap<KeyId, Option<Arc<Record>>>,
    changed: Vec<KeyId>,
    /// The writes that follow the puts.
    later: Vec<Write>,
    counts: Vec<Count>,
}

/// A walk through stored records in the order of their places. It reads a page at a time, and does
/// not meet what the command itself has written.
pub(super) struct Scan {
    watch: Option<Tag>,
    /// What is left to read.
    places: Option<RangeInclusive<Place>>,
    passing_over: Option<RangeInclusive<Place>>,
    page: std::vec::IntoIter<Arc<Record>>,
    page_size: usize,
}

impl Scan {
    pub(super) fn of(places: RangeInclusive<Place>) -> Self {
        let (page, page_size) = (Vec::new().into_iter(), *PAGE_SIZES.start());
        Self { watch: None, places: Some(places), passing_over: None, page, page_size }
    }

    pub(super) fn watched(tag: Tag, passing_over: Option<RangeInclusive<Place>>) -> Self {
        Self { watch: Some(tag), passing_over, ..Self::of([0; _]..=[u8::MAX; _]) }
    }

    pub(super) fn next(&mut self, txn: &mut Txn<'_>) -> Found {
        loop {
            let passing_over = self.passing_over.as_ref();
            let skip_to =
                |place: Place| passing_over.filter(|it| it.contains(&place)).map(|it| *it.end());
            for stored in self.page.by_ref() {
                if stored.namespace == txn.namespace
                    && stored.place().and_then(skip_to).is_none()
                    && let Some(record) = txn.remember(&stored)
                {
                    return Ok(Some(record));
                }
            }
            let Some(places) = self.places.take() else { return Ok(None) };
            let (from, to) = (*places.start(), *places.end());
            let page = match self.watch {
                Some(tag) => txn.view.watched_from(tag, from, self.page_size)?,
                None => txn.view.placed(places, self.page_size)?,
            };
            let last =
                page.last().filter(|_| page.len() >= self.page_size).and_then(|it| it.place());
            let next = last.map(|last| skip_to(last).unwrap_or(last)).and_then(place_after);
            self.places = next.filter(|next| from < *next && *next <= to).map(|next| next..=to);
            self.page = page.into_iter();
            self.page_size = (self.page_size * 4).min(*PAGE_SIZES.end());
        }
    }
}

impl<'a> Txn<'a> {
    pub(super) fn new(view: &'a mut dyn View, namespace: &'a str, origin: &'a Origin) -> Self {
        let (known, changed, later, counts) = Default::default();
        Self {
            now: view.now(),
            view,
            namespace,
            origin,
            operator: None,
            has_found_duplicate: false,
            known,
            changed,
            later,
            counts,
        }
    }

    pub(super) fn decision(mut self, reply: Reply) -> Decision {
        let puts = self.changed.iter().filter_map(|key| self.known.remove(key).flatten());
        let writes = puts.map(Write::Put).chain(self.later).collect();
        Decision { writes, counts: self.counts, reply }
    }

    /// The record with this key, in any namespace.
    pub(super) fn load(&mut self, key: KeyId) -> Found {
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let record = self.view.outline(key)?;
        if record.as_ref().is_some_and(|record| record.key != key) {
            return Err(StoreError::damaged(format_args!("the key {key} leads to another record")));
        }
        self.known.insert(key, record.clone());
        Ok(record)
    }

    /// A record that an index gave, as it now stands.
    pub(super) fn remember(&mut self, stored: &Arc<Record>) -> Option<Arc<Record>> {
        self.known.entry(stored.key).or_insert_with(|| Some(Arc::clone(stored))).clone()
    }

    pub(super) fn get(&mut self, key: KeyId) -> Found {
        Ok(self.load(key)?.filter(|record| record.namespace == self.namespace))
    }

    /// `record` with its payloads, for a caller that will read them.
    pub(super) fn whole(&mut self, record: Arc<Record>) -> Result<Arc<Record>, StoreError> {
        let stored = if record.is_abridged() { self.view.get(record.key)? } else { None };
        Ok(stored.iter().fold(record, |record, stored| record.filled_from(stored)))
    }

    /// The record at the end of `key`'s attachments, or the first on the way at which to `stop`.
    pub(super) fn follow(&mut self, mut key: KeyId, stop: impl Fn(&Record) -> bool) -> Found {
        for _ in 0..MAX_LINKS {
            let record = self.get(key)?;
            match record.as_ref().filter(|link| !stop(link)).and_then(|link| link.attached_to()) {
                Some(target) => key = target,
                None => return Ok(record),
            }
        }
        Err(StoreError::damaged("records are attached to each other in a circle"))
    }

    /// The record that answers for `key`, marked unknown first if its lease has lapsed.
    pub(super) fn behind(&mut self, key: KeyId) -> Found {
        self.follow(key, |_| false)?.map(|record| self.apply(record, Change::Lapse)).transpose()
    }

    /// The record, marked unknown first if its lease has lapsed.
    pub(super) fn current(&mut self, key: KeyId) -> Found {
        self.get(key)?.map(|record| self.apply(record, Change::Lapse)).transpose()
    }

    /// The first `limit` stored records in `places`.
    pub(super) fn placed(
        &mut self,
        places: RangeInclusive<Place>,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError> {
        let mut stored = self.view.placed(places, limit)?;
        stored.retain(|record| record.namespace == self.namespace);
        Ok(stored.iter().filter_map(|record| self.remember(record)).collect())
    }

    /// The first position on `record`'s shelf that is past `taken` and past every record there.
    pub(super) fn free_position(&mut self, record: &Record, taken: u64) -> Result<u64, StoreError> {
        let shelf = record.shelf();
        let (mut last, mut later) =
            (taken, Scan::of(shelf.places(taken.saturating_add(1)..=u64::MAX)));
        while let Some(stored) = later.next(self)? {
            last = last.max(stored.position.unwrap_or(0));
        }
        Ok(self.position_after(record, last))
    }

    /// The first position on `record`'s shelf that is past `last` and past this command's writes.
    pub(super) fn position_after(&self, record: &Record, last: u64) -> u64 {
        let written = self.changed.iter().filter_map(|key| self.known.get(key)?.as_ref());
        let beside = written.filter(|it| it.tool == record.tool && it.shares_turn_with(record));
        beside.filter_map(|it| it.position).fold(last, u64::max).saturating_add(1)
    }

    /// Moves `record` to the end of its shelf, where no attempt has seen it.
    pub(super) fn reshelve(&mut self, record: Arc<Record>) -> Result<Arc<Record>, StoreError> {
        let Some(old) = record.position else { return Ok(record) };
        let position = Some(self.free_position(&record, old)?);
        self.put(Record { position, ..Arc::unwrap_or_clone(record) })
    }

    /// As [`Self::apply`], for a change that no call is there to report. An outcome that it brings is
    /// news to an attempt that has read of the doubt.
    pub(super) fn announce(
        &mut self,
        record: Arc<Record>,
        change: Change,
    ) -> Result<Arc<Record>, StoreError> {
        let was = record.state();
        let record = self.apply(record, change)?;
        let is_news = was == State::Unknown && record.life.delivery().is_some();
        if is_news { self.reshelve(record) } else { Ok(record) }
    }

    /// The record after `change`, which is the same record if the change does not apply.
    pub(super) fn apply(
        &mut self,
        record: Arc<Record>,
        change: Change,
    ) -> Result<Arc<Record>, StoreError> {
        match transition(&record, change, self.now) {
            Some(Transition { record, logged: Some(logged) }) => self.put_logged(record, logged),
            Some(Transition { record, logged: None }) => self.put(record),
            None => Ok(record),
        }
    }

    /// Writes the record, and adds to its history unless the event is one of a storm.
    pub(super) fn put_logged(
        &mut self,
        mut record: Record,
        logged: Logged,
    ) -> Result<Arc<Record>, StoreError> {
        let can_recur = match logged.0 {
            Event::Settled | Event::Verified if record.life.delivery().is_some() => false,
            Event::Claimed | Event::Settled => record.runs.count > 1,
            Event::Resolved
            | Event::Duplicate
            | Event::Confirmed
            | Event::Reopened
            | Event::Approved
            | Event::Denied => false,
            _ => record.state() != State::Attached,
        };
        let count = if can_recur { tally(&mut record, logged.0, 1) } else { Some(1) };
        let record = self.put(record)?;
        self.count(&record, logged.0, 1);
        if let Some(count) = count {
            self.append(&record, Entry { count, ..self.entry(&record, logged) });
        }
        Ok(record)
    }

    pub(super) fn put(&mut self, mut record: Record) -> Result<Arc<Record>, StoreError> {
        let old = self.load(record.key)?;
        if let Some(old) = &old {
            if old.namespace != record.namespace {
                let refusal = "that key belongs to another namespace";
                return Err(StoreError::new(StoreErrorKind::Denied, refusal));
            }
            let revived = old.state() != record.state()
                && (matches!(old.state(), State::NotApplied | State::Rejected)
                    || record.state() == State::Partly);
            if let Some(position) =
                old.position.filter(|_| revived && record.place() == old.place())
            {
                // Attempts have passed over its old position, which held something else then.
                record.position = Some(self.free_position(old, position)?);
            }
        }
        record.version = old.as_ref().map_or(1, |old| old.version.saturating_add(1));
        let record = Arc::new(record.checked()?);
        self.known.insert(record.key, Some(Arc::clone(&record)));
        if !self.changed.contains(&record.key) {
            self.changed.push(record.key);
        }

        super::ripple::spread(self, old.as_deref(), &record)?;
        Ok(self.known.get(&record.key).cloned().flatten().unwrap_or(record))
    }

    pub(super) fn put_settings(
        &mut self,
        key: KeyId,
        namespace: &str,
        settings: Settings,
    ) -> Result<(), StoreError> {
        let mut record = Record::bookkeeping(key, Kind::Settings, namespace, self.now);
        record.created_at = self.load(key)?.map_or(self.now, |old| old.created_at);
        self.put(Record { settings: Some(Box::new(settings)), ..record }).map(drop)
    }

    /// Counts an event that cannot recur, and adds it to the history.
    pub(super) fn log(&mut self, record: &Record, logged: Logged) {
        self.count(record, logged.0, 1);
        self.append(record, self.entry(record, logged));
    }

    pub(super) fn count(&mut self, record: &Record, event: Event, count: u64) {
        let (namespace, tool) = (record.namespace.clone(), record.counted_as());
        self.counts.push(Count::new(self.now, namespace, tool, event, count));
    }

    pub(super) fn entry(&self, record: &Record, (event, detail): Logged) -> Entry {
        Entry {
            at: self.now,
            event,
            key: record.key,
            namespace: record.namespace.clone(),
            tool: record.tool.clone(),
            state: record.state(),
            runs: record.runs.count,
            origin: self.origin.clone(),
            by: self.operator.map(str::to_owned),
            detail,
            arguments: None,
            count: 1,
        }
    }

    pub(super) fn append(&mut self, record: &Record, entry: Entry) {
        let may_be_foreign = record.kind == Kind::Business
            || entry.origin.conversation != record.origin.conversation;
        let conversation = entry.origin.conversation.as_deref().filter(|_| may_be_foreign);
        let visit =
            conversation.map(|conversation| conversation_tag(&record.namespace, conversation));
        self.later.push(Write::Append { entry, visit });
    }

    /// Records a write other than a put or an entry.
    pub(super) fn write(&mut self, write: Write) {
        if let Write::Delete(key) = write {
            self.known.insert(key, None);
        }
        self.later.push(write);
    }
}

/// Counts an event. If the history is due an entry for it, says how many that entry stands for.
pub(super) fn tally(record: &mut Record, event: Event, count: u64) -> Option<u64> {
    let tally = record.tallies.entry(event).or_default();
    tally.total = tally.total.saturating_add(count);
    let unlisted = tally.total.saturating_sub(tally.listed);
    (tally.listed < LISTED_SINGLY || unlisted >= tally.listed / 4).then(|| {
        tally.listed = tally.total;
        unlisted
    })
}
