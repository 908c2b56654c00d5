//! Writes that must land although no caller waits for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Engine;
use super::leases::Tenure;
use crate::base::KeyId;
use crate::machine::{Command, Op};
use crate::model::{Origin, StoreError, StoreErrorKind, Warning};
use crate::protocol::retry;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long anyone waits for the backlog before taking the store to be away.
const CATCH_UP_TIME: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Backlog {
    writes: watch::Sender<Writes>,
    /// Cuts short the pauses between tries.
    hurry: tokio::sync::Notify,
}

#[derive(Default)]
struct Writes {
    /// How many have joined. Each is known by its number.
    joined: u64,
    untried: BTreeSet<u64>,
    /// Those that wait for a reply, and only then know what they have to write.
    unprepared: BTreeSet<u64>,
    /// How many are about each record.
    records: BTreeMap<KeyId, usize>,
}

/// A write's place in the backlog, until this is dropped.
pub(super) struct Place {
    engine: Arc<Engine>,
    number: u64,
    key: Option<KeyId>,
}

impl Backlog {
    pub(super) fn has_write_for(&self, key: KeyId) -> bool {
        self.writes.borrow().records.contains_key(&key)
    }

    #[cfg(feature = "testing")]
    pub(super) fn has_writes(&self) -> bool {
        !self.writes.borrow().records.is_empty()
    }
}

impl Engine {
    /// Waits until each write that is in the backlog now has been tried.
    pub(super) async fn catch_up(&self) {
        if !self.backlog.writes.borrow().untried.is_empty() {
            self.wait_for(|writes| writes.untried.first().copied()).await;
        }
    }

    /// As [`Self::catch_up`], and also for calls that were cancelled while they asked.
    pub(super) async fn wait_for_backlog(&self) {
        let oldest = |writes: &Writes| {
            writes.untried.first().into_iter().chain(writes.unprepared.first()).min().copied()
        };
        let is_empty = oldest(&self.backlog.writes.borrow()).is_none();
        if !is_empty && !self.wait_for(oldest).await {
            let message = "the ledger has not taken this process's earlier writes; \
                           check that it can be reached and written";
            let error = StoreError::new(StoreErrorKind::Unavailable, message);
            self.warn(&Warning::Background { task: "flushing", error });
        }
    }

    /// Gives the writes about `keys` a few more tries, at once.
    pub(crate) async fn hurry(&self, keys: &[KeyId]) {
        const PATIENCE: Duration = Duration::from_millis(500);
        if !keys.iter().any(|key| self.backlog.has_write_for(*key)) {
            return;
        }
        let mut writes = self.backlog.writes.subscribe();
        self.backlog.hurry.notify_waiters();
        let landed =
            writes.wait_for(|writes| keys.iter().all(|key| !writes.records.contains_key(key)));
        let _ = self.within(PATIENCE, async { landed.await.is_ok() }).await;
    }

    async fn wait_for(&self, oldest: impl Fn(&Writes) -> Option<u64>) -> bool {
        let mut writes = self.backlog.writes.subscribe();
        let last = writes.borrow().joined;
        let done = writes.wait_for(|writes| oldest(writes).is_none_or(|number| number > last));
        self.within(CATCH_UP_TIME, async { done.await.is_ok() }).await.is_ok()
    }

    /// A place for a write that only [`Self::wait_for_backlog`] waits for, until it is known.
    pub(super) fn reserve(self: &Arc<Self>) -> Place {
        self.join(None, |writes| &mut writes.unprepared)
    }

    fn join(
        self: &Arc<Self>,
        key: Option<KeyId>,
        list: fn(&mut Writes) -> &mut BTreeSet<u64>,
    ) -> Place {
        let mut number = 0;
        self.backlog.writes.send_modify(|writes| {
            writes.joined += 1;
            number = writes.joined;
            list(writes).insert(number);
            key.inspect(|key| *writes.records.entry(*key).or_default() += 1);
        });
        Place { engine: Arc::clone(self), number, key }
    }

    /// Applies `ops` in the background, and keeps `tenure` until they land.
    pub(super) fn owe(
        self: &Arc<Self>,
        namespace: Arc<str>,
        origin: Arc<Origin>,
        ops: Vec<Op>,
        tenure: Option<Tenure>,
    ) {
        let Some(first) = ops.first() else { return };
        let place = self.join(key_of(first), |writes| &mut writes.untried);
        self.runtime.spawn(async move {
            place.land(&namespace, &origin, ops).await;
            // The claim ends before anyone who waits for this write goes on.
            drop((tenure, place));
        });
    }
}

impl Place {
    pub(super) async fn land(&self, namespace: &Arc<str>, origin: &Arc<Origin>, ops: Vec<Op>) {
        let (engine, mut has_warned) = (&self.engine, false);
        for op in ops {
            let (key, mut next, mut pause) = (key_of(&op), Some(op), FIRST_PAUSE);
            while let Some(op) = next.take() {
                let (namespace, origin) = (Arc::clone(namespace), Arc::clone(origin));
                let error =
                    match (engine.change(Command::new(namespace, origin, op.clone())).await, &op) {
                        (Ok(Some(record)), &Op::End { key, token, .. })
                            if record.is_duplicated_by(token) =>
                        {
                            engine.warn(&Warning::Duplicate { key });
                            break;
                        }
                        (Ok(_), _) => break,
                        (Err(error), _) => error,
                    };
                next = retry(op.clone(), error.kind());
                let is_repeated = next.as_ref() == Some(&op);
                if let Some(key) =
                    key.filter(|_| !std::mem::replace(&mut has_warned, true) || !is_repeated)
                {
                    engine.warn(&Warning::NotRecorded { key, error });
                }
                if is_repeated {
                    self.mark_tried();
                    tokio::time::sleep(FIRST_PAUSE).await;
                    let _ =
                        tokio::time::timeout(pause - FIRST_PAUSE, engine.backlog.hurry.notified())
                            .await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
            }
        }
    }

    fn mark_tried(&self) {
        let writes = &self.engine.backlog.writes;
        writes.send_if_modified(|it| {
            it.untried.remove(&self.number) | it.unprepared.remove(&self.number)
        });
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.engine.backlog.writes.send_modify(|writes| {
            writes.untried.remove(&self.number);
            writes.unprepared.remove(&self.number);
            if let Some((key, count)) = self.key.and_then(|key| writes.records.remove_entry(&key)) {
                writes.records.extend((count > 1).then(|| (key, count - 1)));
            }
        });
    }
}

fn key_of(op: &Op) -> Option<KeyId> {
    match *op {
        Op::End { key, .. } | Op::Answer { key, .. } | Op::Withdraw { key, .. } => Some(key),
        _ => None,
    }
}
