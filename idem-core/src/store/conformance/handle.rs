//! The store under test, with blocking methods that fail the check on any surprise.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::call::{Call, HOME};
use crate::base::KeyId;
use crate::machine::{Answer, Begun, Command, Ending, Op, Removed};
use crate::model::{Entry, Event, Record, State, StoreError};
use crate::store::testing::TestClock;
use crate::store::{Count, CountQuery, HistoryQuery, Page, Query, Store};

/// More than any check writes, so that one page holds a whole answer.
const EVERYTHING: Option<usize> = Some(1000);

/// An empty ledger and its clock.
pub(super) struct Subject<'a> {
    pub(super) clock: TestClock,
    pub(super) connect: &'a mut dyn FnMut() -> Box<dyn Store>,
}

impl Subject<'_> {
    pub(super) fn open(&mut self) -> Handle {
        Handle((self.connect)())
    }
}

/// All that passes through it, in either direction, goes to JSON and back as it would on a network.
pub(super) struct Handle(Box<dyn Store>);

impl Handle {
    pub(super) fn try_apply(&self, command: Command) -> Result<Answer, StoreError> {
        pollster::block_on(self.0.apply(through_json(&command))).map(|reply| through_json(&reply).0)
    }

    pub(super) fn apply(&self, command: Command) -> Answer {
        self.try_apply(command).expect("a command failed")
    }

    pub(super) fn begin(&self, call: &Call) -> Begun {
        match self.apply(call.begin()) {
            Answer::Begun(begun, _) => begun,
            other => panic!("a call got the reply to another command: {other:?}"),
        }
    }

    #[track_caller]
    pub(super) fn claim(&self, call: &Call) -> Arc<Record> {
        match self.begin(call) {
            Begun::Run(placed, _) => placed.record,
            other => panic!("a call that should run got {other:?}"),
        }
    }

    /// The records that hold `call`.
    #[track_caller]
    pub(super) fn rivals(&self, call: &Call) -> Vec<KeyId> {
        match self.begin(call) {
            Begun::Rivals { rivals, .. } => rivals.iter().map(|rival| rival.via).collect(),
            other => panic!("a call that should be held got {other:?}"),
        }
    }

    /// Applies a command that is about one record, and returns that record.
    #[track_caller]
    pub(super) fn change(&self, command: Command) -> Arc<Record> {
        match self.apply(command) {
            Answer::Record(Some(record)) => record,
            other => panic!("a command should have found its record, and got {other:?}"),
        }
    }

    #[track_caller]
    pub(super) fn run(&self, call: &Call, ending: Ending) -> Arc<Record> {
        self.claim(call);
        self.change(call.end(ending))
    }

    /// Applies one batch of a sweep or an erasure.
    pub(super) fn remove(&self, command: Command) -> (Removed, Option<Vec<u8>>) {
        match self.apply(command) {
            Answer::Removed { removed, next, .. } => (removed, next),
            other => panic!("a removal got the reply to another command: {other:?}"),
        }
    }

    pub(super) fn read(&self, call: &Call) -> Option<Arc<Record>> {
        match self.apply(call.command(Op::Read { key: call.key(), is_outline: false })) {
            Answer::Record(record) => record,
            other => panic!("a read got the reply to another command: {other:?}"),
        }
    }

    pub(super) fn state(&self, call: &Call) -> Option<State> {
        self.read(call).map(|record| record.state())
    }

    pub(super) fn records(&self, edit: impl FnOnce(&mut Query)) -> Page<Arc<Record>> {
        let mut query = Query { namespace: HOME.to_owned(), limit: EVERYTHING, ..Query::default() };
        edit(&mut query);
        let page = pollster::block_on(self.0.records(through_json(&query)));
        through_json(&page.expect("a query for records failed"))
    }

    pub(super) fn keys(&self, edit: impl FnOnce(&mut Query)) -> Vec<KeyId> {
        self.records(edit).items.iter().map(|record| record.key).collect()
    }

    pub(super) fn entries(&self, edit: impl FnOnce(&mut HistoryQuery)) -> Page<Entry> {
        let mut query =
            HistoryQuery { namespace: HOME.to_owned(), limit: EVERYTHING, ..Default::default() };
        edit(&mut query);
        let page = pollster::block_on(self.0.history(through_json(&query)));
        through_json(&page.expect("a query for history failed"))
    }

    pub(super) fn counts(&self, query: &CountQuery) -> Option<Vec<Count>> {
        let counts = pollster::block_on(self.0.counts(through_json(query)));
        through_json(&counts.expect("a query for counts failed"))
    }

    pub(super) fn history(&self, call: &Call) -> Vec<Entry> {
        let (key, namespace) = (Some(call.key()), call.namespace.to_owned());
        self.entries(|query| (query.key, query.namespace) = (key, namespace)).items
    }

    pub(super) fn events(&self, call: &Call) -> Vec<Event> {
        self.history(call).iter().map(|entry| entry.event).collect()
    }

    /// Every record and entry in the home namespace.
    pub(super) fn contents(&self) -> (Vec<Arc<Record>>, Vec<Entry>) {
        (self.records(|_| ()).items, self.entries(|_| ()).items)
    }
}

/// Reads pages from the start until one says that it is the last.
pub(super) fn pages<T>(mut read_from: impl FnMut(Option<u64>) -> Page<T>) -> Vec<Vec<T>> {
    let (mut pages, mut cursor) = (Vec::new(), None);
    loop {
        let page = read_from(cursor);
        pages.push(page.items);
        if !page.more {
            return pages;
        }
        assert!(pages.len() < 100, "the pages never end");
        cursor = page.cursor;
    }
}

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    let text = serde_json::to_string(value).expect("a message does not encode");
    serde_json::from_str(&text).expect("a message does not decode")
}
