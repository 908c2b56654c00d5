//! Writes that must land although no caller waits for them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::watch;

use super::{Engine, Tenure};
use crate::key::KeyId;
use crate::machine::Command;
use crate::receipt::Warning;
use crate::store::{Reply, StoreError, StoreErrorKind, StoreFuture};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a call waits for the backlog before it takes the store to be away.
const CATCH_UP_TIME: Duration = Duration::from_secs(15);

/// The writes that have yet to be tried.
#[derive(Default)]
pub(super) struct Backlog(Vec<Untried>);

#[derive(Clone)]
struct Untried {
    /// The record, if this only reports a delivery. Other records' reports need not wait for it.
    reports_on: Option<KeyId>,
    /// Closes once the write has been tried.
    tried: watch::Receiver<()>,
}

impl Backlog {
    fn prune(&mut self) -> &mut Vec<Untried> {
        self.0.retain(|write| write.tried.has_changed().is_ok());
        &mut self.0
    }
}

async fn until_tried(writes: Vec<Untried>) {
    for mut write in writes {
        let _ = write.tried.changed().await;
    }
}

impl Engine {
    /// Waits until the writes that are in the backlog now have each been tried, so that a retry
    /// finds the ledger as its cancelled predecessor left it.
    pub(crate) async fn catch_up(&self) -> Result<(), StoreError> {
        let untried = self.backlog.lock().prune().clone();
        if untried.is_empty() {
            return Ok(());
        }
        self.within(CATCH_UP_TIME, until_tried(untried)).await.map_err(|elapsed| {
            let message = "the ledger has not answered this process's earlier writes; \
                           check that it can be reached, and try again";
            StoreError::new(StoreErrorKind::Unavailable, message).with_source(elapsed)
        })
    }

    /// Applies a report of delivery in the background, behind the writes that it could depend on.
    pub(crate) fn report_later(self: &Arc<Self>, key: KeyId, command: Command) {
        let mut earlier = self.backlog.lock().prune().clone();
        earlier.retain(|write| write.reports_on.is_none_or(|other| other == key));
        self.tenure().finish_after(key, Some(key), until_tried(earlier), vec![command]);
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
        let earlier = async {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
        };
        self.finish_after(key, None, earlier, commands);
    }

    fn finish_after(
        self,
        key: KeyId,
        reports_on: Option<KeyId>,
        earlier: impl Future<Output = ()> + Send + 'static,
        commands: Vec<Command>,
    ) {
        let (untried, tried) = watch::channel(());
        self.engine.backlog.lock().prune().push(Untried { reports_on, tried });
        self.engine.runtime.clone().spawn(async move {
            let mut untried = Some(untried);
            earlier.await;
            let mut is_duplicate = false;
            for command in commands {
                let mut pause = FIRST_PAUSE;
                let record = loop {
                    let error = match self.engine.change(command.clone()).await {
                        Ok(record) => break record,
                        Err(error) => error,
                    };
                    let is_final = is_final(&error);
                    if untried.take().is_some() || is_final {
                        self.engine.warn(&Warning::NotRecorded { key, error });
                    }
                    if is_final {
                        return;
                    }
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                };
                is_duplicate |=
                    record.is_some_and(|record| record.duplicated_by == Some(self.token));
            }
            if is_duplicate {
                self.engine.warn(&Warning::Duplicate { key });
            }
            drop(self);
        });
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
