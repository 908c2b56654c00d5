//! Gathers the history of replays, holds and conflicts, so that a replay waits for no sync.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::key::{KeyId, Token};
use crate::machine::{Command, Note, Op};
use crate::receipt::Warning;
use crate::store::{StoreError, StoreErrorKind};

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
    has_writer: bool,
    overflowed: bool,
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
            notes.has_writer = !notes.waiting.is_empty();
            if !notes.has_writer {
                return;
            }
        }
    }

    pub(crate) async fn write_notes(&self) {
        let _turn = self.writing_notes.lock().await;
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
            let op = Op::Note { token: Token::random(), notes };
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
