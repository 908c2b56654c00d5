//! One process, from its start to its death.
//!
//! A death unwinds, since nothing else stops blocking code. A host may catch that, as the toolbox
//! does, so a dead process unwinds again at every point that it reaches.

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Poll;

use tokio::sync::Notify;

use super::fault::{Died, Fault, NoReply};
use super::{time, unwind};

#[derive(Default)]
pub(super) struct Life {
    is_over: AtomicBool,
    attempts: AtomicUsize,
    /// A death can come on another task than the attempt's.
    ended: Notify,
}

impl Life {
    pub(super) fn is_over(&self) -> bool {
        self.is_over.load(Ordering::SeqCst)
    }

    pub(super) fn is_in_attempt(&self) -> bool {
        self.attempts.load(Ordering::SeqCst) > 0
    }

    pub(super) fn end(&self) {
        self.is_over.store(true, Ordering::SeqCst);
        self.ended.notify_waiters();
    }

    /// Lets only a live process go on. It fails where nothing would catch the unwinding.
    pub(super) fn go_on(&self) -> Result<(), NoReply> {
        if !self.is_over() {
            return Ok(());
        }
        if !std::thread::panicking() && (self.is_in_attempt() || time::is_background()) {
            // Unlike `panic!`, it prints nothing.
            resume_unwind(Box::new(Died));
        }
        Err(NoReply)
    }

    /// The way back from a point.
    pub(super) fn arrive(&self, fault: Option<Fault>) -> Result<(), NoReply> {
        if fault == Some(Fault::DieAfter) {
            self.end();
        }
        self.go_on()?;
        if fault == Some(Fault::LoseReply) { Err(NoReply) } else { Ok(()) }
    }

    /// The output of `work`, unless the process dies first.
    pub(super) async fn attempt<F: Future>(&self, work: F) -> Result<F::Output, Died> {
        let _counted = Attempt::of(self);
        // `work` is dropped inside the catch, since its destructors may reach a point.
        let outcome = unwind::catch(async {
            let (mut ended, mut work) = (pin!(self.ended.notified()), pin!(work));
            poll_fn(|cx| {
                if self.is_over() || ended.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(Err(Died));
                }
                work.as_mut().poll(cx).map(Ok)
            })
            .await
        })
        .await;
        if self.is_over() {
            Err(Died)
        } else {
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        }
    }
}

struct Attempt<'a>(&'a Life);

impl<'a> Attempt<'a> {
    fn of(life: &'a Life) -> Self {
        life.attempts.fetch_add(1, Ordering::SeqCst);
        Self(life)
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.attempts.fetch_sub(1, Ordering::SeqCst);
    }
}
