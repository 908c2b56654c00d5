//! The agent, as a worker runs it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use idem::{Error, Ledger, Observer, Outcome, Receipt, Resolution, Step, Turn, Warning};

use crate::line::{Delivery, Request};
use crate::support::{Process, options};
use crate::task::{Action, Fate, Script, has_stamps};
use crate::tools::{Declined, Overtaken, Tools};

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
            match agent.carry_out(agent.tools.ask(Request::Receive).await?).await {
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
        Some(Error::Unknown(_) | Error::AwaitingApproval(_)) => true,
        Some(error) => error.is_retryable(),
        // The ledger has the last word on a decline.
        None => error.is::<Overtaken>() || error.is::<Declined>(),
    }
}

/// How often a step is made before its task goes back to the queue. A payout takes three.
const TRIES: usize = 3;

/// Counts the times that idem has warned of an outcome that it could not write.
#[derive(Default)]
pub struct Unrecorded(AtomicUsize);

impl Unrecorded {
    pub fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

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
    script: Script,
    tools: Tools,
}

impl Agent {
    pub async fn new(
        ledger: Ledger,
        unrecorded: Arc<Unrecorded>,
        script: Script,
        outside: SocketAddr,
    ) -> Result<Self> {
        let tools = Tools::connect(outside, script, unrecorded).await?;
        tools.register_verifier(&ledger)?;
        Ok(Self { ledger, script, tools })
    }

    /// One attempt at a task, which ends at the first error that it cannot get past.
    pub async fn carry_out(&self, delivery: Delivery) -> Result<()> {
        let (turn, task) = (self.attempt(&delivery)?, delivery.task);
        let mut place = delivery;
        for action in &self.script.steps(task)[place.step..] {
            let step = self.take_step(&turn, &place, action).await?;
            place.step += 1;
            if has_stamps(task) {
                place.stamps.extend(step.stamp("call").map(|it| it.to_string()));
            } else {
                step.acknowledge();
                place.checkpoint = Some(turn.checkpoint());
            }
            self.tools.ask::<()>(Request::Save(place.clone())).await?;
        }
        Ok(())
    }

    /// Makes the call of one step again, and returns its value if idem says that nothing ran.
    pub async fn replay(&self, place: &Delivery) -> Result<String> {
        let step = self.step(&self.attempt(place)?, place)?;
        let value =
            self.call(&step, place.task, &self.script.steps(place.task)[place.step]).await?;
        match Vec::from_iter(step.receipts().iter().map(|it| it.outcome))[..] {
            [Outcome::Replayed | Outcome::Rejected | Outcome::Partly] => Ok(value),
            ref outcomes => bail!("it was no replay: {outcomes:?}"),
        }
    }

    fn attempt(&self, place: &Delivery) -> Result<Turn, Error> {
        match place.checkpoint.clone() {
            Some(checkpoint) => self.ledger.resume(checkpoint),
            None => self.ledger.turn(format!("conversation-{}", place.task), "message-1"),
        }
    }

    fn step(&self, turn: &Turn, place: &Delivery) -> Result<Step, Error> {
        match has_stamps(place.task) {
            true => self.ledger.step_after(turn.conversation(), turn.id(), &place.stamps),
            false => Ok(turn.step()),
        }
    }

    async fn take_step(&self, turn: &Turn, place: &Delivery, action: &Action) -> Result<Step> {
        let mut tries = 1..;
        loop {
            let (step, returned) =
                (self.step(turn, place)?, |it| Request::Returned(place.clone(), it));
            match self.tools.report(self.call(&step, place.task, action), returned).await {
                Ok(_) => return Ok(step),
                Err(error) if tries.next() < Some(TRIES) && self.helps(action, &error).await? => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// A call that falls short as it should has the empty value.
    async fn call(&self, step: &Step, task: usize, action: &Action) -> Result<String> {
        step.call("call", self.tools.call(task, action)).await.or_else(|error| {
            match error.downcast_ref() {
                Some(Error::Rejected(_) | Error::Partly(_)) if action.falls_short() => {
                    Ok(String::new())
                }
                _ => Err(error),
            }
        })
    }

    /// Plays the approver, the reconciler and the webhook, so that kills strike those too. Returns
    /// whether the step is worth making again at once.
    async fn helps(&self, action: &Action, error: &anyhow::Error) -> Result<bool> {
        let intent = &action.intents()[0];
        match error.downcast_ref() {
            Some(Error::AwaitingApproval(record)) => {
                self.tools.ask::<()>(Request::Approve(intent.name.clone())).await?;
                match self.ledger.approve(record, "approver", "it is due").await {
                    // Another attempt was first.
                    Ok(_) | Err(Error::Unresolvable(_)) => Ok(true),
                    Err(error) => Err(error.into()),
                }
            }
            Some(Error::Unknown(doubt)) if intent.fate == Fate::AnswersLater => {
                let record = &doubt.record;
                if record.key().as_bytes()[0].is_multiple_of(2) {
                    self.ledger.reconcile().await?;
                }
                let Some(receipt) = self.tools.look_up(record).await? else { return Ok(false) };
                self.ledger.confirm(record.provider_key(), Resolution::done(receipt)?).await?;
                Ok(true)
            }
            Some(_) => Ok(false),
            None => Ok(intent.fate == Fate::AnswersLater || action.falls_short()),
        }
    }
}
