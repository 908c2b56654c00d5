//! The claims that this process holds: renewing them, and waking those who wait on them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Engine;
use crate::base::Token;
use crate::machine::Command;
use crate::model::Warning;

/// Renewals in one lease. An owner is heard from within half a lease, and may miss two in a row.
const RENEWALS: u32 = 4;

#[derive(Default)]
pub(super) struct Leases {
    live: HashMap<Token, Live>,
    claims_made: u64,
}

struct Live {
    /// Renewals go out in the order of claims, which keeps a simulation repeatable.
    order: u64,
    command: Command,
    granted_at: Instant,
    timeout: Duration,
    /// When a renewal last came back, and the longest wait for one before that.
    renewed_at: Instant,
    longest_silence: Duration,
    /// A renewal is on its way, so a slow store is not sent more.
    in_flight: bool,
    /// Dropped with the claim, which wakes its receivers.
    ended: Option<watch::Sender<()>>,
}

/// A claim that this process holds. It is renewed until this is dropped.
pub(super) struct Tenure {
    engine: Arc<Engine>,
    pub(super) token: Token,
}

impl Engine {
    /// Starts to send `renewal`, for `timeout` at most.
    pub(super) fn hold(
        self: &Arc<Self>,
        token: Token,
        renewal: Command,
        timeout: Duration,
    ) -> Tenure {
        let (granted_at, mut leases) = (self.now(), self.leases.lock());
        leases.claims_made += 1;
        let order = leases.claims_made;
        let live = Live {
            order,
            command: renewal,
            granted_at,
            timeout,
            renewed_at: granted_at,
            longest_silence: Duration::ZERO,
            in_flight: false,
            ended: None,
        };
        leases.live.insert(token, live);
        Tenure { engine: Arc::clone(self), token }
    }

    /// A channel that closes when the claim ends, if this process holds it.
    pub(super) fn end_of(&self, token: Token) -> Option<watch::Receiver<()>> {
        let mut leases = self.leases.lock();
        Some(leases.live.get_mut(&token)?.ended.get_or_insert_default().subscribe())
    }

    fn due_renewals(&self, older_than: Duration) -> Vec<(Token, Command)> {
        let mut leases = self.leases.lock();
        let mut due = Vec::new();
        for (token, live) in &mut leases.live {
            if !live.in_flight && (older_than..live.timeout).contains(&live.granted_at.elapsed()) {
                live.in_flight = true;
                due.push((live.order, *token, live.command.clone()));
            }
        }
        due.sort_unstable_by_key(|&(order, ..)| order);
        due.into_iter().map(|(_, token, command)| (token, command)).collect()
    }

    async fn renew(self: Arc<Self>, token: Token, command: Command) {
        if let Err(error) = self.change(command).await {
            self.warn(&Warning::Background { task: "renewing a lease", error });
        }
        if let Some(live) = self.leases.lock().live.get_mut(&token) {
            live.longest_silence = live.longest_silence();
            (live.renewed_at, live.in_flight) = (self.now(), false);
        }
    }
}

impl Live {
    fn longest_silence(&self) -> Duration {
        self.longest_silence.max(self.renewed_at.elapsed())
    }
}

impl Tenure {
    /// The longest time for which it has gone without a renewal.
    pub(super) fn longest_silence(&self) -> Duration {
        self.engine
            .leases
            .lock()
            .live
            .get(&self.token)
            .map_or(Duration::ZERO, Live::longest_silence)
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        let live = self.engine.leases.lock().live.remove(&self.token);
        // Waiters wake once the lock is free.
        drop(live);
    }
}

pub(super) async fn renew_while_open(engine: Weak<Engine>, lease: Duration) {
    let period = lease / RENEWALS;
    loop {
        tokio::time::sleep(period).await;
        let Some(engine) = engine.upgrade() else { return };
        for (token, command) in engine.due_renewals(period / 2) {
            tokio::spawn(Arc::clone(&engine).renew(token, command));
        }
    }
}
