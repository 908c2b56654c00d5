//! Gathers what no caller waits for: receipts, and the history of replays, holds and conflicts.

use std::collections::BTreeMap;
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
    /// A batch that may or may not have landed. Sent again as it was, it counts nothing twice.
    unconfirmed: Option<Command>,
    /// The name of the latest batch. They form a series, so a record need remember only one.
    batch: Option<Token>,
    /// Each stays until it is written, since this process's calls count it meanwhile.
    receipts: BTreeMap<(Group, KeyId), Receipt>,
    has_writer: bool,
    overflowed: bool,
}

/// A namespace, a conversation and a tool.
type Group = (Arc<str>, String, String);

/// What has become of a record's outcome.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    /// A model has seen that it came to this.
    Seen(State),
    /// A relay has sent it, and cannot tell more.
    Sent,
    /// It has not arrived after all.
    Lost,
}

struct Receipt {
    fate: Fate,
    turn: Option<String>,
    /// The hash of the only arguments on which its record bears, unless it bears on all.
    arguments: Option<Digest>,
}

impl Notes {
    fn name_batch(&mut self) -> Token {
        *self.batch.insert(self.batch.map_or_else(Token::random, Token::following))
    }

    fn add(&mut self, record: (Arc<str>, KeyId), note: Note) {
        if self.waiting.len() >= MAX_WAITING_RECORDS && !self.waiting.contains_key(&record) {
            self.overflowed = true;
            return;
        }
        let notes = self.waiting.entry(record).or_default();
        let is_full = notes.len() >= NOTES_PER_RECORD;
        let kind = |note: &Note| (note.what, note.is_counted_elsewhere);
        match notes.iter_mut().rfind(|alike| is_full && kind(alike) == kind(&note)) {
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

    pub(crate) fn deliver(self: &Arc<Self>, record: &Record, fate: Fate) {
        let bears_on_all = record.is_open() || fate == Fate::Lost;
        let arguments = (!bears_on_all).then_some(record.arguments.fingerprint);
        let receipt = Receipt { fate, turn: record.origin.turn.clone(), arguments };
        let mut notes = self.notes.lock();
        if notes.receipts.len() < MAX_WAITING_RECORDS || fate == Fate::Lost {
            notes.receipts.insert((group_of(record), record.key), receipt);
        } else {
            notes.overflowed = true;
        }
        self.start_writer(&mut notes);
    }

    /// Tells `call` of the receipts that bear on it and are not written yet.
    pub(super) fn count_receipts(
        &self,
        namespace: &Arc<str>,
        origin: &Origin,
        call: &mut Arc<Begin>,
    ) {
        let notes = self.notes.lock();
        if notes.receipts.is_empty() || !call.meets_earlier_calls() {
            return;
        }
        let conversation = origin.conversation.clone().unwrap_or_default();
        let from =
            ((Arc::clone(namespace), conversation, call.tool.clone()), KeyId(Digest([0; _])));
        let (own, sight) =
            (call.arguments.fingerprint, Arc::make_mut(call).sight.get_or_insert_default());
        for ((_, key), receipt) in
            notes.receipts.range(&from..).take_while(|((group, _), _)| *group == from.0)
        {
            if receipt.turn != origin.turn && receipt.arguments.is_none_or(|it| it == own) {
                let known = match receipt.fate {
                    Fate::Seen(_) => &mut sight.delivered,
                    Fate::Sent => &mut sight.sent,
                    Fate::Lost => &mut sight.retracted,
                };
                known.insert(*key);
            }
        }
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
            notes.has_writer = !notes.waiting.is_empty()
                || !notes.receipts.is_empty()
                || notes.unconfirmed.is_some();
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
        let mut due =
            Vec::from_iter(self.notes.lock().receipts.iter().map(|(id, it)| (id.clone(), it.fate)));
        // One that overtook its record's outcome would be passed over.
        due.retain(|((_, key), _)| !self.backlog.has_write_for(*key));
        let alike = due.chunk_by(|(((a, ..), _), x), (((b, ..), _), y)| {
            a == b && matches!((x, y), (Fate::Seen(_), Fate::Seen(_)) | (Fate::Sent, Fate::Sent))
        });
        for batch in alike.flat_map(|alike| alike.chunks(RECORDS_PER_WRITE)) {
            let (((namespace, ..), key), fate) = batch[0].clone();
            let seen = batch.iter().filter_map(|&((_, key), fate)| match fate {
                Fate::Seen(outcome) => Some((key, outcome)),
                _ => None,
            });
            let op = match fate {
                Fate::Seen(_) => {
                    Op::Note { token: Token::random(), notes: Vec::new(), receipts: seen.collect() }
                }
                Fate::Sent => Op::Send { keys: batch.iter().map(|((_, key), _)| *key).collect() },
                Fate::Lost => Op::Retract { key },
            };
            let origin = Arc::clone(&self.origin);
            if let Err(error) = self.change(Command::new(namespace, origin, op)).await {
                let retry = error.is_retryable();
                self.warn(&Warning::Background { task: "writing receipts", error });
                if retry {
                    return;
                }
            }
            let mut notes = self.notes.lock();
            for (id, written) in batch {
                if notes.receipts.get(id).is_some_and(|latest| latest.fate == *written) {
                    notes.receipts.remove(id);
                }
            }
        }
    }

    async fn write_history(&self) {
        let unconfirmed = self.notes.lock().unconfirmed.take();
        if let Some(batch) = unconfirmed
            && !self.write_batch(batch).await
        {
            return;
        }
        let (waiting, overflowed) = {
            let mut notes = self.notes.lock();
            (std::mem::take(&mut notes.waiting), std::mem::take(&mut notes.overflowed))
        };
        if overflowed {
            let message = "the store fell behind, and some entries were dropped";
            self.warn_of_history(StoreError::new(StoreErrorKind::Unavailable, message));
        }
        let mut waiting = waiting.into_iter().peekable();
        while let Some(((namespace, _), _)) = waiting.peek() {
            let namespace = Arc::clone(namespace);
            let same =
                std::iter::from_fn(|| waiting.next_if(|((other, _), _)| *other == namespace));
            let notes =
                same.take(RECORDS_PER_WRITE).map(|((_, key), notes)| (key, notes)).collect();
            let op =
                Op::Note { token: self.notes.lock().name_batch(), notes, receipts: Vec::new() };
            if !self.write_batch(Command::new(namespace, Arc::clone(&self.origin), op)).await {
                let mut notes = self.notes.lock();
                for (record, unwritten) in waiting {
                    unwritten.into_iter().for_each(|note| notes.add(record.clone(), note));
                }
                return;
            }
        }
    }

    /// Returns `false` if the batch is kept for another try.
    async fn write_batch(&self, batch: Command) -> bool {
        let Err(error) = self.change(batch.clone()).await else { return true };
        let is_kept = error.is_retryable();
        self.notes.lock().unconfirmed = is_kept.then_some(batch);
        self.warn_of_history(error);
        !is_kept
    }

    fn warn_of_history(&self, error: StoreError) {
        self.warn(&Warning::Background { task: "writing the history of replays", error });
    }
}

fn group_of(record: &Record) -> Group {
    let conversation = record.origin.conversation.clone().unwrap_or_default();
    (record.namespace.as_str().into(), conversation, record.tool.clone())
}
