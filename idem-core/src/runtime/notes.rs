//! Gathers what no caller waits for: receipts, and the history of replays, holds and conflicts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::base::{Digest, KeyId, Token};
use crate::machine::{Begin, Command, Note, Op};
use crate::model::{Origin, Record, State, StoreError, StoreErrorKind, Warning};

/// The rest between writes, during which a storm's notes merge.
const PAUSE: Duration = Duration::from_millis(50);
const RECORDS_PER_WRITE: usize = 200;
/// Past this many for one record in one write, notes are only counted.
const NOTES_PER_RECORD: usize = 32;
/// Bounds memory while the store is away.
const MAX_WAITING_RECORDS: usize = 100_000;

#[derive(Default)]
pub(super) struct Notes {
    waiting: BTreeMap<(Arc<str>, KeyId), Vec<Note>>,
    /// Each stays until it is written, since this process's calls count it meanwhile.
    receipts: BTreeMap<(Group, KeyId), Receipt>,
    has_writer: bool,
    overflowed: bool,
}

/// A namespace, a conversation and a tool.
type Group = (Arc<str>, String, String);

struct Receipt {
    outcome: State,
    turn: Option<String>,
    /// The hash of the only arguments on which its record bears, unless it bears on all.
    arguments: Option<Digest>,
}

impl Notes {
    fn add(&mut self, record: (Arc<str>, KeyId), note: Note) {
        if self.waiting.len() >= MAX_WAITING_RECORDS && !self.waiting.contains_key(&record) {
            self.overflowed = true;
            return;
        }
        let notes = self.waiting.entry(record).or_default();
        let is_full = notes.len() >= NOTES_PER_RECORD;
        match notes.iter_mut().rfind(|alike| is_full && alike.what == note.what) {
            Some(alike) => alike.count += note.count,
            None => notes.push(note),
        }
    }
}

impl Engine {
    pub(crate) fn note(self: &Arc<Self>, namespace: &Arc<str>, key: KeyId, note: Note) {
        let mut notes = self.notes.lock();
        notes.add((Arc::clone(namespace), key), note);
        self.start_writer(&mut notes);
    }

    /// A model has seen that `record` came to `outcome`.
    pub(crate) fn deliver(self: &Arc<Self>, record: &Record, outcome: State) {
        let arguments = (!record.is_open()).then_some(record.arguments.fingerprint);
        let receipt = Receipt { outcome, turn: record.origin.turn.clone(), arguments };
        let mut notes = self.notes.lock();
        if notes.receipts.len() < MAX_WAITING_RECORDS {
            notes.receipts.insert((group_of(record), record.key), receipt);
        } else {
            notes.overflowed = true;
        }
        self.start_writer(&mut notes);
    }

    /// Takes back [`Self::deliver`].
    pub(crate) fn retract(self: &Arc<Self>, record: &Record) {
        self.notes.lock().receipts.remove(&(group_of(record), record.key));
        let (namespace, origin) = (record.namespace.as_str().into(), Arc::clone(&self.origin));
        let engine = Arc::clone(self);
        // The receipt may be on its way, and must land first.
        let after_receipts = async move { drop(engine.writing_notes.lock().await) };
        self.owe(namespace, origin, vec![Op::Retract { key: record.key }], None, after_receipts);
    }

    /// The records that `call` could meet and whose receipts are not written yet.
    pub(super) fn delivered(
        &self,
        namespace: &Arc<str>,
        origin: &Origin,
        call: &Begin,
    ) -> BTreeSet<KeyId> {
        let notes = self.notes.lock();
        if notes.receipts.is_empty() {
            return BTreeSet::new();
        }
        let group = (
            Arc::clone(namespace),
            origin.conversation.clone().unwrap_or_default(),
            call.tool.clone(),
        );
        let from = (group, KeyId(Digest([0; _])));
        let of_tool = notes.receipts.range(&from..).take_while(|((group, _), _)| *group == from.0);
        let bears = |receipt: &Receipt| {
            receipt.turn != origin.turn
                && receipt.arguments.is_none_or(|it| it == call.arguments.fingerprint)
        };
        of_tool.filter(|(_, receipt)| bears(receipt)).map(|((_, key), _)| *key).collect()
    }

