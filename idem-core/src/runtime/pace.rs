//! Lets a test that owns time skip a ledger's waits. Its runtime is paused, and works only when asked.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::{Engine, Options};

/// How far time moves between looks at a write that is waiting for its next try.
const TICK: Duration = Duration::from_millis(20);

pub(super) type Pace = Arc<dyn Fn(Duration) -> bool + Send + Sync>;

impl Options {
    /// Calls `pass` in place of waiting. It moves the clock of [`Options::runtime`] by the span and
    /// does the work that is then due, or returns `false` if it cannot.
    #[doc(hidden)]
    pub fn pace(mut self, pass: impl Fn(Duration) -> bool + Send + Sync + 'static) -> Self {
        self.pace = Some(Arc::new(pass));
        self
    }
}

impl Engine {
    pub(super) async fn skip_to(&self, deadline: Instant) {
        let Some(pass) = &self.options.pace else { return };
        // The calls beside this one get their turn first, as they would during a real wait.
        let mut has_yielded = false;
        poll_fn(|cx| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        pass(deadline.saturating_duration_since(self.now()));
    }

    /// Does the background work that `future` may be waiting for. Time moves only for a write that
    /// is owed: otherwise the wait is for a tool, which must not time out for being asynchronous.
    pub(super) async fn keeping_pace<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let poll = future.as_mut().poll(cx);
            if let Some(pass) = &self.options.pace
                && poll.is_pending()
                && pass(Duration::ZERO)
                && self.backlog.has_writes()
            {
                pass(TICK);
                cx.waker().wake_by_ref();
            }
            poll
        })
        .await
    }
}
