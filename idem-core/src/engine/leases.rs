//! The claims that this process holds: renewing them, and waking those who wait on them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Engine;
use crate::key::Token;
use crate::machine::{Command, Op};
use crate::receipt::Warning;
use crate::record::{Origin, Record};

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
    /// Absent until the store grants the claim.
    renewal: Option<Renewal>,
    has_caller: bool,
    /// Dropped with the claim, which wakes its receivers.
    ended: Option<watch::Sender<()>>,
}

struct Renewal {
    command: Command,
    granted_at: Instant,
    timeout: Duration,
    /// One is on its way, so a slow store is not sent more.
    in_flight: bool,
}

/// A claim that is asked for or held. It is renewed until this is dropped.
pub(crate) struct Tenure {
    pub(crate) engine: Arc<Engine>,
    pub(crate) token: Token,
    asked_at: Instant,
    /// What was granted.
    pub(super) record: Option<Arc<Record>>,
}

impl Engine {
    pub(crate) fn tenure(self: &Arc<Self>) -> Tenure {
        let token = Token::random();
        let mut leases = self.leases.lock();
        leases.claims_made += 1;
        let live = Live { order: leases.claims_made, renewal: None, has_caller: true, ended: None };
        leases.live.insert(token, live);
        Tenure { engine: Arc::clone(self), token, asked_at: self.now(), record: None }
    }

    /// Whether a call in this process holds `token` and will get its outcome.
    pub(crate) fn has_caller_for(&self, token: Token) -> bool {
        self.leases.lock().live.get(&token).is_some_and(|live| live.has_caller)
    }

    /// A channel that closes when the claim ends, if this process holds it.
    pub(crate) fn end_of(&self, token: Token) -> Option<watch::Receiver<()>> {
        let mut leases = self.leases.lock();
        Some(leases.live.get_mut(&token)?.ended.get_or_insert_default().subscribe())
    }

    fn due_renewals(&self, older_than: Duration) -> Vec<(Token, Command)> {
        let mut leases = self.leases.lock();
        let mut due = Vec::new();
        for (token, live) in &mut leases.live {
            let Some(renewal) = live.renewal.as_mut().filter(|renewal| !renewal.in_flight) else {
                continue;
            };
            if (older_than..renewal.timeout).contains(&renewal.granted_at.elapsed()) {
                renewal.in_flight = true;
                due.push((live.order, *token, renewal.command.clone()));
            }
        }
        due.sort_unstable_by_key(|&(order, ..)| order);
        due.into_iter().map(|(_, token, command)| (token, command)).collect()
    }

    async fn renew(self: Arc<Self>, token: Token, command: Command) {
        if let Err(error) = self.change(command).await {
            self.warn(&Warning::Background { task: "renewing a lease", error });
        }
        if let Some(renewal) =
            self.leases.lock().live.get_mut(&token).and_then(|live| live.renewal.as_mut())
        {
            renewal.in_flight = false;
        }
    }
}

impl Tenure {
    /// Starts to renew the claim on `record`, for `timeout` at most. Returns the command that does it.
    pub(crate) fn granted(
        &mut self,
        namespace: &Arc<str>,
        origin: &Arc<Origin>,
        record: &Arc<Record>,
        timeout: Duration,
    ) -> Command {
        let key = self.record.insert(Arc::clone(record)).key;
        let op = Op::Renew { key, token: self.token, lease: self.engine.options.lease };
        let command = Command { namespace: Arc::clone(namespace), origin: Arc::clone(origin), op };
        let renewal = Renewal {
            command: command.clone(),
            granted_at: self.engine.now(),
            timeout,
            in_flight: false,
        };
        self.edit(|live| live.renewal = Some(renewal));
        command
    }

    pub(crate) fn age(&self) -> Duration {
        self.engine.now() - self.asked_at
    }

    pub(crate) fn lost_its_caller(&self) {
        self.edit(|live| live.has_caller = false);
    }

    fn edit(&self, edit: impl FnOnce(&mut Live)) {
        self.engine.leases.lock().live.get_mut(&self.token).map(edit);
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