    fn start_writer(self: &Arc<Self>, notes: &mut Notes) {
        if !std::mem::replace(&mut notes.has_writer, true) {
            self.runtime.spawn(Arc::clone(self).write_notes_until_quiet());
        }
    }

    async fn write_notes_until_quiet(self: Arc<Self>) {
        let weak = Arc::downgrade(&self);
        let mut engine = self;
        loop {
            engine.write_notes().await;
            // Not held while resting, so that a dropped ledger closes its store at once.
            drop(engine);
            tokio::time::sleep(PAUSE).await;
            let Some(open) = weak.upgrade() else { return };
            engine = open;
            let mut notes = engine.notes.lock();
            notes.has_writer = !notes.waiting.is_empty() || !notes.receipts.is_empty();
            if !notes.has_writer {
                return;
            }
        }
    }

    pub(crate) async fn write_notes(&self) {
        let _turn = self.writing_notes.lock().await;
        self.write_receipts().await;
        self.write_history().await;
    }

    async fn write_receipts(&self) {
        let due: Vec<_> =
            self.notes.lock().receipts.iter().map(|(id, it)| (id.clone(), it.outcome)).collect();
        // One that overtook its record's outcome would be passed over.
        let due: Vec<_> =
            due.into_iter().filter(|((_, key), _)| !self.backlog.has_write_for(*key)).collect();
        for same in due.chunk_by(|(((a, ..), _), _), (((b, ..), _), _)| a == b) {
            for batch in same.chunks(RECORDS_PER_WRITE) {
                let namespace = Arc::clone(&batch[0].0.0.0);
                let receipts = batch.iter().map(|((_, key), outcome)| (*key, *outcome)).collect();
                let op = Op::Note { token: Token::random(), notes: Vec::new(), receipts };
                if let Err(error) =
                    self.change(Command { namespace, origin: Arc::clone(&self.origin), op }).await
                {
                    let retry = error.is_retryable();
                    self.warn(&Warning::Background { task: "writing receipts", error });
                    if retry {
                        return;
                    }
                }
                let mut notes = self.notes.lock();
                batch.iter().for_each(|(id, _)| drop(notes.receipts.remove(id)));
            }
        }
    }

    async fn write_history(&self) {
        let (waiting, overflowed) = {
            let mut notes = self.notes.lock();
            (std::mem::take(&mut notes.waiting), std::mem::take(&mut notes.overflowed))
        };
        let warn = |error| {
            self.warn(&Warning::Background { task: "writing the history of replays", error })
        };
        if overflowed {
            warn(StoreError::new(
                StoreErrorKind::Unavailable,
                "the store fell behind, and some entries were dropped",
            ));
        }
        let mut waiting = waiting.into_iter().peekable();
        while let Some(((namespace, _), _)) = waiting.peek() {
            let namespace = Arc::clone(namespace);
            let same =
                std::iter::from_fn(|| waiting.next_if(|((other, _), _)| *other == namespace));
            let batch: Vec<_> = same.take(RECORDS_PER_WRITE).collect();
            let notes = batch.iter().map(|((_, key), notes)| (*key, notes.clone())).collect();
            let op = Op::Note { token: Token::random(), notes, receipts: Vec::new() };
            let Err(error) =
                self.change(Command { namespace, origin: Arc::clone(&self.origin), op }).await
            else {
                continue;
            };
            let (retry, may_have_committed) = (error.is_retryable(), error.may_have_committed());
            warn(error);
            if retry {
                let mut notes = self.notes.lock();
                for (record, unwritten) in
                    batch.into_iter().filter(|_| !may_have_committed).chain(waiting)
                {
                    unwritten.into_iter().for_each(|note| notes.add(record.clone(), note));
                }
                return;
            }
        }
    }
}

fn group_of(record: &Record) -> Group {
    let conversation = record.origin.conversation.clone().unwrap_or_default();
    (record.namespace.as_str().into(), conversation, record.tool.clone())
}
