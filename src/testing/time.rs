//! A world's time: the store's clock, and a paused runtime for its ledgers' timers and background
//! work. That runtime works only while the test waits for it, so a run always goes the same way.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

use super::TestClock;

/// It has a thread of its own, because the test's may be inside another runtime.
const THREAD: &str = "idem-testing";

/// In each round, the runtime runs its tasks until all wait, and then fires the timers that are due.
const ROUNDS: usize = 4;

pub(super) struct Time {
    pub(super) clock: TestClock,
    pub(super) runtime: Handle,
    thread: Mutex<(Sender<Duration>, Receiver<()>)>,
}

impl Time {
    pub(super) fn start(clock: TestClock) -> std::io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).event_interval(u32::MAX).build()?;
        let ((ask, asked), (answer, answered)) = (channel(), channel());
        let (handle, thread) = (runtime.handle().clone(), Mutex::new((ask, answered)));
        let time = Self { clock: clock.clone(), runtime: handle, thread };
        std::thread::Builder::new().name(THREAD.to_owned()).spawn(move || {
            for span in asked {
                runtime.block_on(jump(&clock, span));
                let _ = answer.send(());
            }
        })?;
        Ok(time)
    }

    /// Moves both clocks, and does the work that is due. Background work cannot wait for itself,
    /// and gets `false`.
    pub(super) fn pass(&self, span: Duration) -> bool {
        if is_background() {
            return false;
        }
        // Timers and timestamps count whole milliseconds, and must not drift apart.
        let millis = u64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
        let (ask, answered) = &*self.thread.lock();
        ask.send(Duration::from_millis(millis)).is_ok() && answered.recv().is_ok()
    }
}

pub(super) fn is_background() -> bool {
    std::thread::current().name() == Some(THREAD)
}

async fn jump(clock: &TestClock, span: Duration) {
    run_what_is_due().await;
    if !span.is_zero() {
        clock.advance(span);
        tokio::time::advance(span).await;
        run_what_is_due().await;
    }
}

async fn run_what_is_due() {
    for _ in 0..ROUNDS {
        tokio::task::yield_now().await;
    }
}
