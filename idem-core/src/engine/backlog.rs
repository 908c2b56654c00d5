//! Writes that must land although no caller waits for them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::{Engine, Tenure};
use crate::key::KeyId;
use crate::machine::Command;
use crate::receipt::Warning;
use crate::record::Record;
use crate::store::{Reply, StoreError, StoreErrorKind, StoreFuture};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a call waits for the backlog before it takes the store to be away.
const CATCH_UP_TIME: Duration = Duration::from_secs(15);
/// More than one, since a try may already be on its way to a store that has only just recovered.
const HURRIED_TRIES: u32 = 3;

/// The writes that have not landed.
#[derive(Default)]
pub(super) struct Backlog(Vec<Waiting>);

#[derive(Clone)]
struct Waiting {
    /// The record as its caller last saw it, if the write is about an outcome.
    record: Option<Arc<Record>>,
    /// Whether it has been tried. It changes with each failed try, and closes after the last.
    tried: watch::Receiver<bool>,
    /// Cuts short the pause before the next try.
    hurry: Arc<Notify>,
}

impl Waiting {
    /// Whether it is done with after a few more tries, made at once.
    async fn lands_soon(&mut self) -> bool {
        self.tried.mark_unchanged();
        for _ in 0..HURRIED_TRIES {
            self.hurry.notify_one();
            if self.tried.changed().await.is_err() {
                return true;
            }
        }
        false
    }
}

/// A write's own end of its place in the backlog.
struct Place {
    tried: watch::Sender<bool>,
    hurry: Arc<Notify>,
}

impl Backlog {
    fn waiting(&mut self) -> &mut Vec<Waiting> {
        self.0.retain(|write| write.tried.has_changed().is_ok());
        &mut self.0
    }

    fn join(&mut self, record: Option<Arc<Record>>) -> Place {
        let (tried, hurry) = (watch::Sender::new(false), Arc::<Notify>::default());
        self.waiting().push(Waiting { record, tried: tried.subscribe(), hurry: hurry.clone() });
        Place { tried, hurry }
    }
}

impl Engine {
    /// Waits until the writes in the backlog have each been tried, so that a retry finds the ledger
    /// as its cancelled predecessor left it. Fails unless those about records that
    /// `must_land` have landed.
    pub(crate) async fn catch_up(
        &self,
        must_land: impl Fn(&Record) -> bool,
    ) -> Result<(), StoreError> {
        let writes = self.backlog.lock().waiting().clone();
        if writes.is_empty() {
            return Ok(());
        }
        let caught_up = async {
            for mut write in writes {
                if !write.record.as_deref().is_some_and(&must_land) {
                    let _ = write.tried.wait_for(|was_tried| *was_tried).await;
                } else if !write.lands_soon().await {
                    return false;
                }
            }
            true
        };
        if self.within(CATCH_UP_TIME, caught_up).await == Ok(true) {
            return Ok(());
        }
        let message = "the ledger has not taken this process's earlier writes; \
                       check that it can be reached and written, and try again";
        Err(StoreError::new(StoreErrorKind::Unavailable, message))
    }

    /// Applies a report of delivery in the background, once the record's earlier writes have landed.
    pub(crate) fn report_later(self: &Arc<Self>, record: Arc<Record>, command: Command) {
        let (key, tenure, mut backlog) = (record.key, self.tenure(), self.backlog.lock());
        let mut earlier = backlog.waiting().clone();
        earlier.retain(|write| write.record.as_ref().is_some_and(|other| other.key == key));
        let place = backlog.join(Some(record));
        self.runtime.spawn(async move {
            for Waiting { mut tried, .. } in earlier {
                // A failed try of the write in front counts as one of this.
                while tried.has_changed().is_ok() {
                    if *tried.borrow_and_update() {
                        place.tried.send_replace(true);
                    }
                    let _ = tried.changed().await;
                }
            }
            tenure.land(key, place, vec![command]).await;
        });
    }
}

impl Tenure {
    /// Applies `commands` in the background, after `earlier`, and keeps the claim until they land.
    pub(crate) fn finish_later(
        self,
        key: KeyId,
        earlier: Option<StoreFuture<Reply>>,
        commands: Vec<Command>,
    ) {
        let place = self.engine.backlog.lock().join(self.record.clone());
        self.engine.runtime.clone().spawn(async move {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            self.land(key, place, commands).await;
        });
    }

    async fn land(self, key: KeyId, place: Place, commands: Vec<Command>) {
        let (mut is_duplicate, mut has_warned) = (false, false);
        for command in commands {
            let mut pause = FIRST_PAUSE;
            let record = loop {
                let error = match self.engine.change(command.clone()).await {
                    Ok(record) => break record,
                    Err(error) => error,
                };
                let is_final = is_final(&error);
                if !std::mem::replace(&mut has_warned, true) || is_final {
                    self.engine.warn(&Warning::NotRecorded { key, error });
                }
                if is_final {
                    return;
                }
                place.tried.send_replace(true);
                tokio::time::sleep(FIRST_PAUSE).await;
                let _ = tokio::time::timeout(pause - FIRST_PAUSE, place.hurry.notified()).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            };
            is_duplicate |= record.is_some_and(|record| record.duplicated_by == Some(self.token));
        }
        if is_duplicate {
            self.engine.warn(&Warning::Duplicate { key });
        }
        // The claim ends before anyone who waits for this write goes on.
        drop((self, place));
    }

    /// Applies `command`. If the returned future is dropped, the command still runs to its end, and
    /// `if_dropped` follows it.
    pub(crate) fn apply(self, key: KeyId, command: Command, if_dropped: Vec<Command>) -> Applying {
        let reply = self.engine.store.apply(command);
        Applying { key, if_dropped, rest: Some((self, reply)) }
    }
}

pub(crate) struct Applying {
    key: KeyId,
    if_dropped: Vec<Command>,
    rest: Option<(Tenure, StoreFuture<Reply>)>,
}

impl Future for Applying {
    type Output = (Tenure, Result<Reply, StoreError>);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some((_, reply)) = &mut self.rest else { return Poll::Pending };
        let reply = ready!(reply.as_mut().poll(cx));
        self.rest.take().map_or(Poll::Pending, |(tenure, _)| Poll::Ready((tenure, reply)))
    }
}

impl Drop for Applying {
    fn drop(&mut self) {
        if let Some((tenure, reply)) = self.rest.take() {
            tenure.lost_its_caller();
            tenure.finish_later(self.key, Some(reply), std::mem::take(&mut self.if_dropped));
        }
    }
}

/// Whether no later try can work. A wrong password or path may be put right meanwhile.
fn is_final(error: &StoreError) -> bool {
    matches!(
        error.kind(),
        StoreErrorKind::Corrupt | StoreErrorKind::Incompatible | StoreErrorKind::Denied
    )
}
