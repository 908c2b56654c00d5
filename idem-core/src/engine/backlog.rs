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

/// A channel for each write that has yet to be tried. It closes when it has been.
#[derive(Default)]
pub(super) struct Backlog(Vec<watch::Receiver<()>>);

impl Backlog {
    fn prune(&mut self) -> &mut Vec<watch::Receiver<()>> {
        self.0.retain(|tried| tried.has_changed().is_ok());
        &mut self.0
    }
}

impl Engine {
    /// Waits until the writes that are in the backlog now have each been tried, so that a retry
    /// finds the ledger as its cancelled predecessor left it.
    pub(crate) fn catch_up(&self) -> impl Future<Output = ()> + use<> {
        let untried = self.backlog.lock().prune().clone();
        async move {
            for mut tried in untried {
                let _ = tried.changed().await;
            }
        }
    }

    /// Applies `command` in the background, behind what is in the backlog now.
    pub(crate) fn apply_later(self: &Arc<Self>, key: KeyId, command: Command) {
        self.tenure().finish_after(key, self.catch_up(), vec![command]);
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
        self.finish_after(key, earlier, commands);
    }

    fn finish_after(
        self,
        key: KeyId,
        earlier: impl Future<Output = ()> + Send + 'static,
        commands: Vec<Command>,
    ) {
        let (untried, tried) = watch::channel(());
        self.engine.backlog.lock().prune().push(tried);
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
