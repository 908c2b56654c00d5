//! One command's reads and writes, with the rules that span records.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::transition::{Change, Logged, Transition, transition};
use super::{Decision, MAX_LINKS, Reply};
use crate::audit::Entry;
use crate::key::KeyId;
use crate::record::{Kind, Origin, Record, State};
use crate::store::index::conversation_tag;
use crate::store::{Place, StoreError, StoreErrorKind, Tag, View, Write};
use crate::time::Timestamp;

pub(super) type Found = Result<Option<Arc<Record>>, StoreError>;

pub(super) struct Txn<'a> {
    pub(super) view: &'a mut dyn View,
    pub(super) now: Timestamp,
    pub(super) namespace: &'a str,
    /// Who the entries that follow are put down to.
    pub(super) origin: &'a Origin,
    pub(super) operator: Option<&'a str>,
    /// Every record that was read or written, as it now stands.
    known: BTreeMap<KeyId, Option<Arc<Record>>>,
    changed: Vec<KeyId>,
    /// The writes that follow the puts.
    later: Vec<Write>,
}

impl<'a> Txn<'a> {
    pub(super) fn new(view: &'a mut dyn View, namespace: &'a str, origin: &'a Origin) -> Self {
        let (known, changed, later) = Default::default();
        Self { now: view.now(), view, namespace, origin, operator: None, known, changed, later }
    }

    pub(super) fn decision(mut self, reply: Reply) -> Decision {
        let puts = self.changed.iter().filter_map(|key| self.known.remove(key).flatten());
        Decision { writes: puts.map(Write::Put).chain(self.later).collect(), reply }
    }

    /// The record with this key, in any namespace.
    pub(super) fn load(&mut self, key: KeyId) -> Found {
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let record = self.view.get(key)?;
        if record.as_ref().is_some_and(|record| record.key != key) {
            return Err(StoreError::damaged(format_args!("the key {key} leads to another record")));
        }
        self.known.insert(key, record.clone());
        Ok(record)
    }

    pub(super) fn get(&mut self, key: KeyId) -> Found {
        Ok(self.load(key)?.filter(|record| record.namespace == self.namespace))
    }

    /// The key of the record that answers for `key`: another, if that one is attached.
    pub(super) fn followed(&mut self, mut key: KeyId) -> Result<KeyId, StoreError> {
        for _ in 0..MAX_LINKS {
            let Some(target) = self.get(key)?.and_then(|link| link.attached_to) else { break };
            key = target;
        }
        Ok(key)
    }

    /// That record, as it now stands.
    pub(super) fn behind(&mut self, key: KeyId) -> Found {
        let key = self.followed(key)?;
        self.current(key)
    }

    /// The record, marked unknown first if its lease has lapsed.
    pub(super) fn current(&mut self, key: KeyId) -> Found {
        self.get(key)?.map(|record| self.apply(record, Change::Lapse)).transpose()
    }

    /// As [`View::placed`], but with this command's own writes, so that no place is taken twice.
    pub(super) fn placed(
        &mut self,
        places: RangeInclusive<Place>,
        limit: usize,
    ) -> Result<Vec<Arc<Record>>, StoreError> {
        let stored = self.view.placed(places.clone(), limit)?;
        let mut records = self.adopt(stored);
        if !self.changed.is_empty() {
            records.retain(|record| !self.changed.contains(&record.key));
            let written = self.changed.iter().filter_map(|key| self.known.get(key)?.clone());
            let is_inside =
                |record: &Arc<Record>| record.place().is_some_and(|at| places.contains(&at));
            records.extend(written.filter(is_inside));
            records.sort_by_cached_key(|record| record.place());
            records.truncate(limit);
        }
        Ok(records)
    }

    pub(super) fn watched(&mut self, tag: Tag) -> Result<Vec<Arc<Record>>, StoreError> {
        let mut records = self.view.watched(tag)?;
        records.sort_unstable_by_key(|record| (record.created_at, record.key));
        Ok(self.adopt(records))
    }

    fn adopt(&mut self, records: Vec<Arc<Record>>) -> Vec<Arc<Record>> {
        let ours = records.into_iter().filter(|record| record.namespace == self.namespace);
        ours.filter_map(|record| self.known.entry(record.key).or_insert(Some(record)).clone())
            .collect()
    }

    /// The record after `change`, which is the same record if the change does not apply.
    pub(super) fn apply(
        &mut self,
        record: Arc<Record>,
        change: Change,
    ) -> Result<Arc<Record>, StoreError> {
        match transition(&record, change, self.now) {
            Some(transition) => self.commit(transition),
            None => Ok(record),
        }
    }

    pub(super) fn commit(
        &mut self,
        Transition { record, logged }: Transition,
    ) -> Result<Arc<Record>, StoreError> {
        let record = self.put(record)?;
        if let Some(logged) = logged {
            self.log(&record, logged, self.origin, 1);
        }
        Ok(record)
    }

    pub(super) fn put(&mut self, mut record: Record) -> Result<Arc<Record>, StoreError> {
        let old = self.load(record.key)?;
        if let Some(old) = &old {
            if old.namespace != record.namespace {
                return Err(StoreError::new(
                    StoreErrorKind::Denied,
                    "that key belongs to another namespace",
                ));
            }
            let revived = old.state == State::NotApplied && record.state != State::NotApplied;
            if let Some(position) =
                old.position.filter(|_| revived && record.place() == old.place())
            {
                // Attempts have passed over its old position, which held nothing then.
                let later = self.placed(old.lane().places(position..=u64::MAX), usize::MAX)?;
                let last = later.iter().filter_map(|record| record.position).max();
                record.position = Some(last.unwrap_or(position).saturating_add(1));
            }
        }
        record.version = old.as_ref().map_or(1, |old| old.version.saturating_add(1));
        let record = Arc::new(record.checked()?);
        self.known.insert(record.key, Some(Arc::clone(&record)));
        if !self.changed.contains(&record.key) {
            self.changed.push(record.key);
        }

        let live = record.may_have_effect();
        if live != old.is_some_and(|old| old.may_have_effect())
            && let Some(parent) = record.parent
            && let Some(parent) = self.get(parent)?
        {
            self.apply(parent, Change::Part { live })?;
        }
        Ok(record)
    }

    pub(super) fn log(
        &mut self,
        record: &Record,
        (event, detail): Logged,
        origin: &Origin,
        count: u64,
    ) {
        let may_be_foreign =
            record.kind == Kind::Business || origin.conversation != record.origin.conversation;
        let conversation = origin.conversation.as_deref().filter(|_| may_be_foreign);
        let entry = Entry {
            at: self.now,
            event,
            key: record.key,
            namespace: record.namespace.clone(),
            tool: record.tool.clone(),
            state: record.state,
            runs: record.runs,
            origin: origin.clone(),
            by: self.operator.map(str::to_owned),
            detail,
            count,
        };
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
