//! The agent and its tools, as a worker runs them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use idem::{Error, Key, Ledger, Observer, Receipt, Run, Turn, Verdict, Warning};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::line::{Delivery, Line, Order, Request};
use crate::support::{DAY, Process, options};
use crate::task::{Action, Intent, Recovery, Script};

/// Tasks that a worker has in hand at once, so that a kill aimed at one catches another anywhere.
const AGENTS: usize = 2;

// Short, so that recovery happens during the storm. Nothing relies on a live worker keeping to them.
const LEASE: Duration = Duration::from_millis(200);
pub const SETTLE: Duration = Duration::from_millis(20);
const WAIT: Duration = Duration::from_millis(300);

/// Takes tasks until it is killed.
pub async fn work(process: Process) -> Result<Infallible> {
    let (script, outside) = process.role();
    let unrecorded = Arc::new(Unrecorded::default());
    let options = options().lease(LEASE).settle(SETTLE).wait(WAIT).observer(unrecorded.clone());
    let ledger = loop {
        match process.open(options.clone()) {
            Err(error) if is_setback(&error) => {}
            opened => break opened?,
        }
    };
    let take_tasks = async |_| -> Result<Infallible> {
        let agent = Agent::new(ledger.clone(), unrecorded.clone(), script, outside).await?;
        loop {
            match agent.carry_out(agent.ask(Request::Receive).await?).await {
                Err(error) if !is_setback(&error) => return Err(error),
                _ => {}
            }
        }
    };
    Ok(try_join_all((0..AGENTS).map(take_tasks)).await?[0])
}

/// Whether kills or a slow machine explain `error`. They never explain a hold or a conflict, since
/// every attempt at a task makes the same calls.
pub fn is_setback(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<Error>() {
        Some(error) => error.is_retryable() || matches!(error, Error::Unknown(_)),
        None => error.is::<Overtaken>(),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the provider or the store gave up waiting")]
struct Overtaken;

/// Counts the times that idem has warned of an outcome that it could not write.
#[derive(Default)]
pub struct Unrecorded(AtomicUsize);

impl Observer for Unrecorded {
    fn receipt(&self, _: &Receipt) {}

    fn warning(&self, warning: &Warning) {
        if let Warning::NotRecorded { .. } = warning {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }
}

pub struct Agent {
    ledger: Ledger,
    unrecorded: Arc<Unrecorded>,
    script: Script,
    line: Mutex<Line>,
}

impl Agent {
    pub async fn new(
        ledger: Ledger,
        unrecorded: Arc<Unrecorded>,
        script: Script,
        outside: SocketAddr,
    ) -> Result<Self> {
        Ok(Self { ledger, unrecorded, script, line: Mutex::new(Line::connect(outside).await?) })
    }

    /// One attempt at a task, which ends at the first error.
    pub async fn carry_out(&self, delivery: Delivery) -> Result<()> {
        let (turn, task) = (self.attempt(&delivery)?, delivery.task);
        let mut place = delivery;
        for action in &self.script.steps(task)[place.step..] {
            let (step, next) = (turn.step(), place.step + 1);
            let call = step.scope(self.call(action));
            self.report(call, |value| Request::Returned(place, value)).await?;
            step.acknowledge();
            place = Delivery { task, step: next, checkpoint: Some(turn.checkpoint()) };
            self.ask::<()>(Request::Save(place.clone())).await?;
        }
        Ok(())
    }

    /// Makes the call of one step again, and returns its value if idem says that it replayed.
    pub async fn replay(&self, place: &Delivery) -> Result<String> {
        let step = self.attempt(place)?.step();
        let value = step.scope(self.call(&self.script.steps(place.task)[place.step])).await?;
        match &step.receipts()[..] {
            [receipt] if receipt.outcome == idem::Outcome::Replayed => Ok(value),
            receipts => bail!("it was no replay: {receipts:?}"),
        }
    }

    fn attempt(&self, place: &Delivery) -> Result<Turn, Error> {
        match place.checkpoint.clone() {
            Some(checkpoint) => self.ledger.resume(checkpoint),
            None => self.ledger.turn(format!("conversation-{}", place.task), "message-1"),
        }
    }

    async fn call(&self, action: &Action) -> Result<String> {
        match action {
            Action::Charge(intent) => {
                let tool = format!("charge_{:?}", intent.recovery);
                self.guard(Key::step(tool, 4000)?, intent).await
            }
            Action::Refund { order, intent } => {
                let tool = format!("refund_{:?}", intent.recovery);
                self.guard(Key::business(tool, order)?, intent).await
            }
            Action::Checkout(parts) => {
                let parent = idem::call(Key::step("checkout", "two mugs")?).resumable();
                Ok(parent.run(async || self.check_out(parts).await).await?.value)
            }
        }
    }

    async fn check_out(&self, parts: &[Intent]) -> Result<String> {
        let mut receipts = Vec::new();
        for intent in parts {
            let part = self.guard(Key::part(format!("{:?}", intent.recovery))?, intent);
            let returned = |value| Request::PartReturned(intent.name.clone(), value);
            receipts.push(self.report(part, returned).await?);
        }
        Ok(receipts.join(", "))
    }

    async fn guard(&self, key: Key, intent: &Intent) -> Result<String> {
        let (call, tool) = (idem::call(key), async || self.perform(intent).await);
        let returned = match intent.recovery {
            Recovery::None if self.script.claims_safe_to_repeat => {
                call.safe_to_repeat().run(tool).await
            }
            Recovery::None => call.run(tool).await,
            Recovery::Verify => call.verify(async |first| self.verify(first).await).run(tool).await,
            Recovery::ProviderDedupes => call.provider_dedupes(DAY).run(tool).await,
        };
        Ok(returned?.value)
    }

    async fn perform(&self, intent: &Intent) -> Result<String> {
        let current = idem::current()?;
        let order = Order {
            intent: intent.clone(),
            provider_key: current.provider_key(),
            key: current.key(),
            run: current.first_run().record().runs(),
        };
        Ok(self.ask::<Option<_>>(Request::Perform(order)).await?.ok_or(Overtaken)?)
    }

    async fn verify(&self, first: &Run) -> Result<Verdict<String>> {
        let (provider_key, run) = (first.provider_key(), first.record().runs());
        let receipt: Option<_> = self.ask(Request::LookUp { provider_key, run }).await?;
        Ok(receipt.map_or(Verdict::DidNot, Verdict::Happened))
    }

    /// Tells the outside at once what `call` returns. A value that came with a warning is not
    /// promised to outlive this process, so the attempt goes no further on it.
    async fn report(
        &self,
        call: impl Future<Output = Result<String>>,
        returned: impl FnOnce(String) -> Request,
    ) -> Result<String> {
        let warnings = self.unrecorded.0.load(Ordering::SeqCst);
        let value = call.await?;
        if self.unrecorded.0.load(Ordering::SeqCst) != warnings {
            self.ask::<()>(Request::Unrecorded).await?;
            bail!(Overtaken);
        }
        self.ask::<()>(returned(value.clone())).await?;
        Ok(value)
    }

    async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.line.lock().await.ask(request).await.context("asking the outside")
    }
}
